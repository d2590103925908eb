"""The trend: a bias for the items that have lately done better than usual."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from .._factor_model import FactorModel
from .._files.arrays import LARGEST, Reader
from .._history.pairs import Pairs
from .._scoring.model import POPULARITY, log_shares
from .._scoring.parts import Bias, Part
from .._scoring.term import Inputs, Rule, Term

# Counts this small say little, so they are added to both sides of the ratio.
_SMOOTHING = 5.0
# Half-lives are multiples of the held-out window's length, so the unit of time does not matter.
_HALF_LIVES, _USUAL_HALF_LIFE = (0.125, 0.25, 0.5, 1.0, 2.0), 0.5
_STRENGTHS = (0.0, 0.15, 0.3, 0.45, 0.6, 0.8, 1.0)
# The last few events cannot make the others look older by more than this many half-lives.
_LONGEST_LEAD = 2


def recent_counts(pairs: Pairs, half_life: float) -> np.ndarray:
    """Return each item's users, weighted by recency and scaled to the same total."""
    matrix, span = pairs.matrix, pairs.span
    now = min(span.last, span.settled + _LONGEST_LEAD * half_life)
    with np.errstate(over="ignore"):
        weights = np.exp2(np.minimum(pairs.latest - now, 0) / half_life)
    return np.bincount(matrix.indices, weights, matrix.shape[1]) * (matrix.nnz / weights.sum())


@dataclass(frozen=True, eq=False)
class Trend(Term):
    """The log of each item's recent count over its count. The recent counts are also the fallback."""

    half_life: float  # In the unit of the times.
    counts: np.ndarray
    recent: np.ndarray

    name: ClassVar = "trend"
    rules: ClassVar = {
        "trend": Rule(0.4, "trend", _STRENGTHS, is_current=True, parameter="trend_strength")
    }

    @classmethod
    def is_wanted(cls, inputs: Inputs) -> bool:
        return inputs.pairs.has_times

    @classmethod
    def _at(cls, half_life: float, inputs: Inputs) -> Self:
        half_life = inputs.given("half_life") or half_life
        return cls(half_life, inputs.counts, recent_counts(inputs.pairs, half_life))

    @classmethod
    def fit(cls, inputs: Inputs, factors: FactorModel) -> Self:
        return cls._at(_USUAL_HALF_LIFE * inputs.pairs.window[1], inputs)

    def update(self, inputs: Inputs, factors: FactorModel, changed: np.ndarray) -> Self:
        return self._at(self.half_life, inputs)

    @classmethod
    def settings_to_try(cls, inputs: Inputs) -> Sequence[float]:
        if inputs.given("half_life"):
            return ()
        return [multiple * inputs.pairs.window[1] for multiple in _HALF_LIVES]

    def with_setting(self, value: float, inputs: Inputs, share: float = 1.0) -> Self:
        return self._at(self.half_life ** (1 - share) * value**share, inputs)

    def parts(self, factors: FactorModel) -> dict[str, Part]:
        ratios = (self.recent + _SMOOTHING) / (self.counts + _SMOOTHING)
        return {"trend": Bias(np.log(ratios)), POPULARITY: log_shares(self.recent)}

    def select(self, users: np.ndarray, items: np.ndarray) -> Self:
        return type(self)(self.half_life, self.counts[items], self.recent[items])

    @classmethod
    def unpack(cls, stored: Reader, factors: FactorModel) -> Self:
        counts, recent = (
            stored.array(name, float, len(factors.items), low=0, high=LARGEST)
            for name in ("counts", "recent")
        )
        return cls(float(stored.array("half_life", float, low=5e-324)), counts, recent)
