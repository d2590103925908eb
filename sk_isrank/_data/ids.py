"""Map ids to positions in a matrix. A table's ids are text, whole numbers, UUIDs or bytes."""

import unicodedata
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike

from .._kernels.caching import cached_attribute
from .._kernels.sparse import totals_by
from .checks import warn
from .columns import PLAIN, Column, TextForm, distinct_values, refuse_blank

Ids = ArrayLike | Iterable[object]  # One id, or any collection of them.

# A table is refused if so many of its ids are known ones in another spelling: at least this number,
# this share of its unknown ids, and this share of them all.
_MANY_RESPELT, _RESPELT_SHARE, _TABLE_SHARE = 3, 0.25, 0.05
_DISTINCT_SHARE = 0.9

# What exports write for a missing id. One counts as such if it has over this many times the rows of
# the average id, since a film or a user may really have such a name.
_PLACEHOLDERS = {"null", "nan", "none", "nil", "na", "n/a", "#n/a", "<na>", "\\n", "undefined"}
_PLACEHOLDERS |= {"not set", "not provided", "unknown"}
_PLACEHOLDER_ROWS = 2


def _whole(number: Decimal) -> int | float:
    is_whole = number.is_finite() and number == number.to_integral_value()
    return int(number) if is_whole else float(number)


def _as_array(ids: list[Any], role: str, dtype: np.dtype | None = None) -> np.ndarray:
    """Return ids as an array of objects, or of numbers of the given dtype if it has one."""
    kinds = set(map(type, ids))
    if all(issubclass(kind, str) for kind in kinds):
        return np.array(list(map(str, ids)), dtype=object)
    if all(issubclass(kind, UUID) for kind in kinds):
        return np.array(ids, dtype=object)
    if all(issubclass(kind, bytes | bytearray) for kind in kinds):
        return np.array(list(map(bytes, ids)), dtype=object)
    if Decimal in kinds:
        return _as_array([_whole(id_) if type(id_) is Decimal else id_ for id_ in ids], role)
    if not all(issubclass(kind, (int, float, Real)) and kind is not bool for kind in kinds):
        examples = list({type(value): value for value in ids}.values())
        raise TypeError(
            f"{role} ids must be all text, all whole numbers, all UUIDs or all bytes; got "
            f"{examples}. Convert them to one of these types."
        )
    numbers = np.array(ids, dtype=dtype if dtype is not None and dtype.kind in "iuf" else None)
    if numbers.dtype.kind == "f" and kinds == {int} and min(ids) >= 0:
        return np.array(ids, np.uint64)  # NumPy makes floats of a mix of small and huge integers.
    if numbers.dtype.kind == "f":
        exact = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        for number in numbers.tolist():
            if not (number.is_integer() and abs(number) <= exact):
                raise ValueError(
                    f"{role} ids must be whole numbers that their type holds exactly; got "
                    f"{number}. Read the column as integers or as text."
                )
    elif numbers.dtype == object:
        raise ValueError(f"{role} ids must fit in 64 bits. Convert them to text.")
    return numbers


def as_ids(ids: Any, role: str) -> np.ndarray:
    is_plain = isinstance(ids, PLAIN)
    column = None if is_plain else nw.from_native(ids, series_only=True, pass_through=True)
    if isinstance(column, nw.Series):
        ids = column.to_list()
    elif isinstance(ids, np.ndarray):
        ids = ids.tolist()
    elif hasattr(ids, "columns"):
        raise TypeError(f"Pass a column or a list of {role} ids, not a whole table.")
    elif hasattr(ids, "to_pylist"):
        ids = ids.to_pylist()
    is_single = isinstance(ids, str | bytes) or not isinstance(ids, Iterable)
    return _as_array([ids] if is_single else list(ids), role)


def sorting_order(ids: np.ndarray) -> np.ndarray:
    """Return the positions that sort some ids.

    Text is sorted by length first, which puts "9" before "10", so that numbers and their spellings
    give the same positions and the same model.
    """
    if ids.dtype != object:
        return np.argsort(ids)
    texts = [id_.hex() if isinstance(id_, bytes) else str(id_) for id_ in ids]
    order = np.array(sorted(range(len(ids)), key=texts.__getitem__), dtype=np.intp)
    return order[np.argsort(np.fromiter(map(len, texts), int)[order], kind="stable")]


def sort_ids(distinct: np.ndarray, codes: np.ndarray, role: str) -> tuple[np.ndarray, np.ndarray]:
    """Return some distinct cells as ids in sorted order, and each row's position among them."""
    ids = _as_array(distinct.tolist(), role, distinct.dtype)
    order = sorting_order(ids)
    return ids[order], np.argsort(order).astype(np.int32)[codes]


def factorize(column: Column, role: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's distinct ids in sorted order, and each row's position among them."""
    distinct, codes = distinct_values(column)
    refuse_blank(distinct, codes, role, column.name)
    return sort_ids(distinct, codes, role)


def refuse_placeholders(ids: np.ndarray, codes: np.ndarray, role: str, name: Hashable) -> None:
    """Raise an error if many rows of a log have text that stands for a missing id."""
    if len(ids) == 0 or _kind(ids) != "text":
        return
    counts = totals_by(codes, None, len(ids))
    common = np.flatnonzero(counts > _PLACEHOLDER_ROWS * counts.mean())
    found = [place for place in common if ids[place].strip(" ()").casefold() in _PLACEHOLDERS]
    if found:
        raise ValueError(
            f"{counts[found].sum():,.0f} row(s) have a missing {role} in column {name!r}, written "
            f"as {ids[found].tolist()}. Drop them first. If that is a real id, rename it."
        )


def _kind(ids: np.ndarray) -> str:
    if ids.dtype != object:
        return "numbers"
    if isinstance(ids[0], str):
        return "text"
    return "bytes" if isinstance(ids[0], bytes) else "UUIDs"


def _exactly_as(ids: np.ndarray, dtype: np.dtype | type) -> np.ndarray | None:
    if ids.dtype == dtype:
        return ids
    with np.errstate(invalid="ignore", over="ignore"):
        converted = ids.astype(dtype)
    return converted if converted.tolist() == ids.tolist() else None


def _tidy(text: str) -> str:
    """Return an id without what exports add, and a reader cannot see or would pass over."""
    words = unicodedata.normalize("NFKC", text).strip("\0\ufeff\u200b").split()
    return " ".join(words).removesuffix(".0")


def _loose(text: str) -> str:
    """Return what remains of an id in any export: it is tidy, without letter case or padding."""
    tidy = _tidy(text).casefold()
    return tidy.lstrip("0") if tidy.isdigit() else tidy


def _untidy_among(ids: np.ndarray) -> dict[str, str]:
    return {tidy: text for text in ids if isinstance(text, str) and (tidy := _tidy(text)) != text}


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The ids of the users or of the items, in the order of the matrix."""

    role: str
    ids: np.ndarray
    form: TextForm = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def size(self) -> int:
        return len(self.ids)

    @cached_attribute
    def _positions(self) -> dict[Any, int]:
        return {value: position for position, value in enumerate(self.ids.tolist())}

    @cached_attribute
    def _untidy(self) -> dict[str, str]:
        return _untidy_among(self.ids)

    @cached_attribute
    def _by_loose(self) -> dict[str, str]:
        return {_loose(text): text for text in self.ids}

    def near_matches(self, unknown: np.ndarray) -> dict[str, str]:
        """Return the known ids that some unknown ones are other spellings of."""
        if len(unknown) == 0 or len(self) == 0 or _kind(self.ids) != "text":
            return {}
        if len(known := self._by_loose) < _DISTINCT_SHARE * len(self):
            return {}  # Here spelling tells ids apart, as letter case does in short codes.
        return {text: known[key] for text in unknown if (key := _loose(text)) in known}

    def take(self, positions: np.ndarray) -> "Vocabulary":
        return Vocabulary(self.role, self.ids[positions], self.form)

    def parse(self, given: Ids) -> np.ndarray:
        return as_ids(given, self.role)

    def find(self, ids: np.ndarray) -> np.ndarray:
        """Return each id's position, or -1 for an unknown one."""
        if len(ids) and len(self) and _kind(ids) != _kind(self.ids):
            # One such cell may be all that turned a column of numbers into text.
            example = min(ids.tolist(), key=lambda id_: str(id_).isdigit())
            raise TypeError(
                f"The {self.role} id {example!r} has the wrong type: the model's {self.role} ids "
                f"are {_kind(self.ids)}, such as {self.ids[:1].tolist()[0]!r}."
            )
        positions = self._positions
        return np.fromiter((positions.get(value, -1) for value in ids.tolist()), np.int32, len(ids))

    def refuse_respelt(self, unknown: np.ndarray, n_given: int) -> None:
        """Raise an error if many of some unknown ids are known ones in another spelling."""
        near = self.near_matches(unknown) if len(unknown) >= _MANY_RESPELT else {}
        if len(near) >= max(_MANY_RESPELT, _RESPELT_SHARE * len(unknown), _TABLE_SHARE * n_given):
            new, known = next(iter(near.items()))
            raise ValueError(
                f"{len(near):,} {self.role} ids match known ones only in another spelling, such "
                f"as {new!a} for {known!a}. Write them as the known ones are."
            )

    def describe_unknown(self, ids: np.ndarray, positions: np.ndarray, subject: str = "") -> str:
        if positions.min(initial=0) >= 0:
            return ""
        unknown = list(dict.fromkeys(ids[positions < 0].tolist()))
        advice = " To serve an item without events, give it a row in item_features."
        message = (
            f"{len(unknown):,} {subject or self.role + '(s)'} are unknown, such as {unknown[:3]}."
        )
        return message + advice * (self.role == "item")

    def find_or_warn(self, ids: np.ndarray, subject: str = "") -> np.ndarray:
        """Return the positions of ids that an answer must leave out unless they are known."""
        positions = self.find(ids)
        if message := self.describe_unknown(ids, positions, subject):
            warn(f"{message} The answer leaves them out.")
        return positions

    def find_in_history(self, ids: np.ndarray) -> np.ndarray:
        """Return the positions of ids that are skipped if unknown, but in silence only if new."""
        positions = self.find(ids)
        unknown = ids[positions < 0]
        self.refuse_respelt(unknown, len(ids))
        for given, known in islice(self.near_matches(unknown).items(), 1):
            warn(f"The {self.role} ids {given!a} and {known!a} look alike. The first is skipped.")
        return positions

    def extend(self, ids: np.ndarray, form: TextForm) -> tuple["Vocabulary", np.ndarray]:
        """Append the unknown ones of some distinct ids; return that and all their positions."""
        if len(self) == 0:
            return Vocabulary(self.role, ids, form), np.arange(len(ids), dtype=np.int32)
        positions = self.find(ids)
        if len(added := ids[positions < 0]) == 0:
            return self, positions
        self.refuse_respelt(added, len(ids))
        positions[positions < 0] = places = len(self) + np.arange(len(added))
        if isinstance(form, list) and isinstance(self.form, list):  # An enum with new categories.
            longer = Vocabulary(self.role, self._joined(added), form)
        else:
            longer = replace(self, ids=self._joined(added))
        # Copying the indexes is far quicker than making them again.
        new_positions = dict(zip(added.tolist(), places.tolist(), strict=True))
        vars(longer)["_positions"] = self._positions | new_positions
        if "_untidy" in vars(self):
            vars(longer)["_untidy"] = _untidy_among(added) | self._untidy
        if "_by_loose" in vars(self):
            vars(longer)["_by_loose"] = {_loose(text): text for text in added} | self._by_loose
        return longer, positions

    def _joined(self, added: np.ndarray) -> np.ndarray:
        for dtype in (self.ids.dtype, np.int64, np.uint64):
            old, new = _exactly_as(self.ids, dtype), _exactly_as(added, dtype)
            if old is not None and new is not None:
                return np.append(old, new)
        raise ValueError(
            f"No type of 64 bits holds both the known {self.role} ids and the new ones. Fit again "
            "with ids as text."
        )

    def like_ours(self, ids: np.ndarray) -> np.ndarray:
        """Return ids in the vocabulary's own dtype, unless that would change one of them."""
        converted = _exactly_as(ids, self.ids.dtype)
        return ids if converted is None else converted

    def warn_of_mistakes(self, n_checked: int = 0) -> None:
        """Warn if text ids, after those that were checked, look like slips of an export."""
        if len(self) == n_checked or _kind(self.ids) != "text":
            return
        added, twins = self.ids[n_checked:].tolist(), []
        for text in added if self._untidy else ():
            tidy = _tidy(text)
            is_untidy = text != tidy and tidy in self._positions
            twin = tidy if is_untidy else self._untidy.get(tidy, text)
            if twin != text:
                twins.append(" and ".join(map(ascii, sorted([twin, text]))))
        if twins := list(dict.fromkeys(twins)):
            warn(
                f"{len(twins):,} pair(s) of {self.role} ids look alike, and are kept apart, such "
                f"as {', '.join(twins[:3])}. If they are the same, clean the column."
            )
        words = [text for text in added if not _tidy(text).removeprefix("-").isdigit()]
        is_rare = 0 < len(words) <= min(3 + len(self) // 1000, len(self) // 5)
        if is_rare and all(map(str.isdigit, self.ids[:n_checked])):
            warn(
                f"The {self.role} ids are numbers in text, except for {words[:3]}. If that stands "
                f"for a missing id, drop its rows: they count as one {self.role}'s."
            )


def as_indices(ids: Ids, size: int | None, role: str) -> tuple[np.ndarray, bool]:
    """Return ids as a 1-D int64 array, and whether a single id was given.

    ``role`` is "user" or "item". Each id must be below ``size``, unless that is None.
    """
    if isinstance(ids, int | np.integer) and not isinstance(ids, bool) and 0 <= ids < (size or 0):
        return np.array([ids], np.int64), True
    array = np.asarray(ids)
    if array.dtype == object:
        array = np.asarray(list(ids) if isinstance(ids, Iterable) else array.tolist())
    is_whole = array.dtype.kind in "iu" or (array.dtype.kind == "f" and (array % 1 == 0).all())
    if array.size and not is_whole:
        raise TypeError(
            f"Unknown {role} id {array.ravel()[:1].tolist()[0]!r}: {role} ids are integer "
            f"positions in the matrix, and these have dtype {array.dtype}. For ids of your own, "
            "use sk_isrank.EventRecommender."
        )
    if array.ndim > 1:
        raise ValueError(f"{role} ids must be one id or a flat list; got shape {array.shape}.")
    flat = array.reshape(-1)
    if size is not None and len(flat) and not 0 <= flat.min() <= flat.max() < size:
        raise IndexError(
            f"Unknown {role} id {flat[(flat < 0) | (flat >= size)][0]}: the model has {role}s 0 to "
            f"{size - 1}. If that is not what you expect, perhaps the matrix was transposed; it "
            "must be users x items."
        )
    return flat.astype(np.int64), array.ndim == 0


@dataclass
class Positions:
    """A matrix's ids, which are positions. Like a vocabulary's, but an unknown one is an error."""

    role: str
    size: int | None = None

    def parse(self, given: Ids) -> np.ndarray:
        """Return one id, or any collection of them, as an array."""
        return as_indices(given, self.size, self.role)[0]

    def find(self, ids: np.ndarray) -> np.ndarray:
        return ids

    def find_or_warn(self, ids: np.ndarray, subject: str) -> np.ndarray:
        return ids


class Axis(NamedTuple):
    """The users or the items, and the column in which a table names them."""

    known: Vocabulary | Positions
    column: Hashable = None
