"""Read a finished table of lists, whatever made it."""

import numpy as np

from .._ranking.top_n import empty_lists
from .._tables.columns import Table, as_table, get_column, read_numbers
from .._tables.log import Columns, Log, read_log


def read_lists(lists: Table, columns: Columns, known: Log, k: int) -> np.ndarray:
    """Return the first ``k`` items for each user of ``known``, padded with -1.

    An item that is listed again keeps its place, and is no second hit.
    """
    table, n_users = as_table(lists), len(known.user_ids)
    log = read_log(lists, Columns(columns.user, columns.item), known.user_ids, known.item_ids)
    log.user_ids.warn_of_mistakes(n_users)
    log.item_ids.warn_of_mistakes(len(known.item_ids))
    keys = np.zeros(len(table))
    if "rank" in table.columns:
        keys = read_numbers(get_column(table, "rank", "rank"), "rank")
    elif "score" in table.columns:
        keys = -read_numbers(get_column(table, "score", "score"), "score")
    rows = np.flatnonzero(log.users < n_users)
    rows = rows[np.lexsort((keys[rows], log.users[rows]))]
    users, items = log.users[rows], log.items[rows]
    places = np.arange(len(rows)) - np.searchsorted(users, users)
    firsts = np.unique(users.astype(np.int64) * len(log.item_ids) + items, return_index=True)[1]
    kept = firsts[places[firsts] < k]
    ids, _ = empty_lists(n_users, min(k, places.max(initial=0) + 1), np.dtype(np.float32))
    ids[users[kept], places[kept]] = items[kept]
    return ids
