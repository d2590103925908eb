"""Compare ranked lists with the items that users really chose."""

import numpy as np
from implicit.evaluation import ranking_metrics_at_k
from scipy.sparse import csr_array, csr_matrix

from .._validation.matrices import entry_rows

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


def mean_ndcg(ids: np.ndarray, relevant: csr_array) -> float:
    """Return the NDCG of the lists, over the rows of ``relevant`` that have an entry."""
    return _implicit_metrics(ids, relevant)["ndcg"]


def measure_lists(ids: np.ndarray, relevant: csr_array, n_items: int) -> dict[str, float]:
    """Return every metric of lists padded with -1. Each row of ``relevant`` has an entry."""
    width = np.int64(relevant.shape[1])
    chosen = entry_rows(relevant) * width + relevant.indices
    offered = np.arange(len(ids))[:, None] * width + ids
    hits = (chosen[np.searchsorted(chosen[:-1], offered)] == offered) & (ids >= 0)
    n_hits = hits.sum(axis=1)
    values = _implicit_metrics(ids, relevant)
    values |= {
        "capped_precision": values["precision"],
        "precision": hits.mean(),
        "recall": np.mean(n_hits / np.diff(relevant.indptr)),
        "mrr": np.mean((n_hits > 0) / (1 + hits.argmax(axis=1))),
        "hit_rate": np.mean(n_hits > 0),
        "coverage": len(np.unique(ids[ids >= 0])) / n_items,
    }
    return {name: float(values[name]) for name in METRICS}
