"""Read times and durations as numbers: seconds for dates, and the column's own unit otherwise.

All of a column's dates in text have one order of day and month.
"""

import contextlib
import datetime
import re
import time as system_time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from dateutil import parser

from .amounts import read_numbers
from .checks import POSITIVE, check
from .columns import Column, distinct_values, refuse_blank, refuse_not_finite

EPOCH = datetime.datetime(1970, 1, 1)
_UTC_EPOCH = EPOCH.replace(tzinfo=datetime.UTC)
# The parser takes what a text lacks from this date, whose year then gives the text away.
_BLANK = datetime.datetime(4, 1, 1)
# The parser is slow, so it sees each hour once, and the minutes and seconds are added to that.
_PAST_THE_HOUR = re.compile(r"((?:^|[ T])\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?![\d:,])")
_NUMERIC_DATE = re.compile(r"\d+([./-])\d+\1\d+")

# An offset after a time of day, with the name of its zone on either side.
_NAMED_OFFSET = re.compile(
    r"(:\d\d(?:[.,]\d+)?(?: ?[AP]M)?|\d ?[AP]M) *[A-Z]{0,5} ?([+-]\d\d?(?::?\d\d)?)"
    r"(?: *(?:[A-Z]{2,5}|\(.*\)|\[.*\])| [+-]\d+)?(?=$| \d{4}$)",
    re.IGNORECASE,
)
# A year of two digits may be that of a planned release. Further ahead, it is of the last century.
_YEARS_AHEAD = 5
_ADVICE = "Convert the column to datetimes first, giving its format."

Duration = str | float | datetime.timedelta | np.timedelta64

_CALENDAR = (-62_135_596_800, 253_402_300_799)  # The years 1 to 9999, in seconds.
CLOCK_KINDS = ("number", "date", "naive", "aware")
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_UNITS = {spelling: _SECONDS[name] for name in _SECONDS for spelling in (name, f"{name}s", name[0])}
# "m" is a minute in some libraries and a month in others.
_UNITS["min"] = _UNITS.pop("m")
# The lengths of a month, a day, a minute and a second that are written in digits, year first.
_DIGITS = (6, 8, 12, 14)

# Numbers are Unix times if they stand for the years 1980 to 2100 in one of these parts of a second.
_UNIX_UNITS = np.array([1, 10**3, 10**6, 10**9])
_UNIX_EDGES = np.outer(_UNIX_UNITS, [3.15e8, 4.11e9]).ravel()
UNIX_UNITS = (0, *_UNIX_UNITS.tolist())
_UNIX_SHARE = 0.95
# A time without a zone may be a local one, which is up to this far ahead of UTC.
_FURTHEST_ZONE = 14 * _SECONDS["hour"]
# No night or long weekend is a pause.
_SHORTEST_PAUSE = 8 * _SECONDS["day"]


class Dates(NamedTuple):
    """Some texts' times, and how they were written."""

    seconds: np.ndarray  # since 1970; a time without a zone is in UTC
    zone: datetime.tzinfo | None  # of the latest
    day_first: bool | None  # None if no text could be read in another order


class _Reading(NamedTuple):
    month_first: datetime.datetime
    day_first: datetime.datetime
    needs_day_first: bool | None  # None if the text says nothing about the order
    numbers: list[str]


def _since_epoch(moment: datetime.datetime) -> float:
    return (moment - (_UTC_EPOCH if moment.tzinfo else EPOCH)).total_seconds()


def _iso_seconds(text: str) -> float:
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        return np.nan
    # Any character may part a date from its time, so a long number would pass for both.
    return np.nan if len(text) > 8 and text.isdigit() else _since_epoch(moment)


def _offset_of(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"{name} names several zones, so write it as an offset")
    return offset


def _parse(text: str, day_first: bool) -> datetime.datetime:
    # The parser would read GMT+1 or CET+1 as POSIX does, an hour behind.
    text = _NAMED_OFFSET.sub(r"\1 \2", text)
    moment = parser.parse(text, default=_BLANK, dayfirst=day_first, tzinfos=_offset_of)
    if moment.year == _BLANK.year:
        raise ValueError("it has no year")
    if moment.year > datetime.date.today().year + _YEARS_AHEAD and str(moment.year) not in text:
        return moment.replace(year=moment.year - 100)
    return moment


def _read_text(text: str, original: str) -> _Reading:
    numbers = re.findall(r"\d+", date[0] if (date := _NUMERIC_DATE.search(text)) else text)
    try:
        moment = _parse(text, False)
        _since_epoch(moment)  # An offset of more than a day fails only here.
        if len(numbers[0]) > 2:  # Nobody writes the year, then the day, then the month.
            return _Reading(moment, moment, None, numbers)
        other = _parse(text, True)
    except (ValueError, ArithmeticError, IndexError) as error:
        raise ValueError(f"The time {original!r} cannot be read ({error}). {_ADVICE}") from None
    orders = {(moment.day, moment.month): True, (moment.month, moment.day): False}
    leading = tuple(map(int, numbers[:2]))
    return _Reading(moment, other, orders.get(leading) if moment.day > 12 else None, numbers)  # type: ignore[arg-type]


def is_date(text: str) -> bool:
    """Say whether a text can be read as a date, in either order of day and month."""
    try:
        return bool(np.isfinite(_iso_seconds(text)) or _read_text(text, text))
    except ValueError:
        return False


def _find_order(
    readings: dict[str, _Reading], originals: dict[str, str], known: bool | None
) -> bool | None:
    """Return whether the day comes first: as the texts show, or else as earlier ones did."""
    shown = {r.needs_day_first: originals[text] for text, r in readings.items()}
    if True in shown and False in shown:
        raise ValueError(
            f"The times mix two orders of day and month: {shown[True]!r} and {shown[False]!r}. "
            "Convert each part to datetimes first, giving its format."
        )
    if True in shown and not known:
        # A log has more days than years, and 15/04/27 may be either day of two years.
        short = [r.numbers for r in readings.values() if r.needs_day_first and r.numbers[2:]]
        if len({n[0] for n in short}) < len({n[2] for n in short if len(n[2]) == 2}):
            raise ValueError(
                f"The time {shown[True]!r} is ambiguous: its year may be first. {_ADVICE}"
            )
    if True in shown or False in shown:
        return True in shown
    open_texts = [text for text, r in readings.items() if r.month_first != r.day_first]
    if open_texts and known is None:
        raise ValueError(
            f"The time {originals[open_texts[0]]!r} is ambiguous: every row can be read with the "
            f"day first, and also with the month first. {_ADVICE}"
        )
    return known


def read_dates(texts: Sequence[str], day_first: bool | None = None) -> Dates:
    """Read one or more distinct texts. ``day_first`` settles an order that they leave open."""
    seconds = np.fromiter(map(_iso_seconds, texts), np.float64, len(texts))
    others = np.flatnonzero(np.isnan(seconds))
    hours = []
    originals = {}
    for row in others.tolist():
        hour, seconds[row] = texts[row], 0
        if match := _PAST_THE_HOUR.search(hour):
            hour = f"{hour[: match.end(1)]}:00{hour[match.end() :]}"
            seconds[row] = 60 * int(match[2]) + float(match[3] or 0)
        hours.append(hour)
        originals[hour] = texts[row]
    readings = {hour: _read_text(hour, original) for hour, original in originals.items()}
    day_first = _find_order(readings, originals, day_first)
    moments = {hour: r.day_first if day_first else r.month_first for hour, r in readings.items()}
    starts = {hour: _since_epoch(moment) for hour, moment in moments.items()}
    seconds[others] += [starts[hour] for hour in hours]

    latest = int(seconds.argmax())
    if latest in others:
        moment = moments[hours[np.searchsorted(others, latest)]]
    else:
        moment = datetime.datetime.fromisoformat(texts[latest])
    return Dates(seconds, moment.tzinfo, day_first)


@dataclass(frozen=True)
class Clock:
    """How a column writes its times."""

    # One of CLOCK_KINDS. The last two are datetimes without a zone, and with one.
    kind: str = "number"
    day_first: bool | None = None  # Of dates in text, once some row has shown it.
    zone: str | None = None  # Its name, unless there is none or it is UTC.
    unix_unit: int = 0  # What a second counts for in Unix times, and 0 for any others.

    @property
    def is_dated(self) -> bool:
        return self.kind != "number"

    @property
    def second(self) -> int:
        """The length of a second among the times, or 0 if they are plain numbers."""
        return 1 if self.is_dated else self.unix_unit

    @property
    def shortest_pause(self) -> float:
        return _SHORTEST_PAUSE * self.second

    def now(self) -> float:
        """Return the latest time that an event can have so far. Plain numbers have no limit."""
        lead = _FURTHEST_ZONE if self.kind in ("date", "naive") else 0
        return (system_time.time() + lead) * self.second or np.inf

    def followed_by(self, new: "Clock") -> "Clock":
        """Return the clock after an update, whose times must be comparable with the known ones."""
        if new.is_dated != self.is_dated:
            given, known = (("numbers", "dates")[clock.is_dated] for clock in (new, self))
            raise ValueError(f"The new times are {given}, and the known ones {known}.")
        if (new.kind == "aware") != (self.kind == "aware") and (zone := self.zone or new.zone):
            zoned, other = ("known", "new") if self.zone else ("new", "known")
            raise ValueError(
                f"The {zoned} times have a time zone ({zone}), and the {other} ones have none, so "
                "one event could count twice. Write the new times as the known ones were."
            )
        return replace(new, zone=self.zone or new.zone)

    def written(self, time: float) -> datetime.date | float:
        if not self.is_dated:
            return time
        moment = EPOCH + datetime.timedelta(seconds=float(np.clip(time, *_CALENDAR)))
        if self.kind == "date":
            return moment.date()
        return moment.replace(tzinfo=datetime.UTC) if self.kind == "aware" else moment

    def written_duration(self, duration: float) -> datetime.timedelta | float:
        if not self.is_dated:
            return duration
        return datetime.timedelta(seconds=min(duration, datetime.timedelta.max.days * 86_400))


def _zone_name(zone: datetime.tzinfo | None) -> str | None:
    seasons = (datetime.datetime(2020, month, 1, tzinfo=datetime.UTC) for month in (1, 7))
    is_utc = zone is None or not any(moment.astimezone(zone).utcoffset() for moment in seasons)
    return None if is_utc else str(zone)


def digits_as_seconds(numbers: np.ndarray) -> np.ndarray | None:
    """Return the times of numbers such as 20110201, or None unless every one is such a date."""
    length = len(f"{numbers.min():.0f}")
    years = np.array([numbers.min(), numbers.max()]) / 10.0 ** (min(length, 99) - 4)
    if length not in _DIGITS or years[0] < 1900 or years[1] >= 2100 or (numbers % 1).any():
        return None
    stamps = numbers.astype(np.int64) * 10 ** (14 - length) + 10**6 * (length == 6)
    days, codes = np.unique(stamps // 10**6, return_inverse=True)
    hours, minutes, seconds = (stamps // 10**place % 100 for place in (4, 2, 0))
    with contextlib.suppress(ValueError):
        starts = [(datetime.datetime.fromisoformat(str(day)) - EPOCH).days for day in days]
        if hours.max() < 24 and minutes.max() < 60 and seconds.max() < 60:
            return ((np.array(starts)[codes] * 24 + hours) * 60 + minutes) * 60.0 + seconds
    return None


def in_one_unit(numbers: np.ndarray, known: Clock | None) -> tuple[np.ndarray, int]:
    """Return numbers with any Unix times in the known unit, or else in their commonest one."""
    unit = known.unix_unit if known else None
    if unit == 0:
        return numbers, 0
    # An odd place lies within a unit's years.
    low, high = _UNIX_EDGES.searchsorted([numbers.min(), numbers.max()])
    if low == high and low % 2 and unit in (None, _UNIX_UNITS[low // 2]):
        return numbers, int(_UNIX_UNITS[low // 2])

    places = _UNIX_EDGES.searchsorted(numbers)
    if unit is None:
        counts = np.bincount(places, numbers > 0, len(_UNIX_EDGES) + 1)[1::2]
        # A counter passes through those years too, with many numbers before or between them.
        if counts.sum() <= _UNIX_SHARE * np.count_nonzero(numbers > 0):
            return numbers, 0
        unit = int(_UNIX_UNITS[counts.argmax()])
    theirs = np.where(places % 2, _UNIX_UNITS.take(places // 2, mode="clip"), unit)
    return numbers * np.maximum(unit // theirs, 1) / np.maximum(theirs // unit, 1), unit


def _read(
    column: Column, known: Clock | None
) -> tuple[np.ndarray, str, bool | None, datetime.tzinfo | None]:
    """Return a column's times, their kind, whether the day comes first, and their zone."""
    dtype, day_first, numbers = column.dtype, known.day_first if known else None, None
    if len(column) == 0:
        return np.empty(0), "number", None, None
    if dtype in (nw.Date, nw.Datetime):
        moments = column.cast(nw.Datetime("ms")) if dtype == nw.Date else column
        zone = column[:1].to_list()[0].tzinfo if getattr(dtype, "time_zone", None) else None
        kind = "date" if dtype == nw.Date else "aware" if zone else "naive"
        micros = moments.to_numpy().astype("datetime64[us]").view(np.int64)  # In UTC.
        return micros / 1e6, kind, day_first, zone
    if dtype.is_numeric():
        numbers = read_numbers(column, "time")
    else:
        values, codes = distinct_values(column)
        with contextlib.suppress(ValueError, TypeError):
            numbers = values.astype(np.float64)[codes] if values.dtype.kind in "iufO" else None
    if numbers is not None:
        refuse_not_finite(numbers, "time", column.name)
        if (known and not known.is_dated) or (dated := digits_as_seconds(numbers)) is None:
            return numbers, "number", None, None
        return dated, "naive", day_first, None
    texts = [str(value).strip() for value in values]
    if not all(texts):
        refuse_blank(values, codes, "time", column.name)
    seconds, zone, day_first = read_dates(texts, day_first)
    kind = "date" if type(values[0]) is datetime.date else "aware" if zone else "naive"
    return seconds[codes], kind, day_first, zone


def read_times(column: Column, known: Clock | None = None) -> tuple[np.ndarray, Clock]:
    """Return a column as float64, in seconds if it holds dates. ``known`` settles what is open."""
    times, kind, day_first, zone = _read(column, known)
    unix_unit = 0
    if kind == "number" and len(times):
        times, unix_unit = in_one_unit(times, known)
    return times, Clock(kind, day_first, _zone_name(zone), unix_unit)


def read_cuts(cuts: Sequence[Any], column: Column) -> np.ndarray:
    """Return some times in the unit of a column. One without a zone is in the column's."""
    times, kind, day_first, zone = _read(column, None)
    clock = Clock(kind, unix_unit=in_one_unit(times, None)[1] if kind == "number" else 0)
    are_numbers = [isinstance(cut, Real) for cut in cuts]
    if clock.second and not any(are_numbers):
        texts = [str(cut).strip() for cut in cuts]
        day_first = read_dates(texts, day_first).day_first
        seconds = np.array([_local(read_dates([text], day_first), zone) for text in texts])
        return seconds * clock.second

    if all(are_numbers):
        numbers = np.array(cuts, float)
        if clock.second and (dated := digits_as_seconds(numbers)) is not None:
            seconds = np.array([_local(Dates(each[None], None, None), zone) for each in dated])
            return seconds * clock.second
        if not clock.is_dated:
            return in_one_unit(numbers, clock)[0]
    raise ValueError(f"cuts must be {'dates' if clock.is_dated else 'numbers'}, like the times.")


def _local(date: Dates, zone: datetime.tzinfo | None) -> float:
    """Return the time of one date, which is in a given zone unless it has its own."""
    written = time = float(date.seconds[0])
    # The offset depends on the time that is sought, so a first guess is corrected once.
    for _ in range(2 if zone and not date.zone else 0):
        offset = datetime.datetime.fromtimestamp(time, zone).utcoffset()
        time = written - (offset.total_seconds() if offset else 0)
    return time


def read_duration(name: str, value: Duration, clock: Clock) -> float:
    """Return a duration in the unit of :func:`read_times`."""
    seconds = None
    if isinstance(value, datetime.timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] not in "YM":
        seconds = value / np.timedelta64(1, "s")
    elif isinstance(value, str):
        match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*", value.lower())
        seconds = float(match[1]) * _UNITS[match[2]] if match and match[2] in _UNITS else None
    if clock.is_dated and seconds is None:
        raise ValueError(
            f"The times are dates, so {name} needs a unit from seconds to weeks: a timedelta, or "
            f"text such as '15 days'; got {value!r}."
        )
    if not clock.second and seconds is not None:
        raise ValueError(
            f"The times are plain numbers, so {name} must be a number in the same unit; got "
            f"{value!r}."
        )
    return check(name, value if seconds is None else seconds * clock.second, POSITIVE)


def read_moments(given: Any, clock: Clock) -> np.ndarray:
    """Return the times in ``now`` in the unit of a clock. Unix times may be given as dates."""
    values = given.to_list() if hasattr(given, "to_list") else list(given)
    if not values:
        return np.empty(0)
    # A single request has no time to spare for reading text.
    time = values[0]
    is_one_datetime = len(values) == 1 and isinstance(time, datetime.datetime) and time == time
    if is_one_datetime and clock.kind == ("aware" if time.tzinfo else "naive"):
        return np.array([_since_epoch(time)])
    if all(isinstance(value, Real) for value in values):
        numbers = np.array(values, float)
        if not np.isfinite(numbers).all():
            raise ValueError("now must be finite, and none of its times may be missing.")
        if not clock.is_dated:
            return in_one_unit(numbers, clock)[0]
        if (dated := digits_as_seconds(numbers)) is not None:
            return dated
    elif clock.second:
        seconds, zone, _ = read_dates([str(value).strip() for value in values], clock.day_first)
        if clock.is_dated:
            clock.followed_by(Clock("aware" if zone else "naive", zone=_zone_name(zone)))
        return seconds * clock.second
    kind = "date or datetime" if clock.is_dated else "number"
    raise ValueError(f"now must be a {kind}, like the model's times; got {values[0]!r}.")
