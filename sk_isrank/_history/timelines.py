"""Histories with the order of their events. A user's events at one time are one basket."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from .._kernels.arrays import frozen
from .._kernels.histories import fill_timelines
from .._sparse import make_csr
from .pairs import Pairs


@dataclass(frozen=True, eq=False)
class Timelines:
    """Each item of a basket is one event, however many rows of the log had it."""

    histories: csr_array
    entries: np.ndarray  # (events,) places in the histories
    ages: np.ndarray  # (events,) 0 in a user's latest basket, 1 in the one before, and so on
    baskets: np.ndarray  # (events,) numbered user after user, and for each from the latest
    times: np.ndarray  # (events,)
    n_baskets: np.ndarray  # (users,)

    @classmethod
    def of(cls, pairs: Pairs) -> "Timelines":
        """Order the events. One after the pairs' horizon counts as its user's oldest."""
        histories, size = pairs.matrix, len(pairs.times)
        entries, ages, baskets = np.empty((3, size), np.int64)
        times, n_baskets = np.empty(size), np.empty(histories.shape[0], np.int64)
        end = fill_timelines(
            frozen(histories.indptr, np.int64),
            frozen(pairs.n_times, np.int32),
            frozen(pairs.times, np.float64),
            float(pairs.horizon),
            (entries, ages, baskets, times, n_baskets),
        )
        return cls(histories, entries[:end], ages[:end], baskets[:end], times[:end], n_baskets)

    @property
    def contents(self) -> csr_array:
        """A matrix of ones, with a row for each basket and a column for each item."""
        indptr = np.searchsorted(self.baskets, np.arange(self.n_baskets.sum() + 1))
        items = self.histories.indices[self.entries]
        shape = len(indptr) - 1, self.histories.shape[1]
        return make_csr(np.ones(len(items), np.float32), items, indptr, shape)

    def totals(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return, for each entry of the histories, its events' total weight or their number."""
        return np.bincount(self.entries, weights, self.histories.nnz)

    @property
    def lags(self) -> np.ndarray:
        """The time from each event to its user's latest."""
        is_latest, lags = self.ages == 0, np.zeros(len(self.ages))
        latest = self.times[np.maximum.accumulate(is_latest * np.arange(len(lags)))]
        with np.errstate(over="ignore"):
            return np.asarray(np.subtract(latest, self.times, out=lags, where=~is_latest))

    def decayed_totals(self, half_life: float) -> np.ndarray:
        """Return the totals of weights that halve with the time before the user's latest event."""
        with np.errstate(over="ignore"):
            return self.totals(np.exp2(self.lags / -max(half_life, 5e-324)))
