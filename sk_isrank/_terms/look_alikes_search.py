"""Link each item from the items with events whose features are nearest to its own.

Items that share a rare feature are found exactly. Where common features or embeddings would make
that an items x items step, the leaves of a few random trees stand in for them as rare features,
and the best candidates are then measured exactly.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._data.checks import check_links
from .._kernels.arrays import as_interactions, frozen
from .._kernels.neighbors import fill_sparse_products
from .._kernels.sparse import count_columns, entry_rows, make_csr, select_entries
from .._kernels.threads import for_each_block
from .links import nearest

N_LOOK_ALIKES = 50
# Added to the sum of an item's strengths, so that faint likenesses stay faint.
_POWER, _SHRINKAGE = 3, 0.03
# A search with more products than this is approximate. A rare feature has at most this many items.
MOST_PRODUCTS, _RARE = 400_000_000, 512
_TREES, _LEAF, _SKETCH = 8, 96, 32
_ITEMS_PER_CHUNK, _ITEMS_PER_BLOCK = 2**16, 1024


def _leaves(points: np.ndarray, seed: int) -> np.ndarray:
    """Halve the points again and again, across the line between two of them; return their parts."""
    rng, count = np.random.default_rng(seed), len(points)
    order, places, n_parts = rng.permutation(count), np.arange(count), 1
    while count > _LEAF * n_parts:
        parts = places * n_parts // count
        starts = np.searchsorted(parts, np.arange(n_parts + 1))
        first, second = order[rng.integers(starts[:-1], starts[1:], (2, n_parts))]
        lines = points[first] - points[second] + 1e-3 * rng.random(_SKETCH, np.float32)
        heights = np.einsum("ij,ij->i", points[order], lines[parts])
        order, n_parts = order[np.argsort(parts * (np.ptp(heights) + 1.0) + heights)], 2 * n_parts
    leaves = np.empty(count, np.int32)
    leaves[order] = places * n_parts // count
    return leaves


def _with_leaves(
    rows: csr_array, is_common: np.ndarray, targets: np.ndarray, num_threads: int
) -> csr_array:
    """Return the rows with leaves in place of their common features, where those matter."""
    in_common = is_common[rows.indices]
    rare, common = select_entries(rows, ~in_common), select_entries(rows, in_common)
    squares = np.bincount(entry_rows(common), common.data**2, rows.shape[0])
    if not (squares[targets] > 0.5).any():
        return rare
    members = np.flatnonzero(squares > 0.25)
    signs = np.random.default_rng(0).choice(
        np.array([-1, 1], np.float32), (is_common.sum(), _SKETCH)
    )
    points = common[members][:, is_common] @ signs
    points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-12
    values, trees = np.sqrt(squares[members] / _TREES).astype(np.float32), [rare] * _TREES

    def grow(tree: slice) -> None:
        leaves = _leaves(points, tree.start)
        shape = rows.shape[0], leaves.max() + 1
        trees[tree.start] = csr_array((values, (members, leaves)), shape)

    for_each_block(grow, _TREES, 1, num_threads)
    return sparse.hstack([rare, *trees], format="csr")


def _measured(rows: csr_array, targets: np.ndarray, found: csr_array, threads: int) -> csr_array:
    """Return the candidates' exact cosines, where those are positive."""
    data, wanted = as_interactions(rows, rows.data), as_interactions(found)

    def task(block: slice) -> None:
        part = wanted._replace(indptr=wanted.indptr[block.start : block.stop + 1])
        dense = np.zeros(rows.shape[1], np.float32)
        fill_sparse_products(data, frozen(targets[block], np.int32), part, dense, found.data)

    for_each_block(task, len(targets), _ITEMS_PER_BLOCK, threads)
    return select_entries(found, found.data > 0)


def _strengths(cosines: csr_array) -> csr_array:
    cosines.data **= _POWER
    cosines.data /= np.repeat(cosines.sum(axis=1) + _SHRINKAGE, np.diff(cosines.indptr))
    return select_entries(cosines, cosines.data > 0)


def find_look_alikes(
    rows: csr_array, counts: np.ndarray, targets: np.ndarray, num_threads: int
) -> csr_array:
    """Return the links into some items, which are sorted. Their features ``rows`` have length 1."""
    check_links(n_items := rows.shape[0], N_LOOK_ALIKES)
    is_source, keys = counts > 0, rows
    sizes = count_columns(rows[is_source])
    products = (sizes * count_columns(rows[targets])).sum()
    if not (is_exact := products <= MOST_PRODUCTS):
        keys = _with_leaves(rows, sizes > _RARE, targets, num_threads)
    sources = select_entries(keys, np.repeat(is_source, np.diff(keys.indptr))).T.tocsr()
    sources = as_interactions(sources, sources.data)
    # Of equal items, the more popular is in more histories.
    scales, parts = 1 + 1e-4 * np.log1p(counts), [csr_array((0, n_items), dtype=np.float32)]
    for start in range(0, len(targets), _ITEMS_PER_CHUNK):
        chunk = targets[start : start + _ITEMS_PER_CHUNK]
        found = nearest(keys[chunk], sources, scales, N_LOOK_ALIKES, num_threads, owners=chunk)
        parts.append(_strengths(found if is_exact else _measured(rows, chunk, found, num_threads)))
    links = sparse.vstack(parts, format="csr").T.tocsr()
    return make_csr(links.data, targets[links.indices], links.indptr, (n_items, n_items))
