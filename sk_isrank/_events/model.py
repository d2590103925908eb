"""A fitted event model: ids, pairs and factors, and the lists that they give."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array, csr_matrix
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from .._base.factors import model_of
from .._base.wrappers import unwrap
from .._features.profiles import Profiles
from .._isrank import ISRank
from .._model import Popularity
from .._ranking.batch import Served
from .._ranking.filters import NO_FILTERS, Filters
from .._ranking.predictor import Predictor, Request
from .._ranking.terms import Terms, Weights
from .._sparse import count_columns, make_csr
from .._validation.matrices import MatrixLike, as_matrix
from .encoder import Encoder
from .ids import Vocabulary
from .log import Columns
from .pairs import Pairs
from .rows import ANYTHING, ONLY_NEW, ONLY_REPEATS, Switches
from .terms import LearnedTerms, lateness, return_rates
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
    if isinstance(estimator, ISRank):
        return model_input(estimator, histories)
    # The steps have not seen the last items, which only a table of features had.
    width = getattr(estimator, "n_features_in_", None) or histories.shape[1]
    known = as_matrix(unwrap(estimator, model_input(estimator, histories[:, :width]))[1])
    return sparse.hstack([known, model_input(final_model(estimator), histories[:, width:])], "csr")


class Shifts(NamedTuple):
    """What is added to each item's bias."""

    trend: np.ndarray | None
    total: np.ndarray | None  # Of all the terms that are the same for every user.
    served: np.ndarray | None  # With the level of the items without events.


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
    terms: LearnedTerms | None = None
    item_encoder: Encoder | None = None
    user_encoder: Encoder | None = None
    profiles: Profiles | None = None
    # Once some pairs are forgotten, and until the next update, what they all said of each item.
    statistics: dict[str, np.ndarray] | None = None

    @property
    def core(self) -> ISRank:
        """The fitted ``ISRank``."""
        return final_model(self.estimator)

    @cached_property
    def counts(self) -> np.ndarray:
        """Each item's number of users."""
        return self.statistics["counts"] if self.statistics else count_columns(self.pairs.matrix)

    @cached_property
    def popularity(self) -> np.ndarray:
        """The counts, weighted by recency if there is a trend."""
        if self.statistics:
            return self.statistics["popularity"]
        return recent_counts(self.pairs, self.trend.half_life) if self.trend else self.counts

    @cached_property
    def _popular(self) -> Popularity:
        return Popularity(self.popularity, model_of(self.core).items.dtype)

    @cached_property
    def lateness(self) -> np.ndarray:
        """How late each item comes in its users' histories."""
        return self.statistics["lateness"] if self.statistics else lateness(self.pairs, self.counts)

    @cached_property
    def item_values(self) -> dict[str, np.ndarray]:
        """The values of the terms that are the same for every user."""
        values = {"trend": bias_shifts(self.counts, self.popularity, 1.0)} if self.trend else {}
        if self.terms is not None:
            values["count"] = logs = np.log1p(self.counts)
            if (features := model_of(self.core).features) is not None:
                # A new item's count says nothing, so it gets a typical one.
                logs += features.shares * (np.average(logs, weights=logs) - logs)
        if self.switches.sequential:
            values["lateness"] = self.lateness
        return values

    @cached_property
    def return_rates(self) -> np.ndarray:
        """The share of each item's users who came back for it."""
        if self.statistics:
            return self.statistics["return_rates"]
        return return_rates(self.pairs, self.counts)

    @cached_property
    def _shifts_by_row(self) -> dict[str, Shifts]:
        return {}

    @property
    def switches(self) -> Switches:
        """Which terms the model has."""
        return Switches() if self.terms is None else self.terms.switches

    @property
    def statistic_names(self) -> list[str]:
        """The attributes that sum up the pairs for each item, and that a score depends on."""
        sequential, repeats = self.switches
        return ["counts", "popularity", *["lateness"] * sequential, *["return_rates"] * repeats]

    @property
    def default_row(self) -> str:
        """What a list holds, unless a call says otherwise."""
        return ANYTHING if self.switches.repeats else ONLY_NEW

    def weights(self, row: str) -> Weights:
        """Return the weight of each of a row's terms."""
        model, weights = model_of(self.core), {"taste": 1.0}
        if self.terms is not None:
            weights |= self.terms.weights[row if self.switches.repeats else ONLY_NEW]
        else:
            weights |= {"trend": self.trend.strength} if self.trend else {}
            weights |= {"neighbours": model.links.weight} if model.links else {}
        if model.features is not None:
            # It was chosen among new items, and would upset the balance between those and repeats.
            is_apt = row == ONLY_NEW or not self.switches.repeats
            weights["look-alikes"] = model.features.weights.warm_look_alikes * is_apt
        return weights

    def shifts(self, row: str) -> Shifts:
        """Return what a row's terms add to each item's bias."""
        features = model_of(self.core).features
        if self.trend is None:
            return Shifts(None, None, None if features is None else features.shifts)
        if row not in self._shifts_by_row:
            weights = self.weights(row)
            parts = {name: weights[name] * values for name, values in self.item_values.items()}
            trend = parts.pop("trend")
            total = sum(parts.values(), start=trend)
            served = total if features is None else total + features.shifts
            self._shifts_by_row[row] = Shifts(trend, total, served)
        return self._shifts_by_row[row]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of format 1 lack some parts, and may hold derived arrays.
        clock = Clock("naive" if state.get("is_dated") else "number")
        lacking: dict[str, Any] = {field.name: None for field in fields(self)}
        lacking |= {"clock": clock, "template_params": {}}
        state = lacking | {"pairs": state.get("histories")} | state
        vars(self).update({field.name: state[field.name] for field in fields(self)})

    def predictor(self, row: str) -> Predictor:
        """Return a predictor of the estimator's present factors, with a row's weights."""
        model, threads, weights = model_of(self.core), self.core.num_threads, self.weights(row)
        links, successors, terms = model.links, None, None
        if self.terms is not None:
            links = links and links.with_weight(weights["neighbours"])
            successors = self.terms.successors
            successors = successors and successors.with_weight(weights["successors"])
            rates = self.return_rates if "repeat_rate" in weights else None
            terms = Terms(weights, model.items, self.counts, successors, rates, threads)
        features, shifts = model.features, self.shifts(row)
        look_alikes = None if features is None else features.bonus(weights["look-alikes"])
        return Predictor(
            model,
            threads,
            shifts=shifts.trend,
            popularity=self._popular,
            served=Served(model.items, shifts.served, links, successors, look_alikes),
            terms=terms,
            leanings=self.profiles.of if self.profiles else None,
        )

    def pairs_of(self, users: np.ndarray) -> Pairs:
        """Return some users' stored histories. That of user -1 is empty."""
        return self.pairs.take(users, with_times=self.terms is not None)

    def score_pairs(self, users: np.ndarray, items: np.ndarray, row: str) -> np.ndarray:
        """Return the scores of pairs of positions, in which -1 is an unknown id."""
        if not model_of(self.core).needs_histories and self.terms is None:
            request, owners = Request(users=users), np.arange(len(users))
        else:
            distinct, owners = np.unique(users, return_inverse=True)
            request = self.request(self.pairs_of(distinct), row, users=distinct)
        return self.predictor(row).score_pairs(request, owners, items)

    def request(
        self,
        pairs: Pairs,
        row: str,
        *,
        n: int = 0,
        users: np.ndarray | None = None,
        filters: Filters = NO_FILTERS,
    ) -> Request:
        """Ask for known users' lists, or else for those of histories, through any pipeline."""
        is_needed = users is None or model_of(self.core).needs_histories
        # A visitor's history is believed as it is given.
        horizon = self.terms.horizon if self.terms and users is not None else np.inf
        return Request(
            n=n,
            users=users,
            histories=as_trained(self.estimator, pairs.matrix) if is_needed else None,
            excluded=pairs.matrix if row == ONLY_NEW else None,
            filters=filters,
            timelines=pairs.timelines(horizon) if self.terms else None,
            only_repeats=row == ONLY_REPEATS,
        )
