"""Read histories that the model does not store."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .._history.kinds import TARGET
from .._history.pairs import Pairs
from .._validation.indices import Ids
from .._validation.matrices import as_amounts
from .columns import Table, as_table
from .ids import Vocabulary, as_ids
from .kinds import Found, KindNames
from .log import NO_USERS, Log, read_log
from .schema import Schema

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
