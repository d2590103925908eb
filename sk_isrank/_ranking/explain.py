"""Share a score among the items of the user's history.

At the fold-in's optimum, a user's vector is a sum over the history: each item's vector less a mean
of the negatives, times the pull of the loss on that item, over the penalty. The negatives' part is
the same for every item, so it is taken to be whatever makes the sum exact.
"""

from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from .._evaluation.holdouts import ranks_in_rows
from .._kernels.layout import vectors_of
from .._model import Links, Model
from .._sparse import entry_rows, make_csr

# Without a penalty there is no optimum, and the fold-in's few steps act as one of about this size.
_LEAST_PENALTY = 0.02
_ENTRIES_PER_BLOCK, _ENTRIES_PER_CHUNK = 2**15, 2**21

# What each history item adds to a score, by term. Each has a row for each pair, and its history.
Shares = dict[str, csr_array]


def total_of(shares: Shares) -> csr_array:
    """Return the sum of the terms, with an entry also where it is 0."""
    terms = [term.tocoo() for term in shares.values()]
    values, rows, columns = (
        np.concatenate([getattr(term, name) for term in terms]) for name in ("data", "row", "col")
    )
    return csr_array((values, (rows, columns)), terms[0].shape)


def scaled(matrix: csr_array, factors: np.ndarray) -> csr_array:
    """Return a matrix with each entry multiplied by its factor."""
    return make_csr(matrix.data * factors, matrix.indices, matrix.indptr, matrix.shape)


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
    terms = {"taste": taste}
    if links is not None:
        terms["neighbours"] = links.weight * links.between(sources, targets)
    return {name: make_csr(terms[name], sources, pulls.indptr, pulls.shape) for name in terms}


def share_root(links: Links, histories: csr_array, items: np.ndarray) -> csr_array:
    """Split the root of each pair's weighted sum of strengths, in proportion to its parts."""
    rows = entry_rows(histories)
    strengths = links.between(histories.indices, items[rows])
    roots = np.sqrt(_row_sums(rows, histories.data * strengths))
    return scaled(histories, links.weight * strengths / np.maximum(roots, 1e-30))


def largest_entries(matrix: csr_array, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the places of each row's ``n`` largest entries, and their rows and ranks."""
    ranks = ranks_in_rows(matrix, -matrix.data)
    places = np.flatnonzero(ranks < n)
    return places, entry_rows(matrix)[places], ranks[places]


def pair_chunks(lengths: np.ndarray) -> list[slice]:
    """Cut pairs, by their histories' lengths, into one or more chunks of bounded memory."""
    cuts = 1 + np.flatnonzero(np.diff(np.cumsum(lengths) // _ENTRIES_PER_CHUNK))
    return [slice(start, stop) for start, stop in pairwise([0, *cuts.tolist(), len(lengths)])]
