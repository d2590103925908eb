"""Operations on canonical CSR matrices that SciPy lacks, or does with more time or memory."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.sparse import csr_array

from .threads import in_parallel

# Arrays with a value for each event are worked through in blocks of this length, so that NumPy's
# temporary arrays stay small, and so that threads can share the work.
BLOCK = 2**17
_DISTINCT_PER_RANGE = 2**15


def blocks(length: int) -> Iterator[slice]:
    """Yield consecutive slices of ``range(length)``."""
    return (slice(start, min(start + BLOCK, length)) for start in range(0, length, BLOCK))


@lru_cache(maxsize=16)
def _empty_row(width: int) -> csr_array:
    return csr_array((1, width))


def make_csr(
    data: ArrayLike, indices: ArrayLike, indptr: ArrayLike, shape: tuple[int, ...]
) -> csr_array:
    """Return a CSR array of valid parts, with 32-bit indices where they suffice."""
    if shape[0] == 1:
        return with_entries(_empty_row(shape[1]), np.asarray(data), indices, indptr)
    index = np.int32 if np.asarray(indptr)[-1] < 2**31 else np.int64
    return csr_array((data, np.asarray(indices, index), np.asarray(indptr, index)), shape=shape)


def with_values(matrix: csr_array, values: np.ndarray) -> csr_array:
    # This is copy.copy in a fifth of its time. SciPy's constructor would take far longer.
    other = object.__new__(type(matrix))
    vars(other).update(vars(matrix), data=values)
    return other


def with_entries(
    matrix: csr_array, values: np.ndarray, indices: ArrayLike, indptr: ArrayLike
) -> csr_array:
    """Return a canonical matrix of the same shape as another, whose index type must suffice."""
    other, index = with_values(matrix, values), matrix.indptr.dtype
    other.indices, other.indptr = np.asarray(indices, index), np.asarray(indptr, index)
    return other


def totals_by(keys: np.ndarray, weights: np.ndarray | None, size: int) -> np.ndarray:
    """Return ``np.bincount(keys, weights, size)``, without its 16 bytes of copies for each key."""
    totals = np.zeros(size, np.int64 if weights is None else float)
    for block in blocks(len(keys)):
        np.add.at(totals, keys[block], 1 if weights is None else weights[block].astype(float))
    return totals


def stable_order(keys: np.ndarray, size: int) -> np.ndarray:
    """Return the stable ``np.argsort`` of keys below a size. A transpose is a counting sort."""
    if len(keys) <= BLOCK:
        return np.argsort(keys, kind="stable")
    indptr = np.arange(len(keys) + 1, dtype=np.int32 if len(keys) < 2**31 else np.int64)
    cells = make_csr(np.ones(len(keys), bool), keys, indptr, (len(keys), size))
    return np.asarray(cells.tocsc().indices)


def distinct_and_places(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ``np.unique(values, return_inverse=True)``, in a third of its memory."""
    distinct = np.sort(values)
    places = np.empty(len(values), np.int32)
    distinct = distinct[np.append(True, distinct[1:] != distinct[:-1])[: len(values)]]
    # A search of all of them would miss the cache, so the values are first dealt into ranges.
    edges = distinct[::_DISTINCT_PER_RANGE].copy()

    def find_ranges(block: slice) -> None:
        places[block] = edges[1:].searchsorted(values[block], "right")

    def find_places(block: slice) -> None:
        places[order[block]] = distinct.searchsorted(values.take(order[block]))

    in_parallel(find_ranges, blocks(len(values)))
    order = stable_order(places, len(edges))
    in_parallel(find_places, blocks(len(values)))
    return distinct, places


def count_columns(matrix: csr_array) -> np.ndarray:
    return totals_by(matrix.indices, None, matrix.shape[1])


def entry_rows(matrix: csr_array) -> np.ndarray:
    return np.arange(matrix.shape[0], dtype=np.int32).repeat(matrix.indptr[1:] - matrix.indptr[:-1])


def offsets(lengths: np.ndarray, dtype: DTypeLike = np.int64) -> np.ndarray:
    """Return where each of some consecutive runs starts, and where the last one ends."""
    starts = np.zeros(len(lengths) + 1, dtype)
    starts[1:] = lengths
    return starts.cumsum(dtype=dtype, out=starts)


def listed_items(ids: np.ndarray, is_kept: np.ndarray, n_items: int) -> csr_array:
    """Return a boolean matrix with the kept items of each row of ``ids``, in their order."""
    items, indptr = ids[is_kept], offsets(is_kept.sum(axis=1))
    return make_csr(np.ones(len(items), bool), items, indptr, (len(ids), n_items))


def select_entries(matrix: csr_array, keep: np.ndarray) -> csr_array:
    """Return a matrix of the same shape, with the entries that a boolean mask keeps."""
    indptr = offsets(keep, matrix.indptr.dtype)[matrix.indptr]
    return with_entries(matrix, matrix.data[keep], matrix.indices[keep], indptr)


def runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the positions in some runs, one run after another."""
    if len(starts) == 1:
        return np.arange(starts[0], starts[0] + lengths[0])
    ends = np.cumsum(lengths)
    return np.repeat(starts + lengths - ends, lengths) + np.arange(ends[-1] if len(ends) else 0)


def locate(
    matrix: csr_array, rows: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return where cells are, or would go, among the entries, and which of them are there.

    The cells may lie outside the canonical matrix. If they are few, only their rows are read.
    """
    if matrix.shape[0] == 1 and not rows.any():  # A small request has no time for the rest.
        found = matrix.indices.searchsorted(columns)
        return found, matrix.indices.searchsorted(columns, "right") > found
    local = np.minimum(rows, matrix.shape[0], dtype=np.int64)
    if len(rows) > matrix.nnz + matrix.shape[0]:
        distinct = np.arange(matrix.shape[0] + 1)
    else:
        distinct, local = np.unique(local, return_inverse=True)
    starts = matrix.indptr[distinct]
    lengths = matrix.indptr[np.minimum(distinct + 1, matrix.shape[0])] - starts
    keys = np.repeat(np.arange(len(distinct)) << 32, lengths)
    keys = keys + matrix.indices[runs(starts, lengths)]
    wanted = (local << 32) + columns
    found = np.searchsorted(keys, wanted)
    shifts = starts + lengths - np.cumsum(lengths)
    return found + shifts[local], np.append(keys, -1)[found] == wanted


def pad_to(array: np.ndarray, length: int) -> np.ndarray:
    """Return a copy of an array, with rows of zeros up to a length."""
    return np.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1))


def gather(array: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return ``array[places]``. Threads wait for memory at the same time."""
    out = np.empty(len(places), array.dtype)
    in_parallel(lambda block: np.copyto(out[block], array[places[block]]), blocks(len(places)))
    return out


def resize(matrix: csr_array, shape: tuple[int, int]) -> csr_array:
    """Return the same entries in another shape, which must have room for all of them."""
    if shape == matrix.shape:
        return matrix
    indptr = np.pad(matrix.indptr[: shape[0] + 1], (0, max(shape[0] - matrix.shape[0], 0)), "edge")
    return make_csr(matrix.data, matrix.indices, indptr, shape)


def overlay(known: csr_array, given: csr_array) -> csr_array:
    """Return a matrix whose empty rows are filled from another, which may be smaller."""
    known = resize(known, given.shape)
    return select_entries(known, np.diff(given.indptr)[entry_rows(known)] == 0) + given


def without(matrix: csr_array, other: csr_array) -> csr_array:
    """Return the entries of one canonical matrix that are not in another of the same shape."""
    rest = matrix - matrix.multiply(other.astype(bool))
    return select_entries(rest, rest.data > 0)


def ranks_in_rows(matrix: csr_array, keys: np.ndarray) -> np.ndarray:
    """Return each entry's rank by ``keys`` within its row, from 0. Ties keep their order."""
    rows = entry_rows(matrix)
    ranks = np.empty(matrix.nnz, np.int64)
    ranks[np.lexsort((keys, rows))] = np.arange(matrix.nnz) - matrix.indptr[rows]
    return ranks


def largest_entries(matrix: csr_array, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the places of each row's ``n`` largest entries, and their rows and ranks."""
    ranks = ranks_in_rows(matrix, -matrix.data)
    places = np.flatnonzero(ranks < n)
    return places, entry_rows(matrix)[places], ranks[places]


def subsample(rows: np.ndarray, most: int) -> np.ndarray:
    """Return an even sample of at most some number of an array's rows."""
    return rows[:: -(-len(rows) // most) or 1]


def take_rows(matrix: Any, rows: slice | np.ndarray) -> Any:
    """Return some rows of a matrix or an array that may be None."""
    return None if matrix is None else matrix[rows]


def union(first: csr_array | None, second: csr_array | None) -> csr_array | None:
    """Return a canonical matrix with the entries of two optional ones, even those that are 0."""
    if first is None or second is None:
        return second if first is None else first
    if first.shape[0] == 1:  # SciPy's sum would take a tenth of a small request's time.
        items = np.union1d(first.indices, second.indices)
        return with_entries(first, np.ones(len(items), bool), items, np.array([0, len(items)]))
    marks = (with_values(each, np.ones(each.nnz, bool)) for each in (first, second))
    return next(marks) + next(marks)


def ranks_in_groups(groups: np.ndarray) -> np.ndarray:
    """Return the number of earlier places that have each place's group."""
    order = groups.argsort(kind="stable")
    ranks = np.empty(len(groups), np.intp)
    ranks[order] = np.arange(len(order)) - groups[order].searchsorted(groups[order])
    return ranks
