"""Let the item bias follow the trend, while tastes are learned from the whole log."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from .._evaluation.holdouts import FEWEST_USERS, HeldOut, hold_out_later
from .._evaluation.measures import mean_ndcg
from .._links.regression import beliefs
from .._model import Model
from .._ranking.top_n import top_items
from .._sparse import count_columns, select_entries
from .pairs import Pairs
from .trial import WINDOW, Trial, last_window

# Counts this small say little, so they are added to both sides of the ratio.
_SMOOTHING = 5.0
# Half-lives are tried as multiples of the held-out window's length, so their unit does not matter.
_HALF_LIVES = (0.125, 0.25, 0.5, 1.0, 2.0)
_STRENGTHS = (0.0, 0.15, 0.3, 0.45, 0.6, 0.8, 1.0)
# The last few events cannot make the others look older by more than this many half-lives.
_LONGEST_LEAD = 2
# An update that would move the settings by less than this share is not worth their search.
_LEAST_MOVE = 0.002
# A few users can do, since they move the settings little, and many updates average their noise.
_FEWEST_REVISERS = 3
_DEFAULT_STRENGTH = 0.4


@dataclass(frozen=True)
class Trend:
    """How fast an event is forgotten, in the unit of the times, and how much the trend counts."""

    half_life: float
    strength: float


class Fixed(NamedTuple):
    """The settings that the user gave. None stands for "auto"."""

    half_life: float | None
    strength: float | None

    def applied_to(self, trend: Trend) -> Trend:
        """Return the trend with the given settings in place of its own."""
        strength = trend.strength if self.strength is None else self.strength
        return Trend(self.half_life or trend.half_life, strength)


def recent_counts(pairs: Pairs, half_life: float) -> np.ndarray:
    """Return each item's users, weighted by recency and scaled to the same total."""
    matrix, span = pairs.matrix, pairs.span
    now = min(span.last, span.settled + _LONGEST_LEAD * half_life)
    with np.errstate(over="ignore"):
        weights = np.exp2(np.minimum(pairs.latest() - now, 0) / half_life)
    return np.bincount(matrix.indices, weights, matrix.shape[1]) * (matrix.nnz / weights.sum())


def bias_shifts(counts: np.ndarray, recent: np.ndarray, strength: float) -> np.ndarray:
    """Return what the trend adds to each bias: most for the items that do better than usual."""
    return strength * np.log((recent + _SMOOTHING) / (counts + _SMOOTHING))


def _best_trend(
    before: Pairs,
    held_out: HeldOut,
    model: Model,
    window: float,
    fixed: Fixed,
    num_threads: int,
) -> Trend:
    """Return the trend that best predicts the held-out events."""
    (half_life, strength), (users, seen, wanted) = fixed, held_out
    half_lives = (
        [window * multiple for multiple in _HALF_LIVES] if half_life is None else [half_life]
    )
    strengths = _STRENGTHS if strength is None else (strength,)
    queries, counts = model.users[users], count_columns(before.matrix)
    recents = [recent_counts(before, candidate) for candidate in half_lives]

    def score(recent: np.ndarray, candidate: float) -> float:
        shifts = bias_shifts(counts, recent, candidate)
        ids, _ = top_items(
            queries, model.items, 20, excluded=seen, shifts=shifts, num_threads=num_threads
        )
        return mean_ndcg(ids, wanted)

    scores = np.reshape([score(*pair) for pair in product(recents, strengths)], (len(recents), -1))
    if scores.max() == scores[:, 0].max() and strengths[0] == 0:
        return fixed.applied_to(Trend(window / 2, 0.0))
    chances = beliefs(scores, len(users))
    mean_half_life = np.exp(chances.sum(axis=1) @ np.log(half_lives))
    return fixed.applied_to(Trend(float(mean_half_life), float(chances.sum(axis=0) @ strengths)))


def choose_trend(trial: Trial, fixed: Fixed, num_threads: int) -> Trend:
    """Choose whatever is not fixed, by how well it would have predicted the end of the log."""
    if fixed.half_life is not None and fixed.strength is not None:
        return Trend(fixed.half_life, fixed.strength)
    before, held_out, window, _, _ = trial.split
    if len(held_out.users) < FEWEST_USERS:
        return fixed.applied_to(Trend(window / 2, _DEFAULT_STRENGTH))
    return _best_trend(before, held_out, trial.model, window, fixed, num_threads)


def revise_trend(
    trend: Trend, fixed: Fixed, old: Pairs, new: Pairs, model: Model, num_threads: int
) -> Trend:
    """Move whatever is not fixed towards what best predicts an update from the ``old`` model.

    A small update is weak evidence, so only one as large as the window moves them all the way.
    """
    if fixed.half_life is not None and fixed.strength is not None:
        return Trend(fixed.half_life, fixed.strength)
    if len(new.times) - len(old.times) < max(
        _FEWEST_REVISERS, _LEAST_MOVE * WINDOW * new.matrix.nnz
    ):
        return fixed.applied_to(trend)
    latest = new.latest()
    is_later, (n_users, n_items) = latest > old.span.last, old.matrix.shape
    later = select_entries(new.matrix, is_later)[:n_users, :n_items]
    _, window = last_window(latest[np.isfinite(latest)])
    held_out = hold_out_later(old.matrix, later)
    if len(held_out.users) >= _FEWEST_REVISERS:
        best = _best_trend(old, held_out, model, window, fixed, num_threads)
        share = min(1.0, float(is_later.mean()) / WINDOW)
        trend = Trend(
            trend.half_life * (best.half_life / trend.half_life) ** share,
            trend.strength + (best.strength - trend.strength) * share,
        )
    return fixed.applied_to(trend)
