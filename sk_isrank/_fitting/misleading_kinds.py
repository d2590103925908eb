"""Find the kinds of event that would mislead the factors, such as impressions or skips.

A trial for each set of kinds would cost too much, so a quick nearest-neighbour model stands in.
"""

import numpy as np
from scipy.sparse import csr_array

from .._data.kinds import INTEREST, MISLEADING
from .._data.pairs import KindedPairs, Pairs, joined
from .._evaluation.holdouts import FEWEST_USERS
from .._kernels.arrays import as_interactions
from .._kernels.sparse import (
    count_columns,
    entry_rows,
    ranks_in_rows,
    select_entries,
    thinned,
    with_values,
    without,
)
from .._terms.links import nearest

_JUDGED_USERS, _N_NEIGHBORS = 1000, 50
# A kind with less than this share of the pairs cannot do much harm.
_SLIGHT_SHARE = 0.02


def _hits(
    pairs: KindedPairs, is_used: np.ndarray, users: np.ndarray, hidden: csr_array, num_threads: int
) -> np.ndarray:
    """Return how well each user's hidden item is found from the users who are most like them."""
    matrix = joined(Pairs(pairs.events.matrix), is_used)[0].matrix
    matrix = with_values(matrix, np.ones(matrix.nnz, np.float32))
    counts, lengths = count_columns(matrix), np.diff(matrix.indptr)
    shown = without(matrix[users], hidden)
    shown.data /= np.sqrt(counts[shown.indices])
    audiences, scales = matrix.T.tocsr(), np.maximum(lengths, 1) ** -0.5
    audiences = as_interactions(audiences, audiences.data)
    scores = nearest(shown, audiences, scales, _N_NEIGHBORS, num_threads, users) @ matrix
    scores = without(scores.sorted_indices(), without(pairs.touched[users], hidden))
    # The full model also knows how often an item's events are targets. A user's own is no proof.
    is_hidden = scores.indices == hidden.indices[rows := entry_rows(scores)]
    rates = pairs.conversions(counts), pairs.conversions(counts, left_out=1)
    values = scores.data * np.choose(is_hidden, [each[scores.indices] for each in rates])
    theirs = np.bincount(rows, values * is_hidden, len(users))
    ranks = np.bincount(rows, values >= theirs[rows], len(users))
    return np.asarray((theirs > 0) / np.log2(1 + np.maximum(ranks, 1)))


def without_misleading_kinds(pairs: KindedPairs, num_threads: int) -> KindedPairs:
    """Mark each kind without which users' target events are clearly easier to foresee."""
    if len(pairs.kinds.others) == 0:
        return pairs
    liked, is_used = pairs.liked.matrix, pairs.kinds.roles <= INTEREST
    users = np.flatnonzero((np.diff(liked.indptr) > 0) & (np.diff(pairs.matrix.indptr) > 1))
    if len(users := thinned(users, _JUDGED_USERS)) < FEWEST_USERS:
        return pairs
    keys = np.random.default_rng(0).random((liked := liked[users]).nnz)
    hidden = select_entries(liked, ranks_in_rows(liked, keys) == 0)
    sizes = np.bincount(pairs.entry_kinds, minlength=len(is_used))
    best = _hits(pairs, is_used, users, hidden, num_threads)
    for kind in pairs.kinds.others[sizes[pairs.kinds.others] > _SLIGHT_SHARE * sizes.sum()]:
        is_used[kind] = False
        gains = (hits := _hits(pairs, is_used, users, hidden, num_threads)) - best
        if gains.mean() > gains.std() / np.sqrt(len(users)):
            pairs, best = pairs.with_role(kind, MISLEADING), hits
        else:
            is_used[kind] = True
    return pairs
