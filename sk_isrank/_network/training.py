"""Train the network by a softmax over the catalogue, which importance sampling estimates.

Threads compute the gradients of a batch's blocks from the same weights. Those are then added in the
blocks' order, so the number of threads changes no bit.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from .._factor_model import FactorModel
from .._kernels import network, optimizers
from .._kernels.arrays import aligned_zeros, multiply, pad_rows
from .layers import DECAYS, Forward, Layers
from .negatives import Negatives
from .steps import BLOCK, Steps, rates_of

# From 128 to 512 negatives for a block rank alike.
_NEGATIVES, _DROPOUT = 256, 0.25
_LAYER_RATE, _VECTOR_RATE = 0.004, 0.12
# A pass has about this many batches, unless they would have fewer or more blocks than these.
_BATCHES_PER_PASS, _FEWEST_BLOCKS, _MOST_BLOCKS = 100, 2, 16
# The layers' rate rises over this many batches.
_WARM_UP = 10
# An item's first squared gradient is averaged with this, so that a faint one, such as from a bot or
# from one draw in an update, makes only a small step.
_USUAL_SQUARE = 16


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
class Objective:
    """The loss of some steps, under vectors and layers that training changes in place."""

    steps: Steps
    negatives: Negatives
    vectors: np.ndarray
    layers: Layers

    def gradient(self, for_backward: Layers, block: Block) -> Gradient:
        """Return the gradient of a block's loss."""
        vectors, (count, width) = self.vectors, block.kept.shape
        inputs, targets = self.steps.take(block.steps), self.steps.take(block.steps + 1)
        drawn, offsets = self.negatives.draw(targets.items, block.places)
        priors, weights = self.negatives.log_priors, self.steps.weights[block.steps + 1]
        loss = network.Softmax(targets, weights, priors[targets.items], offsets)

        means, rates = np.empty((count, len(DECAYS), width), np.float32), rates_of(block.steps)
        network.fill_means(vectors, inputs, block.kept, rates, means)
        forward, negatives = Forward(self.layers, means.reshape(count, -1)), vectors[drawn]
        queries, logits = forward.queries, multiply(forward.queries, negatives.T)

        items = np.concatenate([inputs.items, targets.items, drawn])
        rows, by_queries = np.empty((len(items), width), np.float32), np.zeros_like(queries)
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
        start = np.sqrt(1 - optimizers.MEMORY**self.n_steps)
        start *= min(self.n_steps / _WARM_UP, 1) / (1 - optimizers.MOMENTUM**self.n_steps)
        optimizers.step_adam(self.weights, total, self.moments, _LAYER_RATE * rate * start)
        for _, items, rows in gradients:
            optimizers.add_rows(items, rows, self.sums)
        for _, items, _ in gradients:
            state = self.sums, self.squares
            optimizers.step_on_sphere(self.vectors, items, *state, _VECTOR_RATE * rate)


def train(
    start: tuple[np.ndarray, np.ndarray],
    steps: Steps,
    factors: FactorModel,
    passes: float,
    rate: float,
    num_threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return item vectors and weights after some passes, at a share of the rate that falls to 0."""
    vectors, weights = pad_rows(start[0]), pad_rows(start[1][None])[0]
    width, rng = vectors.shape[1], np.random.default_rng([len(steps), round(passes)])
    objective = Objective(steps, Negatives(factors), vectors, Layers.of(weights, width))
    optimizer, blocks = _Optimizer(vectors, weights), steps.blocks(rng)
    n_blocks = len(steps) / BLOCK
    size = 2 * int(np.clip(n_blocks / _BATCHES_PER_PASS, _FEWEST_BLOCKS, _MOST_BLOCKS) / 2 + 0.5)
    # A random window of this is a block's dropout. The inputs' entries are about 1 in size.
    is_kept = rng.random((2 * BLOCK, width)) >= _DROPOUT
    noise = (is_kept * np.sqrt(width) / (1 - _DROPOUT)).astype(np.float32)

    def with_noise(some: np.ndarray) -> Block:
        places = (np.arange(_NEGATIVES) + rng.random(_NEGATIVES)) / _NEGATIVES
        return Block(some, noise[rng.integers(BLOCK) :][: len(some)], places)

    n_batches = int(np.ceil(passes * n_blocks / size))
    with ThreadPoolExecutor(min(num_threads, size)) as pool:
        for n in range(n_batches):
            compute = partial(objective.gradient, objective.layers.for_backward())
            gradients = list(pool.map(compute, map(with_noise, islice(blocks, size))))
            optimizer.step(gradients, rate * (1 - n / n_batches))
    return vectors, weights
