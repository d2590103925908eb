"""Spread a batch of rankings over the workers of the active joblib backend."""

import joblib

from .._kernels.ranking import Ranking, empty_lists
from .._pris.workers import Held, Workers
from .approximate import rank_by_index
from .batch import Batch, Served, merge_bonuses, rank_by_factors

_USERS_PER_JOB = 4096
_FEWEST_USERS = 64


def _rank(served: Served, batch: Batch, num_threads: int = 0) -> Ranking:
    if served.index is None or batch.only_direct:
        plain = rank_by_factors(served, batch, num_threads)
    else:
        plain = rank_by_index(served, batch, served.index, num_threads)
    return merge_bonuses(plain, served, batch, num_threads)


class Ranker:
    """Ranks items for one batch of queries after another, here or on joblib's workers."""

    def __init__(self, served: Served, num_threads: int) -> None:
        self.served, self.num_threads = served, num_threads
        self._kept: dict[object, Held] = {}

    def rank(self, batch: Batch) -> Ranking:
        """Return the best items for a batch, with the same bits anywhere."""
        count = len(batch.rows)
        if count < _FEWEST_USERS or (workers := Workers()).count == 1:
            return _rank(self.served, batch, self.num_threads)
        if workers.client not in self._kept:
            self._kept[workers.client] = workers.keep(self.served)
        ids, scores = empty_lists(count, batch.n, self.served.factors.dtype)
        size, served = min(_USERS_PER_JOB, -(-count // workers.count)), self._kept[workers.client]
        parts = [slice(start, start + size) for start in range(0, count, size)]
        jobs = (joblib.delayed(_rank)(served, batch.part(part).packed()) for part in parts)
        for part, lists in zip(parts, joblib.Parallel()(jobs), strict=True):
            ids[part], scores[part] = lists
        return ids, scores
