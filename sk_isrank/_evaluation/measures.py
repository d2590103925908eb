"""Compare lists with what users chose: those of a model of matrices, or of any table."""

import narwhals.stable.v2 as nw
import numpy as np
from implicit.evaluation import ranking_metrics_at_k
from implicit.recommender_base import RecommenderBase
from scipy.sparse import csr_array, csr_matrix

from .._data.amounts import read_numbers
from .._data.checks import check, warn
from .._data.columns import Table, as_table, get_column
from .._data.log import Columns, Log, read_log
from .._data.timing import group_min_max
from .._kernels.ranking import empty_lists
from .._kernels.sparse import entry_rows, locate, without
from .holdouts import hide_fixed_part

_FROM_IMPLICIT = "ndcg", "map", "auc"
METRICS = *_FROM_IMPLICIT, "capped_precision", "precision", "recall", "mrr", "hit_rate", "coverage"

_USERS_PER_CALL = 32_768

# The names of the columns that can order a list, and whether their lowest value comes first.
_ORDERS = {"rank": 1, "score": -1, "prediction": -1}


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
    hits = _hits(ids, relevant)
    sizes = np.diff(relevant.indptr)
    places = np.arange(ids.shape[1])
    n_hits = hits.sum(axis=1)
    most = np.minimum(sizes, min(k, relevant.shape[1]))
    return {
        "ndcg": ndcg_of_hits(np.nonzero(hits), most, min(k, 2**31)),
        "map": (hits * np.cumsum(hits, axis=1) / (places + 1)).sum(axis=1) / most,
        "precision": n_hits / k,
        "recall": n_hits / sizes,
        "mrr": (n_hits > 0) / (1 + hits.argmax(axis=1)),
        "hit_rate": (n_hits > 0) * 1.0,
    }


def measure_beyond(
    ids: np.ndarray, relevant: csr_array, shares: np.ndarray, has_values: bool
) -> dict[str, np.ndarray]:
    """Return each list's novelty, given the items' shares of the users, and its hits' value."""
    is_listed = ids >= 0
    # An item that the log lacks is as rare as any.
    bits = -np.log2(np.append(shares, shares.min())[np.minimum(ids, len(shares))])
    found = {"novelty": (bits * is_listed).sum(axis=1) / np.maximum(is_listed.sum(axis=1), 1)}
    if has_values:
        lists, places = np.nonzero(_hits(ids, relevant))
        values = relevant.data[locate(relevant, lists, ids[lists, places])[0]]
        found["hit_value"] = np.bincount(lists, values, len(ids))
    return found


def measure_lists(ids: np.ndarray, relevant: csr_array, n_items: int) -> dict[str, float]:
    """Return every metric of lists padded with -1. Each row of ``relevant`` has an entry."""
    values = {name: each.mean() for name, each in measure_each(ids, relevant, ids.shape[1]).items()}
    theirs = _implicit_metrics(ids, relevant)
    values |= {name: theirs[name] for name in _FROM_IMPLICIT}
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


def _sort_keys(table: nw.DataFrame[Table], columns: Columns, log: Log) -> np.ndarray:
    others = [name for name in table.columns if name not in (columns.user, columns.item)]
    for wanted, sign in _ORDERS.items():
        for name in (name for name in others if str(name).casefold() == wanted):
            return sign * read_numbers(get_column(table, wanted, name), wanted)
    for name in (name for name in others if table.get_column(name).dtype.is_numeric()):
        values = np.nan_to_num(table.get_column(name).to_numpy().astype(float))
        # An attribute of the user or of the item, such as a price, is no order.
        sides = (log.users, log.items)
        spans = (group_min_max(ids, values, ids.max(initial=0) + 1) for ids in sides)
        if all((lowest < highest).any() for lowest, highest in spans):
            raise ValueError(
                f"The lists have no column 'rank' or 'score', but {name!r} may be one. Rename it, "
                "or drop it to take the rows as they come."
            )
    return np.zeros(len(table))


def read_lists(
    lists: Table, columns: Columns, known: Log, wanted: np.ndarray, k: int
) -> np.ndarray:
    """Return the first ``k`` items for some users of ``known``, which are sorted. -1 is padding.

    An item that is listed again keeps its place, and is no second hit.
    """
    table, n_users = as_table(lists), len(known.user_ids)
    log = read_log(lists, Columns(columns.user, columns.item), known.user_ids, known.item_ids)
    log.user_ids.warn_of_mistakes(n_users)
    log.item_ids.warn_of_mistakes(len(known.item_ids))
    keys = _sort_keys(table, columns, log)
    rows = np.flatnonzero(np.isin(log.users, wanted))
    rows = rows[np.lexsort((keys[rows], log.users[rows]))]
    users, items = np.searchsorted(wanted, log.users[rows]), log.items[rows]
    places = np.arange(len(rows)) - np.searchsorted(users, users)
    firsts = np.unique(users.astype(np.int64) * len(log.item_ids) + items, return_index=True)[1]
    kept = firsts[places[firsts] < k]
    ids, _ = empty_lists(len(wanted), min(k, places.max(initial=0) + 1), np.dtype(np.float32))
    ids[users[kept], places[kept]] = items[kept]
    return ids
