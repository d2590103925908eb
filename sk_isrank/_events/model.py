"""A fitted event model: ids, histories and factors, and the lists that they give."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.pipeline import Pipeline

from .._isrank import ISRank
from .._model import Model
from .._ranking.predictor import log_shares, pair_scores, rank_for_users
from .._ranking.workers import Ranker
from .._training.fold_in import fold_in_users
from .._validation.matrices import as_matrix, count_columns
from .ids import Vocabulary, as_ids
from .log import Columns, Histories
from .trend import Trend, recent_counts, with_trend


def final_model(estimator: Any) -> ISRank:
    """Return the ``ISRank`` that an estimator is or ends in."""
    while isinstance(estimator, Pipeline):
        estimator = estimator.steps[-1][1]
    if not isinstance(estimator, ISRank):
        raise ValueError(
            f"estimator must be an ISRank, or a Pipeline that ends in one; got {estimator!r}."
        )
    return estimator


def model_input(estimator: Any, matrix: csr_matrix) -> csr_matrix:
    """Return the matrix to fit on: all ones, unless values are used, so repeats do not count."""
    if final_model(estimator).use_values:
        return matrix
    return csr_matrix(
        (np.ones(matrix.nnz, np.float32), matrix.indices, matrix.indptr), matrix.shape
    )


@dataclass(frozen=True, eq=False)
class EventModel:
    """All that an ``EventRecommender`` knows, in one object that an update replaces."""

    estimator: Any
    columns: Columns
    user_ids: Vocabulary
    item_ids: Vocabulary
    histories: Histories
    trend: Trend | None
    is_dated: bool
    backend: str

    @property
    def core(self) -> ISRank:
        """The fitted ``ISRank``."""
        return final_model(self.estimator)

    @cached_property
    def counts(self) -> np.ndarray:
        """Each item's number of users."""
        return count_columns(self.histories.matrix)

    @cached_property
    def popularity(self) -> np.ndarray:
        """The counts, weighted by recency if there is a trend."""
        return recent_counts(self.histories, self.trend.half_life) if self.trend else self.counts

    @cached_property
    def item_factors(self) -> np.ndarray:
        """The served item factors, with the trend in their bias."""
        items = self.core.item_factors_
        if self.trend is None:
            return items
        return with_trend(items, self.counts, self.popularity, self.trend.strength)

    @cached_property
    def _served_model(self) -> Model:
        # A new history is recent. Folded in without the trend, it would count the trend twice.
        return replace(self.core._model, item_factors=self.item_factors)

    def ranker(self) -> Ranker:
        """Return a ranker of the served items."""
        return Ranker(self.item_factors, self.core.num_threads)

    def candidates(self, items: Any, filter_items: Any) -> np.ndarray | None:
        """Return the positions that may be recommended, or None for all. Skip unknown ids."""
        if items is None and filter_items is None:
            return None
        allowed = np.full(len(self.item_ids), items is None)
        for ids, is_allowed in ((items, True), (filter_items, False)):
            if ids is not None:
                positions = self.item_ids.find(as_ids(ids, "item"))
                allowed[positions[positions >= 0]] = is_allowed
        return np.flatnonzero(allowed)

    def known_users(self, rows: np.ndarray) -> tuple[np.ndarray, csr_matrix]:
        """Return the factors and histories of rows, which are zero and empty for row -1."""
        is_known = rows >= 0
        factors = self.core.user_factors_[rows] * is_known[:, None]
        stored = self.histories.matrix[rows[is_known]]
        indptr = stored.indptr[np.append(0, np.cumsum(is_known))]
        shape = (len(rows), len(self.item_ids))
        return factors, csr_matrix((stored.data, stored.indices, indptr), shape)

    def fold_in(self, histories: csr_matrix) -> np.ndarray:
        """Return user factors for new histories, which go through the whole pipeline."""
        step, matrix = self.estimator, model_input(self.estimator, histories).copy()
        while isinstance(step, Pipeline):
            matrix, step = step[:-1].transform(matrix) if len(step) > 1 else matrix, step[-1]
        return fold_in_users(self._served_model, as_matrix(matrix), step.num_threads)

    def rank(
        self,
        ranker: Ranker,
        users: np.ndarray,
        excluded: csr_matrix | None,
        n: int,
        candidates: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return item positions, scores, and which users got the popular items."""
        rows, popularity = np.arange(len(users)), self.popularity
        return rank_for_users(
            ranker, users, rows, n, popularity=popularity, candidates=candidates, excluded=excluded
        )

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the scores of pairs of positions, as the lists give them; NaN for item -1."""
        scores = pair_scores(self.core.user_factors_, self.item_factors, users, items)
        scores[users < 0] = log_shares(self.popularity)[items[users < 0]]
        scores[items < 0] = np.nan
        return scores
