"""Predict rows of factors from features, by a ridge regression."""

import numpy as np
from scipy.sparse import csr_array

from .._evaluation.holdouts import thinned
from .._kernels.threads import for_each_block

# Conjugate gradients are stopped early, which ranks as well as solving.
_STEPS, _COLUMNS_PER_BLOCK = 8, 33
_MOST_ENTRIES = 2**23


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->j", left, right)) + 1e-30


def fit_ridge(
    rows: csr_array, factors: np.ndarray, counts: np.ndarray, penalty: float, num_threads: int
) -> np.ndarray:
    """Return the factors' mean row, and then a row of coefficients for each feature.

    A row counts by the logarithm of its count, since a vector from few events is mostly noise.
    """
    used = np.flatnonzero((counts > 0) & (np.diff(rows.indptr) > 0))
    used = thinned(used, max(len(used) * _MOST_ENTRIES // max(rows[used].nnz, 1), 1))
    result = np.zeros((1 + rows.shape[1], factors.shape[1]), np.float32)
    result[0] = np.average(factors, axis=0, weights=np.log1p(counts) + 1e-30)
    if len(used) == 0:
        return result
    weights = np.log1p(counts[used], dtype=np.float32)
    matrix = rows[used]
    weighted = csr_array(matrix.T.multiply(weights / weights.mean()))
    diagonal = (weighted.multiply(matrix.T).sum(axis=1) + np.float32(penalty))[:, None]

    def solve(columns: slice) -> None:
        residual = weighted @ (factors[used, columns].astype(np.float32) - result[0, columns])
        solution, direction = np.zeros_like(residual), residual / diagonal
        size = _dots(residual, direction)
        for _ in range(_STEPS):
            moved = weighted @ (matrix @ direction) + np.float32(penalty) * direction
            step = size / _dots(direction, moved)
            solution += step * direction
            residual -= step * moved
            scaled = residual / diagonal
            size, previous = _dots(residual, scaled), size
            direction = scaled + size / previous * direction
        result[1:, columns] = solution

    for_each_block(solve, factors.shape[1], _COLUMNS_PER_BLOCK, num_threads)
    return result
