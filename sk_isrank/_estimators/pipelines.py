"""Take histories through the steps that may stand before an ``ISRank``."""

import copy

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array, csr_matrix
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._data.matrices import MatrixLike, as_matrix
from .._kernels.sparse import with_values
from .isrank import ISRank


def unwrap(
    estimator: BaseEstimator, X: MatrixLike | None = None
) -> tuple[BaseEstimator, MatrixLike | None]:
    """Return the model inside any pipelines, searches or freezing, and ``X`` as it gets there."""
    if isinstance(estimator, Pipeline):
        if X is not None and len(estimator) > 1:
            X = estimator[:-1].transform(X)
        return unwrap(estimator[-1], X)
    if isinstance(estimator, FrozenEstimator):
        return unwrap(estimator.estimator, X)
    best = getattr(estimator, "best_estimator_", None)
    return (estimator, X) if best is None else unwrap(best, X)


def final_model(estimator: BaseEstimator) -> ISRank:
    while isinstance(estimator, Pipeline):
        estimator = estimator[-1]
    if not isinstance(estimator, ISRank):
        raise ValueError(
            f"estimator must be an ISRank, or a Pipeline that ends in one; got {estimator!r}."
        )
    return estimator


def _counted(estimator: BaseEstimator, matrix: csr_array) -> csr_array:
    """Return all ones, unless values are used, so that repeats do not count."""
    uses_values = final_model(estimator).use_values
    return matrix if uses_values else with_values(matrix, np.ones(matrix.nnz, np.float32))


def fit_steps(estimator: BaseEstimator, matrix: csr_array) -> None:
    """Fit the steps of any pipeline, but not the last."""
    X = _counted(estimator, matrix)
    while isinstance(estimator, Pipeline):
        if len(estimator) > 1:
            # A step may be written for implicit, and may work in place.
            steps = estimator[:-1]
            X = steps.fit_transform(csr_matrix(X, copy=True))
            estimator.steps[:-1] = steps.steps  # With memory=, clones were fitted.
        estimator = estimator[-1]
    if X.shape != matrix.shape:
        raise ValueError("The pipeline's steps must keep one row a user and one column an item.")


def as_trained(estimator: BaseEstimator, histories: csr_array) -> csr_array:
    """Return histories as a fitted estimator's ``ISRank`` gets them."""
    histories = _counted(estimator, histories)
    if isinstance(estimator, ISRank) or histories.shape[0] == 0:
        return histories
    # The steps have not seen the last items, which only a table of features had.
    width = getattr(estimator, "n_features_in_", None) or histories.shape[1]
    known = as_matrix(unwrap(estimator, csr_matrix(histories[:, :width], copy=True))[1])
    return sparse.hstack([known, histories[:, width:]], "csr")


def with_final_model(estimator: BaseEstimator, final: ISRank) -> BaseEstimator:
    """Return an estimator that ends in another ``ISRank``, after the same steps."""
    if not isinstance(estimator, Pipeline):
        return final
    name, last = estimator.steps[-1]
    pipeline = copy.copy(estimator)
    pipeline.steps = [*estimator.steps[:-1], (name, with_final_model(last, final))]
    return pipeline
