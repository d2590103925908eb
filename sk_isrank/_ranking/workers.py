"""Spread a batch of rankings over the workers of the active joblib backend."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import joblib
import numpy as np
from joblib.parallel import get_active_backend
from scipy.sparse import csr_array

from .._kernels.threads import in_worker
from .._model import Links
from .bonus import merge_bonuses
from .top_n import Ranking, empty_lists, take_rows, top_items

_USERS_PER_JOB = 4096
_FEWEST_USERS = 64


@dataclass(frozen=True, eq=False)
class Served:
    """The items' side of a score, which each worker gets once."""

    factors: np.ndarray
    shifts: np.ndarray | None
    links: Links | None


def _rank(
    served: Served,
    num_threads: int = 0,
    *,
    queries: np.ndarray,
    rows: np.ndarray,
    n: int,
    candidates: np.ndarray | None,
    excluded: csr_array | None,
    histories: csr_array | None,
) -> Ranking:
    options: dict[str, Any] = {"query_rows": rows, "candidates": candidates, "excluded": excluded}
    options |= {"shifts": served.shifts, "num_threads": num_threads}
    plain = top_items(queries, served.factors, n, **options)
    if served.links is None:
        return plain
    return merge_bonuses(plain, queries, served.factors, served.links, histories, **options)


def _run_job(served: Served, job: Callable[[Served], Ranking]) -> Ranking:
    return job(served)


class Ranker:
    """Ranks items for one batch of queries after another, here or on joblib's workers."""

    def __init__(self, served: Served, num_threads: int) -> None:
        self.served, self.num_threads = served, num_threads
        self._futures: dict[object, Served] = {}

    def _shared(self) -> Served:
        """Return the items, or on Dask a future that each worker fetches once."""
        client = getattr(get_active_backend()[0], "client", None)
        if client is None:
            return self.served
        if client not in self._futures:
            # Unlike scattered data, a task's result can be made again when its worker stops.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self._futures[client] = client.submit(copy.copy, self.served, pure=False)
        return self._futures[client]

    def rank(
        self,
        queries: np.ndarray,
        rows: np.ndarray,
        n: int,
        candidates: np.ndarray | None,
        excluded: csr_array | None,
        histories: csr_array | None,
    ) -> Ranking:
        """Return the best items for ``queries[rows]``, with the same bits anywhere."""
        # Dask would scatter bare arrays to a single worker, and lose them if that worker stopped.
        # Inside a partial they travel with the task, which the scheduler can run again.
        job: Callable[..., Any] = partial(partial, _rank, n=n, candidates=candidates)
        local = len(rows) < _FEWEST_USERS or in_worker()
        if local or (n_workers := joblib.effective_n_jobs(None)) == 1:
            whole = job(queries=queries, rows=rows, excluded=excluded, histories=histories)
            return whole(self.served, self.num_threads)
        if n_workers < 1:
            raise RuntimeError("The Dask client has no workers. Start some, or wait for them.")
        ids, scores = empty_lists(len(rows), n, self.served.factors.dtype)
        size, served = min(_USERS_PER_JOB, -(-len(rows) // n_workers)), self._shared()
        parts = [slice(start, start + size) for start in range(0, len(rows), size)]
        jobs = (
            job(
                queries=queries[rows[part]],
                rows=np.arange(len(rows[part])),
                excluded=take_rows(excluded, part),
                histories=take_rows(histories, part),
            )
            for part in parts
        )
        results = joblib.Parallel()(joblib.delayed(_run_job)(served, each) for each in jobs)
        for part, lists in zip(parts, results, strict=True):
            ids[part], scores[part] = lists
        return ids, scores
