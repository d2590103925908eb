"""The score: taste plus a weighted sum of parts, for whole lists and for single pairs."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.sparse import csr_array

from .._data.pairs import Pairs
from .._data.timelines import for_each_timeline
from .._kernels.arrays import bias_of, frozen, padded
from .._kernels.caching import cached_attribute
from .._kernels.histories import QueryEncoder, Recencies, UserBlock, encode_histories
from .._kernels.ranking import pair_products
from .._kernels.sparse import entry_rows, locate, pad_to, with_values
from .._terms.term import Bias, Candidates, Given, Latest, Linked, Own, Part, Query, Recency, Users
from .batch import Batch, Served, WeightedLinks, pair_bonuses
from .derived import Derived
from .index import Index

# The kernel is compiled for each number of encoders, so fewer than this are padded with empty ones.
_USUAL_ENCODERS = 2
_NO_ROWS = frozen(np.empty((0, 0)), np.float32)
_NO_LAYERS = _NO_ROWS, _NO_ROWS, _NO_ROWS

# The product of a user's factors with an item's, which includes the item's bias.
TASTE = "taste"
Weights = Mapping[str, float]


def _as_tables(recencies: list[Recency]) -> Recencies:
    reach = max(len(each.by_age) for each in recencies)
    by_age = np.array([pad_to(np.array(each.by_age), reach) for each in recencies])
    scales = np.array([[each.scale] for each in recencies]) / by_age.cumsum(axis=1)
    return Recencies(by_age, scales, np.array([each.basket_power for each in recencies]))


class SequenceEncoder:
    """The parts of a score that read the order of a history, laid out for the kernel.

    A query has the columns of each part that brings its own vectors, and then those of the factors.
    """

    def __init__(
        self, parts: list[tuple[float, Latest]], others: list[Recency], factors: np.ndarray
    ) -> None:
        self.recencies = [recency for _, part in parts for recency in part.recencies]
        self.recencies += [recency for recency in others if recency not in self.recencies]
        self._tables = _as_tables(self.recencies)
        n_extra = sum(part.vectors.shape[1] for _, part in parts if part.vectors is not None)
        self._width = n_extra + factors.shape[1]
        encoders = []
        first = column = 0
        for weight, part in parts:
            vectors = frozen(factors if part.vectors is None else part.vectors, np.float32)
            means = first, first + len(part.recencies)
            layers = tuple(frozen(layer, np.float32) for layer in part.layers) or _NO_LAYERS
            given = means, cast(Any, layers), float(weight * part.scale)
            if part.vectors is None:
                encoders.append(QueryEncoder(vectors, vectors.shape[1] - 1, *given, n_extra))
            else:
                encoders.append(QueryEncoder(vectors, vectors.shape[1], *given, column))
                column += vectors.shape[1]
            first = means[1]
        empty = QueryEncoder(_NO_ROWS, 0, (0, 0), _NO_LAYERS, 0.0, 0)
        self._encoders = (*encoders, *[empty] * (_USUAL_ENCODERS - len(encoders)))
        self._counting = frozen(np.arange(4 * padded(self._width)), np.int32)

    def encode(self, pairs: Pairs, num_threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the users' queries, and the entries' shares with a row for each recency."""
        queries = np.zeros((pairs.matrix.shape[0], self._width), np.float32)
        shares = np.zeros((len(self.recencies), pairs.matrix.nnz), np.float32)

        def task(users: slice, block: UserBlock) -> None:
            space = np.empty((4, len(self._counting)), np.float32)
            prepared = self._tables, self._encoders, self._counting
            encode_histories(block, *prepared, space, shares, queries[users])

        for_each_timeline(task, pairs, num_threads)
        return queries, shares


def _merge_links(weighted: list[tuple[float, Linked]]) -> WeightedLinks:
    """Return parts that differ only in their scales as one, whose links are then read once."""
    (weight, first), scales = weighted[0], None
    if len(weighted) > 1 or first.scales is not None:
        ones = np.ones(first.links.matrix.shape[0], np.float32)
        each = (w * (ones if part.scales is None else part.scales) for w, part in weighted)
        weight = 1.0
        scales = np.asarray(sum(each), np.float32)
    return WeightedLinks(first.links, weight, scales, first.is_rooted, first.shares is not None)


def _has_vectors(part: Part) -> bool:
    return isinstance(part, Latest) and part.vectors is not None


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
        weighted = [(weight, parts[name]) for name, weight in weights.items() if name != TASTE]
        # Live lists share the night's exported vectors and index, so no weight takes a column away.
        used = [(w, part) for w, part in weighted if w or _has_vectors(part)]
        biases = [weight * part.values for weight, part in used if isinstance(part, Bias)]
        self.shifts = np.asarray(sum(biases), np.float64) if biases else None
        self.queries = [(weight, part) for weight, part in used if isinstance(part, Query)]
        self.latest = [(weight, part) for weight, part in used if isinstance(part, Latest)]
        self.given_weight = sum(weight for weight, part in used if isinstance(part, Given))
        alike: dict[tuple, list[tuple[float, Linked]]] = {}
        self.own: dict[tuple, np.ndarray] = {}  # The weights of each table's columns.
        for weight, part in used:
            if isinstance(part, Linked):
                alike.setdefault(part[:3], []).append((weight, part))
            elif isinstance(part, Own):
                key = part.table, part.of_any_kind
                self.own[key] = np.float32(weight) * part.weights + self.own.get(key, 0)
        self.links = tuple(map(_merge_links, alike.values()))
        self._link_shares = [shares for _, shares, _ in alike]
        self._recencies = [each for each in self._link_shares if isinstance(each, Recency)]
        # Parts' own item vectors stand left of the factors, so that a ranking stays one product.
        blocks = [part.vectors for _, part in self.latest if part.vectors is not None]
        self.extra_vectors = None
        if blocks:
            side_by_side = blocks[0] if len(blocks) == 1 else np.hstack(blocks)
            self.extra_vectors = side_by_side.astype(factors.dtype, copy=False)
        self.width = factors.shape[1] + sum(block.shape[1] for block in blocks)

    @cached_attribute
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
        """Return a value for each of the users' touched pairs."""
        values = np.zeros(users.events.touched.nnz, np.float32)
        for (table, of_any_kind), weights in self.own.items():
            places = slice(None) if of_any_kind else users.events.liked_places
            values[places] += np.einsum("ij,j->i", users.once(table), weights)
        return values

    def _given_values(self, users: Users, owners: np.ndarray, items: np.ndarray) -> np.ndarray:
        values = np.zeros(len(items), np.float32)
        if self.given_weight and users.boosts is not None:
            entries, is_given = locate(users.boosts, owners, items)
            values[is_given] = self.given_weight * users.boosts.data[entries[is_given]]
        return values

    def batch(self, users: Users, n: int, only_own: bool = False) -> Batch:
        """Return the lists to rank, without any filter."""
        vectors, rows, sources, _ = users.once(self.queries_of)
        if not self.has_taste:
            vectors = vectors.copy()
            bias_of(vectors)[:] = 1
        direct = None
        if only_own:
            values = self.own_values(users)[users.events.liked_places]
            owned = users.events.liked.matrix
            direct = with_values(
                owned, values + self._given_values(users, entry_rows(owned), owned.indices)
            )
        elif self.own:
            direct = with_values(users.events.touched, self.own_values(users))
        if self.given_weight and users.boosts is not None and not only_own:
            given = with_values(users.boosts, (self.given_weight * users.boosts.data).astype("f4"))
            direct = given if direct is None else direct + given
        return Batch(vectors, rows, n, histories=sources, direct=direct, only_direct=only_own)

    def of(self, candidates: Candidates) -> np.ndarray:
        users, owners, items = candidates.users, candidates.owners, candidates.items
        threads = users.num_threads
        vectors, rows, each_sources, _ = users.once(self.queries_of)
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
        if self.given_weight:
            scores += self._given_values(users, owners, items)
        return scores
