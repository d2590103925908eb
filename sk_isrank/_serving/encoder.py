"""Turn histories into shares of their latest items and into queries, in one compiled call."""

from typing import Any, cast

import numpy as np

from .._data.pairs import Pairs
from .._data.timelines import empty_timelines
from .._kernels.arrays import frozen, padded
from .._kernels.histories import Events, QueryEncoder, Recencies, encode_histories
from .._kernels.sparse import grown
from .._kernels.threads import for_each_block
from .._terms.parts import Latest, Recency

_USERS_PER_BLOCK = 512
# The kernel is compiled for each number of encoders, so fewer than this are padded with empty ones.
_USUAL_ENCODERS = 2
_NO_ROWS = frozen(np.empty((0, 0)), np.float32)
_NO_LAYERS = _NO_ROWS, _NO_ROWS, _NO_ROWS
_NO_TOTALS = frozen((), np.float64)


def _as_tables(recencies: list[Recency]) -> Recencies:
    reach = max(len(each.by_age) for each in recencies)
    by_age = np.array([grown(np.array(each.by_age), reach) for each in recencies])
    scales = np.array([[each.scale] for each in recencies]) / by_age.cumsum(axis=1)
    return Recencies(by_age, scales, np.array([each.basket_power for each in recencies]))


class SequenceEncoder:
    """The parts of a score that read the order of a history, laid out for the kernel.

    A query has the columns of each part that brings its own vectors, and then those of the factors.
    """

    def __init__(
        self, parts: list[tuple[float, Latest]], others: list[Recency], factors: np.ndarray
    ) -> None:
        self.recencies = [recency for _, part in parts for recency in part.recencies]
        self.recencies += [recency for recency in others if recency not in self.recencies]
        self._tables = _as_tables(self.recencies)
        n_extra = sum(part.vectors.shape[1] for _, part in parts if part.vectors is not None)
        self._width = n_extra + factors.shape[1]
        encoders = []
        first = column = 0
        for weight, part in parts:
            vectors = frozen(factors if part.vectors is None else part.vectors, np.float32)
            means = first, first + len(part.recencies)
            layers = tuple(frozen(layer, np.float32) for layer in part.layers) or _NO_LAYERS
            given = means, cast(Any, layers), float(weight * part.scale)
            if part.vectors is None:
                encoders.append(QueryEncoder(vectors, vectors.shape[1] - 1, *given, n_extra))
            else:
                encoders.append(QueryEncoder(vectors, vectors.shape[1], *given, column))
                column += vectors.shape[1]
            first = means[1]
        empty = QueryEncoder(_NO_ROWS, 0, (0, 0), _NO_LAYERS, 0.0, 0)
        self._encoders = (*encoders, *[empty] * (_USUAL_ENCODERS - len(encoders)))
        self._counting = frozen(np.arange(4 * padded(self._width)), np.int32)

    def encode(self, pairs: Pairs, num_threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the users' queries, and the entries' shares with a row for each recency."""
        indptr = frozen(pairs.matrix.indptr, np.int64)
        indices = frozen(pairs.matrix.indices, np.int32)
        n_times = frozen(pairs.n_times, np.int32)
        queries = np.zeros((len(indptr) - 1, self._width), np.float32)
        shares = np.zeros((len(self.recencies), len(indices)), np.float32)

        def task(users: slice) -> None:
            rows, times = indptr[users.start : users.stop + 1], pairs.times
            if len(rows) < len(indptr):
                times = times[pairs.starts[rows[0]] : pairs.starts[rows[-1]]]
            encode_histories(
                Events(rows, indices, _NO_TOTALS, n_times, frozen(times, np.float64)),
                float(pairs.horizon),
                self._tables,
                self._encoders,
                self._counting,
                empty_timelines(len(times), len(rows) - 1),
                np.empty((4, len(self._counting)), np.float32),
                shares,
                queries[users],
            )

        for_each_block(task, len(queries), _USERS_PER_BLOCK, num_threads)
        return queries, shares
