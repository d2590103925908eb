"""Add what the links give to a history, to finished lists or to single scores."""

import numpy as np
from scipy.sparse import csr_array

from .._kernels import bonus
from .._kernels.arrays import as_interactions, frozen
from .._kernels.threads import for_each_block
from .._model import Links
from .._sparse import make_csr
from .batch import Batch, Served
from .top_n import Ranking, as_catalogue, as_shortlists, empty_lists

_ROWS_PER_BLOCK, _PAIRS_PER_BLOCK = 256, 2**16
_NO_ENTRIES = frozen((), np.int32), frozen((), np.float32)


def _block_of(matrix: bonus.Interactions, rows: slice) -> bonus.Interactions:
    return matrix._replace(indptr=matrix.indptr[rows.start : rows.stop + 1])


def _weighted(matrix: csr_array | None, n_rows: int) -> bonus.Interactions:
    if matrix is not None:
        return as_interactions(matrix, matrix.data)
    return bonus.Interactions(frozen(np.zeros(n_rows + 1), np.int64), *_NO_ENTRIES)


def by_length(histories: csr_array) -> csr_array:
    """Return the histories with each item's share in the look-alikes: less in a longer one."""
    lengths = np.diff(histories.indptr)
    shares = np.repeat(np.maximum(lengths, 1) ** -0.5, lengths).astype(np.float32)
    return make_csr(shares, histories.indices, histories.indptr, histories.shape)


def _terms(served: Served, batch: Batch) -> list[bonus.Term]:
    """Return the terms that have a weight."""
    terms = []
    if (links := served.links) is not None and links.weight > 0:
        terms.append((links, as_interactions(batch.histories), False))
    if (links := served.successors) is not None and links.weight > 0:
        terms.append((links, _weighted(batch.recency, len(batch.rows)), True))
    if (links := served.look_alikes) is not None:
        terms.append((links, _weighted(by_length(batch.histories), len(batch.rows)), True))
    return [
        bonus.Term(links.for_kernels(), histories, float(links.weight), is_rooted)
        for links, histories, is_rooted in terms
    ]


def merge_bonuses(plain: Ranking, served: Served, batch: Batch, num_threads: int) -> Ranking:
    """Return the exact lists with every bonus, given those by the factors alone."""
    terms, vectors, count = _terms(served, batch), served.factors, len(batch.rows)
    if (not terms and batch.direct is None) or plain[0].size == 0:
        return plain
    dtype, catalogue = vectors.dtype, as_catalogue(vectors, batch.candidates, None, served.shifts)
    before, (ids, scores) = (
        as_shortlists(plain, batch.excluded, batch.caps),
        empty_lists(count, batch.n, dtype),
    )
    after, direct = before._replace(ids=ids, scores=scores), _weighted(batch.direct, count)
    # One compiled kernel takes every model, so an absent term is an empty one.
    nothing = _weighted(None, count)
    terms += [bonus.Term(nothing, nothing, 0.0, False)] * (3 - len(terms))

    def task(rows: slice) -> None:
        block = np.ascontiguousarray(batch.queries[batch.rows[rows]], dtype)
        ours = tuple(term._replace(histories=_block_of(term.histories, rows)) for term in terms)
        size = len(vectors) + 1
        sums, parts = np.zeros(size, np.float32), np.zeros(size, np.float32)
        space = sums, parts, np.empty(size, np.int32), np.empty(size, np.float32)
        given = catalogue, block, (ours[0], ours[1], ours[2]), _block_of(direct, rows)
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
) -> np.ndarray:
    """Return the product of each of ``queries[rows]`` with its item. No index is checked."""
    queries, found = frozen(queries, vectors.dtype), np.empty(len(items), vectors.dtype)

    def task(pairs: slice) -> None:
        catalogue = as_catalogue(vectors, items[pairs], None, shifts)
        bonus.fill_pair_products(catalogue, queries, frozen(rows[pairs], np.int32), found[pairs])

    for_each_block(task, len(items), _PAIRS_PER_BLOCK, num_threads)
    return found


def pair_bonuses(
    links: Links,
    histories: csr_array,
    owners: np.ndarray,
    items: np.ndarray,
    num_threads: int,
    use_values: bool = False,
) -> np.ndarray:
    """Return the unweighted bonus that each of the histories ``owners`` gives to its item."""
    order = np.argsort(owners, kind="stable")
    indptr = np.searchsorted(owners[order], np.arange(histories.shape[0] + 1))
    wanted = bonus.Interactions(
        frozen(indptr, np.int64), frozen(items[order], np.int32), frozen((), np.float32)
    )
    strengths = links.for_kernels()
    owned = as_interactions(histories, histories.data if use_values else ())
    found = np.empty(len(items), np.float32)

    def task(rows: slice) -> None:
        sums = np.zeros(histories.shape[1], np.float32)
        bonus.fill_pair_bonuses(
            strengths, _block_of(owned, rows), _block_of(wanted, rows), sums, found
        )

    for_each_block(task, histories.shape[0], _ROWS_PER_BLOCK, num_threads)
    found[order] = found.copy()
    return found
