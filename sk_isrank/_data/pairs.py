"""What a model keeps of its log: each (user, item) pair, with its total and its times."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from .._kernels.sparse import (
    entry_rows,
    locate,
    make_csr,
    offsets,
    resized,
    runs,
    select_entries,
    totals_by,
)
from .timing import Timing

# An item's mean counts the overall mean as this many more users, since one user says little.
_BORROWED_USERS = 2


def _others(places: np.ndarray, count: int) -> np.ndarray:
    """Return a mask that is False at some places, and True at a number of others."""
    mask = np.ones(count + len(places), bool)
    mask[places] = False
    return mask


@dataclass(frozen=True, eq=False)
class Pairs(Timing):
    """One entry for each distinct (user, item) pair."""

    # (events,) float32, to tell a copy from a second order at the same time; 0 where it is unknown.
    values: np.ndarray | None = None

    # A log with kinds of event overrides the members from here to ``regrouped``.

    @property
    def liked(self) -> "Pairs":
        """The events of the target kinds, whose items are "already liked"."""
        return self

    @property
    def disliked(self) -> csr_array | None:
        """The pairs with a negative event that no target event has followed."""
        return None

    @property
    def touched(self) -> csr_array:
        """The pairs with an event of any kind."""
        return self.matrix

    @property
    def liked_places(self) -> np.ndarray | slice:
        """Where the liked pairs are among the touched ones."""
        return slice(None)

    @property
    def by_kind(self) -> "Pairs":
        """All the events, with a column for each item and kind."""
        return self

    @property
    def are_targets(self) -> np.ndarray:
        """Which entries of ``by_kind`` are of a target kind."""
        return np.ones(self.matrix.nnz, bool)

    def regrouped(self, by_kind: "Pairs") -> "Pairs":
        """Return the pairs whose ``by_kind`` is given, with the same kinds as these."""
        return by_kind

    def item_totals(self, values: np.ndarray) -> np.ndarray:
        """Return each item's sum of a value for each entry, in which bots count for little."""
        if self.user_weights is not None:
            values = values * self.user_weights.repeat(np.diff(self.matrix.indptr))
        return totals_by(self.matrix.indices, values, self.matrix.shape[1])

    def item_means(self, values: np.ndarray, overall: float) -> np.ndarray:
        """Return each item's mean of a value for each entry, which leans on an overall mean."""
        totals, counts = self.item_totals(values), self.item_totals(np.ones(len(values), bool))
        return (totals + _BORROWED_USERS * overall) / (counts + _BORROWED_USERS)

    def take(self, users: np.ndarray, with_times: bool) -> "Pairs":
        """Return some users' pairs. User -1 has none."""
        matrix = self.matrix
        entries: slice | np.ndarray
        if len(users) == 1:  # A single request has no time for more than slices.
            user = int(users[0])
            entries = slice(*matrix.indptr[user : user + 2].tolist()) if user >= 0 else slice(0, 0)
            indptr = np.array([0, entries.stop - entries.start])
        else:
            firsts = matrix.indptr[users]
            lengths = (matrix.indptr[users + 1] - firsts) * (users >= 0)
            entries = runs(firsts, lengths)
            indptr = offsets(lengths)
        shape = len(users), matrix.shape[1]
        taken = make_csr(matrix.data[entries], matrix.indices[entries], indptr, shape)
        if not with_times:
            return Pairs(taken)
        counts = self.n_times[entries]
        if isinstance(entries, slice):
            times = self.times[self.starts[entries.start] : self.starts[entries.stop]]
        else:
            times = self.times[runs(self.starts[entries], counts)]
        return Pairs(taken, times, counts, self.horizon)

    def keeping(self, users: np.ndarray, items: np.ndarray) -> "Pairs":
        """Return the pairs among some users and items. Those that have any stay in their order."""
        has_user, places = np.zeros(self.matrix.shape[0], bool), np.full(self.matrix.shape[1], -1)
        has_user[users], places[items] = True, np.arange(len(items))
        is_kept = has_user[entry_rows(self.matrix)] & (places >= 0)[self.matrix.indices]
        kept = select_entries(self.matrix, is_kept)[users]
        matrix = make_csr(kept.data, places[kept.indices], kept.indptr, (len(users), len(items)))
        if not self.has_times:
            return Pairs(matrix)
        times = self.times[events := np.repeat(is_kept, self.n_times)]
        # The horizon is some event's time, which must not outlive that event.
        horizon = times[times <= self.horizon].max(initial=times.min(initial=np.inf))
        values = None if self.values is None else self.values[events]
        return Pairs(matrix, times, self.n_times[is_kept], float(horizon), values)

    def select_events(self, is_kept: np.ndarray) -> "Pairs":
        """Return the events that a mask keeps, or without times the pairs, in the same shape."""
        if not self.has_times:
            return Pairs(select_entries(self.matrix, is_kept))
        counts = np.add.reduceat(is_kept, self.starts[:-1], dtype=np.int32)
        matrix = select_entries(self.matrix, has_any := counts > 0)
        # A single event's value may be unknown, so each has an equal share of its pair's total.
        matrix.data *= counts[has_any] / self.n_times[has_any]
        return Pairs(matrix, self.times[is_kept], counts[has_any], self.horizon)

    def among(self, has_user: np.ndarray, has_item: np.ndarray) -> "Pairs":
        """Return the events of the users and the items that two masks keep, in the same shape."""
        is_kept = has_user[entry_rows(self.matrix)] & has_item[self.matrix.indices]
        return self.select_events(np.repeat(is_kept, self.n_times) if self.has_times else is_kept)

    def with_shape(self, shape: tuple[int, int]) -> "Pairs":
        """Return the same pairs among more users and items."""
        if shape == self.matrix.shape:
            return self
        return replace(self, matrix=resized(self.matrix, shape))

    def holds(
        self, users: np.ndarray, items: np.ndarray, times: np.ndarray, values: np.ndarray | None
    ) -> np.ndarray:
        """Say which of some events are copies of stored ones."""
        places, is_stored = locate(self.matrix, users, items)
        entries, asked = np.unique(places[is_stored], return_inverse=True)
        events = runs(self.starts[entries], counts := self.n_times[entries])
        # A complex number is a cheap key of two parts.
        keys = asked + 1j * times[is_stored]
        known = np.repeat(np.arange(len(entries)), counts) + 1j * self.times[events]
        if values is None or self.values is None:
            is_stored[is_stored] = np.isin(keys, known)
            return is_stored
        keys, known = np.split(
            np.unique(np.append(keys, known), return_inverse=True)[1], [len(keys)]
        )
        known, amounts = known + 1j * self.values[events], values[is_stored].astype(np.float32)
        is_stored[is_stored] = np.isin(keys + 1j * amounts, known) | np.isin(keys, known)
        return is_stored

    def merged(self, added: "Pairs") -> "Pairs":
        """Return both sets of pairs. The added ones go into their places, so nothing is sorted."""
        old, new = resized(self.matrix, added.matrix.shape), added.matrix
        rows = entry_rows(new)
        places, is_known = locate(old, rows, new.indices)
        targets = places + (is_added := ~is_known).cumsum() - is_added
        are_old = _others(targets[is_added], old.nnz)

        def summed(first: np.ndarray, second: np.ndarray, dtype: DTypeLike) -> np.ndarray:
            values = np.zeros(len(are_old), dtype)
            values[are_old] = first
            values[targets] += second
            return values

        indptr = old.indptr + rows[is_added].searchsorted(np.arange(len(old.indptr)))
        indices = summed(old.indices, new.indices * is_added, old.indices.dtype)
        matrix = make_csr(summed(old.data, new.data, np.float64), indices, indptr, new.shape)
        if not added.has_times:
            return replace(self, matrix=matrix)
        counts = summed(self.n_times, added.n_times, np.int32)
        # From here on, the places are those of events.
        targets = self.starts[places].repeat(added.n_times) + np.arange(len(added.times))
        are_old, values = _others(targets, len(self.times)), self.values
        if values is not None and added.values is not None:
            values = summed(values, added.values, np.float32)
        return Pairs(matrix, summed(self.times, added.times, np.float64), counts, values=values)
