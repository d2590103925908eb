"""Neighbours: links from each item to those that its users also have."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._factor_model import FactorModel
from .._files.arrays import Reader
from .._links.links import Links
from .._links.regression import PENALTY, learn_strengths
from .._scoring.parts import Linked, Part
from .._scoring.term import Inputs, Rule, Term
from .._sparse import count_columns, ranks_in_rows, resized, select_entries

_WEIGHTS = (0.0, 0.5, 1.0, 1.7, 2.8, 4.5, 7.0, 11.0, 18.0)
# The default helped on every set that was tried.
_RULE = Rule(1.5, 1.5, "neighbours", _WEIGHTS, parameter="neighbor_weight")
# A trial's links also serve the model if they missed no more than this share of the pairs.
_SLIGHT_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class Neighbors(Term):
    """The sum of the links from a history, which a sparse regression has learned."""

    links: Links
    n_neighbors: int

    name: ClassVar = "neighbors"
    rules: ClassVar = {"neighbours": _RULE}
    needs_table: ClassVar = False

    @classmethod
    def is_wanted(cls, inputs: Inputs) -> bool:
        return bool(inputs.params["n_neighbors"])

    @classmethod
    def fit(cls, inputs: Inputs, factors: FactorModel) -> Self:
        matrix, count, settings = inputs.histories, inputs.params["n_neighbors"], inputs.settings
        spread = settings.given_threads, settings.n_partitions
        return cls(Links(learn_strengths(matrix, count_columns(matrix), count, *spread)), count)

    @classmethod
    def fit_with_trial(
        cls, inputs: Inputs, factors: FactorModel, earlier: Inputs, trial: FactorModel
    ) -> tuple[Self, Self]:
        term, missed = cls.fit(earlier, trial), inputs.pairs.matrix.nnz - earlier.pairs.matrix.nnz
        if missed > _SLIGHT_SHARE * inputs.pairs.matrix.nnz:
            return cls.fit(inputs, factors), term
        return replace(term, links=Links(term.links.matrix, missed)), term

    def update(self, inputs: Inputs, factors: FactorModel, changed: np.ndarray) -> Self:
        if inputs.is_partial:
            return replace(self, links=Links(self._mixed_with_new(inputs, factors.counts)))
        links = self.links.aged(inputs.histories, changed, inputs.histories.nnz)
        return replace(self, links=links) if links else self.fit(inputs, factors)

    def _mixed_with_new(self, inputs: Inputs, counts: np.ndarray) -> csr_array:
        """The old links out of an item speak for its absent users, and new ones for the rest."""
        matrix, most = inputs.histories, self.n_neighbors
        old, present = resized(self.links.matrix, (len(counts),) * 2), count_columns(matrix)
        new = learn_strengths(matrix, counts, most, inputs.settings.num_threads)
        old_shares = 1 - present / np.maximum(counts, 1)
        new_shares = (present + PENALTY) / (counts + PENALTY)
        mixed = sparse.diags_array(old_shares) @ old + sparse.diags_array(new_shares) @ new
        mixed = csr_array(mixed, dtype=np.float32).sorted_indices()
        is_kept, is_long = mixed.data > 0, np.diff(mixed.indptr) > most
        ranks = ranks_in_rows(long_rows := mixed[is_long], -long_rows.data)
        is_kept[np.repeat(is_long, np.diff(mixed.indptr))] &= ranks < most
        return select_entries(mixed, is_kept)

    def parts(self, factors: FactorModel) -> dict[str, Part]:
        return {"neighbours": Linked(self.links)}

    def select(self, users: np.ndarray, items: np.ndarray) -> Self:
        return replace(self, links=self.links.select(items))

    @classmethod
    def unpack(cls, stored: Reader, factors: FactorModel) -> Self:
        links = Links.read(stored.within("links"), len(factors.items))
        return cls(links, int(stored.array("n_neighbors", np.int64, low=1)))
