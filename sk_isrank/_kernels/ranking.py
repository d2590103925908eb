"""Exact top-N by inner product, in blocks, so that memory does not grow with queries x items."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from . import bonus, top_n
from .arrays import aligned_zeros, bias_of, frozen, padded, vectors_of
from .compiler import WIDE_LANES
from .devices import serves_on_gpu
from .simd import BYTE_LANES, LANES
from .sparse import listed_items, take_rows, with_values
from .threads import for_each_block
from .top_n import Shortlists

Ranking = tuple[np.ndarray, np.ndarray]  # Ids and scores, best first.

# Below this many queries, filling the lanes of a panel with padding costs more than it saves.
FEWEST_FOR_PANELS = 3
# From this length on, a heap is slower than sorting, unless the list is a tiny part of the items.
LONG_LIST, _ITEMS_PER_PLACE = 200, 400
# A block of queries takes a few tenths of a second at most, after which Python can see a Ctrl-C.
_OPERATIONS_PER_BLOCK = 2**34
_SCORED_PER_BLOCK = 4096
_PAIRS_PER_BLOCK = 2**16
_SCREENED_PER_BLOCK = 32 * BYTE_LANES
_NOTHING = frozen((), np.int32)
_LONGER_FOR_CAPS = 8
MAX_RESULTS = 2**31


# Finding a group's worst item reads the whole list, so the cost grows with the square of this.
MAX_CAPPED_LENGTH = 1000


class Caps(NamedTuple):
    """A list holds at most ``size`` items of a group."""

    groups: np.ndarray  # (items,) int32, or -1 for an item in none
    size: int


@cache
def lowest_score(dtype: np.dtype) -> np.floating:
    """Return the score of padding and of excluded items, which is the one that implicit uses."""
    return np.finfo(dtype).min


def empty_lists(n_lists: int, n: int, dtype: np.dtype) -> Ranking:
    """Return ids and scores that are all padding, unless they are past the limit."""
    if n * max(n_lists, 1) > MAX_RESULTS:
        raise ValueError(
            f"N={n:,} for {n_lists:,} lists is past the limit of {MAX_RESULTS:,} results in one "
            "call. Lower N, or work in chunks."
        )
    ids, scores = np.empty((n_lists, n), np.int32), np.empty((n_lists, n), dtype)
    ids.fill(-1)
    scores.fill(lowest_score(dtype))
    return ids, scores


@lru_cache(maxsize=4)
def _every_id(count: int) -> np.ndarray:
    return frozen(np.arange(count), np.int32)


def as_catalogue(
    vectors: np.ndarray,
    order: np.ndarray | None = None,
    scales: np.ndarray | None = None,
    shifts: np.ndarray | None = None,
    extra_vectors: np.ndarray | None = None,
) -> top_n.Catalogue:
    return top_n.Catalogue(
        frozen(vectors, vectors.dtype),
        _every_id(len(vectors)) if order is None else frozen(order, np.int32),
        frozen(() if scales is None else scales, vectors.dtype),
        frozen(() if shifts is None else shifts, np.float64),
        frozen(np.empty((0, 0)) if extra_vectors is None else extra_vectors, vectors.dtype),
    )


def as_shortlists(lists: Ranking, excluded: csr_array | None, caps: Caps | None) -> Shortlists:
    """Return the kernels' view of lists, and of what they must not hold."""
    indptr = frozen(np.zeros(len(lists[0]) + 1) if excluded is None else excluded.indptr, np.int64)
    indices = _NOTHING if excluded is None else frozen(excluded.indices, np.int32)
    if caps is None:
        return Shortlists(*lists, indptr, indices, _NOTHING, 0)
    return Shortlists(*lists, indptr, indices, frozen(caps.groups, np.int32), caps.size)


def _likely_winners_first(catalogue: top_n.Catalogue) -> tuple[np.ndarray, np.ndarray]:
    """Return the order in which fewest entries are displaced, and every item's last column."""
    lasts = bias_of(catalogue.vectors) + (catalogue.shifts if len(catalogue.shifts) else 0)
    return frozen(catalogue.order[np.argsort(-lasts[catalogue.order])], np.int32), lasts


def make_scan(width: int, dtype: np.dtype) -> top_n.Scan:
    """Return a scan without a screen."""
    codes, numbers = np.empty((0, 0, 0), np.int8), np.empty((0, 0, 0), dtype)
    space = aligned_zeros(1 + LANES, padded(width), dtype=dtype)
    return top_n.Scan(_NOTHING, codes, numbers, float(np.finfo(dtype).eps), space)


def make_screen(catalogue: top_n.Catalogue) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the items, the codes and the numbers of a scan.

    By Cauchy-Schwarz, a code's product is wrong by at most the query's length times the length of
    what the code misses of its row. The error also covers the rounding of both products.
    """
    vectors, extra = catalogue.vectors, catalogue.extra_vectors
    items, lasts = _likely_winners_first(catalogue)
    width = extra.shape[1] + vectors.shape[1] - 1
    n_blocks = -(-len(items) // BYTE_LANES)
    codes = aligned_zeros(n_blocks, width, BYTE_LANES, dtype=np.int8)
    numbers = np.full((n_blocks, 3, BYTE_LANES), np.nan, vectors.dtype)  # NaN reaches no bar.
    rounding = 4 * (width + 8) * np.finfo(vectors.dtype).eps
    for start in range(0, len(items), _SCREENED_PER_BLOCK):
        some = items[start : start + _SCREENED_PER_BLOCK]
        rows = vectors_of(vectors[some])
        rows = np.hstack([extra[some], rows]) if len(extra) else rows
        units = np.abs(rows).max(axis=1, initial=1e-30) / 127
        with np.errstate(invalid="ignore"):
            rounded = np.rint(rows / units[:, None]).astype(np.int8)
        errors = np.linalg.norm(rows - rounded * units[:, None], axis=1)
        errors += rounding * (127 * units * width**0.5 + np.abs(lasts[some]))
        blocks, lanes = np.divmod(start + np.arange(len(some)), BYTE_LANES)
        codes[blocks, :, lanes] = rounded
        numbers[blocks, :, lanes] = np.column_stack([units, lasts[some], errors])
    return items, codes, numbers


def _rank_singly(catalogue: top_n.Catalogue, queries: np.ndarray, lists: Shortlists) -> None:
    scan = make_scan(queries.shape[1], queries.dtype)
    top_n.rank_singly(catalogue, scan, np.ascontiguousarray(queries), lists)


def _as_panels(queries: np.ndarray) -> np.ndarray:
    (count, width), n_panels = queries.shape, -(-len(queries) // WIDE_LANES)
    rows = np.zeros((n_panels * WIDE_LANES, width), queries.dtype)
    rows[:count] = queries
    panels = aligned_zeros(n_panels, width, WIDE_LANES, dtype=queries.dtype)
    panels[:] = rows.reshape(n_panels, WIDE_LANES, width).transpose(0, 2, 1)
    return panels


def _rank_in_panels(catalogue: top_n.Catalogue, queries: np.ndarray, lists: Shortlists) -> None:
    panels, dtype = _as_panels(queries), queries.dtype
    bars = np.full(len(panels) * WIDE_LANES, np.nan, dtype)
    bars[: len(queries)] = lowest_score(dtype)
    top_n.rank_panels(catalogue, panels, lists, bars, aligned_zeros(6 * WIDE_LANES, dtype=dtype))


def _best_places(scores: np.ndarray, n: int) -> np.ndarray:
    """Return the places of the ``n`` highest finite scores, best first; the lower in a tie."""
    first = max(len(scores) - n, 0)
    bar = max(np.partition(scores, first)[first], lowest_score(scores.dtype))
    places = np.flatnonzero(scores >= bar)
    # A stable sort is several times slower than two quick ones.
    places = places[np.argsort(scores[places])[::-1]]
    ranked = scores[places]
    levels = np.cumsum(ranked != np.append(ranked[:1], ranked[:-1]))
    return np.sort(levels << 32 | places)[:n] & 0xFFFFFFFF


def _rank_by_sorting(catalogue: top_n.Catalogue, queries: np.ndarray, lists: Shortlists) -> None:
    """Rank one panel of queries. The catalogue's order must be that of the ids."""
    order, dtype = catalogue.order, queries.dtype
    table, tile = np.empty((len(queries), len(order)), dtype), np.empty(6 * WIDE_LANES, dtype)
    top_n.score_panel(catalogue, _as_panels(queries)[0], tile, table)
    if len(catalogue.scales):
        table *= catalogue.scales[order]
    for row, scores in enumerate(table):
        excluded = lists.indices[lists.indptr[row] : lists.indptr[row + 1]]
        places = np.searchsorted(order[:-1], excluded)
        scores[places[order[places] == excluded]] = -np.inf
        scores[np.isnan(scores)] = -np.inf
        best = _best_places(scores, lists.ids.shape[1])
        lists.ids[row, : len(best)], lists.scores[row, : len(best)] = order[best], scores[best]


def _rank_on_gpu(
    queries: np.ndarray,
    chosen: np.ndarray,
    catalogue: top_n.Catalogue,
    n: int,
    excluded: csr_array | None,
    caps: Caps | None,
    num_threads: int,
    device: str,
) -> Ranking:
    """Rank on a GPU. Caps thin a longer list, and the CPU ranks again if too little is left."""
    from .gpu.top_n import rank_items

    length = n if caps is None else min(_LONGER_FOR_CAPS * n, len(catalogue.order))
    ids, scores = empty_lists(len(chosen), length, catalogue.vectors.dtype)
    rank_items(queries, chosen, catalogue, excluded, (ids, scores), device)
    if caps is None:
        return ids, scores
    is_real = ids >= 0
    scored = with_values(listed_items(ids, is_real, len(catalogue.vectors)), scores[is_real])
    ids, scores = top_entries(scored, n, None, caps, num_threads)
    short = np.flatnonzero((ids[:, -1] < 0) & is_real[:, -1])
    given = queries[chosen[short]], catalogue, n, take_rows(excluded, short), caps
    ids[short], scores[short] = top_items(*given, num_threads)
    return ids, scores


def top_items(
    queries: np.ndarray,
    catalogue: top_n.Catalogue,
    n: int,
    excluded: csr_array | None = None,
    caps: Caps | None = None,
    num_threads: int = 0,
    device: str = "cpu",
    query_rows: np.ndarray | None = None,
) -> Ranking:
    """Return the ``n`` best ids and scores of ``queries[query_rows]``, padded with id -1.

    The catalogue's order is sorted, and ``excluded`` is canonical. No index is checked.
    """
    dtype, order = catalogue.vectors.dtype, catalogue.order
    chosen = np.arange(len(queries)) if query_rows is None else query_rows
    if n and len(order) and serves_on_gpu(device, len(chosen)):
        return _rank_on_gpu(queries, chosen, catalogue, n, excluded, caps, num_threads, device)
    is_long = n >= LONG_LIST and caps is None and 0 < len(order) <= _ITEMS_PER_PLACE * n
    if len(chosen) >= 8 * WIDE_LANES and len(catalogue.scales) == 0 and not is_long:
        catalogue = catalogue._replace(order=_likely_winners_first(catalogue)[0])
    lists = as_shortlists(empty_lists(len(chosen), n, dtype), excluded, caps)
    if is_long:
        rank, block_size = _rank_by_sorting, WIDE_LANES
    else:
        rank = _rank_singly if len(chosen) < FEWEST_FOR_PANELS else _rank_in_panels
        panels = _OPERATIONS_PER_BLOCK // (max(len(order), 1) * queries.shape[1] * WIDE_LANES)
        block_size = min(max(panels, 1) * WIDE_LANES, 256 if len(order) > 2048 else 2048)

    def task(rows: slice) -> None:
        rank(catalogue, queries[chosen[rows]].astype(dtype, copy=False), lists.of(rows))

    if lists.ids.size:
        for_each_block(task, len(chosen), block_size, num_threads)
    return lists.ids, lists.scores


def top_entries(
    scored: csr_array, n: int, excluded: csr_array | None, caps: Caps | None, num_threads: int
) -> Ranking:
    """Return each row's ``n`` best columns and their values, as :func:`top_items` would."""
    indptr, items = frozen(scored.indptr, np.int64), frozen(scored.indices, np.int32)
    scores = frozen(scored.data, scored.dtype)
    lists = as_shortlists(empty_lists(scored.shape[0], n, scored.dtype), excluded, caps)

    def task(rows: slice) -> None:
        top_n.rank_scored(indptr[rows.start : rows.stop + 1], items, scores, lists.of(rows))

    if lists.ids.size:
        for_each_block(task, scored.shape[0], _SCORED_PER_BLOCK, num_threads)
    return lists.ids, lists.scores


def pair_products(
    queries: np.ndarray,
    rows: np.ndarray,
    vectors: np.ndarray,
    items: np.ndarray,
    num_threads: int,
    shifts: np.ndarray | None = None,
    extra_vectors: np.ndarray | None = None,
) -> np.ndarray:
    """Return the product of each of ``queries[rows]`` with its item. No index is checked."""
    queries = frozen(queries, vectors.dtype)
    found = np.empty(len(items), vectors.dtype)

    def task(pairs: slice) -> None:
        catalogue = as_catalogue(vectors, items[pairs], None, shifts, extra_vectors)
        bonus.fill_pair_products(catalogue, queries, frozen(rows[pairs], np.int32), found[pairs])

    for_each_block(task, len(items), _PAIRS_PER_BLOCK, num_threads)
    return found
