"""What ``sequential`` and ``repeats`` add to an event model."""

from dataclasses import dataclass

import numpy as np

from .._model import Links
from .pairs import Pairs
from .rows import ANYTHING, Switches

# An item's mean over its users borrows this many from the overall mean.
_SMOOTHING_USERS = 2


@dataclass(frozen=True, eq=False)
class LearnedTerms:
    """The fitted state of the switches."""

    weights: dict[str, dict[str, float]]  # By row and by term, with the trend and any neighbours.
    successors: Links | None
    horizon: float  # A later time is a stray's, and does not make its event the user's latest.

    @property
    def switches(self) -> Switches:
        """The switches that were on."""
        return Switches(self.successors is not None, ANYTHING in self.weights)


def _item_means(pairs: Pairs, values: np.ndarray, counts: np.ndarray, overall: float) -> np.ndarray:
    totals = np.bincount(pairs.matrix.indices, values, len(counts))
    return (totals + _SMOOTHING_USERS * overall) / (counts + _SMOOTHING_USERS)


def return_rates(pairs: Pairs, counts: np.ndarray) -> np.ndarray:
    """Return the smoothed share of each item's users who came back for it."""
    starts = pairs.starts[:-1]
    came_back = np.maximum.reduceat(pairs.times, starts) > np.minimum.reduceat(pairs.times, starts)
    return _item_means(pairs, came_back, counts, (came_back.sum() + 1) / (len(came_back) + 1))


def lateness(pairs: Pairs, counts: np.ndarray) -> np.ndarray:
    """Return how late each item comes in its users' histories, from -1/2 to 1/2.

    Where times are only positions, this is what tells a new item from an old one.
    """
    times, lengths = np.maximum(pairs.latest(), pairs.span.first), np.diff(pairs.matrix.indptr)
    starts, lengths = pairs.matrix.indptr[:-1][lengths > 0], lengths[lengths > 0]
    firsts, lasts = (
        np.repeat(end.reduceat(times, starts), lengths) for end in (np.minimum, np.maximum)
    )
    places = (times - firsts / 2 - lasts / 2) / np.where(lasts > firsts, lasts - firsts, 1)
    return _item_means(pairs, places, counts, 0.0)
