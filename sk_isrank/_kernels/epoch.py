"""One pass over the groups, shared between threads, with the same result on any number of them.

Groups are taken a batch at a time, in two phases. First each group's updates are planned from
frozen factors, with random numbers keyed by the group's position. Then the rows are divided
into shards, and each shard's updates are applied in the groups' order. Threads claim the tasks
of both phases from one counter, so any thread may do any of them, and one thread can do all.
"""

from typing import Any, NamedTuple

import numpy as np

from . import simd
from .arithmetic import prefetch_block, random_bits, random_unit, squared_norm
from .compiler import kernel, subroutine
from .group import GroupSpace, Interactions, Objective, evaluate_group
from .machine import atomic_claim, atomic_increment, atomic_read, lowest_bit, prefetch
from .simd import LANES

GROUPS_PER_TASK = 16
# The two counters sit on separate cache lines.
CLAIMED, FINISHED, N_COUNTERS = 0, 16, 32
_PATIENCE = 200_000


class Learner(NamedTuple):
    """What training changes, besides the objective's item vectors and biases."""

    user_vectors: np.ndarray  # (users, factors padded to LANES)
    user_squares: np.ndarray  # (users,) Adagrad's sums of mean squared gradients
    item_squares: np.ndarray  # (items, 2) the same, for the vector and for the bias


class Schedule(NamedTuple):
    """The order and pace of one epoch."""

    groups: np.ndarray  # (groups, 2) int32: a user, and which part of the user's history
    group_size: int
    tasks_per_batch: int
    n_shards: int
    kept_negatives: int
    first_rate: float
    last_rate: float
    key: int
    counters: np.ndarray  # (N_COUNTERS,) int64, zero at the start
    totals: np.ndarray  # (planning tasks, 5) each task's GroupSpace.totals


class Plan(NamedTuple):
    """The updates of one batch. Item updates are listed by task."""

    users: np.ndarray  # (groups, padded factors) each group's user vector, before the batch
    gradients: np.ndarray  # (groups, padded factors)
    targets: np.ndarray  # (tasks, capacity, 2) uint32: an item, and a group of the batch
    amounts: np.ndarray  # (tasks, capacity, 3): slope, penalty, mean squared gradient
    counts: np.ndarray  # (tasks,) int64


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


@subroutine
def _list_item_updates(
    objective: Objective,
    user: np.ndarray,
    slot: int,
    group: tuple[int, int, float],
    space: GroupSpace,
    targets: np.ndarray,
    amounts: np.ndarray,
) -> None:
    """List a group's item updates. Its negatives share half of the positives' penalty, by slope."""
    first, stop, weight = group
    pull = 1e-20
    for n in range(first):
        pull -= space.slopes[n]
    penalty, share = np.float32(objective.regularization), np.float32(0.5 * weight / pull)
    mean_square = squared_norm(user) / np.float32(objective.factors)
    for n in range(stop):
        slope = space.slopes[n]
        targets[n, 0], targets[n, 1] = space.items[n], slot
        amounts[n, 0] = slope
        amounts[n, 1] = penalty * (space.weights[n] if n < first else share * slope)
        amounts[n, 2] = slope * slope * mean_square


@subroutine
def _plan_task(
    objective: Objective,
    data: Interactions,
    learner: Learner,
    schedule: Schedule,
    batch: int,
    task: int,
    plan: Plan,
    space: GroupSpace,
) -> None:
    groups, width = schedule.groups, plan.users.shape[1]
    number = batch * schedule.tasks_per_batch + task
    start, count = number * GROUPS_PER_TASK, 0
    for n in range(len(space.totals)):
        space.totals[n] = 0.0
    for position in range(start, min(start + GROUPS_PER_TASK, len(groups))):
        if position + 2 < len(groups):
            prefetch(data.indptr, groups[position + 2, 0])
            prefetch_block(learner.user_vectors, groups[position + 1, 0] * width)
            prefetch_block(data.indices, data.indptr[groups[position + 1, 0]])
        row, part = np.int64(groups[position, 0]), np.int64(groups[position, 1])
        n_parts = (data.indptr[row + 1] - data.indptr[row] - 1) // schedule.group_size + 1
        user, key = learner.user_vectors[row], random_bits(schedule.key, position)
        first, stop, weight = evaluate_group(objective, data, row, part, n_parts, user, key, space)
        slot, penalty = task * GROUPS_PER_TASK + position - start, objective.regularization * weight
        for offset in range(0, width, LANES):
            values = simd.load(user, offset)
            gradient = simd.fma(values, penalty, simd.load(space.gradient, offset))
            simd.store(plan.users, slot * width + offset, values)
            simd.store(plan.gradients, slot * width + offset, gradient)
        stop = thin_negatives(space, first, stop, schedule.kept_negatives, random_unit(key, -1))
        targets, amounts = plan.targets[task, count:], plan.amounts[task, count:]
        _list_item_updates(objective, user, slot, (first, stop, weight), space, targets, amounts)
        count += stop
    plan.counts[task] = count
    for n in range(len(space.totals)):
        schedule.totals[number, n] = space.totals[n]


@subroutine
def _shard_of(row: Any, n_shards: int) -> Any:
    # Runs of 16 rows stay together, so that shards never share a cache line of per-row numbers.
    scattered = (np.uint64(row >> 4) * np.uint64(0x9E3779B1)) & np.uint64(0xFFFFFFFF)
    return np.int64((scattered * np.uint64(n_shards)) >> np.uint64(32))


@subroutine
def _update_items(
    objective: Objective, learner: Learner, plan: Plan, task: int, chosen: np.ndarray, rate: Any
) -> None:
    """Take Adagrad steps. The penalty divides, so that no rate makes it overshoot zero."""
    vectors, bias, squares = objective.item_vectors, objective.item_bias, learner.item_squares
    targets, amounts, width, ahead = plan.targets[task], plan.amounts[task], vectors.shape[1], 8
    for n in range(-ahead, len(chosen)):
        if n + ahead < len(chosen):
            upcoming = targets[chosen[n + ahead], 0]
            prefetch_block(vectors, upcoming * width)
            prefetch(squares, 2 * upcoming)
            prefetch(bias, upcoming)
        if n < 0:
            continue
        entry = chosen[n]
        item, slot = targets[entry, 0], targets[entry, 1]
        slope, penalty = amounts[entry, 0], amounts[entry, 1]
        squares[item, 0] += amounts[entry, 2]
        squares[item, 1] += slope * slope
        step = rate / np.sqrt(squares[item, 0])
        retained, push = np.float32(1) / (np.float32(1) + step * penalty), -step * slope
        for offset in range(0, width, LANES):
            part = simd.load(vectors, item * width + offset)
            part = simd.fma(simd.load(plan.users, slot * width + offset), push, part)
            simd.store(vectors, item * width + offset, part * retained)
        step = rate / np.sqrt(squares[item, 1])
        bias[item] = (bias[item] - step * slope) / (np.float32(1) + step * penalty)


@subroutine
def _apply_shard(
    objective: Objective,
    learner: Learner,
    schedule: Schedule,
    batch: int,
    shard: int,
    plan: Plan,
    chosen: np.ndarray,
) -> None:
    groups, width = schedule.groups, plan.users.shape[1]
    start = batch * len(plan.users)
    progress = start / len(groups)
    rate = np.float32(schedule.first_rate + progress * (schedule.last_rate - schedule.first_rate))
    for task in range(schedule.tasks_per_batch):
        count = 0
        for entry in range(plan.counts[task]):
            chosen[count] = entry
            count += _shard_of(plan.targets[task, entry, 0], schedule.n_shards) == shard
        _update_items(objective, learner, plan, task, chosen[:count], rate)
    for slot in range(min(len(plan.users), len(groups) - start)):
        row = groups[start + slot, 0]
        if _shard_of(row, schedule.n_shards) == shard:
            user, gradient = learner.user_vectors[row], plan.gradients[slot]
            learner.user_squares[row] += squared_norm(gradient) / objective.factors
            step = -rate / np.sqrt(learner.user_squares[row])
            for offset in range(0, width, LANES):
                moved = simd.fma(simd.load(gradient, offset), step, simd.load(user, offset))
                simd.store(user, offset, moved)


@kernel
def work_on_epoch(
    objective: Objective,
    data: Interactions,
    learner: Learner,
    schedule: Schedule,
    plan: Plan,
    space: GroupSpace,
    chosen: np.ndarray,
    most_tasks: int,
) -> bool:
    """Do up to ``most_tasks`` tasks, and return whether the epoch has none left to claim.

    Changes the factors, the learner, the plan and the schedule's counters and totals. ``space``
    and ``chosen`` (uint32, as long as a task's list) belong to the calling thread. It also
    returns after a long wait for another thread, so that the caller can give up the processor.
    """
    planning, counters = schedule.tasks_per_batch, schedule.counters
    per_batch = planning + schedule.n_shards
    n_tasks = len(schedule.totals) // planning * per_batch
    waited = 0
    while most_tasks > 0 and waited < _PATIENCE:
        ticket = atomic_read(counters, CLAIMED)
        if ticket >= n_tasks:
            return True
        batch, task = divmod(ticket, per_batch)
        phase_start = batch * per_batch + (planning if task >= planning else 0)
        waited += 1
        if atomic_read(counters, FINISHED) >= phase_start and atomic_claim(
            counters, CLAIMED, ticket
        ):
            if task < planning:
                _plan_task(objective, data, learner, schedule, batch, task, plan, space)
            else:
                _apply_shard(objective, learner, schedule, batch, task - planning, plan, chosen)
            atomic_increment(counters, FINISHED)
            most_tasks, waited = most_tasks - 1, 0
    return False
