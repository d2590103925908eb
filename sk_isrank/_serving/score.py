"""The score: taste plus a weighted sum of parts, for whole lists and for single pairs."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._kernels.arrays import bias_of
from .._kernels.ranking import pair_products
from .._kernels.sparse import with_values
from .._terms.parts import Bias, Candidates, Latest, Linked, Own, Part, Query, Recency, Users
from .batch import Batch, Served, WeightedLinks, pair_bonuses
from .derived import Derived
from .encoder import SequenceEncoder
from .index import Index

# The product of a user's factors with an item's, which includes the item's bias.
TASTE = "taste"
Weights = Mapping[str, float]


def _merge_links(weighted: list[tuple[float, Linked]]) -> WeightedLinks:
    """Return parts that differ only in their scales as one, whose links are then read once."""
    (weight, first), scales = weighted[0], None
    if len(weighted) > 1 or first.scales is not None:
        ones = np.ones(first.links.matrix.shape[0], np.float32)
        each = (w * (ones if part.scales is None else part.scales) for w, part in weighted)
        weight, scales = 1.0, np.asarray(sum(each), np.float32)
    return WeightedLinks(first.links, weight, scales, first.is_rooted, first.shares is not None)


class Queries(NamedTuple):
    """The users' side of a score."""

    vectors: np.ndarray
    rows: np.ndarray  # Each user's row of the vectors.
    sources: tuple[csr_array, ...]  # The histories from which each of the score's links starts.
    shares: dict[Recency, np.ndarray]  # For each entry of the users' histories.


class Score:
    """Weighted parts, added up by their form."""

    def __init__(self, parts: Mapping[str, Part], weights: Weights, factors: np.ndarray) -> None:
        self.factors = factors
        self.derived = Derived(factors)
        self.has_taste = TASTE in weights
        used = [(w, parts[name]) for name, w in weights.items() if w and name != TASTE]
        biases = [weight * part.values for weight, part in used if isinstance(part, Bias)]
        self.shifts = np.asarray(sum(biases), np.float64) if biases else None
        self.queries = [(weight, part) for weight, part in used if isinstance(part, Query)]
        self.latest = [(weight, part) for weight, part in used if isinstance(part, Latest)]
        self.own = [(weight, part) for weight, part in used if isinstance(part, Own)]
        alike: dict[tuple, list[tuple[float, Linked]]] = {}
        for weight, part in used:
            if isinstance(part, Linked):
                alike.setdefault(part[:3], []).append((weight, part))
        self.links = tuple(map(_merge_links, alike.values()))
        self._link_shares = [shares for _, shares, _ in alike]
        self._recencies = [each for each in self._link_shares if isinstance(each, Recency)]
        # Parts' own item vectors stand left of the factors, so that a ranking stays one product.
        blocks = [part.vectors for _, part in self.latest if part.vectors is not None]
        self.extra_vectors = None
        if blocks:
            side_by_side = blocks[0] if len(blocks) == 1 else np.hstack(blocks)
            self.extra_vectors = side_by_side.astype(factors.dtype, copy=False)

    @cached_property
    def ranked_biases(self) -> tuple[np.ndarray, np.ndarray]:
        """The shifts in the factors' dtype, and the items in their order, highest first."""
        biases = np.asarray(self.shifts, self.factors.dtype)
        return biases, np.argsort(-biases, kind="stable")

    def served(self, index: Index | None = None) -> Served:
        """Return the items' side of a ranking."""

        def prepare() -> Served:
            shifts = self.shifts
            if not self.has_taste:  # The kernels add the shifts to the bias, a part of taste.
                shifts = (0 if shifts is None else shifts) - bias_of(self.factors)
            return Served(self.factors, shifts, self.links, self.extra_vectors, index)

        return self.derived.get(index, prepare)

    def _make_encoder(self) -> SequenceEncoder:
        return SequenceEncoder(self.latest, self._recencies, self.factors)

    def queries_of(self, users: Users) -> Queries:
        """Return the users' side of a ranking."""
        vectors, rows, shares = users.vectors, users.rows, {}
        if self.latest or self._recencies:
            encoder = self.derived.get("encoder", self._make_encoder)
            vectors, each_mean = encoder.encode(users.events, users.num_threads)
            vectors = vectors.astype(self.factors.dtype, copy=False)
            shares = dict(zip(encoder.recencies, each_mean, strict=True))
        elif self.queries or not self.has_taste:
            vectors = np.zeros((len(rows), self.factors.shape[1]), self.factors.dtype)
        if vectors is not users.vectors:
            by_factors = vectors[:, -self.factors.shape[1] :]
            if self.has_taste:
                by_factors += users.vectors.take(rows, axis=0)
            for weight, part in self.queries:
                by_factors += weight * part.vectors(users)
            rows = np.arange(len(rows))
        sources = []
        for each in self._link_shares:
            if isinstance(each, Recency):
                sources.append(with_values(users.owned, shares[each]))
            else:
                sources.append(users.once(each) if each else users.histories)
        return Queries(vectors, rows, tuple(sources), shares)

    def own_values(self, users: Users) -> np.ndarray:
        """Return what is added to each item that its user has touched."""
        liked = (w * part.values(users.liking) for w, part in self.own if not part.of_any_kind)
        others = (w * part.values(users) for w, part in self.own if part.of_any_kind)
        values = sum(others, np.zeros(users.events.touched.nnz))
        values[users.events.liked_places] += sum(liked)
        return values.astype(np.float32)

    def batch(self, users: Users, n: int, only_own: bool = False) -> Batch:
        """Return the lists to rank, without any filter."""
        vectors, rows, sources, _ = self.queries_of(users)
        if not self.has_taste:
            bias_of(vectors)[:] = 1
        direct = None
        if only_own:
            values = self.own_values(users)[users.events.liked_places]
            direct = with_values(users.liking.owned, values)
        elif self.own:
            direct = with_values(users.events.touched, self.own_values(users))
        return Batch(vectors, rows, n, histories=sources, direct=direct, only_direct=only_own)

    def of(self, candidates: Candidates) -> np.ndarray:
        """Return the score of each candidate."""
        users, owners, items = candidates.users, candidates.owners, candidates.items
        threads = users.num_threads
        vectors, rows, each_sources, _ = self.queries_of(users)
        if self.has_taste or self.queries or self.latest:
            rows = np.maximum(rows, 0)[owners]
            shifts = self.shifts if self.has_taste else None
            extra = self.extra_vectors
            scores = pair_products(vectors, rows, self.factors, items, threads, shifts, extra)
        else:
            scores = np.zeros(len(items), self.factors.dtype)
        if self.shifts is not None and not self.has_taste:
            scores += self.shifts[items]
        for links, sources in zip(self.links, each_sources, strict=True):
            scores += pair_bonuses(links, sources, owners, items, threads)
        if self.own:
            places, entries = candidates.own
            scores[places] += self.own_values(users)[entries]
        return scores
