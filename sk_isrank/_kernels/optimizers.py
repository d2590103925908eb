"""Steps of the network's weights and item vectors. Their lengths are multiples of ``LANES``."""

import numpy as np

from . import simd
from .arithmetic import dot
from .compiler import kernel
from .machine import prefetch_block
from .simd import LANES

MOMENTUM, MEMORY, ROW_MEMORY = 0.9, 0.98, 0.99
TINY = 1e-12
_ROWS_AHEAD = 8


@kernel
def step_adam(weights: np.ndarray, gradient: np.ndarray, moments: np.ndarray, rate: float) -> None:
    """Take a step of Adam. ``moments`` has two rows, and ``rate`` allows for their start at 0."""
    for offset in range(0, len(weights), LANES):
        slope = simd.load(gradient, offset)
        mean = simd.fma(simd.load(moments[0], offset) - slope, MOMENTUM, slope)
        square = simd.fma(simd.load(moments[1], offset) - slope * slope, MEMORY, slope * slope)
        simd.store(moments[0], offset, mean)
        simd.store(moments[1], offset, square)
        move = mean / simd.sqrt(square + TINY)
        simd.store(weights, offset, simd.fma(move, -rate, simd.load(weights, offset)))


@kernel
def add_rows(items: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
    """Add each row to that of its item."""
    width = rows.shape[1]
    for place, item in enumerate(items):
        prefetch_block(sums, items[min(place + _ROWS_AHEAD, len(items) - 1)] * width)
        for offset in range(0, width, LANES):
            total = simd.load(sums[item], offset) + simd.load(rows[place], offset)
            simd.store(sums[item], offset, total)


@kernel
def step_on_sphere(
    vectors: np.ndarray, items: np.ndarray, sums: np.ndarray, squares: np.ndarray, rate: float
) -> None:
    """Take a step of RMSprop for some items' unit vectors, and set their gradients to 0.

    ``squares`` has each item's running mean of its squared gradient, and the weight of that mean.
    """
    for item in items:
        vector, gradient, zeros = vectors[item], sums[item], simd.zeros(vectors)
        whole, along = dot(gradient, gradient), dot(gradient, vector)
        if whole == 0:
            continue
        square = max(whole - along * along, 0)
        squares[item, 0] = square + ROW_MEMORY * squares[item, 0]
        squares[item, 1] = 1 + ROW_MEMORY * squares[item, 1]
        step = rate / np.sqrt(squares[item, 0] / squares[item, 1] + TINY)
        for offset in range(0, len(vector), LANES):
            before = simd.load(vector, offset)
            across = simd.fma(before, -along, simd.load(gradient, offset))
            simd.store(vector, offset, simd.fma(across, -step, before))
            simd.store(gradient, offset, zeros)
        scale = 1 / np.sqrt(dot(vector, vector) + TINY)
        for offset in range(0, len(vector), LANES):
            simd.store(vector, offset, simd.load(vector, offset) * scale)
