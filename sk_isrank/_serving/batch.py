"""The two sides of a ranking: the items that are served, and a batch of queries."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._kernels import bonus
from .._kernels.arrays import as_interactions, bias_of, frozen
from .._kernels.ranking import Caps, Ranking, as_catalogue, as_shortlists, empty_lists, top_items
from .._kernels.sparse import take_rows, union
from .._kernels.threads import for_each_block
from .._terms.links import Links
from .index import Index


class WeightedLinks(NamedTuple):
    """Links, and how the sum of their strengths from a history becomes a bonus."""

    links: Links
    weight: float  # Never negative, or the lists would not be exact.
    scales: np.ndarray | None = None  # (items,) They multiply the weight, for each target.
    is_rooted: bool = False  # Whether the square root of the sum is taken.
    uses_values: bool = False  # Whether the history's values multiply the strengths.


@dataclass(frozen=True, eq=False)
class Served:
    """The items' side of a score, which each worker gets once."""

    factors: np.ndarray
    shifts: np.ndarray | None = None  # (items,) added to the biases
    links: tuple[WeightedLinks, ...] = ()
    leading: np.ndarray | None = None  # More columns, left of the factors.
    index: Index | None = None  # If there is one, only its candidates are ranked by the factors.

    def rows(self) -> np.ndarray:
        """Return new float32 rows, whose product with a query is the score without any bonus."""
        blocks = [self.factors] if self.leading is None else [self.leading, self.factors]
        rows = np.hstack(blocks, dtype=np.float32)
        bias_of(rows)[:] += 0 if self.shifts is None else self.shifts
        return rows


# Dask would scatter a tuple's arrays to a single worker, and lose them if that worker stopped.
# Inside a plain object they travel with the task, which the scheduler can run again.
@dataclass(frozen=True, eq=False)
class Batch:
    """The users' side: ``queries[rows]``, and matrices with a row for each of those."""

    queries: np.ndarray
    rows: np.ndarray
    n: int
    candidates: np.ndarray | None = None
    excluded: csr_array | None = None
    histories: tuple[csr_array, ...] = ()  # One for each of the served links.
    direct: csr_array | None = None  # Items with a bonus of any sign.
    only_direct: bool = False
    caps: Caps | None = None

    def part(self, which: slice | np.ndarray) -> "Batch":
        """Return some of the lists."""
        return replace(
            self,
            rows=self.rows[which],
            excluded=take_rows(self.excluded, which),
            histories=tuple(histories[which] for histories in self.histories),
            direct=take_rows(self.direct, which),
        )

    def packed(self) -> "Batch":
        """Return the batch with only the queries that it needs, to send it to a worker."""
        return replace(self, queries=self.queries[self.rows], rows=np.arange(len(self.rows)))


def rank_by_factors(served: Served, batch: Batch, num_threads: int) -> Ranking:
    """Return the best items for a batch, without any bonus, and without the direct items."""
    if batch.only_direct:
        ids, scores = empty_lists(len(batch.rows), batch.n, served.factors.dtype)
        return ids, np.full_like(scores, -np.inf)
    return top_items(
        batch.queries,
        served.factors,
        batch.n,
        query_rows=batch.rows,
        candidates=batch.candidates,
        excluded=union(batch.excluded, batch.direct),
        shifts=served.shifts,
        leading=served.leading,
        caps=batch.caps,
        num_threads=num_threads,
    )


_ROWS_PER_BLOCK = 256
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
