"""How much each feature counts, a ridge regression from features to factors, and look-alikes.

Items that share a rare feature are found exactly. Where common features or embeddings would make
that an items x items step, the leaves of a few random trees stand in for them as rare features,
and the best candidates are then measured exactly.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._data.checks import check_links
from .._data.matrices import FeatureMatrix
from .._evaluation.holdouts import FEWEST_USERS
from .._kernels.arrays import as_interactions, frozen, vectors_of
from .._kernels.neighbors import fill_sparse_products
from .._kernels.sparse import count_columns, entry_rows, make_csr, select_entries, subsample
from .._kernels.threads import for_each_block
from .links import nearest

# A group counts in full if it tells this share of what the best one does.
_AMPLE_SHARE = 0.25
# A feature's own weight leans on the usual one, and is then softened.
_BORROWED_ROWS, _POWER, _FAINT = 5, 0.35, 0.01
_MOST_SCALED_ROWS = 50_000

_PENALTIES, _TRIED_COLUMNS = np.array([1.5, 4, 10, 25], np.float32), 8
# Ranking does best with a lighter penalty than the squared error does.
_LIGHTENING = 0.4
# Conjugate gradients are stopped early, which ranks as well as solving.
_STEPS, _COLUMNS_PER_BLOCK = 4, 17
# Of a large catalogue, this many entries are learned from, and fewer choose the penalty.
_MOST_ENTRIES, _MOST_TRIED_ENTRIES = 2**22, 2**20

N_LOOK_ALIKES = 50
# Added to the sum of an item's strengths, so that faint likenesses stay faint.
_COSINE_POWER, _SHRINKAGE = 3, 0.03
# A search with more products than this is approximate. A rare feature has at most this many items.
MOST_PRODUCTS, _RARE = 400_000_000, 512
_TREES, _LEAF, _SKETCH = 8, 96, 32
_ITEMS_PER_CHUNK, _ITEMS_PER_BLOCK = 2**16, 1024


def rarities(given: FeatureMatrix) -> np.ndarray:
    """Return the inverse document frequency of counts, and 1 in a group of other numbers.

    A feature that one row has, or that all have alike, tells no rows apart, and gets 0.
    """
    matrix, groups = given
    counts = count_columns(matrix)
    n_rows = np.count_nonzero(np.diff(matrix.indptr))
    some_value = np.zeros(len(groups), np.float32)
    some_value[matrix.indices] = matrix.data
    varies = np.zeros(len(groups), bool)
    is_count = np.ones(groups.max(initial=0) + 1, bool)
    varies[matrix.indices[matrix.data != some_value[matrix.indices]]] = True
    is_count[groups[matrix.indices[(matrix.data < 0) | (matrix.data % 1 != 0)]]] = False
    values = np.where(is_count[groups], 1 + np.log((1 + n_rows) / (1 + counts)), 1)
    return (values * (counts > 1) * (varies | (counts < n_rows))).astype(np.float32)


def unit_rows(matrix: csr_array, scales: np.ndarray) -> csr_array:
    """Return rows of length 1 or 0, with a column for each feature that has a scale."""
    is_used = scales > 0
    kept = select_entries(matrix, is_used[matrix.indices])
    values = kept.data * scales[kept.indices].astype(np.float64)
    rows = entry_rows(kept)
    values /= np.sqrt(np.bincount(rows, values**2, len(kept.indptr)))[rows]
    columns = np.cumsum(is_used)[kept.indices] - 1
    shape = (kept.shape[0], int(is_used.sum()))
    return make_csr(values.astype(np.float32), columns, kept.indptr, shape)


def _likeness(rows: csr_array, directions: np.ndarray) -> float:
    """Return the mean cosine of the directions of two rows that share features, plus its error."""
    squares = rows.multiply(rows)
    counts = np.maximum(count_columns(rows), 2)
    masses = squares.sum(axis=0)
    sums = rows.T @ directions
    # Each feature speaks for its rows, and not for their pairs, so that common ones do not decide.
    means = (np.einsum("ij,ij->i", sums, sums) - masses) / (counts - 1)
    total = max(float(masses[count_columns(rows) > 1].sum()), 1e-6)
    error = np.sqrt(2 * ((masses / counts) ** 2).sum() / directions.shape[1]) / total
    return max(float(means.sum()) / total, 0.0) + min(float(error), 1.0)


def _group_weights(given: FeatureMatrix, scales: np.ndarray, directions: np.ndarray) -> np.ndarray:
    found = np.full(given.groups.max(initial=0) + 1, np.nan)
    order = np.argsort(given.groups, kind="stable")
    columns = given.matrix.tocsc()
    for group, members in enumerate(np.split(order, np.cumsum(np.bincount(given.groups))[:-1])):
        rows = unit_rows(columns[:, members].tocsr(), scales[members])
        if (count_columns(rows) > 1).any():
            found[group] = _likeness(rows, directions)
    # A group that no two rows share yet gets the benefit of the doubt.
    ample = _AMPLE_SHARE * np.nan_to_num(found).max() or 1
    return np.sqrt(np.fmin(found / ample, 1)).astype(np.float32)


def _own_weights(matrix: csr_array, directions: np.ndarray) -> np.ndarray:
    """Return weights near 1: higher if a feature's rows are unusually alike for so many."""
    weights = np.ones(matrix.shape[1], np.float32)
    counts = count_columns(matrix)
    # Every row has every number of an embedding, so sharing one says nothing.
    is_shared = (counts > 1) & (counts < matrix.shape[0] / 2)
    sums, counts = matrix[:, is_shared].astype(bool).T @ directions, counts[is_shared]
    totals = (np.einsum("ij,ij->i", sums, sums) - counts) / counts  # (count - 1) mean cosines
    sizes = np.unique(np.minimum(np.log2(counts), 8).astype(int), return_inverse=True)[1]
    usual = np.maximum(np.bincount(sizes, totals) / np.bincount(sizes, counts - 1), _FAINT)[sizes]
    ratios = (totals / usual + _BORROWED_ROWS) / (counts - 1 + _BORROWED_ROWS)
    weights[is_shared] = np.clip(ratios, 0.1, 10) ** _POWER
    return weights


def learn_scales(
    given: FeatureMatrix, factors: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the features' scales and the groups' weights, by how alike their rows' factors are."""
    scales = rarities(given)
    used = subsample(np.flatnonzero(counts), _MOST_SCALED_ROWS)
    sample = given._replace(matrix=given.matrix[used])
    directions = vectors_of(factors)[used]
    directions = directions - directions.sum(axis=0) / max(len(used), 1)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12
    group_weights = _group_weights(sample, scales, directions)
    scales *= group_weights[given.groups] * _own_weights(sample.matrix, directions)
    return scales, group_weights


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->j", left, right)) + 1e-30


def _usable(rows: csr_array, counts: np.ndarray, most: int) -> np.ndarray:
    """Return the rows to learn from, which are a sample of very many."""
    lengths = np.diff(rows.indptr)
    used = np.flatnonzero((counts > 0) & (lengths > 0))
    return subsample(used, max(len(used) * most // max(int(lengths[used].sum()), 1), 1))


def _solve(
    rows: csr_array, targets: np.ndarray, counts: np.ndarray, penalties: np.ndarray, threads: int
) -> np.ndarray:
    """Return the coefficients for each column of the targets, with that column's penalty.

    A row counts by the logarithm of its count, since a vector from few events is mostly noise.
    """
    weights = np.log1p(counts, dtype=np.float32)
    values = rows.data * np.repeat(weights / weights.mean(), np.diff(rows.indptr))
    weighted = make_csr(values, rows.indices, rows.indptr, rows.shape).T.tocsr()
    squares = np.bincount(rows.indices, values * rows.data, rows.shape[1]).astype(np.float32)
    result = np.empty((rows.shape[1], targets.shape[1]), np.float32)

    def solve(columns: slice) -> None:
        residual, penalty = weighted @ targets[:, columns], penalties[columns]
        scales = 1 / (squares[:, None] + penalty)
        solution, direction = np.zeros_like(residual), residual * scales
        size = _dots(residual, direction)
        for _ in range(_STEPS):
            moved = weighted @ (rows @ direction) + penalty * direction
            step = size / _dots(direction, moved)
            solution += step * direction
            residual -= step * moved
            scaled = residual * scales
            size, previous = _dots(residual, scaled), size
            direction = scaled + size / previous * direction
        result[:, columns] = solution

    for_each_block(solve, targets.shape[1], _COLUMNS_PER_BLOCK, threads)
    return result


def _mean(factors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    weights = np.log1p(counts) + 1e-30
    return np.asarray(np.einsum("i,ij->j", weights / weights.sum(), factors), np.float32)


def choose_penalty(rows: csr_array, factors: np.ndarray, counts: np.ndarray, threads: int) -> float:
    """Return a penalty, by how well each predicts a few columns of a quarter of the rows."""
    used = np.random.default_rng(0).permutation(_usable(rows, counts, _MOST_TRIED_ENTRIES))
    held, used = np.split(used, [len(used) // 4])
    if len(held) < FEWEST_USERS:
        return float(_PENALTIES[0])
    tried = factors[:, :_TRIED_COLUMNS].astype(np.float32)
    targets = np.tile(tried - _mean(tried, counts), len(_PENALTIES))
    penalties = _PENALTIES.repeat(tried.shape[1])
    predicted = rows[held] @ _solve(rows[used], targets[used], counts[used], penalties, threads)
    errors = _mean((predicted - targets[held]) ** 2, counts[held]).reshape(len(_PENALTIES), -1)
    return float(_PENALTIES[errors.sum(axis=1).argmin()]) * _LIGHTENING


def fit_ridge(
    rows: csr_array, factors: np.ndarray, counts: np.ndarray, penalty: float, threads: int
) -> np.ndarray:
    """Return the factors' mean row, and then a row of coefficients for each feature."""
    result = np.zeros((1 + rows.shape[1], factors.shape[1]), np.float32)
    result[0] = _mean(factors, counts)
    if len(used := _usable(rows, counts, _MOST_ENTRIES)):
        targets = factors[used].astype(np.float32) - result[0]
        penalties = np.full(factors.shape[1], penalty, np.float32)
        result[1:] = _solve(rows[used], targets, counts[used], penalties, threads)
    return result


def _leaves(points: np.ndarray, seed: int) -> np.ndarray:
    """Halve the points again and again, across the line between two of them; return their parts."""
    rng, count = np.random.default_rng(seed), len(points)
    order = rng.permutation(count)
    places = np.arange(count)
    n_parts = 1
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
    units = np.array([-1, 1], np.float32)
    signs = np.random.default_rng(0).choice(units, (is_common.sum(), _SKETCH))
    points = common[members][:, is_common] @ signs
    points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-12
    values = np.sqrt(squares[members] / _TREES).astype(np.float32)
    trees = [rare] * _TREES

    def grow(tree: slice) -> None:
        leaves = _leaves(points, tree.start)
        shape = rows.shape[0], leaves.max() + 1
        trees[tree.start] = csr_array((values, (members, leaves)), shape)

    for_each_block(grow, _TREES, 1, num_threads)
    return sparse.hstack([rare, *trees], format="csr")


def measure_cosines(
    rows: csr_array, targets: np.ndarray, found: csr_array, threads: int
) -> csr_array:
    """Return the candidates' exact cosines, where those are positive."""
    data, wanted = as_interactions(rows, rows.data), as_interactions(found)

    def task(block: slice) -> None:
        part = wanted.of(block)
        dense = np.zeros(rows.shape[1], np.float32)
        fill_sparse_products(data, frozen(targets[block], np.int32), part, dense, found.data)

    for_each_block(task, len(targets), _ITEMS_PER_BLOCK, threads)
    return select_entries(found, found.data > 0)


def find_cosines(
    rows: csr_array, counts: np.ndarray, targets: np.ndarray, num_threads: int
) -> csr_array:
    """Return links into some sorted items, from those most like them among the items with counts.

    The features ``rows`` have length 1, and a link is their cosine.
    """
    n_items = rows.shape[0]
    check_links(n_items, N_LOOK_ALIKES)
    is_source, keys = counts > 0, rows
    sizes = count_columns(rows[is_source])
    products = (sizes * count_columns(rows[targets])).sum()
    if not (is_exact := products <= MOST_PRODUCTS):
        keys = _with_leaves(rows, sizes > _RARE, targets, num_threads)
    sources = select_entries(keys, np.repeat(is_source, np.diff(keys.indptr))).T.tocsr()
    sources = as_interactions(sources, sources.data)
    # Of equal items, the more popular is in more histories.
    scales = 1 + 1e-4 * np.log1p(counts)
    parts = [csr_array((0, n_items), dtype=np.float32)]
    for start in range(0, len(targets), _ITEMS_PER_CHUNK):
        chunk = targets[start : start + _ITEMS_PER_CHUNK]
        found = nearest(keys[chunk], sources, scales, N_LOOK_ALIKES, num_threads, owners=chunk)
        parts.append(found if is_exact else measure_cosines(rows, chunk, found, num_threads))
    links = sparse.vstack(parts, format="csr").T.tocsr()
    return make_csr(links.data, targets[links.indices], links.indptr, (n_items, n_items))


def as_strengths(cosines: csr_array) -> csr_array:
    """Turn cosines, in place, into links whose sum into any item is less than 1."""
    cosines.data **= _COSINE_POWER
    cosines.data /= (cosines.sum(axis=0) + _SHRINKAGE)[cosines.indices]
    cosines.eliminate_zeros()
    return cosines


def both_ways(
    cosines: csr_array, rows: csr_array, counts: np.ndarray, targets: np.ndarray, num_threads: int
) -> csr_array:
    """Return some targets' cosines in both directions, and those between items without counts."""
    is_cold = counts == 0
    cosines = cosines + find_cosines(rows, is_cold * 1.0, targets[is_cold[targets]], num_threads)
    return cosines.maximum(cosines.T.tocsr())
