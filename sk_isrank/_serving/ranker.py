"""Rank a batch exactly or from an index's candidates, here or on the active joblib backend."""

from collections.abc import Callable, Hashable
from dataclasses import replace

import joblib
import numpy as np
from scipy.sparse import csr_array

from .._kernels.arrange import arrange_lists
from .._kernels.arrays import as_interactions, frozen, is_trained
from .._kernels.ranking import Ranking, empty_lists, pair_products, top_entries
from .._kernels.sparse import entry_rows, listed_items, union
from .._pris.workers import Held, Workers
from .batch import Batch, Served, merge_bonuses, rank_by_factors, rank_exactly
from .filters import Filters
from .index import Index
from .steering import Groupings

# With fewer items to choose from, exact lists are about as fast.
FEWEST_ITEMS = 20_000
# A search must be expected to find this many allowed items for each place of a list.
_CANDIDATES_PER_PLACE = 7
# The index's order is rough, so a list is trusted only if this share of the candidates come after
# it. Otherwise, as where filters have taken the best, the search is repeated with more.
_SPARE_SHARE = 0.5
# Links are merged into a list that is this much longer. Its lower last score rules out most of the
# linked items without their products.
_LONGER = 3
# One candidate costs as much as ranking this many items exactly.
_ITEMS_PER_CANDIDATE = 150
# A search is made as wide as it must be to find this share of a sample's exact lists.
_RECALL = 0.99
# One that reads a larger share of the cells is no faster than an exact list.
_MOST_READ = 0.25
_CANDIDATES_PER_CALL = 2**22

_LONGER_FOR_CAPS = 6
_NO_GROUPS = as_interactions(csr_array((1, 1))), np.empty(0, np.int32)

_USERS_PER_JOB = 4096
_FEWEST_USERS = 64


def _rank_candidates(
    served: Served, batch: Batch, ids: np.ndarray, length: int, num_threads: int
) -> tuple[Ranking, np.ndarray]:
    """Return the lists from a row of candidates for each, and which of them can be trusted."""
    is_kept = ids >= 0
    if batch.candidates is not None:
        is_kept &= batch.candidates[np.searchsorted(batch.candidates[:-1], ids)] == ids
    scored = listed_items(ids, is_kept, len(served.factors))
    owners = entry_rows(scored)
    given = batch.queries, batch.rows[owners], served.factors, scored.indices
    scored.data = pair_products(*given, num_threads, served.shifts, served.extra_vectors)
    excluded = union(batch.excluded, batch.direct)
    lists = top_entries(scored, length, excluded, batch.caps, num_threads)
    n_after = np.bincount(owners, scored.data < lists[1][owners, batch.n - 1], len(ids))
    return lists, (n_after >= _SPARE_SHARE * is_kept.sum(axis=1)) & (lists[0][:, -1] >= 0)


def rank_by_index(served: Served, batch: Batch, index: Index, num_threads: int) -> Ranking:
    """Return nearly the lists of :func:`rank_by_factors`, or longer ones if links will follow."""
    n_offered = len(served.factors if batch.candidates is None else batch.candidates)
    length = batch.n * (_LONGER if served.links and batch.caps is None else 1)
    ids, scores = empty_lists(len(batch.rows), length, served.factors.dtype)
    count, left = index.n_candidates, np.arange(len(ids))
    n_probes, wanted = index.n_probes, _CANDIDATES_PER_PLACE * batch.n * len(served.factors)
    while len(left) and batch.n and count * _ITEMS_PER_CANDIDATE < n_offered:
        if count * n_offered >= wanted:
            failed = []
            for places in np.array_split(left, 1 + len(left) * count // _CANDIDATES_PER_CALL):
                some = batch if len(places) == len(ids) else batch.part(places)
                found = index.search(some.queries[some.rows], count, n_probes, num_threads)
                lists, is_trusted = _rank_candidates(served, some, found, length, num_threads)
                ids[places], scores[places] = lists
                failed.append(places[~is_trusted])
            left = np.concatenate(failed)
        count, n_probes = 3 * count, 2 * n_probes
    if len(left) == len(ids):
        return rank_by_factors(served, batch, num_threads)
    if len(left):
        rest = replace(batch.part(left), n=length)
        ids[left], scores[left] = rank_by_factors(served, rest, num_threads)
    return ids, scores


def build_index(served: Served, sample: Batch, num_threads: int) -> Index | None:
    """Return an index that finds nearly all of some typical lists, if it is worth using."""
    items = np.flatnonzero(is_trained(served.factors))
    if len(items) < FEWEST_ITEMS or len(sample.rows) == 0:
        return None
    index = Index.of(served.rows(), items, sample.queries[sample.rows])
    exact = rank_exactly(served, sample, num_threads)[0]
    while index.n_probes <= _MOST_READ * index.cells.nlist:
        plain = rank_by_index(served, sample, index, num_threads)
        found = merge_bonuses(plain, served, sample, num_threads)[0][:, : sample.n]
        if (found[:, :, None] == exact[:, None]).any(axis=1).mean() >= _RECALL:
            return index
        # Most misses lie in unread cells, so the candidates grow more slowly at first.
        n_probes = index.n_probes * 5 // 4
        n_candidates = index.n_candidates + n_probes // 10
        index = replace(index, n_probes=n_probes, n_candidates=n_candidates)
    return None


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
    batches = (batch.part(part).packed() for part in parts)
    jobs = (joblib.delayed(_rank_here)(sent[workers.client], each) for each in batches)
    for part, lists in zip(parts, joblib.Parallel()(jobs), strict=True):
        ids[part], scores[part] = lists
    return ids, scores


def _arrange_once(ranked: Ranking, pins: Ranking, groupings: Groupings | None, n: int) -> Ranking:
    places = np.full((len(ranked[0]), n), -1, np.int32)
    members, room = (groupings.for_kernels, groupings.sizes.copy()) if groupings else _NO_GROUPS
    arrange_lists(frozen(ranked[0], np.int32), frozen(pins[0], np.int32), members, room, places)
    padding, rows = empty_lists(len(places), 1, ranked[1].dtype), np.arange(len(places))[:, None]
    ids, scores = (np.concatenate(each, axis=1) for each in zip(pins, ranked, padding, strict=True))
    return ids[rows, places], scores[rows, places]


def arrange(
    rank: Callable[[np.ndarray, int], Ranking],
    pins: Ranking,
    filters: Filters,
    n: int,
    n_items: int,
) -> Ranking:
    """Return lists with their pins, and the best of the other items that the caps let in.

    ``rank`` gives some of the lists at a length. Under exact caps, a pin displaces at most one
    item. Otherwise a list that comes out short is ranked again, longer.
    """
    left = np.arange(len(pins[0]))
    if not filters.is_greedy:
        return _arrange_once(rank(left, n), pins, filters.groupings, n)
    length = min(n * _LONGER_FOR_CAPS, n_items)
    ids, scores = empty_lists(len(left), n, pins[1].dtype)
    while len(left) and n:
        short = []
        n_calls = min(1 + len(left) * length // _CANDIDATES_PER_CALL, len(left))
        for some in np.array_split(left, n_calls):
            ranked, theirs = rank(some, length), (pins[0][some], pins[1][some])
            ids[some], scores[some] = _arrange_once(ranked, theirs, filters.groupings, n)
            short.append(some[(ids[some, -1] < 0) & (ranked[0][:, -1] >= 0) & (length < n_items)])
        left = np.concatenate(short)
        length = min(length * _LONGER_FOR_CAPS, n_items)
    return ids, scores
