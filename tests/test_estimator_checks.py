"""scikit-learn's own checks. They fit on arrays and labels, so two classes need an adapter."""

import numpy as np
import pandas as pd
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted

from sk_isrank import EventRecommender, ISRank
from sk_isrank._data.matrices import as_matrix
from sk_isrank.bpr import BayesianPersonalizedRanking


class TakesArrays:
    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags


class DropIn(TakesArrays, BayesianPersonalizedRanking):
    def fit(self, X, y=None):
        super().fit(as_matrix(X), show_progress=False)
        return self


def as_events(X):
    users, items = as_matrix(X).nonzero()
    return pd.DataFrame({"user": users, "item": items})


class Tables(TakesArrays, EventRecommender):
    def fit(self, X, y=None):
        return super().fit(as_events(X))

    def partial_fit(self, X, y=None):
        return super().partial_fit(as_events(X)) if self.__sklearn_is_fitted__() else self.fit(X)

    def predict(self, X):
        check_is_fitted(self)
        ids = as_matrix(X).toarray()[:, [0, -1]].round()
        return np.nan_to_num(super().predict(pd.DataFrame(ids, columns=["user", "item"])))

    def score(self, X, y=None):
        return super().score(as_events(X).assign(user=-1))


def not_applicable(estimator):
    no_columns = dict.fromkeys(
        ["check_n_features_in", "check_n_features_in_after_fitting"], "It has no such attribute."
    )
    if isinstance(estimator, DropIn):
        constructor = "check_do_not_raise_errors_in_init_or_set_params"
        return no_columns | {constructor: "implicit's constructor converts dtype."}
    return no_columns if isinstance(estimator, Tables) else {}


@parametrize_with_checks(
    [
        ISRank(),
        ISRank(4, iterations=3, n_neighbors=3),
        DropIn(4, iterations=3),
        Tables(ISRank(4, iterations=3, random_state=0)),
    ],
    expected_failed_checks=not_applicable,
)
def test_estimator_checks(estimator, check):
    check(estimator)
