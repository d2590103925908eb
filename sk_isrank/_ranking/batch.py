"""The two sides of a ranking: the items that are served, and a batch of queries."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._kernels.layout import bias_of
from .._links.links import Links
from .filters import Caps, take_rows, union
from .index import Index
from .top_n import Ranking, empty_lists, top_items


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
