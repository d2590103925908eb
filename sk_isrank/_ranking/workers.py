"""Spread a batch of rankings over the workers of the active joblib backend."""

import copy
import warnings

import joblib
from joblib.parallel import get_active_backend

from .._kernels.threads import in_worker
from .batch import Batch, Served, rank_by_factors
from .bonus import merge_bonuses
from .top_n import Ranking, empty_lists

_USERS_PER_JOB = 4096
_FEWEST_USERS = 64


def _rank(served: Served, batch: Batch, num_threads: int = 0) -> Ranking:
    return merge_bonuses(rank_by_factors(served, batch, num_threads), served, batch, num_threads)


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

    def rank(self, batch: Batch) -> Ranking:
        """Return the best items for a batch, with the same bits anywhere."""
        count = len(batch.rows)
        local = count < _FEWEST_USERS or in_worker()
        if local or (n_workers := joblib.effective_n_jobs(None)) == 1:
            return _rank(self.served, batch, self.num_threads)
        if n_workers < 1:
            raise RuntimeError("The Dask client has no workers. Start some, or wait for them.")
        ids, scores = empty_lists(count, batch.n, self.served.factors.dtype)
        size, served = min(_USERS_PER_JOB, -(-count // n_workers)), self._shared()
        parts = [slice(start, start + size) for start in range(0, count, size)]
        jobs = (joblib.delayed(_rank)(served, batch.part(part).packed()) for part in parts)
        for part, lists in zip(parts, joblib.Parallel()(jobs), strict=True):
            ids[part], scores[part] = lists
        return ids, scores
