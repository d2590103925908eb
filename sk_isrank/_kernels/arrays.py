"""Bring arrays into the one layout that each kernel is compiled for, and multiply them."""

import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.sparse import csr_array

from . import products
from .compiler import WIDE_LANES
from .group import Interactions
from .simd import LANES

_CACHE_LINE = 64


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a view that cannot be written."""
    view = array.view()
    view.setflags(write=False)
    return view


def frozen(values: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    """Return a read-only C-contiguous view. Numba would compile again for a mix of both kinds."""
    return read_only(np.ascontiguousarray(values, dtype))


def padded(width: int) -> int:
    """Round up to whole SIMD vectors."""
    return -(-width // LANES) * LANES


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return zeros on cache lines of their own, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 2 * _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def pad_rows(matrix: np.ndarray) -> np.ndarray:
    """Return an aligned float32 copy, with zero columns up to whole SIMD vectors."""
    result = aligned_zeros(len(matrix), padded(matrix.shape[1]))
    result[:, : matrix.shape[1]] = matrix
    return result


def as_interactions(matrix: csr_array, weights: ArrayLike = ()) -> Interactions:
    """Return the kernels' view of a CSR matrix, with one weight for each entry or none."""
    return Interactions(
        frozen(matrix.indptr, np.int64),
        frozen(matrix.indices, np.int32),
        frozen(weights, np.float32),
    )


def multiply(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return ``left @ right`` in float32, with the same bits however BLAS is set up."""
    (n_rows, n_columns), width = left.shape, right.shape[1]
    if width % WIDE_LANES:
        right = np.pad(right, [(0, 0), (0, -width % WIDE_LANES)])
    out = np.empty((n_rows, right.shape[1]), np.float32)
    left, down, across = (left.T, 1, n_rows) if left.flags.f_contiguous else (left, n_columns, 1)
    flat = frozen(left, np.float32).ravel()
    products.multiply_dense(flat, down, across, frozen(right, np.float32), out)
    return out[:, :width]
