"""Answer with a table of the user's own library.

Each library is called directly: through narwhals, a table would take far longer than its list.
"""

from collections.abc import Hashable, Sequence
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from .columns import Table, TextForm

NamedColumns = list[tuple[Hashable, np.ndarray]]

Forms = dict[Hashable, TextForm]


def _is_text(values: np.ndarray) -> bool:
    return values.dtype == object and all(isinstance(first, str) for first in values[:1])


def _pandas_column(pandas: Any, values: np.ndarray, is_null: Any, form: TextForm) -> Any:
    if len(values) == 0 and _is_text(values):
        return pandas.Series(values, dtype=str)
    if is_null is None:
        return values
    # In pandas' plain integers, a null would turn every id into a float.
    column = pandas.Series(values)
    return (column if values.dtype == object else column.convert_dtypes()).mask(is_null)


def _polars_column(polars: Any, values: np.ndarray, is_null: Any, form: TextForm) -> Any:
    dtype = polars.String if _is_text(values) else None
    if dtype and form == "categorical":
        dtype = polars.Categorical
    elif dtype and isinstance(form, list) and set(form).issuperset(values):
        dtype = polars.Enum(form)
    if values.dtype == object:
        listed = values if is_null is None else np.where(is_null, np.array(None), values)
        return polars.Series(values=listed.tolist(), dtype=dtype)
    column = polars.Series(values=values)
    return column if is_null is None else column.scatter(np.flatnonzero(is_null), None)


def _arrow_column(arrow: Any, values: np.ndarray, is_null: Any, form: TextForm) -> Any:
    if values.dtype == object and len(values) and isinstance(values[0], UUID):
        return arrow.array([value.bytes for value in values], arrow.uuid(), mask=is_null)
    text = arrow.large_string() if form == "large_string" else arrow.string()
    return arrow.array(values, text if _is_text(values) else None, mask=is_null)


_COLUMNS = {"pandas": _pandas_column, "polars": _polars_column, "pyarrow": _arrow_column}

_import = cache(import_module)


@lru_cache(maxsize=32)
def _pandas_labels(names: tuple[Hashable, ...]) -> Any:
    return import_module("pandas").Index(names, tupleize_cols=False)


def make_table(columns: NamedColumns, backend: str, forms: Forms | None = None) -> Table:
    """Return a table that owns the arrays, with some text in the given forms. Masked means null."""
    names = tuple([name for name, _ in columns])
    if len(set(names)) < len(names):
        raise ValueError(f"The result would have the columns {list(names)}. Rename the id columns.")
    library, convert = _import(backend), _COLUMNS[backend]
    made = []
    for name, values in columns:
        is_null = np.ma.getmaskarray(values) if isinstance(values, np.ma.MaskedArray) else None
        form = forms.get(name) if forms else None
        made.append(convert(library, np.asarray(values), is_null, form))
    if backend != "pandas":
        named = dict(zip(map(str, names), made, strict=True))
        return library.DataFrame(named) if backend == "polars" else library.table(named)
    # pandas takes as long to make the labels as to make the rest of a small table.
    table = library.DataFrame(dict(enumerate(made)), copy=False)
    table.columns = _pandas_labels(names).view()
    return table


def list_columns(
    known: np.ndarray, name: Hashable, positions: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, NamedColumns]:
    """Flatten padded lists; return each row's list, and the id, rank and score columns."""
    is_listed = positions >= 0
    lists, places = is_listed.nonzero()
    listed = known.take(positions[is_listed])
    return lists, [(name, listed), ("rank", places + 1), ("score", scores[is_listed])]


def table_of_rows(rows: Sequence[NamedTuple], backend: str) -> Table:
    fields = zip(*rows, strict=True)
    arrays = (np.array(values, object if isinstance(values[0], str) else None) for values in fields)
    return make_table(list(zip(rows[0]._fields, arrays, strict=True)), backend)
