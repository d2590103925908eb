"""Forecast each item's share of the next events, from the times of the past ones.

The forecast is a mixture of the item's shares under several half-lives. The mixture is the one
that would have foreseen the end of the log best, so it suits news and books alike.
Its clock is the share of the events that have happened, so a pause or a wrong date takes no time.
"""

import numpy as np

from .._evaluation.holdouts import thinned
from .influence import SLIGHT
from .pairs import Pairs

_HALF_LIVES = 4.0 ** -np.arange(7)
# Forecasts are tested from these moments, which cut the log into periods.
_ORIGINS, _PERIODS_AHEAD = np.linspace(0.7, 1, 24, endpoint=False), 2
# This share of the events, the latest, are taken as simultaneous, so that no few of them stand out.
_FEW = 0.002
_MOST_TARGETS, _ROUNDS = 12_000, 30
# The last few events cannot make the others look older by more than this many half-lives.
_LONGEST_LEAD = 2
# If times are positions, the log's end is only that of a few long histories, and foretells nothing.
# The one half-life is then this share of the span.
_POSITIONS_HALF_LIFE = 0.5


def _decayed_counts(
    items: np.ndarray, weights: np.ndarray, ages: np.ndarray, half_lives: np.ndarray, n_items: int
) -> np.ndarray:
    """Return each item's events, by weights that halve with age, with a row for each half-life."""
    with np.errstate(over="ignore"):
        each = (np.exp2((ages / -half_life).astype(np.float32)) for half_life in half_lives)
        return np.array([np.bincount(items, weights * decays, n_items) for decays in each], float)


def _likeliest_mixture(chances: np.ndarray) -> np.ndarray:
    """Return the likeliest mixture of rows of chances for the same events, by EM."""
    weights, chances = np.full(len(chances), 1 / len(chances)), chances[:, chances.any(axis=0)]
    for _ in range(_ROUNDS if chances.size else 0):
        joint = weights[:, None] * chances
        weights = (joint / joint.sum(axis=0)).mean(axis=1)
    return weights


def forecast(pairs: Pairs) -> tuple[np.ndarray, float]:
    """Return each item's share of the next events, and the typical half-life behind that."""
    if pairs.are_positions:
        half_life = _POSITIONS_HALF_LIFE * (pairs.span.last - pairs.span.first)
        return recent_shares(pairs, half_life), half_life
    # A pair counts at its first and at its latest time, so that no user counts more for repeats.
    n_ends, n_items = np.bincount(np.concatenate(pairs.ends)), pairs.matrix.shape[1]
    events = np.flatnonzero(n_ends)
    items, instants = pairs.items[events], pairs.instants[1][events]
    weights = (influences := pairs.influences[events]) * n_ends[events].astype(np.float32)
    clock = np.cumsum(np.bincount(instants, weights))
    clock = np.minimum(clock / clock[-1], 1 - _FEW)
    times = clock[instants]
    origins = clock[np.maximum(np.searchsorted(clock, _ORIGINS, "right") - 1, instants.min())]
    origins = np.unique(np.append(origins, times.max()))
    periods = np.searchsorted(origins, times).astype(np.uint8)
    groups = np.split(np.argsort(periods, kind="stable"), np.cumsum(np.bincount(periods)))
    counts, chances = np.zeros((len(_HALF_LIVES), n_items)), []
    for n, elapsed in enumerate(np.diff(origins, prepend=origins[0])):
        counts *= np.exp2(-elapsed / _HALF_LIVES)[:, None]
        some, ages = groups[n], origins[n] - times[groups[n]]
        counts += _decayed_counts(items[some], weights[some], ages, _HALF_LIVES, n_items)
        ahead = np.concatenate(groups[n + 1 : n + 1 + _PERIODS_AHEAD])
        targets = thinned(ahead[influences[ahead] > SLIGHT], _MOST_TARGETS // len(origins))
        chances.append(counts[:, items[targets]] / counts.sum(axis=1, keepdims=True))
    mixture = _likeliest_mixture(np.hstack(chances))
    typical = np.exp(np.average(np.log(_HALF_LIVES), weights=mixture)) * pairs.span.duration
    return np.average(counts / counts.sum(axis=1, keepdims=True), 0, mixture), float(typical)


def recent_shares(pairs: Pairs, half_life: float) -> np.ndarray:
    """Return each item's share of the users, each of whom counts by their latest event with it."""
    events, span, n_items = pairs.ends[1], pairs.span, pairs.matrix.shape[1]
    times = pairs.times[events]
    ages = np.maximum(
        min(times.max(), span.last, span.settled + _LONGEST_LEAD * half_life) - times, 0
    )
    counted = pairs.items[events], pairs.influences[events], ages
    (counts,) = _decayed_counts(*counted, np.array([half_life]), n_items)
    return np.asarray(counts / counts.sum())
