"""All that a fitted ``EventRecommender`` knows, in one object that an update replaces."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from .._data.checks import check
from .._data.pairs import Pairs
from .._data.recent import Recent
from .._data.schema import Schema
from .._data.stored import Arrays, require
from .._io.tables import pack_tables, read_pairs, read_schema
from .._kernels.arrays import is_trained
from .._kernels.sparse import thinned
from .._serving.buyers import activities_of
from .._serving.companions import find_companions
from .._serving.filters import NO_FILTERS, Filters
from .._serving.index import Index, import_faiss
from .._serving.model import Model
from .._serving.predictor import Predictor, Request
from .._serving.related import Relation, directions_of
from .._serving.score import Score
from .._serving.substitutes import find_substitutes
from .._terms.look_alikes import LookAlikes
from .._terms.neighbors import Neighbors
from .._terms.order import lateness_of
from .._terms.other_kinds import OtherKinds
from .._terms.term import ANYTHING, ONLY_NEW, ONLY_REPEATS
from .._terms.trend import Trend
from .base import lock_of, model_of
from .isrank import ISRank
from .pipelines import as_trained, final_model

# An index is tuned on the lists of this many users.
_SAMPLE = 500


@dataclass(frozen=True, eq=False)
class EventModel:
    """An estimator, whose model has every term, with the ids and the histories that it serves."""

    estimator: BaseEstimator
    schema: Schema
    pairs: Pairs
    template_params: dict[str, str]  # As they last stood, to tell which ones have been set since.
    _indexes: dict[Score, Index | None] = field(default_factory=dict, init=False)

    @property
    def core(self) -> ISRank:
        """The fitted ``ISRank``."""
        return final_model(self.estimator)

    @property
    def model(self) -> Model:
        """Its present model."""
        return model_of(self.core)

    @property
    def reads_order(self) -> bool:
        """Whether the order of a visitor's events matters."""
        return self.model.needs_order or self.schema.kinds is not None

    @property
    def takes_times(self) -> bool:
        """Whether a request brings the times of the stored events."""
        return self.reads_order and self.pairs.by_kind.has_times

    @cached_property
    def companions(self) -> Relation:
        """What goes with each item. Like the next two, it is derived on first use."""
        directions, liked = directions_of(self.model.factors.items), self.pairs.liked
        if (trend := self.model.find(Trend)) is None:
            trends = np.zeros(len(directions))
        else:
            trends = lateness_of(liked) if liked.are_positions else trend.log_ratios / 2
        return find_companions(liked, directions, trends, self.core.num_threads)

    @cached_property
    def substitutes(self) -> Relation:
        """What is like each item."""
        terms = {
            "neighbours": self.model.find(Neighbors),
            "look-alikes": self.model.find(LookAlikes),
        }
        return find_substitutes(
            {n: term.links for n, term in terms.items() if term}, self.pairs.liked
        )

    @cached_property
    def activities(self) -> np.ndarray:
        """How active each user is expected to be."""
        return activities_of(self.pairs)

    def predictor(self) -> Predictor:
        """Return a predictor that takes histories through any pipeline."""
        return Predictor(self.model, self.core.num_threads, partial(as_trained, self.estimator))

    def index(self, list_type: str, approximate: bool) -> Index | None:
        """Return the index of a type of list, if one is wanted. It is built on first use."""
        if not check("approximate", approximate):
            return None
        import_faiss()
        score = self.model.score(list_type)
        if score not in self._indexes and list_type != ONLY_REPEATS:
            with lock_of(self):
                if score not in self._indexes:  # Another thread may have built it meanwhile.
                    users = thinned(np.flatnonzero(is_trained(self.model.factors.users)), _SAMPLE)
                    sample = self.request(users, list_type, 10)
                    self._indexes[score] = self.predictor().index_for(sample)
        return self._indexes.get(score)

    def type_of_list(self, filter_already_liked_items: bool | str, only_repeats: bool) -> str:
        """Return the type of list that a call's arguments ask for."""
        is_automatic = isinstance(filter_already_liked_items, str)
        if is_automatic and filter_already_liked_items != "auto":
            raise ValueError(
                'filter_already_liked_items must be True, False or "auto"; got '
                f"{filter_already_liked_items!r}."
            )
        is_filtered = not is_automatic and bool(filter_already_liked_items)
        if not check("only_repeats", only_repeats):
            return (
                self.model.default_list if is_automatic else ONLY_NEW if is_filtered else ANYTHING
            )
        if ONLY_REPEATS not in self.model.weights:
            raise ValueError(
                "only_repeats=True needs a model that has learned repeats. Fit it with time=, and "
                "with repeats=True or a log in which some user takes an item twice."
            )
        if is_filtered:
            raise ValueError("only_repeats=True and filter_already_liked_items=True leave no item.")
        return ONLY_REPEATS

    def request(
        self,
        users: np.ndarray,
        list_type: str,
        n: int = 0,
        filters: Filters = NO_FILTERS,
        recent: Recent | None = None,
        index: Index | None = None,
    ) -> Request:
        """Ask for some users' lists, from their stored histories. That of user -1 is empty."""
        stored = self.pairs.by_kind.take(users, self.takes_times)
        pairs = self.pairs.regrouped(stored if recent is None else recent.after(stored))
        return Request(
            list_type=list_type,
            n=n,
            users=users,
            pairs=pairs,
            is_changed=None if recent is None else recent.has_events,
            filters=filters,
            index=index,
        )

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the header and the arrays of all but the estimator."""
        header, arrays = pack_tables(self.schema, self.pairs)
        return header | {"template_params": self.template_params}, arrays

    @classmethod
    def unpack(
        cls, header: dict[str, Any], arrays: Arrays, estimator: BaseEstimator
    ) -> "EventModel":
        """Undo :meth:`pack`. Every part is checked against the estimator's model."""
        model = model_of(final_model(estimator))
        users, items, described = model.factors.users, model.factors.items, model.find(LookAlikes)
        require(users.shape[1] == items.shape[1] > 1, "factors")
        schema = read_schema(header, arrays, (len(users), len(items)))
        pairs = read_pairs(header, arrays, (len(users), len(items)))
        require(pairs.has_times or not model.needs_order, "terms")
        if (term := model.find(OtherKinds)) is not None:
            require(schema.kinds and schema.kinds.names == term.kinds.names, "kinds")
            require(schema.kinds and np.array_equal(schema.kinds.roles, term.kinds.roles), "roles")
            require(bool(term.duration) == pairs.has_times, "duration")
        if (encoder := schema.item_encoder) is not None:
            require(described and np.array_equal(encoder.groups, described.groups), "encoder")
        return cls(estimator, schema, pairs, dict(header["template_params"]))


class Fitted:
    """What an ``EventRecommender``'s groups of methods share."""

    _model: EventModel | None = None

    @property
    def _fitted(self) -> EventModel:
        if self._model is None:
            raise NotFittedError("This EventRecommender is not fitted yet. Call 'fit' first.")
        return self._model
