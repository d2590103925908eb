"""Read the columns of a pandas, polars or Arrow table, and answer in the same kind of table."""

from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

Table = Any  # A pandas, polars or Arrow table. None of them is a dependency.

BACKENDS = ("pandas", "polars", "pyarrow")


def as_table(events: Table) -> nw.DataFrame[Any]:
    """Return the narwhals view of a table."""
    table = nw.from_native(events, eager_only=True, pass_through=True)
    if not isinstance(table, nw.DataFrame):
        raise TypeError(
            f"Expected a pandas, polars or Arrow table of events; got {type(events).__name__}. "
            "Collect a lazy table first. For a users x items matrix, use ISRank."
        )
    return table


def backend_of(data: object, default: str = "pandas") -> str:
    """Return the library of a table or column, or ``default`` for anything else."""
    wrapped = nw.from_native(data, allow_series=True, pass_through=True)
    name = str(getattr(wrapped, "implementation", default))
    return name if name in BACKENDS else default


def get_column(table: nw.DataFrame[Any], role: str, name: Hashable) -> nw.Series[Any]:
    """Return the column that a parameter names, which must have no missing value."""
    if name not in table.columns:
        raise ValueError(f"{role}={name!r} is not a column. The columns are {table.columns}.")
    column = table.get_column(name)
    missing = column.is_null()
    if column.dtype.is_float():
        missing = missing | ~column.is_finite().fill_null(False)
    refuse_missing(int(missing.sum()), role, name)
    return column


def refuse_missing(count: int, role: str, name: Hashable) -> None:
    """Raise an error if any rows lack a value."""
    if count:
        raise ValueError(
            f"{count:,} row(s) have a missing {role} in column {name!r}. Drop or fill them first."
        )


def distinct_values(column: nw.Series[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the values that occur in a column, in any order, and each row's position in them."""
    native = column.to_native()
    if column.implementation.is_pandas():
        codes, index = native.factorize()
        return np.asarray(index), codes
    if column.implementation.is_pyarrow():
        if column.dtype == nw.Categorical:  # Its dictionary may list values that do not occur.
            native = native.cast(native.type.value_type)
        encoded = native.dictionary_encode().combine_chunks()
        return encoded.dictionary.to_numpy(zero_copy_only=False), encoded.indices.to_numpy()
    values = column.unique()
    codes = column.replace_strict(values.to_list(), range(len(values)), return_dtype=nw.Int32)
    return values.to_numpy(), codes.to_numpy()


def make_table(columns: list[tuple[Hashable, np.ndarray]], backend: str) -> Table:
    """Return a native table. Arrays of objects hold text."""
    names = [name for name, _ in columns]
    if len(set(names)) < len(names):
        raise ValueError(f"The result would have the columns {names}. Rename the id columns.")
    series: dict[Any, nw.Series[Any]] = {
        name: nw.new_series(str(name), values.tolist(), nw.String(), backend=backend)  # type: ignore[arg-type]
        if values.dtype == object
        else nw.new_series(str(name), values, backend=backend)  # type: ignore[arg-type]
        for name, values in columns
    }
    return nw.from_dict(series).to_native()
