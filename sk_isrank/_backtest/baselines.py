"""The simple lists that a model has to beat."""

import numpy as np
from scipy.sparse import csr_array

from .._history.forecast import recent_shares
from .._history.pairs import Pairs
from .._ranking.top_n import top_items
from .._sparse import count_columns, largest_entries, select_entries, with_values

POPULAR, RECENT, OWN = NAMES = ("popular", "recently popular", "own history")
# The user's own events count half at this share of the log's span.
_OWN_HALF_LIFE = 0.25


def _most_counted(counts: np.ndarray, excluded: csr_array, k: int) -> np.ndarray:
    queries, candidates = np.ones((excluded.shape[0], 1)), np.flatnonzero(counts)
    scores = counts[:, None].astype(np.float64)
    return top_items(queries, scores, k, candidates=candidates, excluded=excluded)[0]


def _decayed_events(pairs: Pairs) -> csr_array:
    """Return each pair's number of events, in which older ones count for less."""
    if not pairs.has_times:
        return pairs.matrix
    span, matrix = pairs.span, pairs.matrix
    ages = span.last - np.where(span.holds(pairs.times), pairs.times, span.first)
    weights = np.exp2(-ages / (_OWN_HALF_LIFE * (span.last - span.first) or 1))
    totals = np.add.reduceat(weights * pairs.are_originals, pairs.starts[:-1])
    return with_values(matrix, totals)


def _own_first(own: csr_array, counts: np.ndarray, k: int) -> np.ndarray:
    """Return each user's own items, and then the most counted others."""
    others, shifts = _most_counted(counts, own, k), np.diff(own.indptr)[:, None]
    ids = np.take_along_axis(others, np.maximum(np.arange(k) - shifts, 0), axis=1)
    # Popularity breaks the ties, of which there are many.
    own.data = own.data * (1 + 1e-6 * counts[own.indices] / counts.max())
    entries, rows, ranks = largest_entries(own, k)
    ids[rows, ranks] = own.indices[entries]
    return ids


def baseline_lists(pairs: Pairs, users: np.ndarray, k: int, repeats: bool) -> dict[str, np.ndarray]:
    """Return each baseline's lists for some users. Without times, none is recently popular."""
    own, counts = _decayed_events(pairs)[users], count_columns(pairs.matrix)
    excluded = select_entries(own, np.full(own.nnz, not repeats))
    lists = {POPULAR: _most_counted(counts, excluded, k)}
    if pairs.has_times:
        counts = recent_shares(pairs, pairs.window[1] / 2)
        lists[RECENT] = _most_counted(counts, excluded, k)
    lists[OWN] = _own_first(own, counts, k) if repeats else _most_counted(counts, own, k)
    return lists
