"""Companions: what shares a basket or a visit with a user's latest items, in either order."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._data.checks import check_links
from .._data.pairs import Pairs
from .._data.stored import Reader
from .._data.timelines import Sequences
from .._kernels.arrays import as_interactions
from .._kernels.sparse import entry_rows, select_entries, with_values
from .._pris.factors import FactorModel
from .links import Links, nearest
from .term import RECENCY, Inputs, Linked, Part, Rule, Term

_N_COMPANIONS = 100
# A user's basket that is k steps away counts this much over k, up to this many steps.
_NEARBY, _STEPS = 0.3, 5
# This many of an item's baskets stand for all of them. One with more items says nothing.
_AMPLE_BASKETS, _LARGEST_BASKET = 3000, 1000
# Added to an item's count, so that one chance meeting of two rare items is not a strong link.
_SHRINKAGE = 5.0


def baskets_of(pairs: Pairs) -> tuple[csr_array, csr_array]:
    """Return the baskets' items, and how much each basket counts as company for each other."""
    if pairs.has_times:
        contents, n_baskets = Sequences.of(pairs)
    else:
        contents = with_values(pairs.matrix, np.ones(pairs.matrix.nnz, np.float32))
        n_baskets = np.ones(contents.shape[0], np.int64)
    sizes = np.diff(contents.indptr)
    users = np.arange(len(n_baskets)).repeat(n_baskets)
    contents = select_entries(contents, (sizes <= _LARGEST_BASKET).repeat(sizes))
    # A large basket makes many pairs, each of which says little.
    roots = np.maximum(sizes, 1) ** -0.5
    weights = roots if pairs.user_weights is None else roots * pairs.user_weights[users]
    steps = range(1, min(_STEPS + 1, len(sizes)))
    near = [_NEARBY / k * weights[k:] * roots[:-k] * (users[k:] == users[:-k]) for k in steps]
    offsets = [0, *steps, *(-step for step in steps)]
    return contents, sparse.diags_array([weights, *near, *near], offsets=offsets).tocsr()


def shared_baskets(
    contents: csr_array, company: csr_array, scales: np.ndarray, num_threads: int
) -> csr_array:
    """Return each item's highest counts with others, where the others' scales multiply them."""
    check_links(len(scales), _N_COMPANIONS)
    holders = contents.T.tocsr()
    strides = -(-np.diff(holders.indptr) // _AMPLE_BASKETS)[entry_rows(holders)]
    holders = with_values(holders, strides.astype(np.float32))
    holders = select_entries(holders, np.arange(holders.nnz) % strides == 0)
    audiences = (holders @ company.astype(np.float32)).sorted_indices()
    rows = as_interactions(contents, contents.data)
    return nearest(audiences, rows, scales, _N_COMPANIONS, num_threads)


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
        contents, company = baskets_of(inputs.pairs)
        scales = (contents.T @ company.diagonal() + _SHRINKAGE) ** -0.5
        links = shared_baskets(contents, company, scales, inputs.settings.num_threads)
        links.data *= scales.repeat(np.diff(links.indptr))
        return cls(Links(links))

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
