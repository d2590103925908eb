"""Read the columns of a pandas, polars or Arrow table, or of a lazy one."""

import contextlib
import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, cast
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import (
    is_pandas_dataframe,
    is_pandas_series,
    is_polars_dataframe,
    is_pyarrow_table,
)

Table = Any  # A pandas, polars or Arrow table. None of them is a dependency.
Column = nw.Series[Any]
# polars and Arrow join only text that is stored alike. An enum's form is its categories.
TextForm = str | list[str] | None

BACKENDS = ("pandas", "polars", "pyarrow")
# What a live request passes. narwhals is slow to find that these are no columns.
PLAIN = (str, int, float, np.number, list, dict)
_SLICE_ROWS = 2**21
# Through narwhals, a table of fewer rows would take longer than the rest of a request.
_FEW_ROWS = 200


def is_in_memory(table: object) -> bool:
    """Say quickly whether something is a pandas, polars or Arrow table that is not lazy."""
    return is_pandas_dataframe(table) or is_polars_dataframe(table) or is_pyarrow_table(table)


def column_names(given: object) -> list[Hashable] | None:
    """Return the names of a table's columns, or None for anything but a table."""
    if isinstance(given, PLAIN):
        return None
    if is_in_memory(given):
        return list(given.column_names if is_pyarrow_table(given) else given.columns)  # type: ignore[attr-defined]
    table = nw.from_native(cast(Any, given), pass_through=True)
    is_table = isinstance(table, nw.DataFrame | nw.LazyFrame)
    return list(table.collect_schema().names()) if is_table else None


def is_missing(cell: object) -> bool:
    """Say whether a cell is None, NaN, pandas' NA or blank text."""
    if isinstance(cell, str):
        return not cell.strip()
    is_itself = cell == cell  # NaN is not, and NA does not say.
    return cell is None or not (isinstance(is_itself, bool | np.bool_) and is_itself)


def as_table(events: Table) -> nw.DataFrame[Any]:
    """Return the narwhals view of a table."""
    table = nw.from_native(events, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        raise TypeError("The rows of a lazy table have no positions to split by. Collect it first.")
    if not isinstance(table, nw.DataFrame):
        raise TypeError(
            f"Expected a pandas, polars or Arrow table of events; got {type(events).__name__}. "
            "For a users x items matrix, use ISRank."
        )
    return table


def backend_of(data: object, default: str = "pandas") -> str:
    """Return the library of a table or column, or ``default`` for anything else."""
    if isinstance(data, PLAIN):
        return default
    wrapped = nw.from_native(data, allow_series=True, pass_through=True)
    name = str(getattr(wrapped, "implementation", default))
    return name if name in BACKENDS else default


def _plain_arrow(native: Any) -> Column:
    """Undo dictionaries, views and intervals, for which Arrow lacks some kernels."""
    arrow, kind = sys.modules["pyarrow"], native.type
    if arrow.types.is_interval(kind):  # A month has 30 days, as it has in DuckDB.
        parts = np.array([each or (np.nan,) * 3 for each in native.to_pylist()]).reshape(-1, 3)
        micros = (parts * [30 * 864e8, 864e8, 1e-3]).sum(axis=1).astype("timedelta64[us]")
        native = arrow.chunked_array([arrow.array(micros)])
        kind = native.type
    if arrow.types.is_dictionary(kind):
        kind = "large_string" if kind.value_type == "string_view" else kind.value_type
        native = native.cast(arrow.dictionary(native.type.index_type, kind))
    plain = native.cast("large_string" if kind == "string_view" else kind)
    return nw.from_native(plain, series_only=True)


def plain_column(table: nw.DataFrame[Any], name: Hashable) -> Column:
    """Return a column in a form that every library can compute with."""
    column = table.get_column(name)  # type: ignore[arg-type]
    native = column.to_native()
    if column.implementation.is_pyarrow():
        return _plain_arrow(native).alias(column.name)
    if column.implementation.is_pandas() and hasattr(native.dtype, "pyarrow_dtype"):
        chunks = sys.modules["pyarrow"].table({"": native})[0]
        return _plain_arrow(chunks).alias(column.name)
    return column


def require_column(present: Sequence[Hashable], role: str, name: Hashable) -> None:
    if name not in present:
        raise ValueError(f"{role}={name!r} is not a column. The columns are {present}.")


def get_column(
    table: nw.DataFrame[Any], role: str, name: Hashable, rows: np.ndarray | None = None
) -> Column:
    """Return the column that a parameter names, or some of its rows. None may be missing."""
    require_column(table.columns, role, name)
    column = plain_column(table, name)
    if len(column) == 0:  # Its type may be no type at all.
        return nw.new_series(column.name, np.empty(0), backend=column.implementation)  # type: ignore[arg-type]
    if rows is not None:
        column = column[rows]
    if column.dtype.is_float():
        refuse_not_finite(column.to_numpy(), role, name)
    refuse_missing(int(column.null_count()), role, name)
    return column


def refuse_missing(count: int, role: str, name: Hashable) -> None:
    if count:
        raise ValueError(
            f"{count:,} row(s) have a missing {role} in column {name!r}. Drop or fill them first."
        )


def refuse_not_finite(numbers: np.ndarray, role: str, name: Hashable) -> None:
    refuse_missing(int(np.count_nonzero(np.isnan(numbers))), role, name)
    if count := np.count_nonzero(np.isinf(numbers)):
        raise ValueError(
            f"{count:,} row(s) have an infinite {role} in column {name!r}. Drop or replace them "
            "first."
        )


def number_values(values: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values as they come, and each value's place among them."""
    places: dict[Any, int] = {}
    codes = np.array([places.setdefault(value, len(places)) for value in values], np.intp)
    return np.fromiter(places, object, len(places)), codes


def refuse_lists(cells: list[Any], name: Hashable) -> None:
    if any(
        issubclass(kind, list | tuple | set | dict | np.ndarray) for kind in set(map(type, cells))
    ):
        raise TypeError(
            f"The column {name!r} holds lists, where each row must have one value. Give each entry "
            f"a row of its own, as with table.explode({name!r})."
        )


def distinct_values(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Return the values that occur in a column, in any order, and each row's position in them."""
    native = column.to_native()
    if len(column) and (column.dtype.is_nested() or column.dtype == nw.Object):
        refuse_lists(column.to_list(), column.name)
    if column.implementation.is_pandas():
        codes, index = native.factorize()
        return np.asarray(index), codes
    if len(column) == 0 or column.dtype in (nw.Object, nw.Unknown, nw.Decimal):  # Such as UUIDs.
        return number_values(column.to_list())
    if column.implementation.is_pyarrow():
        encoded = native.dictionary_encode().combine_chunks()
        return encoded.dictionary.to_numpy(zero_copy_only=False), encoded.indices.to_numpy()
    # Unordered, and on a whole column, polars needs twice the column's memory for these two steps.
    values = column.unique(maintain_order=True)
    listed, step = values.to_list(), _SLICE_ROWS + 4 * len(values)
    places = range(len(values))
    parts = (column[start : start + step] for start in range(0, len(column), step))
    codes = [part.replace_strict(listed, places, return_dtype=nw.Int32) for part in parts]
    distinct = values.to_numpy() if values.dtype.is_numeric() else np.array(listed, dtype=object)
    return distinct, np.concatenate([part.to_numpy() for part in codes])


def refuse_blank(values: np.ndarray, codes: np.ndarray, role: str, name: Hashable) -> None:
    """Raise an error if some distinct values are blank text, which stands for a missing cell."""
    if values.dtype != object:
        return
    blank = [code for code, text in enumerate(values) if isinstance(text, str) and not text.strip()]
    refuse_missing(int(np.isin(codes, blank).sum()) if blank else 0, role, name)


def distinct_cells(table: Table, role: str, name: Hashable) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct cells of a column that has no missing one, and each row's place."""
    if not (is_in_memory(table) and len(table) < _FEW_ROWS):
        values, codes = distinct_values(get_column(as_table(table), role, name))
        refuse_blank(values, codes, role, name)
        return values, codes
    column = table[name]
    cells = column.to_pylist() if is_pyarrow_table(table) else column.to_list()
    refuse_lists(cells, name)
    refuse_missing(sum(map(is_missing, cells)), role, name)
    values, codes = number_values(cells)
    are_numbers = bool(cells) and type(cells[0]) in (int, float)
    return values.astype(np.asarray(column).dtype) if are_numbers else values, codes


def distinct_rows(table: nw.DataFrame[Any], times: np.ndarray) -> np.ndarray:
    """Return the rows that are no copy of an earlier one. ``times`` is one of the columns."""
    keys = np.unique(times, return_inverse=True)[1]
    for name in table.columns:
        tied = np.flatnonzero(np.bincount(keys)[keys] > 1)
        with contextlib.suppress(TypeError, NotImplementedError):  # Lists cannot be compared.
            if len(tied) and not (column := plain_column(table, name)[tied]).dtype.is_nested():
                is_filled = ~column.is_null().to_numpy()
                codes = np.zeros(len(keys), np.int64)
                codes[tied[is_filled]] = 1 + distinct_values(column.drop_nulls())[1]
                keys = np.unique(keys << 32 | codes, return_inverse=True)[1]
    return np.unique(keys, return_index=True)[1]


def text_form(column: object) -> TextForm:
    """Return how a polars or Arrow column stores its text, unless it does so plainly."""
    column = nw.from_native(column, allow_series=True, pass_through=True)
    if not isinstance(column, nw.Series):
        return None
    if column.implementation.is_pyarrow():
        kind = column.to_native().type
        return "large_string" if getattr(kind, "value_type", kind) == "large_string" else None
    if column.implementation.is_polars() and isinstance(column.dtype, nw.Enum):
        return list(column.dtype.categories)
    is_categorical = column.implementation.is_polars() and column.dtype == nw.Categorical
    return "categorical" if is_categorical else None


def collect(table: Table, needed: Mapping[str, Hashable] | None = None, *others: Hashable) -> Table:
    """Return a lazy table in memory, and anything else as it is.

    With ``needed``, which maps roles to names, it has only those columns and any of the ``others``.
    """
    if table is None or isinstance(table, PLAIN) or is_pandas_series(table) or is_in_memory(table):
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
    arrow = sys.modules["pyarrow"]
    encoded = texts.combine_chunks().dictionary_encode()
    distinct = [UUID(text).bytes for text in encoded.dictionary.to_pylist()]
    return arrow.array(distinct, arrow.uuid()).take(encoded.indices)


def collect_in_order(table: Table, names: Sequence[Hashable]) -> Table:
    """Return a table whose rows an answer will follow, so that they need a fixed order."""
    if (result := collect(table, {}, *names)) is table:
        return table
    first = as_table(result)
    # No engine says whether a query's order is fixed. A few rows could keep theirs by chance.
    for _ in range(1 if len(first) > 20 else 10):
        again = as_table(collect(table, {}, *names))
        if any(first[name].to_list() != again[name].to_list() for name in first.columns):
            raise ValueError(
                "The lazy table gives its rows in another order each time, so the scores could "
                "not be matched to them. Collect it first, or sort it."
            )
    return result
