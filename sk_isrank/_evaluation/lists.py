"""Read a finished table of lists, whatever made it."""

import narwhals.stable.v2 as nw
import numpy as np

from .._data.columns import Table, as_table, get_column, read_numbers
from .._data.log import Columns, Log, read_log
from .._data.timing import group_min_max
from .._kernels.ranking import empty_lists

# The names of the columns that can order a list, and whether their lowest value comes first.
_ORDERS = {"rank": 1, "score": -1, "prediction": -1}


def _sort_keys(table: nw.DataFrame[Table], columns: Columns, log: Log) -> np.ndarray:
    others = [name for name in table.columns if name not in (columns.user, columns.item)]
    for wanted, sign in _ORDERS.items():
        for name in (name for name in others if str(name).casefold() == wanted):
            return sign * read_numbers(get_column(table, wanted, name), wanted)
    for name in (name for name in others if table.get_column(name).dtype.is_numeric()):
        values = np.nan_to_num(table.get_column(name).to_numpy().astype(float))
        # An attribute of the user or of the item, such as a price, is no order.
        spans = (
            group_min_max(ids, values, ids.max(initial=0) + 1) for ids in (log.users, log.items)
        )
        if all((lowest < highest).any() for lowest, highest in spans):
            raise ValueError(
                f"The lists have no column 'rank' or 'score', but {name!r} may be one. Rename it, "
                "or drop it to take the rows as they come."
            )
    return np.zeros(len(table))


def read_lists(
    lists: Table, columns: Columns, known: Log, wanted: np.ndarray, k: int
) -> np.ndarray:
    """Return the first ``k`` items for some users of ``known``, which are sorted. -1 is padding.

    An item that is listed again keeps its place, and is no second hit.
    """
    table, n_users = as_table(lists), len(known.user_ids)
    log = read_log(lists, Columns(columns.user, columns.item), known.user_ids, known.item_ids)
    log.user_ids.warn_of_mistakes(n_users)
    log.item_ids.warn_of_mistakes(len(known.item_ids))
    keys = _sort_keys(table, columns, log)
    rows = np.flatnonzero(np.isin(log.users, wanted))
    rows = rows[np.lexsort((keys[rows], log.users[rows]))]
    users, items = np.searchsorted(wanted, log.users[rows]), log.items[rows]
    places = np.arange(len(rows)) - np.searchsorted(users, users)
    firsts = np.unique(users.astype(np.int64) * len(log.item_ids) + items, return_index=True)[1]
    kept = firsts[places[firsts] < k]
    ids, _ = empty_lists(len(wanted), min(k, places.max(initial=0) + 1), np.dtype(np.float32))
    ids[users[kept], places[kept]] = items[kept]
    return ids
