"""What a split asks of its models: one list for each user, or in a replay for each basket."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._history.pairs import Pairs
from .._history.recent import Recent
from .._sparse import without
from .._tables.log import Log


class Cases(NamedTuple):
    """Lists to ask for in one call, with each one's history and the items to find."""

    users: np.ndarray
    own: Pairs
    targets: csr_array
    shown: np.ndarray  # The rows of the test that the histories include.


def _turns(log: Log, test: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows of everyone's first basket, then second, and so on, and the rows before."""
    assert log.times is not None
    test = test[np.lexsort((log.times[test], log.users[test]))]
    users, times, is_target = log.users[test], log.times[test], log.are_targets[test]
    baskets = np.cumsum(np.diff(times, prepend=times[:1]) != 0)
    turns = baskets - baskets[np.searchsorted(users, users)]
    for turn in np.unique(turns[is_target]):
        is_wanted = is_target & (turns == turn)
        yield test[is_wanted], test[(turns < turn) & np.isin(users, users[is_wanted])]


def cases_of(
    log: Log, past: Pairs, test: np.ndarray, repeats: bool, replay: bool
) -> Iterator[Cases]:
    """Yield the cases of some rows of a log, for the users who have something to find."""
    for wanted, shown in _turns(log, test) if replay else [(test, test[:0])]:
        targets = log.select(wanted).pairs().liked.matrix
        own = past.by_kind.take(users := np.flatnonzero(np.diff(targets.indptr)), past.has_times)
        if len(shown):
            own = Recent(log.select(shown).by_kind(), True).take(users).after(own)
        own, targets = past.regrouped(own), targets[users]
        targets = targets if repeats else without(targets, own.liked.matrix)
        if len(kept := np.flatnonzero(np.diff(targets.indptr))):
            yield Cases(users[kept], own.take(kept, own.has_times), targets[kept], shown)
