"""Forecast each item's share of the next events, from the times of the past ones.

The forecast is a mixture of the item's shares under several half-lives. The mixture is the one
that would have foreseen the end of the log best, so it suits news and books alike.
Its clock is the share of the events that have happened, and a long pause fades all before it.
"""

import numpy as np

from .._kernels.sparse import blocks, totals_by
from .pairs import Pairs
from .span import Span
from .timing import SLIGHT

_HALF_LIVES = 4.0 ** -np.arange(7)
# Forecasts are tested from these moments, which cut the log into periods.
_ORIGINS, _PERIODS_AHEAD = np.linspace(0.4, 1, 40, endpoint=False), 3
# Lists are made of the leading items, so a forecast is judged on this many. Over the whole
# catalogue, long half-lives win by foreseeing rare items, which no list holds.
_LEADERS = 50
# This share of the events, the latest, are taken as simultaneous, so that no few of them stand out.
_FEW = 0.0005
_ROUNDS = 100

# A pause halves every count this many times for each square of its share of the log's duration. So
# a holiday costs little, and a closed season leaves only what has come since.
_PAUSE_HALVINGS, _MOST_HALVINGS, _MOST_PAUSES = 12, 30, 8

# It counts in full once this much weight has followed it, which is two for a new pair.
_AMPLE_WEIGHT = 1500
# The last few events cannot make the others look older by more than this many half-lives.
_LONGEST_LEAD = 2
# If times are positions, the log's end is only that of a few long histories, and foretells nothing.
# The one half-life is then this share of the span.
_POSITIONS_HALF_LIFE = 0.5


def _add_decayed(
    counts: np.ndarray, items: np.ndarray, weights: np.ndarray, ages: np.ndarray, half_life: float
) -> None:
    """Add events to their items' counts, by weights that halve with age."""
    with np.errstate(over="ignore"):
        decays = np.exp2((ages / -half_life).astype(np.float32))
    np.add.at(counts, items, (weights * decays).astype(float))


def _guesses(counts: np.ndarray) -> np.ndarray:
    """Return rows of decayed counts, and after them the later rows times the items' growth."""
    return np.vstack([counts, counts[2:] ** 2 / (counts[:-2] + 1)])


def _leaders(counts: np.ndarray) -> np.ndarray:
    shares = (counts / counts.sum(axis=1, keepdims=True)).sum(axis=0)
    return np.argpartition(-shares, min(_LEADERS, len(shares) - 1))[:_LEADERS]


def likeliest_mixture(chances: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Return the mixture of rows of chances under which some counts are likeliest, by EM."""
    weights = np.full(len(chances), 1 / len(chances))
    is_used = chances.any(axis=0) & (outcomes > 0)
    chances, outcomes = chances[:, is_used], outcomes[is_used]
    shares = outcomes / outcomes.sum()
    for _ in range(_ROUNDS if is_used.any() else 0):
        weights *= np.einsum("ij,j->i", chances, shares / np.einsum("i,ij->j", weights, chances))
    return weights


def _pauses(times: np.ndarray, totals: np.ndarray, span: Span) -> tuple[np.ndarray, np.ndarray]:
    """Return the places among some sorted times after which a pause comes, and its halvings."""
    gaps = np.diff(np.clip(times, span.first, span.last))
    places = np.flatnonzero((gaps > span.pause) & (totals[:-1] > 0))[-_MOST_PAUSES:]
    lengths = np.minimum(gaps[places] - span.pause, _MOST_HALVINGS * span.duration) / span.duration
    lengths *= np.minimum((totals[-1] - totals[places]) / _AMPLE_WEIGHT, 1)
    return places, np.minimum(_PAUSE_HALVINGS * lengths**2, _MOST_HALVINGS)


def forecast(pairs: Pairs) -> tuple[np.ndarray, float]:
    """Return each item's share of the next events, and the typical half-life behind that."""
    if pairs.are_positions:
        half_life = _POSITIONS_HALF_LIFE * (pairs.span.last - pairs.span.first)
        return recent_shares(pairs, half_life), half_life
    # A pair counts at its first and at its latest time, so that no user counts more for repeats.
    (distinct, instants), n_items, items = pairs.instants, pairs.matrix.shape[1], pairs.items
    weights = pairs.influences * np.add(*pairs.ends, dtype=np.int8)
    totals = np.cumsum(totals_by(instants, weights, len(distinct)))
    clock = np.minimum(totals / totals[-1], 1 - _FEW)
    origins = clock[np.maximum(np.searchsorted(clock, _ORIGINS, "right") - 1, np.argmax(clock > 0))]
    pauses, halvings = _pauses(distinct, totals, pairs.span)
    origins = np.unique([*origins, *clock[pauses], clock[-1]])
    fadings = np.bincount(origins.searchsorted(clock[pauses]) + 1, halvings, len(origins) + 1)
    periods = np.searchsorted(origins, clock).astype(np.int8)[instants]
    periods[weights == 0] = -1

    counts, chances = np.zeros((len(_HALF_LIVES), n_items)), []
    leaders: list[np.ndarray] = []
    outcomes = np.zeros((len(origins), _LEADERS))[:, :n_items]
    for n, elapsed in enumerate(np.diff(origins, prepend=origins[0])):
        counts *= np.exp2(-elapsed / _HALF_LIVES - fadings[n])[:, None]
        events = np.flatnonzero(periods == n)
        taken = np.zeros(n_items, np.int64)
        for some in (events[block] for block in blocks(len(events))):
            counted = items[some], weights[some], origins[n] - clock[instants[some]]
            for row, half_life in zip(counts, _HALF_LIVES, strict=True):
                _add_decayed(row, *counted, half_life)
            np.add.at(taken, counted[0][pairs.influences[some] > SLIGHT], 1)
        for before in range(max(n - _PERIODS_AHEAD, 0), n):
            outcomes[before] += taken[leaders[before]]
        leaders.append(_leaders(counts))
        guesses = _guesses(counts[:, leaders[n]])
        units = guesses.sum(axis=1, keepdims=True) + 1e-30
        chances.append(guesses / units)
    mixture = likeliest_mixture(np.hstack(chances), outcomes.ravel())
    expected = np.average(_guesses(counts) / units, 0, mixture)
    typical = np.average(np.log([*_HALF_LIVES, *_HALF_LIVES[2:]]), weights=mixture)
    return expected / expected.sum(), float(np.exp(typical) * pairs.span.duration)


def recent_shares(pairs: Pairs, half_life: float) -> np.ndarray:
    """Return each item's share of the users, each of whom counts by their latest event with it."""
    is_last, span, items = pairs.ends[1], pairs.span, pairs.items
    latest = pairs.times.max(where=is_last, initial=-np.inf)
    now = min(latest, span.last, span.settled + _LONGEST_LEAD * half_life)
    counts = np.zeros(pairs.matrix.shape[1])
    for block in blocks(len(items)):
        ages, weights = np.maximum(now - pairs.times[block], 0), pairs.influences[block]
        _add_decayed(counts, items[block], weights * is_last[block], ages, half_life)
    return np.asarray(counts / counts.sum())
