"""A score of one item for another: a cosine of their factors, links between them, and a bias."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._kernels.arrays import bias_of, is_trained, vectors_of
from .._kernels.ranking import Ranking, empty_lists
from .._kernels.sparse import make_csr, offsets, with_values
from .._terms.links import Links
from .batch import Batch, Served, WeightedLinks
from .filters import Filters
from .ranker import Ranker
from .score import TASTE

# More than any score, so that it puts an item first in its own list.
_LEAD = 1e6


def directions_of(factors: np.ndarray) -> np.ndarray:
    """Return rows whose vectors have length 1, without a bias. An untrained item's is 0."""
    vectors = vectors_of(factors)
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    directions = factors * (is_trained(factors) / np.maximum(lengths, 1e-30))[:, None]
    bias_of(directions)[:] = 0
    return np.asarray(directions)


def _one_each(items: np.ndarray, n_items: int) -> csr_array:
    """Return a row for each item, with that item alone. Item -1 has an empty one."""
    known = items[items >= 0]
    indptr = offsets(items >= 0)
    return make_csr(np.ones(len(known), np.float32), known, indptr, (len(items), n_items))


class Relation(NamedTuple):
    """The weighted terms, by their names in an explanation. The factors come with each call."""

    taste: float  # The weight of the cosine.
    links: Mapping[str, Links]
    biases: Mapping[str, np.ndarray]

    def rank(
        self,
        directions: np.ndarray,
        items: np.ndarray,
        n: int,
        filters: Filters,
        num_threads: int,
        include_self: bool = False,
    ) -> Ranking:
        """Return the best items for each of some. Item -1 gets those with the highest biases."""
        queries, caps = self.taste * directions[items], filters.caps
        queries[items < 0] = 0
        bias_of(queries)[:] = 1
        own, links = _one_each(items, len(directions)), self.links.values()
        served = Served(
            directions,
            sum(self.biases.values(), np.zeros(len(directions))),
            tuple(WeightedLinks(each, 1.0) for each in links),
        )
        longest = n if caps is None else caps.longest(n, filters.candidates)
        batch = Batch(
            queries,
            np.arange(len(items)),
            longest,
            filters.candidates,
            excluded=None if include_self else own,
            histories=(own,) * len(links),
            direct=with_values(own, own.data * _LEAD) if include_self else None,
            caps=caps,
        )
        ids, scores = empty_lists(len(items), n, directions.dtype)
        ids[:, :longest], scores[:, :longest] = Ranker(served, num_threads).rank(batch)
        scores[ids == items[:, None]] = 1
        return ids, scores

    def terms(
        self, directions: np.ndarray, items: np.ndarray, others: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each term of some pairs' scores. An item's score for itself is a cosine of 1."""
        is_known, is_other = items >= 0, items != others
        cosines = np.einsum("ij,ij->i", directions[items], directions[others])
        yield TASTE, np.where(is_other, self.taste * cosines * is_known, 1)
        for name, links in self.links.items():
            yield name, links.between(np.maximum(items, 0), others) * is_known * is_other
        for name, values in self.biases.items():
            yield name, values[others] * is_other
