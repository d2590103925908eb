"""The simple lists that a model has to beat, and the half-lives that suit them best."""

import numpy as np
from scipy.sparse import csr_array

from .._data.forecast import recent_shares
from .._data.pairs import Pairs
from .._data.timelines import Timelines
from .._kernels import sparse
from .._kernels.ranking import as_catalogue, top_items
from .._kernels.threads import in_parallel
from .holdouts import FEWEST_USERS, HoldOut
from .measures import mean_ndcg

BASELINES = ("popular", "recently popular", "own history", "own events", "item kNN", "successors")
POPULAR, RECENT, OWN, OWN_EVENTS, ITEM_KNN, SUCCESSORS = BASELINES
# The half-lives to try, as shares of the log's duration. The first wins a tie, and serves a log
# that is too small to choose on.
_RECENT_HALF_LIVES = 3.0 ** -np.array([3, 2, 4, 1, 5, 0, 6, 7, 8])
_OWN_HALF_LIVES = 3.0 ** -np.array([1, 0, 2, -2, 3, 4, 5])
_LENGTH = 10
# These many users are enough to choose a half-life. A user's own items give more hits than others.
_OWN_USERS, _RECENT_USERS = 500, 1500


def excluded_pairs(pairs: Pairs, repeats: bool) -> csr_array:
    liked = pairs.liked.matrix
    return sparse.union(
        sparse.select_entries(liked, np.full(liked.nnz, not repeats)), pairs.disliked
    )


def _most_counted(counts: np.ndarray, excluded: csr_array, k: int) -> np.ndarray:
    needed = min(k + np.diff(excluded.indptr).max(initial=0), np.count_nonzero(counts))
    best = np.argsort(-counts, kind="stable")[:needed]
    # Ranks are exact in float32, for which a fit has already compiled the kernel.
    queries = np.ones((excluded.shape[0], 1))
    scores = np.zeros((len(counts), 1), np.float32)
    scores[best, 0], candidates = -np.arange(needed), np.sort(best)
    return top_items(queries, as_catalogue(scores, candidates), k, excluded)[0]


def _largest_first(own: csr_array, others: np.ndarray) -> np.ndarray:
    """Return lists of each row's largest entries, which other lists fill up."""
    k, shifts = others.shape[1], np.diff(own.indptr)[:, None]
    ids = np.take_along_axis(others, np.maximum(np.arange(k) - shifts, 0), axis=1)
    entries, rows, ranks = sparse.largest_entries(own, k)
    ids[rows, ranks] = own.indices[entries]
    return ids


def _decay(timelines: Timelines, half_life: float, counts: np.ndarray) -> csr_array:
    """Return each user's own history. Popularity breaks the ties, of which there are many."""
    ties = 1 + 1e-9 * counts[timelines.histories.indices] / max(counts.max(), 1e-30)
    return sparse.with_values(timelines.histories, timelines.decayed_totals(half_life) * ties)


def best_own_half_life(
    held: HoldOut | None, only_liked: bool = True, repeats: bool = True
) -> float:
    """Return the half-life, as a share of the duration, under which own events foresee the most."""
    if held is None or not held.is_ample:
        return float(_OWN_HALF_LIVES[0])
    rows = sparse.subsample(np.arange(len(held.users)), _OWN_USERS)
    earlier = held.earlier
    own = earlier.take(held.users[rows], True)
    nothing = np.full((len(rows), _LENGTH), -1)
    timelines = Timelines.of(own.liked if only_liked else own)
    excluded = excluded_pairs(own, repeats)
    counts, ndcgs = sparse.count_columns(earlier.liked.matrix), []
    for half_life in _OWN_HALF_LIVES * earlier.span.duration:
        scores = _only(_decay(timelines, half_life, counts), excluded)
        ndcgs.append(mean_ndcg(_largest_first(scores, nothing), held.targets[rows]))
    return float(_OWN_HALF_LIVES[np.argmax(ndcgs)])


def _only(scores: csr_array, excluded: csr_array) -> csr_array:
    """Return the scores without some pairs. Those that have decayed to 0 stay."""
    return sparse.select_entries(
        scores, ~sparse.locate(excluded, sparse.entry_rows(scores), scores.indices)[1]
    )


def _best_recent_half_life(pairs: Pairs, held: HoldOut, repeats: bool) -> float:
    """Return the half-life under which the recently popular items best foresee held-out events."""
    half_lives, earlier = _RECENT_HALF_LIVES * pairs.span.duration, held.earlier.liked
    rows = sparse.subsample(np.arange(len(held.users)), _RECENT_USERS)
    excluded = excluded_pairs(held.earlier.take(held.users[rows], False), repeats)
    targets = sparse.without(held.targets[rows], excluded)
    if np.count_nonzero(np.diff(targets.indptr)) < FEWEST_USERS or not earlier.has_times:
        return float(half_lives[0])

    def ndcg_with(half_life: float) -> float:
        lists = _most_counted(recent_shares(earlier, half_life), excluded, _LENGTH)
        return mean_ndcg(lists, targets)

    _ = earlier.influences  # Each thread would otherwise compute them.
    return float(half_lives[np.argmax(in_parallel(ndcg_with, half_lives))])


class Baselines:
    """The lists of a log, with the half-lives that suit a hold-out of it.

    Without times, none is recently popular. Without repeats, the own history has only its filling.
    They count the target events. Only "own events", which a log with other kinds has, counts all.
    """

    def __init__(self, pairs: Pairs, held: HoldOut, repeats: bool) -> None:
        liked, self.repeats = pairs.liked, repeats
        self.counts = {POPULAR: sparse.count_columns(liked.matrix)}
        if liked.has_times:
            self.counts[RECENT] = recent_shares(liked, _best_recent_half_life(liked, held, repeats))
        self.filling = self.counts.get(RECENT, self.counts[POPULAR])
        self.half_lives: dict[str, float | None] = {OWN: None}
        if liked.matrix.nnz < pairs.matrix.nnz:
            self.half_lives[OWN_EVENTS] = None
        for name in self.half_lives if pairs.has_times else ():
            if repeats or name != OWN:
                share = best_own_half_life(held, name == OWN, repeats)
                self.half_lives[name] = share * pairs.span.duration

    def _own_first(
        self, events: Pairs, half_life: float | None, excluded: csr_array, k: int
    ) -> np.ndarray:
        scores, counts = events.matrix, self.filling
        if half_life is not None:
            scores = _decay(Timelines.of(events), half_life, counts)
        else:
            ties = 1 + 1e-6 * counts[scores.indices] / counts.max()
            scores = sparse.with_values(scores, scores.data * ties)
        others = _most_counted(counts, sparse.union(excluded, scores), k)
        return _largest_first(_only(scores, excluded), others)

    def lists(self, own: Pairs, k: int) -> dict[str, np.ndarray]:
        excluded = excluded_pairs(own, self.repeats)
        lists = {name: _most_counted(counts, excluded, k) for name, counts in self.counts.items()}
        for name, half_life in self.half_lives.items():
            lists[name] = self._own_first(own.liked if name == OWN else own, half_life, excluded, k)
        return lists
