"""A sparse matrix of links from each item to a few others."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from .._files.arrays import Reader
from .._kernels.arrays import frozen, read_only
from .._kernels.group import Interactions
from .._sparse import resized

# Links are learned again when the updates since have covered this share of the pairs. They then
# cost about as much as those updates did, each of which counts as at least this many pairs.
_STALE_SHARE, _SMALLEST_UPDATE = 0.1, 2000
# A regression of zeros and ones gives strengths of about 1 at most.
_STRONGEST = 1e6


@dataclass(frozen=True, eq=False)
class Links:
    """Positive float32 strengths, from each row's item to each column's."""

    matrix: csr_array
    staleness: int = 0  # The size, in pairs, of the updates that they have not learned from.

    @classmethod
    def read(cls, stored: Reader, n_items: int) -> "Links":
        """Return stored links."""
        matrix = stored.matrix("matrix", np.float32, n_items, n_items, low=0, high=_STRONGEST)
        return cls(matrix, int(stored.array("staleness", np.int64, low=0)))

    def aged(self, histories: csr_array, changed: np.ndarray, n_pairs: int) -> "Links | None":
        """Return the same links after some histories have changed, or None if they are too stale.

        ``n_pairs`` is the size of all the histories. New items have no links.
        """
        size = int(np.diff(histories.indptr)[changed].sum())
        staleness = self.staleness + max(size, _SMALLEST_UPDATE) * (len(changed) > 0)
        if staleness > _STALE_SHARE * n_pairs:
            return None
        return Links(resized(self.matrix, (histories.shape[1],) * 2), staleness)

    def select(self, items: np.ndarray) -> "Links":
        """Return the links among some of the items."""
        return replace(self, matrix=self.matrix[items][:, items].sorted_indices())

    def between(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the strengths of some links, with 0 where there is none."""
        return self.matrix[sources, targets] if len(sources) else np.empty(0, np.float32)

    def for_kernels(self) -> Interactions:
        """Return the kernels' view."""
        indices, strengths = self.matrix.indices, self.matrix.data
        return Interactions(
            read_only(self._offsets), frozen(indices, np.int32), frozen(strengths, np.float32)
        )

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.asarray(self.matrix.indptr, np.int64)  # Too slow to convert in every request.
