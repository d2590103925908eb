"""Histories with the order of their events. A user's events at one time are one basket."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._kernels.arrays import frozen
from .._kernels.histories import Events, TimelineArrays, UserBlock, fill_timelines
from .._kernels.sparse import make_csr, offsets
from .._kernels.threads import for_each_block, in_parallel
from .pairs import Pairs

_USERS_PER_BLOCK = 512
_NO_TOTALS = frozen((), np.float64)


def _empty_timelines(n_events: int, n_users: int) -> TimelineArrays:
    """Return the arrays that a kernel fills with the fields of ``Timelines``."""
    whole = np.empty((3, n_events), np.int64)
    return whole[0], whole[1], whole[2], np.empty(n_events), np.empty(n_users, np.int64)


def for_each_timeline(
    task: Callable[[slice, UserBlock], None],
    pairs: Pairs,
    num_threads: int,
    with_totals: bool = False,
) -> None:
    """Call a task on each block of the users, in any order."""
    indptr = frozen(pairs.matrix.indptr, np.int64)
    indices = frozen(pairs.matrix.indices, np.int32)
    totals = frozen(pairs.matrix.data, np.float64) if with_totals else _NO_TOTALS
    n_times = frozen(pairs.n_times, np.int32)

    def of_block(users: slice) -> None:
        rows, times = indptr[users.start : users.stop + 1], pairs.times
        if len(rows) < len(indptr) and pairs.has_times:
            times = times[pairs.starts[rows[0]] : pairs.starts[rows[-1]]]
        events = Events(rows, indices, totals, n_times, frozen(times, np.float64))
        room = _empty_timelines(len(times), len(rows) - 1)
        task(users, UserBlock(events, float(pairs.horizon), room))

    for_each_block(of_block, len(indptr) - 1, _USERS_PER_BLOCK, num_threads)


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
        histories = pairs.matrix
        out = _empty_timelines(len(pairs.times), histories.shape[0])
        indptr, times = frozen(histories.indptr, np.int64), frozen(pairs.times, np.float64)
        n_times = frozen(pairs.n_times, np.int32)
        end = fill_timelines(indptr, n_times, times, float(pairs.horizon), out)
        entries, ages, baskets, times, n_baskets = out
        return cls(histories, entries[:end], ages[:end], baskets[:end], times[:end], n_baskets)

    def totals(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return, for each entry of the histories, its events' total weight or their number."""
        return np.bincount(self.entries, weights, self.histories.nnz)

    def decayed_totals(self, half_life: float) -> np.ndarray:
        """Return the totals of weights that halve with the time before the user's latest event."""
        is_latest, lags = self.ages == 0, np.zeros(len(self.ages))
        latest = self.times[np.maximum.accumulate(is_latest * np.arange(len(lags)))]
        with np.errstate(over="ignore"):
            np.subtract(latest, self.times, out=lags, where=~is_latest)
            return self.totals(np.exp2(lags / -max(half_life, 5e-324)))


class Sequences(NamedTuple):
    """The baskets of a whole log, numbered as in ``Timelines``, in a quarter of the memory."""

    contents: csr_array  # (baskets, items) of True
    n_baskets: np.ndarray  # (users,)

    @classmethod
    def of(cls, pairs: Pairs) -> "Sequences":
        """Order the events, a block of users at a time."""

        def order(users: slice) -> tuple[np.ndarray, ...]:
            some = Timelines.of(pairs.take(np.arange(users.start, users.stop), True))
            sizes = np.bincount(some.baskets).astype(np.int32)
            return some.histories.indices[some.entries], sizes, some.n_baskets

        columns = zip(*in_parallel(order, pairs.user_blocks()), strict=True)
        items, sizes, n_baskets = map(np.concatenate, columns)
        indptr, shape = offsets(sizes, pairs.starts.dtype), (len(sizes), pairs.matrix.shape[1])
        return cls(make_csr(np.ones(len(items), bool), items, indptr, shape), n_baskets)

    def n_later(self, most: int) -> np.ndarray:
        """Return how many of its user's baskets follow each one, up to a small number."""
        counts = np.full(self.contents.shape[0], most, np.int8)
        firsts = offsets(self.n_baskets)
        for age in range(most):
            counts[firsts[:-1][self.n_baskets > age] + age] = age
        return counts
