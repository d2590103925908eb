"""The network's operations other than matrix products, their gradients, and its optimisers.

Every array of numbers is float32, and every row is a whole number of SIMD vectors.
"""

from typing import NamedTuple

import numpy as np

from . import simd
from .arithmetic import dot, exp
from .compiler import kernel, subroutine
from .machine import prefetch_block
from .simd import LANES

MOMENTUM, MEMORY, ROW_MEMORY = 0.9, 0.98, 0.99
TINY = 1e-12
_ROWS_AHEAD = 8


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


@subroutine
def apply_gates(both: np.ndarray, out: np.ndarray) -> None:
    """Set ``out`` to the SiLU of the left half of the row ``both``, times its right half."""
    for offset in range(0, len(out), LANES):
        gate = simd.load(both, offset)
        value = simd.load(both, offset + len(out))
        simd.store(out, offset, gate * value / (1.0 + exp(0.0 - gate)))


@kernel
def fill_gated(both: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        apply_gates(both[row], out[row])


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
