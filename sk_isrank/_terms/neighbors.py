"""Neighbours: links from each item to those that its users also have."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from .._factor_model import FactorModel
from .._files.arrays import Reader
from .._links.links import Links
from .._links.regression import learn_strengths
from .._scoring.parts import Linked, Part
from .._scoring.term import Inputs, Rule, Term
from .._sparse import count_columns, resized

_USUAL_NEIGHBORS = 100
_WEIGHTS = (0.0, 0.5, 1.0, 1.7, 2.8, 4.5, 7.0, 11.0, 18.0)
# The default helped on every set that was tried.
_RULE = Rule(1.5, 1.5, "neighbours", _WEIGHTS, parameter="neighbor_weight")
# A trial's links also serve the model if they missed no more than this share of the pairs.
_SLIGHT_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class Neighbors(Term):
    """The sum of the links from a history, which a sparse regression has learned."""

    links: Links
    n_neighbors: int

    name: ClassVar = "neighbors"
    title: ClassVar = "neighbours"
    rules: ClassVar = {"neighbours": _RULE}
    needs_table: ClassVar = False

    @classmethod
    def is_wanted(cls, inputs: Inputs) -> bool:
        return bool(inputs.params["n_neighbors"])

    @classmethod
    def is_optional(cls, inputs: Inputs) -> bool:
        return inputs.given("n_neighbors") is None and inputs.given("neighbor_weight") is None

    @classmethod
    def fit(cls, inputs: Inputs, factors: FactorModel) -> Self:
        return cls._learned(inputs, int(inputs.given("n_neighbors") or _USUAL_NEIGHBORS))

    @classmethod
    def _learned(cls, inputs: Inputs, count: int) -> Self:
        matrix, settings = inputs.histories, inputs.settings
        spread = settings.given_threads, settings.n_partitions
        return cls(Links(learn_strengths(matrix, count_columns(matrix), count, *spread)), count)

    def after_trial(self, inputs: Inputs, factors: FactorModel, n_missed: int) -> Self:
        if n_missed > _SLIGHT_SHARE * inputs.pairs.matrix.nnz:
            return self.relearn(inputs, factors)
        return replace(self, links=Links(self.links.matrix, n_missed))

    def update(self, inputs: Inputs, factors: FactorModel, changed: np.ndarray) -> Self:
        if inputs.is_partial:
            return replace(self, links=Links(resized(self.links.matrix, (len(factors.items),) * 2)))
        links = self.links.aged(inputs.histories, changed, inputs.histories.nnz)
        return replace(self, links=links) if links else self.relearn(inputs, factors)

    def relearn(self, inputs: Inputs, factors: FactorModel) -> Self:
        return self._learned(inputs, self.n_neighbors)

    def parts(self, factors: FactorModel) -> dict[str, Part]:
        return {"neighbours": Linked(self.links)}

    def select(self, users: np.ndarray, items: np.ndarray) -> Self:
        return replace(self, links=self.links.select(items))

    @classmethod
    def unpack(cls, stored: Reader, factors: FactorModel) -> Self:
        links = Links.read(stored.within("links"), len(factors.items))
        return cls(links, int(stored.array("n_neighbors", np.int64, low=1)))
