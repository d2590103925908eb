"""A page that starts from an item, as a score whose user is that item, with itself as history."""

from collections.abc import Mapping

import numpy as np

from .._data.pairs import Pairs
from .._kernels.arrays import bias_of, is_trained, vectors_of
from .._kernels.sparse import make_csr, offsets
from .._pris.factors import FactorModel
from .._terms.parts import Own, Part, Query, Users
from .._terms.term import ANYTHING, ONLY_NEW, Rule
from .derived import Derived
from .filters import NO_FILTERS, Filters
from .predictor import Predictor, Request
from .score import TASTE

# More than any score, so that it puts an item first in its own list.
_LEAD = 1e6
_COSINE, _ITSELF = "cosine", "itself"


def directions_of(factors: np.ndarray) -> np.ndarray:
    """Return rows whose vectors have length 1, without a bias. An untrained item's is 0."""
    vectors = vectors_of(factors)
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    directions = factors * (is_trained(factors) / np.maximum(lengths, 1e-30))[:, None]
    bias_of(directions)[:] = 0
    return np.asarray(directions)


def _direction_of_each(users: Users) -> np.ndarray:
    return np.asarray(users.vectors[users.rows] * (users.rows >= 0)[:, None])


def page_request(
    items: np.ndarray,
    n_items: int,
    num_threads: int,
    n: int = 0,
    filters: Filters = NO_FILTERS,
    include_self: bool = False,
) -> Request:
    """Ask for some items' lists. Item -1 gets those with the highest biases."""
    known = items[items >= 0]
    shape = len(items), n_items
    own = Pairs(make_csr(np.ones(len(known), np.float32), known, offsets(items >= 0), shape))
    list_type = ANYTHING if include_self else ONLY_NEW
    return Request(items, own, None, list_type, n, filters, num_threads=num_threads)


class ItemPage:
    """A weighted cosine of two items' factors, plus parts that are named as they are shown."""

    def __init__(
        self, factors: np.ndarray, cosine_weight: float, parts: Mapping[str, Part]
    ) -> None:
        self._factors = factors
        self._cosine_weight = cosine_weight
        self._parts = parts
        self._derived = Derived(factors)

    def _make_predictor(self) -> Predictor:
        parts: dict[str, Part] = {_COSINE: Query(_direction_of_each)}
        rules = {_COSINE: Rule(self._cosine_weight, 0, TASTE)}
        for term, part in self._parts.items():
            parts[f"{term} of the page"] = part  # The name of a user's part has a meaning.
            rules[f"{term} of the page"] = Rule(1.0, 0, term)
        weights = {name: rule.default for name, rule in rules.items()}
        parts[_ITSELF] = Own(lambda users: np.ones(users.owned.nnz))
        directions = directions_of(self._factors)
        table = {ONLY_NEW: weights, ANYTHING: weights | {_ITSELF: _LEAD}}
        return Predictor(FactorModel(directions, directions), parts, rules, table)

    @property
    def predictor(self) -> Predictor:
        """What serves the page."""
        return self._derived.get("predictor", self._make_predictor)

    @property
    def untrained(self) -> np.ndarray:
        """The items that have no vector."""
        return self._derived.get("untrained", lambda: np.flatnonzero(~is_trained(self._factors)))
