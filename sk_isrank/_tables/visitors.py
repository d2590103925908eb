"""Read histories that the model does not store."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .._history.pairs import Pairs
from .._validation.indices import Ids
from .._validation.matrices import as_amounts
from .columns import Table, as_table
from .ids import Vocabulary, as_ids
from .log import NO_USERS, Log, read_log
from .schema import Schema

_ONE_VISITOR = Vocabulary("user", np.zeros(1))


def known_pairs(schema: Schema, log: Log) -> Pairs:
    """Return a log's pairs, without the items that the model does not know."""
    is_known = (log.items >= 0) & (log.items < len(schema.item_ids))
    return replace(log.select(is_known), item_ids=schema.item_ids).pairs()


def read_visitor(schema: Schema, items: Ids, values: ArrayLike | None, in_order: bool) -> Pairs:
    """Read one history, oldest first. A set has no order, and is one basket."""
    positions = schema.item_ids.find(as_ids(items, "item"))
    amounts = np.ones(len(positions)) if values is None else np.asarray(values)
    if amounts.shape != positions.shape:
        raise ValueError(f"Got {amounts.size} values for {len(positions)} items.")
    amounts, count = as_amounts(amounts, "values"), len(positions)
    step = float(not isinstance(items, set | frozenset))
    times = np.arange(count) * step if in_order else None
    users = np.zeros(count, np.int32)
    log = Log(_ONE_VISITOR, schema.item_ids, users, positions, amounts, times, schema.clock)
    return known_pairs(schema, log.select(amounts > 0))


def read_visitors(schema: Schema, table: Table, in_order: bool) -> tuple[Vocabulary, Pairs]:
    """Read a table of histories. Without the time column, its rows are in order, oldest first."""
    names, present = schema.columns, as_table(table).columns
    value = names.value if names.value in present else None
    time = names.time if names.time in present and in_order else None
    columns = replace(names, value=value, time=time)
    log = read_log(table, columns, NO_USERS, schema.item_ids, schema.clock)
    log.item_ids.warn_of_mistakes(len(schema.item_ids))
    if log.times is None and in_order:
        log = replace(log, times=np.arange(len(log.users), dtype=np.float64))
    return log.user_ids, known_pairs(schema, log)
