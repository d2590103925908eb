"""One pass over the groups, shared between threads, with the same result on any number of them.

Groups are taken a batch at a time, in two phases. First each group's updates are planned from
frozen factors, with random numbers keyed by the group's position. Then the rows are divided
into shards, and each shard's updates are applied in the groups' order.
"""

from typing import Any, NamedTuple

import numpy as np

from . import machine, simd
from .arithmetic import dot, random_bits
from .arrays import Interactions
from .batches import NONE_LEFT, claim_task, finish_task, shard_of
from .compiler import kernel, subroutine
from .group import GroupSpace, Objective, evaluate_group
from .simd import LANES

UPDATE = np.dtype([("item", "u4"), ("slot", "u4"), ("slope", "f4"), ("penalty", "f4")], align=True)
# A shard applies at least this many at a time, so that their rows can be fetched ahead.
UPDATES_PER_RUN = 512
_AHEAD = 12

GROUPS_PER_TASK = 16


class Learner(NamedTuple):
    """What training changes, besides the objective's item vectors and biases."""

    user_vectors: np.ndarray  # (users, factors padded to LANES)
    user_squares: np.ndarray  # (users,) Adagrad's sums of mean squared gradients
    item_squares: np.ndarray  # (items, 2) the same, for the vector and for the bias


class Plan(NamedTuple):
    """The updates of one batch, in which each group has a slot."""

    users: np.ndarray  # (slots, padded factors) each group's user vector, before the batch
    gradients: np.ndarray  # (slots, padded factors)
    mean_squares: np.ndarray  # (slots,) of the user vectors' entries
    updates: np.ndarray  # (tasks, shards, capacity) UPDATE records
    counts: np.ndarray  # (tasks, shards padded to a cache line) uint32


@subroutine
def list_updates(
    objective: Objective,
    user: np.ndarray,
    group: tuple[int, int, float],
    space: GroupSpace,
    plan: Plan,
    task: int,
    slot: int,
) -> None:
    """Add an evaluated group. Its negatives share half of the positives' penalty, by slope."""
    (first, stop, weight), width = group, len(user)
    penalty, pull = np.float32(objective.regularization), np.float32(1e-20)
    for offset in range(0, width, LANES):
        values = simd.load(user, offset)
        gradient = simd.fma(values, penalty * weight, simd.load(space.gradient, offset))
        simd.store(plan.users, slot * width + offset, values)
        simd.store(plan.gradients, slot * width + offset, gradient)
    plan.mean_squares[slot] = dot(user, user) / np.float32(objective.factors)
    for n in range(first):
        pull -= space.slopes[n]
    share, counts, lists = np.float32(0.5 * weight) / pull, plan.counts[task], plan.updates[task]
    for n in range(stop):
        shard, slope = shard_of(space.items[n], len(lists)), space.slopes[n]
        update = lists[shard, counts[shard]]
        counts[shard] += 1
        update.item, update.slot, update.slope = space.items[n], slot, slope
        update.penalty = penalty * (space.weights[n] if n < first else share * slope)


@subroutine
def _update_items(
    objective: Objective, learner: Learner, plan: Plan, updates: np.ndarray, rate: Any
) -> None:
    """Take Adagrad steps. The penalty divides, so that no rate makes it overshoot zero."""
    vectors, bias, squares = objective.item_vectors, objective.item_bias, learner.item_squares
    width, last = vectors.shape[1], len(updates) - 1
    for n in range(len(updates)):
        update, upcoming = updates[n], updates[np.uint64(min(n + _AHEAD, last))]
        machine.prefetch_block_to_write(vectors, upcoming.item * width)
        machine.prefetch_block(plan.users, upcoming.slot * width)
        machine.prefetch_to_write(squares, 2 * upcoming.item)
        machine.prefetch_to_write(bias, upcoming.item)
        item, slot, slope, penalty = update.item, update.slot, update.slope, rate * update.penalty
        squares[item, 1] += slope * slope
        bias[item] -= (rate * slope + penalty * bias[item]) / (np.sqrt(squares[item, 1]) + penalty)
        squares[item, 0] += slope * slope * plan.mean_squares[slot]
        inverse = np.float32(1) / (np.sqrt(squares[item, 0]) + penalty)
        retained, push = np.float32(1) - penalty * inverse, -rate * slope * inverse
        for offset in range(0, width, LANES):
            part = simd.load(vectors, item * width + offset) * retained
            part = simd.fma(simd.load(plan.users, slot * width + offset), push, part)
            simd.store(vectors, item * width + offset, part)


@subroutine
def apply_shard(
    objective: Objective,
    learner: Learner,
    plan: Plan,
    groups: np.ndarray,
    shard: int,
    rate: Any,
    run: np.ndarray,
) -> None:
    """Apply one shard's updates, in the order of the batch's ``groups``.

    ``run`` is overwritten. It has room for the groups, and for a list and ``UPDATES_PER_RUN`` more.
    """
    (n_tasks, n_shards, _), width, count = plan.updates.shape, plan.users.shape[1], 0
    for task in range(n_tasks):
        listed = plan.updates[task, shard]
        for entry in range(plan.counts[task, shard]):
            run[np.uint64(count + entry)] = listed[entry]
        count += plan.counts[task, shard]
        if count >= UPDATES_PER_RUN or task == n_tasks - 1:
            _update_items(objective, learner, plan, run[:count], rate)
            count = 0
    for slot in range(len(groups)):
        run[np.uint64(count)].slot = slot
        count += shard_of(groups[slot, 0], n_shards) == np.uint64(shard)
    for n in range(count):
        upcoming = run[min(n + _AHEAD // 2, count - 1)].slot
        machine.prefetch_block(plan.gradients, upcoming * width)
        machine.prefetch_block_to_write(learner.user_vectors, groups[upcoming, 0] * width)
        machine.prefetch_to_write(learner.user_squares, groups[upcoming, 0])
        row, gradient = groups[run[n].slot, 0], plan.gradients[run[n].slot]
        learner.user_squares[row] += dot(gradient, gradient) / np.float32(objective.factors)
        user, step = learner.user_vectors[row], -rate / np.sqrt(learner.user_squares[row])
        for offset in range(0, width, LANES):
            moved = simd.fma(simd.load(gradient, offset), step, simd.load(user, offset))
            simd.store(user, offset, moved)


class Schedule(NamedTuple):
    """The order and pace of one epoch."""

    groups: np.ndarray  # (groups, 2) int32: a user, and which part of the user's history
    group_size: int
    rates: np.ndarray  # (batches,) float32
    windows: np.ndarray  # (turns, clusters) the slots that the batches of each turn draw from
    key: int

    totals: np.ndarray  # (batches, tasks, 5) each planning task's GroupSpace.totals


@kernel
def take_strides(values: np.ndarray, first: int, stride: int, out: np.ndarray) -> None:
    """Fill ``out`` by strides through the values, which wrap around. Both numbers are places."""
    for n in range(len(out)):
        out[n] = values[np.uint64(first)]
        first += stride - len(values) * (first + stride >= len(values))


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
    groups, (n_slots, width) = schedule.groups, plan.users.shape
    start, turn = batch * n_slots, batch * len(schedule.windows) // len(schedule.rates)
    for n in range(len(space.draws.windows)):
        space.draws.windows[n] = schedule.windows[turn, n]
    for n in range(plan.counts.shape[1]):
        plan.counts[task, n] = 0
    for n in range(len(space.totals)):
        space.totals[n] = 0.0
    first = start + task * GROUPS_PER_TASK
    stop = min(first + GROUPS_PER_TASK, len(groups))
    for position in range(first, stop):
        machine.prefetch(data.indptr, groups[position, 0])
    for position in range(first, stop):
        following = groups[min(position + 1, stop - 1), 0]
        machine.prefetch_block(learner.user_vectors, following * width)
        machine.prefetch_block(data.indices, data.indptr[following])
        row, part = np.int64(groups[position, 0]), np.int64(groups[position, 1])
        n_parts = (data.indptr[row + 1] - data.indptr[row] - 1) // schedule.group_size + 1
        user, key = learner.user_vectors[row], random_bits(schedule.key, position)
        group = evaluate_group(objective, data, row, part, n_parts, user, key, space)
        list_updates(objective, user, group, space, plan, task, position - start)
    for n in range(len(space.totals)):
        schedule.totals[batch, task, n] = space.totals[n]


@kernel
def work_on_epoch(
    objective: Objective,
    data: Interactions,
    learner: Learner,
    schedule: Schedule,
    plan: Plan,
    counters: np.ndarray,
    space: GroupSpace,
    run: np.ndarray,
    most_tasks: int,
) -> bool:
    """Do up to ``most_tasks`` tasks, and return whether the epoch has none left to claim.

    Changes the factors, the learner, the plan, the counters and the schedule's totals. ``space``
    and ``run``, which ``apply_shard`` describes, belong to the calling thread. It also returns
    after a long wait for another thread, so that the caller can give up the processor.
    """
    (planning, n_shards, _), n_slots = plan.updates.shape, len(plan.users)
    for _ in range(most_tasks):
        batch, task = claim_task(counters, len(schedule.rates), planning, n_shards)
        if batch < 0:
            return batch == NONE_LEFT
        if task < planning:
            _plan_task(objective, data, learner, schedule, batch, task, plan, space)
        else:
            groups = schedule.groups[batch * n_slots : (batch + 1) * n_slots]
            rate = schedule.rates[batch]
            apply_shard(objective, learner, plan, groups, task - planning, rate, run)
        finish_task(counters)
    return False
