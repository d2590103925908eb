"""Hide a part of each row of a canonical matrix."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._data.pairs import Pairs
from .._kernels.sparse import entry_rows, ranks_in_rows, select_entries, without

HIDDEN_SHARE = 0.2
# With fewer held-out users, a choice would be noise.
FEWEST_USERS = 20


class HoldOut(NamedTuple):
    """What a trial may see, and what it should then find for some users."""

    earlier: Pairs
    users: np.ndarray
    targets: csr_array  # (users, items) with the items that a user takes again
    is_timely: np.ndarray  # (users,) whether their targets come after all the earlier events
    # When each user chose, and when each item was launched. Nobody passed over a later item.
    deadlines: np.ndarray | None = None
    launches: np.ndarray | None = None
    are_visitors: bool = False  # Whether the users stand for visitors, as sessions do.

    @property
    def is_ample(self) -> bool:
        """Whether there are enough users to choose anything on."""
        return len(self.users) >= FEWEST_USERS


def _scramble(numbers: np.ndarray) -> np.ndarray:
    bits = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return bits ^ (bits >> np.uint64(29))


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
) -> tuple[csr_array, csr_array]:
    """Return the matrix without a random part of some users' histories, and that part."""
    eligible = np.flatnonzero(np.diff(matrix.indptr) > 1)
    users = np.sort(rng.permutation(eligible)[:most_users])
    _, hidden = hide_at_random(matrix[users], share, rng)
    hidden = csr_array((hidden.data, (users[entry_rows(hidden)], hidden.indices)), matrix.shape)
    return without(matrix, hidden), hidden
