"""Let the item bias follow the trend, while tastes are learned from the whole log."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import softmax

from .._matrices import count_columns, select_entries, without
from .._ranking import top_items
from .._relevance import mean_ndcg
from .log import Histories, Log

# Counts this small say little, so they are added to both sides of the ratio.
_SMOOTHING = 5.0
# The choice is made on this share of the events, at the end of the log.
_WINDOW = 0.12
# Half-lives are tried as multiples of that window's length, so the unit of time does not matter.
_HALF_LIVES = (0.125, 0.25, 0.5, 1.0, 2.0)
_STRENGTHS = (0.0, 0.15, 0.3, 0.45, 0.6, 0.8, 1.0)
# The relative standard error of a difference in NDCG, for a single user.
_NOISE = 0.7
_DEFAULT_STRENGTH, _FEWEST_USERS, _MOST_USERS = 0.4, 20, 3000


@dataclass(frozen=True)
class Trend:
    """How fast an event is forgotten, in the unit of the times, and how much the trend counts."""

    half_life: float
    strength: float


def recent_counts(histories: Histories, half_life: float) -> np.ndarray:
    """Return each item's users, weighted by recency and scaled to the same total."""
    matrix, latest = histories.matrix, histories.latest
    assert latest is not None
    weights = np.exp2((latest - latest.max()) / half_life)
    return np.bincount(matrix.indices, weights, matrix.shape[1]) * (matrix.nnz / weights.sum())


def with_trend(
    items: np.ndarray, counts: np.ndarray, recent: np.ndarray, strength: float
) -> np.ndarray:
    """Return item factors whose bias is raised for the items that are doing better than usual."""
    shifted = items.copy()
    shifted[:, -1] += strength * np.log((recent + _SMOOTHING) / (counts + _SMOOTHING))
    return shifted


def choose_trend(
    log: Log,
    half_life: float | None,
    strength: float | None,
    fit: Callable[[Histories], tuple[np.ndarray, np.ndarray]],
    num_threads: int,
) -> Trend:
    """Choose whatever is None, by how well it would have predicted the end of the log.

    ``fit`` returns user and item factors for the earlier histories.
    """
    if half_life is not None and strength is not None:
        return Trend(half_life, strength)
    assert log.times is not None
    cut = np.quantile(log.times, 1 - _WINDOW, method="lower")
    window = float(log.times.max() - cut or np.ptp(log.times) * _WINDOW or 1.0)
    before, after = (log.select(rows).histories() for rows in (log.times < cut, log.times >= cut))
    counts, targets = count_columns(before.matrix), without(after.matrix, before.matrix)
    targets = select_entries(targets, counts[targets.indices] > 0)
    users = np.flatnonzero((np.diff(targets.indptr) > 0) & (np.diff(before.matrix.indptr) > 0))
    if len(users) < _FEWEST_USERS:
        return Trend(half_life or window / 2, _DEFAULT_STRENGTH if strength is None else strength)

    users = users[:: -(-len(users) // _MOST_USERS)]
    half_lives = (
        [window * multiple for multiple in _HALF_LIVES] if half_life is None else [half_life]
    )
    strengths = _STRENGTHS if strength is None else (strength,)
    user_factors, item_factors = fit(before)
    queries, seen, wanted = user_factors[users], before.matrix[users], targets[users]
    recents = [recent_counts(before, candidate) for candidate in half_lives]

    def score(recent: np.ndarray, candidate: float) -> float:
        items = with_trend(item_factors, counts, recent, candidate)
        ids, _ = top_items(queries, items, 20, excluded=seen, num_threads=num_threads)
        return mean_ndcg(ids, wanted)

    scores = np.reshape([score(*pair) for pair in product(recents, strengths)], (len(recents), -1))
    if scores.max() == scores[:, 0].max() and strengths[0] == 0:
        return Trend(half_life or window / 2, 0.0)
    # Many candidates are within noise of the best, and their average is steadier than the winner.
    beliefs = softmax(scores / (_NOISE * scores.max() / np.sqrt(len(users)) or 1.0))
    return Trend(
        half_life or float(np.exp(beliefs.sum(axis=1) @ np.log(half_lives))),
        float(beliefs.sum(axis=0) @ strengths) if strength is None else strength,
    )
