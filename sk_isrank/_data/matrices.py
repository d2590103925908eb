"""Turn whatever a user passes as a matrix of interactions or of features into a canonical CSR."""

import copy
from typing import Any, NamedTuple

import numpy as np
from implicit.utils import ParameterWarning
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csr_array
from sklearn.utils import check_array

from .._kernels.sparse import make_csr
from .checks import MAX_MAGNITUDE, MAX_SIDE, check_model_size, check_sides, warn

MatrixLike = Any  # A sparse matrix, a data frame or an array-like: SciPy has no types.
_ADVICE_ON_NEGATIVES = (
    "Interactions are positive signals, so drop dislikes and returns. A dropped item can be "
    "recommended to that user: to keep it out of a list, pass it to recommend in filter_items."
)


def _check_structure(X: MatrixLike, name: str) -> None:
    """Refuse index arrays that would make SciPy or the kernels read outside their memory."""
    try:
        if X.format in ("csr", "csc", "bsr"):
            copy.copy(X).check_format(full_check=True)  # It trims the arrays of its matrix.
            if (X.indptr[1:] < X.indptr[:-1]).any():  # SciPy skips this if the last entry is 0.
                raise ValueError("indptr must not fall")
        elif X.format == "coo":
            sparse.coo_array((X.data, (X.row, X.col)), shape=X.shape)
    except ValueError as error:
        raise ValueError(f"{name} has a broken sparse structure: {error}.") from None


def as_amounts(values: np.ndarray, name: str, advice: str = _ADVICE_ON_NEGATIVES) -> np.ndarray:
    """Return floats that are finite and not negative, or count those that are not."""
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers; got dtype {values.dtype}.")
    if values.size and not 0 <= values.min() <= values.max() < np.inf:
        if count := np.count_nonzero(~np.isfinite(values)):
            raise ValueError(
                f"{name} has {count:,} NaN or infinite value(s). Drop them, or put 0 where there "
                "was no interaction."
            )
        raise ValueError(
            f"Negative values in data: {name} has {np.count_nonzero(values < 0):,}. {advice}"
        )
    is_float = values.dtype in (np.float32, np.float64)
    return values if is_float else values.astype(np.result_type(values, np.float32))


def _from_dense(X: MatrixLike, name: str, refuse_tables: bool) -> csr_array:
    # Sparse columns with another fill value than 0 or NaN hold that value in every gap.
    fills = [getattr(kind, "fill_value", 1) for kind in set(getattr(X, "dtypes", ()))]
    is_sparse = bool(fills) and not np.nan_to_num(np.array(fills, float)).any()
    try:
        given = np.asarray(X) if isinstance(X, np.matrix) else X
        array = check_array(given, accept_sparse=is_sparse, ensure_all_finite=False)
    except ValueError as error:
        if not hasattr(X, "columns"):
            raise
        raise ValueError(
            f"{name} must be a users x items matrix of numbers ({error}). For a table of events, "
            "use sk_isrank.EventRecommender."
        ) from None
    if sparse.issparse(array):  # A frame of sparse columns.
        return _from_sparse(array, name)
    ids = array[:, :2]
    if refuse_tables and array.shape[1] in (2, 3) and (ids == ids.round()).all() and ids.max() > 1:
        raise ValueError(
            f"{name} looks like a table of (user, item[, value]) rows, not a users x items matrix. "
            "Pass the table to sk_isrank.EventRecommender. If it is a matrix of counts for "
            f"{array.shape[1]} items, pass it as a sparse matrix."
        )
    return csr_array(as_amounts(array, name))


def _from_sparse(X: MatrixLike, name: str) -> csr_array:
    check_sides(X.shape)
    if X.ndim == 1:
        X = X.reshape(1, -1)
    if X.ndim != 2:
        raise ValueError(f"{name} must be a users x items matrix; got shape {X.shape}.")
    _check_structure(X, name)
    # Values become floats before repeats are summed: int8 would overflow, and -1 could hide.
    if X.format != "csr":
        X = X.tocoo()
        X = csr_array((as_amounts(X.data, name), (X.row, X.col)), shape=X.shape)
    stored = slice(X.indptr[-1])
    return make_csr(as_amounts(X.data[stored], name), X.indices[stored], X.indptr, X.shape)


def _is_canonical_row(X: MatrixLike) -> bool:
    """Recognise a clean ``X[user]`` cheaply: the general checks would slow a live request."""
    if type(X) not in (csr_array, sparse.csr_matrix) or X.shape[:-1] != (1,):
        return False
    items, values = X.indices, X.data
    return bool(
        values.dtype.char in "fd"
        and X.indptr.tolist() == [0, len(items)]
        and 0 < len(items) == len(values)
        and 0 <= items[0] <= items[-1] < X.shape[1] <= MAX_SIDE
        and (items[1:] > items[:-1]).all()
        and 0 < values.min() <= values.max() < np.inf
    )


def as_matrix(X: MatrixLike, name: str = "X", *, refuse_tables: bool = False) -> csr_array:
    """Return ``X`` with sorted indices, no repeats and only positive, finite floats.

    The result may share memory with ``X``, and must not be changed.
    """
    if _is_canonical_row(X):
        return X  # Either kind serves as one row, and converting would double the cost.
    matrix = _from_sparse(X, name) if sparse.issparse(X) else _from_dense(X, name, refuse_tables)
    if not (matrix.has_canonical_format and matrix.data.all()):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrix


def to_csr(X: MatrixLike) -> MatrixLike:
    """Convert a sparse matrix of any layout, and leave its values and anything else alone."""
    if not sparse.issparse(X) or X.format == "csr":
        return X
    check_sides(X.shape)
    _check_structure(X, "The matrix")
    return X.astype(np.result_type(X.dtype, np.float32), copy=False).tocsr()


def as_magnitudes(X: MatrixLike, name: str) -> MatrixLike:
    """Drop the signs of a sparse matrix's values, with a warning: implicit's BPR ignores them."""
    if not sparse.issparse(X) or X.format not in ("csr", "csc", "coo") or not (X.data < 0).any():
        return X
    warn(
        f"{name} has negative values. As in implicit, they count as interactions.", ParameterWarning
    )
    positive = copy.copy(X)
    positive.data = np.abs(X.data, dtype=np.float64)
    return positive


def as_marks(X: MatrixLike) -> MatrixLike:
    """Return a sparse matrix with 1 for each value that is not 0, such as a dislike's -1."""
    marks = copy.copy(X) if X.format in ("csr", "csc", "coo", "bsr") else X.tocoo()
    marks.data = (marks.data != 0).astype(np.float32)
    return to_csr(marks)


def as_training_matrix(X: MatrixLike, factors: int) -> csr_array:
    """Return the canonical matrix, unless a model of it would be past the size limits."""
    if sparse.issparse(X):
        check_model_size(X.shape, X.nnz, factors)  # Converting would already allocate by rows.
    matrix = as_matrix(X, refuse_tables=True)
    check_model_size(matrix.shape, matrix.nnz, factors)
    return matrix


def as_factors(values: ArrayLike | None, name: str) -> np.ndarray | None:
    """Return factors in a layout that the kernels accept; the same array if it has one."""
    if values is None:
        return None
    array = np.asarray(values)
    if array.ndim != 2 or 0 in array.shape or array.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must be a non-empty 2-D array of numbers; got shape {array.shape} and dtype "
            f"{array.dtype}."
        )
    if not -MAX_MAGNITUDE < float(array.min()) <= float(array.max()) < MAX_MAGNITUDE:
        raise ValueError(f"{name} must not hold NaN, infinity or values past {MAX_MAGNITUDE:g}.")
    return np.ascontiguousarray(array, np.float64 if array.dtype == np.float64 else np.float32)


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


class FeatureMatrix(NamedTuple):
    """Features, and the group that each belongs to, such as a table's column."""

    matrix: csr_array  # float32, of any sign
    groups: np.ndarray  # (features,) int32, from 0


def as_feature_block(block: MatrixLike) -> csr_array:
    try:
        block = check_array(to_csr(block), accept_sparse="csr", input_name="item_features")
        matrix = csr_array(block, dtype=np.float64, copy=True)
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(
            "item_features must be an items x features matrix of finite numbers. For a table of "
            f"text, categories or missing cells, use sk_isrank.EventRecommender. ({error})"
        ) from None
    matrix.sum_duplicates()
    if matrix.shape[1] > MAX_SIDE or np.abs(matrix.data).max(initial=0) > MAX_MAGNITUDE:
        raise ValueError(
            f"item_features is past the limit of {MAX_SIDE:,} features, or of {MAX_MAGNITUDE:g} "
            "for a value."
        )
    matrix = matrix.astype(np.float32)
    matrix.eliminate_zeros()
    return matrix


def as_features(given: MatrixLike, n_items: int) -> FeatureMatrix | None:
    """Return the features of some number of items: one matrix, or several in a list."""
    if given is None or isinstance(given, FeatureMatrix):
        return given

    is_listed = isinstance(given, list | tuple) and len(given) and np.ndim(given[0]) == 2
    blocks = [as_feature_block(block) for block in (given if is_listed else [given])]
    for n_rows in {block.shape[0] for block in blocks} - {n_items}:
        raise ValueError(
            f"item_features has {n_rows} rows, but X has {n_items} items. It needs one row for "
            "each column of X; give an item without interactions an empty column. If a "
            "cross-validation has split it, since X is square, pass it in a list: [features]."
        )
    groups = np.repeat(np.arange(len(blocks), dtype=np.int32), [b.shape[1] for b in blocks])
    return FeatureMatrix(sparse.hstack(blocks, format="csr"), groups)
