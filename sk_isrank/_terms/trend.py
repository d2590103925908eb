"""The trend: biases for the items that are about to do better than usual, and for popular ones."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from .._data.stored import LARGEST, Reader
from .._pris.factors import FactorModel
from .term import POPULARITY, Bias, Inputs, Part, Rule, Term, log_shares

# Counts this small say little, so they are added to both sides of the ratio.
_SMOOTHING = 5.0


def typical_log(counts: np.ndarray) -> float:
    """Return the mean log of some counts, in which the rare items weigh little."""
    logs = np.log1p(counts)
    return float(np.average(logs, weights=logs + 1e-30))


@dataclass(frozen=True, eq=False)
class Trend(Term):
    """Each item's number of users, and its forecast on the same scale, which is the fallback."""

    half_life: float  # In the unit of the times.
    counts: np.ndarray
    expected: np.ndarray
    typical: float  # The log of a typical count. A cold item gets it, as its own says nothing.

    name: ClassVar = "trend"
    title: ClassVar = "trend"
    rules: ClassVar = {
        "trend": Rule(
            0.56, 0.2, "trend", is_current=True, baseline_weight=1, parameter="trend_strength"
        ),
        "count": Rule(
            0.27, 0.2, POPULARITY, is_signed=True, baseline_weight=1, parameter="count_weight"
        ),
    }

    @classmethod
    def is_wanted(cls, inputs: Inputs) -> bool:
        return inputs.pairs.has_times

    @classmethod
    def fit(cls, inputs: Inputs, factors: FactorModel) -> Self:
        shares, half_life = inputs.forecast
        expected = shares * inputs.counts.sum()
        return cls(half_life, inputs.counts, expected, typical_log(inputs.counts))

    @property
    def log_ratios(self) -> np.ndarray:
        return np.asarray(np.log((self.expected + _SMOOTHING) / (self.counts + _SMOOTHING)))

    def parts(self, factors: FactorModel) -> dict[str, Part]:
        logs = np.log1p(self.counts)
        if factors.predicted_shares is not None:
            logs += factors.predicted_shares * (self.typical - logs)
        return {
            "trend": Bias(self.log_ratios),
            "count": Bias(logs),
            POPULARITY: log_shares(self.expected),
        }

    def select(self, users: np.ndarray, items: np.ndarray) -> Self:
        return replace(self, counts=self.counts[items], expected=self.expected[items])

    @classmethod
    def unpack(cls, stored: Reader, factors: FactorModel) -> Self:
        counts = stored.array("counts", float, len(factors.items), low=0, high=LARGEST)
        expected = stored.array("expected", float, len(counts), low=0, high=LARGEST)
        typical = float(stored.array("typical", float, low=0, high=np.log1p(LARGEST)))
        return cls(float(stored.array("half_life", float, low=5e-324)), counts, expected, typical)
