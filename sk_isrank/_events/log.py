"""A table of events as arrays of positions, and the pairs that it adds up to."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import csr_array

from .._validation.matrices import as_amounts, entry_rows, make_csr
from .columns import Table, as_table, get_column
from .ids import Vocabulary, factorize
from .times import read_times

NO_USERS, NO_ITEMS = Vocabulary("user", np.empty(0)), Vocabulary("item", np.empty(0))


@dataclass(frozen=True)
class Columns:
    """The names of a table's columns."""

    user: Hashable
    item: Hashable
    value: Hashable = None
    time: Hashable = None


@dataclass(frozen=True, eq=False)
class Pairs:
    """One entry for each distinct (user, item) pair."""

    matrix: csr_array  # the histories, with each pair's total value, or its number of events
    latest: np.ndarray | None  # the time of each entry's last event


Histories = Pairs  # The name in pickles of format 1.


@dataclass(frozen=True, eq=False)
class Log:
    """Events, with ids replaced by their positions in the vocabularies."""

    user_ids: Vocabulary
    item_ids: Vocabulary
    users: np.ndarray
    items: np.ndarray
    values: np.ndarray | None
    times: np.ndarray | None
    is_dated: bool

    def select(self, rows: np.ndarray) -> "Log":
        """Return some of the events, with the same vocabularies."""
        arrays = {name: getattr(self, name) for name in ("users", "items", "values", "times")}
        return replace(self, **{n: array[rows] for n, array in arrays.items() if array is not None})

    def after(self, known: Pairs) -> "Log":
        """Return these events after one event for each known pair."""
        values = np.ones(len(self.users), np.float32) if self.values is None else self.values
        has_times = known.latest is not None and self.times is not None
        return replace(
            self,
            users=np.append(entry_rows(known.matrix), self.users),
            items=np.append(known.matrix.indices, self.items),
            values=np.append(known.matrix.data, values),
            times=np.append(known.latest, self.times) if has_times else None,  # type: ignore[arg-type]
        )

    def sort_pairs(self) -> tuple[np.ndarray, np.ndarray, csr_array]:
        """Return the events' order by pair, where each pair starts in it, and the pairs' matrix."""
        shape = (len(self.user_ids), len(self.item_ids))
        keys = self.users.astype(np.int64)
        keys *= shape[1]
        keys += self.items
        # A sum of fractions depends on its order, which the order of the rows must not decide.
        is_exact = self.values is None or not (self.values % 1).any()
        order = np.argsort(keys) if is_exact else np.lexsort((self.values, keys))  # type: ignore[arg-type]
        keys.sort()
        is_first = np.ones(len(keys), bool)
        np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
        del keys  # The peak of memory is here.
        starts = np.flatnonzero(is_first)
        row_starts = np.append(0, np.cumsum(np.bincount(self.users, minlength=shape[0])))
        indices, indptr = self.items[order][is_first], np.searchsorted(starts, row_starts)
        return order, starts, make_csr(np.ones(len(starts), np.float32), indices, indptr, shape)

    def pairs(self) -> Pairs:
        """Return each pair's total and last time."""
        order, starts, matrix = self.sort_pairs()
        if self.values is None:
            np.subtract(starts[1:], starts[:-1], out=matrix.data[:-1], casting="unsafe")
            matrix.data[-1:] = len(order) - starts[-1:]
        else:
            matrix.data = np.add.reduceat(self.values[order], starts, dtype=np.float64)
        latest = None if self.times is None else np.maximum.reduceat(self.times[order], starts)
        return Pairs(matrix, latest)


def _read_values(table: nw.DataFrame[Any], name: Hashable) -> np.ndarray:
    column = get_column(table, "value", name)
    if not (column.dtype.is_numeric() or column.dtype == nw.Boolean):
        raise ValueError(f"The value column {name!r} must hold numbers; it holds {column.dtype}.")
    return as_amounts(column.cast(nw.Float64).to_numpy(), f"the value column {name!r}")


def read_log(
    events: Table,
    columns: Columns,
    user_ids: Vocabulary = NO_USERS,
    item_ids: Vocabulary = NO_ITEMS,
) -> Log:
    """Read a table, and extend the vocabularies with its new ids. A value of 0 is no event."""
    table, values, times, is_dated = as_table(events), None, None, False
    if columns.user == columns.item:
        raise ValueError(f"user and item must name different columns; both are {columns.user!r}.")
    if columns.value is not None:
        values = _read_values(table, columns.value)
        if not values.all():
            table, values = table[np.flatnonzero(values)], values[values > 0]
    if columns.time is not None:
        times, is_dated = read_times(get_column(table, "time", columns.time))

    def positions(name: Hashable, known: Vocabulary) -> tuple[Vocabulary, np.ndarray]:
        ids, codes = factorize(get_column(table, known.role, name), known.role)
        vocabulary, places = known.extended(ids)
        return vocabulary, places[codes]

    user_ids, users = positions(columns.user, user_ids)
    item_ids, items = positions(columns.item, item_ids)
    return Log(user_ids, item_ids, users, items, values, times, is_dated)
