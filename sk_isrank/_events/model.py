"""A fitted event model: ids, pairs and factors, and the lists that they give."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from .._base.factors import model_of
from .._base.wrappers import unwrap
from .._isrank import ISRank
from .._ranking.predictor import Predictor, Request, choose_candidates
from .._validation.indices import Ids
from .._validation.matrices import MatrixLike, as_matrix, count_columns, make_csr
from .ids import Vocabulary, as_ids
from .log import Columns
from .pairs import Pairs
from .times import Clock
from .trend import Trend, bias_shifts, recent_counts


def final_model(estimator: BaseEstimator) -> ISRank:
    """Return the ``ISRank`` that an estimator is or ends in."""
    core = estimator
    while isinstance(core, Pipeline):
        core = core[-1]
    if not isinstance(core, ISRank):
        raise ValueError(
            f"estimator must be an ISRank, or a Pipeline that ends in one; got {core!r}."
        )
    return core


def model_input(estimator: BaseEstimator, matrix: csr_array) -> MatrixLike:
    """Return the matrix to fit on: all ones, unless values are used, so repeats do not count."""
    core = final_model(estimator)
    if not core.use_values:
        ones = np.ones(matrix.nnz, np.float32)
        matrix = make_csr(ones, matrix.indices, matrix.indptr, matrix.shape)
    # A pipeline's steps may be written for implicit, and may work in place.
    return matrix if estimator is core else csr_matrix(matrix, copy=True)


def as_trained(estimator: BaseEstimator, histories: csr_array) -> csr_array:
    """Return histories as a fitted estimator's ``ISRank`` gets them, through any pipeline."""
    if histories.shape[0] == 0:
        return histories
    given = model_input(estimator, histories)
    return given if isinstance(estimator, ISRank) else as_matrix(unwrap(estimator, given)[1])


@dataclass(frozen=True, eq=False)
class EventModel:
    """All that an ``EventRecommender`` knows, in one object that an update replaces."""

    estimator: BaseEstimator
    columns: Columns
    user_ids: Vocabulary
    item_ids: Vocabulary
    pairs: Pairs
    trend: Trend | None
    clock: Clock
    backend: str
    template_params: dict[str, str]  # As they last stood, to tell which ones have been set since.

    @property
    def core(self) -> ISRank:
        """The fitted ``ISRank``."""
        return final_model(self.estimator)

    @cached_property
    def counts(self) -> np.ndarray:
        """Each item's number of users."""
        return count_columns(self.pairs.matrix)

    @cached_property
    def popularity(self) -> np.ndarray:
        """The counts, weighted by recency if there is a trend."""
        return recent_counts(self.pairs, self.trend.half_life) if self.trend else self.counts

    @cached_property
    def shifts(self) -> np.ndarray | None:
        """What the trend adds to each item's bias."""
        if self.trend is None:
            return None
        return bias_shifts(self.counts, self.popularity, self.trend.strength)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of format 1 lack some parts, and may hold derived arrays.
        clock = Clock("naive" if state.get("is_dated") else "number")
        state = {"pairs": state.get("histories"), "clock": clock, "template_params": {}} | state
        vars(self).update({field.name: state[field.name] for field in fields(self)})

    def predictor(self) -> Predictor:
        """Return a predictor of the estimator's present factors, with the trend."""
        core = self.core
        return Predictor(
            model_of(core), core.num_threads, shifts=self.shifts, popularity=self.popularity
        )

    def candidates(self, allowed: Ids | None, banned: Ids | None) -> np.ndarray | None:
        """Return the positions that may be recommended, or None for all. Skip unknown ids."""
        kept, left = (None if ids is None else self.known_items(ids) for ids in (allowed, banned))
        return choose_candidates(kept, left, len(self.item_ids))

    def known_items(self, ids: Ids) -> np.ndarray:
        """Return the positions of those items that the model knows."""
        positions = self.item_ids.find(as_ids(ids, "item"))
        return positions[positions >= 0]

    def histories(self, users: np.ndarray) -> csr_array:
        """Return some users' stored histories. That of user -1 is empty."""
        is_known = users >= 0
        stored = self.pairs.matrix[users[is_known]]
        indptr = stored.indptr[np.append(0, np.cumsum(is_known))]
        return make_csr(stored.data, stored.indices, indptr, (len(users), len(self.item_ids)))

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the scores of pairs of positions, in which -1 is an unknown id."""
        if model_of(self.core).links is None:
            return self.predictor().score_pairs(users, items)
        distinct, owners = np.unique(users, return_inverse=True)
        histories = as_trained(self.estimator, self.histories(distinct))
        return self.predictor().score_pairs(users, items, histories, owners)

    def request(
        self,
        n: int,
        histories: csr_array,
        *,
        users: np.ndarray | None = None,
        exclude_histories: bool = True,
        candidates: np.ndarray | None = None,
    ) -> Request:
        """Ask for known users' lists, or else for those of histories, through any pipeline."""
        is_needed = users is None or model_of(self.core).links is not None
        trained_on = as_trained(self.estimator, histories) if is_needed else None
        excluded = histories if exclude_histories else None
        return Request(
            n=n, users=users, histories=trained_on, excluded=excluded, candidates=candidates
        )
