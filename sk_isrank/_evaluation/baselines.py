"""The simple lists that a model has to beat, and the half-lives that suit them best."""

import numpy as np
from scipy.sparse import csr_array

from .._history.forecast import recent_shares
from .._history.pairs import Pairs
from .._history.timelines import Timelines
from .._ranking.top_n import top_items
from .._sparse import count_columns, largest_entries, select_entries, with_values, without
from .holdouts import FEWEST_USERS, HoldOut, thinned
from .measures import mean_ndcg

POPULAR, RECENT, OWN = NAMES = ("popular", "recently popular", "own history")
# The half-lives to try, as shares of the log's duration. The first wins a tie, and serves a log
# that is too small to choose on.
_RECENT_HALF_LIVES = 3.0 ** -np.array([3, 2, 4, 1, 5, 0, 6, 7, 8])
_OWN_HALF_LIVES = 3.0 ** -np.array([1, 0, 2, -2, 3, 4, 5])
_LENGTH = 10
# These many users are enough to choose a half-life. A user's own items give more hits than others.
_OWN_USERS, _RECENT_USERS = 500, 1500


def _most_counted(counts: np.ndarray, own: csr_array, k: int, repeats: bool) -> np.ndarray:
    excluded = select_entries(own, np.full(own.nnz, not repeats))
    needed = min(k + np.diff(excluded.indptr).max(initial=0), np.count_nonzero(counts))
    candidates = np.sort(np.argsort(-counts, kind="stable")[:needed])
    queries, scores = np.ones((own.shape[0], 1)), counts[:, None].astype(np.float64)
    return top_items(queries, scores, k, candidates=candidates, excluded=excluded)[0]


def _largest_first(own: csr_array, others: np.ndarray) -> np.ndarray:
    """Return lists of each row's largest entries, which other lists fill up."""
    k, shifts = others.shape[1], np.diff(own.indptr)[:, None]
    ids = np.take_along_axis(others, np.maximum(np.arange(k) - shifts, 0), axis=1)
    entries, rows, ranks = largest_entries(own, k)
    ids[rows, ranks] = own.indices[entries]
    return ids


def _decayed(timelines: Timelines, half_life: float, counts: np.ndarray) -> csr_array:
    """Return each user's own history. Popularity breaks the ties, of which there are many."""
    ties = 1 + 1e-9 * counts[timelines.histories.indices] / counts.max()
    return with_values(timelines.histories, timelines.decayed_totals(half_life) * ties)


def best_own_half_life(held: HoldOut | None) -> float:
    """Return the half-life, as a share of the duration, under which own events foresee the most."""
    if held is None or not held.is_ample:
        return float(_OWN_HALF_LIVES[0])
    rows, earlier = thinned(np.arange(len(held.users)), _OWN_USERS), held.earlier
    users, targets = held.users[rows], held.targets[rows]
    nothing = np.full((len(rows), _LENGTH), -1)
    timelines, counts = Timelines.of(earlier.take(users, True)), count_columns(earlier.matrix)
    histories = (_decayed(timelines, h, counts) for h in _OWN_HALF_LIVES * earlier.span.duration)
    ndcgs = [mean_ndcg(_largest_first(own, nothing), targets) for own in histories]
    return float(_OWN_HALF_LIVES[np.argmax(ndcgs)])


def _best_recent_half_life(pairs: Pairs, held: HoldOut, repeats: bool) -> float:
    """Return the half-life under which the recently popular items best foresee held-out events."""
    half_lives, earlier = _RECENT_HALF_LIVES * pairs.span.duration, held.earlier
    rows = thinned(np.arange(len(held.users)), _RECENT_USERS)
    own, targets = earlier.matrix[held.users[rows]], held.targets[rows]
    targets = targets if repeats else without(targets, own)
    if np.count_nonzero(np.diff(targets.indptr)) < FEWEST_USERS:
        return float(half_lives[0])
    lists = (_most_counted(recent_shares(earlier, h), own, _LENGTH, repeats) for h in half_lives)
    return float(half_lives[np.argmax([mean_ndcg(ids, targets) for ids in lists])])


def baseline_lists(
    pairs: Pairs, users: np.ndarray, k: int, repeats: bool, held: HoldOut
) -> dict[str, np.ndarray]:
    """Return each baseline's lists for some users, with the half-lives that suit a hold-out.

    Without times, none is recently popular. Without repeats, the own history has only its filling.
    """
    own, counts = pairs.matrix[users], count_columns(pairs.matrix)
    lists = {POPULAR: _most_counted(counts, own, k, repeats)}
    if pairs.has_times:
        counts = recent_shares(pairs, _best_recent_half_life(pairs, held, repeats))
        lists[RECENT] = _most_counted(counts, own, k, repeats)
    lists[OWN] = _most_counted(counts, own, k, False)
    if repeats and pairs.has_times:
        half_life = best_own_half_life(held) * pairs.span.duration
        own = _decayed(Timelines.of(pairs.take(users, True)), half_life, counts)
    elif repeats:
        own.data = own.data * (1 + 1e-6 * counts[own.indices] / counts.max())
    return lists | {OWN: _largest_first(own, lists[OWN])} if repeats else lists
