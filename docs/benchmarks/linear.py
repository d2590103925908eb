"""Two item-to-item peers, written from their papers.

EASE is Steck, WWW 2019. RP3beta is Paudel, Christoffel, Newell and Bernstein, ACM TiiS 2016.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csr_matrix
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

# EASE inverts a dense matrix with this side, which is the smaller of the users and the items.
LARGEST_EASE = 10_000
_BLOCK = 1024


class HistoryScorer:
    """Gives implicit's batch ``recommend`` to a function from histories to dense scores."""

    def __init__(self, score: Callable[[csr_matrix], np.ndarray]) -> None:
        self.score = score

    def recommend(self, userid: np.ndarray, user_items: csr_matrix, N: int) -> tuple:
        lists = []
        for start in range(0, len(userid), _BLOCK):
            histories = user_items[start : start + _BLOCK]
            scores = self.score(histories)
            scores[histories.nonzero()] = -np.inf
            # Partitioning is slow among ties, and most sparse scores are 0.
            scores += np.linspace(1e-20, 0, scores.shape[1], dtype=scores.dtype)
            best = np.argpartition(scores, -N, axis=1)[:, -N:]
            order = np.argsort(-np.take_along_axis(scores, best, axis=1), axis=1)
            lists.append(np.take_along_axis(best, order, axis=1))
        return np.vstack(lists), None


def fit_ease(train: csr_matrix, regularization: float) -> HistoryScorer:
    """Invert on the smaller side. Both give ``inv(G + penalty) @ G``, as ``train.T @ solved``."""
    side = train if train.shape[0] < train.shape[1] else train.T
    gram = (side @ side.T).toarray() + regularization * np.eye(side.shape[0], dtype=np.float32)
    with threadpool_limits(2, "blas"):
        inverse = linalg.inv(gram)
    solved = np.ascontiguousarray((train.T @ inverse).T if side is train else train @ inverse)
    diagonal = np.asarray(train.multiply(solved).sum(axis=0)).ravel()
    # The zero diagonal changes only the scores of a user's own items, which are left out.
    return HistoryScorer(lambda rows: (rows @ train.T).toarray() @ solved / (1 - diagonal))


def fit_rp3beta(train: csr_matrix, alpha: float, beta: float, neighbors: int) -> HistoryScorer:
    to_users, to_items = (normalize(part, "l1").power(alpha) for part in (train.T.tocsr(), train))
    to_items = to_items @ sparse.diags(np.maximum(train.getnnz(axis=0), 1).astype("f") ** -beta)
    blocks = []
    for start in range(0, train.shape[1], _BLOCK):
        walks = (to_users[start : start + _BLOCK] @ to_items).tocsr()
        for row in range(walks.shape[0]):
            entries = slice(*walks.indptr[row : row + 2])
            values = walks.data[entries]
            values[walks.indices[entries] == start + row] = 0
            if len(values) > neighbors:
                values[np.argpartition(values, -neighbors)[:-neighbors]] = 0
        walks.eliminate_zeros()
        blocks.append(walks)
    similarities = sparse.vstack(blocks, format="csr")
    return HistoryScorer(lambda rows: (rows @ similarities).toarray())
