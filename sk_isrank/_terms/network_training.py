"""The network's layers, and their training by a softmax that importance sampling estimates.

Threads compute the gradients of a batch's blocks from the same weights. Those are then added in the
blocks' order, so the number of threads changes no bit.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from .._data.timelines import Sequences
from .._kernels import network
from .._kernels.arrays import aligned_zeros, pad_rows
from .._kernels.network import Baskets
from .._kernels.products import multiply
from .._kernels.sparse import offsets, runs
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
# The length of every query. A learned one grows until the network overfits.
QUERY_LENGTH = 8

# The steps of a block share their negatives, and a thread works on one block at a time.
STEPS_PER_BLOCK = 256
_STEPS_PER_SHUFFLE = 2**20

# The network learns what an item's chance is beyond this power of its count.
_PRIOR_EXPONENT = 0.5


_NEGATIVES, _DROPOUT = 256, 0.25
_LAYER_RATE, _VECTOR_RATE = 0.004, 0.12
# A pass has about this many batches, unless they would have fewer or more blocks than these.
_BATCHES_PER_PASS, _FEWEST_BLOCKS, _MOST_BLOCKS = 100, 2, 16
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
    """Views of one flat array of weights, or of their gradients."""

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
        by_both = self.both  # It is overwritten.
        network.back_through_gates(multiply(by_raw, layers.output.T), by_both)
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


def rates_of(steps: np.ndarray) -> np.ndarray:
    """Return the running means' rates. They start anew wherever a step does not follow the last."""
    places = np.arange(len(steps))
    is_first = np.append(True, steps[1:] != steps[:-1] + 1)
    return RATES[np.minimum(places - np.maximum.accumulate(places * is_first), REACH - 1)]


@dataclass(frozen=True, eq=False)
class Steps:
    """Each user's baskets, oldest first. A step is numbered as the basket that it leaves."""

    baskets: Baskets
    weights: np.ndarray  # (baskets,) of each of a basket's items, as a target
    firsts: np.ndarray  # (users with a step,) their first step
    lengths: np.ndarray  # (users with a step,) their numbers of steps

    @classmethod
    def of(
        cls, sequences: Sequences, user_weights: np.ndarray | None, most: ArrayLike = 2**62
    ) -> "Steps":
        """Return the steps of some histories, or at most some number of each one's latest."""
        contents, counts = sequences.contents, sequences.n_baskets[::-1]
        starts = contents.nnz - contents.indptr[::-1]
        # The items of a large basket say less each.
        weights = np.diff(starts).astype(np.float32) ** -0.5
        if user_weights is not None:
            weights *= np.repeat(user_weights[::-1].astype(np.float32), counts)
        lengths = np.minimum(sequences.n_baskets - 1, most)[::-1]
        baskets = Baskets(starts, contents.indices[::-1])
        firsts = np.cumsum(counts) - 1 - lengths
        return cls(baskets, weights, firsts[lengths > 0], lengths[lengths > 0])

    def __len__(self) -> int:
        return int(self.lengths.sum())

    def take(self, baskets: np.ndarray) -> Baskets:
        starts = self.baskets.starts[baskets]
        sizes = self.baskets.starts[baskets + 1] - starts
        return Baskets(offsets(sizes), self.baskets.items[runs(starts, sizes)])

    def blocks(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield blocks in a random order, pass after pass. A history is cut where a block ends."""
        while True:
            users = rng.permutation(len(self.lengths))
            shuffles = np.cumsum(self.lengths[users]) // _STEPS_PER_SHUFFLE
            for some in np.split(users, 1 + np.flatnonzero(np.diff(shuffles))):
                steps = runs(self.firsts[some], self.lengths[some])
                blocks = np.array_split(steps, -(-len(steps) // STEPS_PER_BLOCK))
                yield from (blocks[place] for place in rng.permutation(len(blocks)))


class Negatives:
    """Draws a cluster and then an item by its weight, as the factors' training does.

    A block shares its draws, so it has no one user. Half of the draws go to the clusters of its
    targets, whose items are the hard ones, and half to all the clusters by their weight.
    """

    def __init__(self, factors: FactorModel) -> None:
        assert factors.sampler is not None
        proposal, counts = factors.sampler.proposal_, factors.counts
        self.labels = np.zeros(len(counts), int) if proposal.labels is None else proposal.labels
        # An item that nobody has had may not have been on offer.
        items = np.flatnonzero(counts > 0)
        self.items = items[np.argsort(self.labels[items], kind="stable")].astype(np.int32)
        chances = proposal.item_weights / proposal.item_weights[items].sum()
        self.ends = np.cumsum(chances[self.items])
        self.masses = np.bincount(self.labels, chances * (counts > 0))
        self.bounds = np.append(0, np.cumsum(self.masses))
        priors = np.maximum(counts, 1.0) ** _PRIOR_EXPONENT
        self.log_priors = np.log(priors / priors.sum()).astype(np.float32)
        self.log_ratios = self.log_priors - np.log(chances)

    def draw(self, targets: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return an item for each place in [0, 1), and what to add to its logit.

        With those offsets, the draws' exponentials add up to an estimate of the softmax's total.
        """
        shares = np.bincount(self.labels[targets], minlength=len(self.masses)) * (self.masses > 0)
        masses = self.masses + shares / len(targets)
        masses /= masses.sum()
        places = np.interp(places, np.append(0, np.cumsum(masses)), self.bounds)
        items = self.items[np.searchsorted(self.ends[:-1], places, "right")]
        clusters = self.labels[items]
        boosts = len(places) * masses[clusters] / self.masses[clusters]
        return items, (self.log_ratios[items] - np.log(boosts)).astype(np.float32)


class Block(NamedTuple):
    """Steps, with the random numbers of their training."""

    steps: np.ndarray
    kept: np.ndarray  # (steps, width) what the inputs are multiplied by, which is 0 for dropout
    places: np.ndarray  # (negatives,) in [0, 1)


class Gradient(NamedTuple):
    """The gradient of one block's loss."""

    weights: np.ndarray
    items: np.ndarray  # An item stands here once for each use.
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class SequenceLoss:
    """The loss of some steps, under vectors and layers that training changes in place."""

    steps: Steps
    negatives: Negatives
    vectors: np.ndarray
    layers: Layers

    def gradient(self, for_backward: Layers, block: Block) -> Gradient:
        vectors, (count, width) = self.vectors, block.kept.shape
        inputs, targets = self.steps.take(block.steps), self.steps.take(block.steps + 1)
        drawn, offsets = self.negatives.draw(targets.items, block.places)
        priors, weights = self.negatives.log_priors, self.steps.weights[block.steps + 1]
        loss = network.Softmax(targets, weights, priors[targets.items], offsets)

        means = np.empty((count, len(DECAYS), width), np.float32)
        rates = rates_of(block.steps)
        network.fill_means(vectors, inputs, block.kept, rates, means)
        forward = Forward(self.layers, means.reshape(count, -1))
        negatives = vectors[drawn]
        queries, logits = forward.queries, multiply(forward.queries, negatives.T)

        items = np.concatenate([inputs.items, targets.items, drawn])
        rows = np.empty((len(items), width), np.float32)
        by_queries = np.zeros_like(queries)
        by_targets = rows[len(inputs.items) :]
        network.back_through_softmax(loss, vectors, queries, logits, by_queries, by_targets)
        rows[-len(drawn) :] = multiply(logits.T, queries)
        by_queries += multiply(logits, negatives)
        by_layers, by_means = forward.backward(for_backward, by_queries)
        network.back_through_means(by_means.reshape(means.shape), inputs, block.kept, rates, rows)
        return Gradient(np.concatenate(by_layers, axis=None), items, rows)


class _Optimizer:
    """Adam for the layers, and RMSprop for only those item vectors that a batch has used."""

    def __init__(self, vectors: np.ndarray, weights: np.ndarray) -> None:
        self.vectors, self.weights, self.n_steps = vectors, weights, 0
        self.sums, self.squares = aligned_zeros(*vectors.shape), aligned_zeros(len(vectors), 2)
        self.squares[:] = _USUAL_SQUARE, 1
        self.moments = aligned_zeros(2, len(weights))

    def step(self, gradients: list[Gradient], rate: float) -> None:
        total, self.n_steps = gradients[0].weights, self.n_steps + 1
        for gradient in gradients[1:]:
            total += gradient.weights
        start = np.sqrt(1 - network.MEMORY**self.n_steps)
        start *= min(self.n_steps / _WARM_UP, 1) / (1 - network.MOMENTUM**self.n_steps)
        network.step_adam(self.weights, total, self.moments, _LAYER_RATE * rate * start)
        for _, items, rows in gradients:
            network.add_rows(items, rows, self.sums)
        for _, items, _ in gradients:
            state = self.sums, self.squares
            network.step_on_sphere(self.vectors, items, *state, _VECTOR_RATE * rate)


def train_network(
    start: tuple[np.ndarray, np.ndarray],
    steps: Steps,
    factors: FactorModel,
    passes: float,
    rate: float,
    num_threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return item vectors and weights after some passes, at a share of the rate that falls to 0."""
    vectors = pad_rows(start[0])
    weights = pad_rows(start[1][None])[0]
    width = vectors.shape[1]
    rng = np.random.default_rng([len(steps), round(passes)])
    objective = SequenceLoss(steps, Negatives(factors), vectors, Layers.of(weights, width))
    optimizer = _Optimizer(vectors, weights)
    blocks = steps.blocks(rng)
    n_blocks = len(steps) / STEPS_PER_BLOCK
    size = 2 * int(np.clip(n_blocks / _BATCHES_PER_PASS, _FEWEST_BLOCKS, _MOST_BLOCKS) / 2 + 0.5)
    # A random window of this is a block's dropout. The inputs' entries are about 1 in size.
    is_kept = rng.random((2 * STEPS_PER_BLOCK, width)) >= _DROPOUT
    noise = (is_kept * np.sqrt(width) / (1 - _DROPOUT)).astype(np.float32)

    def with_noise(some: np.ndarray) -> Block:
        places = (np.arange(_NEGATIVES) + rng.random(_NEGATIVES)) / _NEGATIVES
        return Block(some, noise[rng.integers(STEPS_PER_BLOCK) :][: len(some)], places)

    n_batches = int(np.ceil(passes * n_blocks / size))
    with ThreadPoolExecutor(min(num_threads, size)) as pool:
        for n in range(n_batches):
            compute = partial(objective.gradient, objective.layers.for_backward())
            gradients = list(pool.map(compute, map(with_noise, islice(blocks, size))))
            optimizer.step(gradients, rate * (1 - n / n_batches))
    return vectors, weights
