"""Read times and durations as numbers: seconds for dates, and the column's own unit otherwise."""

import contextlib
import datetime
import re
from dataclasses import dataclass

import narwhals.stable.v2 as nw
import numpy as np

from .._validation.parameters import POSITIVE, check
from .columns import Column, distinct_values, read_numbers, refuse_blank, refuse_missing
from .dates import EPOCH, read_dates

Duration = str | float | datetime.timedelta | np.timedelta64

_CALENDAR = (-62_135_596_800, 253_402_300_799)  # The years 1 to 9999, in seconds.
KINDS = ("number", "date", "naive", "aware")
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_UNITS = {spelling: _SECONDS[name] for name in _SECONDS for spelling in (name, f"{name}s", name[0])}
# "m" is a minute in some libraries and a month in others.
_UNITS["min"] = _UNITS.pop("m")


@dataclass(frozen=True)
class Clock:
    """How a column writes its times."""

    kind: str = "number"  # One of KINDS. The last two are datetimes without a zone, and with one.
    day_first: bool | None = None  # Of dates in text, once some row has shown it.

    @property
    def is_dated(self) -> bool:
        """Whether the times are dates, and so are kept in seconds."""
        return self.kind != "number"

    def written(self, time: float) -> datetime.date | float:
        """Return a time as a value that can be compared with the column."""
        if not self.is_dated:
            return time
        moment = EPOCH + datetime.timedelta(seconds=float(np.clip(time, *_CALENDAR)))
        if self.kind == "date":
            return moment.date()
        return moment.replace(tzinfo=datetime.UTC) if self.kind == "aware" else moment

    def written_duration(self, duration: float) -> datetime.timedelta | float:
        """Return a duration as a value that can be added to the column."""
        if not self.is_dated:
            return duration
        return datetime.timedelta(seconds=min(duration, datetime.timedelta.max.days * 86_400))


def _as_numbers(values: np.ndarray) -> np.ndarray | None:
    """Return objects or texts as numbers, unless they are dates, such as "20110201"."""
    with contextlib.suppress(ValueError, TypeError):
        if all(len(text) in (8, 14) and text[:2] in ("19", "20") for text in values):
            for day in {text[:8] for text in values}:
                datetime.date.fromisoformat(day)
            return None
    with contextlib.suppress(ValueError, TypeError):
        return values.astype(np.float64)
    return None


def read_times(column: Column, day_first: bool | None = None) -> tuple[np.ndarray, Clock]:
    """Return a column as float64: in seconds if it holds dates. ``day_first`` is what is known."""
    if len(column) == 0 or column.dtype.is_numeric():
        return read_numbers(column, "time"), Clock()
    if (dtype := column.dtype) in (nw.Date, nw.Datetime):
        moments = column.cast(nw.Datetime("ms")) if dtype == nw.Date else column
        kind = "aware" if getattr(dtype, "time_zone", None) else "naive"
        seconds = moments.dt.timestamp("us").to_numpy() / 1e6
        return seconds, Clock("date" if dtype == nw.Date else kind, day_first)
    values, codes = distinct_values(column)
    if values.dtype.kind in "iufO" and (numbers := _as_numbers(values)) is not None:
        refuse_missing(int(np.count_nonzero(~np.isfinite(numbers)[codes])), "time", column.name)
        return numbers[codes], Clock()
    texts = [str(value).strip() for value in values]
    if not all(texts):
        refuse_blank(values, codes, "time", column.name)
    seconds, has_zone, day_first = read_dates(texts, day_first)
    kind = "date" if type(values[0]) is datetime.date else "aware" if has_zone else "naive"
    return seconds[codes], Clock(kind, day_first)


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
