"""Nearest rows of a factor matrix, by cosine."""

import numpy as np

from .._kernels.arrays import frozen, is_trained
from .._kernels.ranking import Ranking, lowest_score, top_items
from .._kernels.top_n import fill_inverse_norms

# The queried row comes first unless another's cosine is higher by more than this. It matters for
# a recalculated query, which is this rough, and whose id may stand for a new item.
_NEAR_TIE = 0.2


def _inverse_norms(factors: np.ndarray) -> np.ndarray:
    out = np.empty(len(factors), factors.dtype)
    fill_inverse_norms(frozen(factors, factors.dtype), out)
    return out * is_trained(factors)


def _put_own_first(
    ids: np.ndarray, scores: np.ndarray, own_ids: np.ndarray, own_scores: np.ndarray
) -> None:
    """Move each own id to the front where it nearly ties with the best, and keep the order."""
    for row in np.flatnonzero((own_scores >= scores[:, 0] - _NEAR_TIE) & (ids[:, 0] != own_ids)):
        found = np.flatnonzero(ids[row] == own_ids[row])
        place = found[0] if len(found) else ids.shape[1] - 1
        ids[row, 1 : place + 1], scores[row, 1 : place + 1] = ids[row, :place], scores[row, :place]
        ids[row, 0] = own_ids[row]


def most_similar(
    factors: np.ndarray,
    own_ids: np.ndarray,
    queries: np.ndarray,
    n: int,
    candidates: np.ndarray | None,
    num_threads: int,
) -> Ranking:
    """Return the ``n`` nearest rows to each query, and their cosines, padded with id -1.

    An untrained row is similar to nothing.
    """
    scales, query_scales = _inverse_norms(factors), _inverse_norms(queries)
    order = np.flatnonzero(scales) if candidates is None else candidates[scales[candidates] > 0]
    directions = queries * query_scales[:, None]
    ids, scores = top_items(
        directions, factors, n, candidates=order, scales=scales, num_threads=num_threads
    )
    if n > 0 and len(order) > 0:
        nearest = order[np.searchsorted(order[:-1], own_ids)]
        own_scores = np.einsum("ij,ij->i", directions, factors[nearest]) * scales[nearest]
        _put_own_first(ids, scores, own_ids, np.where(nearest == own_ids, own_scores, -np.inf))
    ids[query_scales == 0], scores[query_scales == 0] = -1, lowest_score(scores.dtype)
    return ids, scores
