"""The one reader of the ids in a request: its histories, its filters, and its pairs to score.

Each may be a collection of ids, a mapping from owners to collections, or a table.
"""

import datetime
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from .._kernels.sparse import make_csr, ranks_in_groups
from .columns import (
    Table,
    as_table,
    collect,
    column_names,
    distinct_cells,
    get_column,
    is_in_memory,
    require_column,
)
from .ids import Axis, Ids, Vocabulary, sort_ids
from .kinds import Found, KindNames
from .log import Log, read_values
from .matrices import as_amounts
from .pairs import Pairs
from .schema import Schema
from .times import Clock, in_one_unit, read_moments, read_times
from .timing import group_min_max

Times = Any  # One time, a time for each user, or None.


class Listing(NamedTuple):
    """Rows of an id each, which may say whose they are."""

    ids: np.ndarray
    codes: np.ndarray  # (rows,) places among the ids
    owner_ids: np.ndarray | None = None  # Distinct.
    owners: np.ndarray | None = None  # (rows,) places among the owners' ids
    are_baskets: np.ndarray | bool = False  # Which rows came in a set, and so have no order.
    table: Table = None  # In memory, with its other columns.


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _is_mapping(given: Any) -> bool:
    """A pandas series of lists is one too, such as ``groupby(user)[item].agg(list)`` makes."""
    if isinstance(given, Mapping):  # With only None for values, it is an ordered set.
        return not given or any(value is not None for value in given.values())
    is_series = is_pandas_series(given) and given.dtype == object
    return is_series and len(given) > 0 and _is_collection(given.iloc[0])


def _read_mapping(given: Any, owner: Axis, listed: Axis) -> Listing:
    if listed.column is not None and listed.column in given:
        raise TypeError(
            f"The mapping has the key {listed.column!r}, as if it held columns. Make a table of it."
        )
    places: dict[Any, int] = {}
    ids: list[Any] = []
    owners, are_baskets = [], []
    for key, values in given.items():
        if not _is_collection(values):
            raise TypeError(
                f"A mapping must give each {owner.known.role} a list of {listed.known.role}s; got "
                f"{key!r}: {values!r}. If its keys are meant, pass them in a list."
            )
        theirs = values.to_list() if hasattr(values, "to_list") else list(values)
        owners += [places.setdefault(key, len(places))] * len(theirs)
        are_baskets += [isinstance(values, set | frozenset)] * len(theirs)
        ids += theirs
    rows = np.array(owners, np.int32), np.array(are_baskets, bool)
    owner_ids = owner.known.parse(list(places))
    return Listing(listed.known.parse(ids), np.arange(len(ids)), owner_ids, *rows)


def _read_table(
    given: Table, names: list[Hashable], owner: Axis, listed: Axis, others: Iterable[Hashable]
) -> Listing:
    def read(table: Table, axis: Axis) -> tuple[np.ndarray, np.ndarray]:
        return sort_ids(*distinct_cells(table, axis.known.role, axis.column), axis.known.role)

    require_column(names, listed.known.role, listed.column)
    if owner.column not in names and set(names) - {listed.column, *others}:
        raise ValueError(  # The owners may be there under another name.
            f"{owner.known.role}={owner.column!r} is not a column. The columns are {names}. Pass "
            f"one column of ids, or a table with the {owner.known.role} and {listed.known.role} "
            "columns."
        )
    table = collect(given, {}, owner.column, listed.column, *others)
    ids, codes = read(table, listed)
    owner_ids, owners = read(table, owner) if owner.column in names else (None, None)
    return Listing(ids, codes, owner_ids, owners, table=table)


def read_listing(given: Any, owner: Axis, listed: Axis, others: Iterable[Hashable] = ()) -> Listing:
    """Read ids in any form. A table without owners may have only the ``others`` beside them."""
    if _is_mapping(given):
        return _read_mapping(given, owner, listed)
    names = None if listed.column is None else column_names(given)
    if names is not None:
        return _read_table(given, names, owner, listed, others)
    ids = listed.known.parse(given)
    return Listing(ids, np.arange(len(ids)), are_baskets=isinstance(given, set | frozenset))


class Recent(NamedTuple):
    """Events with a row for each list, and a column for each item and kind."""

    events: Pairs
    are_dated: bool  # If not, they are a second or a unit apart, and ``after`` says from when.

    def take(self, rows: np.ndarray) -> "Recent":
        """Return the events of some rows. Row -1 has none."""
        return self._replace(events=self.events.take(rows, self.events.has_times))

    @property
    def has_events(self) -> np.ndarray:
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

    def without_copies(self, stored: Pairs) -> "Recent":
        """Return these events without those that the same rows have among their stored ones."""
        added = self.events
        is_dated = self.are_dated and added.has_times and stored.has_times
        if not is_dated or added.times.min() > stored.times.max():
            return self
        is_copy = stored.holds(added.users, added.items, added.times, added.values)
        return self._replace(events=added.select_events(~is_copy))

    def after(self, stored: Pairs, earliest: np.ndarray | float = -np.inf) -> Pairs:
        """Return the same rows' stored events together with these.

        Events without dates follow the stored ones, and each row's earliest time.
        """
        added = self.events
        if not added.has_times:
            return stored.merge(added) if stored.matrix.nnz else added
        if not stored.has_times:  # Without times, the stored events are one basket.
            count = stored.matrix.nnz
            stored = Pairs(stored.matrix, np.zeros(count), np.ones(count, np.int32))
        if not self.are_dated:
            lasts = np.maximum(stored.last_times, earliest)
            lasts[np.isinf(lasts)] = 0
            added = replace(added, times=added.times + lasts[added.users])
        if stored.matrix.nnz == 0:
            return added
        horizon = max(stored.horizon, added.times.max())
        # The stored outliers that the horizon has now passed must stay their users' oldest events.
        is_passed = (stored.times > stored.horizon) & (stored.times <= horizon)
        if is_passed.any():
            stored = replace(stored, times=np.where(is_passed, -np.inf, stored.times))
        return replace(stored.merge(added), horizon=horizon)


def _read_kinds(schema: Schema, listing: Listing, given: KindNames) -> np.ndarray:
    """Return each row's place among the kinds, or -1. By default it is the first target."""
    count = len(listing.codes)
    if given is not None:
        if schema.kinds is None:
            raise ValueError("kinds needs a model that was fitted with kind=.")
        kinds = np.asarray(given, object)
        if kinds.ndim and kinds.shape != (count,):
            raise ValueError(f"Got {kinds.size} kinds for {count} items.")
        return Found.of(np.broadcast_to(kinds, count), np.arange(count)).among(schema.kinds)
    if schema.kinds is None or not _has_column(listing, schema.columns.kind):
        return np.zeros(count, np.int32)
    return Found.of(*distinct_cells(listing.table, "kind", schema.columns.kind)).among(schema.kinds)


def _has_column(listing: Listing, name: Hashable) -> bool:
    if name is None or listing.table is None or len(listing.codes) == 0:
        return False
    return name in (column_names(listing.table) or ())


def _read_values(
    schema: Schema, listing: Listing, given: ArrayLike | None, kinds: np.ndarray
) -> np.ndarray | None:
    is_target = None if schema.kinds is None else schema.kinds.are_targets(kinds)
    if given is not None:
        values = np.asarray(given)
        if values.shape != kinds.shape:
            raise ValueError(f"Got {values.size} values for {len(kinds)} items.")
        return as_amounts(values if is_target is None else np.where(is_target, values, 1), "values")
    if not _has_column(listing, schema.columns.value):
        return None
    return read_values(as_table(listing.table), schema.columns.value, is_target)


def _read_times(schema: Schema, table: Table) -> tuple[np.ndarray, Clock]:
    clock, name = schema.clock, schema.columns.time
    if is_in_memory(table):  # A cart has no time for narwhals.
        cells = np.asarray(table[name])
        if clock.kind == "number" and cells.dtype.kind in "iuf" and np.isfinite(cells).all():
            return in_one_unit(cells.astype(np.float64), clock)[0], clock
        # Only pandas keeps the zone of a column that is made an array.
        is_naive = is_pandas_dataframe(table) and cells.dtype.kind == "M"
        if clock.kind == "naive" and is_naive and not np.isnat(cells).any():
            return cells.astype("datetime64[us]").view(np.int64) / 1e6, clock
    return read_times(get_column(as_table(table), "time", name), clock)


def list_histories(schema: Schema, given: Ids | Table) -> Listing:
    columns = schema.columns
    others = (columns.value, columns.time, columns.kind)
    return read_listing(given, schema.users, schema.items, others)


def read_histories(
    schema: Schema,
    listing: Listing,
    users: np.ndarray | None,
    in_order: bool,
    values: ArrayLike | None = None,
    kinds: KindNames = None,
) -> Recent:
    """Return a row of events for each of some users' ids, or else for each visitor of the listing.

    The events of other users, of unknown items and of unknown kinds are skipped.
    """
    if listing.table is not None and (values is not None or kinds is not None):
        raise ValueError(
            "A table's values and kinds go in its columns, and not in values= or kinds=."
        )
    items = schema.item_ids.find_in_history(listing.ids)[listing.codes]
    owners = np.zeros_like(items) if listing.owners is None else listing.owners
    asked = Vocabulary("user", np.zeros(1) if listing.owner_ids is None else listing.owner_ids)
    codes = _read_kinds(schema, listing, kinds)
    amounts = _read_values(schema, listing, values, codes)
    is_event = (items >= 0) & (codes >= 0)
    if amounts is not None:
        is_event &= amounts != 0

    times = None
    are_dated = in_order and _has_column(listing, schema.columns.time)
    if are_dated:
        times, clock = _read_times(schema, listing.table)
        if users is not None and schema.user_ids.find(users).max(initial=-1) >= 0:
            schema.clock.followed_by(clock)  # They must compare with the stored times.
    elif in_order:
        steps = np.where(listing.are_baskets, 0, ranks_in_groups(np.where(is_event, owners, -1)))
        times = (steps + 1.0) * (schema.clock.second or 1)
    events = owners, items, amounts, times
    log = Log(asked, schema.item_ids, *events, schema.clock, schema.kinds, codes)
    recent = Recent((log if is_event.all() else log.select(is_event)).by_kind(), are_dated)
    if users is None or (listing.owner_ids is None and len(users) == 1):
        return recent
    if listing.owner_ids is not None:
        schema.user_ids.find(listing.owner_ids[:1])  # It names an id of the wrong type.
        return recent.take(asked.find(users))
    if len(items) and len(set(users.tolist())) > 1:
        raise ValueError(
            "With several users, recent must say whose each event is: pass a table with the "
            f"column {schema.columns.user!r}, or a dict from users to lists of items."
        )
    return recent.take(np.zeros(len(users), np.int32))


def read_now(schema: Schema, now: Times, given: Any, users: np.ndarray | None) -> np.ndarray:
    """Return the time of each user's request, or NaN. ``given`` has their ids as they came."""
    user, time = schema.columns.user, schema.columns.time
    if time is None:
        raise ValueError("now needs a model that was fitted with time=.")
    is_table = not isinstance(now, datetime.date) and column_names(now) is not None
    if not is_table and (not _is_collection(now) or getattr(now, "ndim", 1) == 0):
        return read_moments([now], schema.clock).repeat(1 if users is None else len(users))
    if users is None:
        raise ValueError("now must be one time, since the history names no user.")

    has_labels = is_pandas_series(now) and not (
        (is_pandas_series(given) or is_pandas_dataframe(given)) and given.index.equals(now.index)
    )
    if isinstance(now, Mapping) or has_labels:
        owners = schema.user_ids.parse(list(now.keys()))
        times = read_moments(now if has_labels else list(now.values()), schema.clock)
    elif is_table:
        table = collect(now, {}, user, time)
        ids, codes = sort_ids(*distinct_cells(table, "user", user), "user")
        owners = ids[codes]
        times, clock = _read_times(schema, table)
        schema.clock.followed_by(clock)
    else:
        owners = users
        times = read_moments(now, schema.clock)
        if len(times) != len(users):
            raise ValueError(f"now has {len(times):,} times for {len(users):,} users.")

    ids, codes = np.unique(owners, return_inverse=True)
    firsts, lasts = group_min_max(codes, times, len(ids))
    places = Vocabulary("user", ids).find(users)
    firsts, lasts = (np.append(each, np.nan)[places] for each in (firsts, lasts))
    # A series whose index is not the users would otherwise be ignored in silence.
    for is_wrong, count in ((firsts < lasts, "more than one"), ((places < 0) & has_labels, "no")):
        if is_wrong.any():
            raise ValueError(
                f"now gives {count} time for the user {users[is_wrong].tolist()[0]!r}. Pass one "
                "time for all, or a dict from each user to theirs."
            )
    return lasts
