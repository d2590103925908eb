"""Histories with the order of their events. A user's events at one time are one basket."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from .._sparse import entry_rows, make_csr, select_entries

# A basket that is k steps back counts (1 + k) ** -2, which is next to nothing past this many.
_STEPS_BACK = 20
_DECAY = 0.85


@dataclass(frozen=True, eq=False)
class Timelines:
    """Each item of a basket is one event, however many rows of the log had it."""

    histories: csr_array
    entries: np.ndarray  # (events,) places in the histories
    ages: np.ndarray  # (events,) 0 in a row's latest basket, 1 in the one before, and so on
    n_baskets: np.ndarray  # (rows,)

    @classmethod
    def of(cls, histories: csr_array, n_times: np.ndarray, times: np.ndarray) -> "Timelines":
        """Order the ``times``, of which each entry has ``n_times``."""
        entries = np.repeat(np.arange(histories.nnz), n_times)
        order = np.lexsort((-times, rows := entry_rows(histories)[entries]))
        entries, times, is_first = entries[order], times[order], np.ones(len(order), bool)
        is_first[1:] = (rows[1:] != rows[:-1]) | (times[1:] != times[:-1])
        n_baskets = np.bincount(rows[is_first], minlength=histories.shape[0])
        ages = np.cumsum(is_first) - 1 - (np.cumsum(n_baskets) - n_baskets)[rows]
        is_first[1:] |= entries[1:] != entries[:-1]
        return cls(histories, entries[is_first], ages[is_first], n_baskets)

    @cached_property
    def baskets(self) -> np.ndarray:
        """Each event's basket, numbered row after row, and from the latest within a row."""
        firsts = np.cumsum(self.n_baskets) - self.n_baskets
        return firsts[entry_rows(self.histories)[self.entries]] + self.ages

    @cached_property
    def recency(self) -> csr_array:
        """Weights for each row's latest items, which add up to 1."""
        weights = (self.ages < _STEPS_BACK) / (1.0 + self.ages) ** 2
        weights = self._totals(weights / np.bincount(self.baskets)[self.baskets])
        rows, matrix = entry_rows(self.histories), self.histories
        shares = (weights / np.bincount(rows, weights)[rows]).astype(np.float32)
        recent = make_csr(shares, matrix.indices, matrix.indptr, matrix.shape)
        return select_entries(recent, shares > 0)

    @property
    def frequencies(self) -> np.ndarray:
        """For each entry, the number of baskets that have it."""
        return self._totals(None)

    @property
    def recent_frequencies(self) -> np.ndarray:
        """The same, with each older basket counting for less."""
        return self._totals(_DECAY**self.ages)

    def _totals(self, weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(self.entries, weights, self.histories.nnz)
