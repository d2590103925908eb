"""Who wants an item: the log of its share of a user's next events, plus that of their activity.

A list's scores do not compare between users, since each user's may all be high or low.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from .._data.forecast import likeliest_mixture
from .._data.pairs import Pairs
from .._kernels.ranking import LONG_LIST, Ranking, empty_lists
from .._kernels.sparse import entry_rows
from .filters import Filters
from .predictor import Predictor, Request, excluded_from

# A share is a softmax over this many of the user's best items. A longer list would be slower.
N_RIVALS = LONG_LIST - 1
_ACTIVITY_POWER = 0.5
# As shares of the log's duration.
_HALF_LIVES = 4.0 ** -np.arange(-1, 4)
_PAIRS_PER_CHUNK, _FEWEST_USERS, _MOST_USERS = 2**20, 64, 10_000


def activities_of(pairs: Pairs) -> np.ndarray:
    """Return each user's expected share of the next events, times the number of users.

    It mixes their shares under several half-lives, as would best have foreseen the end of the log.
    An event that is no target counts as the usual share of one.
    """
    events, are_targets = pairs.by_kind, pairs.are_targets
    weights = np.where(are_targets, 1, are_targets.mean())
    n_users = events.matrix.shape[0]
    if not events.has_times or events.are_positions:
        totals = np.bincount(entry_rows(events.matrix), weights, n_users)
        return np.asarray(totals / totals.mean())
    weights = weights.repeat(events.n_times) * events.are_originals
    if events.user_weights is not None:
        weights *= events.user_weights[events.users]
    users, times, cut = events.users, events.times, events.window[0]

    def shares(weights: np.ndarray, now: float) -> np.ndarray:
        ages = np.maximum(now - times, 0) / events.span.duration
        each = [np.bincount(users, weights * np.exp2(-ages / h), n_users) for h in _HALF_LIVES]
        return np.asarray(each / (np.sum(each, axis=1, keepdims=True) + 1e-300))

    is_later = times >= cut
    outcomes = np.bincount(users, weights * is_later, n_users)
    mixture = likeliest_mixture(shares(weights * ~is_later, cut), outcomes)
    return np.asarray(n_users * np.average(shares(weights, events.span.last), 0, mixture))


def _log_shares(
    predictor: Predictor, request: Request, items: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """Return a row for each item, with minus infinity for the users who must not get it."""
    owners = np.arange(len(totals)).repeat(len(items))
    scores = predictor.score_pairs(request, owners, np.tile(items, len(totals)))
    shares = np.minimum(scores.reshape(len(totals), -1) - totals[:, None], 0)
    excluded = excluded_from(request)
    if excluded is not None:
        shares[excluded[:, items].nonzero()] = -np.inf
    return np.asarray(shares.T)


def likeliest_buyers(
    predictor: Predictor,
    request_for: Callable[[np.ndarray], Request],
    activities: np.ndarray,
    totals: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    n: int,
    filters: Filters,
) -> Ranking:
    """Return the best of some users for each item. Memory does not grow with the users.

    ``totals`` has the logarithm of each user's softmax total, or NaN. It takes a ranking of the
    catalogue, so those that are needed are filled in for later calls.
    """
    ids, scores = empty_lists(len(items), n, predictor.factors.items.dtype)
    size = int(np.clip(_PAIRS_PER_CHUNK // max(len(items), 1), _FEWEST_USERS, _MOST_USERS))
    for start in range(0, len(users) if len(items) else 0, size):
        some = users[start : start + size]
        if len(new := some[np.isnan(totals[some])]):
            best = predictor.rank(request_for(new)).scores
            totals[new] = logsumexp(best.astype(np.float64), axis=1)
        found = _log_shares(predictor, request_for(some), items, totals[some])
        found = (found + _ACTIVITY_POWER * np.log(activities[some])).astype(scores.dtype)
        if filters.allowed is not None:
            found[~filters.allowed[:, some].toarray()] = -np.inf
        if filters.banned is not None:
            found[filters.banned[:, some].toarray()] = -np.inf
        every = np.hstack([ids, np.broadcast_to(some, found.shape)]), np.hstack([scores, found])
        best = np.argsort(-every[1], axis=1, kind="stable")[:, :n]
        ids, scores = (np.take_along_axis(each, best, axis=1) for each in every)
    return ids, scores
