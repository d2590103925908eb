"""Matrix products with the CPU's bits, and what rests on them: top-N and a step of k-means."""

import math

import numpy as np
import torch
import triton
import triton.language as tl
from scipy.sparse import csr_array

from ..top_n import Catalogue
from .card import download, on_card, pad_columns, upload

_ROWS, _COLUMNS, _WARPS, _STAGES = 64, 128, 4, 3
_SCORES_PER_BLOCK = 2**28
_MEAN_UNIT = 2.0**40


@triton.jit(do_not_specialize=["n_rows"])
def _multiply(
    left: tl.tensor,
    right: tl.tensor,
    rows: tl.tensor,
    left_last: tl.tensor,
    right_last: tl.tensor,
    out: tl.tensor,
    n_rows: int,
    n_columns: int,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    n_across = tl.cdiv(n_columns, COLUMNS)
    down = (tl.program_id(0) // n_across).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    across = (tl.program_id(0) % n_across).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)
    ours = tl.load(rows + down, down < n_rows, 0).to(tl.int64)
    is_across = (across < n_columns)[None, :]
    sums = tl.zeros([ROWS, COLUMNS], out.dtype.element_ty)
    for start in range(0, WIDTH, 16):
        inner = start + tl.arange(0, 16)
        first = tl.load(left + ours[:, None] * WIDTH + inner[None, :])
        second = tl.load(right + inner[:, None].to(tl.int64) * n_columns + across, is_across, 0.0)
        sums = tl.dot(first, second, sums, input_precision="ieee", out_dtype=sums.dtype)

    if left_last is not None:
        sums += tl.load(left_last + ours)[:, None] * tl.load(
            right_last + across[None, :], is_across
        )
    sums = tl.where(sums == sums, sums, float("-inf"))  # A sort would put NaN first.
    tl.store(out + down[:, None] * n_columns + across, sums, (down < n_rows)[:, None] & is_across)


def multiply(
    left: torch.Tensor,
    right: torch.Tensor,
    rows: torch.Tensor,
    lasts: tuple[torch.Tensor, torch.Tensor] | tuple[None, None] = (None, None),
) -> torch.Tensor:
    """Return ``left[rows] @ right``, plus the product of one more column and row, if given.

    The inner size is a multiple of 16. Each sum runs in order, so that it has the same bits in any
    batch, and on the CPU.
    """
    out = left.new_empty(len(rows), right.shape[1])
    columns = min(triton.next_power_of_2(max(right.shape[1], 16)), _COLUMNS)
    grid = (triton.cdiv(len(rows), _ROWS) * triton.cdiv(right.shape[1], columns),)
    sizes = *out.shape, left.shape[1], _ROWS, columns
    _multiply[grid](
        left,
        right,
        rows,
        *lasts,
        out,
        *sizes,
        num_warps=_WARPS,
        num_stages=_STAGES,
        enable_fp_fusion=True,
    )
    return out


def _blocks(n_rows: int, n_columns: int, card: torch.device) -> tuple[torch.Tensor, ...]:
    """Return the rows in blocks whose scores take a bounded amount of memory."""
    rows = torch.arange(n_rows, dtype=torch.int32, device=card)
    return rows.split(max(_SCORES_PER_BLOCK // n_columns // 16, 1) * 16)


def move_clusters(
    points: torch.Tensor, weights: np.ndarray, anchors: np.ndarray, centres: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each padded point's nearest anchor, and the clusters' means or else old centres."""
    card = points.device
    right = pad_columns(upload(anchors, card)).T.contiguous()
    lasts = points.new_ones(len(points)), -0.5 * right.square().sum(0)
    blocks = _blocks(len(points), len(anchors), card)
    nearest = torch.cat([multiply(points, right, rows, lasts).argmax(1) for rows in blocks])
    labels = download(nearest.int())
    masses = np.bincount(labels, weights, len(centres))
    shares = upload(_MEAN_UNIT * weights / masses[labels], card, torch.float32)
    sums = nearest.new_zeros(len(centres), points.shape[1])
    sums.index_add_(0, nearest, (points * shares[:, None]).long())  # Integers add in any order.
    means = download(sums)[:, : centres.shape[1]] / _MEAN_UNIT
    return labels, np.where(masses[:, None] > 0, means, centres).astype(np.float32)


def _best_places(scores: torch.Tensor, n: int, span: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each row's ``n`` best places and scores; the lower place in a tie.

    They lie in the ``n`` runs of ``span`` places whose own best are the highest.
    """
    runs = scores.view(len(scores), -1, span)
    chosen = runs.amax(2).argsort(dim=1, descending=True, stable=True)[:, :n].sort(1).values
    finalists = runs.gather(1, chosen[:, :, None].expand(-1, -1, span)).flatten(1)
    best, places = (each[:, :n] for each in finalists.sort(dim=1, descending=True, stable=True))
    return chosen.gather(1, places // span) * span + places % span, best


def rank_items(
    queries: np.ndarray,
    catalogue: Catalogue,
    excluded: csr_array | None,
    lists: tuple[np.ndarray, np.ndarray],
    device: str,
) -> None:
    """Fill lists, which are all padding at first, with the best items for each query."""
    n_items = len(catalogue.order)
    n = min(lists[0].shape[1], n_items)
    span = max(2 ** round(math.log2(n_items / n) / 2), 16)
    n_places = (n_items // span + 1) * span  # Whatever is not on offer has the last place.
    with on_card(device) as card:
        order = upload(np.pad(catalogue.order, (0, n_places - n_items)), card)
        vectors = upload(catalogue.vectors, card)
        lasts = vectors[:, -1]
        if len(catalogue.shifts):
            lasts = (lasts + upload(catalogue.shifts, card)).to(vectors.dtype)
        if len(catalogue.extra_vectors):
            vectors = torch.hstack([upload(catalogue.extra_vectors, card), vectors])
        right = pad_columns(vectors[order, :-1]).T.contiguous()
        scales = upload(catalogue.scales, card)[order] if len(catalogue.scales) else None
        place_of = order.new_full((len(vectors),), n_places - 1)
        place_of[order[:n_items]] = torch.arange(n_items, dtype=order.dtype, device=card)
        users = upload(queries, card, vectors.dtype)
        left, lasts = pad_columns(users[:, :-1]), (users[:, -1].contiguous(), lasts[order])
        if excluded is not None:
            places = place_of[upload(excluded.indices, card)]
            lengths = upload(np.diff(excluded.indptr), card)
            owners = torch.repeat_interleave(lengths, output_size=len(places))

        start, padding = 0, torch.finfo(vectors.dtype).min
        for rows in _blocks(len(queries), n_places, card):
            stop = start + len(rows)
            scores = multiply(left, right, rows, lasts)
            if scales is not None:
                scores *= scales
            scores[:, n_items:] = padding
            if excluded is not None:
                entries = slice(excluded.indptr[start], excluded.indptr[stop])
                scores[owners[entries] - start, places[entries]] = padding
            best_places, best = _best_places(scores, n, span)
            lists[0][start:stop, :n] = download(order[best_places].masked_fill(best <= padding, -1))
            lists[1][start:stop, :n] = download(best.clamp(min=padding))
            start = stop
