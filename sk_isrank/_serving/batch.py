"""The two sides of a ranking, which are the items and a batch of queries, and its exact lists."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._kernels import bonus, top_n
from .._kernels.arrays import Interactions, as_interactions, bias_of, frozen
from .._kernels.bonus import Bonus
from .._kernels.ranking import (
    FEWEST_FOR_PANELS,
    LONG_LIST,
    Caps,
    Ranking,
    as_catalogue,
    as_shortlists,
    empty_lists,
    make_scan,
    make_screen,
    top_items,
)
from .._kernels.sparse import take_rows, union
from .._kernels.threads import for_each_block
from .._kernels.top_n import Catalogue, Scan, Shortlists
from .._terms.links import Links
from .index import Index

_ROWS_PER_BLOCK = 256
# The kernel is compiled for each number of bonuses, so fewer than this are padded with empty ones.
_USUAL_BONUSES = 5
_NO_VALUES = frozen((), np.float32)
_NO_ENTRIES = as_interactions(csr_array((_ROWS_PER_BLOCK, 1)))
_NO_BONUS = Bonus(_NO_ENTRIES, _NO_ENTRIES, 0.0, False, _NO_VALUES)
# A screen takes as long to make as many scans, so only a model that keeps being asked gets one.
_SCANS_BEFORE_SCREEN = 8


def _reuse(free: list[Any], make: Callable[..., Any], *arguments: object) -> Any:
    """Kernels leave their memory clean, so a request need not clear a number for every item."""
    try:
        return free.pop()
    except IndexError:
        return make(*arguments)


class WeightedLinks(NamedTuple):
    """Links, and how the sum of their strengths from a history becomes a bonus."""

    links: Links
    weight: float  # Never negative, or the lists would not be exact.
    scales: np.ndarray | None = None  # (items,) They multiply the weight, for each target.
    is_rooted: bool = False  # Whether the square root of the sum is taken.
    uses_values: bool = False  # Whether the history's values multiply the strengths.

    def as_bonus(self, histories: csr_array) -> Bonus:
        sources = as_interactions(histories, histories.data if self.uses_values else _NO_VALUES)
        scales = _NO_VALUES if self.scales is None else frozen(self.scales, np.float32)
        return Bonus(self.links.for_kernels, sources, float(self.weight), self.is_rooted, scales)


@dataclass(eq=False)
class Served:
    """The items' side of a score, which is prepared once for a model and once for each worker."""

    factors: np.ndarray
    shifts: np.ndarray | None = None  # (items,) added to the biases
    links: tuple[WeightedLinks, ...] = ()
    extra_vectors: np.ndarray | None = None  # More columns, left of the factors.
    index: Index | None = None  # If there is one, only its candidates are ranked by the factors.

    def __post_init__(self) -> None:
        self.catalogue = as_catalogue(self.factors, None, None, self.shifts, self.extra_vectors)
        self._n_scans = 0
        self._screen: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        self._free_spaces: list[tuple[Scan, Any]] = []

    def __reduce__(self) -> tuple[type, tuple]:
        return Served, (self.factors, self.shifts, self.links, self.extra_vectors, self.index)

    def catalogue_of(self, candidates: np.ndarray | None) -> Catalogue:
        if candidates is None:
            return self.catalogue
        return self.catalogue._replace(order=frozen(candidates, np.int32))

    def rows(self) -> np.ndarray:
        """Return new float32 rows, whose product with a query is the score without any bonus."""
        extra = [] if self.extra_vectors is None else [self.extra_vectors]
        rows = np.hstack([*extra, self.factors], dtype=np.float32)
        bias_of(rows)[:] += 0 if self.shifts is None else self.shifts
        return rows

    def _with_screen(self, scan: Scan) -> Scan:
        self._n_scans += 1
        if self._n_scans == _SCANS_BEFORE_SCREEN:
            self._screen = make_screen(self.catalogue)
        return scan if self._screen is None else Scan(*self._screen, scan.epsilon, scan.space)

    def _make_space(self, width: int) -> tuple[Scan, Any]:
        size = len(self.factors) + 1
        sums, parts, hopes = np.zeros((3, size), np.float32)
        return make_scan(width, self.factors.dtype), (sums, parts, np.empty(size, np.int32), hopes)

    def fill_lists(self, batch: "Batch", plain: Ranking | None, lists: Ranking) -> None:
        """Rank a block of queries. ``plain`` has its lists without any bonus, if they are known."""
        queries = batch.queries.take(batch.rows, axis=0).astype(self.factors.dtype, copy=False)
        catalogue = self.catalogue_of(batch.candidates)
        bare_scan, space = _reuse(self._free_spaces, self._make_space, queries.shape[1])
        is_screened = plain is None and batch.candidates is None
        scan = self._with_screen(bare_scan) if is_screened else bare_scan
        out = as_shortlists(lists, batch.excluded, batch.caps)
        if not self.links and batch.direct is None:
            top_n.rank_singly(catalogue, scan, queries, out)
        else:
            bonuses = tuple(map(WeightedLinks.as_bonus, self.links, batch.histories))
            bonuses += (_NO_BONUS,) * (_USUAL_BONUSES - len(bonuses))
            ids, scores = plain or (lists[0].copy(), lists[1].copy())
            before, direct = Shortlists(ids, scores, *out[2:]), _NO_ENTRIES
            if batch.direct is not None:
                direct = as_interactions(batch.direct, batch.direct.data)
            if batch.direct is not None and plain is None:
                excluded = union(batch.excluded, batch.direct)
                before = as_shortlists((ids, scores), excluded, batch.caps)
            given = queries, bonuses, direct, before, space, out
            bonus.rank_with_bonuses(catalogue, scan, plain is None, *given)
        self._free_spaces.append((bare_scan, space))


# Dask would scatter a tuple's arrays to a single worker, and lose them if that worker stopped.
# Inside a plain object they travel with the task, which the scheduler can run again.
@dataclass(eq=False)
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
    device: str = "cpu"

    def part(self, which: slice | np.ndarray) -> "Batch":
        return replace(
            self,
            rows=self.rows[which],
            excluded=take_rows(self.excluded, which),
            histories=tuple(histories[which] for histories in self.histories),
            direct=take_rows(self.direct, which),
        )

    def packed(self) -> "Batch":
        """Return the batch with only the queries that it needs, for a worker's CPU."""
        rows = np.arange(len(self.rows))
        return replace(self, queries=self.queries[self.rows], rows=rows, device="cpu")


def rank_by_factors(served: Served, batch: Batch, num_threads: int) -> Ranking:
    """Return the best items for a batch, without any bonus, and without the direct items."""
    if batch.only_direct:
        ids, scores = empty_lists(len(batch.rows), batch.n, served.factors.dtype)
        return ids, np.full_like(scores, -np.inf)
    items = served.catalogue_of(batch.candidates)
    excluded = union(batch.excluded, batch.direct)
    where = num_threads, batch.device
    return top_items(batch.queries, items, batch.n, excluded, batch.caps, *where, batch.rows)


def merge_bonuses(plain: Ranking, served: Served, batch: Batch, num_threads: int) -> Ranking:
    """Return the exact lists with every bonus, given those by the factors alone."""
    if (not served.links and batch.direct is None) or plain[0].size == 0:
        return plain
    ids, scores = empty_lists(len(batch.rows), batch.n, served.factors.dtype)

    def task(rows: slice) -> None:
        block = batch if len(ids) <= _ROWS_PER_BLOCK else batch.part(rows)
        served.fill_lists(block, (plain[0][rows], plain[1][rows]), (ids[rows], scores[rows]))

    for_each_block(task, len(ids), _ROWS_PER_BLOCK, num_threads)
    return ids, scores


def rank_exactly(served: Served, batch: Batch, num_threads: int) -> Ranking:
    """Return the best items for a batch. A few short lists take one compiled call."""
    if len(batch.rows) < FEWEST_FOR_PANELS and 0 < batch.n < LONG_LIST and not batch.only_direct:
        lists = empty_lists(len(batch.rows), batch.n, served.factors.dtype)
        served.fill_lists(batch, None, lists)
        return lists
    return merge_bonuses(rank_by_factors(served, batch, num_threads), served, batch, num_threads)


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
    wanted = Interactions(frozen(indptr, np.int64), frozen(items[order], np.int32), _NO_VALUES)
    links, sources, weight, is_rooted, scales = weighted.as_bonus(histories)
    found = np.empty(len(items), np.float32)

    def task(rows: slice) -> None:
        sums = _reuse(weighted.links.free_sums, np.zeros, histories.shape[1], np.float32)
        bonus.fill_pair_bonuses(links, sources.of(rows), wanted.of(rows), sums, found)
        weighted.links.free_sums.append(sums)

    for_each_block(task, histories.shape[0], _ROWS_PER_BLOCK, num_threads)
    found[order] = np.sqrt(found) if is_rooted else found.copy()
    return found * (weight * scales[items] if len(scales) else weight)
