"""Add what the links give to a history, to finished lists or to single scores."""

import numpy as np
from scipy.sparse import csr_array

from .._kernels import bonus, top_n
from .._kernels.arrays import as_interactions, frozen
from .._kernels.threads import for_each_block
from .._model import Links
from .batch import Batch, Served
from .top_n import Ranking, as_catalogue, as_shortlists, empty_lists

_ROWS_PER_BLOCK = 256


def _block_of(matrix: bonus.Interactions, rows: slice) -> bonus.Interactions:
    return matrix._replace(indptr=matrix.indptr[rows.start : rows.stop + 1])


def merge_bonuses(plain: Ranking, served: Served, batch: Batch, num_threads: int) -> Ranking:
    """Return the exact lists with links, given those by the factors alone."""
    links, vectors = served.links, served.factors
    if links is None or links.weight == 0 or plain[0].size == 0:
        return plain
    dtype, catalogue = vectors.dtype, as_catalogue(vectors, batch.candidates, None, served.shifts)
    before, weight = as_shortlists(plain, batch.excluded), np.array([links.weight], dtype)
    after = top_n.Shortlists(*empty_lists(len(batch.rows), batch.n, dtype), *before[2:])
    strengths, owned = links.for_kernels(), as_interactions(batch.histories)

    def task(rows: slice) -> None:
        block = np.ascontiguousarray(batch.queries[batch.rows[rows]], dtype)
        sums, parts = np.zeros(len(vectors), np.float32), _block_of(owned, rows)
        bonus.merge_bonuses(
            catalogue, block, strengths, weight, parts, before.of(rows), sums, after.of(rows)
        )

    for_each_block(task, len(batch.rows), _ROWS_PER_BLOCK, num_threads)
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
