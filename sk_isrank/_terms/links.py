"""A sparse matrix of links from each item to a few others, and the search that finds them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from .._data.stored import Reader
from .._kernels import neighbors
from .._kernels.arrays import Interactions, as_interactions, frozen
from .._kernels.caching import cached_attribute
from .._kernels.sparse import BLOCK, count_columns, entry_rows, make_csr, resize, with_values
from .._kernels.threads import for_each_block

# Links are learned again when the updates since have covered this share of the pairs. They then
# cost about as much as those updates did, each of which counts as at least this many pairs.
_STALE_SHARE, _SMALLEST_UPDATE = 0.1, 2000
# A regression of zeros and ones gives strengths of about 1 at most.
_STRONGEST = 1e6

_ITEMS_PER_BLOCK = 512


@dataclass(frozen=True, eq=False)
class Links:
    """Positive float32 strengths, from each row's item to each column's."""

    matrix: csr_array
    staleness: int = 0  # The size, in pairs, of the updates that they have not learned from.

    @classmethod
    def read(cls, stored: Reader, n_items: int) -> "Links":
        matrix = stored.matrix("matrix", np.float32, n_items, n_items, low=0, high=_STRONGEST)
        return cls(matrix, int(stored.array("staleness", np.int64, low=0)))

    def age(self, histories: csr_array, changed: np.ndarray, n_pairs: int) -> "Links | None":
        """Return the same links after some histories have changed, or None if they are too stale.

        ``n_pairs`` is the size of all the histories. New items have no links.
        """
        size = int(np.diff(histories.indptr)[changed].sum())
        staleness = self.staleness + max(size, _SMALLEST_UPDATE) * (len(changed) > 0)
        if staleness > _STALE_SHARE * n_pairs:
            return None
        return Links(resize(self.matrix, (histories.shape[1],) * 2), staleness)

    def select(self, items: np.ndarray) -> "Links":
        return replace(self, matrix=self.matrix[items][:, items].sorted_indices())

    def between(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the strengths of some links, with 0 where there is none."""
        return self.matrix[sources, targets] if len(sources) else np.empty(0, np.float32)

    @cached_attribute
    def for_kernels(self) -> Interactions:
        return as_interactions(self.matrix, self.matrix.data)

    @cached_attribute
    def free_sums(self) -> list[np.ndarray]:
        """Arrays of zeros, with one for each item, that no thread is adding up links in."""
        return []

    def __reduce__(self) -> tuple[type, tuple]:
        return Links, (self.matrix, self.staleness)  # The view would arrive as a writable copy.


def typical_count(counts: np.ndarray) -> float:
    """Return the geometric mean, over all pairs, of their item's number of users."""
    return float(np.exp(np.average(np.log(np.maximum(counts, 1)), weights=counts)))


def nearest(
    audiences: csr_array | Callable[[slice], csr_array],
    rows: Interactions,
    scales: np.ndarray,
    count: int,
    num_threads: int,
    owners: np.ndarray | None = None,
) -> csr_array:
    """Return each row's largest positive entries of ``audiences @ rows * scales``, but its owner's.

    By default, the owners are all the items. A function makes the audiences a block at a time.
    The indices in each of the ``rows`` must be sorted. Where they have no weights, each entry
    counts as 1, and long rows and audiences are sampled.
    """
    n_items, scales = len(scales), frozen(scales, np.float32)
    own = frozen(np.arange(n_items) if owners is None else owners, np.int32)
    table = len(own), min(count, n_items)
    ids = np.full(table, -1, np.int32)
    scores = np.zeros(table, np.float32)

    def task(items: slice) -> None:
        block = audiences(items) if callable(audiences) else audiences[items]
        space = neighbors.Space.of(n_items, np.diff(block.indptr).max())
        given = rows, as_interactions(block, block.data), own[items], scales
        neighbors.find_neighbors(*given, space, ids[items], scores[items])
        # A score's bits ride below its id, so that one quick sort orders both.
        keys = np.sort(ids[items].astype(np.int64) << 32 | scores[items].view(np.int32), axis=1)
        ids[items] = keys >> 32
        scores[items] = keys.astype(np.int32).view(np.float32)

    # Where a few items have many users each, their audiences would take much memory.
    size = min(BLOCK * n_items // max(len(rows.indices), 1) + 1, _ITEMS_PER_BLOCK)
    for_each_block(task, len(own), size, num_threads)
    indptr = np.arange(len(own) + 1) * table[1]
    found = make_csr(scores.ravel(), ids.ravel(), indptr, (len(own), n_items))
    found.eliminate_zeros()
    return found


def cosine_links(
    sources: csr_array, targets: csr_array, shrinkage: float, count: int, num_threads: int
) -> csr_array:
    """Return links from users' items in one matrix to their items in another.

    ``shrinkage`` is added to each item's count, so that a chance meeting is not a strong link.
    """
    scales, source_scales = ((count_columns(m) + shrinkage) ** -0.5 for m in (targets, sources))
    audiences = with_values(sources, np.ones(sources.nnz, np.float32)).T.tocsr()
    links = nearest(audiences, as_interactions(targets), scales, count, num_threads)
    links.data *= source_scales[entry_rows(links)]
    return links
