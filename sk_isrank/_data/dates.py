"""Read dates that are written as text. All of a column's have one order of day and month."""

import datetime
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from dateutil import parser

EPOCH = datetime.datetime(1970, 1, 1)
_UTC_EPOCH = EPOCH.replace(tzinfo=datetime.UTC)
# The parser takes what a text lacks from this date, whose year then gives the text away.
_BLANK = datetime.datetime(4, 1, 1)
# The parser is slow, so it sees each hour once, and the minutes and seconds are added to that.
_PAST_THE_HOUR = re.compile(r"((?:^|[ T])\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?![\d:,])")
_NUMERIC_DATE = re.compile(r"\d+([./-])\d+\1\d+")
# A year of two digits may be that of a planned release. Further ahead, it is of the last century.
_YEARS_AHEAD = 5
_ADVICE = "Convert the column to datetimes first, giving its format."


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


def _seconds(moment: datetime.datetime) -> float:
    return (moment - (_UTC_EPOCH if moment.tzinfo else EPOCH)).total_seconds()


def _iso_seconds(text: str) -> float:
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        return np.nan
    # Any character may part a date from its time, so a long number would pass for both.
    return np.nan if len(text) > 8 and text.isdigit() else _seconds(moment)


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"{name} names several zones, so write it as an offset")
    return offset


def _parse(text: str, day_first: bool) -> datetime.datetime:
    # The parser would read GMT+1 as POSIX does, an hour behind.
    text = re.sub("(GMT|UTC)(?=[+-])", "", text)
    moment: datetime.datetime = parser.parse(
        text, default=_BLANK, dayfirst=day_first, tzinfos=_zone
    )
    if moment.year == _BLANK.year:
        raise ValueError("it has no year")
    if moment.year > datetime.date.today().year + _YEARS_AHEAD and str(moment.year) not in text:
        return moment.replace(year=moment.year - 100)
    return moment


def _read(text: str, original: str) -> _Reading:
    numbers = re.findall(r"\d+", date[0] if (date := _NUMERIC_DATE.search(text)) else text)
    try:
        moment = _parse(text, False)
        _seconds(moment)  # An offset of more than a day fails only here.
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
        return bool(np.isfinite(_iso_seconds(text)) or _read(text, text))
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
    others, hours, originals = np.flatnonzero(np.isnan(seconds)), [], {}
    for row in others.tolist():
        hour, seconds[row] = texts[row], 0
        if match := _PAST_THE_HOUR.search(hour):
            hour = f"{hour[: match.end(1)]}:00{hour[match.end() :]}"
            seconds[row] = 60 * int(match[2]) + float(match[3] or 0)
        hours.append(hour)
        originals[hour] = texts[row]
    readings = {hour: _read(hour, original) for hour, original in originals.items()}
    day_first = _find_order(readings, originals, day_first)
    moments = {hour: r.day_first if day_first else r.month_first for hour, r in readings.items()}
    starts = {hour: _seconds(moment) for hour, moment in moments.items()}
    seconds[others] += [starts[hour] for hour in hours]

    latest = int(seconds.argmax())
    if latest in others:
        moment = moments[hours[np.searchsorted(others, latest)]]
    else:
        moment = datetime.datetime.fromisoformat(texts[latest])
    return Dates(seconds, moment.tzinfo, day_first)
