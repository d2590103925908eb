"""Compare ranked lists with the items that users really chose."""

import numpy as np
from implicit.evaluation import ranking_metrics_at_k
from scipy.sparse import csr_array, csr_matrix

from .._kernels.sparse import entry_rows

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
