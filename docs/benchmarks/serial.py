"""Find the share of each stage of a fit that more cores would not shorten, on any two cores.

The fit is asked for many threads, but one thread does all their tasks in turn and times each. The
other core samples how often the GIL is held meanwhile. It works on Linux.
"""

import hashlib
import io
import math
import resource
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass, field
from unittest.mock import patch

import numba
import numpy as np

from sk_isrank._kernels.machine import atomic_read

BETWEEN_STAGES = "PRIS's epochs"
# Seconds to start or wake a thread, and for all threads to pass a barrier.
_THREAD, _BARRIER = 1e-4, 2e-6
_PROBE = bytes(2**19)
_TURNS = 100_000


@numba.njit(nogil=True)
def _take_turns(counter: np.ndarray, first: int) -> None:
    for turn in range(first, _TURNS, 2):
        while atomic_read(counter, 0) != turn:
            pass
        counter[0] += 1


def hand_over() -> float:
    """Return the nanoseconds until one core sees another's write. A shared cache cuts them."""
    counter = np.zeros(1, np.int64)
    _take_turns(counter, _TURNS)
    other = threading.Thread(target=_take_turns, args=(counter, 1))
    other.start()
    began = time.perf_counter()
    _take_turns(counter, 0)
    other.join()
    return 1e9 * (time.perf_counter() - began) / _TURNS


@dataclass
class Region:
    """Work that threads would share, between the start of those threads and their end."""

    n_threads: int
    n_started: int
    tasks: list[float] = field(default_factory=list)  # seconds
    inner: float = 0.0  # The seconds of the regions inside the present task.
    batches: tuple[int, int] | None = None  # If kernels wait for each other: batches, and tasks.

    @property
    def n_barriers(self) -> int:
        return 2 * self.batches[0] if self.batches else 1

    def seconds(self) -> float:
        """Return how long its threads would take if they never slowed each other."""
        if self.batches:
            n_tasks = self.batches[1]
            span = sum(self.tasks) * math.ceil(n_tasks / self.n_threads) / n_tasks
        else:
            ends = np.zeros(self.n_threads)
            for task in self.tasks:
                ends[ends.argmin()] += task
            span = ends.max()
        return span + _THREAD * self.n_started + _BARRIER * self.n_barriers


class Profile(io.StringIO):
    """Stands in for ``stderr``, from which it learns the stages, and for the package's threads."""

    def __init__(self) -> None:
        super().__init__()
        self.stage, self.region, self.since = BETWEEN_STAGES, None, time.perf_counter()
        self.totals: dict[str, float] = defaultdict(float)
        self.regions: dict[str, list[Region]] = defaultdict(list)
        self.probes, self.waits = Counter(), Counter()

    def write(self, text: str) -> int:
        if text.endswith((" ...", " s")):
            self.totals[self.stage] += time.perf_counter() - self.since
            self.stage = text[:-4] if text.endswith("...") else BETWEEN_STAGES
            self.since = time.perf_counter()
        return len(text)

    def _run(self, region: Region, tasks: Iterator) -> list:
        """Time each task. Idle threads help with a region inside one, so that counts on its own."""
        outer, self.region, results = self.region, region, []
        first = began = time.perf_counter()
        for result in tasks:
            results.append(result)
            region.tasks.append(time.perf_counter() - began - region.inner)
            began, region.inner = time.perf_counter(), 0.0
        self.regions[self.stage].append(region)
        self.region = outer
        if outer:
            outer.inner += began - first
        return results

    def repeat_in_threads(self, step: Callable[[int], bool], n_threads: int) -> None:
        def steps() -> Iterator[bool]:
            while not (is_last := step(0)):
                yield is_last
            yield is_last

        if n_threads <= 1:
            list(steps())
        else:
            self._run(Region(n_threads, n_threads - 1), steps())

    @contextmanager
    def pool(self, n_threads: int) -> Iterator["Profile"]:
        self.pool_size = n_threads
        yield self

    def map(self, task: Callable, arguments: Iterable) -> list:
        return self._run(Region(self.pool_size, 0), map(task, list(arguments)))

    def noting_batches(self, kernel: Callable) -> Callable:
        def noted(*arguments: object) -> bool:
            if self.region:
                schedule = arguments[3]
                by_task = schedule.totals if hasattr(schedule, "totals") else schedule.steps
                self.region.batches = by_task.shape[:2]
            return kernel(*arguments)

        return noted

    def probe(self, is_over: threading.Event) -> None:
        """Hashing releases the GIL. To get it back, this thread sleeps only if another holds it."""
        while not is_over.is_set():
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
            region = self.region
            hashlib.md5(_PROBE)
            if region and self.region:
                self.probes[self.stage] += 1
                self.waits[self.stage] += (
                    resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw > before
                )

    def figures(self) -> dict[str, dict[str, float]]:
        """Return each stage's CPU seconds, and how long the shared ones would take."""
        found = {}
        for stage, total in self.totals.items():
            regions = self.regions[stage]
            shared = sum(sum(region.tasks) for region in regions)
            found[stage] = {
                "work": total,
                "alone": total - shared,
                "locked": shared * self.waits[stage] / max(self.probes[stage], 1),
                "shared": sum(region.seconds() for region in regions),
                "barriers": sum(region.n_barriers for region in regions),
            }
        return found


def _patched(profile: Profile) -> ExitStack:
    stand_ins = {
        "repeat_in_threads": lambda _: profile.repeat_in_threads,
        "ThreadPoolExecutor": lambda _: profile.pool,
        "work_on_epoch": profile.noting_batches,
        "work_on_batches": profile.noting_batches,
    }
    stack = ExitStack()
    for module in [each for name, each in sys.modules.items() if name.startswith("sk_isrank.")]:
        for name in stand_ins.keys() & vars(module):
            stack.enter_context(patch.object(module, name, stand_ins[name](vars(module)[name])))
    return stack


def _profile(fit: Callable[[int], object], n_threads: int, is_serial: bool) -> dict:
    profile, is_over = Profile(), threading.Event()
    prober = threading.Thread(target=profile.probe, args=[is_over])
    with redirect_stderr(profile), _patched(profile) if is_serial else ExitStack():
        if is_serial:
            prober.start()
        try:
            fit(n_threads)
        finally:
            is_over.set()
        profile.write(" s")
    return profile.figures()


def predict(fit: Callable[[int], object], counts: Iterable[int]) -> dict[str, dict]:
    """Return each stage's figures for the most threads, and its seconds on each number of them.

    ``fit`` takes the number of threads, and is verbose. Two real threads take longer than their
    tasks in turn, since half of what one reads was written by the other. With n threads, that share
    is 1 - 1 / n, and the excess is taken to grow with it.
    """
    real, profiles = _profile(fit, 2, False), {n: _profile(fit, n, True) for n in {2, *counts}}
    stages = profiles[max(counts)]
    for name, stage in stages.items():
        on_two = profiles[2][name]
        excess = max(real[name]["work"] - on_two["alone"] - on_two["shared"], 0)
        slowing = 2 * excess / max(on_two["shared"], real[name]["work"] / 4)
        for n, profile in profiles.items():
            shared = profile[name]["shared"] * (1 + slowing * (1 - 1 / n))
            stage[f"{n} threads"] = profile[name]["alone"] + profile[name]["locked"] + shared
        stage["2 threads"] = real[name]["work"]
    return stages
