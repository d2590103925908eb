"""Map the user's own ids, text or whole numbers, to positions in a matrix."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .columns import distinct_values, refuse_missing


def _typed(ids: list[Any], role: str, dtype: np.dtype | None = None) -> np.ndarray:
    """Return ids as an array of text objects, or of numbers of the given dtype if it has one."""
    kinds = set(map(type, ids))
    if all(issubclass(kind, str) for kind in kinds):
        return np.array(list(map(str, ids)), dtype=object)
    if not all(issubclass(kind, Real) and kind is not bool for kind in kinds):
        examples = list({type(value): value for value in ids}.values())
        raise TypeError(
            f"{role} ids must be all text or all whole numbers; got {examples}. Convert them to "
            "one of these types."
        )
    numbers = np.array(ids, dtype=dtype if dtype is not None and dtype.kind in "iuf" else None)
    if numbers.dtype.kind == "f" and kinds == {int} and min(ids) >= 0:
        return np.array(ids, np.uint64)  # NumPy makes floats of a mix of small and huge integers.
    if numbers.dtype.kind == "f":
        exact = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        if (wrong := (numbers != np.floor(numbers)) | (np.abs(numbers) > exact)).any():
            raise ValueError(
                f"{role} ids must be whole numbers that their type holds exactly; got "
                f"{numbers[wrong][0]}. Read the column as integers or as text."
            )
    elif numbers.dtype == object:
        raise ValueError(f"{role} ids must fit in 64 bits. Convert them to text.")
    return numbers


def as_ids(ids: Any, role: str) -> np.ndarray:
    """Return one id, or any collection of them, as an array."""
    column = nw.from_native(ids, series_only=True, pass_through=True)
    if isinstance(column, nw.Series):
        ids = column.to_list()
    elif isinstance(ids, np.ndarray):
        ids = ids.tolist()
    elif hasattr(ids, "columns"):
        raise TypeError(f"Pass a column or a list of {role} ids, not a whole table.")
    elif hasattr(ids, "to_pylist"):
        ids = ids.to_pylist()
    is_single = isinstance(ids, str | bytes) or not isinstance(ids, Iterable)
    return _typed([ids] if is_single else list(ids), role)


def factorize(column: nw.Series[Any], role: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's distinct ids in sorted order, and each row's position among them.

    Text is sorted by length first, which puts "9" before "10", so that numbers and their spellings
    give the same positions and the same model.
    """
    distinct, codes = distinct_values(column)
    ids = _typed(distinct.tolist(), role, distinct.dtype)
    if ids.dtype == object:
        blank = [code for code, text in enumerate(ids) if not text.strip()]
        refuse_missing(int(np.isin(codes, blank).sum()) if blank else 0, role, column.name)
        order = np.array(sorted(range(len(ids)), key=ids.tolist().__getitem__), dtype=np.intp)
        order = order[np.argsort(np.fromiter(map(len, ids), int)[order], kind="stable")]
    else:
        order = np.argsort(ids)
    return ids[order], np.argsort(order).astype(np.int32)[codes]


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The ids of the users or of the items, in the order of the matrix."""

    role: str
    ids: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def __getstate__(self) -> dict[str, Any]:
        return {"role": self.role, "ids": self.ids}

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {value: position for position, value in enumerate(self.ids.tolist())}

    def find(self, ids: np.ndarray) -> np.ndarray:
        """Return each id's position, or -1 for an unknown one."""
        if len(ids) and len(self) and (ids.dtype == object) != (self.ids.dtype == object):
            raise TypeError(
                f"The {self.role} id {ids[:1].tolist()[0]!r} has the wrong type: the model's "
                f"{self.role} ids are {'text' if self.ids.dtype == object else 'numbers'}, such as "
                f"{self.ids[:1].tolist()[0]!r}."
            )
        positions = self._positions
        return np.fromiter((positions.get(value, -1) for value in ids.tolist()), np.int32, len(ids))

    def extended(self, ids: np.ndarray) -> tuple["Vocabulary", np.ndarray]:
        """Append the unknown ones of some distinct ids; return that and all their positions."""
        if len(self) == 0:
            return Vocabulary(self.role, ids), np.arange(len(ids), dtype=np.int32)
        positions = self.find(ids)
        added = ids[positions < 0]
        positions[positions < 0] = len(self) + np.arange(len(added))
        return Vocabulary(self.role, np.append(self.ids, self.like_ours(added))), positions

    def like_ours(self, ids: np.ndarray) -> np.ndarray:
        """Return ids in the vocabulary's own dtype, unless that would change one of them."""
        with np.errstate(invalid="ignore"):
            converted = ids.astype(self.ids.dtype)
        if converted.tolist() == ids.tolist():
            return converted
        if self.ids.dtype.kind == "i" and np.abs(ids).max() < 2**63:
            return ids.astype(np.int64)
        raise ValueError(
            f"Some {self.role} ids do not fit the type {self.ids.dtype} of the known ones. Fit "
            "again with ids as int64 or as text."
        )
