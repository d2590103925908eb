"""Add what the links give to a history, to finished lists or to single scores."""

import numpy as np
from scipy.sparse import csr_array

from .._kernels import bonus, top_n
from .._kernels.arrays import as_interactions, frozen
from .._kernels.threads import for_each_block
from .._model import Links
from .top_n import Ranking, as_catalogue, as_shortlists, empty_lists

_ROWS_PER_BLOCK = 256


def _block_of(matrix: bonus.Interactions, rows: slice) -> bonus.Interactions:
    return matrix._replace(indptr=matrix.indptr[rows.start : rows.stop + 1])


def merge_bonuses(
    plain: Ranking,
    queries: np.ndarray,
    vectors: np.ndarray,
    links: Links,
    histories: csr_array,
    *,
    query_rows: np.ndarray,
    candidates: np.ndarray | None = None,
    excluded: csr_array | None = None,
    shifts: np.ndarray | None = None,
    num_threads: int = 0,
) -> Ranking:
    """Return the exact lists with links, given those of ``top_items`` for the same arguments."""
    if links.weight == 0 or plain[0].size == 0:
        return plain
    dtype, catalogue = vectors.dtype, as_catalogue(vectors, candidates, None, shifts)
    before, weight = as_shortlists(plain, excluded), np.array([links.weight], dtype)
    after = top_n.Shortlists(*empty_lists(len(query_rows), plain[0].shape[1], dtype), *before[2:])
    strengths, owned = links.for_kernels(), as_interactions(histories)

    def task(rows: slice) -> None:
        block = np.ascontiguousarray(queries[query_rows[rows]], dtype)
        sums, parts = np.zeros(len(vectors), np.float32), _block_of(owned, rows)
        bonus.merge_bonuses(
            catalogue, block, strengths, weight, parts, before.of(rows), sums, after.of(rows)
        )

    for_each_block(task, len(query_rows), _ROWS_PER_BLOCK, num_threads)
    return after.ids, after.scores


def pair_bonuses(
    links: Links, histories: csr_array, owners: np.ndarray, items: np.ndarray, num_threads: int
) -> np.ndarray:
    """Return the unweighted bonus that each of the histories ``owners`` gives to its item."""
    order = np.argsort(owners)
    indptr = np.searchsorted(owners[order], np.arange(histories.shape[0] + 1))
    wanted = bonus.Interactions(
        frozen(indptr, np.int64), frozen(items[order], np.int32), frozen((), np.float32)
    )
    strengths, owned = links.for_kernels(), as_interactions(histories)
    found = np.empty(len(items), np.float32)

    def task(rows: slice) -> None:
        sums = np.zeros(histories.shape[1], np.float32)
        bonus.fill_pair_bonuses(
            strengths, _block_of(owned, rows), _block_of(wanted, rows), sums, found
        )

    for_each_block(task, histories.shape[0], _ROWS_PER_BLOCK, num_threads)
    found[order] = found.copy()
    return found
