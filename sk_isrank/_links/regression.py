"""Learn links: each item's nearest items, and how well it predicts each of them.

The strengths into an item are a non-negative ridge regression of its users on those of the items
that link to it. So two near copies in a history share the credit, where a similarity would count
it twice. ``docs/method.rst`` has the formulas.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._kernels import neighbors
from .._kernels.arrays import as_interactions, frozen
from .._kernels.group import Interactions
from .._kernels.threads import count_threads, for_each_block
from .._kernels.workers import Workers
from .._sparse import blocks, make_csr, with_values
from .._validation.limits import check_links
from .search import nearest

PENALTY = 30.0
# Two sweeps, whose steps have these powers, rank as well as solving the regression.
_POWERS = (1.0, 1.5)
# A target's number of users, to this power, divides both its nearness and its strengths.
_DISCOUNT = 0.15
_LENGTH_DISCOUNT = 0.4
_LINKS_PER_CALL = 2**26
# Every shard reads every history, so more of them would add more work than they share.
_MOST_SHARDS = 8


def typical_count(counts: np.ndarray) -> float:
    """Return the geometric mean, over all pairs, of their item's number of users."""
    return float(np.exp(np.average(np.log(np.maximum(counts, 1)), weights=counts)))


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


def _pattern(
    data: Interactions, scales: np.ndarray, count: int, items: tuple[int, int], num_threads: int
) -> csr_array:
    """Return a matrix with an entry from each item of a range to each of its neighbours."""
    shape, is_all = (len(data.weights), len(scales)), items == (0, len(scales))
    matrix = make_csr(np.ones(len(data.indices), bool), data.indices, data.indptr, shape)
    users = (matrix if is_all else matrix[:, slice(*items)]).T.tocsr()
    del matrix

    def audiences(some: slice) -> csr_array:
        return with_values(block := users[some], data.weights[block.indices])

    rows = data._replace(weights=data.weights[:0])
    found = nearest(audiences, rows, scales, count, num_threads, np.arange(*items))
    return with_values(found, np.ones(found.nnz, bool))


class _Shard:
    """The links into a range of items. Their regressions need no other link."""

    def __init__(self, pattern: csr_array, start: int) -> None:
        self.start, self.links = start, pattern
        self.links.data = np.empty(0, np.float32)  # Without strengths, the sums are shared users.
        self.values = np.zeros(pattern.shape[1], np.float32)
        self.sums = self.shared = np.zeros(len(self.links.indices), np.float32)

    def add_sums(self, data: Interactions, start: int, stop: int) -> None:
        links = as_interactions(self.links, self.links.data)
        neighbors.add_link_sums(data, start, stop, links, self.start, self.values, self.sums)

    def start_from_sums(self, totals: np.ndarray) -> None:
        """Start from the square of each link's strength alone, which is near to the solution."""
        strengths = np.repeat((totals + PENALTY).astype(np.float32), np.diff(self.links.indptr))
        self.links.data = np.square(np.divide(self.shared, strengths, out=strengths), out=strengths)
        self.sums = np.zeros_like(self.shared)

    def step(self, power: float) -> None:
        """Use up the sums in a multiplicative update, which keeps every strength positive."""
        for block in blocks(len(self.sums)):
            strengths, sums = self.links.data[block], self.sums[block]
            ratios = self.shared[block] / np.maximum(sums + np.float32(PENALTY) * strengths, 1e-30)
            strengths *= ratios**power
            sums.fill(0)


def _regress(
    pattern: csr_array, first: int, data: Interactions, totals: np.ndarray, num_threads: int
) -> csr_array:
    """Return the strengths into the items from ``first`` on, which are the pattern's columns.

    Each sum runs over the users in order, so shards change no bit.
    """
    data = Interactions(*(frozen(array, array.dtype) for array in data))
    ranges = _ranges(pattern.T @ totals, min(count_threads(num_threads), _MOST_SHARDS))
    shards = [_Shard(pattern[:, start:stop], first + start) for start, stop in ranges]
    step = max(_LINKS_PER_CALL // int(np.diff(pattern.indptr).max(initial=1)), 1)
    cuts = np.searchsorted(data.indptr, np.arange(0, len(data.indices), step))
    cuts = np.unique([*cuts, len(data.weights)]).tolist()

    def add_sums(start: int, stop: int, which: slice) -> None:
        shards[which.start].add_sums(data, start, stop)

    def sweep(finish: Callable[[_Shard], None]) -> None:
        for start, stop in pairwise(cuts):
            for_each_block(partial(add_sums, start, stop), len(shards), 1, num_threads)
        for_each_block(lambda which: finish(shards[which.start]), len(shards), 1, num_threads)

    sweep(partial(_Shard.start_from_sums, totals=totals))
    for power in _POWERS:
        sweep(partial(_Shard.step, power=power))
    strengths = [shard.links for shard in shards]
    shards.clear()
    return sparse.hstack(strengths, format="csr")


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
    data, counts = as_interactions(matrix, _user_weights(matrix)), np.maximum(item_counts, 1)
    totals = with_values(matrix, np.ones(matrix.nnz, np.float32)).T @ data.weights
    workers = Workers(n_jobs > 1)
    n_jobs, histories = min(n_jobs, workers.count), workers.keep(data)
    ranges, scales = _ranges(np.minimum(totals, neighbors.MOST_USERS), n_jobs), counts**-_DISCOUNT
    searches = ((histories, scales, n_neighbors, items, num_threads) for items in ranges)
    pattern = sparse.vstack(workers.fetch(workers.spread(_pattern, searches)), format="csr")
    regressions = (
        (pattern if n_jobs == 1 else pattern[:, start:stop], start, histories, totals, num_threads)
        for start, stop in _ranges(pattern.T @ totals, n_jobs)
    )
    found = workers.fetch(workers.spread(_regress, regressions))
    links = found[0] if len(found) == 1 else sparse.hstack(found, format="csr")
    discounts = (counts / typical_count(item_counts)) ** -_DISCOUNT
    links.data *= discounts.astype(np.float32)[links.indices]
    links.eliminate_zeros()
    return links
