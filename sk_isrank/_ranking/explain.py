"""Share a score among the items of the user's history.

At the fold-in's optimum, a user's vector is a sum over the history: each item's vector less a mean
of the negatives, times the pull of the loss on that item, over the penalty. The negatives' part is
the same for every item, so it is taken to be whatever makes the sum exact.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._evaluation.holdouts import ranks_in_rows
from .._kernels.layout import vectors_of
from .._model import Links, Model
from .._validation.matrices import entry_rows, make_csr

# Without a penalty there is no optimum, and the fold-in's few steps act as one of about this size.
_LEAST_PENALTY = 0.02
_ENTRIES_PER_BLOCK, _ENTRIES_PER_CHUNK = 2**15, 2**21


class Shares(NamedTuple):
    """What each history item adds to a score. Both have a row for each pair, and its history."""

    taste: csr_array
    neighbors: csr_array

    def total(self) -> csr_array:
        """Return the sum of the terms, with an entry also where it is 0."""
        taste = self.taste
        return make_csr(taste.data + self.neighbors.data, taste.indices, taste.indptr, taste.shape)


def _row_sums(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the total of each entry's row."""
    return np.bincount(rows, values)[rows]


def _likeness(model: Model, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    vectors, products = vectors_of(model.items), np.empty(len(sources))
    for start in range(0, len(sources), _ENTRIES_PER_BLOCK):
        block = slice(start, start + _ENTRIES_PER_BLOCK)
        products[block] = np.einsum("ij,ij->i", vectors[sources[block]], vectors[targets[block]])
    return products


def share_scores(
    model: Model, links: Links | None, pulls: csr_array, tastes: np.ndarray, items: np.ndarray
) -> Shares:
    """Split pairs' products of vectors, ``tastes``, and their bonuses. ``pulls`` has their rows."""
    rows = entry_rows(pulls)
    sources, targets = pulls.indices, items[rows]
    likeness, parts = _likeness(model, sources, targets), pulls.data / _row_sums(rows, pulls.data)
    excess = likeness - _row_sums(rows, parts * likeness)
    taste = parts * tastes[rows]
    taste += pulls.data * excess / max(model.loss.regularization, _LEAST_PENALTY)
    bonus = np.zeros(len(rows))
    if links is not None:
        bonus += links.weight * links.between(sources, targets)
    return Shares(*(make_csr(term, sources, pulls.indptr, pulls.shape) for term in (taste, bonus)))


def largest_entries(matrix: csr_array, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the places of each row's ``n`` largest entries, and their rows and ranks."""
    ranks = ranks_in_rows(matrix, -matrix.data)
    places = np.flatnonzero(ranks < n)
    return places, entry_rows(matrix)[places], ranks[places]


def pair_chunks(lengths: np.ndarray) -> list[slice]:
    """Cut pairs, by their histories' lengths, into one or more chunks of bounded memory."""
    cuts = 1 + np.flatnonzero(np.diff(np.cumsum(lengths) // _ENTRIES_PER_CHUNK))
    return [slice(start, stop) for start, stop in pairwise([0, *cuts.tolist(), len(lengths)])]
