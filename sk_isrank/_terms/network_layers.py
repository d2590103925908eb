"""The network's layers, which turn running means of a history's item vectors into a query."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .._kernels import network
from .._kernels.arrays import multiply

# In each running mean, a basket counts this much of the one after it. Learning these, a fourth
# mean, a second layer and the time between baskets each gained under 1%.
DECAYS = np.array([0.0, 0.7, 0.95])
# Past this many baskets, an earlier one counts for next to nothing.
REACH = 100
# The weight of a basket of each age, and the share of the latest in a history of each length.
FADING = (DECAYS ** np.arange(REACH)[:, None]).astype(np.float32)
RATES = 1 / np.cumsum(FADING, axis=0)
# The lengths that an item's vector may have, which are whole SIMD vectors on any machine.
WIDTHS = (32, 64, 96, 128)
# The length of every query. A learned one grows until the network overfits.
QUERY_LENGTH = 8


def normalize_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows with a length of 1, unless they are zeros, and a column of their lengths."""
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix) + 1e-12)[:, None]
    return matrix / lengths, lengths


class Layers(NamedTuple):
    """Views of one flat array of weights, or of their gradients."""

    direct: np.ndarray  # (means * width, width)
    gates: np.ndarray  # (means * width, 4 * width) the gates, and then the values that they pass
    output: np.ndarray  # (2 * width, width)

    @staticmethod
    def shapes(width: int) -> list[tuple[int, int]]:
        """Return the shape of each layer."""
        inputs = len(DECAYS) * width
        return [(inputs, width), (inputs, 4 * width), (2 * width, width)]

    @classmethod
    def size(cls, width: int) -> int:
        """Return the number of weights."""
        return sum(rows * columns for rows, columns in cls.shapes(width))

    @classmethod
    def of(cls, weights: np.ndarray, width: int) -> "Layers":
        """Return the layers in a flat array."""
        layers = []
        for rows, columns in cls.shapes(width):
            layers.append(weights[: rows * columns].reshape(rows, columns))
            weights = weights[rows * columns :]
        return cls(*layers)

    def for_backward(self) -> "Layers":
        """Return copies whose transposes can be multiplied by without a further copy."""
        return Layers(*map(np.asfortranarray, self))


def first_weights(width: int, rng: np.random.Generator) -> np.ndarray:
    """Return weights whose query is about the mean of the means."""
    weights = rng.standard_normal(Layers.size(width), np.float32)
    direct, gates, output = Layers.of(weights, width)
    direct[:] = 0.01 * direct + np.tile(np.eye(width), (len(DECAYS), 1)) / (2 * len(DECAYS))
    gates /= np.sqrt(len(gates))
    output *= 0.02
    return weights


class Forward:
    """One pass through the layers, for rows of running means."""

    def __init__(self, layers: Layers, means: np.ndarray) -> None:
        self.layers, self.means, self.both = layers, means, multiply(means, layers.gates)
        self.gated = np.empty((len(means), len(layers.output)), np.float32)
        network.fill_gated(self.both, self.gated)
        raw = multiply(means, layers.direct) + multiply(self.gated, layers.output)
        self.units, self.lengths = normalize_rows(raw)
        self.queries = self.units * QUERY_LENGTH

    def backward(self, layers: Layers, by_queries: np.ndarray) -> tuple[Layers, np.ndarray]:
        """Return the gradients of the layers and of the means. It can be called once."""
        along = np.einsum("ij,ij->i", by_queries, self.units)[:, None]
        by_raw = (by_queries - self.units * along) * (QUERY_LENGTH / self.lengths)
        network.back_through_gates(multiply(by_raw, layers.output.T), by_both := self.both)
        gradients = Layers(
            multiply(self.means.T, by_raw),
            multiply(self.means.T, by_both),
            multiply(self.gated.T, by_raw),
        )
        return gradients, multiply(by_raw, layers.direct.T) + multiply(by_both, layers.gates.T)

    def pulls(self, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Return what the means of some rows are multiplied by in the scores of some vectors.

        A score is linear in the means while the gates and the query's length are held as they are.
        """
        by_raw, width = vectors * QUERY_LENGTH / self.lengths[rows], self.gated.shape[1]
        gates = self.both[rows, :width]
        by_values = multiply(by_raw, self.layers.output.T) * gates * expit(gates)
        through_gates = multiply(by_values, self.layers.gates[:, width:].T)
        return np.asarray(multiply(by_raw, self.layers.direct.T) + through_gates)
