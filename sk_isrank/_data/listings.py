"""The one reader of the ids in a request: its histories, its filters, and its pairs to score.

Each may be a collection of ids, a mapping from owners to collections, or a table.
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_pandas_series

from .columns import Table, collected, column_names, distinct_cells, require_column
from .ids import Positions, Vocabulary, sort_ids


class Axis(NamedTuple):
    """The users or the items, and the column in which a table names them."""

    known: Vocabulary | Positions
    column: Hashable = None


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
    return Listing(
        listed.known.parse(ids), np.arange(len(ids)), owner.known.parse(list(places)), *rows
    )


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
    table = collected(given, {}, owner.column, listed.column, *others)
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
