"""Counts: a bias that corrects how much the other terms favour popular items."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from .._factor_model import FactorModel
from .._files.arrays import LARGEST, Reader
from .._scoring.model import POPULARITY
from .._scoring.parts import Bias, Part
from .._scoring.term import Inputs, Rule, Term


@dataclass(frozen=True, eq=False)
class Counts(Term):
    """The log of each item's number of users."""

    counts: np.ndarray

    name: ClassVar = "counts"
    rules: ClassVar = {"count": Rule(0.0, POPULARITY, is_signed=True)}

    @classmethod
    def is_wanted(cls, inputs: Inputs) -> bool:
        return bool(inputs.params.get("sequential") or inputs.params.get("repeats"))

    @classmethod
    def fit(cls, inputs: Inputs, factors: FactorModel) -> Self:
        return cls(inputs.counts)

    def parts(self, factors: FactorModel) -> dict[str, Part]:
        logs = np.log1p(self.counts)
        if factors.predicted_shares is not None:
            # A new item's count says nothing, so it gets a typical one.
            logs += factors.predicted_shares * (np.average(logs, weights=logs + 1e-30) - logs)
        return {"count": Bias(logs)}

    def select(self, users: np.ndarray, items: np.ndarray) -> Self:
        return type(self)(self.counts[items])

    @classmethod
    def unpack(cls, stored: Reader, factors: FactorModel) -> Self:
        return cls(stored.array("counts", float, len(factors.items), low=0, high=LARGEST))
