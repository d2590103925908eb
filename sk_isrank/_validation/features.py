"""Turn whatever a user passes as an items x features matrix into one canonical CSR."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array
from sklearn.utils import check_array

from .folds import unsplit
from .limits import MAX_MAGNITUDE, MAX_SIDE
from .matrices import MatrixLike, to_csr


class FeatureMatrix(NamedTuple):
    """Features, and the group that each belongs to, such as a table's column."""

    matrix: csr_array  # float32, of any sign
    groups: np.ndarray  # (features,) int32, from 0


def as_feature_block(block: MatrixLike) -> csr_array:
    """Return a canonical copy of one matrix of features."""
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
    given = unsplit("item_features", given)
    is_listed = isinstance(given, list | tuple) and len(given) and np.ndim(given[0]) == 2
    blocks = [as_feature_block(block) for block in (given if is_listed else [given])]
    for n_rows in {block.shape[0] for block in blocks} - {n_items}:
        raise ValueError(
            f"item_features has {n_rows} rows, but X has {n_items} items. It needs one row for "
            "each column of X; give an item without interactions an empty column."
        )
    groups = np.repeat(np.arange(len(blocks), dtype=np.int32), [b.shape[1] for b in blocks])
    return FeatureMatrix(sparse.hstack(blocks, format="csr"), groups)
