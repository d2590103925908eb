"""Objects as named arrays, and the checks with which those are read back."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from scipy.sparse import csr_array

from .._kernels.sparse import make_csr

Arrays = Mapping[str, np.ndarray]

# No stored count or weight is larger, so no score overflows.
LARGEST = 1e12


def require(condition: object, subject: str) -> None:
    """Refuse a part of a file."""
    if not condition:
        raise ValueError(f"the {subject} cannot be right")


def flatten(value: object, name: str) -> dict[str, np.ndarray]:
    """Return a number, an array, a CSR matrix, or a mapping or dataclass of those, as arrays.

    A field's name follows that of its owner, after a dot. None is left out.
    """
    if sparse.issparse(value):
        value = {part: getattr(value, part) for part in ("data", "indices", "indptr")}
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if not isinstance(value, Mapping):
        return {} if value is None else {name: np.asarray(value)}
    parts = (flatten(part, f"{name}.{key}".removeprefix(".")) for key, part in value.items())
    return {key: array for part in parts for key, array in part.items()}


class Reader:
    """Reads what :func:`flatten` wrote under a name. Kernels check no index, so this checks all."""

    def __init__(self, arrays: Arrays, prefix: str = "") -> None:
        self.arrays, self.prefix = arrays, prefix

    def within(self, name: str) -> "Reader":
        """Return a reader of one field's own fields."""
        return Reader(self.arrays, f"{self.prefix}{name}.")

    def has(self, name: str) -> bool:
        return self.prefix + name in self.arrays

    def array(
        self, name: str, dtype: DTypeLike, *shape: int, low: float = -np.inf, high: float = np.inf
    ) -> np.ndarray:
        """Return finite numbers between two bounds. -1 in the shape stands for any length."""
        array = self.arrays[self.prefix + name]
        sides = zip(shape, array.shape, strict=False)
        fits = array.ndim == len(shape) and all(wanted in (-1, length) for wanted, length in sides)
        if fits and array.dtype.kind in "iuf":
            with np.errstate(over="ignore"):
                read = array.astype(dtype, order="C", casting="same_kind", copy=False)
            is_kept = read.dtype.kind == "f" or np.array_equal(read, array)
            if is_kept and (np.isfinite(read) & (low <= read) & (read <= high)).all():
                return read
        raise ValueError(f"{self.prefix}{name} has the wrong shape, type or values")

    def matrix(self, name: str, dtype: DTypeLike, *shape: int, **bounds: float) -> csr_array:
        """Return a matrix with sorted indices, and no repeated or empty entries."""
        parts = self.within(name)
        data = parts.array("data", dtype, -1, **bounds)
        indices = parts.array("indices", np.int32, len(data), low=0, high=shape[1] - 1)
        indptr = parts.array("indptr", np.int64, shape[0] + 1)
        require(indptr[0] == 0 and indptr[-1] == len(data) and (np.diff(indptr) >= 0).all(), name)
        matrix = make_csr(data, indices, indptr, shape)
        require(matrix.has_canonical_format and data.all(), name)
        return matrix


def to_json_array(value: Any) -> np.ndarray:
    """Return JSON as an array of bytes. NumPy's numbers and arrays become Python's."""
    text = json.dumps(value, default=lambda array: np.asarray(array, dtype=None).tolist())
    return np.frombuffer(text.encode(), np.uint8)


def from_json_array(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())
