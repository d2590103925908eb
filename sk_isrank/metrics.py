"""Ranking metrics for our models and implicit's, and scorers for scikit-learn's searches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from implicit.recommender_base import RecommenderBase
from sklearn.base import BaseEstimator

from ._data.answers import NamedColumns, make_table
from ._data.checks import check, warn
from ._data.columns import Table, backend_of, collect
from ._data.kinds import KindNames, target_rows
from ._data.log import Columns, read_log
from ._data.matrices import MatrixLike, as_matrix, column_labels, refuse_reordered
from ._estimators.event_measures import measure_events
from ._estimators.events import EventRecommender, event_model_of
from ._estimators.isrank import measure_histories
from ._estimators.matrix_model import check_columns
from ._estimators.pipelines import unwrap
from ._evaluation.measures import METRICS, evaluate, measure_each, read_lists
from ._kernels.sparse import without

__all__ = ["list_metrics", "make_ranking_scorer", "ranking_metrics"]


def ranking_metrics(
    model: RecommenderBase, train_user_items: MatrixLike, test_user_items: MatrixLike, K: int = 10
) -> dict[str, float]:
    """Rank once for the users who have test items, and return every metric at ``K``.

    Parameters
    ----------
    model : object
        A fitted model with implicit's ``recommend``: ours, or one of implicit's.
    train_user_items : sparse matrix of shape (n_users, n_items)
        What the model was fitted on. These items are not recommended.
    test_user_items : sparse matrix of shape (n_users, n_items)
        The items to find. Pairs that are also in training are left out, with a warning.
    K : int, default=10
        The length of the lists.

    Returns
    -------
    dict of float
        ``"ndcg"``, ``"map"``, ``"auc"``
            From ``implicit.evaluation``.
        ``"capped_precision"``
            What implicit calls precision: all hits, over the most that were possible.
        ``"precision"``, ``"recall"``
            A user's hits over ``K``, and over the user's test items, averaged.
        ``"mrr"``, ``"hit_rate"``
            The mean of one over the first hit's rank, and the share of users with a hit.
        ``"coverage"``
            The share of all items that are in some list.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_isrank import ISRank
    >>> from sk_isrank.metrics import ranking_metrics
    >>> train = np.tile(np.eye(2), (10, 10)) - np.eye(20)
    >>> model = ISRank(factors=8, random_state=0).fit(train)
    >>> metrics = ranking_metrics(model, train, np.eye(20), K=4)
    >>> metrics["ndcg"], metrics["precision"], metrics["capped_precision"]
    (1.0, 0.25, 1.0)
    """
    for table in (train_user_items, test_user_items):
        check_columns(model, table)
    refuse_reordered(column_labels(train_user_items), test_user_items)
    train = as_matrix(train_user_items, "train_user_items")
    return evaluate(model, train, as_matrix(test_user_items, "test_user_items"), K)


def list_metrics(
    lists: Table,
    events: Table,
    K: int = 10,
    *,
    user: str = "user",
    item: str = "item",
    seen: Table | None = None,
    by_user: bool = False,
    kind: str | None = None,
    target: KindNames = None,
    negative: KindNames = None,
) -> dict[str, float] | Table:
    """Score a finished table of lists, from any system, against what users then chose.

    Parameters
    ----------
    lists : table
        With the user and item columns. A user's rows are taken in the order of the column ``rank``,
        or else of the highest ``score`` or ``prediction``. Without those they are taken as they
        come, and any other column that could be a score is an error.
    events : table
        The events to find. Every user in it counts, and one without a list scores 0.
    K : int, default=10
        How much of each list is read.
    user, item : str, default="user" and "item"
        The id columns of every table.
    seen : table, optional
        Events, such as the training ones, whose pairs are not to be found again.
    by_user : bool, default=False
        If True, return a table with a row for each user.
    kind, target, negative : optional
        As in :class:`~sk_isrank.EventRecommender`. Only the target rows of ``events`` and of
        ``seen`` then count.

    Returns
    -------
    dict of float, or table
        ``"ndcg"``, ``"map"``, ``"precision"``, ``"recall"``, ``"mrr"`` and ``"hit_rate"``, as in
        :func:`ranking_metrics`.

    Examples
    --------
    >>> import pandas as pd
    >>> from sk_isrank.metrics import list_metrics
    >>> lists = pd.DataFrame({"user": ["ann", "ann", "bob"], "item": ["tea", "jam", "saw"]})
    >>> events = pd.DataFrame({"user": ["ann", "bob"], "item": ["jam", "axe"]})
    >>> list_metrics(lists, events, K=2)["recall"]
    0.5
    >>> list_metrics(lists, events, K=2, by_user=True)[["user", "mrr"]]
      user  mrr
    0  ann  0.5
    1  bob  0.0
    """
    columns = Columns(user, item)
    k = check("K", K)
    is_by_user = check("by_user", by_user)
    lists = collect(lists)
    events, seen = map(Columns(user, item, kind=kind).collect, (events, seen))
    are_targets = target_rows([t for t in (events, seen) if t is not None], kind, target, negative)
    log = read_log(events, columns).select(are_targets[0])
    targets = log.pairs().matrix
    if seen is not None:
        earlier = read_log(seen, columns, log.user_ids, log.item_ids)
        past = earlier.select(are_targets[1]).pairs().matrix
        targets = without(targets, past[: targets.shape[0], : targets.shape[1]])
    if len(users := np.flatnonzero(np.diff(targets.indptr))) == 0:
        raise ValueError("events has no pair to find, so there is nothing to score.")
    if ((ids := read_lists(lists, columns, log, users, k)) < 0).all():
        warn("None of the users in events has a list, so every metric is 0.")
    values = measure_each(ids, targets[users], k)
    if is_by_user:
        named: NamedColumns = [(user, log.user_ids.ids[users]), *values.items()]
        return make_table(named, backend_of(events), {user: log.user_ids.form})
    return {name: float(each.mean()) for name, each in values.items()}


@dataclass(frozen=True)
class _RankingScorer:
    metric: str
    K: int

    def __call__(self, estimator: BaseEstimator, X: MatrixLike, y: MatrixLike = None) -> float:
        if y is not None:  # Events have no y, and a lazy table warns when asked for its labels.
            refuse_reordered(column_labels(X), y)
        estimator, X = unwrap(estimator, X)
        if isinstance(estimator, EventRecommender):
            model = event_model_of(estimator)
            events = model.schema.columns.collect(X, "time", "kind")
            return measure_events(model, events, self.K)[self.metric]
        return measure_histories(estimator, X, y, self.K)[self.metric]


def make_ranking_scorer(metric: str = "ndcg", K: int = 10) -> Callable[..., float]:
    """Return a scorer that measures as the estimator's ``score`` does, by another metric.

    Parameters
    ----------
    metric : str, default="ndcg"
        A key of the result of :func:`ranking_metrics`.
    K : int, default=10
        The length of the lists.

    Returns
    -------
    callable
        ``scorer(estimator, X, y=None)``, for an ``ISRank``, an ``EventRecommender``, or a
        ``Pipeline``, search or ``FrozenEstimator`` around one.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.model_selection import cross_validate
    >>> from sk_isrank import ISRank
    >>> from sk_isrank.metrics import make_ranking_scorer
    >>> X = np.tile(np.eye(2), (15, 10))
    >>> scoring = {name: make_ranking_scorer(name, K=5) for name in ("recall", "mrr")}
    >>> cross_validate(ISRank(8, random_state=0), X, cv=3, scoring=scoring)["test_recall"]
    array([1., 1., 1.])
    """
    if metric not in METRICS:
        raise ValueError(f"metric must be one of {', '.join(map(repr, METRICS))}; got {metric!r}.")
    return _RankingScorer(metric, check("K", K))
