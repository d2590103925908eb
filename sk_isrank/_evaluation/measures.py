"""Rank for the users who have held-out items, and compare the lists with what they chose."""

import numpy as np
from implicit.evaluation import ranking_metrics_at_k
from implicit.recommender_base import RecommenderBase
from scipy.sparse import csr_array, csr_matrix

from .._data.checks import check, warn
from .._kernels.ranking import empty_lists
from .._kernels.sparse import entry_rows, without
from .holdouts import hide_fixed_part

METRICS = (
    "ndcg",
    "map",
    "auc",
    "capped_precision",
    "precision",
    "recall",
    "mrr",
    "hit_rate",
    "coverage",
)

_USERS_PER_CALL = 32_768


class _Replay:
    """Answers implicit's evaluation with lists that are already ranked."""

    def __init__(self, ids: np.ndarray) -> None:
        self.ids = ids

    def recommend(self, userid: memoryview, user_items: object, N: int) -> tuple[np.ndarray, None]:
        return self.ids[np.asarray(userid)], None


def _implicit_metrics(ids: np.ndarray, relevant: csr_array) -> dict[str, float]:
    # implicit accepts only writable int32 indices. Its AUC divides by the number of irrelevant
    # items, so a user who chose every item is given one.
    indices, indptr = relevant.indices.astype(np.int32), relevant.indptr.astype(np.int32)
    shape = (len(ids), max(relevant.shape[1], np.diff(indptr).max() + 1))
    test = csr_matrix((relevant.data, indices, indptr), shape=shape)
    replay = _Replay(np.ascontiguousarray(ids, np.int32))
    return dict(ranking_metrics_at_k(replay, csr_matrix(shape), test, ids.shape[1], False))


def _hits(ids: np.ndarray, relevant: csr_array) -> np.ndarray:
    width = max(np.int64(relevant.shape[1]), ids.max(initial=0) + np.int64(1))
    chosen = entry_rows(relevant) * width + relevant.indices
    offered = np.arange(len(ids))[:, None] * width + ids
    return (chosen[np.searchsorted(chosen[:-1], offered)] == offered) & (ids >= 0)


def ndcg_of_hits(hits: tuple[np.ndarray, ...], n_relevant: np.ndarray, k: int) -> np.ndarray:
    """Return each list's NDCG at ``k``, given the hits' lists and their places from 0."""
    (lists, places), most = hits, np.clip(n_relevant, 1, k)
    ideals = np.cumsum(1 / np.log2(np.arange(most.max(initial=1)) + 2))[most - 1]
    return np.bincount(lists, (places < k) / np.log2(places + 2), len(most)) / ideals


def mean_ndcg(ids: np.ndarray, relevant: csr_array) -> float:
    """Return the NDCG of the lists, over the rows of ``relevant`` that have an entry."""
    sizes = np.diff(relevant.indptr)
    each = ndcg_of_hits(np.nonzero(_hits(ids, relevant)), sizes, ids.shape[1])
    return float(each[sizes > 0].mean())


def measure_each(ids: np.ndarray, relevant: csr_array, k: int) -> dict[str, np.ndarray]:
    """Return each list's metrics at ``k``, which is no less than the width of ``ids``.

    implicit gives only means, and the means of these agree with its own.
    """
    hits, sizes, places = _hits(ids, relevant), np.diff(relevant.indptr), np.arange(ids.shape[1])
    n_hits, most = hits.sum(axis=1), np.minimum(sizes, min(k, relevant.shape[1]))
    return {
        "ndcg": ndcg_of_hits(np.nonzero(hits), most, min(k, 2**31)),
        "map": (hits * np.cumsum(hits, axis=1) / (places + 1)).sum(axis=1) / most,
        "precision": n_hits / k,
        "recall": n_hits / sizes,
        "mrr": (n_hits > 0) / (1 + hits.argmax(axis=1)),
        "hit_rate": (n_hits > 0) * 1.0,
    }


def measure_lists(ids: np.ndarray, relevant: csr_array, n_items: int) -> dict[str, float]:
    """Return every metric of lists padded with -1. Each row of ``relevant`` has an entry."""
    values = {name: each.mean() for name, each in measure_each(ids, relevant, ids.shape[1]).items()}
    theirs = _implicit_metrics(ids, relevant)
    values |= {name: theirs[name] for name in ("ndcg", "map", "auc")}
    values["capped_precision"] = theirs["precision"]
    values["coverage"] = len(np.unique(ids[ids >= 0])) / n_items
    return {name: float(values[name]) for name in METRICS}


def _unseen_part(train: csr_array, test: csr_array) -> csr_array:
    if train.shape != test.shape:
        raise ValueError(
            f"The training and test matrices differ in shape: {train.shape} and {test.shape}."
        )
    if test.nnz == 0:
        raise ValueError("The test set is empty, so there is nothing to score.")
    unseen = without(test, train)
    message = (
        f"{test.nnz - unseen.nnz:,} of the {test.nnz:,} test pairs are also in the training data, "
        "and can never be recommended."
    )
    if unseen.nnz == 0:
        raise ValueError(f"{message} Split with sk_isrank.model_selection.train_test_split.")
    if unseen.nnz < test.nnz:
        warn(f"{message} They are left out.")
    return unseen


def evaluate(
    model: RecommenderBase, train: csr_array, test: csr_array, k: int, **options: bool
) -> dict[str, float]:
    """Return every metric for a model with implicit's ``recommend``, which gets ``options``."""
    test, n_items = _unseen_part(train, test), train.shape[1]
    users = np.flatnonzero(np.diff(test.indptr)).astype(np.int32)
    ids = empty_lists(len(users), check("K", k), np.dtype(np.float32))[0]
    # implicit's models fill a list that is longer than the catalogue with item 0.
    n = min(k, n_items)
    for start in range(0, len(users), _USERS_PER_CALL):
        rows = slice(start, start + _USERS_PER_CALL)
        liked = csr_matrix(train[users[rows]])  # implicit takes no sparse array.
        ids[rows, :n] = model.recommend(users[rows], liked, N=n, **options)[0]
    return measure_lists(ids, test[users], n_items)


def evaluate_histories(
    model: RecommenderBase, histories: csr_array, hidden: csr_array | None, k: int
) -> dict[str, float]:
    """Serve rows by fold-in. The targets are ``hidden``, or else a part of each row."""
    if hidden is None:
        histories, hidden = hide_fixed_part(histories)
        if hidden.nnz == 0:
            raise ValueError("No row has two interactions, so none can be hidden and scored.")
    return evaluate(model, histories, hidden, k, recalculate_user=True)
