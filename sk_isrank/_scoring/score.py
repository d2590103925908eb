"""The score: taste plus a weighted sum of parts, for whole lists and for single pairs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from .._kernels.layout import bias_of
from .._ranking.batch import Batch, Served, WeightedLinks
from .._ranking.bonus import pair_bonuses, pair_products
from .._sparse import with_values
from .parts import Bias, Candidates, Linked, Own, Part, Query, Users

# The product of a user's factors with an item's, which includes the item's bias.
TASTE = "taste"
Weights = Mapping[str, float]


def wide_parts(parts: Mapping[str, Part]) -> dict[str, Query]:
    """Return the parts with item vectors of their own, which stand left of the factors in a ranking."""
    return {n: part for n, part in parts.items() if isinstance(part, Query) and part.items is not None}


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
        self._on_factors = [(weight, part) for weight, part in self.queries if part.items is None]
        self.is_wide = len(self._on_factors) < len(self.queries)
        self._columns = [(weights.get(name, 0), part) for name, part in wide_parts(parts).items()]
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
        """Return vectors to multiply the item factors by, and each user's row of them."""
        if self.has_taste and not self._on_factors:
            return users.vectors, users.rows
        shape, dtype = (len(users.rows), users.vectors.shape[1]), users.factors.items.dtype
        vectors = users.vectors[users.rows] if self.has_taste else np.zeros(shape, dtype)
        for weight, part in self._on_factors:
            vectors += weight * part.vectors(users)
        return vectors, np.arange(len(vectors))

    def own_values(self, users: Users) -> np.ndarray:
        """Return what is added to each item that its user has had."""
        values = (weight * part.values(users) for weight, part in self.own)
        return sum(values, np.zeros(users.owned.nnz)).astype(np.float32)

    def served(self, items: np.ndarray) -> Served:
        """Return the items' side of a ranking, for item factors that are wide if the score is."""
        if self.has_taste:
            return Served(items, self.shifts, self.links)
        # The kernels add the shifts to the bias, which is a part of taste.
        shifts = -bias_of(items) if self.shifts is None else self.shifts - bias_of(items)
        return Served(items, shifts, self.links)

    def batch(self, users: Users, n: int, only_own: bool = False) -> Batch:
        """Return the users' side of a ranking."""
        vectors, rows = self.vectors(users)
        if self.is_wide:
            columns = [weight * part.vectors(users) for weight, part in self._columns]
            vectors, rows = np.hstack([*columns, vectors[rows]]), np.arange(len(rows))
        batch = Batch(vectors, rows, n, histories=self.sources(users))
        if not self.has_taste:
            bias_of(batch.queries)[:] = 1
        if self.own or only_own:
            direct = with_values(users.owned, self.own_values(users))
            return replace(batch, direct=direct, only_direct=only_own)
        return batch

    def of(self, candidates: Candidates) -> np.ndarray:
        """Return the score of each candidate."""
        users, owners, items = candidates.users, candidates.owners, candidates.items
        factors, threads = users.factors.items, users.num_threads
        if self.has_taste or self._on_factors:
            vectors, rows = self.vectors(users)
            rows, shifts = np.maximum(rows, 0)[owners], self.shifts if self.has_taste else None
            scores = pair_products(vectors, rows, factors, items, threads, shifts)
        else:
            scores = np.zeros(len(items), factors.dtype)
        if self.shifts is not None and not self.has_taste:
            scores += self.shifts[items]
        for weight, part in self.queries:
            if part.items is not None:
                scores += pair_products(weight * part.vectors(users), owners, part.items, items, threads)
        for links, sources in zip(self.links, self.sources(users), strict=True):
            scores += pair_bonuses(links, sources, owners, items, threads)
        if self.own:
            places, entries = candidates.own
            scores[places] += self.own_values(users)[entries]
        return scores
