"""Hide a part of a matrix, or the part of a log that stands for the future."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._data.matrices import FeatureMatrix
from .._data.pairs import Pairs
from .._data.timing import SLIGHT, group_min_max
from .._kernels.sparse import (
    count_columns,
    entry_rows,
    locate,
    ranks_in_rows,
    runs,
    select_entries,
    subsample,
    without,
)
from .moments import Moments, moments_of, sample_baskets

HIDDEN_SHARE = 0.2
# With fewer held-out users, a choice would be noise.
FEWEST_USERS = 20

# Without times, this share of some users' pairs is held out.
_RANDOM_SHARE, _RANDOM_USERS = 0.15, 3000
# More users would cost time and change little, unless they have only a target or two each.
_AMPLE_USERS, _MOST_TARGETS = 3000, 8000
_USERS_OF_UPDATE = 250
# Live weights are chosen on up to this many baskets of a user, within a budget. A basket costs its
# user's number of events, and this many more.
_LIVE_PER_USER, _LIVE_BUDGET, _LIVE_COST = 4, 500_000, 100
_MOST_CARTS = 400
# If the end of the log has fewer next items than this, other users' last baskets join them.
_AMPLE_TARGETS = 2000
# Items that really were new say best how new ones fare. Unless they have this many of the held-out
# users, or this share of them, a share of the other items is hidden whole.
_LAUNCH_USERS, _LAUNCH_SHARE, _HIDDEN_ITEMS = 100, 0.15, 0.15


class HoldOut(NamedTuple):
    """What a trial may see, and what it should then find for some users."""

    earlier: Pairs
    users: np.ndarray
    targets: csr_array  # (users, items) with the items that a user takes again
    is_timely: np.ndarray  # (users,) whether their targets come after all the earlier events
    # When each user chose, and when each item was launched. Nobody passed over a later item.
    deadlines: np.ndarray | None = None
    launches: np.ndarray | None = None
    are_visitors: bool = False  # Whether the users stand for visitors, as sessions do.
    live: "HoldOut | None" = None  # Its users are moments, and its deadlines are their times.

    @property
    def is_ample(self) -> bool:
        return len(self.users) >= FEWEST_USERS


def _scramble(numbers: np.ndarray) -> np.ndarray:
    bits = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return bits ^ (bits >> np.uint64(29))


def _hide_lowest(
    matrix: csr_array, keys: np.ndarray, counts: np.ndarray
) -> tuple[csr_array, csr_array]:
    lengths = np.diff(matrix.indptr)
    hidden = ranks_in_rows(matrix, keys) < np.repeat(np.minimum(counts, lengths - 1), lengths)
    return select_entries(matrix, ~hidden), select_entries(matrix, hidden)


def hide_at_random(
    matrix: csr_array, share: float, rng: np.random.Generator
) -> tuple[csr_array, csr_array]:
    """Return the kept and the hidden entries. Every row keeps at least one."""
    # Rounding at random makes the share right overall, also when the rows are short.
    counts = np.floor(np.diff(matrix.indptr) * share + rng.random(matrix.shape[0]))
    return _hide_lowest(matrix, rng.random(matrix.nnz), counts.astype(np.int64))


def hide_fixed_part(matrix: csr_array) -> tuple[csr_array, csr_array]:
    """Return the kept and the hidden entries, with one or more hidden in each row of two or more.

    The choice depends only on a row's items, so every model of a search gets the same test.
    """
    lengths = np.diff(matrix.indptr)
    item_keys = _scramble(matrix.indices)
    running = np.append(np.uint64(0), np.cumsum(item_keys))
    row_keys = np.repeat(np.diff(running[matrix.indptr]), lengths)
    counts = np.maximum(np.rint(lengths * HIDDEN_SHARE), 1).astype(np.int64)
    return _hide_lowest(matrix, _scramble(item_keys ^ row_keys), counts)


def hold_out_at_random(
    matrix: csr_array, share: float, rng: np.random.Generator, most_users: int
) -> tuple[csr_array, csr_array]:
    """Return the matrix without a random part of some users' histories, and that part."""
    eligible = np.flatnonzero(np.diff(matrix.indptr) > 1)
    users = np.sort(rng.permutation(eligible)[:most_users])
    _, hidden = hide_at_random(matrix[users], share, rng)
    hidden = csr_array((hidden.data, (users[entry_rows(hidden)], hidden.indices)), matrix.shape)
    return without(matrix, hidden), hidden


def _are_target_events(pairs: Pairs) -> np.ndarray:
    return np.repeat(pairs.are_targets, pairs.by_kind.n_times)


def _by_time(log: Pairs, only_next: bool) -> tuple[Pairs, Pairs, np.ndarray, Moments | None]:
    """Cut a log before its last part, or before some users' last baskets.

    Outliers, bots and copies of targets are left out, and an event of slight influence is no
    target. With ``only_next``, also return some moments from all the later baskets.
    """
    pairs = log.by_kind
    are_positions, n_users = pairs.are_positions, pairs.matrix.shape[0]
    cut = np.inf if are_positions else pairs.window[0]
    is_wanted = _are_target_events(log)
    is_kept = pairs.influences > 0
    if not is_wanted.all():
        is_kept |= ~is_wanted & (pairs.times >= pairs.span.first) & (pairs.times <= pairs.span.last)
    if pairs.user_weights is not None:
        is_kept &= (pairs.user_weights == 1)[pairs.users]
    is_wanted = is_wanted[is_kept]
    is_evidence = is_wanted & (pairs.influences[is_kept] > SLIGHT)
    pairs = pairs.select_events(is_kept)
    users, times = pairs.users, pairs.times
    firsts = group_min_max(users, times, n_users)[0]
    lasts = group_min_max(users[is_wanted], times[is_wanted], n_users)[1]
    is_later = times >= cut
    is_target = is_later & is_evidence & (firsts < cut)[users]
    if only_next:
        is_target &= times == group_min_max(users[is_target], times[is_target], n_users)[0][users]
    is_added = np.zeros(n_users, bool)
    if are_positions or (only_next and np.count_nonzero(is_target) < _AMPLE_TARGETS):
        is_added[subsample(np.flatnonzero((firsts < lasts) & (lasts < cut)), _MOST_TARGETS)] = True
    is_last = is_added[users] & is_evidence & (times == lasts[users])
    is_later |= is_added[users] & (times >= lasts[users]) & (is_evidence | ~is_wanted)
    earlier = log.regroup(pairs.select_events(~is_later))
    later = log.regroup(pairs.select_events(is_target | is_last))
    moments = None
    if only_next:
        is_live = is_later & is_evidence
        limits = pairs.n_events + _LIVE_COST, _LIVE_PER_USER, _LIVE_BUDGET
        baskets = sample_baskets(users[is_live], times[is_live], *limits)
        moments = moments_of(log.regroup(pairs), *baskets, _MOST_CARTS)
    return earlier, later, are_positions | ~is_added, moments


def _at_random(pairs: Pairs, rng: np.random.Generator) -> tuple[Pairs, csr_array]:
    """Hold out the target events of random pairs. Their events of other kinds stay."""
    _, targets = hold_out_at_random(pairs.liked.matrix, _RANDOM_SHARE, rng, _RANDOM_USERS)
    events = pairs.by_kind.matrix
    users = entry_rows(events)
    is_held = pairs.are_targets & (np.diff(targets.indptr) > 0)[users]
    items = events.indices[is_held] // (events.shape[1] // targets.shape[1])
    is_held[is_held] = locate(targets, users[is_held], items)[1]
    return pairs.regroup(pairs.by_kind.select_events(~is_held)), targets


def _launches(pairs: Pairs, has_row: np.ndarray, deadlines: np.ndarray) -> np.ndarray:
    """Return the time of each item's first event, or minus infinity if it was on offer at the cut.

    Of the items that never sold, as many as a typical user saw launched are taken to be the next
    launches. The others are dead stock.
    """
    firsts = group_min_max(pairs.items, pairs.times, len(has_row))[0]
    is_launch = has_row & (firsts >= pairs.window[0])
    unsold = np.flatnonzero(is_launch & np.isinf(firsts))
    n_next = np.count_nonzero(is_launch & (firsts <= np.median(deadlines)))
    is_launch[np.random.default_rng(0).permutation(unsold)[n_next:]] = False
    return np.where(is_launch, firsts, -np.inf)


def hold_out(
    pairs: Pairs,
    only_next: bool,
    repeats: bool,
    rng: np.random.Generator,
    item_features: FeatureMatrix | None = None,
) -> HoldOut:
    """Hold out the end of the log, last baskets if times are positions, or else random pairs.

    With ``only_next``, a user's targets are one basket. With ``repeats``, they may be own items.
    """
    n_users, n_items = pairs.matrix.shape
    moments = None
    if pairs.has_times:
        earlier, later, is_timely, moments = _by_time(pairs, only_next)
        targets = later.matrix
    else:
        earlier, targets = _at_random(pairs, rng)
        is_timely = np.ones(n_users, bool)
    if item_features is not None:
        has_row = np.diff(item_features.matrix.indptr) > 0
        launches = targets[:, has_row & (count_columns(earlier.matrix) == 0)]
        n_new, n_all = (np.count_nonzero(np.diff(each.indptr)) for each in (launches, targets))
        n_needed = np.clip(_LAUNCH_SHARE * n_all, FEWEST_USERS, _LAUNCH_USERS)
        if n_new < n_needed or not pairs.has_times:
            is_hidden = has_row & (rng.random(n_items) < _HIDDEN_ITEMS)
            earlier = earlier.among(np.ones(n_users, bool), ~is_hidden)
    if not repeats:
        targets = without(targets, earlier.liked.matrix)
    users = np.flatnonzero((np.diff(targets.indptr) > 0) & (np.diff(earlier.matrix.indptr) > 0))
    users = subsample(users, max(_AMPLE_USERS, _MOST_TARGETS * len(users) // max(targets.nnz, 1)))
    held = HoldOut(earlier, users, targets[users], is_timely[users])
    if item_features is not None and pairs.has_times and not pairs.are_positions and len(users):
        deadlines = group_min_max(later.users, later.times, len(is_timely))[1][users]
        held = held._replace(deadlines=deadlines, launches=_launches(pairs, has_row, deadlines))
    if moments is None:
        return held
    times, histories, targets = moments
    is_timely = times >= (-np.inf if pairs.are_positions else pairs.by_kind.window[0])
    live = HoldOut(histories, np.arange(len(times)), targets, is_timely, times, held.launches)
    return held._replace(live=live)


def held_in_update(before: Pairs, after: Pairs, changed: np.ndarray, only_next: bool) -> HoldOut:
    """Return what some known users took next. Late events and outliers say nothing of now."""
    n_users, n_items = before.matrix.shape
    users = changed[changed < n_users]
    users = subsample(users[np.diff(before.matrix.indptr)[users] > 0], _USERS_OF_UPDATE)
    old, new = before.take(users, before.has_times), after.take(users, after.has_times)
    if new.has_times:
        lasts = group_min_max(old.by_kind.users, old.by_kind.times, len(users))[1]
        after, events = after.by_kind, new.by_kind
        lasts = lasts if after.are_positions else np.maximum(lasts, before.horizon)
        starts = after.starts[after.matrix.indptr[[users, users + 1]]]
        is_target = after.influences[runs(starts[0], starts[1] - starts[0])] > SLIGHT
        is_target &= _are_target_events(new) & (events.times <= after.span.last)
        owners = events.users
        is_target &= events.times > lasts[owners]
        if only_next:
            nexts, _ = group_min_max(owners[is_target], events.times[is_target], len(users))
            is_target &= events.times == nexts[owners]
        targets = new.regroup(events.select_events(is_target)).matrix[:, :n_items]
    else:
        targets = without(new.liked.matrix[:, :n_items], old.liked.matrix)
    has_any = np.diff(targets.indptr) > 0
    return HoldOut(before, users[has_any], targets[has_any], np.ones(has_any.sum(), bool))
