"""What a call lets into its lists: the same items for all, some for each list, and caps."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._sparse import with_entries, with_values

# Finding a group's worst item reads the whole list, so the cost grows with the square of this.
MAX_CAPPED_LENGTH = 1000


class Caps(NamedTuple):
    """A list holds at most ``size`` items of a group."""

    groups: np.ndarray  # (items,) int32, or -1 for an item in none
    size: int

    def longest(self, n: int, candidates: np.ndarray | None) -> int:
        """Return the length, up to ``n``, that a list can reach."""
        sizes = np.bincount(1 + (self.groups if candidates is None else self.groups[candidates]))
        longest = min(n, int(sizes[:1].sum() + np.minimum(sizes[1:], self.size).sum()))
        if longest > MAX_CAPPED_LENGTH:
            raise ValueError(
                f"A list of {longest:,} items is past the limit of {MAX_CAPPED_LENGTH:,} with "
                "max_per_group. Lower N."
            )
        return longest


@dataclass(frozen=True, eq=False)
class Filters:
    """The matrices are canonical, with a row for each list. None stands for no restriction."""

    candidates: np.ndarray | None = None  # Sorted and distinct.
    allowed: csr_array | None = None
    banned: csr_array | None = None
    caps: Caps | None = None

    def part(self, rows: slice) -> "Filters":
        """Return the filters of some of the lists."""
        if self.allowed is None and self.banned is None:
            return self
        return replace(
            self, allowed=take_rows(self.allowed, rows), banned=take_rows(self.banned, rows)
        )


NO_FILTERS = Filters()


def take_rows(matrix: csr_array | None, rows: slice | np.ndarray) -> csr_array | None:
    """Return some lists' rows of an optional matrix."""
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


def choose_candidates(
    allowed: np.ndarray | None, banned: np.ndarray | None, size: int
) -> np.ndarray | None:
    """Return the candidates of a request, from positions that may repeat."""
    if banned is None or len(banned) == 0:
        return None if allowed is None else np.unique(allowed)
    if allowed is not None:
        return np.setdiff1d(allowed, banned)
    return np.delete(np.arange(size), banned)
