"""The one hold-out: the part of a log that stands for the future while weights are chosen."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._evaluation.holdouts import hold_out_at_random, thinned
from .._history.influence import SLIGHT
from .._history.pairs import Pairs, user_spans
from .._scoring.term import Inputs
from .._sparse import count_columns, without

# Without times, this share of some users' pairs is held out.
_RANDOM_SHARE, _RANDOM_USERS = 0.15, 4000
# More users would cost time and change little, unless they have only a target or two each.
_AMPLE_USERS, _MOST_TARGETS = 3000, 8000
# If the end of the log has fewer next items than this, other users' last baskets join them.
_AMPLE_TARGETS = 2000
# Items that really were new say best how new ones fare. If they have fewer users than this, a
# share of the other items is hidden whole.
_LAUNCH_USERS, _HIDDEN_ITEMS = 100, 0.15


class HoldOut(NamedTuple):
    """What a trial may see, and what it should then find for some users."""

    earlier: Pairs
    users: np.ndarray
    targets: csr_array  # (users, items) with the items that a user takes again
    is_timely: np.ndarray  # (users,) whether their targets come after all the earlier events


def _by_time(pairs: Pairs, only_next: bool) -> tuple[Pairs, csr_array, np.ndarray]:
    """Cut a log before its last part, or before some users' last baskets.

    Outliers, copies and bots are left out, and an event of slight influence is no target.
    """
    are_positions, n_users = pairs.are_positions, pairs.matrix.shape[0]
    cut = np.inf if are_positions else pairs.window[0]
    is_kept = pairs.influences > 0
    if pairs.user_weights is not None:
        is_kept &= (pairs.user_weights == 1)[pairs.users]
    is_evidence, pairs = pairs.influences[is_kept] > SLIGHT, pairs.select_events(is_kept)
    users, times = pairs.users, pairs.times
    firsts, lasts = user_spans(users, times, n_users)
    is_later = times >= cut
    is_target = is_later & is_evidence & (firsts < cut)[users]
    if only_next:
        is_target &= times == user_spans(users[is_target], times[is_target], n_users)[0][users]
    is_added = np.zeros(n_users, bool)
    if are_positions or (only_next and np.count_nonzero(is_target) < _AMPLE_TARGETS):
        is_added[thinned(np.flatnonzero((firsts < lasts) & (lasts < cut)), _MOST_TARGETS)] = True
    is_last = is_added[users] & is_evidence & (times == lasts[users])
    earlier, later = (pairs.select_events(m) for m in (~is_later & ~is_last, is_target | is_last))
    return earlier, later.matrix, are_positions | ~is_added


def _without(pairs: Pairs, is_hidden: np.ndarray) -> Pairs:
    return pairs.select_events(
        np.repeat(~is_hidden, pairs.n_times) if pairs.has_times else ~is_hidden
    )


def hold_out(inputs: Inputs, only_next: bool, repeats: bool, rng: np.random.Generator) -> HoldOut:
    """Hold out the end of the log, last baskets if times are positions, or else random pairs.

    With ``only_next``, a user's targets are one basket. With ``repeats``, they may be own items.
    """
    pairs, n_items = inputs.pairs, inputs.pairs.matrix.shape[1]
    if pairs.has_times:
        earlier, targets, is_timely = _by_time(pairs, only_next)
    else:
        rest, targets = hold_out_at_random(pairs.matrix, _RANDOM_SHARE, rng, _RANDOM_USERS)
        earlier, is_timely = Pairs(rest), np.ones(rest.shape[0], bool)
    if inputs.item_features is not None:
        has_row = np.diff(inputs.item_features.matrix.indptr) > 0
        launches = targets[:, has_row & (count_columns(earlier.matrix) == 0)]
        if np.count_nonzero(np.diff(launches.indptr)) < _LAUNCH_USERS or not pairs.has_times:
            is_hidden = has_row & (rng.random(n_items) < _HIDDEN_ITEMS)
            earlier = _without(earlier, is_hidden[earlier.matrix.indices])
    if not repeats:
        targets = without(targets, earlier.matrix)
    users = np.flatnonzero((np.diff(targets.indptr) > 0) & (np.diff(earlier.matrix.indptr) > 0))
    users = thinned(users, max(_AMPLE_USERS, _MOST_TARGETS * len(users) // max(targets.nnz, 1)))
    return HoldOut(earlier, users, targets[users], is_timely[users])
