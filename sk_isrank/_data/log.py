"""A table of events as arrays of positions, and the pairs that it adds up to."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import csr_array

from .._kernels.sparse import gather, make_csr, offsets, stable_order, totals_by
from .amounts import read_numbers
from .checks import warn
from .columns import Table, as_table, collect, get_column, plain_column, text_form
from .ids import Vocabulary, factorize, refuse_placeholders
from .kinds import TARGET, Found, Kinds, Roles
from .matrices import as_amounts
from .pairs import KindedPairs, Pairs, as_stored
from .times import Clock, is_date, read_times

NO_USERS, NO_ITEMS = Vocabulary("user", np.empty(0)), Vocabulary("item", np.empty(0))
_ADVICE_ON_NEGATIVES = (
    "To learn from returns or dislikes, give those rows a kind of their own: add a column such as "
    "event = 'return' where the value is negative and 'buy' elsewhere, and pass kind='event', "
    "target='buy'. Or drop them."
)

_SAMPLED_ROWS = 20
# Only its name tells a number of seconds since 1970, or 20240104, from an id or a duration.
_TIME_NAME, _LEAST_TIME = re.compile(r"time|date|day|^ts$|_(at|ts)$", re.IGNORECASE), 19_000_101


@dataclass(frozen=True)
class Columns:
    """The names of a table's columns."""

    user: Hashable
    item: Hashable
    value: Hashable = None
    time: Hashable = None
    kind: Hashable = None

    def collect(self, table: Table, *optional: str) -> Table:
        """Return these columns of a lazy table, which may lack the ``optional`` roles."""
        named = {role: name for role, name in vars(self).items() if name is not None}
        others = [named.pop(role) for role in optional if role in named]
        return collect(table, named, *others)

    def present(self, table: Table, in_order: bool) -> "Columns":
        """Return these without a time or a kind that a table lacks, or an unneeded time."""
        names = as_table(table).columns
        time = self.time if in_order and self.time in names else None
        return replace(self, time=time, kind=self.kind if self.kind in names else None)

    @property
    def ids(self) -> "Columns":
        return Columns(self.user, self.item)


@dataclass(frozen=True, eq=False)
class Log:
    """Events, with ids replaced by their positions in the vocabularies."""

    user_ids: Vocabulary
    item_ids: Vocabulary
    users: np.ndarray
    items: np.ndarray
    values: np.ndarray | None
    times: np.ndarray | None
    clock: Clock
    kinds: Kinds | None = None
    kind_codes: np.ndarray | None = None  # (events,) places among the kinds

    def select(self, rows: np.ndarray) -> "Log":
        """Return some of the events, with the same vocabularies."""
        arrays = {n: each for n, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, **{name: array[rows] for name, array in arrays.items()})

    @property
    def are_targets(self) -> np.ndarray:
        if self.kinds is None:
            return np.ones(len(self.users), bool)
        return np.asarray(self.kinds.roles[self.kind_codes] == TARGET)

    @property
    def columns(self) -> tuple[np.ndarray, int]:
        """Each event's column in ``Pairs.by_kind``, and the number of those."""
        if self.kinds is None:
            return self.items, len(self.item_ids)
        if len(self.item_ids) * (n_kinds := len(self.kinds.names)) >= 2**31:
            raise ValueError("The items times the kinds are past the limit of 2**31.")
        return self.items * n_kinds + self.kind_codes, len(self.item_ids) * n_kinds

    def without_unused(self, n_users: int, n_items: int) -> "Log":
        """Return the log without the ids, after some known ones, that none of its events has."""
        fields: dict[str, Any] = {}
        for role, n_known in (("user", n_users), ("item", n_items)):
            ids, codes = getattr(self, f"{role}_ids"), getattr(self, f"{role}s")
            kept = np.append(np.arange(n_known), np.unique(codes[codes >= n_known]))
            fields[f"{role}_ids"] = ids.take(kept)
            fields[f"{role}s"] = np.searchsorted(kept, codes).astype(np.int32)
        return replace(self, **fields)

    def sort_pairs(self) -> tuple[np.ndarray, np.ndarray, csr_array]:
        """Return the events' order by pair, where each pair starts in it, and the pairs' matrix."""
        columns, width = self.columns
        shape = len(self.user_ids), width
        # A sum of fractions depends on its order, which the order of the rows must not decide.
        if self.values is not None and (self.values % 1).any():
            order = np.lexsort((self.values, columns))
        else:
            order = stable_order(columns, width)
        order = gather(order, stable_order(gather(self.users, order), shape[0]))
        row_starts = offsets(totals_by(self.users, None, shape[0]))
        columns, is_first = gather(columns, order), np.ones(len(order), bool)
        np.not_equal(columns[1:], columns[:-1], out=is_first[1:])
        is_first[row_starts[row_starts < len(order)]] = True
        starts = np.flatnonzero(is_first)
        indices, indptr = columns[is_first], np.searchsorted(starts, row_starts)
        return order, starts, make_csr(np.ones(len(starts), np.float32), indices, indptr, shape)

    def pairs(self) -> Pairs:
        """Return each pair's total and times."""
        by_kind = self.by_kind()
        return by_kind if self.kinds is None else KindedPairs.of(by_kind, self.kinds)

    def by_kind(self) -> Pairs:
        """Return the same, with a column for each item and kind."""
        order, starts, matrix = self.sort_pairs()
        counts = np.empty(len(starts), np.int32)
        np.subtract(starts[1:], starts[:-1], out=counts[:-1], casting="unsafe")
        counts[-1:] = len(order) - starts[-1:]
        if self.values is None:
            matrix.data[:] = counts
        else:
            matrix.data = np.add.reduceat(self.values[order], starts, dtype=np.float64)
        if self.times is None:
            return Pairs(matrix)
        values = None if self.values is None else as_stored(self.values[order])
        return Pairs(matrix, gather(self.times, order), counts, values=values)


def _read_kinds(
    table: Table, name: Hashable, kinds: Kinds | None, roles: Roles | None
) -> tuple[Kinds | None, np.ndarray | None]:
    """Return the kinds, and each row's place among them, or -1."""
    if name is None or len(table) == 0 or (kinds is None and roles is None):
        return kinds, None if kinds is None else np.zeros(len(table), np.int32)
    found = Found.read(get_column(table, "kind", name))
    kinds = kinds if roles is None else roles.kinds(found, kinds)
    assert kinds is not None
    return kinds, found.among(kinds)


def read_values(table: Table, name: Hashable, is_target: np.ndarray | None) -> np.ndarray:
    """Return the values. Any event that is no target counts 1, whatever its cell holds."""
    rows = None if is_target is None else np.flatnonzero(is_target)
    given = read_numbers(get_column(table, "value", name, rows), "value")
    as_amounts(given, f"the value column {name!r}", _ADVICE_ON_NEGATIVES)
    if rows is None:
        return given
    values = np.ones(len(table))
    values[rows] = given
    return values


def read_log(
    events: Table,
    columns: Columns,
    user_ids: Vocabulary = NO_USERS,
    item_ids: Vocabulary = NO_ITEMS,
    known: Clock | None = None,
    kinds: Kinds | None = None,
    roles: Roles | None = None,
) -> Log:
    """Read a table, and extend the vocabularies with its new ids. A value of 0 is no event.

    With ``roles``, new kinds join any known ones, and otherwise they are skipped. Without a column
    of kinds, every event is of the first target kind.
    """
    table = as_table(events)
    values = None
    times = None
    clock = Clock()
    if columns.user == columns.item:
        raise ValueError(f"user and item must name different columns; both are {columns.user!r}.")
    kinds, codes = _read_kinds(table, columns.kind, kinds, roles)
    is_event, is_target = np.ones(len(table), bool), None
    if kinds is not None and codes is not None:
        is_event, is_target = codes >= 0, kinds.are_targets(codes)
    if columns.value is not None:
        values = read_values(table, columns.value, is_target)
        if roles is not None and (count := np.count_nonzero(values == 0)):
            warn(
                f"Skipped {count:,} row(s) whose value in column {columns.value!r} is 0, so their "
                "items may be recommended to those users. If they are events, such as a book that "
                "was read and not rated, give them a positive value, or leave value= out."
            )
        is_event &= values != 0
    rows = None if is_event.all() else np.flatnonzero(is_event)
    if rows is not None:
        values, codes = (None if each is None else each[rows] for each in (values, codes))
    if columns.time is not None:
        times, clock = read_times(get_column(table, "time", columns.time, rows), known)

    def positions(name: Hashable, old: Vocabulary) -> tuple[Vocabulary, np.ndarray]:
        ids, codes = factorize(get_column(table, old.role, name, rows), old.role)
        refuse_placeholders(ids, codes, old.role, name)
        vocabulary, places = old.extend(ids, text_form(table.get_column(name)))  # type: ignore[arg-type]
        return vocabulary, places[codes]

    user_ids, users = positions(columns.user, user_ids)
    item_ids, items = positions(columns.item, item_ids)
    return Log(user_ids, item_ids, users, items, values, times, clock, kinds, codes)


def _holds_dates(name: Hashable, column: nw.Series) -> bool:
    values = column.head(_SAMPLED_ROWS).drop_nulls().to_list()
    if column.dtype.is_numeric():
        return bool(values and _TIME_NAME.search(str(name)) and min(values) >= _LEAST_TIME)
    texts = (value for value in values if not hasattr(value, "year"))
    return bool(values) and all(type(t) is str and not t.isdigit() and is_date(t) for t in texts)


def warn_of_unused_dates(events: Table, columns: Columns) -> None:
    if columns.time is not None:
        return
    table = nw.from_native(events)
    used = vars(columns).values()
    unused = {name: kind for name, kind in table.collect_schema().items() if name not in used}
    if isinstance(table, nw.LazyFrame):  # Only the columns in use may be computed.
        dated = [name for name, kind in unused.items() if kind in (nw.Date, nw.Datetime)]
    else:
        dated = [name for name in unused if _holds_dates(name, plain_column(table, name))]
    if dated:
        warn(
            f"The column {dated[0]!r} holds dates, but the model does not use it. Pass "
            f"time={dated[0]!r}, and it will learn the trend, the order and repeats, which usually "
            "ranks far better. To do without, leave the column out of the table."
        )
