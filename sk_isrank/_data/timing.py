"""How much each event counts in anything that depends on time, so that no one source decides.

A source is a user, a crowd of users who behave alike, an instant or a short period. One that is far
larger than the usual ones of its kind, such as a bot or a bulk import, counts for less the larger
it is. Every weight is from 0 to 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise, starmap
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from .._kernels.caching import cached_attribute
from .._kernels.sparse import BLOCK, blocks, distinct_and_places, offsets, runs, totals_by
from .._kernels.threads import in_parallel
from .span import WINDOW, Span, find_present, last_window, span_of
from .times import Clock

# A source counts in full up to this many times the size at this quantile.
_HEADROOM, _QUANTILE = 2.0, 0.75
# Real users differ far more in size than periods do, and the large ones teach much.
_USER_HEADROOM = 12.0
_POWER, _LARGEST_VOTE = 4, 0.1
# Traffic that stays high for this share of the log's span is no burst.
_LASTING, _LASTING_HEADROOM = 0.02, 1.5
# A crowd of any kind may have this share of the events, or in a small log that of a few users.
_SMALL_CROWD, _FEW_USERS = 0.02, 2
# The periods of bursts and of crowds, as shares of the log's duration.
_SHORT_PERIOD, _LONG_PERIOD = 1 / 512, 1 / 32
# An event that counts for less than this is not evidence of what users choose.
SLIGHT = 0.25

# Dates, in seconds, and Unix times are further than this from 0. No history is so long.
_LARGEST_POSITION = 1e7

_SAMPLE = 20_000

_NO_TIMES, _NO_COUNTS = np.empty(0), np.empty(0, np.int32)


def _damping(sizes: np.ndarray, caps: np.ndarray | float) -> np.ndarray:
    factors = np.maximum(sizes, caps, dtype=float)
    return np.asarray(np.power(np.divide(caps, factors, out=factors), _POWER, out=factors))


def _weigh_sizes(sizes: np.ndarray, headroom: float = _HEADROOM, least: float = 0) -> np.ndarray:
    """Return a factor for each of some sources of one sort. Up to ``least``, any size is fine."""
    # By the roots of their sizes, neither one huge source nor many tiny ones set the usual size.
    ordered = np.sort(np.append(sizes[sizes > 1], 1))
    votes = np.sqrt(ordered)
    totals = np.cumsum(np.minimum(votes, _LARGEST_VOTE * votes[:-1].sum()))
    usual = ordered[np.searchsorted(totals, _QUANTILE * totals[-1])]
    return _damping(sizes, max(headroom * usual, least))


def weigh_users(n_visits: np.ndarray, n_items: np.ndarray) -> np.ndarray:
    """Return a factor for each user, given their numbers of distinct times and items."""
    return np.minimum(_weigh_sizes(n_visits, _USER_HEADROOM), _weigh_sizes(n_items, _USER_HEADROOM))


def number_crowds(n_visits: np.ndarray, n_items: np.ndarray) -> np.ndarray:
    """Number the users' crowds. In a crowd, both numbers are the same within a factor of four."""
    visits, items = (np.ceil(np.log2(np.maximum(n, 1)) / 2) for n in (n_visits, n_items))
    return np.unique(visits * 64 + items, return_inverse=True)[1].astype(np.int32)


def _periods(times: np.ndarray, span: Span, length: float) -> np.ndarray:
    """Number the periods that hold some sorted times. One ends where the log does."""
    periods = np.floor((span.last - times) / (length * span.duration))
    return offsets(periods[1:] != periods[:-1], np.int32)


def weigh_crowds(
    times: np.ndarray, span: Span, events: tuple[np.ndarray, ...], crowds: np.ndarray
) -> np.ndarray:
    """Return a factor for each event, by its crowd's share of its period and of the others.

    ``events`` are their places among the sorted times, their users, and their weights.
    """
    instants, users, weights = events
    periods = _periods(times, span, _LONG_PERIOD)
    n_crowds = crowds.max() + 1
    cells = periods[instants] * n_crowds + crowds[users]
    sizes = totals_by(cells, weights, (periods[-1] + 1) * n_crowds).reshape(-1, n_crowds)
    totals = sizes.sum(axis=1)
    shares = sizes / np.maximum(totals, 1e-30)[:, None]
    usual = np.quantile(shares, _QUANTILE, 0, method="inverted_cdf", weights=np.sqrt(totals))
    small = max(_SMALL_CROWD, _FEW_USERS * len(totals) / len(crowds))
    factors = _damping(shares, _HEADROOM * usual + small)
    # Bots come on top of the usual traffic. A crowd that has taken its place is the real users.
    kept = (sizes * factors).sum(axis=1)
    least = np.quantile(totals, 1 - _QUANTILE) / _HEADROOM
    restored = np.clip((least - kept) / np.maximum(totals - kept, 1e-30), 0, 1)
    return np.asarray(factors + (1 - factors) * restored[:, None], np.float32).ravel()[cells]


def weigh_bursts(times: np.ndarray, span: Span, sizes: np.ndarray) -> np.ndarray:
    """Return a factor for each distinct time, given the weight of its events."""
    alone = _weigh_sizes(sizes)
    periods = _periods(times, span, _SHORT_PERIOD)
    totals = totals_by(periods, sizes * alone, periods[-1] + 1)
    n_lasting = _LASTING * (span.last - span.first) / (_SHORT_PERIOD * span.duration)
    lasting = np.sort(totals)[-1 - int(min(n_lasting, len(totals) - 1))]
    factors = np.pad(_weigh_sizes(totals, least=_LASTING_HEADROOM * lasting), 1, constant_values=1)
    # A burst may reach a little way into the periods beside it.
    lowest = np.minimum(factors[1:-1], np.minimum(factors[2:], factors[:-2]))
    return np.asarray(alone * lowest[periods], np.float32)


def are_firsts(groups: np.ndarray, instants: np.ndarray) -> np.ndarray:
    """Say which events are the first of their group at their instant."""
    keys = groups.astype(np.int64) << 32 | instants
    order = np.argsort(keys, kind="stable")
    is_first = np.ones(len(keys), bool)
    keys = keys[order]
    is_first[order[1:]] = keys[1:] != keys[:-1]
    return is_first


def group_min_max(
    groups: np.ndarray, values: np.ndarray, n_groups: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's lowest and highest value, which are infinite for an empty group."""
    lowest, highest = np.full(n_groups, np.inf), np.full(n_groups, -np.inf)
    np.minimum.at(lowest, groups, values)
    np.maximum.at(highest, groups, values)
    return lowest, highest


@dataclass(frozen=True, eq=False)
class Timing:
    """The events of a matrix's entries. All but the horizon is derived, and never stored."""

    matrix: csr_array  # the histories, with each pair's total value, or its number of events
    times: np.ndarray = field(default_factory=_NO_TIMES.view)  # (events,) entry after entry
    n_times: np.ndarray = field(default_factory=_NO_COUNTS.view)  # (entries,)
    horizon: float = np.inf  # The present, once it is known. A later time is not believed.

    @property
    def has_times(self) -> bool:
        return len(self.times) > 0

    @property
    def n_events(self) -> np.ndarray:
        return np.diff(self.starts[self.matrix.indptr])

    @property
    def users(self) -> np.ndarray:
        return np.arange(self.matrix.shape[0], dtype=np.int32).repeat(self.n_events)

    @property
    def items(self) -> np.ndarray:
        items = np.empty(len(self.times), self.matrix.indices.dtype)
        for block in blocks(len(self.n_times)):
            events = slice(self.starts[block.start], self.starts[block.stop])
            items[events] = self.matrix.indices[block].repeat(self.n_times[block])
        return items

    @cached_attribute
    def starts(self) -> np.ndarray:
        """Where each entry's times start, and where the last one's end."""
        return offsets(self.n_times, np.int32 if len(self.times) < 2**31 else np.int64)

    @cached_attribute
    def last_times(self) -> np.ndarray:
        """Each user's last time up to the horizon, or minus infinity."""
        believed = np.where(self.times > self.horizon, -np.inf, self.times)
        if self.matrix.shape[0] == 1:
            return np.array([believed.max(initial=-np.inf)])
        return group_min_max(self.users, believed, self.matrix.shape[0])[1]

    def user_blocks(self) -> Iterator[slice]:
        """Yield runs of users who have about a block of events together."""
        cuts = np.diff(self.starts[self.matrix.indptr[:-1]] // BLOCK).nonzero()[0] + 1
        return starmap(slice, pairwise([0, *cuts.tolist(), self.matrix.shape[0]]))

    @cached_attribute
    def instants(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct times in order, and each event's place among them."""
        return distinct_and_places(self.times)

    def _by_instant(self, weights: np.ndarray) -> np.ndarray:
        return totals_by(self.instants[1], weights, len(self.instants[0]))

    def _repeated(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, in blocks, the events of the entries that have several, and how many each has."""
        for block in blocks(len(self.n_times)):
            again = block.start + np.flatnonzero(self.n_times[block] > 1)
            yield runs(self.starts[again], self.n_times[again]), self.n_times[again]

    @cached_attribute
    def are_originals(self) -> np.ndarray:
        """Which events are no copy of another, with the same user, item and time."""
        is_original = np.ones(len(self.times), bool)
        for events, counts in self._repeated():
            entries = np.arange(len(counts)).repeat(counts)
            is_original[events] = are_firsts(entries, self.instants[1][events])
        return is_original

    @property
    def repeat_share(self) -> float:
        """The share of the events, without copies, in which a user takes an item again."""
        return float(1 - self.matrix.nnz / self.are_originals.sum()) if self.has_times else 0.0

    @cached_attribute
    def _user_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each user's numbers of distinct times, and of items."""
        visits, starts = self.n_events, self.starts[self.matrix.indptr]
        instants = self.instants[1]

        def count_visits(users: slice) -> None:
            count = len(visits[users])
            keys = np.arange(count).repeat(visits[users]) << 32
            keys = np.sort(keys | instants[starts[users.start] : starts[users.stop]])
            visits[users] = np.bincount(keys[np.diff(keys, prepend=-1) > 0] >> 32, None, count)

        in_parallel(count_visits, self.user_blocks())
        return visits, np.diff(self.matrix.indptr)

    def _weights_by_user(self) -> np.ndarray:
        factors = weigh_users(*self._user_sizes).astype(np.float32)
        return np.asarray(self.are_originals * factors.repeat(self.n_events))

    @cached_attribute
    def _traffic(self) -> np.ndarray:
        """The weight at each distinct time, without copies and with little of the largest users."""
        return self._by_instant(self._weights_by_user())

    def find_present(self, clock: Clock, earliest: float = -np.inf) -> float:
        """Only the busiest users reach the last positions, so those may trickle."""
        return find_present(self.instants[0], self._traffic, clock, earliest, self.are_positions)

    def estimate_span(self, clock: Clock, earliest: float) -> Span:
        """Return the span up to a new present, from a sample of the events up to the last one."""
        is_later = self.times > earliest
        step = 1 + len(self.times) // _SAMPLE
        sample = self.times[::step][~is_later[::step]]
        times, places = np.unique([*self.times[is_later], earliest, *sample], return_inverse=True)
        counts = np.repeat([1, step], [len(places) - len(sample), len(sample)])
        weights = np.bincount(places, counts)
        present = find_present(times, weights, clock, earliest, self.are_positions)
        return span_of(times[times <= present], weights[times <= present])

    @cached_attribute
    def span(self) -> Span:
        """That of the events up to the present."""
        present = self.find_present(Clock()) if self.horizon == np.inf else self.horizon
        end = max(int(self.instants[0].searchsorted(present, "right")), 1)
        return span_of(self.instants[0][:end], self._traffic[:end])

    def _weights_of_bots(self, weights: np.ndarray) -> np.ndarray | None:
        users, n_users = self.users, self.matrix.shape[0]
        totals, counts = (totals_by(users, each, n_users) for each in (weights, self.are_originals))
        is_slight = totals < SLIGHT * counts
        return np.where(is_slight, totals / np.maximum(counts, 1), 1) if is_slight.any() else None

    @cached_attribute
    def _weights(self) -> tuple[np.ndarray | None, np.ndarray]:
        (times, places), weights = self.instants, self._weights_by_user()
        if not self.are_positions:
            crowds = number_crowds(*self._user_sizes)
            weights *= weigh_crowds(times, self.span, (places, self.users, weights), crowds)
        user_weights = self._weights_of_bots(weights)
        weights *= (self.times >= self.span.first) & (self.times <= self.span.last)
        if not self.are_positions:
            weights *= weigh_bursts(times, self.span, self._by_instant(weights))[places]
        return user_weights, weights

    @cached_attribute
    def user_weights(self) -> np.ndarray | None:
        """How much each user teaches: 1, unless they look like a bot. None if nobody does."""
        return self._weights[0] if self.has_times else None

    @property
    def influences(self) -> np.ndarray:
        """How much each event counts as a sign of its time, from 0 to 1."""
        return self._weights[1]

    @cached_attribute
    def window(self) -> tuple[float, float]:
        """When the last part of the log starts, and how long it lasts."""
        return last_window(self.instants[0], self._by_instant(self.influences))

    @cached_attribute
    def are_positions(self) -> bool:
        """Whether the times number each user's events, so that only the busiest reach the end.

        Most users then share their first time, and their second.
        """
        if abs(np.median(self.instants[0])) > _LARGEST_POSITION:
            return False
        users, times = self.users, self.times
        for turn in range(2):
            firsts, lasts = group_min_max(users, times, self.matrix.shape[0])
            firsts, lasts = firsts[np.isfinite(firsts)], lasts[np.isfinite(firsts)]
            if len(firsts) == 0 or (usual := np.median(firsts)) > np.quantile(firsts, 0.01):
                return False
            if turn == 0 and np.median(lasts) >= np.quantile(times, 1 - WINDOW, method="lower"):
                return False
            is_later = times > usual
            users, times = users[is_later], times[is_later]
        return True

    @cached_attribute
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Which events are the first that counts of their entry, and which are the latest."""
        are_firsts, are_lasts = self.influences > 0, self.influences > 0
        for events, counts in self._repeated():
            keys, is_counted = self.instants[1][events].astype(np.int64) << 32, are_firsts[events]
            keys, starts = keys | np.arange(len(keys)), offsets(counts)[:-1]
            firsts = np.minimum.reduceat(np.where(is_counted, keys, 2**63 - 1), starts)
            lasts = np.maximum.reduceat(np.where(is_counted, keys, -1), starts)
            are_firsts[events] = keys == firsts.repeat(counts)
            are_lasts[events] = keys == lasts.repeat(counts)
        return are_firsts, are_lasts

    @property
    def latest(self) -> np.ndarray:
        """Each entry's last time, kept within the span."""
        lasts = np.maximum.reduceat(self.times, self.starts[:-1])
        return np.asarray(np.clip(lasts, self.span.first, self.span.last, out=lasts))

    def with_max_time(self, horizon: float) -> Self:
        """Return the same pairs with another horizon, and with what was derived without one."""
        pairs = replace(self, horizon=horizon)
        derived = vars(self).keys() - {"horizon", "span", "_weights", "window", "ends"}
        vars(pairs).update({name: vars(self)[name] for name in derived})
        return pairs

    def take_findings(self, earlier: "Timing") -> None:
        """Take from nearly the same events what would cost the sorting and weighing of all."""
        weights, n_new = earlier.user_weights, self.matrix.shape[0] - earlier.matrix.shape[0]
        vars(self)["user_weights"] = None if weights is None else np.append(weights, [1] * n_new)
        vars(self)["are_positions"] = earlier.are_positions

    def clear_cache(self) -> None:
        """Free the 14 bytes that were derived for each event, until they are needed again."""
        for name in ("instants", "are_originals", "_traffic", "_weights", "ends"):
            vars(self).pop(name, None)
