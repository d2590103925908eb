"""What every part of the benchmark needs: data, tuned settings, a clock and a place for results."""

import csv
import ctypes
import gc
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from peers import GRIDS, LADDERS, THREADS, fit_peer
from scipy.sparse import csr_matrix
from tuning import tune

from sk_isrank import ISRank
from sk_isrank.metrics import ranking_metrics


def present_commit() -> str:
    """Return the commit that is being measured, and say so if the package differs from it."""

    def git(*arguments: str) -> str:
        command = ["git", "-C", Path(__file__).parents[2], *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    suffix = ", with changes" if git("status", "--porcelain", "sk_isrank") else ""
    return (git("rev-parse", "--short=7", "HEAD") or "unknown") + suffix


@dataclass(frozen=True)
class Bench:
    """One run. A smoke run uses tiny generated data, and shows only that the code works."""

    data: Path | None
    out: Path
    peers: Sequence[str]

    @property
    def is_smoke(self) -> bool:
        return self.data is None

    @property
    def seeds(self) -> range:
        return range(1 if self.is_smoke else 3)

    def some(self, values: Sequence) -> list:
        """Return all the values, or only the first in a smoke run."""
        return list(values)[: 1 if self.is_smoke else None]

    def load(self, name: str) -> tuple[csr_matrix, csr_matrix]:
        """Return a set's training and test matrices."""
        if self.data is None:
            return datasets.validation_split(datasets.power_law(300, 200, 5000))
        return datasets.load(self.data, name)

    def tuned(
        self,
        name: str,
        method: str,
        fit: Callable | None = None,
        grid: Any = None,
        train: csr_matrix | None = None,
    ) -> dict:
        """Return the best settings of a peer, or of ``fit`` on ``grid``, for a set or ``train``."""
        fit, grid = fit or partial(fit_peer, method), self.some(grid or GRIDS[method])
        train = self.load(name)[0] if train is None else train
        ladders = {} if self.is_smoke else LADDERS.get(method, {})
        return tune(fit, grid, ladders, train, self.out / "trials" / f"{name}-{method}.json")

    def write(self, name: str, rows: list[dict]) -> None:
        """Print a table, and save it where the manual reads it."""
        with (self.out / f"{name}.csv").open("w", newline="") as file:
            file.write(f"# commit {present_commit()}\n")
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
        print(f"\n{name}\n{(self.out / f'{name}.csv').read_text()}", flush=True)


def fit_ours(train: csr_matrix, seed: int = 0, **params: Any) -> ISRank:
    """Fit with the peers' thread count."""
    return ISRank(**{"num_threads": THREADS, "random_state": seed, **params}).fit(train)


def ndcg(model: object, train: csr_matrix, test: csr_matrix, k: int = 20) -> float:
    return ranking_metrics(model, train, test, K=k)["ndcg"]


def timed(function: Callable, *args: Any, **kwargs: Any) -> tuple[Any, float]:
    """Return a call's result and its seconds."""
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def _status_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measured(function: Callable, *args: Any, **kwargs: Any) -> tuple[Any, float, int]:
    """Return a call's result, its seconds, and the rise of the peak memory in bytes, on Linux."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Freed memory that the call could reuse would hide its needs.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _status_bytes("VmRSS")
    result, seconds = timed(function, *args, **kwargs)
    return result, seconds, _status_bytes("VmHWM") - before


def race(ours: Callable, theirs: Callable, rounds: int) -> tuple[float, float]:
    """Return the median seconds of two calls, which take turns so that both meet the same noise."""
    seconds = [(timed(ours)[1], timed(theirs)[1]) for _ in range(rounds)]
    return tuple(np.median(seconds, axis=0))


def ratio_row(measure: str, seconds: Sequence[float]) -> dict[str, str]:
    """Return a table's row for two times."""
    ours, theirs = seconds
    return {
        "measure": measure,
        "seconds": f"{ours:.3g} / {theirs:.3g}",
        "ratio": f"{ours / theirs:.2f}",
    }


def spread(values: Sequence[float]) -> str:
    """Return the mean, and half the range over the seeds."""
    return f"{np.mean(values):.4f}" + (f" ± {np.ptp(values) / 2:.4f}" if len(values) > 1 else "")
