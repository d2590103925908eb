"""The layouts of the arrays that kernels take, and of served factors.

A row of factors is a vector, and then an item's bias or a user's 1.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.sparse import csr_array

from .simd import LANES
from .sparse import gather
from .threads import in_parallel

_CACHE_LINE, _HUGE_PAGE = 64, 2**21


class Interactions(NamedTuple):
    """A canonical CSR matrix, as read-only arrays."""

    indptr: np.ndarray  # int64
    indices: np.ndarray  # int32, sorted within each row
    weights: np.ndarray  # float32; empty when every interaction counts once

    def of(self, rows: slice) -> "Interactions":
        return self._replace(indptr=self.indptr[rows.start : rows.stop + 1])


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.setflags(write=False)
    return view


def frozen(values: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    """Return a read-only C-contiguous view. Numba would compile again for a mix of both kinds."""
    view = np.ascontiguousarray(values, dtype).view()
    view.setflags(write=False)
    return view


def padded(width: int) -> int:
    return -(-width // LANES) * LANES


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return zeros on cache lines of their own, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 2 * _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def mapped(new: np.ndarray) -> np.ndarray:
    """Return a new array, which threads have set to 0. One would take long to map its pages."""
    in_parallel(lambda part: part.fill(0), np.array_split(new, 1 + new.nbytes // _HUGE_PAGE))
    return new


def pad_rows(matrix: np.ndarray) -> np.ndarray:
    """Return an aligned float32 copy, with zero columns up to whole SIMD vectors."""
    result = aligned_zeros(len(matrix), padded(matrix.shape[1]))
    result[:, : matrix.shape[1]] = matrix
    return result


def as_interactions(matrix: csr_array, weights: ArrayLike = ()) -> Interactions:
    """Return the kernels' view of a CSR matrix, with one weight for each entry or none."""
    indptr, indices = frozen(matrix.indptr, np.int64), frozen(matrix.indices, np.int32)
    return Interactions(indptr, indices, frozen(weights, np.float32))


def vectors_of(factors: np.ndarray) -> np.ndarray:
    return factors[:, :-1]


def bias_of(factors: np.ndarray) -> np.ndarray:
    return factors[:, -1]


def join(vectors: np.ndarray, bias: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    factors = mapped(np.empty((len(vectors), vectors.shape[1] + 1), dtype))
    vectors_of(factors)[:], bias_of(factors)[:] = vectors, bias
    return factors


def is_trained(factors: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Say of each row, or of those listed, whether it has a vector. An untrained one is zeros."""
    if rows is not None and len(rows) > len(factors):
        return gather(is_trained(factors), rows)
    trained = (factors[:, 0] if rows is None else factors[:, 0][rows]) != 0
    if np.count_nonzero(trained) < len(trained):  # The first column nearly always decides.
        doubtful = ~trained if rows is None else rows[~trained]
        trained[~trained] = vectors_of(factors[doubtful]).any(axis=1)
    return trained
