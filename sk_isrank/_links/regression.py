"""Learn links: each item's nearest items, and how well it predicts each of them.

The strengths into an item are a non-negative ridge regression of its users on those of the items
that link to it. So two near copies in a history share the credit, where a similarity would count
it twice. ``docs/method.rst`` has the formulas.
"""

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
from .._sparse import make_csr
from .._validation.limits import check_links
from .search import nearest

PENALTY = 30.0
# The regression is stopped early, which ranks as well as solving it.
_SWEEPS = 4
# A target's number of users, to this power, divides both its nearness and its strengths.
_DISCOUNT = 0.15
_LENGTH_DISCOUNT = 0.4
_LINKS_PER_CALL = 2**26
# Every shard reads every history, so more of them would add more work than they share.
_MOST_SHARDS = 8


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


def _columns(matrix: csr_array, start: int, stop: int) -> csr_array:
    return matrix if stop - start == matrix.shape[1] else matrix[:, start:stop]


def _pattern(
    data: Interactions, scales: np.ndarray, count: int, items: tuple[int, int], num_threads: int
) -> csr_array:
    """Return a matrix with an entry from each item of a range to each of its neighbours."""
    entries, shape = np.repeat(data.weights, np.diff(data.indptr)), (len(data.weights), len(scales))
    matrix = make_csr(entries, data.indices, data.indptr, shape)
    audiences = _columns(matrix, *items).T.tocsr()
    found = nearest(audiences, matrix, scales, count, num_threads, first=items[0])
    return make_csr(np.ones(found.nnz, bool), found.indices, found.indptr, found.shape)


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

    def step(self, totals: np.ndarray) -> None:
        """Use up the sums in a multiplicative update, which keeps every strength positive."""
        if self.sums is self.shared:
            self.links.data = self.shared / np.repeat(totals + PENALTY, np.diff(self.links.indptr))
            self.sums = np.empty_like(self.shared)
        else:
            self.sums += np.float32(PENALTY) * self.links.data
            self.links.data /= np.maximum(self.sums, np.float32(1e-30), out=self.sums)
            self.links.data *= self.shared
        self.sums.fill(0)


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

    for _ in range(1 + _SWEEPS):
        for start, stop in pairwise(cuts):
            for_each_block(partial(add_sums, start, stop), len(shards), 1, num_threads)
        for_each_block(lambda which: shards[which.start].step(totals), len(shards), 1, num_threads)
    return sparse.hstack([shard.links for shard in shards], format="csr")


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
    ones = make_csr(np.ones(matrix.nnz, np.float32), matrix.indices, matrix.indptr, matrix.shape)
    totals, workers = ones.T @ data.weights, Workers(n_jobs > 1)
    del ones
    n_jobs, histories = min(n_jobs, workers.count), workers.keep(data)
    ranges, scales = _ranges(np.minimum(totals, neighbors.MOST_USERS), n_jobs), counts**-_DISCOUNT
    searches = ((histories, scales, n_neighbors, items, num_threads) for items in ranges)
    pattern = sparse.vstack(workers.fetch(workers.spread(_pattern, searches)), format="csr")
    regressions = (
        (_columns(pattern, start, stop), start, histories, totals, num_threads)
        for start, stop in _ranges(pattern.T @ totals, n_jobs)
    )
    links = sparse.hstack(workers.fetch(workers.spread(_regress, regressions)), format="csr")
    typical = np.exp(np.average(np.log(counts), weights=item_counts))
    links.data *= ((counts / typical) ** -_DISCOUNT).astype(np.float32)[links.indices]
    links.eliminate_zeros()
    return links
