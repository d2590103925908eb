"""The lists that a model can serve, and the terms that each of them weighs."""

from typing import NamedTuple

from .._validation.parameters import check

# What a list may hold. Each of these rows of a page has weights of its own.
ANYTHING, ONLY_NEW, ONLY_REPEATS = "anything", "only_new", "only_repeats"

# Typical weights, which pick the candidates of a trial, and serve a log that is too small for one.
_ORDER = {"latest": 0.5, "successors": 4.0, "lateness": 0.0}
_AMONG_REPEATS = {"repeat_recency": 0.3, "repeat_frequency": 0.4, "repeat_rate": 0.15}
_AGAINST_NEW = {"repeat": 0.7} | dict.fromkeys(
    ("repeat_taste", "repeat_count", "repeat_baskets", "repeat_items"), 0.0
)
REPEAT_TERMS = (*_AMONG_REPEATS, *_AGAINST_NEW)
# Any other term would make ranking inexact with a negative weight, or be hard to believe.
SIGNED = {"count", *REPEAT_TERMS}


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
