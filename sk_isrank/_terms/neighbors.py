"""Neighbours: links from each item to those that its users also have.

The strengths into an item are a non-negative ridge regression of its users on those of the items
that link to it. So two near copies in a history share the credit, where a similarity would count
it twice. ``docs/method.rst`` has the formulas.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._data.checks import check_links
from .._data.stored import Reader
from .._kernels import neighbors
from .._kernels.arrays import Interactions, as_interactions, frozen
from .._kernels.sparse import blocks, count_columns, make_csr, resize, totals_by, with_values
from .._kernels.threads import count_threads, for_each_block, in_parallel
from .._pris.factors import FactorModel
from .._pris.workers import Workers
from .links import Links, nearest, typical_count
from .term import Inputs, Linked, Part, Rule, Term

PENALTY = 30.0
# Two sweeps, whose steps have these powers, rank as well as solving the regression.
_POWERS = (1.0, 1.5)
# A target's number of users, to this power, divides both its nearness and its strengths.
_DISCOUNT = 0.15
_LENGTH_DISCOUNT = 0.4
_LINKS_PER_CALL = 2**26
# Every shard reads every history, so more of them would add more work than they share.
_MOST_SHARDS = 8

_USUAL_NEIGHBORS = 100
_WEIGHTS = (0.0, 0.5, 1.0, 1.7, 2.8, 4.5, 7.0, 11.0, 18.0)

_RULE = Rule(1.5, 1.5, "neighbours", _WEIGHTS, parameter="neighbor_weight")
# A trial's links also serve the model if they missed no more than this share of the pairs.
_SLIGHT_SHARE = 0.02


def _user_weights(matrix: csr_array) -> np.ndarray:
    """Return weights with a mean of 1 over the entries. Two items of a long history say less."""
    lengths = np.diff(matrix.indptr)
    weights = np.maximum(lengths, 1) ** -_LENGTH_DISCOUNT
    return weights * (matrix.nnz / (weights * lengths).sum())


def _ranges(work: np.ndarray, count: int) -> list[tuple[int, int]]:
    """Return at most ``count`` ranges of the items, none empty, with about the same work."""
    totals = np.cumsum(work)
    cuts = np.searchsorted(totals, np.linspace(0, totals[-1], count + 1)[1:-1])
    return list(pairwise(np.unique([0, *cuts, len(work)]).tolist()))


def _count_shared(
    data: Interactions, scales: np.ndarray, count: int, items: tuple[int, int], num_threads: int
) -> csr_array:
    """Return the weight of the users that each item of a range shares with each neighbour."""
    shape, is_all = (len(data.weights), len(scales)), items == (0, len(scales))
    matrix = make_csr(np.ones(len(data.indices), bool), data.indices, data.indptr, shape)
    users = (matrix if is_all else matrix[:, slice(*items)]).T.tocsr()
    del matrix

    def audiences(some: slice) -> csr_array:
        block = users[some]
        return with_values(block, data.weights[block.indices])

    rows = data._replace(weights=data.weights[:0])
    found = nearest(audiences, rows, scales, count, num_threads, np.arange(*items))
    found.data /= scales[found.indices]
    return found


class _Shard:
    """The links into a range of items. Their regressions need no other link."""

    def __init__(self, shared: csr_array, totals: np.ndarray) -> None:
        self.shared, self.sums = shared.data, np.zeros(shared.nnz, np.float32)
        self.values = np.zeros(shared.shape[1], np.float32)
        # The square of each link's strength on its own is near to the solution.
        alone = self.shared / np.repeat(totals + np.float32(PENALTY), np.diff(shared.indptr))
        self.links = with_values(shared, np.square(alone, out=alone))

    def add_sums(self, data: Interactions, start: int, stop: int) -> None:
        links = as_interactions(self.links, self.links.data)
        neighbors.add_link_sums(data, start, stop, links, self.values, self.sums)

    def step(self, power: float) -> None:
        """Take one non-negative SLIM step, and clear the sums."""
        for block in blocks(len(self.sums)):
            strengths, sums = self.links.data[block], self.sums[block]
            ratios = self.shared[block] / np.maximum(sums + np.float32(PENALTY) * strengths, 1e-30)
            strengths *= ratios**power
            sums.fill(0)


def _shard_ranges(shared: csr_array, totals: np.ndarray, count: int) -> list[tuple[int, int]]:
    """Return ranges of the items, such that the links into each take about the same work."""
    work = totals_by(shared.indices, np.repeat(totals, np.diff(shared.indptr)), shared.shape[1])
    return _ranges(work, count)


def _regress(
    parts: list[csr_array], data: Interactions, totals: np.ndarray, num_threads: int
) -> list[np.ndarray]:
    """Return the strengths of each part's links. A sum runs over the users in order."""
    data = Interactions(*(frozen(array, array.dtype) for array in data))
    shards = [_Shard(part, totals) for part in parts]
    longest = max(int(np.diff(part.indptr).max(initial=1)) for part in parts)
    cuts = np.searchsorted(data.indptr, np.arange(0, len(data.indices), _LINKS_PER_CALL / longest))
    cuts = np.unique([*cuts, len(data.weights)]).tolist()

    def for_each(method: Callable[..., None], *arguments: object) -> None:
        for_each_block(lambda n: method(shards[n.start], *arguments), len(shards), 1, num_threads)

    for power in _POWERS:
        for start, stop in pairwise(cuts):
            for_each(_Shard.add_sums, data, start, stop)
        for_each(_Shard.step, power)
    return [shard.links.data for shard in shards]


def learn_strengths(
    matrix: csr_array, item_counts: np.ndarray, n_neighbors: int, num_threads: int, n_jobs: int = 1
) -> csr_array:
    """Return the links of a canonical matrix, with at most ``n_neighbors`` out of each item.

    Up to ``n_jobs`` workers each take a range of the items, and each needs every history.
    """
    n_items = matrix.shape[1]
    check_links(n_items, n_neighbors)
    if np.diff(matrix.indptr).max(initial=0) < 2:
        return csr_array((n_items, n_items), dtype=np.float32)
    data = as_interactions(matrix, _user_weights(matrix))
    counts = np.maximum(item_counts, 1)
    totals = with_values(matrix, np.ones(matrix.nnz, np.float32)).T @ data.weights
    workers = Workers(n_jobs > 1)
    n_jobs = min(n_jobs, workers.count)
    histories = workers.keep(data)
    ranges = _ranges(np.minimum(totals, neighbors.MOST_USERS), n_jobs)
    scales = (counts**-_DISCOUNT).astype(np.float32)
    searches = ((histories, scales, n_neighbors, items, num_threads) for items in ranges)
    shared = sparse.vstack(workers.fetch(workers.spread(_count_shared, searches)), format="csr")
    size = min(count_threads(num_threads), _MOST_SHARDS)
    ranges = _shard_ranges(shared, totals, n_jobs * size)
    parts = in_parallel(shared.__getitem__, [np.s_[:, start:stop] for start, stop in ranges])
    links = with_values(shared, np.empty(shared.nnz, np.float32))
    del shared
    firsts = range(0, len(parts), size)
    jobs = ((parts[n : n + size], histories, totals, num_threads) for n in firsts)
    results = chain(*workers.fetch(workers.spread(_regress, jobs)))
    parts.clear()
    for (start, stop), strengths in zip(ranges, results, strict=True):
        links.data[(start <= links.indices) & (links.indices < stop)] = strengths
    discounts = (counts / typical_count(item_counts)) ** -_DISCOUNT
    links.data *= discounts.astype(np.float32)[links.indices]
    links.eliminate_zeros()
    return links


@dataclass(frozen=True, eq=False)
class Neighbors(Term):
    """The sum of the links from a history, which a sparse regression has learned."""

    links: Links
    n_neighbors: int

    name: ClassVar = "neighbors"
    title: ClassVar = "neighbours"
    rules: ClassVar = {"neighbours": _RULE}

    @classmethod
    def is_wanted(cls, inputs: Inputs) -> bool:
        return bool(inputs.params["n_neighbors"])

    @classmethod
    def least_gain(cls, inputs: Inputs) -> float | None:
        is_asked_for = inputs.given("n_neighbors") or inputs.given("neighbor_weight") is not None
        return None if is_asked_for else 0.0

    @classmethod
    def fit(cls, inputs: Inputs, factors: FactorModel) -> Self:
        return cls._fit_links(inputs, int(inputs.given("n_neighbors") or _USUAL_NEIGHBORS))

    @classmethod
    def _fit_links(cls, inputs: Inputs, count: int) -> Self:
        matrix, settings = inputs.histories, inputs.settings
        spread = settings.given_threads, settings.n_partitions
        return cls(Links(learn_strengths(matrix, count_columns(matrix), count, *spread)), count)

    def after_trial(self, inputs: Inputs, factors: FactorModel, n_missed: int) -> Self:
        if n_missed > _SLIGHT_SHARE * inputs.pairs.matrix.nnz:
            return self.relearn(inputs, factors)
        return replace(self, links=Links(self.links.matrix, n_missed))

    def update(self, inputs: Inputs, factors: FactorModel, changed: np.ndarray) -> Self:
        if inputs.is_partial:
            return replace(self, links=Links(resize(self.links.matrix, (len(factors.items),) * 2)))
        links = self.links.age(inputs.histories, changed, inputs.histories.nnz)
        return replace(self, links=links) if links else self.relearn(inputs, factors)

    def relearn(self, inputs: Inputs, factors: FactorModel) -> Self:
        return self._fit_links(inputs, self.n_neighbors)

    def parts(self, factors: FactorModel) -> dict[str, Part]:
        return {"neighbours": Linked(self.links)}

    def select(self, users: np.ndarray, items: np.ndarray) -> Self:
        return replace(self, links=self.links.select(items))

    @classmethod
    def unpack(cls, stored: Reader, factors: FactorModel) -> Self:
        links = Links.read(stored.within("links"), len(factors.items))
        return cls(links, int(stored.array("n_neighbors", np.int64, low=1)))
