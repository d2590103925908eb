"""The gradient of the network's loss on one block of steps.

Every array of numbers is float32, and every row is a whole number of wide SIMD vectors.
"""

from typing import Any, NamedTuple

import numpy as np

from . import simd
from .arithmetic import dot, exp, random_unit
from .compiler import subroutine
from .machine import prefetch_block
from .products import multiply_dense, transpose
from .simd import LANES

# The length of every query. A learned one grows until the network overfits.
QUERY_LENGTH = 8
TINY = 1e-12
USE = np.dtype([("item", "u4"), ("row", "u4"), ("slope", "f4")], align=True)


class Baskets(NamedTuple):
    """Each user's baskets, oldest first. A step is numbered as the basket that it leaves."""

    starts: np.ndarray  # (baskets + 1,) int64 places in the items
    items: np.ndarray  # int32
    weights: np.ndarray  # (baskets,) of each of a basket's items, as a target
    ages: np.ndarray  # (baskets,) uint8: how many earlier baskets its running means have
    rates: np.ndarray  # (ages, means) the share of a basket of each age in the means


class Negatives(NamedTuple):
    """A proposal's items, cluster by cluster."""

    items: np.ndarray  # int32
    ends: np.ndarray  # float64: the chance of each of those and all before it
    bounds: np.ndarray  # (clusters + 1,) float64: the same, for the clusters
    labels: np.ndarray  # (all items,) int32
    log_priors: np.ndarray  # (all items,) added to every logit
    log_ratios: np.ndarray  # (all items,) the same, less the logarithm of the item's chance


class Layer(NamedTuple):
    """A matrix of weights, and what training keeps beside it."""

    weights: np.ndarray
    transposed: np.ndarray
    gradients: np.ndarray  # One for each block of a batch.
    moments: np.ndarray  # Adam's two.


class Network(NamedTuple):
    """What is trained."""

    vectors: np.ndarray
    layers: tuple[Layer, Layer, Layer]  # direct, gates and output


class ItemGradients(NamedTuple):
    """For each block of a batch, the item vectors' gradients, as multiples of a few rows."""

    rows: np.ndarray  # (blocks, 2 * steps + draws, width) for the inputs, targets and negatives
    uses: np.ndarray  # (blocks, capacity) USE records
    counts: np.ndarray  # (blocks,) int64


class BlockSpace(NamedTuple):
    """One thread's working memory. Most arrays later hold the gradient of what they are named."""

    means: np.ndarray  # (steps, means * width)
    both: np.ndarray  # (steps, 4 * width) the gates, and then the values that they pass
    gated: np.ndarray  # (steps, 2 * width)
    raw: np.ndarray  # (steps, width) the queries, before they get their length
    scales: np.ndarray  # (steps,) what gives them their length
    logits: np.ndarray  # (steps, draws)
    negatives: np.ndarray  # (draws, width)
    transposed: np.ndarray  # (width, draws)
    offsets: np.ndarray  # (draws,) added to their logits
    shares: np.ndarray  # (clusters,) of the block's targets


@subroutine
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray, adds: bool) -> None:
    multiply_dense(left.reshape(left.size), left.shape[1], np.int64(1), right, out, np.bool_(adds))


@subroutine
def _multiply_transposed(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    multiply_dense(left.reshape(left.size), np.int64(1), left.shape[1], right, out, np.bool_(0))


@subroutine
def _note(uses: np.ndarray, count: int, item: int, row: int, slope: Any) -> int:
    use = uses[count]
    use.item, use.row, use.slope = item, row, slope
    return count + 1


@subroutine
def _follows(steps: np.ndarray, place: int) -> bool:
    return bool(place > 0 and steps[place] == steps[place - 1] + 1)


@subroutine
def fill_means(
    vectors: np.ndarray, baskets: Baskets, steps: np.ndarray, kept: np.ndarray, means: np.ndarray
) -> None:
    """Set each row of ``means`` to the running means of the inputs, up to that step's basket.

    A basket's input is the sum of its vectors, scaled by ``kept`` and its size. Where a block
    starts in the middle of a history, the earlier baskets are read too, without dropout.
    """
    width = vectors.shape[1]
    for place, step in enumerate(steps):
        is_following = _follows(steps, place)
        first = step if is_following else step - baskets.ages[step]
        before = means[place - is_following]
        for basket in range(first, step + 1):
            start, stop = baskets.starts[basket], baskets.starts[basket + 1]
            age = baskets.ages[step] - (step - basket)
            for offset in range(0, width, LANES):
                total = simd.zeros(means)
                for entry in range(start, stop):
                    total = total + simd.load(vectors, baskets.items[entry] * width + offset)
                total = total * np.sqrt(width / (stop - start))
                if basket == step:
                    total = total * simd.load(kept[place], offset)
                for mean in range(baskets.rates.shape[1]):
                    last = simd.load(before, mean * width + offset) if age else total
                    moved = simd.fma(total - last, baskets.rates[age, mean], last)
                    simd.store(means[place], mean * width + offset, moved)


@subroutine
def _back_through_means(
    by_means: np.ndarray, baskets: Baskets, steps: np.ndarray, kept: np.ndarray, out: np.ndarray
) -> None:
    """Set ``out`` to the gradient of each vector of each step's basket. ``by_means`` is spoiled."""
    width = out.shape[1]
    for place in range(len(steps) - 1, -1, -1):
        step, is_following = steps[place], _follows(steps, place)
        scale = np.sqrt(width / (baskets.starts[step + 1] - baskets.starts[step]))
        for offset in range(0, width, LANES):
            total = simd.zeros(out)
            for mean, rate in enumerate(baskets.rates[baskets.ages[step]]):
                column = mean * width + offset
                gradient = simd.load(by_means[place], column)
                total = simd.fma(gradient, rate, total)
                if is_following:
                    earlier = simd.fma(gradient, 1 - rate, simd.load(by_means[place - 1], column))
                    simd.store(by_means[place - 1], column, earlier)
            simd.store(out[place], offset, total * scale * simd.load(kept[place], offset))


@subroutine
def apply_gates(both: np.ndarray, out: np.ndarray) -> None:
    """Set ``out`` to the SiLU of the left half of the row ``both``, times its right half."""
    for offset in range(0, len(out), LANES):
        gate = simd.load(both, offset)
        value = simd.load(both, offset + len(out))
        simd.store(out, offset, gate * value / (1.0 + exp(0.0 - gate)))


@subroutine
def _back_through_gates(by_gated: np.ndarray, both: np.ndarray) -> None:
    """Replace the row ``both`` by its gradient."""
    for offset in range(0, len(by_gated), LANES):
        gate, value = simd.load(both, offset), simd.load(both, offset + len(by_gated))
        sigmoid = 1.0 / (1.0 + exp(0.0 - gate))
        gradient = simd.load(by_gated, offset) * sigmoid
        simd.store(both, offset, gradient * value * simd.fma(gate, 1.0 - sigmoid, 1.0))
        simd.store(both, offset + len(by_gated), gradient * gate)


@subroutine
def draw_for_block(
    negatives: Negatives,
    baskets: Baskets,
    steps: np.ndarray,
    key: Any,
    space: BlockSpace,
    uses: np.ndarray,
) -> None:
    """Put a draw in each of ``uses``, and set its offset, by which it stands for the whole softmax.

    A block shares its draws, so it has no one user. Half of the draws go to the clusters of its
    targets, whose items are the hard ones, and half to all the clusters by their weight.
    """
    bounds, labels, shares, half = negatives.bounds, negatives.labels, space.shares, len(uses) // 2
    for cluster in range(len(shares)):
        shares[cluster] = 0
    for n in range(len(uses)):
        place = (n % half + random_unit(key, n)) / half
        if n < half:
            basket = steps[int(place * len(steps))] + 1
            first, stop = baskets.starts[basket], baskets.starts[basket + 1]
            cluster = labels[baskets.items[first + n % (stop - first)]]
            shares[cluster] += 1
            place = random_unit(key, len(uses) + n)
            place = bounds[cluster] + place * (bounds[cluster + 1] - bounds[cluster])
        low, size = 0, len(negatives.items)
        while size > 1:
            low += (size >> 1) * (negatives.ends[np.uint64(low + (size >> 1) - 1)] <= place)
            size -= size >> 1
        _note(uses, n, negatives.items[low], 2 * len(steps) + n, 1.0)
    for n in range(len(uses)):
        cluster = labels[uses[n].item]
        expected = half + shares[cluster] / max(bounds[cluster + 1] - bounds[cluster], TINY)
        space.offsets[n] = negatives.log_ratios[uses[n].item] - np.log(expected)


@subroutine
def _back_through_softmax(
    vectors: np.ndarray,
    baskets: Baskets,
    steps: np.ndarray,
    log_priors: np.ndarray,
    space: BlockSpace,
    queries: np.ndarray,
    uses: np.ndarray,
    count: int,
) -> int:
    """Replace the logits by their gradient, note the targets' slopes, and return the uses' number.

    A step's targets meet the same negatives one at a time. ``space.raw`` gets the gradient that
    reaches the queries through their targets.
    """
    for place, step in enumerate(steps):
        logits, by_query, zeros = space.logits[place], space.raw[place], simd.zeros(queries)
        masses, pull = zeros, np.float32(0)
        for offset in range(0, len(logits), LANES):
            mass = exp(simd.load(logits, offset) + simd.load(space.offsets, offset))
            simd.store(logits, offset, mass)
            masses = masses + mass
        total = simd.total(masses)
        for offset in range(0, len(by_query), LANES):
            simd.store(by_query, offset, zeros)
        for item in baskets.items[baskets.starts[step + 1] : baskets.starts[step + 2]]:
            logit = dot(queries[place], vectors[item]) + log_priors[item]
            share = baskets.weights[step + 1] / (total + simd.largest(exp(zeros + logit)))
            pull += share
            count = _note(uses, count, item, len(steps) + place, -share * total)
            for offset in range(0, len(by_query), LANES):
                before, vector = simd.load(by_query, offset), simd.load(vectors[item], offset)
                simd.store(by_query, offset, simd.fma(vector, -share * total, before))
        for offset in range(0, len(logits), LANES):
            simd.store(logits, offset, simd.load(logits, offset) * pull)
    return count


@subroutine
def _fill_queries(network: Network, space: BlockSpace, queries: np.ndarray) -> None:
    direct, gates, output = network.layers
    _multiply(space.means, gates.weights, space.both, False)
    for place in range(len(queries)):
        apply_gates(space.both[place], space.gated[place])
    _multiply(space.means, direct.weights, space.raw, False)
    _multiply(space.gated, output.weights, space.raw, True)
    for place, raw in enumerate(space.raw):
        space.scales[place] = QUERY_LENGTH / np.sqrt(dot(raw, raw) + TINY)
        for offset in range(0, len(raw), LANES):
            simd.store(queries[place], offset, simd.load(raw, offset) * space.scales[place])


@subroutine
def _back_through_layers(
    network: Network, block: int, space: BlockSpace, queries: np.ndarray
) -> None:
    """From the queries' gradient in ``space.raw``, set the layers' and then that of the means."""
    direct, gates, output = network.layers
    for place, raw in enumerate(space.raw):
        along = dot(raw, queries[place]) / QUERY_LENGTH**2
        for offset in range(0, len(raw), LANES):
            across = simd.fma(simd.load(queries[place], offset), -along, simd.load(raw, offset))
            simd.store(raw, offset, across * space.scales[place])
    _multiply_transposed(space.gated, space.raw, output.gradients[block])
    _multiply(space.raw, output.transposed, space.gated, False)
    for place in range(len(queries)):
        _back_through_gates(space.gated[place], space.both[place])
    _multiply_transposed(space.means, space.raw, direct.gradients[block])
    _multiply_transposed(space.means, space.both, gates.gradients[block])
    _multiply(space.raw, direct.transposed, space.means, False)
    _multiply(space.both, gates.transposed, space.means, True)


@subroutine
def plan_block(
    network: Network,
    baskets: Baskets,
    negatives: Negatives,
    steps: np.ndarray,
    kept: np.ndarray,
    key: Any,
    space: BlockSpace,
    block: int,
    out: ItemGradients,
) -> None:
    """Set one block's gradients: the layers' in the network, and the items' in ``out``."""
    vectors, rows, uses, n_steps = network.vectors, out.rows[block], out.uses[block], len(steps)
    by_inputs, queries, by_negatives = (
        rows[:n_steps],
        rows[n_steps : 2 * n_steps],
        rows[2 * n_steps :],
    )
    count = len(by_negatives)
    draw_for_block(negatives, baskets, steps, key, space, uses[:count])
    for place, step in enumerate(steps):
        for item in baskets.items[baskets.starts[step] : baskets.starts[step + 1]]:
            count = _note(uses, count, item, place, 1.0)
    for n in range(count):
        prefetch_block(vectors, uses[n].item * vectors.shape[1])
    for n, vector in enumerate(space.negatives):
        for offset in range(0, len(vector), LANES):
            simd.store(vector, offset, simd.load(vectors[uses[n].item], offset))
    transpose(space.negatives, space.transposed, 0, len(space.negatives))

    fill_means(vectors, baskets, steps, kept, space.means)
    _fill_queries(network, space, queries)
    _multiply(queries, space.transposed, space.logits, False)
    given = vectors, baskets, steps, negatives.log_priors, space
    out.counts[block] = _back_through_softmax(*given, queries, uses, count)
    _multiply_transposed(space.logits, queries, by_negatives)
    _multiply(space.logits, space.negatives, space.raw, True)
    _back_through_layers(network, block, space, queries)
    _back_through_means(space.means, baskets, steps, kept, by_inputs)
