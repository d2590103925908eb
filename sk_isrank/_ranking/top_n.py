"""Exact top-N by inner product, in blocks, so that memory does not grow with queries x items."""

from functools import lru_cache

import numpy as np
from scipy.sparse import csr_matrix

from .._kernels import top_n
from .._kernels.arrays import aligned_zeros, frozen, padded
from .._kernels.simd import LANES, WIDE_LANES
from .._kernels.threads import for_each_block

# Below this many queries, filling the lanes of a panel with padding costs more than it saves.
_FEWEST_FOR_PANELS = 3


def lowest_score(dtype: np.dtype) -> np.floating:
    """Return the score of padding and of excluded items, which is the one that implicit uses."""
    return np.finfo(dtype).min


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
    excluded: csr_matrix | None = None,
    scales: np.ndarray | None = None,
    num_threads: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's ``n`` best ids and scores, padded with id -1 at the lowest score.

    The queries are ``queries[query_rows]``, or all of them. ``candidates`` are distinct rows of
    ``vectors``; ``excluded`` is a canonical matrix with a row for each query; ``scales``, which
    are not negative, multiply each candidate's score. No index is checked.
    """
    dtype = vectors.dtype
    chosen = np.arange(len(queries)) if query_rows is None else query_rows
    order = _every_id(len(vectors)) if candidates is None else candidates
    if len(chosen) >= 8 * WIDE_LANES and scales is None:
        # The last column is the bias. Likely winners go first, so fewer entries are displaced.
        order = order[np.argsort(-vectors[order, -1])]
    catalogue = top_n.Catalogue(
        frozen(vectors, dtype),
        frozen(order, np.int32),
        frozen(() if scales is None else scales, dtype),
    )
    ids = np.full((len(chosen), n), -1, np.int32)
    scores = np.full(ids.shape, lowest_score(dtype), dtype)
    indptr = frozen(np.zeros(len(chosen) + 1) if excluded is None else excluded.indptr, np.int64)
    indices = frozen(() if excluded is None else excluded.indices, np.int32)
    rank = _rank_singly if len(chosen) < _FEWEST_FOR_PANELS else _rank_in_panels

    def task(rows: slice) -> None:
        lists = top_n.Shortlists(
            ids[rows], scores[rows], indptr[rows.start : rows.stop + 1], indices
        )
        rank(catalogue, queries[chosen[rows]].astype(dtype, copy=False), lists)

    if n > 0:
        block_size = 256 if len(order) > 2048 else 2048
        for_each_block(task, len(chosen), block_size, num_threads)
    return ids, scores
