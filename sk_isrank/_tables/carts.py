"""Read the argument ``recent``.

A cart is a few rows in a live request. Reading it as a log is read, through narwhals, would take
three times as long as the rest of that request, so its cells are taken as Python's own lists.
"""

from collections.abc import Hashable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe, is_pyarrow_table

from .._history.kinds import TARGET
from .._history.recent import Recent
from .._validation.indices import Ids, lists_by_user
from .columns import Table, as_table, get_column, refuse_missing, require_column
from .ids import Vocabulary, as_ids
from .lazy import collected
from .log import Log, read_values
from .schema import Schema
from .times import read_times
from .visitors import kind_codes, steps_of


class _Rows(NamedTuple):
    """Events as they were given."""

    users: list[Any] | None  # None if they are those of the call's one user.
    items: Ids
    is_basket: np.ndarray | bool = False  # Whether a row's user gave a set, which has no order.
    codes: np.ndarray | None = None
    values: np.ndarray | None = None
    times: np.ndarray | None = None


def _is_in_memory(table: object) -> bool:
    return is_pandas_dataframe(table) or is_polars_dataframe(table) or is_pyarrow_table(table)


def _is_missing(cell: object) -> bool:
    """NaN is unequal to itself, and with pandas' NA the comparison gives NA."""
    return cell is None or not (isinstance(same := cell == cell, bool | np.bool_) and same)


def _cells(table: Table, role: str, name: Hashable) -> list[Any]:
    cells: list[Any] = table[name].to_pylist() if is_pyarrow_table(table) else table[name].to_list()
    refuse_missing(sum(map(_is_missing, cells)), role, name)
    return cells


def _times(schema: Schema, table: Table) -> np.ndarray:
    clock, cells = schema.clock, np.asarray(table[schema.columns.time])
    if clock.kind == "number" and cells.dtype.kind in "iuf" and np.isfinite(cells).all():
        return cells.astype(np.float64)
    # Only pandas keeps the zone of a column that is made an array.
    is_naive = is_pandas_dataframe(table) and cells.dtype.kind == "M"
    if clock.kind == "naive" and is_naive and not np.isnat(cells).any():
        return np.asarray(cells.astype("datetime64[us]").view(np.int64) / 1e6)
    times, theirs = read_times(get_column(as_table(table), "time", schema.columns.time), clock)
    clock.followed_by(theirs)  # It refuses times of another kind.
    return times


def _read_table(schema: Schema, table: Table, in_order: bool) -> _Rows:
    columns = schema.columns
    names = table.column_names if is_pyarrow_table(table) else table.columns
    if columns.item not in names:
        require_column(list(names), "item", columns.item)
    if columns.user not in names and set(names) - set(vars(columns).values()):
        require_column(list(names), "user", columns.user)  # It may be there under another name.
    users = _cells(table, "user", columns.user) if columns.user in names else None
    rows = _Rows(users, items := _cells(table, "item", columns.item))
    is_target = None
    if items and schema.kinds is not None and columns.kind in names:
        codes = kind_codes(schema, _cells(table, "kind", columns.kind), len(items))
        rows, is_target = rows._replace(codes=codes), schema.kinds.roles[codes] == TARGET
    if items and columns.value is not None and columns.value in names:
        rows = rows._replace(values=read_values(as_table(table), columns.value, is_target))
    is_dated = items and in_order and columns.time in names
    return rows._replace(times=_times(schema, table)) if is_dated else rows


def _read(schema: Schema, recent: Any, in_order: bool) -> _Rows:
    if _is_in_memory(recent) or _is_in_memory(recent := collected(recent)):
        return _read_table(schema, recent, in_order)
    if (lists := lists_by_user(recent)) is None:
        return _Rows(None, recent, isinstance(recent, set | frozenset))
    given = recent if isinstance(recent, Mapping) else lists
    lengths = list(map(len, lists.values()))
    are_baskets = np.repeat([isinstance(given[user], set | frozenset) for user in lists], lengths)
    users = [user for user, items in lists.items() for _ in items]
    return _Rows(users, list(chain.from_iterable(lists.values())), are_baskets)


def read_recent(
    schema: Schema, recent: Ids | Table | None, users: np.ndarray, in_order: bool
) -> Recent | None:
    """Return the events of ``recent``, with a row for each of some users' ids, which may repeat.

    The events of other users, of unknown items and of unknown kinds are skipped.
    """
    if recent is None:
        return None
    rows, distinct = _read(schema, recent, in_order), dict.fromkeys(users.tolist())
    asked = Vocabulary("user", np.array(list(distinct), users.dtype))
    items = schema.item_ids.find(as_ids(rows.items, "item"))
    if rows.users is not None:
        owners = asked.find(as_ids(rows.users, "user"))
    elif len(asked) <= 1 or len(items) == 0:
        owners = np.full(len(items), len(asked) - 1, np.int32)
    else:
        raise ValueError(
            "With several users, recent must say whose each event is: pass a table with the "
            f"column {schema.columns.user!r}, or a dict from users to lists of items."
        )
    codes, times = np.zeros_like(items) if rows.codes is None else rows.codes, rows.times
    is_event = (owners >= 0) & (items >= 0) & (codes >= 0)
    if rows.values is not None:
        is_event &= rows.values != 0
    if in_order and times is None:
        times = np.where(rows.is_basket, 0, steps_of(np.where(is_event, owners, -1)))
    events = owners, items, rows.values, times, schema.clock, schema.kinds, codes
    log = Log(asked, schema.item_ids, *events)
    log = log if is_event.all() else log.select(is_event)
    found = Recent(log.by_kind(), are_dated=rows.times is not None)
    return found if len(asked) == len(users) else found.take(asked.find(users))
