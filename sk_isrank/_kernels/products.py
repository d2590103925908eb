"""Matrix products whose bits, unlike those of BLAS, do not depend on the number of threads."""

import numpy as np

from . import simd
from .arithmetic import combine_rows
from .compiler import kernel
from .group import Interactions
from .simd import LANES


@kernel
def multiply_dense(
    left: np.ndarray, right: np.ndarray, dimensions: np.ndarray, out: np.ndarray
) -> None:
    """Set ``out``, whose width is padded to ``LANES``, to ``left @ right``.

    ``dimensions`` is ``arange(len(right))``. Further columns of ``left`` are ignored.
    """
    for row in range(len(left)):
        combine_rows(right, right.shape[1], dimensions, left[row], out[row])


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
