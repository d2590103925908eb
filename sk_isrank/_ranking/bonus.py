"""Add what the links give to a history, to finished lists or to single scores."""

import numpy as np
from scipy.sparse import csr_array

from .._kernels import bonus
from .._kernels.arrays import as_interactions, frozen
from .._kernels.threads import for_each_block
from .batch import Batch, Served, WeightedLinks
from .top_n import Ranking, as_catalogue, as_shortlists, empty_lists

_ROWS_PER_BLOCK, _PAIRS_PER_BLOCK = 256, 2**16
# The kernel is compiled for each number of bonuses, so fewer than this are padded with empty ones.
_USUAL_BONUSES = 4
_NO_ENTRIES = frozen((), np.int32), frozen((), np.float32)


def _block_of(matrix: bonus.Interactions, rows: slice) -> bonus.Interactions:
    return matrix._replace(indptr=matrix.indptr[rows.start : rows.stop + 1])


def _weighted(matrix: csr_array | None, n_rows: int) -> bonus.Interactions:
    if matrix is not None:
        return as_interactions(matrix, matrix.data)
    return bonus.Interactions(frozen(np.zeros(n_rows + 1), np.int64), *_NO_ENTRIES)


def _as_bonus(weighted: WeightedLinks, histories: csr_array) -> bonus.Bonus:
    links, weight, scales, is_rooted, uses_values = weighted
    sources = as_interactions(histories, histories.data if uses_values else ())
    scales = _NO_ENTRIES[1] if scales is None else frozen(scales, np.float32)
    return bonus.Bonus(links.for_kernels(), sources, float(weight), is_rooted, scales)


def merge_bonuses(plain: Ranking, served: Served, batch: Batch, num_threads: int) -> Ranking:
    """Return the exact lists with every bonus, given those by the factors alone."""
    vectors, count = served.factors, len(batch.rows)
    if (not served.links and batch.direct is None) or plain[0].size == 0:
        return plain
    dtype = vectors.dtype
    catalogue = as_catalogue(vectors, batch.candidates, None, served.shifts, served.leading)
    before, (ids, scores) = (
        as_shortlists(plain, batch.excluded, batch.caps),
        empty_lists(count, batch.n, dtype),
    )
    after, direct = before._replace(ids=ids, scores=scores), _weighted(batch.direct, count)
    bonuses, nothing = list(map(_as_bonus, served.links, batch.histories)), _weighted(None, count)
    empty = bonus.Bonus(nothing, nothing, 0.0, False, _NO_ENTRIES[1])
    bonuses += [empty] * (_USUAL_BONUSES - len(bonuses))

    def task(rows: slice) -> None:
        block = np.ascontiguousarray(batch.queries[batch.rows[rows]], dtype)
        ours = tuple(each._replace(histories=_block_of(each.histories, rows)) for each in bonuses)
        size = len(vectors) + 1
        sums, parts = np.zeros(size, np.float32), np.zeros(size, np.float32)
        space = sums, parts, np.empty(size, np.int32), np.empty(size, np.float32)
        given = catalogue, block, ours, _block_of(direct, rows)
        bonus.merge_bonuses(*given, before.of(rows), space, after.of(rows))

    for_each_block(task, count, _ROWS_PER_BLOCK, num_threads)
    return after.ids, after.scores


def pair_products(
    queries: np.ndarray,
    rows: np.ndarray,
    vectors: np.ndarray,
    items: np.ndarray,
    num_threads: int,
    shifts: np.ndarray | None = None,
    leading: np.ndarray | None = None,
) -> np.ndarray:
    """Return the product of each of ``queries[rows]`` with its item. No index is checked."""
    queries, found = frozen(queries, vectors.dtype), np.empty(len(items), vectors.dtype)

    def task(pairs: slice) -> None:
        catalogue = as_catalogue(vectors, items[pairs], None, shifts, leading)
        bonus.fill_pair_products(catalogue, queries, frozen(rows[pairs], np.int32), found[pairs])

    for_each_block(task, len(items), _PAIRS_PER_BLOCK, num_threads)
    return found


def pair_bonuses(
    weighted: WeightedLinks,
    histories: csr_array,
    owners: np.ndarray,
    items: np.ndarray,
    num_threads: int,
) -> np.ndarray:
    """Return the bonus that each of the histories ``owners`` gives to its item."""
    order = np.argsort(owners, kind="stable")
    indptr = np.searchsorted(owners[order], np.arange(histories.shape[0] + 1))
    wanted = bonus.Interactions(
        frozen(indptr, np.int64), frozen(items[order], np.int32), _NO_ENTRIES[1]
    )
    links, sources, weight, is_rooted, scales = _as_bonus(weighted, histories)
    found = np.empty(len(items), np.float32)

    def task(rows: slice) -> None:
        sums = np.zeros(histories.shape[1], np.float32)
        bonus.fill_pair_bonuses(
            links, _block_of(sources, rows), _block_of(wanted, rows), sums, found
        )

    for_each_block(task, histories.shape[0], _ROWS_PER_BLOCK, num_threads)
    found[order] = np.sqrt(found) if is_rooted else found.copy()
    return found * (weight * scales[items] if len(scales) else weight)
