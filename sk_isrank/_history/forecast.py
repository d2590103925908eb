"""Forecast each item's share of the next events, from the times of the past ones.

The forecast is a mixture of the item's shares under several half-lives. The mixture is the one
that would have foreseen the end of the log best, so it suits news and books alike.
"""

import numpy as np

from .._evaluation.holdouts import thinned
from .pairs import Pairs

# Half-lives are shares of the log's span, so the unit of time does not matter.
_HALF_LIVES = 4.0 ** -np.arange(7)
# Forecasts are tested from these quantiles of the times, each on the events up to a later one.
_ORIGINS, _ORIGINS_AHEAD = np.linspace(0.7, 1, 25), 2
_MOST_TARGETS, _ROUNDS = 1000, 30
# The last few events cannot make the others look older by more than this many half-lives.
_LONGEST_LEAD = 2
_MODE = "all"


def decayed_counts(
    items: np.ndarray, ages: np.ndarray, half_lives: np.ndarray, n_items: int
) -> np.ndarray:
    """Return each item's events, by weights that halve with age, with a row for each half-life."""
    with np.errstate(over="ignore"):
        each = (np.exp2((ages / -half_life).astype(np.float32)) for half_life in half_lives)
        return np.array([np.bincount(items, weights, n_items) for weights in each], float)


def _mixture(chances: np.ndarray) -> np.ndarray:
    """Return the likeliest mixture of rows of chances for the same events, by EM."""
    weights = np.full(len(chances), 1 / len(chances))
    for _ in range(_ROUNDS if chances.size else 0):
        joint = weights[:, None] * chances
        weights = (joint / joint.sum(axis=0)).mean(axis=1)
    return weights


def forecast(pairs: Pairs) -> tuple[np.ndarray, float]:
    """Return each item's share of the next events, and the typical half-life behind that."""
    span, n_items = pairs.span, pairs.matrix.shape[1]
    items, times = np.repeat(pairs.matrix.indices, pairs.n_times), pairs.times
    if _MODE == "first":
        items, times = pairs.matrix.indices, np.minimum.reduceat(times, pairs.starts[:-1])
    if _MODE == "latest":
        items, times = pairs.matrix.indices, pairs.latest
    items, times = items[is_usual := span.holds(times)], np.minimum(times[is_usual], span.settled)
    half_lives = _HALF_LIVES * (span.settled - span.first or 1.0)
    origins = np.unique(
        np.quantile(thinned(times, 100_000), _ORIGINS, method="lower").tolist() + [span.settled]
    )
    periods = np.searchsorted(origins, times).astype(np.uint8)
    order = np.argsort(periods, kind="stable")
    items, times, ends = (
        items[order],
        times[order],
        np.cumsum(np.bincount(periods, minlength=len(origins))),
    )
    counts, chances, start, before = np.zeros((len(half_lives), n_items)), [], 0, origins[0]
    for n, (origin, end) in enumerate(zip(origins, ends, strict=True)):
        counts *= np.exp2((before - origin) / half_lives)[:, None]
        counts += decayed_counts(items[start:end], origin - times[start:end], half_lives, n_items)
        targets = thinned(items[end : ends[: n + 1 + _ORIGINS_AHEAD][-1]], _MOST_TARGETS)
        chances.append(counts[:, targets] / counts.sum(axis=1, keepdims=True))
        start, before = end, origin
    known = np.hstack(chances)
    weights = _mixture(known[:, known[0] > 0])
    typical = np.exp(np.average(np.log(half_lives), weights=weights))
    return np.average(counts / counts.sum(axis=1, keepdims=True), 0, weights), float(typical)


def recent_shares(pairs: Pairs, half_life: float) -> np.ndarray:
    """Return each item's share of the users, each of whom counts by their latest event with it."""
    matrix, span = pairs.matrix, pairs.span
    ages = np.maximum(min(span.last, span.settled + _LONGEST_LEAD * half_life) - pairs.latest, 0)
    (counts,) = decayed_counts(matrix.indices, ages, np.array([half_life]), matrix.shape[1])
    return np.asarray(counts / counts.sum())
