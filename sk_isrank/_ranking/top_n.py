"""Exact top-N by inner product, in blocks, so that memory does not grow with queries x items."""

from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from .._kernels import top_n
from .._kernels.arrays import aligned_zeros, frozen, padded
from .._kernels.layout import bias_of
from .._kernels.simd import LANES, WIDE_LANES
from .._kernels.threads import for_each_block

Ranking = tuple[np.ndarray, np.ndarray]  # Ids and scores, best first.

# Below this many queries, filling the lanes of a panel with padding costs more than it saves.
_FEWEST_FOR_PANELS = 3
MAX_RESULTS = 2**31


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
    return np.full((n_lists, n), -1, np.int32), np.full((n_lists, n), lowest_score(dtype), dtype)


def take_rows(matrix: csr_array | None, rows: slice | np.ndarray) -> csr_array | None:
    """Return some queries' rows of an optional matrix."""
    return None if matrix is None else matrix[rows]


@lru_cache(maxsize=4)
def _every_id(count: int) -> np.ndarray:
    return frozen(np.arange(count), np.int32)


def _rank_singly(catalogue: top_n.Catalogue, queries: np.ndarray, lists: top_n.Shortlists) -> None:
    space = aligned_zeros(1 + LANES, padded(queries.shape[1]), dtype=queries.dtype)
    epsilon, (ids, scores, indptr, indices) = float(np.finfo(queries.dtype).eps), lists
    for n, query in enumerate(queries):
        single = top_n.Shortlists(ids[n : n + 1], scores[n : n + 1], indptr[n : n + 2], indices)
        top_n.rank_one(catalogue, query, epsilon, space, single)


def _rank_in_panels(
    catalogue: top_n.Catalogue, queries: np.ndarray, lists: top_n.Shortlists
) -> None:
    (count, width), dtype = queries.shape, queries.dtype
    n_panels = -(-count // WIDE_LANES)
    rows = np.zeros((n_panels * WIDE_LANES, width), dtype)
    rows[:count] = queries
    panels = aligned_zeros(n_panels, width, WIDE_LANES, dtype=dtype)
    panels[:] = rows.reshape(n_panels, WIDE_LANES, width).transpose(0, 2, 1)
    bars = np.full(len(rows), np.nan, dtype)
    bars[:count] = lowest_score(dtype)
    top_n.rank_panels(catalogue, panels, lists, bars, aligned_zeros(6 * WIDE_LANES, dtype=dtype))


def top_items(
    queries: np.ndarray,
    vectors: np.ndarray,
    n: int,
    *,
    query_rows: np.ndarray | None = None,
    candidates: np.ndarray | None = None,
    excluded: csr_array | None = None,
    scales: np.ndarray | None = None,
    shifts: np.ndarray | None = None,
    num_threads: int = 0,
) -> Ranking:
    """Return each query's ``n`` best ids and scores, padded with id -1 at the lowest score.

    The queries are ``queries[query_rows]``, or all of them. ``candidates`` are distinct rows of
    ``vectors``; ``excluded`` is a canonical matrix with a row for each query; ``scales``, which
    are not negative, multiply each candidate's score; ``shifts`` are added to its bias. No index
    is checked.
    """
    dtype = vectors.dtype
    chosen = np.arange(len(queries)) if query_rows is None else query_rows
    order = _every_id(len(vectors)) if candidates is None else candidates
    if len(chosen) >= 8 * WIDE_LANES and scales is None:
        # Likely winners go first, so that fewer entries are displaced.
        bias = bias_of(vectors) if shifts is None else bias_of(vectors) + shifts
        order = order[np.argsort(-bias[order])]
    catalogue = top_n.Catalogue(
        frozen(vectors, dtype),
        frozen(order, np.int32),
        frozen(() if scales is None else scales, dtype),
        frozen(() if shifts is None else shifts, np.float64),
    )
    ids, scores = empty_lists(len(chosen), n, dtype)
    indptr = frozen(np.zeros(len(chosen) + 1) if excluded is None else excluded.indptr, np.int64)
    indices = frozen(() if excluded is None else excluded.indices, np.int32)
    rank = _rank_singly if len(chosen) < _FEWEST_FOR_PANELS else _rank_in_panels

    def task(rows: slice) -> None:
        lists = top_n.Shortlists(
            ids[rows], scores[rows], indptr[rows.start : rows.stop + 1], indices
        )
        rank(catalogue, queries[chosen[rows]].astype(dtype, copy=False), lists)

    if ids.size:
        block_size = 256 if len(order) > 2048 else 2048
        for_each_block(task, len(chosen), block_size, num_threads)
    return ids, scores
