"""Hide a part of each row of a canonical matrix."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._sparse import count_columns, entry_rows, select_entries, without

HIDDEN_SHARE = 0.2
# With fewer held-out users, a choice would be noise.
FEWEST_USERS = 20
# More users would cost time, and data to train on, for the same decision.
MOST_LATER_USERS = 3000


class HeldOut(NamedTuple):
    """Some users, and a row for each of what a trial may see and of what it should find."""

    users: np.ndarray
    seen: csr_array
    hidden: csr_array


def _scramble(numbers: np.ndarray) -> np.ndarray:
    bits = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return bits ^ (bits >> np.uint64(29))


def ranks_in_rows(matrix: csr_array, keys: np.ndarray) -> np.ndarray:
    """Return each entry's rank by ``keys`` within its row, from 0. Ties keep their order."""
    rows = entry_rows(matrix)
    ranks = np.empty(matrix.nnz, np.int64)
    ranks[np.lexsort((keys, rows))] = np.arange(matrix.nnz) - matrix.indptr[rows]
    return ranks


def _hide_lowest(
    matrix: csr_array, keys: np.ndarray, counts: np.ndarray
) -> tuple[csr_array, csr_array]:
    lengths = np.diff(matrix.indptr)
    hidden = ranks_in_rows(matrix, keys) < np.repeat(np.minimum(counts, lengths - 1), lengths)
    return select_entries(matrix, ~hidden), select_entries(matrix, hidden)


def hide_at_random(
    matrix: csr_array, share: float, rng: np.random.Generator
) -> tuple[csr_array, csr_array]:
    """Return the kept and the hidden entries. Every row keeps at least one."""
    # Rounding at random makes the share right overall, also when the rows are short.
    counts = np.floor(np.diff(matrix.indptr) * share + rng.random(matrix.shape[0]))
    return _hide_lowest(matrix, rng.random(matrix.nnz), counts.astype(np.int64))


def hide_fixed_part(matrix: csr_array) -> tuple[csr_array, csr_array]:
    """Return the kept and the hidden entries, with one or more hidden in each row of two or more.

    The choice depends only on a row's items, so every model of a search gets the same test.
    """
    lengths, item_keys = np.diff(matrix.indptr), _scramble(matrix.indices)
    running = np.append(np.uint64(0), np.cumsum(item_keys))
    row_keys = np.repeat(np.diff(running[matrix.indptr]), lengths)
    counts = np.maximum(np.rint(lengths * HIDDEN_SHARE), 1).astype(np.int64)
    return _hide_lowest(matrix, _scramble(item_keys ^ row_keys), counts)


def hold_out_at_random(
    matrix: csr_array, share: float, rng: np.random.Generator, most_users: int
) -> tuple[HeldOut, csr_array]:
    """Return a random part of some users' histories, and the whole matrix without it."""
    eligible = np.flatnonzero(np.diff(matrix.indptr) > 1)
    users = np.sort(rng.permutation(eligible)[:most_users])
    seen, hidden = hide_at_random(matrix[users], share, rng)
    where = (users[entry_rows(hidden)], hidden.indices)
    rest = without(matrix, csr_array((hidden.data, where), shape=matrix.shape))
    return HeldOut(users, seen, hidden), rest


def thinned(users: np.ndarray, most: int = MOST_LATER_USERS) -> np.ndarray:
    """Return an even sample of as many users as are worth holding out."""
    return users[:: -(-len(users) // most) or 1]


def hold_out_later(before: csr_array, after: csr_array) -> HeldOut:
    """Return the later pairs that are new, though their user and their item are not."""
    targets = without(after, before)
    targets = select_entries(targets, count_columns(before)[targets.indices] > 0)
    users = thinned(np.flatnonzero((np.diff(targets.indptr) > 0) & (np.diff(before.indptr) > 0)))
    return HeldOut(users, before[users], targets[users])
