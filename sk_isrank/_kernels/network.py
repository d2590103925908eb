"""The network's operations other than matrix products, each with its gradient.

Every array of numbers is float32, and every row is a whole number of SIMD vectors.
"""

from typing import NamedTuple

import numpy as np

from . import simd
from .arithmetic import dot, exp
from .compiler import kernel
from .simd import LANES


class Baskets(NamedTuple):
    """One basket for each step."""

    starts: np.ndarray  # (steps + 1,) int64 places in the items
    items: np.ndarray  # int32


@kernel
def fill_means(
    vectors: np.ndarray, baskets: Baskets, kept: np.ndarray, rates: np.ndarray, means: np.ndarray
) -> None:
    """Set ``means``, of shape ``(baskets, means, width)``, to running means of the inputs.

    A basket's input is the sum of its vectors over the root of their number, times its row of
    ``kept``. It moves each mean towards itself by a rate, which is 1 where a history starts.
    """
    (_, n_means, width), starts = means.shape, baskets.starts
    for step in range(len(means)):
        scale = np.float32((starts[step + 1] - starts[step]) ** -0.5)
        for offset in range(0, width, LANES):
            total = simd.zeros(means)
            for entry in range(starts[step], starts[step + 1]):
                total = total + simd.load(vectors, baskets.items[entry] * width + offset)
            total = total * scale * simd.load(kept, step * width + offset)
            for mean in range(n_means):
                place, rate = (step * n_means + mean) * width + offset, rates[step, mean]
                before = simd.load(means, place - n_means * width) if rate < 1 else total
                simd.store(means, place, simd.fma(total - before, rate, before))


@kernel
def back_through_means(
    by_means: np.ndarray, baskets: Baskets, kept: np.ndarray, rates: np.ndarray, out: np.ndarray
) -> None:
    """Set ``out`` to the gradient of each entry's vector. ``by_means`` is overwritten."""
    (_, n_means, width), starts = by_means.shape, baskets.starts
    for step in range(len(by_means) - 1, -1, -1):
        scale = np.float32((starts[step + 1] - starts[step]) ** -0.5)
        for offset in range(0, width, LANES):
            total = simd.zeros(out)
            for mean in range(n_means):
                place, rate = (step * n_means + mean) * width + offset, rates[step, mean]
                gradient, earlier = simd.load(by_means, place), place - n_means * width
                total = simd.fma(gradient, rate, total)
                if rate < 1:
                    before = simd.load(by_means, earlier)
                    simd.store(by_means, earlier, simd.fma(gradient, 1 - rate, before))
            total = total * scale * simd.load(kept, step * width + offset)
            for entry in range(starts[step], starts[step + 1]):
                simd.store(out, entry * width + offset, total)


@kernel
def fill_gated(both: np.ndarray, out: np.ndarray) -> None:
    """Set ``out`` to the SiLU of the left half of ``both``, times its right half."""
    width = out.shape[1]
    for row in range(len(out)):
        for offset in range(0, width, LANES):
            place = 2 * row * width + offset
            gate, value = simd.load(both, place), simd.load(both, place + width)
            simd.store(out, row * width + offset, gate * value / (1.0 + exp(0.0 - gate)))


@kernel
def back_through_gates(by_gated: np.ndarray, both: np.ndarray) -> None:
    """Replace ``both`` by its gradient."""
    width = by_gated.shape[1]
    for row in range(len(both)):
        for offset in range(0, width, LANES):
            place = 2 * row * width + offset
            gate, value = simd.load(both, place), simd.load(both, place + width)
            sigmoid = 1.0 / (1.0 + exp(0.0 - gate))
            gradient = simd.load(by_gated, row * width + offset) * sigmoid
            simd.store(both, place, gradient * value * simd.fma(gate, 1.0 - sigmoid, 1.0))
            simd.store(both, place + width, gradient * gate)


class Softmax(NamedTuple):
    """The loss of each step, whose targets meet the same negatives one at a time."""

    targets: Baskets
    weights: np.ndarray  # (steps,) of each target
    target_offsets: np.ndarray  # (targets,) added to their logits
    negative_offsets: np.ndarray  # (negatives,)


@kernel
def back_through_softmax(
    loss: Softmax,
    vectors: np.ndarray,
    queries: np.ndarray,
    logits: np.ndarray,
    by_queries: np.ndarray,
    by_targets: np.ndarray,
) -> None:
    """Replace the negatives' ``logits`` by their gradient, and fill in that of the targets.

    The gradient that reaches the queries through their targets is added to ``by_queries``.
    """
    (starts, items), width, n_negatives = loss.targets, queries.shape[1], logits.shape[1]
    for step in range(len(logits)):
        masses, pull, first = simd.zeros(logits), np.float32(0), step * n_negatives
        for offset in range(0, n_negatives, LANES):
            mass = exp(simd.load(logits, first + offset) + simd.load(loss.negative_offsets, offset))
            simd.store(logits, first + offset, mass)
            masses = masses + mass
        total = simd.total(masses)
        for entry in range(starts[step], starts[step + 1]):
            query, vector, zeros = queries[step], vectors[items[entry]], simd.zeros(logits)
            logit = dot(query, vector) + loss.target_offsets[entry]
            share = loss.weights[step] / (total + simd.largest(exp(zeros + logit)))
            pull += share
            for offset in range(0, width, LANES):
                before, slope = simd.load(by_queries[step], offset), -share * total
                after = simd.fma(simd.load(vector, offset), slope, before)
                simd.store(by_queries[step], offset, after)
                simd.store(by_targets[entry], offset, simd.load(query, offset) * slope)
        for offset in range(first, first + n_negatives, LANES):
            simd.store(logits, offset, simd.load(logits, offset) * pull)
