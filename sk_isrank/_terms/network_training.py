"""The network's layers, and their training by a softmax that importance sampling estimates."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from .._data.timelines import Sequences
from .._kernels.arrays import aligned_zeros, pad_rows
from .._kernels.batches import run_batches
from .._kernels.network import (
    QUERY_LENGTH,
    USE,
    Baskets,
    BlockSpace,
    ItemGradients,
    Layer,
    Negatives,
    Network,
)
from .._kernels.network_batches import MEMORY, MOMENTUM, RowOptimizer, Schedule, work_on_batches
from .._kernels.products import multiply
from .._kernels.sparse import BLOCK, offsets, runs
from .._kernels.threads import in_parallel
from .._pris.factors import FactorModel

# In each running mean, a basket counts this much of the one after it.
DECAYS = np.array([0.0, 0.7, 0.95])
# Past this many baskets, an earlier one counts for next to nothing.
REACH = 100
# The weight of a basket of each age, and the share of the latest in a history of each length.
FADING = (DECAYS ** np.arange(REACH)[:, None]).astype(np.float32)
RATES = 1 / np.cumsum(FADING, axis=0)
# The lengths that an item's vector may have, which are whole SIMD vectors on any machine.
WIDTHS = (32, 64, 96, 128)


# The network learns what an item's chance is beyond this power of its count.
_PRIOR_EXPONENT = 0.5


_NEGATIVES, _DROPOUT = 256, 0.25
# The steps of a block share their negatives, and a thread works on one block at a time. A pass has
# about this many batches, unless they would have too few or too many steps.
_BATCHES_PER_PASS, _BLOCKS_PER_BATCH, _FEWEST_BLOCKS = 100, 16, 8
_SHORTEST_BLOCK, _LONGEST_BLOCK = 60, 252
_STEPS_PER_SHUFFLE, _STEPS_PER_CALL = 2**20, 2**16
_LAYER_RATE, _VECTOR_RATE = 0.004, 0.12
# The layers' rate rises over this many batches.
_WARM_UP = 10
# An item's first squared gradient is averaged with this, so that a faint one, such as from a bot or
# from one draw in an update, makes only a small step.
_USUAL_SQUARE = 16


def normalize_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows with a length of 1, unless they are zeros, and a column of their lengths."""
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix) + 1e-12)[:, None]
    return matrix / lengths, lengths


class Layers(NamedTuple):
    """Views of one flat array of weights."""

    direct: np.ndarray  # (means * width, width)
    gates: np.ndarray  # (means * width, 4 * width) the gates, and then the values that they pass
    output: np.ndarray  # (2 * width, width)

    @staticmethod
    def shapes(width: int) -> list[tuple[int, int]]:
        inputs = len(DECAYS) * width
        return [(inputs, width), (inputs, 4 * width), (2 * width, width)]

    @classmethod
    def size(cls, width: int) -> int:
        return sum(rows * columns for rows, columns in cls.shapes(width))

    @classmethod
    def of(cls, weights: np.ndarray, width: int) -> "Layers":
        """Return the layers in a flat array."""
        layers = []
        for rows, columns in cls.shapes(width):
            layers.append(weights[: rows * columns].reshape(rows, columns))
            weights = weights[rows * columns :]
        return cls(*layers)


def first_weights(width: int, rng: np.random.Generator) -> np.ndarray:
    """Return weights whose query is about the mean of the means."""
    weights = rng.standard_normal(Layers.size(width), np.float32)
    direct, gates, output = Layers.of(weights, width)
    direct[:] = 0.01 * direct + np.tile(np.eye(width), (len(DECAYS), 1)) / (2 * len(DECAYS))
    gates /= np.sqrt(len(gates))
    output *= 0.02
    return weights


def pulls_on_means(
    layers: Layers, means: np.ndarray, rows: np.ndarray, vectors: np.ndarray
) -> np.ndarray:
    """Return what some rows of running means are multiplied by in the scores of some vectors.

    A score is linear in the means while the gates and the query's length are held as they are.
    """
    gates, values = np.hsplit(multiply(means, layers.gates), 2)
    openings = gates * expit(gates)
    raw = multiply(means, layers.direct) + multiply(openings * values, layers.output)
    by_raw = vectors * QUERY_LENGTH / normalize_rows(raw)[1][rows]
    by_values = multiply(by_raw, layers.output.T) * openings[rows]
    through_gates = multiply(by_values, layers.gates[:, gates.shape[1] :].T)
    return np.asarray(multiply(by_raw, layers.direct.T) + through_gates)


@dataclass(frozen=True, eq=False)
class Steps:
    """Some steps of each user, from one basket to the next."""

    baskets: Baskets
    firsts: np.ndarray  # (users with a step,) their first step
    lengths: np.ndarray  # (users with a step,) their numbers of steps

    @classmethod
    def of(
        cls, sequences: Sequences, user_weights: np.ndarray | None, most: ArrayLike = 2**62
    ) -> "Steps":
        """Return the steps of some histories, or at most some number of each one's latest."""
        contents, counts = sequences.contents, sequences.n_baskets[::-1]
        starts = (contents.nnz - contents.indptr[::-1]).astype(np.int64)
        # The items of a large basket say less each.
        weights = np.diff(starts).astype(np.float32) ** -0.5
        if user_weights is not None:
            weights *= np.repeat(user_weights[::-1].astype(np.float32), counts)
        ends = np.cumsum(counts)
        ages = np.arange(len(weights), dtype=contents.indptr.dtype)
        ages -= np.repeat((ends - counts).astype(ages.dtype), counts)
        ages = np.minimum(ages, REACH - 1).astype(np.uint8)
        lengths = np.minimum(sequences.n_baskets - 1, most)[::-1]
        baskets = Baskets(starts, contents.indices[::-1].astype(np.int32), weights, ages, RATES)
        return cls(baskets, (ends - 1 - lengths)[lengths > 0], lengths[lengths > 0])

    def __len__(self) -> int:
        return int(self.lengths.sum())

    def batches(
        self, n_batches: int, n_blocks: int, block_size: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Yield arrays of batches. The users come in a random order, and then so do the blocks."""
        size, left = n_blocks * block_size, np.empty(0, np.int64)
        while n_batches:
            users = rng.permutation(len(self.lengths))
            shuffles = np.cumsum(self.lengths[users]) // _STEPS_PER_SHUFFLE
            for some in np.split(users, 1 + np.flatnonzero(np.diff(shuffles))):
                steps = np.append(left, runs(self.firsts[some], self.lengths[some]))
                whole, left = np.split(steps, [len(steps) // size * size])
                blocks = rng.permutation(whole.reshape(-1, block_size))[: n_batches * n_blocks]
                n_batches -= len(blocks) // n_blocks
                if len(blocks):
                    yield blocks.reshape(-1, n_blocks, block_size)


def negatives_of(factors: FactorModel) -> Negatives:
    """Return the factors' last proposal, without the items that may not have been on offer."""
    assert factors.sampler is not None
    proposal, counts = factors.sampler.proposal_, factors.counts
    labels = np.zeros(len(counts)) if proposal.labels is None else proposal.labels
    labels = labels.astype(np.int32)
    items = np.flatnonzero(counts > 0).astype(np.int32)
    items = items[np.argsort(labels[items], kind="stable")]
    chances = proposal.item_weights / proposal.item_weights[items].sum()
    bounds = offsets(np.bincount(labels, chances * (counts > 0)), np.float64)
    priors = np.maximum(counts, 1.0) ** _PRIOR_EXPONENT
    log_priors = np.log(priors / priors.sum()).astype(np.float32)
    log_ratios = (log_priors - np.log(chances)).astype(np.float32)
    return Negatives(items, np.cumsum(chances[items]), bounds, labels, log_priors, log_ratios)


def _shape_of_batch(n_steps: int, passes: float) -> tuple[int, int]:
    """Return a batch's blocks and a block's steps. The products take six rows at a time."""
    size = n_steps / _BATCHES_PER_PASS
    block_size = 6 * round(np.clip(size / _BLOCKS_PER_BATCH, _SHORTEST_BLOCK, _LONGEST_BLOCK) / 6)
    block_size = min(block_size, n_steps)
    n_blocks = 2 * round(np.clip(size / block_size, _FEWEST_BLOCKS, _BLOCKS_PER_BATCH) / 2)
    return min(n_blocks, math.ceil(passes * n_steps / block_size)), block_size


class NetworkTrainer:
    """Trains copies of some item vectors and weights: by RMSprop, and by Adam."""

    def __init__(
        self, vectors: np.ndarray, weights: np.ndarray, negatives: Negatives, shape: tuple[int, int]
    ) -> None:
        (n_blocks, n_steps), width = shape, vectors.shape[1]
        self.weights, self.negatives = pad_rows(weights[None])[0], negatives
        layers = [
            Layer(each, pad_rows(each.T), *(aligned_zeros(n, *each.shape) for n in (n_blocks, 2)))
            for each in Layers.of(self.weights, width)
        ]
        self.network = Network(pad_rows(vectors), (layers[0], layers[1], layers[2]))
        self.optimizer = RowOptimizer(aligned_zeros(*vectors.shape), aligned_zeros(len(vectors), 2))
        self.optimizer.squares[:] = _USUAL_SQUARE, 1
        self.rows = aligned_zeros(n_blocks, 2 * n_steps + _NEGATIVES, width)

    def _make_space(self, n_steps: int) -> BlockSpace:
        width = self.network.vectors.shape[1]
        by_step = (aligned_zeros(n_steps, n * width) for n in (len(DECAYS), 4, 2, 1))
        by_draw = (n_steps, _NEGATIVES), (_NEGATIVES, width), (width, _NEGATIVES), (_NEGATIVES,)
        shapes = (n_steps,), *by_draw, self.negatives.bounds.shape
        return BlockSpace(*by_step, *(aligned_zeros(*shape) for shape in shapes))

    def run(self, baskets: Baskets, schedule: Schedule) -> ItemGradients:
        """Train on some batches, with a thread for each shard. Return the last one's gradients."""
        steps, (_, n_blocks, n_steps) = schedule.steps, schedule.steps.shape

        def count_uses(some: np.ndarray) -> int:
            return int((baskets.starts[some + 2] - baskets.starts[some]).sum(axis=2).max())

        parts = np.array_split(steps, min(1 + steps.size // BLOCK, len(steps)))
        capacity = _NEGATIVES + max(in_parallel(count_uses, parts))
        uses = np.empty((n_blocks, capacity), USE)
        gradients = ItemGradients(self.rows, uses, np.empty(n_blocks, np.int64))
        spaces = [
            (self._make_space(n_steps), np.empty(uses.size + 1, USE))
            for _ in range(schedule.n_shards)
        ]

        def work(thread: int, counters: np.ndarray) -> bool:
            shared = self.network, baskets, self.negatives, schedule, gradients, self.optimizer
            return work_on_batches(*shared, counters, *spaces[thread], _STEPS_PER_CALL // n_steps)

        run_batches(work, schedule.n_shards)
        return gradients


def train_network(
    start: tuple[np.ndarray, np.ndarray],
    steps: Steps,
    factors: FactorModel,
    passes: float,
    rate: float,
    num_threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return item vectors and weights after some passes, at a share of the rate that falls to 0."""
    if passes * len(steps) == 0:
        return start
    n_blocks, block_size = shape = _shape_of_batch(len(steps), passes)
    trainer = NetworkTrainer(*start, negatives_of(factors), shape)
    rng = np.random.default_rng([len(steps), round(passes)])
    is_kept = rng.random((2 * _LONGEST_BLOCK, start[0].shape[1])) >= _DROPOUT
    dropout = pad_rows(is_kept / (1 - _DROPOUT))

    n_batches = math.ceil(passes * len(steps) / (n_blocks * block_size))
    counts = np.arange(1, n_batches + 1)
    rates = rate * (1 - (counts - 1) / n_batches)
    warming = (
        np.minimum(counts / _WARM_UP, 1) * np.sqrt(1 - MEMORY**counts) / (1 - MOMENTUM**counts)
    )
    first = 0
    for batches in steps.batches(n_batches, *shape, rng):
        own = slice(first, first + len(batches))
        paces = _LAYER_RATE * rates[own] * warming[own], _VECTOR_RATE * rates[own]
        key, n_threads = int(rng.integers(2**63)), min(num_threads, n_blocks)
        trainer.run(steps.baskets, Schedule(batches, *paces, dropout, key, n_threads))
        first = own.stop
    return trainer.network.vectors, trainer.weights
