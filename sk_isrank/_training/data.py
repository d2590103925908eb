"""What training learns from."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from .._sparse import count_columns


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Some users' histories, and how popular each item is among all users."""

    matrix: csr_array  # canonical
    weights: np.ndarray  # (entries,) or empty, if each counts once
    item_counts: np.ndarray  # (items,) with the users who are absent or held out
    item_chances: np.ndarray | None = None  # (items,) if they are a sample of the catalogue
    user_weights: np.ndarray | None = None  # (users,) if some count for less; part of the weights

    @classmethod
    def of(
        cls,
        matrix: csr_array,
        use_values: bool,
        item_counts: np.ndarray | None = None,
        user_weights: np.ndarray | None = None,
    ) -> "TrainingData":
        """Return the data of a matrix, which by default holds every user."""
        counts = count_columns(matrix) if item_counts is None else item_counts
        weights, lengths = value_weights(matrix, use_values), np.diff(matrix.indptr)
        if user_weights is not None:
            each = np.repeat(user_weights[: len(lengths)].astype(np.float32), lengths)
            weights = each * weights if len(weights) else each
        return cls(matrix, weights, counts, None, user_weights)


def value_weights(matrix: csr_array, use_values: bool) -> np.ndarray:
    """Return each interaction's weight in the loss, or nothing when values are not used.

    A weight is ``ln(1 + value / typical)``, scaled to a mean of 1 in its row, where ``typical`` is
    the row's geometric mean. The logarithm tames heavy tails, and working within a row makes the
    weights independent of the unit and of the other users.
    """
    if not use_values or matrix.nnz == 0:
        return np.empty(0, np.float32)
    lengths = np.diff(matrix.indptr)
    starts, lengths = matrix.indptr[:-1][lengths > 0], lengths[lengths > 0]

    def row_means(values: np.ndarray) -> np.ndarray:
        return np.repeat(np.add.reduceat(values, starts) / lengths, lengths)

    logs = np.log(matrix.data, dtype=np.float64)
    weights = np.logaddexp(0.0, logs - row_means(logs))
    return (weights / row_means(weights)).astype(np.float32)
