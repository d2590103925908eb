"""Companions: what shares a basket or a visit with a user's latest items, in either order."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from .._data.stored import Reader
from .._pris.factors import FactorModel
from .baskets import Baskets, cosine_scales, scale_rows
from .links import Links
from .term import RECENCY, Inputs, Linked, Part, Rule, Term


@dataclass(frozen=True, eq=False)
class Companions(Term):
    """The cosines of two items' baskets, for live lists."""

    links: Links

    name: ClassVar = "companions"
    title: ClassVar = "companions"
    rules: ClassVar = {"companions": Rule(1.0, 3.0, "companions", is_live=True)}
    needs_order: ClassVar = True

    @classmethod
    def is_wanted(cls, inputs: Inputs) -> bool:
        return inputs.is_sequential

    @classmethod
    def fit(cls, inputs: Inputs, factors: FactorModel) -> Self:
        baskets = Baskets.of(inputs.pairs).as_company()
        scales = cosine_scales(baskets.contents.T @ baskets.own_weights)
        links = baskets.shared(scales, inputs.settings.num_threads)
        return cls(Links(scale_rows(links, scales)))

    @classmethod
    def least_gain(cls, inputs: Inputs) -> float | None:
        return None if inputs.params["sequential"] is True else 0.0

    def update(self, inputs: Inputs, factors: FactorModel, changed: np.ndarray) -> Self:
        links = self.links.age(inputs.pairs.matrix, changed, inputs.pairs.matrix.nnz)
        return type(self)(links) if links else self.fit(inputs, factors)

    def parts(self, factors: FactorModel) -> dict[str, Part]:
        return {"companions": Linked(self.links, RECENCY, is_rooted=True)}

    def select(self, users: np.ndarray, items: np.ndarray) -> Self:
        return type(self)(self.links.select(items))

    @classmethod
    def unpack(cls, stored: Reader, factors: FactorModel) -> Self:
        return cls(Links.read(stored.within("links"), len(factors.items)))
