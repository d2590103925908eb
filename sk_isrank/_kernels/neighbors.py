"""Find the items that share users, and the sums that their regression needs.

``links`` is a CSR matrix from source items to target items, with a strength for each entry.
"""

import numpy as np

from .bonus import clear, fetch_ahead, spread
from .compiler import kernel, subroutine
from .group import Interactions
from .machine import prefetch, prefetch_block
from .shortlists import is_worse, replace_entry

# The search reads an even sample of a longer audience or history, which bounds an item's cost.
MOST_USERS, MOST_ITEMS = 4096, 1024
_USERS_AHEAD = 3
_TINY = np.float32(-1e-30)


@subroutine
def _count_shared(
    data: Interactions,
    audiences: Interactions,
    row: int,
    item: int,
    sums: np.ndarray,
    touched: np.ndarray,
) -> int:
    count, start, stop = 0, audiences.indptr[row], audiences.indptr[row + 1]
    stride = max((stop - start - 1) // MOST_USERS + 1, 1)
    ahead, last = _USERS_AHEAD * stride, len(audiences.indices) - 1
    for entry in range(start, stop, stride):
        # Where a history starts must arrive before the history can be asked for.
        prefetch(data.indptr, audiences.indices[min(entry + 2 * ahead, last)])
        prefetch_block(data.indices, data.indptr[audiences.indices[min(entry + ahead, last)]])
        user = audiences.indices[entry]
        history = data.indices[data.indptr[user] : data.indptr[user + 1]]
        step = max((len(history) - 1) // MOST_ITEMS + 1, 1)
        # A sampled history is not scaled up, or a bot's chance items would outweigh real users'.
        weight = audiences.weights[entry] * np.float32(stride)
        for n in range(item % step, len(history), step):
            other = np.uint32(history[np.uint64(n)])
            touched[np.uint64(count)] = other
            count += sums[other] == 0
            sums[other] += weight
    return count


@subroutine
def _sum_products(
    data: Interactions, audiences: Interactions, item: int, sums: np.ndarray, touched: np.ndarray
) -> int:
    count = 0
    for entry in range(audiences.indptr[item], audiences.indptr[item + 1]):
        row, weight = audiences.indices[entry], audiences.weights[entry]
        for place in range(data.indptr[row], data.indptr[row + 1]):
            other = np.uint32(data.indices[np.uint64(place)])
            touched[np.uint64(count)] = other
            count += sums[other] == 0
            total = sums[other] + weight * data.weights[np.uint64(place)]
            sums[other] = total if total else _TINY  # At 0, it would be listed again.
    return count


@kernel
def find_neighbors(
    data: Interactions,
    audiences: Interactions,
    owners: np.ndarray,
    scales: np.ndarray,
    sums: np.ndarray,
    touched: np.ndarray,
    ids: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill ``ids``, which is all -1, with the nearest items to each audience.

    An audience is the weighted rows of ``data`` of one of the ``owners``. Nearness is their sum
    at another item, times that item's scale, and must be positive. Only where ``data`` has no
    weights are the rows sampled, and the audiences' weights are then positive. ``scores``, which
    gets the nearness, and ``sums`` are zeros, and ``sums`` is left so. ``touched`` has room for one
    more than all items. The result is unsorted.
    """
    for row in range(len(ids)):
        best, nearness = ids[row], scores[row]
        if len(data.weights):
            count = _sum_products(data, audiences, row, sums, touched)
        else:
            count = _count_shared(data, audiences, row, owners[row], sums, touched)
        for other in touched[:count]:
            score, sums[other] = sums[other] * scales[other], 0
            if is_worse(nearness[0], best[0], score, other) and other != owners[row]:
                replace_entry(best, nearness, len(best), np.int64(0), other, score)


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
