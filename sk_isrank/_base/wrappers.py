"""Find the model inside scikit-learn's wrappers."""

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from .._validation.matrices import MatrixLike


def unwrap(
    estimator: BaseEstimator, X: MatrixLike | None = None
) -> tuple[BaseEstimator, MatrixLike | None]:
    """Return the model at the end of any pipelines, and ``X`` as it would reach that model."""
    while isinstance(estimator, Pipeline):
        if X is not None and len(estimator) > 1:
            X = estimator[:-1].transform(X)
        estimator = estimator[-1]
    return estimator, X
