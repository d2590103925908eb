"""Spread a batch of rankings over the workers of the active joblib backend."""

from collections.abc import Hashable

import joblib

from .._kernels.ranking import Ranking, empty_lists
from .._pris.workers import Held, Workers
from .approximate import rank_by_index
from .batch import Batch, Served, merge_bonuses, rank_exactly

_USERS_PER_JOB = 4096
_FEWEST_USERS = 64


def _rank_here(served: Served, batch: Batch, num_threads: int = 0) -> Ranking:
    if served.index is None or batch.only_direct:
        return rank_exactly(served, batch, num_threads)
    plain = rank_by_index(served, batch, served.index, num_threads)
    return merge_bonuses(plain, served, batch, num_threads)


def rank_batch(
    served: Served, batch: Batch, num_threads: int, sent: dict[Hashable, Held] | None = None
) -> Ranking:
    """Return the best items, with the same bits here and on workers.

    A call of many batches passes one dict as ``sent``, so that the workers get the items once.
    """
    count = len(batch.rows)
    workers = Workers() if count >= _FEWEST_USERS else None
    if workers is None or workers.count == 1:
        return _rank_here(served, batch, num_threads)
    sent = {} if sent is None else sent
    if workers.client not in sent:
        sent[workers.client] = workers.keep(served)
    ids, scores = empty_lists(count, batch.n, served.factors.dtype)
    size = min(_USERS_PER_JOB, -(-count // workers.count))
    parts = [slice(start, start + size) for start in range(0, count, size)]
    jobs = (
        joblib.delayed(_rank_here)(sent[workers.client], batch.part(part).packed())
        for part in parts
    )
    for part, lists in zip(parts, joblib.Parallel()(jobs), strict=True):
        ids[part], scores[part] = lists
    return ids, scores
