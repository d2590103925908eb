"""What ``sequential`` and ``repeats`` add to an event model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._model import Links
from .._validation.parameters import check
from .pairs import Pairs

# What a list may hold. Each of these rows of a page has weights of its own.
ANYTHING, ONLY_NEW, ONLY_REPEATS = "anything", "only_new", "only_repeats"

# Typical weights, which pick the candidates of a trial, and serve a log that is too small for one.
_ORDER = {"latest": 0.5, "successors": 4.0, "lateness": 0.0}
_AMONG_REPEATS = {"repeat_recency": 0.3, "repeat_frequency": 0.4, "repeat_rate": 0.15}
_AGAINST_NEW = {"repeat": 0.7} | dict.fromkeys(
    ("repeat_taste", "repeat_count", "repeat_baskets", "repeat_items"), 0.0
)
# Any other term would make ranking inexact with a negative weight, or be hard to believe.
SIGNED = {"count", *_AMONG_REPEATS, *_AGAINST_NEW}
# An item's mean over its users borrows this many from the overall mean.
_SMOOTHING_USERS = 2


class Switches(NamedTuple):
    """Which terms a model has."""

    sequential: bool = False
    repeats: bool = False

    def typical_weights(self) -> dict[str, dict[str, float]]:
        """Return each row's own terms, the default row first, with their typical weights."""
        new = {"count": 0.0} | (_ORDER if self.sequential else {})
        if not self.repeats:
            return {ONLY_NEW: new}
        own = new | _AMONG_REPEATS
        return {ANYTHING: own | _AGAINST_NEW, ONLY_NEW: new, ONLY_REPEATS: own}

    def row(self, filter_already_liked_items: bool | str, only_repeats: bool) -> str:
        """Return the row that a call's arguments ask for."""
        is_automatic = isinstance(filter_already_liked_items, str)
        if is_automatic and filter_already_liked_items != "auto":
            raise ValueError(
                'filter_already_liked_items must be True, False or "auto"; got '
                f"{filter_already_liked_items!r}."
            )
        is_filtered = not self.repeats if is_automatic else bool(filter_already_liked_items)
        if not check("only_repeats", only_repeats):
            return ONLY_NEW if is_filtered else ANYTHING
        if not self.repeats:
            raise ValueError("only_repeats=True needs a model that was fitted with repeats=True.")
        if is_filtered:
            raise ValueError("only_repeats=True and filter_already_liked_items=True leave no item.")
        return ONLY_REPEATS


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
    firsts, lasts = np.minimum.reduceat(times, starts), np.maximum.reduceat(times, starts)
    middles, spans = firsts / 2 + lasts / 2, np.where(lasts > firsts, lasts - firsts, 1)
    places = (times - np.repeat(middles, lengths)) / np.repeat(spans, lengths)
    return _item_means(pairs, places, counts, 0.0)
