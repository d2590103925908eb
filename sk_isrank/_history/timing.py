"""What follows from the times of a log's events: its span, and how much each event counts."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from .._sparse import entry_rows, offsets, runs
from . import influence
from .span import WINDOW, Span, last_window, usual_span

_NO_TIMES, _NO_COUNTS = np.empty(0), np.empty(0, np.int32)


def user_spans(users: np.ndarray, times: np.ndarray, n_users: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each user's first and last time, which are infinite for a user without events."""
    firsts, lasts = np.full(n_users, np.inf), np.full(n_users, -np.inf)
    np.minimum.at(firsts, users, times)
    np.maximum.at(lasts, users, times)
    return firsts, lasts


@dataclass(frozen=True, eq=False)
class Timing:
    """The events of a matrix's entries. All but the horizon is derived, and never stored."""

    matrix: csr_array  # the histories, with each pair's total value, or its number of events
    times: np.ndarray = field(default_factory=_NO_TIMES.view)  # (events,) entry after entry
    n_times: np.ndarray = field(default_factory=_NO_COUNTS.view)  # (entries,)
    horizon: float = np.inf  # A later time is not believed. Without one, the span decides.

    @property
    def has_times(self) -> bool:
        """Whether the events have times, or positions in their users' histories."""
        return len(self.times) > 0

    @property
    def users(self) -> np.ndarray:
        """Each event's user."""
        return np.repeat(entry_rows(self.matrix), self.n_times)

    @property
    def items(self) -> np.ndarray:
        """Each event's item."""
        return np.repeat(self.matrix.indices, self.n_times)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each entry's times start, and where the last one's end."""
        return offsets(self.n_times)

    @cached_property
    def instants(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct times in order, and each event's place among them."""
        distinct, places = np.unique(self.times, return_inverse=True)
        return distinct, places.astype(np.int32)

    @cached_property
    def are_originals(self) -> np.ndarray:
        """Which events are no copy of another, with the same user, item and time."""
        is_original, again = np.ones(len(self.times), bool), np.flatnonzero(self.n_times > 1)
        events = runs(self.starts[again], self.n_times[again])
        entries = np.repeat(again, self.n_times[again])
        is_original[events] = influence.are_firsts(entries, self.instants[1][events])
        return is_original

    @property
    def repeat_share(self) -> float:
        """The share of the events, without copies, in which a user takes an item again."""
        return float(1 - self.matrix.nnz / self.are_originals.sum()) if self.has_times else 0.0

    @cached_property
    def _user_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each user's numbers of distinct times, and of items."""
        keys = np.sort(self.users.astype(np.int64) << 32 | self.instants[1])
        visits = np.bincount(keys[np.diff(keys, prepend=-1) > 0] >> 32, None, self.matrix.shape[0])
        return visits, np.diff(self.matrix.indptr)

    def _weights_by_user(self) -> np.ndarray:
        return self.are_originals * influence.of_users(*self._user_sizes)[self.users]

    @cached_property
    def span(self) -> Span:
        """The span of the times, without outliers."""
        times, places = self.instants
        return usual_span(times, np.bincount(places, self._weights_by_user()))

    @property
    def last_time(self) -> float:
        """The latest time that is no outlier, and that no later update has put in doubt."""
        return min(self.span.last, self.horizon)

    def are_believed(self, times: np.ndarray) -> np.ndarray:
        """Say which times are no outliers, or came in an update that is still believed."""
        last = self.span.last if self.horizon == np.inf else self.horizon
        return (times >= min(self.span.first, last)) & (times <= last)

    @cached_property
    def _weights_by_crowd(self) -> np.ndarray:
        (times, places), weights = self.instants, self._weights_by_user()
        if not self.are_positions:
            crowds = influence.crowds_of(*self._user_sizes)
            weights *= influence.of_crowds(times, self.span, (places, self.users, weights), crowds)
        return weights.astype(np.float32)

    @cached_property
    def user_weights(self) -> np.ndarray | None:
        """How much each user teaches: 1, unless they look like a bot. None if nobody does."""
        if not self.has_times:
            return None
        totals, counts = (
            np.bincount(self.users, weights, self.matrix.shape[0])
            for weights in (self._weights_by_crowd, self.are_originals)
        )
        is_slight = totals < influence.SLIGHT * counts
        return np.where(is_slight, totals / np.maximum(counts, 1), 1) if is_slight.any() else None

    @cached_property
    def influences(self) -> np.ndarray:
        """How much each event counts as a sign of its time, from 0 to 1."""
        times, places = self.instants
        weights = self._weights_by_crowd * self.are_believed(times)[places]
        if not self.are_positions:
            weights *= influence.of_bursts(times, self.span, np.bincount(places, weights))[places]
        return np.asarray(weights)

    @cached_property
    def window(self) -> tuple[float, float]:
        """When the last part of the log starts, and how long it lasts."""
        times, places = self.instants
        return last_window(times, np.bincount(places, self.influences))

    @cached_property
    def are_positions(self) -> bool:
        """Whether the times number each user's events, so that only the busiest reach the end.

        Most users then share their first time, and their second.
        """
        users, times, is_left = self.users, self.times, np.ones(len(self.times), bool)
        for turn in range(2):
            firsts, lasts = user_spans(users[is_left], times[is_left], self.matrix.shape[0])
            firsts, lasts = firsts[np.isfinite(firsts)], lasts[np.isfinite(firsts)]
            if len(firsts) == 0 or (usual := np.median(firsts)) > np.quantile(firsts, 0.01):
                return False
            if turn == 0 and np.median(lasts) >= np.quantile(times, 1 - WINDOW, method="lower"):
                return False
            is_left &= times > usual
        return True

    @cached_property
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The first and the latest event that counts, of each entry that has one."""
        keys = self.instants[1].astype(np.int64) << 32 | np.arange(len(self.times))
        is_counted, starts = self.influences > 0, self.starts[:-1]
        firsts = np.minimum.reduceat(np.where(is_counted, keys, keys.max()), starts)
        lasts = np.maximum.reduceat(np.where(is_counted, keys, -1), starts)
        return firsts[lasts >= 0] & 2**32 - 1, lasts[lasts >= 0] & 2**32 - 1

    @property
    def latest(self) -> np.ndarray:
        """Each entry's last time that is believed, or minus infinity."""
        believed = np.where(self.are_believed(self.times), self.times, -np.inf)
        return np.maximum.reduceat(believed, self.starts[:-1])

    def believing(self, horizon: float) -> Self:
        """Return the same pairs with another horizon, and with what was derived without one."""
        pairs = replace(self, horizon=horizon)
        derived = vars(self).keys() - {"horizon", "influences", "window", "ends"}
        vars(pairs).update({name: vars(self)[name] for name in derived})
        return pairs
