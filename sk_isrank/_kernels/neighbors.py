"""Find the items that share users, and the sums that their regression needs.

``links`` is a CSR matrix from source items to target items, with a strength for each entry.
"""

import numpy as np

from .bonus import clear, fetch_ahead, spread
from .compiler import kernel, subroutine
from .group import Interactions
from .top_n import is_worse, replace_worst

# The search reads an even sample of a longer audience or history, which bounds an item's cost.
MOST_USERS, MOST_ITEMS = 4096, 1024


@subroutine
def _count_shared(
    data: Interactions, audiences: Interactions, item: int, sums: np.ndarray, touched: np.ndarray
) -> int:
    count, start, stop = 0, audiences.indptr[item], audiences.indptr[item + 1]
    stride = (stop - start - 1) // MOST_USERS + 1 or 1
    for entry in range(start, stop, stride):
        user = audiences.indices[entry]
        history = data.indices[data.indptr[user] : data.indptr[user + 1]]
        step = (len(history) - 1) // MOST_ITEMS + 1
        weight = audiences.weights[entry] * np.float32(step * stride)
        for n in range(item % step, len(history), step):
            other = np.uint32(history[np.uint64(n)])
            touched[np.uint64(count)] = other
            count += sums[other] == 0
            sums[other] += weight
    return count


@kernel
def find_neighbors(
    data: Interactions,
    audiences: Interactions,
    first: int,
    scales: np.ndarray,
    sums: np.ndarray,
    touched: np.ndarray,
    ids: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill ``ids``, which is all -1, with the nearest items to those from ``first`` on, unsorted.

    Nearness is the shared users' total weight, times the other item's scale. ``audiences`` has
    each item's rows of ``data``, with positive weights. ``scores``, which gets the nearness, and
    ``sums`` are zeros, and ``sums`` is left so. ``touched`` has room for one more than all items.
    """
    for row in range(len(ids)):
        item, best, nearness = first + row, ids[row], scores[row]
        for other in touched[: _count_shared(data, audiences, item, sums, touched)]:
            score, sums[other] = sums[other] * scales[other], 0
            if other != item and is_worse(nearness[0], best[0], score, other):
                replace_worst(best, nearness, len(best), other, score)


@kernel
def add_link_sums(
    data: Interactions,
    start: int,
    stop: int,
    links: Interactions,
    offset: int,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    """For some users, add to each link out of their history the user's value at its target.

    That value is the user's weight, times the history's bonus; or, if the links have no strengths,
    times whether the history has the target. The targets are the ``len(values)`` items from
    ``offset`` on, numbered from 0. ``values`` is zeros, and is left so.
    """
    for user in range(start, stop):
        history = data.indices[data.indptr[user] : data.indptr[user + 1]]
        weight = data.weights[user]
        if len(links.weights):
            spread(links, history, 1.0, links.weights[:0], values)
        else:
            _mark(history, offset, values, 1)
        for place, item in enumerate(history):
            fetch_ahead(links, history, place, out)
            for link in range(links.indptr[item], links.indptr[item + 1]):
                target = np.uint32(links.indices[np.uint64(link)])
                out[np.uint64(link)] += weight * values[target]
        if len(links.weights):
            clear(links, history, values)
        else:
            _mark(history, offset, values, 0)


@subroutine
def _mark(history: np.ndarray, offset: int, values: np.ndarray, value: int) -> None:
    for item in history:
        if 0 <= item - offset < len(values):
            values[item - offset] = value
