"""Divide an epoch into groups and batches, and run it on threads."""

import time

import numpy as np

from .._kernels import epoch
from .._kernels.arrays import aligned_zeros
from .._kernels.group import Interactions, Objective
from .._kernels.threads import repeat_in_threads
from .._kernels.workspace import group_space, groups_per_call
from .settings import Settings

# A batch sees factors that are one batch old, so it must be a small part of an epoch.
_FEWEST_BATCHES, _LARGEST_BATCH = 16, 2048
_MOST_PLANNED_UPDATES = 2**21
# Visiting only a part of fewer groups than this would save no time.
_FEWEST_GROUPS = 1024


def list_groups(indptr: np.ndarray, group_size: int) -> np.ndarray:
    """Return a (user, part) row for each part of each history, as int32."""
    n_parts = -(-np.diff(indptr) // group_size)
    groups = np.empty((n_parts.sum(), 2), np.int32)
    groups[:, 0] = np.repeat(np.arange(len(n_parts), dtype=np.int32), n_parts)
    firsts = np.repeat((np.cumsum(n_parts) - n_parts).astype(np.uint32), n_parts)
    groups[:, 1] = np.arange(len(groups), dtype=np.uint32) - firsts
    return groups


class EpochRunner:
    """Holds the buffers that one epoch after another reuses."""

    def __init__(self, data: Interactions, learner: epoch.Learner, settings: Settings) -> None:
        self.data, self.learner, self.settings = data, learner, settings
        self.groups = list_groups(data.indptr, settings.group_size)
        self.share = min(1.0, max(settings.epoch_share, _FEWEST_GROUPS / max(len(self.groups), 1)))
        capacity = epoch.GROUPS_PER_TASK * (settings.group_size + settings.loss.n_negatives)
        batch = min(len(self.groups) // _FEWEST_BATCHES, _LARGEST_BATCH)
        tasks = max(1, min(batch // epoch.GROUPS_PER_TASK, _MOST_PLANNED_UPDATES // capacity))
        shape = (tasks * epoch.GROUPS_PER_TASK, learner.user_vectors.shape[1])
        self.plan = epoch.Plan(
            users=aligned_zeros(*shape),
            gradients=aligned_zeros(*shape),
            targets=aligned_zeros(tasks, capacity, 2, dtype=np.uint32),
            amounts=aligned_zeros(tasks, capacity, 3),
            counts=np.zeros(tasks, np.int64),
        )
        # A thread without several tasks in each batch would mostly wait.
        self.n_threads = max(1, min(settings.num_threads, tasks // 2))

    def run(
        self, objective: Objective, rates: tuple[float, float], rng: np.random.Generator
    ) -> np.ndarray:
        """Train for one epoch, the rate moving between ``rates``; return the groups' totals."""
        rng.shuffle(self.groups.view(np.int64).ravel())
        tasks, capacity, _ = self.plan.targets.shape
        groups = self.groups[: round(self.share * len(self.groups))]
        n_batches = -(-len(groups) // len(self.plan.users))
        schedule = epoch.Schedule(
            groups=groups,
            group_size=self.settings.group_size,
            tasks_per_batch=tasks,
            n_shards=self.n_threads,
            kept_negatives=max(12, self.settings.group_size, objective.n_negatives // 4),
            first_rate=rates[0],
            last_rate=rates[1],
            key=int(rng.integers(2**63)),
            counters=aligned_zeros(epoch.N_COUNTERS, dtype=np.int64),
            totals=np.zeros((n_batches * tasks, 5)),
        )
        spaces = [
            (group_space(objective, schedule.group_size), np.empty(capacity, np.uint32))
            for _ in range(self.n_threads)
        ]
        most_tasks = max(
            1, groups_per_call(objective, schedule.group_size) // epoch.GROUPS_PER_TASK
        )

        def step(thread: int) -> bool:
            shared = (objective, self.data, self.learner, schedule, self.plan)
            finished = epoch.work_on_epoch(*shared, *spaces[thread], most_tasks)
            if not finished:
                time.sleep(0)  # The thread that this one waits for may need its core.
            return finished

        repeat_in_threads(step, self.n_threads)
        return schedule.totals.sum(axis=0)
