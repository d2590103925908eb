"""How much each feature counts: more if it is rare, and nothing if its group says nothing."""

import numpy as np
from scipy.sparse import csr_array

from .._evaluation.holdouts import thinned
from .._kernels.layout import vectors_of
from .._validation.features import FeatureMatrix
from .._validation.matrices import count_columns, entry_rows, make_csr, select_entries

# A group counts in full if it tells this share of what the best one does.
_AMPLE_SHARE = 0.25
_MOST_ROWS = 50_000


def rarities(given: FeatureMatrix) -> np.ndarray:
    """Return the inverse document frequency of counts, and 1 in a group of other numbers.

    A feature that one row has, or that all have alike, tells no rows apart, and gets 0.
    """
    matrix, groups = given
    counts, n_rows = count_columns(matrix), np.count_nonzero(np.diff(matrix.indptr))
    some_value = np.zeros(len(groups), np.float32)
    some_value[matrix.indices] = matrix.data
    varies, is_count = np.zeros(len(groups), bool), np.ones(groups.max(initial=0) + 1, bool)
    varies[matrix.indices[matrix.data != some_value[matrix.indices]]] = True
    is_count[groups[matrix.indices[(matrix.data < 0) | (matrix.data % 1 != 0)]]] = False
    values = np.where(is_count[groups], 1 + np.log((1 + n_rows) / (1 + counts)), 1)
    return (values * (counts > 1) * (varies | (counts < n_rows))).astype(np.float32)


def unit_rows(matrix: csr_array, scales: np.ndarray) -> csr_array:
    """Return rows of length 1 or 0, with a column for each feature that has a scale."""
    is_used = scales > 0
    kept = select_entries(matrix, is_used[matrix.indices])
    values, rows = kept.data * scales[kept.indices].astype(np.float64), entry_rows(kept)
    values /= np.sqrt(np.bincount(rows, values**2, len(kept.indptr)))[rows]
    columns, shape = np.cumsum(is_used)[kept.indices] - 1, (kept.shape[0], int(is_used.sum()))
    return make_csr(values.astype(np.float32), columns, kept.indptr, shape)


def _likeness(rows: csr_array, directions: np.ndarray) -> float:
    """Return the mean cosine of the directions of two rows that share features, plus its error."""
    squares = rows.multiply(rows)
    counts, masses = np.maximum(count_columns(rows), 2), squares.sum(axis=0)
    sums = rows.T @ directions
    # Each feature speaks for its rows, and not for their pairs, so that common ones do not decide.
    means = (np.einsum("ij,ij->i", sums, sums) - masses) / (counts - 1)
    total = max(float(masses[count_columns(rows) > 1].sum()), 1e-6)
    error = np.sqrt(2 * ((masses / counts) ** 2).sum() / directions.shape[1]) / total
    return max(float(means.sum()) / total, 0.0) + min(float(error), 1.0)


def weigh_groups(given: FeatureMatrix, factors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return weights from 0 to 1, by how alike the factors of the rows that share features are."""
    n_groups, used = given.groups.max(initial=0) + 1, thinned(np.flatnonzero(counts), _MOST_ROWS)
    if n_groups == 1 or len(used) < 2:
        return np.ones(n_groups, np.float32)
    directions = vectors_of(factors)[used] - vectors_of(factors)[used].mean(axis=0)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12
    matrix, scales = given.matrix[used], rarities(given)
    found = np.full(n_groups, np.nan)
    for group in range(n_groups):
        rows = unit_rows(matrix, scales * (given.groups == group))
        if (count_columns(rows) > 1).any():
            found[group] = _likeness(rows, directions)
    # A group that no two rows share yet gets the benefit of the doubt.
    ample = _AMPLE_SHARE * np.nan_to_num(found).max() or 1
    return np.sqrt(np.fmin(found / ample, 1)).astype(np.float32)
