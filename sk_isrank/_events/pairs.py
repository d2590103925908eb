"""What a model keeps of its log: each (user, item) pair, with its total and its times."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from .._ranking.timelines import Timelines
from .._sparse import entry_rows, locate, make_csr, resized, runs, submatrix
from .strays import Span, usual_span


@dataclass(frozen=True, eq=False)
class Pairs:
    """One entry for each distinct (user, item) pair."""

    matrix: csr_array  # the histories, with each pair's total value, or its number of events
    times: np.ndarray  # (events,) entry after entry; empty without a time column
    n_times: np.ndarray  # (entries,) or empty

    def __getstate__(self) -> dict[str, Any]:
        return {"matrix": self.matrix, "times": self.times, "n_times": self.n_times}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "latest" in state:
            state = vars(Pairs.from_latest(csr_array(state["matrix"]), state["latest"]))
        vars(self).update(state)

    @classmethod
    def from_latest(cls, matrix: csr_array, latest: np.ndarray | None) -> "Pairs":
        """Return pairs with only their last times, as format 1 kept them, or with no times."""
        times = np.empty(0) if latest is None else latest
        return cls(matrix, times, np.ones(len(times), np.int32))

    @cached_property
    def span(self) -> Span:
        """The span of the times, without strays."""
        return usual_span(self.times)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each entry's times start, and where the last one's end."""
        return np.append(0, np.cumsum(self.n_times))

    def latest(self) -> np.ndarray:
        """Return each entry's last time that is no stray, or minus infinity."""
        usual = np.where(self.span.holds(self.times), self.times, -np.inf)
        return np.maximum.reduceat(usual, self.starts[:-1])

    def take(self, users: np.ndarray, with_times: bool) -> "Pairs":
        """Return some users' pairs. User -1 has none."""
        indptr, matrix = self.matrix.indptr, self.matrix
        firsts, starts = indptr[users], np.zeros(len(users) + 1, np.int64)
        lengths = (indptr[users + 1] - firsts) * (users >= 0)
        lengths.cumsum(out=starts[1:])
        entries, shape = runs(firsts, lengths), (len(users), matrix.shape[1])
        taken = make_csr(matrix.data[entries], matrix.indices[entries], starts, shape)
        if not with_times:
            return Pairs.from_latest(taken, None)
        counts = self.n_times[entries]
        return Pairs(taken, self.times[runs(self.starts[entries], counts)], counts)

    def keeping(self, users: np.ndarray, items: np.ndarray) -> "Pairs":
        """Return the pairs among the users and the items of two masks, which are numbered anew."""
        is_kept = users[entry_rows(self.matrix)] & items[self.matrix.indices]
        matrix = submatrix(self.matrix, users, items)
        if len(self.times) == 0:
            return Pairs.from_latest(matrix, None)
        return Pairs(matrix, self.times[np.repeat(is_kept, self.n_times)], self.n_times[is_kept])

    def timelines(self, horizon: float = np.inf) -> Timelines:
        """Return the baskets. An event after the horizon counts as its user's oldest."""
        times = np.where(self.times > horizon, -np.inf, self.times)
        return Timelines.of(self.matrix, self.n_times, times)

    def holds(self, users: np.ndarray, items: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Say which of some events are stored."""
        places, is_stored = locate(self.matrix, users, items)
        if is_stored.any():
            entries = np.unique(places[is_stored])
            counts = self.n_times[entries]
            stored = self.times[runs(self.starts[entries], counts)]
            # A complex number is a cheap key of two parts.
            keys = places[is_stored] + 1j * times[is_stored]
            is_stored[is_stored] = np.isin(keys, np.repeat(entries, counts) + 1j * stored)
        return is_stored

    def merged(self, added: "Pairs") -> "Pairs":
        """Return both sets of pairs. The added ones go into their places, so nothing is sorted."""
        old, new = resized(self.matrix, added.matrix.shape), added.matrix
        rows = entry_rows(new)
        places, is_known = locate(old, rows, new.indices)
        gaps = places[~is_known]
        targets = places + np.cumsum(~is_known) - ~is_known

        def summed(first: np.ndarray, second: np.ndarray, dtype: type) -> np.ndarray:
            values: np.ndarray = np.insert(first.astype(dtype, copy=False), gaps, 0)
            values[targets] += second
            return values

        indptr = old.indptr + np.searchsorted(rows[~is_known], np.arange(len(old.indptr)))
        indices = np.insert(old.indices, gaps, new.indices[~is_known])
        matrix = make_csr(summed(old.data, new.data, np.float64), indices, indptr, new.shape)
        if len(self.times) == 0:
            return Pairs.from_latest(matrix, None)
        times = np.insert(self.times, np.repeat(self.starts[places], added.n_times), added.times)
        return Pairs(matrix, times, summed(self.n_times, added.n_times, np.int32))
