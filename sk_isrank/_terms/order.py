"""Order: what is like a user's latest items, and what tends to follow them."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import csr_array

from .._data.pairs import Pairs
from .._data.stored import Reader
from .._kernels.sparse import with_values
from .._pris.factors import FactorModel
from .baskets import Baskets
from .links import Links
from .term import RECENCY, Bias, Candidates, Inputs, Latest, Linked, Part, Rule, Term


def lateness_of(pairs: Pairs, times: np.ndarray | None = None) -> np.ndarray:
    """Return how late each item comes in its users' histories, from -1/2 to 1/2.

    Where times are only positions, this is what tells a recent item from an old one. ``times``
    has one for each entry, by default its latest.
    """
    times = pairs.latest if times is None else times
    lengths = np.diff(pairs.matrix.indptr)
    starts, lengths = pairs.matrix.indptr[:-1][lengths > 0], lengths[lengths > 0]
    firsts, lasts = (end.reduceat(times, starts) for end in (np.minimum, np.maximum))
    places = times - np.repeat(firsts / 2 + lasts / 2, lengths)
    del times
    places /= np.repeat(np.where(lasts > firsts, lasts - firsts, 1), lengths)
    return pairs.item_means(places, 0.0)


def _latest_reasons(candidates: Candidates, each_mean: list[csr_array]) -> csr_array:
    shares = each_mean[0][candidates.owners]
    return with_values(shares, shares.data * candidates.likeness(shares))


@dataclass(frozen=True, eq=False)
class Order(Term):
    """The parts that ``sequential`` adds."""

    successors: Links
    lateness: np.ndarray

    name: ClassVar = "order"
    title: ClassVar = "order"
    rules: ClassVar = {
        "latest": Rule(0.3, 0.3, "latest"),
        "successors": Rule(3.0, 2.0, "successors", grid=(0.0, 1.0, 2.0, 4.0, 8.0)),
        "lateness": Rule(0.3, 0.6, "trend"),
    }
    needs_order: ClassVar = True

    @classmethod
    def is_wanted(cls, inputs: Inputs) -> bool:
        return inputs.is_sequential

    @classmethod
    def least_gain(cls, inputs: Inputs) -> float | None:
        return None if inputs.params["sequential"] is True else 0.0

    @classmethod
    def fit(cls, inputs: Inputs, factors: FactorModel) -> Self:
        pairs, threads = inputs.pairs, inputs.settings.num_threads
        successors = Links(Baskets.of(pairs).successors(threads))
        return cls(successors, lateness_of(pairs))

    def update(self, inputs: Inputs, factors: FactorModel, changed: np.ndarray) -> Self:
        links = self.successors.age(inputs.pairs.matrix, changed, inputs.pairs.matrix.nnz)
        return type(self)(links, lateness_of(inputs.pairs)) if links else self.fit(inputs, factors)

    def parts(self, factors: FactorModel) -> dict[str, Part]:
        return {
            "latest": Latest((RECENCY,), _latest_reasons),
            "successors": Linked(self.successors, RECENCY, is_rooted=True),
            "lateness": Bias(self.lateness),
        }

    def select(self, users: np.ndarray, items: np.ndarray) -> Self:
        return type(self)(self.successors.select(items), self.lateness[items])

    @classmethod
    def unpack(cls, stored: Reader, factors: FactorModel) -> Self:
        lateness = stored.array("lateness", float, len(factors.items), low=-1, high=1)
        return cls(Links.read(stored.within("successors"), len(lateness)), lateness)
