"""Add events that a model has not seen to some stored histories, for one request."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe, is_pyarrow_table
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from .._kernels.sparse import make_csr
from .columns import Table, as_table, collected, get_column, refuse_missing, require_column
from .ids import Ids, Vocabulary, as_ids, lists_by_user
from .kinds import TARGET, Found, KindNames
from .log import NO_USERS, Log, read_log, read_values
from .matrices import as_amounts
from .pairs import Pairs
from .schema import Schema
from .times import read_times
from .timing import user_spans


class Recent(NamedTuple):
    """Events with a row for each list, and a column for each item and kind."""

    events: Pairs
    are_dated: bool  # If not, their times count the steps from their user's last stored event.

    def take(self, rows: np.ndarray) -> "Recent":
        """Return the events of some rows. Row -1 has none."""
        return self._replace(events=self.events.take(rows, self.events.has_times))

    @property
    def has_events(self) -> np.ndarray:
        """Which rows have any event."""
        return np.asarray(self.events.matrix.indptr[1:] > self.events.matrix.indptr[:-1])

    def items(self, n_items: int) -> csr_array:
        """Return each row's items, of whatever kind their events are."""
        matrix = self.events.matrix
        if (n_kinds := matrix.shape[1] // n_items) == 1:
            return matrix
        columns, shape = matrix.indices // n_kinds, (matrix.shape[0], n_items)
        items = make_csr(np.ones(matrix.nnz, bool), columns, matrix.indptr.copy(), shape)
        items.sum_duplicates()
        return items

    def after(self, stored: Pairs) -> Pairs:
        """Return the same rows' stored events together with these."""
        if not (added := self.events).has_times:
            return stored.merged(added)
        if not self.are_dated:
            believed = np.where(stored.times > stored.horizon, -np.inf, stored.times)
            _, lasts = user_spans(stored.users, believed, stored.matrix.shape[0])
            lasts[np.isinf(lasts)] = 0
            added = replace(added, times=added.times + 1 + lasts[added.users])
        horizon = max(stored.horizon, added.times.max())
        # The stored outliers that the horizon has now passed must stay their users' oldest events.
        if (is_passed := (stored.times > stored.horizon) & (stored.times <= horizon)).any():
            stored = replace(stored, times=np.where(is_passed, -np.inf, stored.times))
        return replace(stored.merged(added), horizon=horizon)


_ONE_VISITOR = Vocabulary("user", np.zeros(1))


def known_pairs(schema: Schema, log: Log) -> Pairs:
    """Return a log's pairs, without the items that the model does not know."""
    is_known = (log.items >= 0) & (log.items < len(schema.item_ids))
    return replace(log.select(is_known), item_ids=schema.item_ids).pairs()


def kind_codes(schema: Schema, kinds: KindNames, count: int) -> np.ndarray:
    """Return the place of each of some events' kinds. Without any, they are the first target."""
    if kinds is None:
        return np.zeros(count, np.int32)
    if schema.kinds is None:
        raise ValueError("kinds needs a model that was fitted with kind=.")
    if (given := np.asarray(kinds, object)).ndim and given.shape != (count,):
        raise ValueError(f"Got {given.size} kinds for {count} items.")
    return Found.of(np.broadcast_to(given, count), np.arange(count)).among(schema.kinds)


def read_visitor(
    schema: Schema, items: Ids, values: ArrayLike | None, kinds: KindNames, in_order: bool
) -> Pairs:
    """Read one history, oldest first. A set has no order, and is one basket."""
    positions = schema.item_ids.find(as_ids(items, "item"))
    amounts = np.ones(len(positions)) if values is None else np.asarray(values)
    if amounts.shape != positions.shape:
        raise ValueError(f"Got {amounts.size} values for {len(positions)} items.")
    codes = kind_codes(schema, kinds, count := len(positions))
    if schema.kinds is not None:
        amounts = np.where(schema.kinds.roles[codes] == TARGET, amounts, 1)
    amounts = as_amounts(amounts, "values")
    step = float(not isinstance(items, set | frozenset))
    times = np.arange(count) * step if in_order else None
    users = np.zeros(count, np.int32)
    events = users, positions, amounts, times, schema.clock, schema.kinds, codes
    log = Log(_ONE_VISITOR, schema.item_ids, *events)
    return known_pairs(schema, log.select((amounts > 0) & (codes >= 0)))


def steps_of(users: np.ndarray) -> np.ndarray:
    """Return the number of earlier rows that each row's user has."""
    order, steps = users.argsort(kind="stable"), np.empty(len(users))
    steps[order] = np.arange(len(order)) - users[order].searchsorted(users[order])
    return steps


def read_visitors(schema: Schema, table: Table, in_order: bool) -> tuple[Vocabulary, Pairs]:
    """Read a table of histories. Without the time column, its rows are in order, oldest first."""
    columns = schema.columns.present(table, in_order)
    if columns.value not in as_table(table).columns:
        columns = replace(columns, value=None)
    log = read_log(table, columns, NO_USERS, schema.item_ids, schema.clock, schema.kinds)
    log.item_ids.warn_of_mistakes(len(schema.item_ids))
    if log.times is None and in_order:
        log = replace(log, times=steps_of(log.users))
    return log.user_ids, known_pairs(schema, log)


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
