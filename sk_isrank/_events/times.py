"""Read times and durations as numbers: seconds for dates, and the column's own unit otherwise."""

import datetime
import re
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._validation.parameters import POSITIVE, check
from .columns import distinct_values, refuse_missing

Duration = str | float | datetime.timedelta | np.timedelta64

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_UNITS = {spelling: _SECONDS[name] for name in _SECONDS for spelling in (name, f"{name}s", name[0])}
# "m" is a minute in some libraries and a month in others.
_UNITS["min"] = _UNITS.pop("m")


def moment_seconds(value: object) -> float:
    """Return a date, a datetime or ISO text as seconds since 1970. Without a zone it is UTC."""
    try:
        moment = datetime.datetime.fromisoformat(str(value).strip())
    except ValueError:
        raise ValueError(
            f"The time {value!r} is not ISO 8601 text such as '2011-02-01 09:30', so it is "
            "ambiguous or no time at all. Convert the column to datetimes first, giving its format."
        ) from None
    return (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH).total_seconds()


def read_times(column: nw.Series[Any]) -> tuple[np.ndarray, bool]:
    """Return a column as float64, and whether it held dates and so is now in seconds."""
    if column.dtype.is_numeric():
        return column.cast(nw.Float64).to_numpy(), False
    if column.dtype == nw.Date:
        column = column.cast(nw.Datetime("ms"))
    if column.dtype == nw.Datetime:
        return column.dt.timestamp("us").to_numpy() / 1e6, True
    texts, codes = distinct_values(column)
    seconds = np.array([moment_seconds(t) if str(t).strip() else np.nan for t in texts])[codes]
    refuse_missing(int(np.isnan(seconds).sum()), "time", column.name)
    return seconds, True


def read_duration(name: str, value: Duration, is_dated: bool) -> float:
    """Return a duration in the unit of :func:`read_times`."""
    seconds = None
    if isinstance(value, datetime.timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] not in "YM":
        seconds = value / np.timedelta64(1, "s")
    elif isinstance(value, str):
        match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*", value.lower())
        seconds = float(match[1]) * _UNITS[match[2]] if match and match[2] in _UNITS else None
    if is_dated and seconds is None:
        raise ValueError(
            f"The times are dates, so {name} needs a unit from seconds to weeks: a timedelta, or "
            f"text such as '15 days'; got {value!r}."
        )
    if not is_dated and seconds is not None:
        raise ValueError(
            f"The times are plain numbers, so {name} must be a number in the same unit; got "
            f"{value!r}."
        )
    return check(name, value if seconds is None else seconds, POSITIVE)
