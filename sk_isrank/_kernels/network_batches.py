"""Train the network on batches of blocks, with the same result on any number of threads.

Each block's gradient is planned from the same weights. Each shard then adds them up in the blocks'
order, and takes a step for its own rows of the layers and of the item vectors.
"""

from typing import NamedTuple

import numpy as np

from . import simd
from .arithmetic import dot, random_bits
from .batches import NONE_LEFT, claim_task, finish_task, shard_of
from .compiler import kernel, subroutine
from .machine import prefetch_block_to_write
from .network import TINY, Baskets, BlockSpace, ItemGradients, Layer, Negatives, Network, plan_block
from .products import transpose
from .simd import LANES

MOMENTUM, MEMORY, ROW_MEMORY = 0.9, 0.98, 0.99


class Schedule(NamedTuple):
    """The order and pace of some batches."""

    steps: np.ndarray  # (batches, blocks, steps) int64
    layer_rates: np.ndarray  # (batches,) They allow for the start of Adam's moments at 0.
    vector_rates: np.ndarray  # (batches,)
    dropout: np.ndarray  # A block's inputs are multiplied by a random window of these rows.
    key: int
    n_shards: int


class RowOptimizer(NamedTuple):
    """RMSprop for the item vectors."""

    sums: np.ndarray  # (items, width) of the gradients, and zeros between batches
    squares: np.ndarray  # (items, 2) the running mean of the squared gradient, and its weight


@subroutine
def step_adam(layer: Layer, start: int, stop: int, rate: float) -> None:
    """Take a step of Adam for some of a layer's rows."""
    width = layer.weights.shape[1]
    total, means, squares = layer.gradients[0], layer.moments[0], layer.moments[1]
    for gradient in layer.gradients[1:]:
        for offset in range(start * width, stop * width, LANES):
            simd.store(total, offset, simd.load(total, offset) + simd.load(gradient, offset))
    for offset in range(start * width, stop * width, LANES):
        slope = simd.load(total, offset)
        mean = simd.fma(simd.load(means, offset) - slope, MOMENTUM, slope)
        square = simd.fma(simd.load(squares, offset) - slope * slope, MEMORY, slope * slope)
        simd.store(means, offset, mean)
        simd.store(squares, offset, square)
        move = mean / simd.sqrt(square + TINY)
        simd.store(layer.weights, offset, simd.fma(move, -rate, simd.load(layer.weights, offset)))
    transpose(layer.weights, layer.transposed, start, stop)


@subroutine
def step_on_sphere(
    vector: np.ndarray, gradient: np.ndarray, squares: np.ndarray, rate: float
) -> None:
    """Take a step of RMSprop for a unit vector, and set its gradient to 0."""
    whole, along = dot(gradient, gradient), dot(gradient, vector)
    if whole == 0:
        return
    square = max(whole - along * along, 0)
    squares[0] = square + ROW_MEMORY * squares[0]
    squares[1] = 1 + ROW_MEMORY * squares[1]
    step = rate / np.sqrt(squares[0] / squares[1] + TINY)
    for offset in range(0, len(vector), LANES):
        before = simd.load(vector, offset)
        across = simd.fma(before, -along, simd.load(gradient, offset))
        simd.store(vector, offset, simd.fma(across, -step, before))
        simd.store(gradient, offset, simd.zeros(vector))
    scale = 1 / np.sqrt(dot(vector, vector) + TINY)
    for offset in range(0, len(vector), LANES):
        simd.store(vector, offset, simd.load(vector, offset) * scale)


@subroutine
def _step_items(
    vectors: np.ndarray,
    optimizer: RowOptimizer,
    gradients: ItemGradients,
    shard: int,
    n_shards: int,
    rate: float,
    own: np.ndarray,
) -> None:
    sums, width, count = optimizer.sums, vectors.shape[1], 0
    for block, rows in enumerate(gradients.rows):
        first = count
        for n in range(gradients.counts[block]):
            own[np.uint64(count)] = gradients.uses[block, n]
            count += shard_of(gradients.uses[block, n].item, n_shards) == np.uint64(shard)
        for n in range(first, count):
            prefetch_block_to_write(sums, own[min(n + 8, count - 1)].item * width)
            total, row, slope = sums[own[n].item], rows[own[n].row], own[n].slope
            for offset in range(0, width, LANES):
                added = simd.fma(simd.load(row, offset), slope, simd.load(total, offset))
                simd.store(total, offset, added)
    for n in range(count):
        prefetch_block_to_write(vectors, own[min(n + 8, count - 1)].item * width)
        item = own[n].item
        step_on_sphere(vectors[item], sums[item], optimizer.squares[item], rate)


@kernel
def work_on_batches(
    network: Network,
    baskets: Baskets,
    negatives: Negatives,
    schedule: Schedule,
    gradients: ItemGradients,
    optimizer: RowOptimizer,
    counters: np.ndarray,
    space: BlockSpace,
    own: np.ndarray,
    most_tasks: int,
) -> bool:
    """Do up to ``most_tasks`` tasks, and return whether none is left to claim.

    ``space`` and ``own``, which has room for all of a batch's uses, belong to the calling thread.
    """
    (n_batches, n_blocks, _), n_shards = schedule.steps.shape, schedule.n_shards
    for _ in range(most_tasks):
        batch, task = claim_task(counters, n_batches, n_blocks, n_shards)
        if batch < 0:
            return batch == NONE_LEFT
        if task < n_blocks:
            key = random_bits(schedule.key, batch * n_blocks + task)
            kept = schedule.dropout[np.int64(key >> np.uint64(32)) % (len(schedule.dropout) // 2) :]
            steps = schedule.steps[batch, task]
            plan_block(network, baskets, negatives, steps, kept, key, space, task, gradients)
        else:
            shard, rate, run = task - n_blocks, schedule.vector_rates[batch], 0
            _step_items(network.vectors, optimizer, gradients, shard, n_shards, rate, own)
            # A run of rows fills whole cache lines of the transpose.
            for layer in network.layers:
                for start in range(0, len(layer.weights), LANES):
                    if run % n_shards == shard:
                        step_adam(layer, start, start + LANES, schedule.layer_rates[batch])
                    run += 1
        finish_task(counters)
    return False
