"""Cross-validation over the rows of a table of events."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.model_selection import BaseCrossValidator

from .._data.checks import Range, Seed, check, make_rng, warn
from .._data.columns import Table, as_table, distinct_rows, get_column
from .._data.kinds import KindNames, target_rows
from .._data.log import Columns, Log, read_log
from .._data.span import find_present
from .._data.times import Clock, Duration, read_cuts, read_duration, read_times
from .._data.timing import group_min_max
from .._kernels.sparse import entry_rows, ranks_in_rows

Splits = Iterator[tuple[np.ndarray, np.ndarray]]

_NO_ROWS = "The table has no events to split: it has columns, but no rows."


def _rows(is_train: np.ndarray, is_test: np.ndarray, advice: str) -> tuple[np.ndarray, np.ndarray]:
    if not (is_train.any() and is_test.any()):
        raise ValueError(
            f"A split has no {'test' if is_train.any() else 'training'} rows. {advice}"
        )
    return np.flatnonzero(is_train), np.flatnonzero(is_test)


class _PairSplitter(BaseCrossValidator):
    """A splitter that holds out users' distinct items, among the events of the target kinds."""

    user: str
    item: str
    kind: str | None = None
    target: KindNames = None
    negative: KindNames = None

    def _sort_pairs(self, X: Table) -> tuple[Log, np.ndarray, np.ndarray, csr_array]:
        """Return the log, its target rows by pair, where each pair starts, and the pairs."""
        if len((log := read_log(X, Columns(self.user, self.item))).users) == 0:
            raise ValueError(_NO_ROWS)
        (is_target,) = target_rows([X], self.kind, self.target, self.negative)
        order, starts, pairs = log.select(is_target).sort_pairs()
        return log, np.flatnonzero(is_target)[order], starts, pairs


def _for_events(
    per_pair: np.ndarray, log: Log, order: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Give each target event its pair's number, and any other event -1."""
    per_event = np.full(len(log.users), -1)
    per_event[order] = np.repeat(per_pair, np.diff(starts, append=len(order)))
    return per_event


class PerUserKFold(_PairSplitter):
    """Deal each user's distinct items into folds at random. Repeats of a pair stay together.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds.
    user, item : str, default="user" and "item"
        The id columns.
    random_state : int, RandomState, Generator or None, default=0
        An int gives the same folds for the same events, in any order.
    kind, target, negative : optional
        As in :class:`~sk_isrank.EventRecommender`. Only the target events are then dealt, and the
        others are always for training, also those that came later.

    Examples
    --------
    >>> import pandas as pd
    >>> from sk_isrank.model_selection import PerUserKFold
    >>> events = pd.DataFrame({"user": [1, 1, 2, 2], "item": ["a", "b", "a", "c"]})
    >>> [events.user[test].tolist() for _, test in PerUserKFold(2).split(events)]
    [[1, 2], [1, 2]]
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        user: str = "user",
        item: str = "item",
        random_state: Seed = 0,
        kind: str | None = None,
        target: KindNames = None,
        negative: KindNames = None,
    ) -> None:
        self.n_splits = n_splits
        self.user = user
        self.item = item
        self.random_state = random_state
        self.kind = kind
        self.target = target
        self.negative = negative

    def get_n_splits(self, X: Table = None, y: object = None, groups: object = None) -> int:
        """Return the number of splits."""
        return check("n_splits", self.n_splits, Range(int, 2))

    def split(self, X: Table, y: object = None, groups: object = None) -> Splits:
        """Yield the positions of the training rows and of the test rows of the table ``X``."""
        n_splits = self.get_n_splits()
        rng = make_rng(self.random_state)
        log, order, starts, pairs = self._sort_pairs(X)
        # Each user's deal goes on where the last one's stopped, which keeps the folds level.
        places = pairs.indptr[entry_rows(pairs)] + ranks_in_rows(pairs, rng.random(pairs.nnz))
        folds = _for_events(places % n_splits, log, order, starts)
        for fold in range(n_splits):
            yield _rows(folds != fold, folds == fold, "Lower n_splits.")


class LeaveLastOut(_PairSplitter):
    """One split, which tests on the last items that each user discovered.

    Repeats of a pair stay together, and so do the items that a user discovered at one time. Every
    user keeps their first basket for training. Other users' later events stay in training, so
    :class:`TimeSplit` is the stricter test.

    Parameters
    ----------
    n_items : int, default=1
        How many items to hold out for each user, with the rest of their baskets.
    user, item, time : str, default="user", "item" and "time"
        The columns.
    kind, target, negative : optional
        As in :class:`~sk_isrank.EventRecommender`. Only the target events are then held out. A
        user's other events are for training if they came before the first of those.

    Examples
    --------
    >>> import pandas as pd
    >>> from sk_isrank.model_selection import LeaveLastOut
    >>> events = pd.DataFrame({"user": [1, 1, 1], "item": ["a", "b", "a"], "time": [1, 2, 3]})
    >>> list(LeaveLastOut().split(events))
    [(array([0, 2]), array([1]))]
    """

    def __init__(
        self,
        n_items: int = 1,
        *,
        user: str = "user",
        item: str = "item",
        time: str = "time",
        kind: str | None = None,
        target: KindNames = None,
        negative: KindNames = None,
    ) -> None:
        self.n_items = n_items
        self.user = user
        self.item = item
        self.time = time
        self.kind = kind
        self.target = target
        self.negative = negative

    def get_n_splits(self, X: Table = None, y: object = None, groups: object = None) -> int:
        """Return 1."""
        return 1

    def split(self, X: Table, y: object = None, groups: object = None) -> Splits:
        """Yield the positions of the training rows and of the test rows of the table ``X``."""
        count = check("n_items", self.n_items)
        times, _ = read_times(get_column(as_table(X), "time", self.time))
        log, order, starts, pairs = self._sort_pairs(X)
        found = np.minimum.reduceat(times[order], starts)
        users = entry_rows(pairs)
        is_last, n_users = ranks_in_rows(pairs, -found) < count, pairs.shape[0]
        firsts = group_min_max(log.users, times, n_users)[0]
        cuts = group_min_max(users[is_last], found[is_last], n_users)[0]
        is_held = (found >= cuts[users]) & (found > firsts[users])
        sides = _for_events(is_held, log, order, starts)
        ends = group_min_max(users[is_held], found[is_held], n_users)[0][log.users]
        is_train = (sides == 0) | ((sides < 0) & (times < ends))
        yield _rows(is_train, sides == 1, "No user has two items with different times.")


class TimeSplit(BaseCrossValidator):
    """Train on all events before a cut, and test on those up to the next cut.

    Parameters
    ----------
    n_splits : int, default=3
        The number of cuts.
    time : str, default="time"
        The column of times.
    test_size : timedelta, str or float, optional
        The duration of each test window, such as ``"30 days"``, counted back from the last time
        that is no outlier. By default the windows and the first training part have equally many
        distinct rows.
    cuts : sequence of times, optional
        The cuts themselves, in place of ``n_splits``. With ``test_size``, each test lasts that long
        after its cut.

    Examples
    --------
    >>> import pandas as pd
    >>> from sk_isrank.model_selection import TimeSplit
    >>> events = pd.DataFrame({"time": ["2011-03-05", "2011-01-20", "2011-02-11"]})
    >>> list(TimeSplit(cuts=["2011-02-01", "2011-03-01"]).split(events))
    [(array([1]), array([2])), (array([1, 2]), array([0]))]
    """

    def __init__(
        self,
        n_splits: int = 3,
        *,
        time: str = "time",
        test_size: Duration | None = None,
        cuts: Any = None,
    ) -> None:
        self.n_splits = n_splits
        self.time = time
        self.test_size = test_size
        self.cuts = cuts

    def get_n_splits(self, X: Table = None, y: object = None, groups: object = None) -> int:
        """Return the number of splits."""
        if self.cuts is None:
            return check("n_splits", self.n_splits)
        if np.ndim(self.cuts) != 1 or len(self.cuts) == 0:
            raise ValueError("cuts must be a list of one or more times.")
        return len(self.cuts)

    def _cut_times(self, times: np.ndarray, clock: Clock) -> np.ndarray:
        n_splits = self.get_n_splits()
        distinct, counts = np.unique(times, return_counts=True)
        if self.test_size is not None:
            size = read_duration("test_size", self.test_size, clock)
            last = find_present(distinct, counts, clock)
            if count := np.count_nonzero(times > last):
                warn(
                    f"{count:,} event(s) have an outlying time, long after "
                    f"{clock.written(last)}. The windows are counted back from there."
                )
            return np.nextafter(last - size * np.arange(n_splits, 0, -1), np.inf)
        # Many events at one time may fill a window, and each cut still needs a time of its own.
        steps = np.arange(1, n_splits + 1)
        places = np.searchsorted(np.cumsum(counts), steps * len(times) // (n_splits + 1), "right")
        spare = np.minimum(np.maximum(places - steps, 0), len(distinct) - 1 - n_splits)
        return distinct[np.maximum(np.maximum.accumulate(spare) + steps, 0)]

    def split(self, X: Table, y: object = None, groups: object = None) -> Splits:
        """Yield the positions of the training rows and of the test rows of the table ``X``."""
        table = as_table(X)
        column = get_column(table, "time", self.time)
        times, clock = read_times(column)
        if len(times) == 0:
            raise ValueError(_NO_ROWS)
        if self.get_n_splits() and self.cuts is not None:
            cuts = np.sort(read_cuts(list(self.cuts), column))
        else:
            cuts = self._cut_times(times[distinct_rows(table, times)], clock)
        ends = np.append(cuts[1:], np.inf)
        if self.cuts is not None and self.test_size is not None:
            ends = cuts + read_duration("test_size", self.test_size, clock)
        for cut, end in zip(cuts, ends, strict=True):
            is_test = (times >= cut) & (times < end)
            yield _rows(times < cut, is_test, "Use fewer cuts, within the log's time span.")
