"""What a model keeps of its log: each (user, item) pair, with its total, times and kinds."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array
from scipy.stats import nbinom

from .._kernels import sparse
from .._kernels.arrays import frozen
from .._kernels.caching import cached_attribute
from .._kernels.histories import Events, join_kinds
from .checks import MAX_MAGNITUDE
from .kinds import INTEREST, NEGATIVE, TARGET, Kinds
from .timing import Timing

# An item's mean counts the overall mean as this many more users, since one user says little.
_BORROWED_USERS = 2

# An item's rate of target events counts the overall rate as at least this many more users.
_BORROWED_FOR_RATES = 50

_PRIOR_COUNTS = (2.0 ** np.arange(-3, 8)).tolist()


def as_stored(values: np.ndarray) -> np.ndarray:
    """Return events' values as float32. Any that is past its range is refused by its total."""
    return np.asarray(np.minimum(values, MAX_MAGNITUDE), np.float32)


def _prior_count(counts: np.ndarray, expected: np.ndarray) -> float:
    """Return the likeliest strength of a gamma prior on the ratios of counts to expected ones.

    It is large where chance alone explains how they differ.
    """
    counts, expected = counts[expected > 0], expected[expected > 0]

    def likelihood(strength: float) -> float:
        return float(nbinom.logpmf(counts, strength, strength / (strength + expected)).sum())

    return max(_PRIOR_COUNTS, key=likelihood)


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

    # A log with kinds of event overrides the members from here to ``regroup``.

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

    @property
    def entry_kinds(self) -> np.ndarray:
        """The kind of each entry of ``by_kind``."""
        return np.zeros(self.matrix.nnz, np.intp)

    def regroup(self, by_kind: "Pairs") -> "Pairs":
        """Return the pairs whose ``by_kind`` is given, with the same kinds as these."""
        return by_kind

    def item_totals(self, values: np.ndarray) -> np.ndarray:
        """Return each item's sum of a value for each entry, in which bots count for little."""
        if self.user_weights is not None:
            values = values * self.user_weights.repeat(np.diff(self.matrix.indptr))
        return sparse.totals_by(self.matrix.indices, values, self.matrix.shape[1])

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
            entries = sparse.runs(firsts, lengths)
            indptr = sparse.offsets(lengths)
        shape = len(users), matrix.shape[1]
        taken = sparse.make_csr(matrix.data[entries], matrix.indices[entries], indptr, shape)
        if not with_times:
            return Pairs(taken)
        counts = self.n_times[entries]
        if isinstance(entries, slice):
            times = self.times[self.starts[entries.start] : self.starts[entries.stop]]
        else:
            times = self.times[sparse.runs(self.starts[entries], counts)]
        return Pairs(taken, times, counts, self.horizon)

    def subset(self, users: np.ndarray, items: np.ndarray) -> "Pairs":
        """Return the pairs among some users and items. Those that have any stay in their order."""
        has_user = np.zeros(self.matrix.shape[0], bool)
        places = np.full(self.matrix.shape[1], -1)
        has_user[users], places[items] = True, np.arange(len(items))
        is_kept = has_user[sparse.entry_rows(self.matrix)] & (places >= 0)[self.matrix.indices]
        kept = sparse.select_entries(self.matrix, is_kept)[users]
        matrix = sparse.make_csr(
            kept.data, places[kept.indices], kept.indptr, (len(users), len(items))
        )
        if not self.has_times:
            return Pairs(matrix)
        events = np.repeat(is_kept, self.n_times)
        times = self.times[events]
        # The horizon is some event's time, which must not outlive that event.
        horizon = times[times <= self.horizon].max(initial=times.min(initial=np.inf))
        values = None if self.values is None else self.values[events]
        return Pairs(matrix, times, self.n_times[is_kept], float(horizon), values)

    def select_events(self, is_kept: np.ndarray) -> "Pairs":
        """Return the events that a mask keeps, or without times the pairs, in the same shape."""
        if not self.has_times:
            return Pairs(sparse.select_entries(self.matrix, is_kept))
        counts = np.add.reduceat(is_kept, self.starts[:-1], dtype=np.int32)
        has_any = counts > 0
        matrix = sparse.select_entries(self.matrix, has_any)
        # A single event's value may be unknown, so each has an equal share of its pair's total.
        matrix.data *= counts[has_any] / self.n_times[has_any]
        return Pairs(matrix, self.times[is_kept], counts[has_any], self.horizon)

    def among(self, has_user: np.ndarray, has_item: np.ndarray) -> "Pairs":
        """Return the events of the users and the items that two masks keep, in the same shape."""
        is_kept = has_user[sparse.entry_rows(self.matrix)] & has_item[self.matrix.indices]
        return self.select_events(np.repeat(is_kept, self.n_times) if self.has_times else is_kept)

    def with_shape(self, shape: tuple[int, int]) -> "Pairs":
        if shape == self.matrix.shape:
            return self
        return replace(self, matrix=sparse.resize(self.matrix, shape))

    def holds(
        self, users: np.ndarray, items: np.ndarray, times: np.ndarray, values: np.ndarray | None
    ) -> np.ndarray:
        """Say which of some events are copies of stored ones."""
        places, is_stored = sparse.locate(self.matrix, users, items)
        entries, asked = np.unique(places[is_stored], return_inverse=True)
        counts = self.n_times[entries]
        events = sparse.runs(self.starts[entries], counts)
        # A complex number is a cheap key of two parts.
        keys = asked + 1j * times[is_stored]
        known = np.repeat(np.arange(len(entries)), counts) + 1j * self.times[events]
        if values is None or self.values is None:
            is_stored[is_stored] = np.isin(keys, known)
            return is_stored
        numbers = np.unique(np.append(keys, known), return_inverse=True)[1]
        keys, known = np.split(numbers, [len(keys)])
        known, amounts = known + 1j * self.values[events], as_stored(values[is_stored])
        is_stored[is_stored] = np.isin(keys + 1j * amounts, known) | np.isin(keys, known)
        return is_stored

    def merge(self, added: "Pairs") -> "Pairs":
        """Return both sets of pairs. The added ones go into their places, so nothing is sorted."""
        old, new = sparse.resize(self.matrix, added.matrix.shape), added.matrix
        rows = sparse.entry_rows(new)
        places, is_known = sparse.locate(old, rows, new.indices)
        is_added = ~is_known
        targets = places + is_added.cumsum() - is_added
        are_old = _others(targets[is_added], old.nnz)

        def summed(first: np.ndarray, second: np.ndarray, dtype: DTypeLike) -> np.ndarray:
            values = np.zeros(len(are_old), dtype)
            values[are_old] = first
            values[targets] += second
            return values

        indptr = old.indptr + rows[is_added].searchsorted(np.arange(len(old.indptr)))
        indices = summed(old.indices, new.indices * is_added, old.indices.dtype)
        matrix = sparse.make_csr(summed(old.data, new.data, np.float64), indices, indptr, new.shape)
        if not added.has_times:
            return replace(self, matrix=matrix)
        counts = summed(self.n_times, added.n_times, np.int32)
        # From here on, the places are those of events.
        targets = self.starts[places].repeat(added.n_times) + np.arange(len(added.times))
        are_old, values = _others(targets, len(self.times)), self.values
        if values is not None and added.values is not None:
            values = summed(values, added.values, np.float32)
        return Pairs(matrix, summed(self.times, added.times, np.float64), counts, values=values)


def merge_kinds(by_kind: Pairs, is_kept: np.ndarray) -> tuple[Pairs, np.ndarray]:
    """Return the events of some kinds as if they were of one, and each pair's first entry."""
    matrix, (n_users, width) = by_kind.matrix, by_kind.matrix.shape
    arrays = matrix.indptr, matrix.indices, matrix.data, by_kind.n_times, by_kind.times
    given = Events(*map(frozen, arrays, (np.int64, np.int32, np.float64, np.int32, np.float64)))
    (items, counts), size = np.empty((2, matrix.nnz), np.int32), len(given.times)
    indptr = np.zeros(n_users + 1, np.int64)
    out = Events(indptr, items, np.empty(len(items)), counts, np.empty(size))
    firsts = np.empty(len(items), np.int64)
    size = join_kinds(given, frozen(is_kept, bool), out, firsts)
    end = out.indptr[-1]
    totals = out.totals[:end].astype(matrix.dtype, copy=False)
    matrix = sparse.make_csr(totals, items[:end], out.indptr, (n_users, width // len(is_kept)))
    if not by_kind.has_times:
        return Pairs(matrix), firsts[:end]
    return Pairs(matrix, out.times[:size], counts[:end], by_kind.horizon), firsts[:end]


@dataclass(frozen=True, eq=False, kw_only=True)
class KindedPairs(Pairs):
    """The pairs of the kinds that show interest. They are derived from all the events."""

    events: Pairs  # An item has a column for each kind, side by side.
    kinds: Kinds
    firsts: np.ndarray  # (pairs,) each one's first entry of the events

    @classmethod
    def of(cls, events: Pairs, kinds: Kinds) -> Self:
        pairs, firsts = merge_kinds(events, kinds.roles <= INTEREST)
        fields = pairs.matrix, pairs.times, pairs.n_times, events.horizon
        return cls(*fields, events=events, kinds=kinds, firsts=firsts)

    @property
    def by_kind(self) -> Pairs:
        return self.events

    def regroup(self, by_kind: Pairs) -> Self:
        return self.of(by_kind, self.kinds)

    def _columns(self, items: np.ndarray) -> np.ndarray:
        n_kinds = len(self.kinds.names)
        return np.add.outer(items * n_kinds, np.arange(n_kinds)).ravel()

    def take(self, users: np.ndarray, with_times: bool) -> Self:
        """Times always come along, since they decide whether a negative event still stands."""
        return self.regroup(self.events.take(users, self.events.has_times))

    def subset(self, users: np.ndarray, items: np.ndarray) -> Self:
        return self.regroup(self.events.subset(users, self._columns(items)))

    def among(self, has_user: np.ndarray, has_item: np.ndarray) -> Self:
        return self.regroup(self.events.among(has_user, has_item.repeat(len(self.kinds.names))))

    def with_shape(self, shape: tuple[int, int]) -> Self:
        if shape == self.matrix.shape:
            return self
        return self.regroup(self.events.with_shape((shape[0], shape[1] * len(self.kinds.names))))

    def merge(self, added: Pairs) -> Self:
        """Without times, only a target event of a later update can lift a negative one."""
        events = self.events
        if not events.has_times:
            items = events.matrix.indices // len(self.kinds.names)
            _, is_liked = sparse.locate(added.liked.matrix, sparse.entry_rows(events.matrix), items)
            events = events.select_events(~is_liked | (self._roles != NEGATIVE))
        return self.regroup(events.merge(added.by_kind))

    @cached_attribute
    def entry_kinds(self) -> np.ndarray:
        return self.events.matrix.indices % len(self.kinds.names)

    @cached_attribute
    def _roles(self) -> np.ndarray:
        return self.kinds.roles[self.entry_kinds]

    @property
    def are_targets(self) -> np.ndarray:
        return np.asarray(self._roles == TARGET)

    @cached_attribute
    def _liked(self) -> tuple[Pairs, np.ndarray]:
        return merge_kinds(self.events, self.kinds.roles == TARGET)

    @property
    def liked(self) -> Pairs:
        return self._liked[0]

    @cached_attribute
    def _touched(self) -> tuple[csr_array, np.ndarray]:
        if self.kinds.roles.max() <= INTEREST:
            return self.matrix, self.firsts
        pairs, firsts = merge_kinds(Pairs(self.events.matrix), np.ones(len(self.kinds.names), bool))
        return pairs.matrix, firsts

    @property
    def touched(self) -> csr_array:
        return self._touched[0]

    @cached_attribute
    def entry_pairs(self) -> np.ndarray:
        """The place of each entry of the events among those of ``touched``."""
        return np.searchsorted(self._touched[1], np.arange(self.events.matrix.nnz), "right") - 1

    @property
    def liked_places(self) -> np.ndarray:
        return self.entry_pairs[self._liked[1]]

    @cached_attribute
    def _latest(self) -> np.ndarray:
        """The last time of each entry of the events. Without times, all are at once."""
        if not self.events.has_times:
            return np.zeros(self.events.matrix.nnz)
        return np.maximum.reduceat(self.events.times, self.events.starts[:-1])

    @cached_attribute
    def liked_at(self) -> np.ndarray:
        """For each entry of the events, the last time of a target event of its pair."""
        times = np.where(self.are_targets, self._latest, -np.inf)
        return np.maximum.reduceat(times, self._touched[1])[self.entry_pairs]

    @cached_attribute
    def disliked(self) -> csr_array | None:
        if NEGATIVE not in self.kinds.roles:
            return None
        stands = (self._roles == NEGATIVE) & (self._latest >= self.liked_at)
        return sparse.select_entries(self.touched, np.logical_or.reduceat(stands, self._touched[1]))

    def conversions(self, counts: np.ndarray, left_out: int = 0) -> np.ndarray:
        """Return the share of some users of each item who liked it, over the usual share."""
        liked = sparse.count_columns(self.liked.matrix)
        usual = max(liked.sum(), 1) / max(counts.sum(), 1)
        borrowed = max(_BORROWED_FOR_RATES, _prior_count(liked, usual * counts) / usual)
        liked, counts = np.maximum(liked - left_out, 0), np.maximum(counts - left_out, 0)
        return np.asarray((liked / usual + borrowed) / (counts + borrowed))

    def with_role(self, kind: int, role: int) -> Self:
        roles = np.where(np.arange(len(self.kinds.roles)) == kind, role, self.kinds.roles)
        return self.of(self.events, replace(self.kinds, roles=roles))

    def with_kinds(self, kinds: Kinds) -> Self:
        """Return the same events, with columns for some more kinds after the known ones."""
        matrix, n_kinds = self.events.matrix, len(kinds.names)
        columns = matrix.indices // len(self.kinds.names) * np.int64(n_kinds) + self.entry_kinds
        shape = matrix.shape[0], self.matrix.shape[1] * n_kinds
        matrix = sparse.make_csr(matrix.data, columns, matrix.indptr, shape)
        return self.of(replace(self.events, matrix=matrix), kinds)
