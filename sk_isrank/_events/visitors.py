"""Read histories that the model does not store."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .._validation.indices import Ids
from .._validation.matrices import as_amounts
from .columns import Table, as_table
from .ids import Vocabulary, as_ids
from .log import NO_USERS, Log, read_log
from .model import EventModel
from .pairs import Pairs

_ONE_VISITOR = Vocabulary("user", np.zeros(1))


def known_pairs(model: EventModel, log: Log) -> Pairs:
    """Return a log's pairs, without the items that the model does not know."""
    is_known = (log.items >= 0) & (log.items < len(model.item_ids))
    return replace(log.select(is_known), item_ids=model.item_ids).pairs()


def read_visitor(model: EventModel, items: Ids, values: ArrayLike | None) -> Pairs:
    """Read one history, oldest first. A set has no order, and is one basket."""
    positions = model.item_ids.find(as_ids(items, "item"))
    amounts = np.ones(len(positions)) if values is None else np.asarray(values)
    if amounts.shape != positions.shape:
        raise ValueError(f"Got {amounts.size} values for {len(positions)} items.")
    amounts, count = as_amounts(amounts, "values"), len(positions)
    step = float(not isinstance(items, set | frozenset))
    times = None if model.terms is None else np.arange(count) * step
    users = np.zeros(count, np.int32)
    log = Log(_ONE_VISITOR, model.item_ids, users, positions, amounts, times, model.clock)
    return known_pairs(model, log.select(amounts > 0))


def read_visitors(model: EventModel, table: Table) -> tuple[Vocabulary, Pairs]:
    """Read a table of histories. Without the time column, its rows are in order, oldest first."""
    names, present = model.columns, as_table(table).columns
    value = names.value if names.value in present else None
    time = names.time if names.time in present and model.terms else None
    columns = replace(names, value=value, time=time)
    log = read_log(table, columns, NO_USERS, model.item_ids, model.clock.day_first)
    log.item_ids.warn_of_mistakes(len(model.item_ids))
    if log.times is None and model.terms:
        log = replace(log, times=np.arange(len(log.users), dtype=np.float64))
    return log.user_ids, known_pairs(model, log)
