"""Predict rows of factors from features, by a ridge regression."""

import numpy as np
from scipy.sparse import csr_array

from .._evaluation.holdouts import FEWEST_USERS, thinned
from .._kernels.threads import for_each_block
from .._sparse import make_csr

_PENALTIES, _TRIED_COLUMNS = np.array([1.5, 4, 10, 25], np.float32), 8
# Ranking does best with a lighter penalty than the squared error does.
_LIGHTENING = 0.4
# Conjugate gradients are stopped early, which ranks as well as solving.
_STEPS, _COLUMNS_PER_BLOCK = 4, 17
# Of a large catalogue, this many entries are learned from, and fewer choose the penalty.
_MOST_ENTRIES, _MOST_TRIED_ENTRIES = 2**22, 2**20


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->j", left, right)) + 1e-30


def _usable(rows: csr_array, counts: np.ndarray, most: int) -> np.ndarray:
    """Return the rows to learn from, which are a sample of very many."""
    lengths = np.diff(rows.indptr)
    used = np.flatnonzero((counts > 0) & (lengths > 0))
    return thinned(used, max(len(used) * most // max(int(lengths[used].sum()), 1), 1))


def _solve(
    rows: csr_array, targets: np.ndarray, counts: np.ndarray, penalties: np.ndarray, threads: int
) -> np.ndarray:
    """Return the coefficients for each column of the targets, with that column's penalty.

    A row counts by the logarithm of its count, since a vector from few events is mostly noise.
    """
    weights = np.log1p(counts, dtype=np.float32)
    values = rows.data * np.repeat(weights / weights.mean(), np.diff(rows.indptr))
    weighted = make_csr(values, rows.indices, rows.indptr, rows.shape).T.tocsr()
    squares = np.bincount(rows.indices, values * rows.data, rows.shape[1]).astype(np.float32)
    result = np.empty((rows.shape[1], targets.shape[1]), np.float32)

    def solve(columns: slice) -> None:
        residual, penalty = weighted @ targets[:, columns], penalties[columns]
        scales = 1 / (squares[:, None] + penalty)
        solution, direction = np.zeros_like(residual), residual * scales
        size = _dots(residual, direction)
        for _ in range(_STEPS):
            moved = weighted @ (rows @ direction) + penalty * direction
            step = size / _dots(direction, moved)
            solution += step * direction
            residual -= step * moved
            scaled = residual * scales
            size, previous = _dots(residual, scaled), size
            direction = scaled + size / previous * direction
        result[:, columns] = solution

    for_each_block(solve, targets.shape[1], _COLUMNS_PER_BLOCK, threads)
    return result


def _mean(factors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    weights = np.log1p(counts) + 1e-30
    return np.asarray(np.einsum("i,ij->j", weights / weights.sum(), factors), np.float32)


def choose_penalty(rows: csr_array, factors: np.ndarray, counts: np.ndarray, threads: int) -> float:
    """Return a penalty, by how well each predicts a few columns of a quarter of the rows."""
    used = np.random.default_rng(0).permutation(_usable(rows, counts, _MOST_TRIED_ENTRIES))
    held, used = np.split(used, [len(used) // 4])
    if len(held) < FEWEST_USERS:
        return float(_PENALTIES[0])
    tried = factors[:, :_TRIED_COLUMNS].astype(np.float32)
    targets = np.tile(tried - _mean(tried, counts), len(_PENALTIES))
    penalties = _PENALTIES.repeat(tried.shape[1])
    predicted = rows[held] @ _solve(rows[used], targets[used], counts[used], penalties, threads)
    errors = _mean((predicted - targets[held]) ** 2, counts[held]).reshape(len(_PENALTIES), -1)
    return float(_PENALTIES[errors.sum(axis=1).argmin()]) * _LIGHTENING


def fit_ridge(
    rows: csr_array, factors: np.ndarray, counts: np.ndarray, penalty: float, threads: int
) -> np.ndarray:
    """Return the factors' mean row, and then a row of coefficients for each feature."""
    result = np.zeros((1 + rows.shape[1], factors.shape[1]), np.float32)
    result[0] = _mean(factors, counts)
    if len(used := _usable(rows, counts, _MOST_ENTRIES)):
        targets = factors[used].astype(np.float32) - result[0]
        penalties = np.full(factors.shape[1], penalty, np.float32)
        result[1:] = _solve(rows[used], targets, counts[used], penalties, threads)
    return result
