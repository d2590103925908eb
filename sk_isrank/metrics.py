"""Ranking metrics for our models and implicit's, and scorers for scikit-learn's searches."""

from collections.abc import Callable
from dataclasses import dataclass

from implicit.recommender_base import RecommenderBase
from sklearn.base import BaseEstimator

from ._base.factors import check_columns
from ._base.wrappers import unwrap
from ._evaluation.measures import METRICS
from ._evaluation.protocols import evaluate
from ._events.estimator import EventRecommender, event_model_of
from ._events.scoring import measure_events
from ._isrank import measure_histories
from ._validation.labels import column_labels, refuse_reordered
from ._validation.matrices import MatrixLike, as_matrix
from ._validation.parameters import check

__all__ = ["make_ranking_scorer", "ranking_metrics"]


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


@dataclass(frozen=True)
class _RankingScorer:
    metric: str
    K: int

    def __call__(self, estimator: BaseEstimator, X: MatrixLike, y: MatrixLike = None) -> float:
        refuse_reordered(column_labels(X), y)
        estimator, X = unwrap(estimator, X)
        if isinstance(estimator, EventRecommender):
            return measure_events(event_model_of(estimator), X, self.K)[self.metric]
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
