"""Each query's best candidates so far, under its exclusions and caps. Ties go to the lower id."""

from typing import Any, NamedTuple

import numpy as np

from .arithmetic import contains
from .compiler import kernel, subroutine


class Shortlists(NamedTuple):
    """Each query's best candidates so far: a heap with the worst first, and sorted at the end.

    The caller fills it with id -1 at the lowest score.
    """

    ids: np.ndarray  # (queries, N) int32
    scores: np.ndarray  # (queries, N)
    indptr: np.ndarray  # (queries + 1,) int64, with indices the CSR of each query's exclusions
    indices: np.ndarray  # int32, sorted within each row
    groups: np.ndarray  # (all candidates,) int32, or -1 for one in no group; empty for no caps
    cap: int  # The most candidates of one group in a list.

    def of(self, rows: slice) -> "Shortlists":
        """Return a view of some queries' lists."""
        indptr = self.indptr[rows.start : rows.stop + 1]
        return Shortlists(self.ids[rows], self.scores[rows], indptr, *self[3:])


@subroutine
def is_worse(score: Any, item: int, other_score: Any, other_item: int) -> Any:
    """Say whether the first item ranks after the other."""
    return (score < other_score) | ((score == other_score) & (item > other_item))


@kernel
def replace_entry(
    ids: np.ndarray, scores: np.ndarray, size: int, place: Any, item: int, score: Any
) -> None:
    """Put an item into a heap of ``size`` entries, in place of a worse one."""
    # Unsigned indices spare the check for negative ones.
    parent, one, last = np.uint64(place), np.uint64(1), np.uint64(size - 1)
    while parent + parent < last:
        child = parent + parent + one
        sibling = min(child + one, last)
        child += np.uint64(is_worse(scores[sibling], ids[sibling], scores[child], ids[child]))
        if not is_worse(scores[child], ids[child], score, item):
            break
        ids[parent], scores[parent] = ids[child], scores[child]
        parent = child
    ids[parent], scores[parent] = item, score


@kernel
def rival_place(
    ids: np.ndarray, scores: np.ndarray, groups: np.ndarray, cap: int, item: int
) -> int:
    """Return the entry that an item has to beat: its group's worst if that is full, else the worst.

    Such exchanges end in the best list under the caps, in whatever order the items come.
    """
    worst, count, group = 0, 0, groups[item]
    for place in range(len(ids) * (group >= 0)):
        if ids[place] >= 0 and groups[ids[place]] == group:
            if count == 0 or is_worse(scores[place], ids[place], scores[worst], ids[worst]):
                worst = place
            count += 1
    return worst if count >= cap else 0


@subroutine
def offer(lists: Shortlists, query: int, item: int, score: Any) -> Any:
    """Consider a candidate, and return the score that the next one has to reach."""
    ids, scores = lists.ids[query], lists.scores[query]
    excluded = lists.indices[lists.indptr[query] : lists.indptr[query + 1]]
    if is_worse(scores[0], ids[0], score, item) and not contains(excluded, item):
        place = rival_place(ids, scores, lists.groups, lists.cap, item) if len(lists.groups) else 0
        if is_worse(scores[place], ids[place], score, item):
            replace_entry(ids, scores, len(ids), place, item, score)
    return scores[0]


@subroutine
def sort_heap(ids: np.ndarray, scores: np.ndarray) -> None:
    """Sort a heap, best first."""
    for size in range(len(ids) - 1, 0, -1):
        item, score = ids[size], scores[size]
        ids[size], scores[size] = ids[0], scores[0]
        replace_entry(ids, scores, size, np.int64(0), item, score)
