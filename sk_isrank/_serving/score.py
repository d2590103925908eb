"""The score: taste plus a weighted sum of parts, for whole lists and for single pairs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.sparse import csr_array

from .._kernels.arrays import bias_of
from .._kernels.ranking import pair_products
from .._kernels.sparse import with_values
from .._terms.parts import Bias, Candidates, Linked, Own, Part, Query, Users
from .batch import Batch, Served, WeightedLinks, pair_bonuses
from .index import Index

# The product of a user's factors with an item's, which includes the item's bias.
TASTE = "taste"
Weights = Mapping[str, float]


def _merged(weighted: list[tuple[float, Linked]]) -> WeightedLinks:
    """Return parts that differ only in their scales as one, whose links are then read once."""
    (weight, first), scales = weighted[0], None
    if len(weighted) > 1 or first.scales is not None:
        ones = np.ones(first.links.matrix.shape[0], np.float32)
        each = (w * (ones if part.scales is None else part.scales) for w, part in weighted)
        weight, scales = 1.0, np.asarray(sum(each), np.float32)
    return WeightedLinks(first.links, weight, scales, first.is_rooted, first.shares is not None)


class Score:
    """Weighted parts, added up by their form. It holds nothing that is derived from the factors."""

    def __init__(self, parts: Mapping[str, Part], weights: Weights) -> None:
        self.has_taste = TASTE in weights
        used = [(w, parts[name]) for name, w in weights.items() if w and name != TASTE]
        biases = [weight * part.values for weight, part in used if isinstance(part, Bias)]
        self.shifts = np.asarray(sum(biases), np.float64) if biases else None
        self.queries = [(weight, part) for weight, part in used if isinstance(part, Query)]
        blocks = [part.items for _, part in self.queries if part.items is not None]
        # Parts' own item vectors stand left of the factors, so that a ranking stays one product.
        self.leading = reduce(lambda *two: np.hstack(two), blocks) if blocks else None
        self.own = [(weight, part) for weight, part in used if isinstance(part, Own)]
        alike: dict[tuple, list[tuple[float, Linked]]] = {}
        for weight, part in used:
            if isinstance(part, Linked):
                alike.setdefault(part[:3], []).append((weight, part))
        self.links = tuple(map(_merged, alike.values()))
        self._shares = [shares for _, shares, _ in alike]
        self._ranked: tuple[np.ndarray, np.ndarray] | None = None

    def ranked_biases(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """Return the shifts in the model's dtype, and the items in their order, highest first."""
        if self._ranked is None:
            biases = np.asarray(self.shifts, dtype)
            self._ranked = biases, np.argsort(-biases, kind="stable")
        return self._ranked

    def sources(self, users: Users) -> tuple[csr_array, ...]:
        """Return the histories from which each of the links starts."""
        return tuple(users.once(shares) if shares else users.histories for shares in self._shares)

    def vectors(self, users: Users) -> tuple[np.ndarray, np.ndarray]:
        """Return vectors to multiply the items' rows by, and each user's row of them."""
        if self.has_taste and not self.queries:
            return users.vectors, users.rows
        shape, dtype = (len(users.rows), users.vectors.shape[1]), users.factors.items.dtype
        vectors = users.vectors[users.rows] if self.has_taste else np.zeros(shape, dtype)
        leading = []
        for weight, part in self.queries:
            if part.items is None:
                vectors += weight * part.vectors(users)
            else:
                leading.append(weight * part.vectors(users))
        return np.hstack([*leading, vectors]), np.arange(len(vectors))

    def own_values(self, users: Users) -> np.ndarray:
        """Return what is added to each item that its user has touched."""
        liked = (w * part.values(users.liking) for w, part in self.own if not part.of_any_kind)
        others = (w * part.values(users) for w, part in self.own if part.of_any_kind)
        values = sum(others, np.zeros(users.events.touched.nnz))
        values[users.events.liked_places] += sum(liked)
        return values.astype(np.float32)

    def served(self, items: np.ndarray, index: Index | None = None) -> Served:
        """Return the items' side of a ranking, for some item factors."""
        if self.has_taste:
            return Served(items, self.shifts, self.links, self.leading, index)
        # The kernels add the shifts to the bias, which is a part of taste.
        shifts = -bias_of(items) if self.shifts is None else self.shifts - bias_of(items)
        return Served(items, shifts, self.links, self.leading)

    def batch(self, users: Users, n: int, only_own: bool = False) -> Batch:
        """Return the users' side of a ranking."""
        batch = Batch(*self.vectors(users), n, histories=self.sources(users))
        if not self.has_taste:
            bias_of(batch.queries)[:] = 1
        if only_own:
            values = self.own_values(users)[users.events.liked_places]
            return replace(batch, direct=with_values(users.liking.owned, values), only_direct=True)
        if self.own:
            return replace(batch, direct=with_values(users.events.touched, self.own_values(users)))
        return batch

    def of(self, candidates: Candidates) -> np.ndarray:
        """Return the score of each candidate."""
        users, owners, items = candidates.users, candidates.owners, candidates.items
        factors, threads = users.factors.items, users.num_threads
        if self.has_taste or self.queries:
            vectors, rows = self.vectors(users)
            rows, shifts = np.maximum(rows, 0)[owners], self.shifts if self.has_taste else None
            scores = pair_products(vectors, rows, factors, items, threads, shifts, self.leading)
        else:
            scores = np.zeros(len(items), factors.dtype)
        if self.shifts is not None and not self.has_taste:
            scores += self.shifts[items]
        for links, sources in zip(self.links, self.sources(users), strict=True):
            scores += pair_bonuses(links, sources, owners, items, threads)
        if self.own:
            places, entries = candidates.own
            scores[places] += self.own_values(users)[entries]
        return scores
