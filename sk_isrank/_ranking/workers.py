"""Spread a batch of rankings over the workers of the active joblib backend."""

import warnings
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from joblib.parallel import get_active_backend
from scipy.sparse import csr_matrix

from .._kernels.threads import in_worker
from .top_n import top_items

_USERS_PER_JOB = 4096
_FEWEST_USERS = 64


@dataclass(frozen=True)
class _Job:
    """One job's own inputs.

    Dask would scatter bare arrays to a single worker, and lose them if that worker stopped.
    Inside this object they travel with the task, which the scheduler can run again.
    """

    queries: np.ndarray
    excluded: csr_matrix | None
    candidates: np.ndarray | None
    n: int


def _run_job(vectors: np.ndarray, job: _Job) -> tuple[np.ndarray, np.ndarray]:
    return top_items(job.queries, vectors, job.n, candidates=job.candidates, excluded=job.excluded)


class Ranker:
    """Ranks items for one batch of queries after another, here or on joblib's workers."""

    def __init__(self, vectors: np.ndarray, num_threads: int) -> None:
        self.vectors, self.num_threads = vectors, num_threads
        self._remote_vectors: dict[Any, Any] = {}

    def _shared_vectors(self) -> Any:
        """Return the item factors, or on Dask a future that each worker fetches once."""
        client = getattr(get_active_backend()[0], "client", None)
        if client is None:
            return self.vectors
        if client not in self._remote_vectors:
            # Unlike scattered data, a task's result can be made again when its worker stops.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self._remote_vectors[client] = client.submit(np.asarray, self.vectors, pure=False)
        return self._remote_vectors[client]

    def rank(
        self,
        queries: np.ndarray,
        rows: np.ndarray,
        n: int,
        candidates: np.ndarray | None,
        excluded: csr_matrix | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return what ``top_items`` does for ``queries[rows]``, with the same bits anywhere."""
        local = len(rows) < _FEWEST_USERS or in_worker()
        if local or (n_workers := joblib.effective_n_jobs(None)) == 1:
            return top_items(
                queries,
                self.vectors,
                n,
                query_rows=rows,
                candidates=candidates,
                excluded=excluded,
                num_threads=self.num_threads,
            )
        size, vectors = min(_USERS_PER_JOB, -(-len(rows) // n_workers)), self._shared_vectors()
        parts = [slice(start, start + size) for start in range(0, len(rows), size)]
        jobs = (
            _Job(queries[rows[part]], None if excluded is None else excluded[part], candidates, n)
            for part in parts
        )
        results = joblib.Parallel()(joblib.delayed(_run_job)(vectors, job) for job in jobs)
        ids, scores = zip(*results, strict=True)
        return np.concatenate(ids), np.concatenate(scores)
