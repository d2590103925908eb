"""Numbers as a catalogue writes them: with a currency, a unit, or marks between the digits."""

import contextlib
import re
import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np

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


def may_be_lists(texts: list[str], style: Style) -> bool:
    """Say whether numbers such as 3,17 or 101,205 could as well be the ids of tags."""
    is_bare = not style.unit and not any(re.search(r"\d[.'\s]\d", text) for text in texts)
    return is_bare and sum("," in text for text in texts) > len(texts) / 10
