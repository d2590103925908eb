"""Find the kinds of event that would mislead the factors, such as impressions or skips.

A trial for each set of kinds would cost too much, so a quick nearest-neighbour model stands in.
"""

import numpy as np
from scipy.sparse import csr_array

from .._data.kinds import INTEREST, MISLEADING
from .._data.pairs import KindedPairs, Pairs, merge_kinds
from .._evaluation.holdouts import FEWEST_USERS
from .._kernels import sparse
from .._kernels.arrays import as_interactions
from .._terms.links import nearest

_JUDGED_USERS, _N_NEIGHBORS = 1000, 50
# A kind with less than this share of the pairs cannot do much harm.
_SLIGHT_SHARE = 0.02


def _hits(
    pairs: KindedPairs, is_used: np.ndarray, users: np.ndarray, hidden: csr_array, num_threads: int
) -> np.ndarray:
    """Return how well each user's hidden item is found from the users who are most like them."""
    matrix = merge_kinds(Pairs(pairs.events.matrix), is_used)[0].matrix
    matrix = sparse.with_values(matrix, np.ones(matrix.nnz, np.float32))
    counts = sparse.count_columns(matrix)
    lengths = np.diff(matrix.indptr)
    shown = sparse.without(matrix[users], hidden)
    shown.data /= np.sqrt(counts[shown.indices])
    audiences = matrix.T.tocsr()
    scales = np.maximum(lengths, 1) ** -0.5
    audiences = as_interactions(audiences, audiences.data)
    scores = nearest(shown, audiences, scales, _N_NEIGHBORS, num_threads, users) @ matrix
    scores = sparse.without(scores.sorted_indices(), sparse.without(pairs.touched[users], hidden))
    # The full model also knows how often an item's events are targets. A user's own is no proof.
    rows = sparse.entry_rows(scores)
    is_hidden = scores.indices == hidden.indices[rows]
    rates = pairs.conversions(counts), pairs.conversions(counts, left_out=1)
    values = scores.data * np.choose(is_hidden, [each[scores.indices] for each in rates])
    theirs = np.bincount(rows, values * is_hidden, len(users))
    ranks = np.bincount(rows, values >= theirs[rows], len(users))
    return np.asarray((theirs > 0) / np.log2(1 + np.maximum(ranks, 1)))


def without_misleading_kinds(pairs: KindedPairs, num_threads: int) -> KindedPairs:
    """Mark each kind without which users' target events are clearly easier to foresee."""
    if len(pairs.kinds.others) == 0:
        return pairs
    for kind in np.flatnonzero(pairs.kinds.roles == MISLEADING).tolist():  # By an earlier fit.
        pairs = pairs.with_role(kind, INTEREST)
    liked, is_used = pairs.liked.matrix, pairs.kinds.roles <= INTEREST
    users = np.flatnonzero((np.diff(liked.indptr) > 0) & (np.diff(pairs.matrix.indptr) > 1))
    if len(users := sparse.subsample(users, _JUDGED_USERS)) < FEWEST_USERS:
        return pairs
    liked = liked[users]
    keys = np.random.default_rng(0).random(liked.nnz)
    hidden = sparse.select_entries(liked, sparse.ranks_in_rows(liked, keys) == 0)
    sizes = np.bincount(pairs.entry_kinds, minlength=len(is_used))
    best = _hits(pairs, is_used, users, hidden, num_threads)
    for kind in pairs.kinds.others[sizes[pairs.kinds.others] > _SLIGHT_SHARE * sizes.sum()]:
        is_used[kind] = False
        hits = _hits(pairs, is_used, users, hidden, num_threads)
        gains = hits - best
        if gains.mean() > gains.std() / np.sqrt(len(users)):
            pairs, best = pairs.with_role(kind, MISLEADING), hits
        else:
            is_used[kind] = True
    return pairs
