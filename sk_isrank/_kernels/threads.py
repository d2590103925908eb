"""A thread pool that lives for one call, so that forks and users' own threads stay safe."""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import joblib
from joblib.parallel import get_active_backend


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


def repeat_in_threads(step: Callable[[int], bool], n_threads: int) -> None:
    """Call ``step(thread)`` in each thread until it returns True.

    The caller is thread 0. An error or Ctrl-C stops the others after their current step, so a
    step should be short.
    """
    failed = threading.Event()

    def work(thread: int) -> None:
        try:
            while not failed.is_set() and not step(thread):
                pass
        except BaseException:
            failed.set()
            raise

    if n_threads <= 1:
        return work(0)
    with ThreadPoolExecutor(n_threads - 1) as pool:
        try:
            others = [pool.submit(work, thread) for thread in range(1, n_threads)]
            work(0)
            for other in others:
                other.result()
        finally:
            failed.set()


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
