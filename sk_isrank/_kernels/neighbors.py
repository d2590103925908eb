"""Find the items that share users, and the sums that their regression needs.

``links`` is a CSR matrix from source items to target items, with a strength for each entry.
"""

from typing import Any, NamedTuple

import numpy as np

from .arrays import Interactions
from .bonus import clear, fetch_ahead, spread
from .compiler import kernel, subroutine
from .machine import prefetch, prefetch_block
from .top_n import is_worse, replace_entry

# The search reads an even sample of a longer audience or history, which bounds an item's cost.
MOST_USERS, MOST_ITEMS = 4096, 1024
# It goes through the catalogue in windows of this many items, whose sums stay in the cache.
WINDOW = 2**17
_USERS_AHEAD, _CANDIDATES_PER_ROUND = 3, 512
_TINY = np.float32(-1e-30)


class Space(NamedTuple):
    """The arrays that a search works in. It leaves ``sums`` and ``tally`` as zeros."""

    sums: np.ndarray  # For the items of a window.
    items: np.ndarray  # The shortlist, and then the window's items that have a sum.
    scores: np.ndarray  # Of the shortlist.
    tally: np.ndarray  # Of those scores, by bucket.
    cursors: np.ndarray  # For each row of the audience, the next entry to read.

    @classmethod
    def of(cls, n_items: int, longest_audience: int) -> "Space":
        shortlist = np.empty(n_items + 1, np.int32), np.empty(n_items + 1, np.float32)
        tally = np.zeros(2**12, np.int32)
        cursors = np.empty(longest_audience, np.int64)
        return cls(np.zeros(WINDOW, np.float32), *shortlist, tally, cursors)


@subroutine
def _add_window(
    data: Interactions, audience: Interactions, owner: int, low: int, space: Space, count: int
) -> int:
    """Add up an audience's rows in the window from ``low``, and list its items after ``count``."""
    start, stop, is_sampled = audience.indptr[0], audience.indptr[1], len(data.weights) == 0
    stride = max((stop - start - 1) // MOST_USERS + 1, 1) if is_sampled else 1
    ahead, last = _USERS_AHEAD * stride, len(audience.indices) - 1
    sums, items, _, _, cursors = space
    for entry in range(start, stop, stride):
        user = audience.indices[entry]
        place, end = data.indptr[user], data.indptr[user + 1]
        # A sampled history is not scaled up, or a bot's chance items would outweigh real users'.
        step = max((end - place - 1) // MOST_ITEMS + 1, 1) if is_sampled else 1
        if low:
            place = cursors[entry - start]
        else:
            # Where a history starts must arrive before the history can be asked for.
            prefetch(data.indptr, audience.indices[min(entry + 2 * ahead, last)])
            prefetch_block(data.indices, data.indptr[audience.indices[min(entry + ahead, last)]])
            place += owner % step
        weight = audience.weights[entry] * np.float32(stride)
        while place < end:
            item = np.uint32(data.indices[np.uint64(place)] - low)
            if item >= WINDOW:
                break
            items[np.uint64(count)] = item
            count += sums[item] == 0
            if is_sampled:
                sums[item] += weight
            else:
                total = sums[item] + weight * data.weights[np.uint64(place)]
                sums[item] = total if total else _TINY  # At 0, it would be listed again.
            place += step
        cursors[entry - start] = place
    if low <= owner < low + WINDOW:
        sums[owner - low] = 0
    return count


@subroutine
def _bucket(score: np.float32) -> Any:
    """Return a number that rises with a positive score, in 16 steps for each doubling, or 0."""
    return np.uint32(np.maximum(np.float32(score).view(np.int32), 0) >> 19)


@subroutine
def _shortlist(
    space: Space, some: np.ndarray, low: int, scale: np.float32, edge: int, kept: int
) -> int:
    """Shortlist those of a window's items that a scale would take to the edge, after ``kept``."""
    sums, items, found, _, _ = space
    for item in some:
        total, sums[np.uint32(item)] = sums[np.uint32(item)], 0
        items[np.uint64(kept)], found[np.uint64(kept)] = item + low, total
        kept += _bucket(total * scale) >= edge
    return kept


@subroutine
def _take_best(
    items: np.ndarray, found: np.ndarray, edge: int, room: int, ids: np.ndarray, scores: np.ndarray
) -> None:
    """Take the items above a bucket, and the best of that bucket for the first ``room`` places."""
    free = len(ids)
    for place, score in enumerate(found):
        if _bucket(score) > edge:
            free -= 1
            ids[free], scores[free] = items[place], score
        elif _bucket(score) == edge and is_worse(scores[0], ids[0], score, items[place]):
            replace_entry(ids, scores, room, np.int64(0), items[place], score)


@kernel
def find_neighbors(
    data: Interactions,
    audiences: Interactions,
    owners: np.ndarray,
    scales: np.ndarray,
    space: Space,
    ids: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill ``ids``, which is all -1, with the nearest items to each audience.

    An audience is the weighted, sorted rows of ``data`` of one of the ``owners``. Nearness is their
    sum at another item, times that item's positive scale, and must be positive. Only where ``data``
    has no weights are the rows sampled, and the audiences' weights are then positive. ``scores`` is
    zeros, and gets the nearness. The result is unsorted.

    A heap of the candidates would cost more than their sums. So their scores are tallied in
    buckets, and the ``edge`` is the lowest bucket that still has a place in the result.
    """
    _, items, found, tally, _ = space
    size, largest = ids.shape[1], np.float32(0)
    for scale in scales:
        largest = max(largest, scale)
    for row, owner in enumerate(owners):
        audience = Interactions(audiences.indptr[row:], audiences.indices, audiences.weights)
        kept = edge = n_above = 0
        for low in range(0, len(scales), WINDOW):
            count = _add_window(data, audience, owner, low, space, kept)
            for start in range(kept, count, _CANDIDATES_PER_ROUND):
                some = items[start : min(start + _CANDIDATES_PER_ROUND, count)]
                first, kept = kept, _shortlist(space, some, low, largest, edge, kept)
                for place in range(first, kept):
                    found[place] *= scales[items[place]]
                    tally[_bucket(found[place])] += 1
                    n_above += _bucket(found[place]) > edge
                while n_above >= size:
                    edge += 1
                    n_above -= tally[edge]
        _take_best(items, found[:kept], edge, size - n_above, ids[row], scores[row])
        tally.fill(0)


@kernel
def fill_sparse_products(
    rows: Interactions, owners: np.ndarray, wanted: Interactions, dense: np.ndarray, out: np.ndarray
) -> None:
    """Set ``out``, for each entry of ``wanted``, to the product of two of the weighted ``rows``.

    They are the entry's column, and the owner of its row. ``dense`` is zeros, one for each column
    of ``rows``, and is left so.
    """
    for row, owner in enumerate(owners):
        for place in range(rows.indptr[owner], rows.indptr[owner + 1]):
            dense[rows.indices[place]] = rows.weights[place]
        for entry in range(wanted.indptr[row], wanted.indptr[row + 1]):
            start = rows.indptr[wanted.indices[entry]]
            prefetch(rows.indices, start)
            prefetch(rows.weights, start)
        for entry in range(wanted.indptr[row], wanted.indptr[row + 1]):
            other, total = wanted.indices[entry], np.float32(0)
            for place in range(rows.indptr[other], rows.indptr[other + 1]):
                column = np.uint32(rows.indices[np.uint64(place)])
                total += rows.weights[np.uint64(place)] * dense[column]
            out[entry] = total
        for place in range(rows.indptr[owner], rows.indptr[owner + 1]):
            dense[rows.indices[place]] = 0


@kernel
def add_link_sums(
    data: Interactions,
    start: int,
    stop: int,
    links: Interactions,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    """For some users, add to each link out of their history the user's value at its target.

    That value is the user's weight, times the history's bonus. ``values`` is zeros, one for each
    target, and is left so.
    """
    for user in range(start, stop):
        history = data.indices[data.indptr[user] : data.indptr[user + 1]]
        spread(links, history, np.float64(data.weights[user]), links.weights[:0], values)
        for place, item in enumerate(history):
            fetch_ahead(links, history, place, out)
            for link in range(links.indptr[item], links.indptr[item + 1]):
                out[np.uint64(link)] += values[np.uint32(links.indices[np.uint64(link)])]
        clear(links, history, values)
