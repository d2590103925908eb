"""The terms of a score that need a history's baskets: what comes next, and what comes again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._kernels.layout import bias_of
from .._model import Links
from .._sparse import entry_rows, locate, make_csr
from .batch import Batch
from .bonus import pair_bonuses, pair_products
from .explain import scaled, share_root
from .timelines import Timelines

Weights = Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Terms:
    """Those terms for one call. ``queries``, here, are user factors with a row for each history."""

    weights: Weights
    items: np.ndarray  # The item factors.
    counts: np.ndarray  # (items,) numbers of users
    successors: Links | None  # With their weight. None without order.
    return_rates: np.ndarray | None  # (items,) None unless own items are scored as repeats.
    num_threads: int

    def _latest(self, timelines: Timelines) -> np.ndarray:
        vectors = timelines.recency @ self.items
        bias_of(vectors)[:] = 0
        return vectors

    def _products(self, queries: np.ndarray, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return pair_products(queries, rows, self.items, items, self.num_threads)

    def _repeat_values(self, queries: np.ndarray, timelines: Timelines) -> dict[str, np.ndarray]:
        """Return each term's value for each entry of the histories."""
        assert self.return_rates is not None
        histories = timelines.histories
        rows, items = entry_rows(histories), histories.indices
        return {
            "repeat": np.ones(len(items)),
            "repeat_recency": np.log1p(timelines.recent_frequencies),
            "repeat_frequency": np.log1p(timelines.frequencies),
            "repeat_rate": np.log(self.return_rates[items]),
            "repeat_taste": self._products(queries, rows, items),
            "repeat_count": np.log1p(self.counts[items]),
            "repeat_baskets": np.log1p(timelines.n_baskets)[rows],
            "repeat_items": np.log1p(np.diff(histories.indptr))[rows],
        }

    def weighed(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the weighted sum of some terms' values."""
        return np.asarray(sum(self.weights.get(name, 0) * values[name] for name in values))

    def _repeats(self, queries: np.ndarray, timelines: Timelines) -> csr_array:
        totals, own = self.weighed(self._repeat_values(queries, timelines)), timelines.histories
        return make_csr(totals.astype(np.float32), own.indices, own.indptr, own.shape)

    def extend(self, batch: Batch, timelines: Timelines) -> Batch:
        """Return the batch with these terms in its queries and bonuses."""
        batch = batch.packed()
        if self.return_rates is not None:
            batch = replace(batch, direct=self._repeats(batch.queries, timelines))
        if self.successors is None:
            return batch
        queries = batch.queries + self.weights["latest"] * self._latest(timelines)
        return replace(batch, queries=queries, recency=timelines.recency)

    def values(
        self, queries: np.ndarray, timelines: Timelines, owners: np.ndarray, items: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return each term's value for pairs of a history, ``owners``, and an item."""
        values = {}
        if self.successors is not None:
            values["latest"] = self._products(self._latest(timelines), owners, items)
            sums = pair_bonuses(
                self.successors, timelines.recency, owners, items, self.num_threads, use_values=True
            )
            values["successors"] = np.sqrt(sums)
        if self.return_rates is not None:
            places, is_own = locate(timelines.histories, owners, items)
            for name, own in self._repeat_values(queries, timelines).items():
                values[name] = np.append(own, 0)[np.where(is_own, places, -1)]
        return values

    def shares(
        self, queries: np.ndarray, timelines: Timelines, owners: np.ndarray, items: np.ndarray
    ) -> dict[str, csr_array]:
        """Return what each item of a pair's history adds to its score, with a row for each pair."""
        shares, n_items = {}, len(self.items)
        if self.successors is not None:
            recency = timelines.recency[owners]
            rows, sources = entry_rows(recency), recency.indices
            distinct, places = np.unique(sources, return_inverse=True)
            vectors = self.items[distinct]
            bias_of(vectors)[:] = 0
            likeness = self._products(vectors, places, items[rows])
            shares["latest"] = scaled(recency, self.weights["latest"] * likeness)
            shares["successors"] = share_root(self.successors, recency, items)
        if self.return_rates is not None:
            asked = make_csr(
                np.ones(len(items)), items, range(len(items) + 1), (len(items), n_items)
            )
            shares["repeats"] = sparse.csr_array(self._repeats(queries, timelines)[owners] * asked)
        return shares
