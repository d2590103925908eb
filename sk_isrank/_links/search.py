"""The largest entries in each row of a sparse product, which is never held whole."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from .._kernels import neighbors
from .._kernels.arrays import as_interactions, frozen
from .._kernels.group import Interactions
from .._kernels.threads import for_each_block
from .._sparse import BLOCK, count_columns, entry_rows, make_csr, with_values

_ITEMS_PER_BLOCK = 512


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
    ids, scores = np.full(table, -1, np.int32), np.zeros(table, np.float32)

    def task(items: slice) -> None:
        block = audiences(items) if callable(audiences) else audiences[items]
        space = neighbors.Space.of(n_items, np.diff(block.indptr).max())
        given = rows, as_interactions(block, block.data), own[items], scales
        neighbors.find_neighbors(*given, space, ids[items], scores[items])
        # A score's bits ride below its id, so that one quick sort orders both.
        keys = np.sort(ids[items].astype(np.int64) << 32 | scores[items].view(np.int32), axis=1)
        ids[items], scores[items] = keys >> 32, keys.astype(np.int32).view(np.float32)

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
