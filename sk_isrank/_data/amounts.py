"""Read numbers as people write them, with thousands marks, a decimal comma or a unit."""

import contextlib
import datetime
import re
import unicodedata
from collections import Counter
from typing import NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from .columns import Column, distinct_values, refuse_blank

# As a stopwatch shows it, or as pandas and Python write one.
_DURATION = re.compile(r"(?:(\d+) days?,? )?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_PATTERNS = {
    decimal: re.compile(
        r"(?P<minus>-?)(?P<currency>[$£¥€₹₩₽]?) ?"
        rf"(?P<whole>[1-9]\d{{0,2}}(?:[{thousands}' ]\d{{3}})+|\d+)(?:[{decimal}](?P<part>\d+))?"
        r" ?(?P<unit>[^\d\s,.;|]{0,4})"
    )
    for decimal, thousands in ((".", ","), (",", "."))
}


DECIMAL_MARKS = tuple(_PATTERNS)


class Style(NamedTuple):
    """How a column writes its numbers."""

    decimal: str = "."
    unit: str = ""


BARE = Style()


def _match(text: str, decimal: str) -> re.Match[str] | None:
    return _PATTERNS[decimal].fullmatch(unicodedata.normalize("NFKC", text).casefold().strip())


def style_of(texts: list[str]) -> Style:
    """Return the decimal mark that fits more of some texts, and their commonest unit."""
    found = {mark: [m for text in texts if (m := _match(text, mark))] for mark in DECIMAL_MARKS}
    decimal = max(found, key=lambda mark: len(found[mark]))
    units = Counter(match["currency"] + match["unit"] for match in found[decimal])
    return Style(decimal, max(units, key=units.__getitem__, default=""))


def read_amount(text: str, style: Style) -> float:
    """Return a text's number, or NaN if it has none or is in another unit."""
    match = _match(text, style.decimal)
    if match and match["currency"] + match["unit"] in ("", style.unit):
        digits = re.sub(r"\D", "", match["whole"])
        return float(f"{match['minus']}{digits}.{match['part'] or 0}")
    with contextlib.suppress(ValueError):
        return float(unicodedata.normalize("NFKC", text))
    return np.nan


def _read_cell(cell: object) -> float:
    """Return a plain number, or a duration's seconds, or else NaN."""
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if match := _DURATION.fullmatch(str(cell).strip()):
        days, hours, minutes, seconds = map(float, match.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    with contextlib.suppress(ValueError, TypeError):
        return float(cell)  # type: ignore[arg-type]
    return np.nan


def _read_styled(texts: list[str], subject: str) -> np.ndarray:
    """Return the numbers of some texts, all in the one style that fits them."""
    unit = style_of(texts).unit
    readings = np.array(
        [[read_amount(t, Style(mark, unit)) for t in texts] for mark in DECIMAL_MARKS]
    )
    n_unread = np.isnan(readings).sum(axis=1)
    if n_unread.min():
        example = texts[np.isnan(readings[n_unread.argmin()]).argmax()]
        raise ValueError(f"{subject} must hold numbers, all written alike; got {example!r}.")
    if not n_unread.any() and (differs := readings[0] != readings[1]).any():
        raise ValueError(
            f"{subject} is ambiguous: {texts[differs.argmax()]!r} may have a thousands mark or a "
            "decimal one. Convert it to numbers first."
        )
    return np.asarray(readings[n_unread.argmin()])


def read_numbers(column: Column, role: str) -> np.ndarray:
    """Return a column of numbers, also in text, as float64. A duration is in seconds."""
    if column.dtype.is_numeric() or column.dtype == nw.Boolean:
        return column.to_numpy().astype(np.float64, copy=False)
    if column.dtype == nw.Duration:
        return np.asarray(column.to_numpy() / np.timedelta64(1, "s"))

    values, codes = distinct_values(column)
    refuse_blank(values, codes, role, column.name)
    numbers = np.array(list(map(_read_cell, values.astype(object))))
    if column.dtype.is_temporal() or np.isnan(numbers).any():
        numbers = _read_styled(list(map(str, values)), f"The {role} column {column.name!r}")
    return np.asarray(numbers[codes])
