"""Have a lazy table's own engine read the columns that are in use, once."""

from collections.abc import Hashable, Mapping

import narwhals.stable.v2 as nw

from .columns import PLAIN, Table, require_column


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
    return lazy.collect().to_native()
