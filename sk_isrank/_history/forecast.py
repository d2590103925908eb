"""Forecast each item's share of the next events, from the times of the past ones.

The forecast is a mixture of the item's shares under several half-lives. The mixture is the one
that would have foreseen the end of the log best, so it suits news and books alike.
"""

import numpy as np

from .._evaluation.holdouts import thinned
from .pairs import Pairs

# Half-lives are shares of the log's span, so the unit of time does not matter.
_HALF_LIVES = 4.0 ** -np.arange(7)
# Forecasts are tested from these quantiles of the times, which cut the log into periods.
_ORIGINS, _PERIODS_AHEAD = np.linspace(0.7, 1, 24, endpoint=False), 2
_MOST_TARGETS, _ROUNDS = 12_000, 30
# The last few events cannot make the others look older by more than this many half-lives.
_LONGEST_LEAD = 2
# If times are positions, the log's end is only that of a few long histories, and foretells nothing.
# The one half-life is then this share of the span.
_POSITIONS_HALF_LIFE = 0.5


def _decayed_counts(
    items: np.ndarray, ages: np.ndarray, half_lives: np.ndarray, n_items: int
) -> np.ndarray:
    """Return each item's events, by weights that halve with age, with a row for each half-life."""
    with np.errstate(over="ignore"):
        each = (np.exp2((ages / -half_life).astype(np.float32)) for half_life in half_lives)
        return np.array([np.bincount(items, weights, n_items) for weights in each], float)


def _likeliest_mixture(chances: np.ndarray) -> np.ndarray:
    """Return the likeliest mixture of rows of chances for the same events, by EM."""
    weights, chances = np.full(len(chances), 1 / len(chances)), chances[:, chances.any(axis=0)]
    for _ in range(_ROUNDS if chances.size else 0):
        joint = weights[:, None] * chances
        weights = (joint / joint.sum(axis=0)).mean(axis=1)
    return weights


def _counted_events(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Return items and times: each pair's first and its latest, so that no user counts more."""
    times = np.append(np.minimum.reduceat(pairs.times, pairs.starts[:-1]), pairs.latest)
    is_usual = pairs.span.holds(times)
    items = np.tile(pairs.matrix.indices, 2)[is_usual]
    return items, np.minimum(times[is_usual], pairs.span.settled)


def forecast(pairs: Pairs) -> tuple[np.ndarray, float]:
    """Return each item's share of the next events, and the typical half-life behind that."""
    if pairs.are_positions:
        half_life = _POSITIONS_HALF_LIFE * (pairs.span.last - pairs.span.first)
        return recent_shares(pairs, half_life), half_life
    (items, times), span, n_items = _counted_events(pairs), pairs.span, pairs.matrix.shape[1]
    half_lives = _HALF_LIVES * (span.settled - span.first or 1.0)
    origins = np.quantile(thinned(times, 50_000), _ORIGINS, method="lower")
    origins = np.unique(np.append(origins, times.max()))
    periods = np.searchsorted(origins, times).astype(np.uint8)
    events = np.split(np.argsort(periods, kind="stable"), np.cumsum(np.bincount(periods)))
    counts, chances = np.zeros((len(half_lives), n_items)), []
    for n, elapsed in enumerate(np.diff(origins, prepend=origins[0])):
        counts *= np.exp2(-elapsed / half_lives)[:, None]
        ages = origins[n] - times[events[n]]
        counts += _decayed_counts(items[events[n]], ages, half_lives, n_items)
        ahead = np.concatenate(events[n + 1 : n + 1 + _PERIODS_AHEAD])
        targets = thinned(ahead, _MOST_TARGETS // len(origins))
        chances.append(counts[:, items[targets]] / counts.sum(axis=1, keepdims=True))
    weights = _likeliest_mixture(np.hstack(chances))
    typical = np.exp(np.average(np.log(half_lives), weights=weights))
    return np.average(counts / counts.sum(axis=1, keepdims=True), 0, weights), float(typical)


def recent_shares(pairs: Pairs, half_life: float) -> np.ndarray:
    """Return each item's share of the users, each of whom counts by their latest event with it."""
    matrix, span = pairs.matrix, pairs.span
    ages = np.maximum(min(span.last, span.settled + _LONGEST_LEAD * half_life) - pairs.latest, 0)
    (counts,) = _decayed_counts(matrix.indices, ages, np.array([half_life]), matrix.shape[1])
    return np.asarray(counts / counts.sum())
