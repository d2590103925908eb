"""A Faiss index of the items' rows, which finds likely candidates for a query."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import isqrt
from types import ModuleType
from typing import Any

import numpy as np

from .._kernels.products import multiply
from .._kernels.threads import for_each_block

_TRAINED_PER_CELL, _ROUNDS = 40, 6
# A direction in which the queries hardly vary counts as if it had this share of the mean variance.
_LEAST_VARIANCE = 1e-4
_QUERIES_PER_BLOCK = 256


def import_faiss() -> ModuleType:
    try:
        import faiss
    except ImportError as error:
        raise ImportError(
            "approximate=True needs Faiss. Install sk-isrank with the extra [faiss]."
        ) from error
    return faiss  # type: ignore[no-any-return]


@contextmanager
def _serial_faiss() -> Iterator[ModuleType]:
    """Keep Faiss to the calling thread. OpenMP's threads would hang in a process that forks."""
    faiss = import_faiss()
    previous = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield faiss
    finally:
        faiss.omp_set_num_threads(previous)


def _bases(rows: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return maps for centred rows and for queries, which keep their products.

    The queries become alike in all directions, so that the distance between two rows is that
    between their scores. Faiss encodes columns in pairs, so each wide one goes with a narrow one.
    Two columns of zeros follow.
    """
    variances, axes = np.linalg.eigh(queries.T.astype(float) @ queries / len(queries))
    spreads = np.sqrt(np.maximum(variances, _LEAST_VARIANCE * variances.mean()))
    whitened = rows @ (axes * spreads)
    principal = np.pad(np.linalg.eigh(whitened.T @ whitened)[1], [(0, 0), (len(axes) % 2, 0)])
    half = np.arange(principal.shape[1] // 2)
    paired = np.pad(principal[:, np.column_stack([half, ~half]).ravel()], [(0, 0), (0, 2)])
    return axes * spreads @ paired, axes / spreads @ paired


@dataclass(frozen=True, eq=False)
class Index:
    """Cells of similar rows, in which a row is a code of two bits for each column."""

    cells: Any  # Faiss's index.
    query_basis: np.ndarray
    # The cells that a first search reads, and the items that it returns.
    n_probes: int = 6
    n_candidates: int = 100

    @classmethod
    def of(cls, rows: np.ndarray, items: np.ndarray, queries: np.ndarray) -> "Index":
        """Index some items' rows, for queries that are like the given ones."""
        n_cells = min(2 * isqrt(len(items)), len(items) // _TRAINED_PER_CELL)
        sample = np.random.default_rng(0).permutation(items)[: _TRAINED_PER_CELL * n_cells]
        mean = rows[sample].mean(axis=0)
        row_basis, query_basis = _bases(rows[sample] - mean, queries)

        def mapped(some: np.ndarray) -> np.ndarray:
            points = np.ascontiguousarray(multiply(rows[some] - mean, row_basis))
            points[:, -1] = 1
            return points

        with _serial_faiss() as faiss:
            width = row_basis.shape[1]
            clusters = faiss.Kmeans(width, n_cells, niter=_ROUNDS)
            trained = mapped(sample)
            clusters.train(trained)
            # With this last column, a row joins its nearest centre, and a query reads the best.
            clusters.centroids[:, -1] = -(clusters.centroids[:, :-1] ** 2).sum(axis=1) / 2
            centres = faiss.IndexFlatIP(width)
            centres.add(clusters.centroids)
            metric = faiss.METRIC_INNER_PRODUCT
            cells = faiss.IndexIVFPQFastScan(centres, width, n_cells, width // 2, 4, metric)
            cells.by_residual = True
            cells.train(trained)
            for some in np.array_split(items, 1 + len(items) // 2**16):
                cells.add_with_ids(mapped(some), some)
        return cls(cells, query_basis.astype(np.float32))

    def search(self, queries: np.ndarray, n: int, n_probes: int, num_threads: int) -> np.ndarray:
        """Return about the best ``n`` items for each query, padded with -1."""
        ids = np.empty((len(queries), n), np.int64)

        def task(rows: slice) -> None:
            with _serial_faiss() as faiss:
                options = faiss.SearchParametersIVF(nprobe=min(n_probes, self.cells.nlist))
                points = multiply(queries[rows], self.query_basis)
                ids[rows] = self.cells.search(points, n, params=options)[1]

        for_each_block(task, len(queries), _QUERIES_PER_BLOCK, num_threads)
        return ids
