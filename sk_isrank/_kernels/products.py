"""Matrix products whose bits, unlike those of BLAS, do not depend on the number of threads."""

from typing import Any

import numpy as np

from . import simd
from .arrays import Interactions, frozen
from .compiler import WIDE_LANES, kernel, subroutine
from .simd import LANES


@kernel
def multiply_dense(
    left: np.ndarray,
    row_step: Any,
    column_step: Any,
    right: np.ndarray,
    out: np.ndarray,
    adds: Any,
) -> None:
    """Write or add to ``out`` a matrix times ``right``, whose rows are whole wide vectors.

    The matrix is in the flat array ``left``, with the given steps between its rows and columns.
    Six rows are summed at once, and past the end the last row is repeated.
    """
    last, width = len(out) - 1, right.shape[1]
    for offset in range(0, width, WIDE_LANES):
        for a in range(0, len(out), 6):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            e, f = min(a + 4, last), min(a + 5, last)
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = simd.zeros_wide(out)
            if adds:
                sum0, sum1 = simd.load_wide(out[a], offset), simd.load_wide(out[b], offset)
                sum2, sum3 = simd.load_wide(out[c], offset), simd.load_wide(out[d], offset)
                sum4, sum5 = simd.load_wide(out[e], offset), simd.load_wide(out[f], offset)
            for n in range(len(right)):
                part, start = simd.load_wide(right, n * width + offset), n * column_step
                sum0 = simd.fma(part, left[np.uint64(start + a * row_step)], sum0)
                sum1 = simd.fma(part, left[np.uint64(start + b * row_step)], sum1)
                sum2 = simd.fma(part, left[np.uint64(start + c * row_step)], sum2)
                sum3 = simd.fma(part, left[np.uint64(start + d * row_step)], sum3)
                sum4 = simd.fma(part, left[np.uint64(start + e * row_step)], sum4)
                sum5 = simd.fma(part, left[np.uint64(start + f * row_step)], sum5)
            simd.store(out, a * width + offset, sum0)
            simd.store(out, b * width + offset, sum1)
            simd.store(out, c * width + offset, sum2)
            simd.store(out, d * width + offset, sum3)
            simd.store(out, e * width + offset, sum4)
            simd.store(out, f * width + offset, sum5)


@subroutine
def transpose(matrix: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    """Copy some rows, whose number is a multiple of ``LANES``, to those columns of ``out``."""
    for first in range(start, stop, LANES):
        for column in range(matrix.shape[1]):
            for lane in range(LANES):
                row = np.uint64(first + lane)
                out[np.uint64(column), row] = matrix[row, np.uint64(column)]


@kernel
def walk_step(
    data: Interactions, start: int, items: np.ndarray, users: np.ndarray, sums: np.ndarray
) -> None:
    """Set each of ``users`` to the mean of its ``items``, and add it to those items' ``sums``.

    ``users`` are the rows from ``start`` on. All three arrays have ``LANES`` columns.
    """
    for row in range(len(users)):
        history = data.indices[data.indptr[start + row] : data.indptr[start + row + 1]]
        mean = simd.zeros(items)
        for item in history:
            mean = mean + simd.load(items, item * LANES)
        mean = mean / max(len(history), 1)
        simd.store(users, row * LANES, mean)
        for item in history:
            simd.store(sums, item * LANES, simd.load(sums, item * LANES) + mean)


def multiply(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return ``left @ right`` in float32, with the same bits however BLAS is set up."""
    (n_rows, n_columns), width = left.shape, right.shape[1]
    if width % WIDE_LANES:
        right = np.pad(right, [(0, 0), (0, -width % WIDE_LANES)])
    out = np.empty((n_rows, right.shape[1]), np.float32)
    left, down, across = (left.T, 1, n_rows) if left.flags.f_contiguous else (left, n_columns, 1)
    flat = frozen(left, np.float32).ravel()
    multiply_dense(flat, down, across, frozen(right, np.float32), out, False)
    return out[:, :width]
