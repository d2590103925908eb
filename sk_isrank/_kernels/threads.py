"""Threads that live for one call, so that forks and users' own threads stay safe."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple, TypeVar

import joblib
from joblib.parallel import get_active_backend

Result = TypeVar("Result")


class _Team(NamedTuple):
    pool: ThreadPoolExecutor
    size: int  # With the thread that made it.
    process: int


_TEAM: ContextVar[_Team | None] = ContextVar("team", default=None)


def in_worker() -> bool:
    """Say whether joblib or Dask is running this call beside others."""
    if get_active_backend()[0].nesting_level:
        return True
    if (distributed := sys.modules.get("distributed")) is None:
        return False
    try:
        distributed.get_worker()
    except ValueError:
        return False
    return True


def count_threads(num_threads: int) -> int:
    """Return ``num_threads`` if it is positive, and otherwise the cores that this call owns."""
    if num_threads > 0:
        return num_threads
    # joblib's and Dask's worker processes announce their share of the cores in this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    if share.isdigit() and int(share) > 0:
        return min(int(share), joblib.cpu_count())
    return 1 if in_worker() else int(joblib.cpu_count())


def _own_team() -> _Team | None:
    """Return the running call's team. A forked child has its record, but not its threads."""
    found = _TEAM.get()
    return found if found and found.process == os.getpid() else None


@contextmanager
def team(size: int) -> Iterator[ThreadPoolExecutor]:
    """Let all the work inside share some threads, which then start only once."""
    if (present := _own_team()) and present.size >= size:
        yield present.pool
        return
    with ThreadPoolExecutor(max(size - 1, 1)) as pool:
        token = _TEAM.set(_Team(pool, size, os.getpid()))
        try:
            yield pool
        finally:
            _TEAM.reset(token)


def repeat_in_threads(step: Callable[[int], bool], n_threads: int) -> None:
    """Call ``step(thread)`` in each thread until it returns True, which says that no work is left.

    The caller is thread 0. An error or Ctrl-C stops the others after their current step, so a
    step should be short.
    """
    is_over = threading.Event()

    def work(thread: int) -> None:
        try:
            while not is_over.is_set() and not step(thread):
                pass
        finally:
            is_over.set()

    if n_threads <= 1:
        return work(0)
    with team(n_threads) as pool:
        others = []
        try:
            for thread in range(1, n_threads):
                others.append(pool.submit(copy_context().run, work, thread))
            work(0)
        finally:
            is_over.set()
            # A busy team may not get to a helper. Waiting for it could then last for ever.
            others = [other for other in others if not other.cancel()]
            wait(others)
        for other in others:
            other.result()


def for_each_block(
    task: Callable[[slice], None], length: int, block_size: int, num_threads: int
) -> None:
    """Call ``task`` on consecutive slices of ``range(length)``, in any order."""
    if 0 < length <= block_size:
        return task(slice(0, length))
    starts = iter(range(0, length, block_size))
    lock = threading.Lock()

    def step(_: int) -> bool:
        with lock:
            start = next(starts, None)
        if start is not None:
            task(slice(start, min(start + block_size, length)))
        return start is None

    repeat_in_threads(step, min(count_threads(num_threads), -(-length // block_size)))


def in_parallel(function: Callable[[Any], Result], arguments: Iterable[Any]) -> list[Result]:
    """Return a function of each argument, computed by the running call's team if it has one."""
    given, present = list(arguments), _own_team()
    results: list[Any] = [None] * len(given)

    def task(place: slice) -> None:
        results[place.start] = function(given[place.start])

    for_each_block(task, len(given), 1, present.size if present else 1)
    return results
