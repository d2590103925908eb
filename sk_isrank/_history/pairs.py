"""What a model keeps of its log: each (user, item) pair, with its total and its times."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from .._sparse import (
    count_columns,
    entry_rows,
    locate,
    make_csr,
    resized,
    runs,
    select_entries,
    submatrix,
)
from .span import Span, last_window, usual_span

_NO_TIMES, _NO_COUNTS = np.empty(0), np.empty(0, np.int32)
# An item's mean counts the overall mean as this many more users, since one user says little.
_BORROWED_USERS = 2


def user_spans(users: np.ndarray, times: np.ndarray, n_users: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each user's first and last time, which are infinite for a user without events."""
    firsts, lasts = np.full(n_users, np.inf), np.full(n_users, -np.inf)
    np.minimum.at(firsts, users, times)
    np.maximum.at(lasts, users, times)
    return firsts, lasts


@dataclass(frozen=True, eq=False)
class Pairs:
    """One entry for each distinct (user, item) pair."""

    matrix: csr_array  # the histories, with each pair's total value, or its number of events
    times: np.ndarray = field(default_factory=_NO_TIMES.view)  # (events,) entry after entry
    n_times: np.ndarray = field(default_factory=_NO_COUNTS.view)  # (entries,)
    # A later time is not believed, so its event does not become the user's latest.
    horizon: float = np.inf

    @property
    def has_times(self) -> bool:
        """Whether the events have times, or positions in their users' histories."""
        return len(self.times) > 0

    @cached_property
    def span(self) -> Span:
        """The span of the times, without outliers."""
        return usual_span(self.times)

    @cached_property
    def window(self) -> tuple[float, float]:
        """When the last part of the log starts, and how long it lasts."""
        return last_window(self.times[self.span.holds(self.times)])

    @cached_property
    def are_positions(self) -> bool:
        """Whether the times number each user's events, so that only the busiest reach the end.

        Most users then share their first time, and their second.
        """
        users, times = np.repeat(entry_rows(self.matrix), self.n_times), self.times
        is_left = self.span.holds(times)
        for turn in range(2):
            firsts, lasts = user_spans(users[is_left], times[is_left], self.matrix.shape[0])
            has_any = np.isfinite(firsts)
            if not has_any.any() or np.median(firsts[has_any]) > firsts.min():
                return False
            if turn == 0 and np.median(lasts[has_any]) >= self.window[0]:
                return False
            is_left &= times > firsts.min()
        return True

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each entry's times start, and where the last one's end."""
        return np.append(0, np.cumsum(self.n_times))

    @cached_property
    def latest(self) -> np.ndarray:
        """Each entry's last time that is no outlier, or minus infinity."""
        usual = np.where(self.span.holds(self.times), self.times, -np.inf)
        return np.maximum.reduceat(usual, self.starts[:-1])

    def item_means(self, values: np.ndarray, overall: float) -> np.ndarray:
        """Return each item's mean of a value for each entry, which leans on an overall mean."""
        totals = np.bincount(self.matrix.indices, values, self.matrix.shape[1])
        return (totals + _BORROWED_USERS * overall) / (count_columns(self.matrix) + _BORROWED_USERS)

    def take(self, users: np.ndarray, with_times: bool) -> "Pairs":
        """Return some users' pairs. User -1 has none."""
        indptr, matrix = self.matrix.indptr, self.matrix
        firsts, starts = indptr[users], np.zeros(len(users) + 1, np.int64)
        lengths = (indptr[users + 1] - firsts) * (users >= 0)
        lengths.cumsum(out=starts[1:])
        entries, shape = runs(firsts, lengths), (len(users), matrix.shape[1])
        taken = make_csr(matrix.data[entries], matrix.indices[entries], starts, shape)
        if not with_times:
            return Pairs(taken)
        counts = self.n_times[entries]
        return Pairs(taken, self.times[runs(self.starts[entries], counts)], counts, self.horizon)

    def keeping(self, users: np.ndarray, items: np.ndarray) -> "Pairs":
        """Return the pairs among the users and the items of two masks, which are numbered anew."""
        is_kept = users[entry_rows(self.matrix)] & items[self.matrix.indices]
        matrix = submatrix(self.matrix, users, items)
        if not self.has_times:
            return Pairs(matrix)
        times = self.times[np.repeat(is_kept, self.n_times)]
        # The horizon is some event's time, which must not outlive that event.
        horizon = times[times <= self.horizon].max(initial=times.min(initial=np.inf))
        return Pairs(matrix, times, self.n_times[is_kept], float(horizon))

    def select_events(self, is_kept: np.ndarray) -> "Pairs":
        """Return the events that a mask keeps, or without times the pairs, in the same shape."""
        if not self.has_times:
            return Pairs(select_entries(self.matrix, is_kept))
        counts = np.add.reduceat(is_kept, self.starts[:-1], dtype=np.int32)
        matrix = select_entries(self.matrix, has_any := counts > 0)
        # Single events' values are not kept, so each has an equal share of its pair's total.
        matrix.data *= counts[has_any] / self.n_times[has_any]
        return Pairs(matrix, self.times[is_kept], counts[has_any], self.horizon)

    def with_shape(self, shape: tuple[int, int]) -> "Pairs":
        """Return the same pairs among more users and items."""
        if shape == self.matrix.shape:
            return self
        return replace(self, matrix=resized(self.matrix, shape))

    def believing(self, horizon: float) -> "Pairs":
        """Return the same pairs with another horizon, and with all that was derived from them."""
        pairs = replace(self, horizon=horizon)
        vars(pairs).update(vars(self) | {"horizon": horizon})
        return pairs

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
        if not self.has_times:
            return Pairs(matrix)
        times = np.insert(self.times, np.repeat(self.starts[places], added.n_times), added.times)
        return Pairs(matrix, times, summed(self.n_times, added.n_times, np.int32))
