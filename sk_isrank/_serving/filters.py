"""What a call lets into its lists: the same items for all, some for each list, and caps."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from .._kernels.ranking import Caps
from .._kernels.sparse import take_rows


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


def choose_candidates(
    allowed: np.ndarray | None, banned: np.ndarray | None, size: int
) -> np.ndarray | None:
    """Return the candidates of a request, from positions that may repeat."""
    if banned is None or len(banned) == 0:
        return None if allowed is None else np.unique(allowed)
    if allowed is not None:
        return np.setdiff1d(allowed, banned)
    return np.delete(np.arange(size), banned)
