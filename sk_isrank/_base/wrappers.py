"""Find the model inside scikit-learn's wrappers."""

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._validation.matrices import MatrixLike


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
