"""The item rows that partitions exchange, and how their changes become one.

A row holds a vector, the bias, and Adagrad's two sums. Each worker merges one range of the rows.
"""

import numpy as np

from .._kernels.arrays import pad_rows
from .schedule import mean_with
from .state import Items

_VECTOR, _BIAS, _SQUARES = slice(-3), -3, slice(-2, None)
# How fast a row nears its best value, for each of its users and each unit of step. Validation
# splits rank alike from 0.1 to 0.4, and at 0.03 a fit can diverge.
_CURVATURE = 0.25
_CACHED_ROWS = 512


def as_rows(items: Items, factors: int) -> np.ndarray:
    """Return a copy of the items, in the form that travels."""
    return np.column_stack([items.vectors[:, :factors], items.bias, items.squares])


def as_items(ranges: list[np.ndarray]) -> Items:
    """Return a copy of all the ranges' rows, in the form that is trained."""
    rows = np.concatenate(ranges) if len(ranges) > 1 else ranges[0]
    return Items(pad_rows(rows[:, _VECTOR]), rows[:, _BIAS].copy(), rows[:, _SQUARES].copy())


def merge(
    rows: np.ndarray, counts: np.ndarray, rate: float, trained: list[np.ndarray]
) -> np.ndarray:
    """Return the rows after every partition's changes to them.

    The changes to a rare item add up. Each partition takes a common item most of the way to its
    best value, so the sum would overshoot, and the scale moves towards the mean. Every step is
    also shortened to what it would have been had it known of the others' gradients.
    """
    before, n_partitions = rows[:, _SQUARES], len(trained)
    result = rows.copy()
    result[:, _SQUARES] += sum(own[:, _SQUARES] - before for own in trained)
    midway = before + result[:, _SQUARES]
    progress = np.maximum(_CURVATURE * rate * counts[:, None] / np.sqrt(midway / 2), 1e-6)
    shares = np.expm1(-progress) / (n_partitions * np.expm1(-progress / n_partitions))
    scales = [
        (shares * np.sqrt((before + own[:, _SQUARES]) / midway)).astype(np.float32)
        for own in trained
    ]
    for start in range(0, len(rows), _CACHED_ROWS):
        part = slice(start, start + _CACHED_ROWS)
        for own, scale in zip(trained, scales, strict=True):
            change = own[part] - rows[part]
            bias = change[:, _BIAS] * scale[part, 1]
            change *= scale[part, :1]
            change[:, _BIAS], change[:, _SQUARES] = bias, 0
            result[part] += change
    return result


def averaged(mean: np.ndarray, latest: np.ndarray, count: int) -> np.ndarray:
    """Return the mean of the factors of ``count`` epochs, with the latest one's sums."""
    result = mean_with(mean, latest, count)
    result[:, _SQUARES] = latest[:, _SQUARES]
    return result
