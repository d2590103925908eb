"""Events of several kinds, such as views, carts and purchases, and what each kind is used for."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from .._kernels.arrays import frozen
from .._kernels.histories import Events, join_kinds
from .._kernels.sparse import count_columns, entry_rows, locate, make_csr, select_entries
from .kinds import INTEREST, NEGATIVE, TARGET, Kinds
from .pairs import Pairs

# An item's rate of target events counts the overall rate as this many more users.
_BORROWED_USERS = 50


def joined(by_kind: Pairs, is_kept: np.ndarray) -> tuple[Pairs, np.ndarray]:
    """Return the events of some kinds as if they were of one, and each pair's first entry."""
    matrix, (n_users, width) = by_kind.matrix, by_kind.matrix.shape
    arrays = matrix.indptr, matrix.indices, matrix.data, by_kind.n_times, by_kind.times
    given = Events(*map(frozen, arrays, (np.int64, np.int32, np.float64, np.int32, np.float64)))
    (items, counts), size = np.empty((2, matrix.nnz), np.int32), len(given.times)
    out = Events(
        np.zeros(n_users + 1, np.int64), items, np.empty(len(items)), counts, np.empty(size)
    )
    size = join_kinds(given, frozen(is_kept, bool), out, firsts := np.empty(len(items), np.int64))
    totals = out.totals[: (end := out.indptr[-1])].astype(matrix.dtype, copy=False)
    matrix = make_csr(totals, items[:end], out.indptr, (n_users, width // len(is_kept)))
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
        """Return the pairs of events whose columns are split by kind."""
        pairs, firsts = joined(events, kinds.roles <= INTEREST)
        fields = pairs.matrix, pairs.times, pairs.n_times, events.horizon
        return cls(*fields, events=events, kinds=kinds, firsts=firsts)

    @property
    def by_kind(self) -> Pairs:
        return self.events

    def regrouped(self, by_kind: Pairs) -> Self:
        return self.of(by_kind, self.kinds)

    def _columns(self, items: np.ndarray) -> np.ndarray:
        n_kinds = len(self.kinds.names)
        return np.add.outer(items * n_kinds, np.arange(n_kinds)).ravel()

    def take(self, users: np.ndarray, with_times: bool) -> Self:
        """Times always come along, since they decide whether a negative event still stands."""
        return self.regrouped(self.events.take(users, self.events.has_times))

    def keeping(self, users: np.ndarray, items: np.ndarray) -> Self:
        return self.regrouped(self.events.keeping(users, self._columns(items)))

    def among(self, has_user: np.ndarray, has_item: np.ndarray) -> Self:
        return self.regrouped(self.events.among(has_user, has_item.repeat(len(self.kinds.names))))

    def with_shape(self, shape: tuple[int, int]) -> Self:
        if shape == self.matrix.shape:
            return self
        return self.regrouped(self.events.with_shape((shape[0], shape[1] * len(self.kinds.names))))

    def merged(self, added: Pairs) -> Self:
        """Without times, only a target event of a later update can lift a negative one."""
        events = self.events
        if not events.has_times:
            items = events.matrix.indices // len(self.kinds.names)
            _, is_liked = locate(added.liked.matrix, entry_rows(events.matrix), items)
            events = events.select_events(~is_liked | (self._roles != NEGATIVE))
        return self.regrouped(events.merged(added.by_kind))

    @cached_property
    def entry_kinds(self) -> np.ndarray:
        """The kind of each entry of the events."""
        return self.events.matrix.indices % len(self.kinds.names)

    @cached_property
    def _roles(self) -> np.ndarray:
        return self.kinds.roles[self.entry_kinds]

    @property
    def are_targets(self) -> np.ndarray:
        return np.asarray(self._roles == TARGET)

    @cached_property
    def _liked(self) -> tuple[Pairs, np.ndarray]:
        return joined(self.events, self.kinds.roles == TARGET)

    @property
    def liked(self) -> Pairs:
        return self._liked[0]

    @cached_property
    def _touched(self) -> tuple[csr_array, np.ndarray]:
        if self.kinds.roles.max() <= INTEREST:
            return self.matrix, self.firsts
        pairs, firsts = joined(Pairs(self.events.matrix), np.ones(len(self.kinds.names), bool))
        return pairs.matrix, firsts

    @property
    def touched(self) -> csr_array:
        return self._touched[0]

    @cached_property
    def entry_pairs(self) -> np.ndarray:
        """The place of each entry of the events among those of ``touched``."""
        return np.searchsorted(self._touched[1], np.arange(self.events.matrix.nnz), "right") - 1

    @property
    def liked_places(self) -> np.ndarray:
        return self.entry_pairs[self._liked[1]]

    @cached_property
    def _latest(self) -> np.ndarray:
        """The last time of each entry of the events. Without times, all are at once."""
        if not self.events.has_times:
            return np.zeros(self.events.matrix.nnz)
        return np.maximum.reduceat(self.events.times, self.events.starts[:-1])

    @cached_property
    def liked_at(self) -> np.ndarray:
        """For each entry of the events, the last time of a target event of its pair."""
        times = np.where(self.are_targets, self._latest, -np.inf)
        return np.maximum.reduceat(times, self._touched[1])[self.entry_pairs]

    @cached_property
    def disliked(self) -> csr_array | None:
        if NEGATIVE not in self.kinds.roles:
            return None
        stands = (self._roles == NEGATIVE) & (self._latest >= self.liked_at)
        return select_entries(self.touched, np.logical_or.reduceat(stands, self._touched[1]))

    def conversions(self, counts: np.ndarray, left_out: int = 0) -> np.ndarray:
        """Return the share of some users of each item who liked it, over the usual share."""
        liked = count_columns(self.liked.matrix)
        usual = max(liked.sum(), 1) / max(counts.sum(), 1)
        liked, counts = np.maximum(liked - left_out, 0), np.maximum(counts - left_out, 0)
        return np.asarray((liked / usual + _BORROWED_USERS) / (counts + _BORROWED_USERS))

    def with_role(self, kind: int, role: int) -> Self:
        """Return the same events, with another role for one kind."""
        roles = np.where(np.arange(len(self.kinds.roles)) == kind, role, self.kinds.roles)
        return self.of(self.events, replace(self.kinds, roles=roles))
