"""Nearest rows of a factor matrix, by cosine."""

import numpy as np

from .._kernels.arrays import frozen, is_trained
from .._kernels.ranking import Ranking, as_catalogue, lowest_score, top_items
from .._kernels.sparse import locate
from .._kernels.top_n import fill_inverse_norms
from .derived import Derived
from .filters import Filters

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


class Cosines:
    """The rows of some factors, by their cosines. An untrained row is similar to nothing."""

    def __init__(self, factors: np.ndarray) -> None:
        self._factors = factors
        self._derived = Derived(factors)

    def _measure(self) -> tuple[np.ndarray, np.ndarray]:
        scales = _inverse_norms(self._factors)
        return scales, np.flatnonzero(scales).astype(np.int32)

    def nearest(
        self,
        own_ids: np.ndarray,
        queries: np.ndarray,
        n: int,
        filters: Filters,
        hardware: tuple[int, str],
    ) -> Ranking:
        """Return the ``n`` nearest rows to each query, and their cosines, padded with id -1."""
        if filters.allowed is not None:
            raise TypeError("The ids to choose from must be one collection for all.")
        factors, banned = self._factors, filters.banned
        scales, order = self._derived.get("scales", self._measure)
        if filters.candidates is not None:
            order = filters.candidates[scales[filters.candidates] > 0]
        query_scales = _inverse_norms(queries)
        directions = queries * query_scales[:, None]
        catalogue = as_catalogue(factors, order, scales)
        ids, scores = top_items(directions, catalogue, n, banned, None, *hardware)
        if n > 0 and len(order) > 0:
            wanted = np.clip(own_ids, -1, len(factors)).astype(order.dtype)
            closest = order[np.searchsorted(order[:-1], wanted)]
            is_offered = closest == own_ids
            if banned is not None:
                is_offered &= ~locate(banned, np.arange(len(closest)), closest)[1]
            own_scores = np.einsum("ij,ij->i", directions, factors[closest]) * scales[closest]
            _put_own_first(ids, scores, own_ids, np.where(is_offered, own_scores, -np.inf))
        ids[query_scales == 0] = -1
        scores[query_scales == 0] = lowest_score(scores.dtype)
        return ids, scores
