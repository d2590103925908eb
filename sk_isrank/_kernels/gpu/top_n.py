"""Exact top-N: a block of queries' scores, and a tournament between runs of each one's items."""

import math

import numpy as np
import torch
import triton
import triton.language as tl
from scipy.sparse import csr_array

from ..top_n import Catalogue
from .arithmetic import own_slots
from .card import Tile, count_warps, on_card, pad_columns, upload
from .products import multiply, row_blocks

_SCORES_PER_PROGRAM = 4096


@triton.jit(do_not_specialize=["n_runs"])
def _fill_maxima(n_runs: int, scores: tl.tensor, out: tl.tensor, TILE: tl.constexpr) -> None:
    """Set ``out`` to the highest score of each run."""
    runs, is_on = own_slots(n_runs, TILE)
    values = tl.load(scores + runs[:, None] * TILE.width + tl.arange(0, TILE.width), is_on[:, None])
    tl.store(out + runs, tl.max(values, 1), is_on)


@triton.jit(do_not_specialize=["n_rows", "n_runs", "n", "first"])
def _select(
    n_rows: int,
    scores: tl.tensor,
    maxima: tl.tensor,
    places: tl.tensor,
    best: tl.tensor,
    n_runs: int,
    n: int,
    first: int,
    TILE: tl.constexpr,
) -> None:
    """Fill the lists from ``first`` on, by taking each row's best score ``n`` times.

    A tie goes to the lower place. A row has no more runs than a run has scores.
    """
    rows, is_on = own_slots(n_rows, TILE)
    lanes = tl.arange(0, TILE.width)[None, :]
    is_run = is_on[:, None] & (lanes < n_runs)
    highest = tl.load(maxima + rows[:, None] * n_runs + lanes, is_run, float("-inf"))
    rank = 0
    while rank < n:
        run = tl.argmax(highest, 1)
        start = scores + (rows * n_runs + run) * TILE.width
        values = tl.load(start[:, None] + lanes, is_on[:, None], 0.0)
        lane = tl.argmax(values, 1)
        tl.store(places + (first + rows) * n + rank, run * TILE.width + lane, is_on)
        tl.store(best + (first + rows) * n + rank, tl.max(values, 1), is_on)
        rest = tl.max(tl.where(lanes == lane[:, None], float("-inf"), values), 1)
        highest = tl.where(lanes == run[:, None], rest[:, None], highest)
        tl.debug_barrier()
        tl.store(start + lane, float("-inf"), is_on)
        tl.debug_barrier()
        rank += 1


def _items_side(catalogue: Catalogue, order: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a column for each of some items without its last value, and those values."""
    vectors = upload(catalogue.vectors, order.device)
    lasts = vectors[:, -1]
    if len(catalogue.shifts):
        lasts = (lasts + upload(catalogue.shifts, order.device)).to(vectors.dtype)
    if len(catalogue.extra_vectors):
        vectors = torch.hstack([upload(catalogue.extra_vectors, order.device), vectors])
    return pad_columns(vectors[order, :-1]).T.contiguous(), lasts[order]


def rank_items(
    queries: np.ndarray,
    chosen: np.ndarray,
    catalogue: Catalogue,
    excluded: csr_array | None,
    lists: tuple[np.ndarray, np.ndarray],
    device: str,
) -> None:
    """Fill lists, which are all padding at first, with the best items for ``queries[chosen]``."""
    n_items, dtype = len(catalogue.order), catalogue.vectors.dtype
    n, padding = min(lists[0].shape[1], n_items), float(np.finfo(dtype).min)
    tile = Tile.of(triton.next_power_of_2(max(math.isqrt(n_items) + 1, 16)))
    n_runs = n_items // tile.width + 1
    n_places = n_runs * tile.width  # Whatever is not on offer has the last place.
    by_runs = tile._replace(users=max(_SCORES_PER_PROGRAM // tile.width, 1), warps=4)
    tile = tile._replace(warps=count_warps(tile.width))
    with on_card(device) as card:
        order = upload(np.pad(catalogue.order, (0, n_places - n_items)), card)
        right, item_lasts = _items_side(catalogue, order)
        scales = upload(catalogue.scales, card)[order] if len(catalogue.scales) else None
        if 2 * len(chosen) < len(queries):
            users = upload(queries[chosen], card, dtype)
        else:  # The card picks rows far more quickly.
            users = upload(queries, card, dtype)[upload(chosen, card, np.int64)]
        left, lasts = pad_columns(users[:, :-1]), (users[:, -1].contiguous(), item_lasts)
        if excluded is not None:
            place_of = order.new_full((len(catalogue.vectors),), n_places - 1)
            place_of[order[:n_items]] = torch.arange(n_items, dtype=order.dtype, device=card)
            lengths = upload(np.diff(excluded.indptr), card, np.int64)
            cells = torch.repeat_interleave(lengths, output_size=excluded.nnz) * n_places
            cells += place_of[upload(excluded.indices, card)]

        places, best, start = order.new_empty(len(users), n), users.new_empty(len(users), n), 0
        for rows in row_blocks(len(users), n_places, card):
            scores, stop = multiply(left, right, rows, lasts), start + len(rows)
            if scales is not None:
                scores *= scales
            scores[:, n_items:].fill_(padding)
            if excluded is not None:
                own = cells[excluded.indptr[start] : excluded.indptr[stop]]
                scores.view(-1).index_fill_(0, own - start * n_places, padding)
            maxima = scores.new_empty(len(rows) * n_runs)
            by_runs.launch(_fill_maxima, len(maxima), scores, maxima)
            tile.launch(_select, len(rows), scores, maxima, places, best, n_runs, n, start)
            start = stop
        torch.from_numpy(lists[0])[:, :n] = order[places].masked_fill(best <= padding, -1)
        torch.from_numpy(lists[1])[:, :n] = best.clamp(min=padding)
