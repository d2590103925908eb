"""The labels of a table that is a users x items matrix. A column's position is its item."""

import numpy as np
from scipy import sparse

from .matrices import MatrixLike


def column_labels(X: MatrixLike) -> np.ndarray | None:
    """Return the labels of a table's columns, or of one row, if all are text or integers."""
    if sparse.issparse(X):
        return None
    labels = getattr(X, "column_names", getattr(X, "columns", None))
    if labels is None and hasattr(X, "to_frame"):
        labels = getattr(X, "index", None)
    values = [] if labels is None else list(labels)
    if {type(label) for label in values} not in ({str}, {int}):
        return None
    return np.array(values, dtype=object)


def refuse_reordered(known: np.ndarray | None, X: MatrixLike) -> None:
    """Raise an error if ``X`` starts with the known columns, but in another order."""
    if known is None or (labels := column_labels(X)) is None:
        return
    if set(first := labels[: len(known)]) == set(known) and list(first) != list(known):
        raise ValueError(
            "The feature names should match those that were passed during fit.\nFeature names "
            "must be in the same order as they were in fit."
        )
