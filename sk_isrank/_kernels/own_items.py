"""Describe users' own items, in zeroed float32 tables with a row for each pair of the batch."""

from typing import NamedTuple

import numpy as np

from .bonus import quick_product
from .compiler import kernel, subroutine
from .histories import UserBlock, order_events
from .top_n import Catalogue

# In an item's recency, each basket counts this much of the one after it.
DECAY = 0.85
# In the own history, an event whose weight has decayed to this is hardly told from none.
FADED = 1e-3
# An open event weighs one over its age, as a share of the log's duration, plus this.
FRESH = 1e-3

# The columns of the repeats. Three values of the item come before the taste.
FREQUENCY, RECENCY, STEPS, AGE, HISTORY, BY_ITEM = range(6)
TASTE, BASKETS, ITEMS, N_REPEAT_COLUMNS = range(BY_ITEM + 3, BY_ITEM + 7)
# The columns that each kind has, after two for the pair. Its steps and age are as above.
OPEN, STRENGTH, COUNT, PER_KIND = 0, 1, 4, 5


class Asking(NamedTuple):
    """The users of a block, and the items' factors."""

    now: np.ndarray  # (users,) the time of each one's list, or NaN
    rows: np.ndarray  # (users,) int64 places in the vectors
    vectors: np.ndarray
    items: Catalogue


class CurveTables(NamedTuple):
    """Values by an entry's latest event, with a row for each kind, or none."""

    step_edges: np.ndarray
    by_steps: np.ndarray
    age_edges: np.ndarray
    by_age: np.ndarray


class KindEntries(NamedTuple):
    """For each entry of the events."""

    pairs: np.ndarray  # int64: its row of the table
    liked_at: np.ndarray  # The last time of a target event of its pair.


@subroutine
def _bin_of(edges: np.ndarray, value: float) -> int:
    count = 0
    for edge in edges:
        count += not edge >= value
    return count


@subroutine
def _read_curves(curves: CurveTables, kind: int, steps: int, age: float, row: np.ndarray) -> None:
    row[STEPS] = curves.by_steps[kind, _bin_of(curves.step_edges, np.float64(steps))]
    row[AGE] = curves.by_age[kind, _bin_of(curves.age_edges, age)]


@subroutine
def _taste(asking: Asking, user: int, item: int) -> float:
    return float(quick_product(asking.items, asking.vectors[max(asking.rows[user], 0)], item)[0])


@kernel
def describe_repeats(
    block: UserBlock,
    asking: Asking,
    curves: CurveTables,
    by_item: np.ndarray,
    half_life: float,
    out: np.ndarray,
) -> None:
    """Fill the entries' rows. Without curves, their columns mark the latest two baskets."""
    n_events = order_events(block)
    events, _, (entries, ages, _, times, n_baskets) = block
    event = 0
    for user in range(len(n_baskets)):
        start, stop, latest = events.indptr[user], events.indptr[user + 1], event
        recency = history = 1.0
        while event < n_events and entries[event] < stop:
            row, age = out[entries[event]], ages[event]
            if age and age > ages[event - 1]:
                recency *= DECAY
                history = np.exp2((times[event] - times[latest]) / half_life)
            if len(curves.by_age) == 0:
                row[STEPS] += age == 0
                row[AGE] += age == 1
            elif row[FREQUENCY] == 0:
                _read_curves(curves, 0, age, asking.now[user] - times[event], row)
            row[FREQUENCY] += 1
            row[RECENCY] += recency
            row[HISTORY] += history / FADED
            event += 1
        baskets, items = np.log1p(n_baskets[user]), np.log1p(stop - start)
        for entry in range(start, stop):
            row, item = out[entry], events.indices[entry]
            for column in (FREQUENCY, RECENCY, HISTORY):
                row[column] = np.log(np.float32(1) + row[column])
            for column in range(TASTE - BY_ITEM):
                row[BY_ITEM + column] = by_item[item, column]
            row[TASTE], row[BASKETS], row[ITEMS] = _taste(asking, user, item), baskets, items


@kernel
def describe_kinds(
    block: UserBlock,
    asking: Asking,
    curves: CurveTables,
    by_entry: KindEntries,
    conversions: np.ndarray,
    is_other: np.ndarray,
    duration: float,
    out: np.ndarray,
) -> None:
    """Fill the pairs' rows. With a ``duration`` of 0, no time is read, but the entries' totals.

    A pair that has an open event of another kind starts with its taste and its item's conversion.
    """
    n_events = order_events(block) if duration else 0
    events, _, (entries, ages, _, times, _) = block
    event = 0
    for user in range(len(asking.rows)):
        start, stop, latest = events.indptr[user], events.indptr[user + 1], event
        while event < n_events and entries[event] < stop:
            entry = entries[event]
            kind = events.indices[entry] % len(is_other)
            row = out[by_entry.pairs[entry], 2 + PER_KIND * kind :]
            if row[COUNT] == 0 and len(curves.by_age):
                # Where times are days, it takes copies to show a second look.
                row[COUNT] = np.log1p(events.n_times[entry])
                _read_curves(curves, kind, ages[event], asking.now[user] - times[event], row)
            if times[event] > by_entry.liked_at[entry]:
                row[STRENGTH] += 1 / ((times[latest] - times[event]) / duration + FRESH)
            event += 1
        for entry in range(start, stop):
            item, kind = divmod(events.indices[entry], len(is_other))
            pair = out[by_entry.pairs[entry]]
            row = pair[2 + PER_KIND * kind :]
            if not duration and np.isinf(by_entry.liked_at[entry]):
                row[STRENGTH] = events.totals[entry]
            if row[STRENGTH] > 0 and is_other[kind]:
                row[OPEN], pair[0], pair[1] = 1, _taste(asking, user, item), conversions[item]
            # Ages span about three times as many orders of magnitude as counts do.
            row[STRENGTH] = np.log(max(row[STRENGTH], 1)) / (3 if duration else 1)
