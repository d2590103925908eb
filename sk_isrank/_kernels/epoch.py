"""One pass over the groups, shared between threads, with the same result on any number of them.

Groups are taken a batch at a time, in two phases. First each group's updates are planned from
frozen factors, with random numbers keyed by the group's position. Then the rows are divided
into shards, and each shard's updates are applied in the groups' order. Threads claim the tasks
of both phases from one counter, so any thread may do any of them, and one thread can do all.
"""

from typing import NamedTuple

import numpy as np

from .arithmetic import random_bits
from .compiler import kernel, subroutine
from .group import GroupSpace, Interactions, Objective, evaluate_group
from .machine import atomic_claim, atomic_increment, atomic_read, prefetch, prefetch_block
from .updates import Learner, Plan, apply_shard, list_updates

GROUPS_PER_TASK = 16
# The two counters sit on separate cache lines.
CLAIMED, FINISHED, N_COUNTERS = 0, 16, 32
_PATIENCE = 200_000


class Schedule(NamedTuple):
    """The order and pace of one epoch."""

    groups: np.ndarray  # (groups, 2) int32: a user, and which part of the user's history
    group_size: int
    rates: np.ndarray  # (batches,) float32
    windows: np.ndarray  # (turns, clusters) the slots that the batches of each turn draw from
    key: int
    counters: np.ndarray  # (N_COUNTERS,) int64, zero at the start
    totals: np.ndarray  # (batches, tasks, 5) each planning task's GroupSpace.totals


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
        prefetch(data.indptr, groups[position, 0])
    for position in range(first, stop):
        following = groups[min(position + 1, stop - 1), 0]
        prefetch_block(learner.user_vectors, following * width)
        prefetch_block(data.indices, data.indptr[following])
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
    space: GroupSpace,
    run: np.ndarray,
    most_tasks: int,
) -> bool:
    """Do up to ``most_tasks`` tasks, and return whether the epoch has none left to claim.

    Changes the factors, the learner, the plan and the schedule's counters and totals. ``space``
    and ``run``, which ``apply_shard`` describes, belong to the calling thread. It also returns
    after a long wait for another thread, so that the caller can give up the processor.
    """
    (planning, n_shards, _), counters = plan.updates.shape, schedule.counters
    per_batch, n_slots = planning + n_shards, len(plan.users)
    n_tasks = len(schedule.rates) * per_batch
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
                groups = schedule.groups[batch * n_slots : (batch + 1) * n_slots]
                rate = schedule.rates[batch]
                apply_shard(objective, learner, plan, groups, task - planning, rate, run)
            atomic_increment(counters, FINISHED)
            most_tasks, waited = most_tasks - 1, 0
    return False
