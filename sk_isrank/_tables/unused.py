"""Notice a column of dates that a fit was not told about."""

import re
from collections.abc import Hashable

import narwhals.stable.v2 as nw

from .._validation.warn import warn
from .columns import Table, plain_column
from .dates import is_date
from .log import Columns

_SAMPLED_ROWS = 20
# Only its name tells a number of seconds since 1970, or 20240104, from an id or a duration.
_TIME_NAME, _LEAST_TIME = re.compile(r"time|date|day|^ts$|_(at|ts)$", re.IGNORECASE), 19_000_101


def _holds_dates(name: Hashable, column: nw.Series) -> bool:
    values = column.head(_SAMPLED_ROWS).drop_nulls().to_list()
    if column.dtype.is_numeric():
        return bool(values and _TIME_NAME.search(str(name)) and min(values) >= _LEAST_TIME)
    return bool(values) and all(
        hasattr(value, "year")
        or (isinstance(value, str) and not value.isdigit() and is_date(value))
        for value in values
    )


def warn_of_unused_dates(events: Table, columns: Columns) -> None:
    """Warn if no time is named although the table seems to have one."""
    if columns.time is not None:
        return
    table, used = nw.from_native(events), vars(columns).values()
    unused = {name: kind for name, kind in table.collect_schema().items() if name not in used}
    if isinstance(table, nw.LazyFrame):  # Only the columns in use may be computed.
        dated = [name for name, kind in unused.items() if kind in (nw.Date, nw.Datetime)]
    else:
        dated = [name for name in unused if _holds_dates(name, plain_column(table, name))]
    if dated:
        warn(
            f"The column {dated[0]!r} holds dates, but the model does not use it. Pass "
            f"time={dated[0]!r}, and it will learn the trend, the order and repeats, which usually "
            "ranks far better. To do without, leave the column out of the table."
        )
