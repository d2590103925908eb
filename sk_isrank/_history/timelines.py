"""Histories with the order of their events. A user's events at one time are one basket."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from .._sparse import entry_rows
from .pairs import Pairs


@dataclass(frozen=True, eq=False)
class Timelines:
    """Each item of a basket is one event, however many rows of the log had it."""

    histories: csr_array
    entries: np.ndarray  # (events,) places in the histories
    ages: np.ndarray  # (events,) 0 in a user's latest basket, 1 in the one before, and so on
    times: np.ndarray  # (events,)
    n_baskets: np.ndarray  # (users,)

    @classmethod
    def of(cls, pairs: Pairs) -> "Timelines":
        """Order the events. One after the pairs' horizon counts as its user's oldest."""
        histories, times = pairs.matrix, np.where(pairs.times > pairs.horizon, -np.inf, pairs.times)
        entries = np.repeat(np.arange(histories.nnz), pairs.n_times)
        order = np.lexsort((-times, rows := entry_rows(histories)[entries]))
        entries, times, is_first = entries[order], times[order], np.ones(len(order), bool)
        is_first[1:] = (rows[1:] != rows[:-1]) | (times[1:] != times[:-1])
        n_baskets = np.bincount(rows[is_first], minlength=histories.shape[0])
        ages = np.cumsum(is_first) - 1 - (np.cumsum(n_baskets) - n_baskets)[rows]
        is_first[1:] |= entries[1:] != entries[:-1]
        return cls(histories, entries[is_first], ages[is_first], times[is_first], n_baskets)

    @cached_property
    def baskets(self) -> np.ndarray:
        """Each event's basket, numbered user after user, and for each from the latest."""
        firsts = np.cumsum(self.n_baskets) - self.n_baskets
        return firsts[entry_rows(self.histories)[self.entries]] + self.ages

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
