"""Have a lazy table's own engine read the columns that are in use, once."""

import sys
from collections.abc import Hashable, Mapping
from typing import Any
from uuid import UUID

import narwhals.stable.v2 as nw

from .columns import PLAIN, Table, as_table, require_column


def collected(
    table: Table, needed: Mapping[str, Hashable] | None = None, *others: Hashable
) -> Table:
    """Return a lazy table in memory, and anything else as it is.

    With ``needed``, which maps roles to names, it has only those columns and any of the ``others``.
    """
    if table is None or isinstance(table, PLAIN):
        return table
    lazy = nw.from_native(table, pass_through=True)
    if not isinstance(lazy, nw.LazyFrame):
        return table
    if needed is not None:
        present = lazy.collect_schema().names()
        for role, name in needed.items():
            require_column(present, role, name)
        lazy = lazy.select([name for name in present if name in (*needed.values(), *others)])
    result = lazy.collect().to_native()
    if lazy.implementation.is_duckdb():
        for place, kind in enumerate(lazy.to_native().types):
            if str(kind) == "UUID":  # DuckDB hands these to Arrow as text.
                result = result.set_column(place, result.field(place).name, _uuids(result[place]))
    return result


def _uuids(texts: Any) -> Any:
    arrow, encoded = sys.modules["pyarrow"], texts.combine_chunks().dictionary_encode()
    distinct = [UUID(text).bytes for text in encoded.dictionary.to_pylist()]
    return arrow.array(distinct, arrow.uuid()).take(encoded.indices)


def collected_in_order(table: Table, needed: Mapping[str, Hashable]) -> Table:
    """Return a table whose rows an answer will follow, so that they need a fixed order."""
    if (result := collected(table, needed)) is table:
        return table
    first = as_table(result)
    # No engine says whether a query's order is fixed. A few rows could keep theirs by chance.
    for _ in range(1 if len(first) > 20 else 10):
        again = as_table(collected(table, needed))
        if any(first[name].to_list() != again[name].to_list() for name in first.columns):
            raise ValueError(
                "The lazy table gives its rows in another order each time, so the scores could "
                "not be matched to them. Collect it first, or sort it."
            )
    return result
