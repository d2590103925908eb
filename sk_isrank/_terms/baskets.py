"""Count the items that share a basket, or that are in baskets near each other in a history."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._data.checks import check_links
from .._data.pairs import Pairs
from .._data.timelines import Sequences
from .._kernels.arrays import as_interactions
from .._kernels.sparse import entry_rows, select_entries, with_values
from .links import nearest

# An item keeps this many links, from its user's baskets up to this many steps away.
_N_LINKS, _STEPS = 100, 5
# Added to an item's count, so that one chance meeting of two rare items is not a strong link.
_SHRINKAGE = 5.0
# As company, the next basket counts this much of an item's own.
_NEARBY = 0.3
# This many of an item's baskets stand for all of them. One with more items is no company.
_AMPLE_BASKETS, _LARGEST_BASKET = 3000, 1000


class Baskets(NamedTuple):
    """A log's baskets, each user's from the latest. Without times, a history is one basket."""

    contents: csr_array  # (baskets, items)
    weights: np.ndarray  # A pair of baskets counts the product of theirs.
    n_later: np.ndarray  # How many of its user's follow each, and then some zeros.

    @classmethod
    def of(cls, pairs: Pairs) -> "Baskets":
        check_links(pairs.matrix.shape[1], _N_LINKS)
        if pairs.has_times:
            sequences = Sequences.of(pairs)
        else:
            sequences = Sequences(pairs.matrix.astype(bool), np.ones(pairs.matrix.shape[0], int))
        # Two large baskets make many pairs, each of which says little.
        weights = np.maximum(np.diff(sequences.contents.indptr), 1).astype(np.float32) ** -0.5
        if pairs.user_weights is not None:
            weights *= np.sqrt(pairs.user_weights, dtype=np.float32).repeat(sequences.n_baskets)
        return cls(sequences.contents, weights, np.pad(sequences.n_later(_STEPS), (0, _STEPS)))

    def _move(self, held: csr_array, steps: list[int]) -> csr_array:
        """Return the baskets that are some steps after each row's, which count less and less."""
        held = with_values(held, held.data * self.weights[held.indices])
        found = []
        for step in steps:
            moved = select_entries(held, self.n_later[held.indices + max(-step, 0)] >= abs(step))
            moved.indices -= step
            moved.data *= self.weights[moved.indices] / abs(step)
            found.append(moved)
        return sum(found[1:], found[0])

    def successors(self, num_threads: int) -> csr_array:
        """Return the cosines of each item's baskets with the next ones of others."""
        holders, steps = self.contents.T.tocsr(), list(range(1, _STEPS + 1))
        scales = cosine_scales(self.contents.T @ self.weights)
        rows = as_interactions(self.contents)
        links = nearest(
            lambda items: self._move(holders[items], steps), rows, scales, _N_LINKS, num_threads
        )
        return scale_rows(links, scales)

    def as_company(self) -> "Baskets":
        """Return the baskets with no weight for a huge one."""
        sizes = np.diff(self.contents.indptr)
        return self._replace(weights=self.weights * (sizes <= _LARGEST_BASKET))

    @property
    def own_weights(self) -> np.ndarray:
        """How much each basket counts for a pair of its own items."""
        return self.weights**2 * np.sqrt(np.diff(self.contents.indptr), dtype=np.float32)

    def company_totals(self) -> np.ndarray:
        """Return the sum of each item's counts with all others."""
        sizes = np.diff(self.contents.indptr)
        totals = self.own_weights * (sizes - 1.0)
        for step in range(1, _STEPS + 1):
            earlier = np.flatnonzero(self.n_later >= step)
            both = _NEARBY / step * self.weights[earlier] * self.weights[earlier - step]
            totals[earlier] += both * sizes[earlier - step]
            totals[earlier - step] += both * sizes[earlier]
        return np.asarray(self.contents.T @ totals)

    def shared(self, scales: np.ndarray, num_threads: int) -> csr_array:
        """Return each item's highest counts with others, where the others' scales multiply them."""
        holders = self.contents.T.tocsr()
        own_weights = self.own_weights
        steps = [step for step in range(-_STEPS, _STEPS + 1) if step]

        def company(items: slice) -> csr_array:
            held = holders[items]
            rows = entry_rows(held)
            strides = -(-np.diff(held.indptr) // _AMPLE_BASKETS)[rows]
            is_sampled = (np.arange(held.nnz) - held.indptr[rows]) % strides == 0
            held = select_entries(with_values(held, strides.astype(np.float32)), is_sampled)
            own = with_values(held, held.data * own_weights[held.indices])
            return own + self._move(held, steps) * _NEARBY

        rows = as_interactions(self.contents, self.contents.data)
        return nearest(company, rows, scales, _N_LINKS, num_threads)


def cosine_scales(totals: np.ndarray) -> np.ndarray:
    return (totals + _SHRINKAGE) ** -0.5


def scale_rows(links: csr_array, scales: np.ndarray) -> csr_array:
    links.data *= scales.repeat(np.diff(links.indptr))
    return links
