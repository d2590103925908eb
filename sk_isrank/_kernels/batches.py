"""How threads share batches that have two phases: planning from frozen rows, and then applying.

Threads claim the tasks of both phases from one counter, so any thread may do any of them, and one
thread can do all. In the second phase, each task changes one shard of the rows.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from . import machine
from .arrays import aligned_zeros
from .compiler import subroutine
from .threads import repeat_in_threads

# The two counters sit on separate cache lines.
_CLAIMED, _FINISHED, _N_COUNTERS = 0, 16, 32
_PATIENCE = 200_000
NONE_LEFT, NONE_READY = -1, -2


@subroutine
def shard_of(row: Any, n_shards: int) -> Any:
    # Runs of 16 rows stay together, so that shards never share a cache line of per-row numbers.
    scattered = (np.uint64(row >> 4) * np.uint64(0x9E3779B1)) & np.uint64(0xFFFFFFFF)
    return (scattered * np.uint64(n_shards)) >> np.uint64(32)


@subroutine
def claim_task(
    counters: np.ndarray, n_batches: int, n_plans: int, n_shards: int
) -> tuple[int, int]:
    """Return the next task's batch and its place there, where the shards follow the plans.

    It waits for the phase before to end. The batch is ``NONE_READY`` if that takes long.
    """
    for _ in range(_PATIENCE):
        ticket = machine.atomic_read(counters, _CLAIMED)
        batch, task = divmod(ticket, n_plans + n_shards)
        if batch >= n_batches:
            return NONE_LEFT, 0
        phase_start = ticket - task + (n_plans if task >= n_plans else 0)
        is_due = machine.atomic_read(counters, _FINISHED) >= phase_start
        if is_due and machine.atomic_claim(counters, _CLAIMED, ticket):
            return batch, task
    return NONE_READY, 0


@subroutine
def finish_task(counters: np.ndarray) -> None:
    machine.atomic_increment(counters, _FINISHED)


def run_batches(work: Callable[[int, np.ndarray], bool], n_threads: int) -> None:
    """Call ``work(thread, counters)`` in each thread, until it says that no task is left."""
    counters = aligned_zeros(_N_COUNTERS, dtype=np.int64)

    def step(thread: int) -> bool:
        is_finished = work(thread, counters)
        if not is_finished:
            time.sleep(0)  # The thread that this one waits for may need its core.
        return is_finished

    repeat_in_threads(step, n_threads)
