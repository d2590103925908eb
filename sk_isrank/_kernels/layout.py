"""Served factors: in each row a vector, and then an item's bias or a user's 1."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


def vectors_of(factors: np.ndarray) -> np.ndarray:
    """Return a view of the vectors."""
    return factors[:, :-1]


def bias_of(factors: np.ndarray) -> np.ndarray:
    """Return a view of the biases."""
    return factors[:, -1]


def join(vectors: np.ndarray, bias: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    """Return new factors."""
    factors = np.empty((len(vectors), vectors.shape[1] + 1), dtype)
    vectors_of(factors)[:], bias_of(factors)[:] = vectors, bias
    return factors


def is_trained(factors: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Say of each row, or of those listed, whether it has a vector. An untrained one is zeros."""
    if rows is not None and len(rows) > len(factors):
        return is_trained(factors)[rows]
    trained = factors[slice(None) if rows is None else rows, 0] != 0
    if not trained.all():  # The first column nearly always decides.
        doubtful = ~trained if rows is None else rows[~trained]
        trained[~trained] = vectors_of(factors[doubtful]).any(axis=1)
    return trained
