"""The two halves of a step of k-means."""

import numpy as np
from scipy.sparse import csc_array

from .products import multiply
from .threads import for_each_block

_SCORES_PER_BLOCK, _FEWEST_POINTS = 2**17, 256


def nearest_clusters(points: np.ndarray, centres: np.ndarray, num_threads: int) -> np.ndarray:
    """Return the nearest centre to each point: the one with the largest ``p @ c - c @ c / 2``."""
    labels = np.empty(len(points), np.int32)
    offsets = 0.5 * np.square(centres).sum(axis=1)

    def task(rows: slice) -> None:
        scores = multiply(points[rows], centres.T)
        labels[rows] = np.subtract(scores, offsets, out=scores).argmax(axis=1)

    block_size = max(_SCORES_PER_BLOCK // len(centres), _FEWEST_POINTS)
    for_each_block(task, len(points), block_size, num_threads)
    return labels


def cluster_means(
    points: np.ndarray, weights: np.ndarray, labels: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """Return each cluster's weighted mean point. An empty cluster keeps its old centre."""
    columns = np.arange(len(points) + 1)
    shape = (len(centres), len(points))
    sums = csc_array((weights.astype(np.float32), labels, columns), shape=shape) @ points
    masses = np.bincount(labels, weights, minlength=len(centres))[:, None]
    return np.divide(sums, masses, out=centres.copy(), where=masses > 0)
