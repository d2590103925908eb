"""The loss and gradient of one group: some of a user's positives, and one set of draws."""

from typing import Any, NamedTuple

import numpy as np

from . import simd
from .arithmetic import FOUR_VECTORS, combine_rows, exp, load_up_to, log, random_bits, random_unit
from .arrays import Interactions, aligned_zeros, padded
from .compiler import kernel, subroutine
from .draws import N_MARKS, DrawSpace, DrawTables, as_windows, draw_negatives
from .machine import lowest_bit, prefetch, prefetch_block
from .simd import LANES

_NEVER = np.float32(-1e30)

# A few hundredths of a second of work, after which Python can see a Ctrl-C.
_OPERATIONS_PER_CALL = 2**29


class Objective(NamedTuple):
    """Everything that a group's loss depends on, apart from the user."""

    item_vectors: np.ndarray  # (items, at least factors) float32
    item_bias: np.ndarray  # (items,) float32
    tables: DrawTables
    factors: int
    n_negatives: int
    temperature: float
    importance_weighting: bool
    regularization: float
    kept_negatives: int = 2**30  # Only about this many keep a slope.


class GroupSpace(NamedTuple):
    """One thread's working memory for a group. The arrays list positives, then negatives."""

    items: np.ndarray  # uint32
    partials: np.ndarray  # (items, LANES) the dot products, before the sum across lanes
    scores: np.ndarray
    weights: np.ndarray  # each positive's own weight, then the importance weights
    slopes: np.ndarray  # the derivative of the loss by each score
    odds: np.ndarray  # exp of the best negative's score, less each positive's
    gradient: np.ndarray  # (factors padded to LANES,) the derivative by the user's vector
    totals: np.ndarray  # (5,) float64 running sums, indexed by the constants below
    draws: DrawSpace


WEIGHT, LOSS, SAMPLE_SIZE, CORRECT, COMPARED = range(5)


@subroutine
def _score_items(objective: Objective, user: np.ndarray, count: int, space: GroupSpace) -> None:
    vectors, items, partials = objective.item_vectors, space.items, space.partials
    stride, offset = vectors.shape[1], 0
    for n in range(count):
        space.scores[n] = objective.item_bias[items[n]]
        simd.store(partials, n * LANES, simd.zeros(user))
    # The rows are the inner loop, since a loop over one row's few vectors is all overhead.
    while offset + FOUR_VECTORS <= objective.factors:
        first, second = simd.load(user, offset), simd.load(user, offset + LANES)
        third, fourth = simd.load(user, offset + 2 * LANES), simd.load(user, offset + 3 * LANES)
        for n in range(count):
            start = items[n] * stride + offset
            sums = simd.fma(simd.load(vectors, start), first, simd.load(partials, n * LANES))
            sums = simd.fma(simd.load(vectors, start + LANES), second, sums)
            sums = simd.fma(simd.load(vectors, start + 2 * LANES), third, sums)
            sums = simd.fma(simd.load(vectors, start + 3 * LANES), fourth, sums)
            simd.store(partials, n * LANES, sums)
            if offset + FOUR_VECTORS < objective.factors:
                prefetch_block(vectors, start + FOUR_VECTORS)
        offset += FOUR_VECTORS
    while offset < objective.factors:
        first = simd.load(user, offset)
        for n in range(count):
            part = load_up_to(vectors, items[n] * stride + offset, objective.factors - offset)
            simd.store(partials, n * LANES, simd.fma(part, first, simd.load(partials, n * LANES)))
        offset += LANES
    for n in range(0, count, LANES):
        simd.store(space.scores, n, simd.load(space.scores, n) + simd.totals(partials, n * LANES))


@subroutine
def _weigh_negatives(objective: Objective, first: int, stop: int, space: GroupSpace) -> float:
    """Turn ``ln Q`` in ``space.weights`` into importance weights; return the effective size."""
    scores, weights = space.scores, space.weights
    if not objective.importance_weighting:
        for n in range(first, stop + LANES):
            weights[n] = (n < stop) / (stop - first)
        return stop - first
    simd.store(weights, stop, simd.zeros(weights) - _NEVER)
    best = simd.zeros(weights) + _NEVER
    for offset in range(first, stop, LANES):
        logits = simd.load(scores, offset) / objective.temperature - simd.load(weights, offset)
        simd.store(weights, offset, logits)
        best = simd.maximum(best, logits)
    shift = simd.largest(best)
    sums = squares = simd.zeros(weights)
    for offset in range(first, stop, LANES):
        masses = exp(simd.load(weights, offset) - shift)
        simd.store(weights, offset, masses)
        sums, squares = sums + masses, simd.fma(masses, masses, squares)
    mass = simd.total(sums)
    for offset in range(first, stop, LANES):
        simd.store(weights, offset, simd.load(weights, offset) / mass)
    return float(mass * mass / simd.total(squares))


@subroutine
def _compare_pairs(first: int, stop: int, space: GroupSpace) -> None:
    """Fill ``space.slopes``, and add the loss and the share of ordered pairs to the totals."""
    scores, weights, odds, slopes = space.scores, space.weights, space.odds, space.slopes
    pulls = space.partials
    # sigmoid(a - b) = e^a / (e^a + e^b) needs one exp for each item and none for each pair.
    # Shifting by the best negative keeps those that carry the loss within exp's range.
    best = simd.zeros(scores) + scores[first]
    for offset in range(first, stop, LANES):
        best = simd.maximum(best, simd.load(scores, offset))
    shift = simd.largest(best)
    losses = simd.zeros(scores)
    correct = 0
    for offset in range(0, first, LANES):
        simd.store(odds, offset, exp(shift - simd.load(scores, offset)))
    for n in range(first):
        simd.store(pulls, n * LANES, simd.zeros(scores))
    for offset in range(first, stop, LANES):
        masses = exp(simd.load(scores, offset) - shift)
        shares = simd.load(weights, offset)
        pushes = logs = simd.zeros(scores)
        for n in range(first):
            against = masses * odds[n]
            chances = against / (against + 1.0) * weights[n]
            simd.store(pulls, n * LANES, simd.fma(chances, shares, simd.load(pulls, n * LANES)))
            pushes = pushes + chances
            logs = simd.fma(log(against + 1.0), weights[n], logs)
        simd.store(slopes, offset, pushes * shares)
        losses = simd.fma(logs, shares, losses)
    for n in range(first):
        pull = simd.total(simd.load(pulls, n * LANES))
        slopes[n] = -pull
        correct += pull < 0.5 * weights[n]
    space.totals[LOSS] += simd.total(losses)
    space.totals[CORRECT] += correct


@subroutine
def thin_negatives(space: GroupSpace, first: int, stop: int, kept: int, phase: float) -> int:
    """Keep about ``kept`` negatives, each with its expected slope, and return the new ``stop``.

    A few negatives carry most of the gradient, and an update costs the same however small it is.
    So a slope below one quantum is rounded, by systematic sampling, to the quantum or to nothing.
    """
    if stop - first <= kept:
        return stop
    slopes, items = space.slopes, space.items
    masses = simd.zeros(slopes)
    for offset in range(first, stop, LANES):
        masses = masses + simd.load_first(slopes, offset, stop - offset)
    quantum = simd.total(masses) / np.float32(kept)
    carried, count = np.float32(phase), first
    for offset in range(first, stop, LANES):
        chances = simd.minimum(simd.load(slopes, offset) / quantum, 1.0)
        reached = simd.running_total(chances) + carried
        carried += simd.total(chances)
        passed = simd.lanes_at_least(chances, reached - simd.floor(reached))
        passed &= (1 << min(stop - offset, LANES)) - 1
        while passed:
            n = offset + lowest_bit(passed)
            items[count], slopes[count] = items[n], max(slopes[n], quantum)
            count += 1
            passed &= passed - 1
    return count


@kernel
def evaluate_group(
    objective: Objective,
    data: Interactions,
    row: int | np.int64,
    part: int | np.int64,
    n_parts: int,
    user: np.ndarray,
    key: Any,
    space: GroupSpace,
) -> tuple[int, int, float]:
    """Differentiate the loss of every ``n_parts``-th positive of a row, from ``part`` on.

    Changes only ``space``. ``user`` is padded with zeros to a multiple of ``LANES``. Returns the
    number of positives, the number of items with the kept negatives, and the positives' total
    weight. The penalty is left to the caller.
    """
    start, end = data.indptr[row], data.indptr[row + 1]
    vectors, bias = objective.item_vectors, objective.item_bias
    first, weight = (end - start - part + n_parts - 1) // n_parts, 0.0
    for n in range(first):
        position = start + part + n * n_parts
        space.items[n] = data.indices[position]
        space.weights[n] = data.weights[position] if len(data.weights) else np.float32(1)
        weight += space.weights[n]
        prefetch_block(vectors, space.items[n] * vectors.shape[1])
        prefetch(bias, space.items[n])

    last = first + objective.n_negatives
    history = data.indices[start:end]
    drawn, logs = space.items[first:last], space.weights[first:last]
    tables, draws = objective.tables, space.draws
    stop = first + draw_negatives(tables, user, history, key, draws, drawn, logs, vectors, bias)
    if stop == first:
        first, stop, weight = 0, 0, 0.0
    else:
        _score_items(objective, user, stop, space)
        # Whole vectors are read past the last item, and must not depend on an earlier group.
        simd.store(space.scores, stop, simd.zeros(user) + space.scores[first])
        space.totals[SAMPLE_SIZE] += weight * _weigh_negatives(objective, first, stop, space)
        space.totals[WEIGHT] += weight
        space.totals[COMPARED] += first
        _compare_pairs(first, stop, space)
        stop = thin_negatives(space, first, stop, objective.kept_negatives, random_unit(key, -1))
    combine_rows(vectors, objective.factors, space.items[:stop], space.slopes, space.gradient)
    return first, stop, weight


@kernel
def sample_rows(
    objective: Objective,
    data: Interactions,
    users: np.ndarray,
    key: int,
    space: GroupSpace,
    items: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Fill the zeroed ``items`` and ``weights`` with each row's draws and importance weights.

    No row may be empty. A row that gets fewer draws than asked for keeps zero weights after them.
    """
    for row in range(len(users)):
        length, row_key = data.indptr[row + 1] - data.indptr[row], random_bits(key, row)
        first, stop, _ = evaluate_group(
            objective, data, row, np.int64(0), length, users[row], row_key, space
        )
        for n in range(first, stop):
            items[row, n - first], weights[row, n - first] = space.items[n], space.weights[n]


def group_space(objective: Objective, most_positives: int) -> GroupSpace:
    n_clusters, n_draws = len(objective.tables.log_mass), objective.n_negatives
    capacity, starts = most_positives + n_draws + 2 * LANES, objective.tables.starts
    # A cart's fold-in has no time for many allocations, so arrays of about one length share one.
    items, scores, weights, slopes, odds, firsts, clusters = aligned_zeros(7, padded(capacity))
    affinity, cumulative, ends = aligned_zeros(3, n_clusters)
    return GroupSpace(
        items=items[:capacity].view(np.uint32),
        partials=aligned_zeros(capacity, LANES),
        scores=scores[:capacity],
        weights=weights[:capacity],
        slopes=slopes[:capacity],
        odds=odds[:capacity],
        gradient=aligned_zeros(padded(objective.factors)),
        totals=aligned_zeros(5, dtype=np.float64),
        draws=DrawSpace(
            affinity=affinity,
            cumulative=cumulative,
            ends=ends.view(np.uint32),
            firsts=firsts[: n_draws + LANES],
            clusters=clusters[: n_draws + LANES].view(np.uint32),
            windows=as_windows(starts[:-1], starts[1:]),
            slots=aligned_zeros(n_draws, dtype=np.uint64),
            marks=aligned_zeros(N_MARKS, dtype=np.uint8),
            marked=aligned_zeros(2, dtype=np.int64),
        ),
    )


def groups_per_call(objective: Objective, group_size: int) -> int:
    """Return how many groups a kernel may take on before it returns to Python."""
    rows = group_size + objective.n_negatives + len(objective.tables.log_mass)
    cost = rows * (objective.factors + 32) + 8 * group_size * objective.n_negatives
    return _OPERATIONS_PER_CALL // cost
