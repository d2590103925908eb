"""The two sides of a ranking: the items that are served, and a batch of queries."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from .._model import Links, Model
from .filters import Caps, take_rows, union
from .top_n import Ranking, empty_lists, top_items


@dataclass(frozen=True, eq=False)
class Served:
    """The items' side of a score, which each worker gets once."""

    factors: np.ndarray
    shifts: np.ndarray | None
    links: Links | None
    successors: Links | None = None
    look_alikes: Links | None = None

    @classmethod
    def of(cls, model: Model) -> "Served":
        """Return a model's own terms."""
        if (features := model.features) is None:
            return cls(model.items, None, model.links)
        look_alikes = features.bonus(features.weights.warm_look_alikes)
        return cls(model.items, features.shifts, model.links, None, look_alikes)


# Dask would scatter a tuple's arrays to a single worker, and lose them if that worker stopped.
# Inside a plain object they travel with the task, which the scheduler can run again.
@dataclass(frozen=True, eq=False)
class Batch:
    """The users' side: ``queries[rows]``, and matrices with a row for each of those."""

    queries: np.ndarray
    rows: np.ndarray
    n: int
    candidates: np.ndarray | None
    excluded: csr_array | None
    histories: csr_array | None
    recency: csr_array | None = None  # The weights of the items whose successors get a bonus.
    direct: csr_array | None = None  # Items with a bonus of any sign.
    only_direct: bool = False
    caps: Caps | None = None

    def part(self, which: slice | np.ndarray) -> "Batch":
        """Return some of the lists."""
        return replace(
            self,
            rows=self.rows[which],
            excluded=take_rows(self.excluded, which),
            histories=take_rows(self.histories, which),
            recency=take_rows(self.recency, which),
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
        caps=batch.caps,
        num_threads=num_threads,
    )
