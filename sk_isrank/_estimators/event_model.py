"""All that a fitted ``EventRecommender`` knows, in one object that an update replaces."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from .._data.checks import Range, check
from .._data.pairs import Pairs
from .._data.requests import Recent
from .._data.schema import SIMILAR, Schema
from .._data.stored import require
from .._io.models import Packed, pack_model, pack_tables, read_pairs, read_schema, unpack_model
from .._kernels.arrays import is_trained
from .._kernels.sparse import subsample
from .._pris.factors import FactorModel
from .._serving.buyers import activities_of
from .._serving.derived import Derived, Value
from .._serving.filters import NO_FILTERS, Filters
from .._serving.index import Index, import_faiss
from .._serving.item_pages import ItemPage, find_companions, find_substitutes
from .._serving.model import Model
from .._serving.predictor import Request
from .._serving.steering import RuleCache
from .._terms.look_alikes import LookAlikes
from .._terms.neighbors import Neighbors
from .._terms.order import lateness_of
from .._terms.other_kinds import OtherKinds
from .._terms.term import ANYTHING, ONLY_NEW, ONLY_REPEATS, Prepare, unchanged
from .._terms.trend import Trend
from .base import lock_of
from .matrix_model import hardware_of, make_view
from .pipelines import as_trained, final_model, with_final_model

# An index is tuned on the lists of this many users.
_SAMPLE = 500


@dataclass(eq=False)
class EventModel:
    """A model with every term, and the ids and the histories that it serves."""

    model: Model
    # The parameters, and any fitted steps of a pipeline. Its ISRank becomes a view of the model.
    estimator: BaseEstimator
    schema: Schema
    pairs: Pairs
    template_params: dict[str, str]  # As they last stood, to tell which ones have been set since.
    staleness: float = 0.0  # It grows with each update. At 1, the model is fitted again.

    def __post_init__(self) -> None:
        self.core = final_model(self.estimator)
        is_bare = self.core is self.estimator
        self._prepare: Prepare = unchanged if is_bare else partial(as_trained, self.estimator)
        self.rule_cache = RuleCache()
        self._serve(self.model.factors)

    def _serve(self, factors: FactorModel) -> None:
        """Serve the model's factors, or some that were assigned to the view."""
        for name in ("user_factors", "item_factors"):
            shape = getattr(self.model.factors, name).shape
            if np.shape(getattr(factors, name)) != shape:
                raise ValueError(f"{name} must keep the shape {shape}, with a row for each id.")
        self.model = replace(self.model, factors=factors)
        self._derived: dict[Hashable, Any] = {}
        make_view(self.core, self.model, self._serve)

    def _derive(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return what is derived on first use. Threads that get here together compute it once."""
        derived = self._derived
        if key not in derived:
            with lock_of(self):
                if key not in derived:
                    derived[key] = compute()
        return cast(Value, derived[key])

    @property
    def reads_order(self) -> bool:
        return self.model.needs_order or self.schema.kinds is not None

    def _find_companions(self) -> ItemPage:
        factors, liked = self.model.factors.items, self.pairs.liked
        trend = self.model.find(Trend)
        if trend is None:
            trends = np.zeros(len(factors))
        else:
            trends = lateness_of(liked) if liked.are_positions else trend.log_ratios / 2
        return find_companions(liked, factors, trends, self.core.num_threads)

    def _find_substitutes(self) -> ItemPage:
        terms = {
            "neighbours": self.model.find(Neighbors),
            "look-alikes": self.model.find(LookAlikes),
        }
        links = {name: term.links for name, term in terms.items() if term}
        return find_substitutes(self.pairs.liked, self.model.factors.items, links)

    def page(self, column: str) -> ItemPage:
        """Return the page whose items are listed under a column's name."""
        find = self._find_substitutes if column == SIMILAR else self._find_companions
        return self._derive(column, find)

    @property
    def activities(self) -> np.ndarray:
        """How active each user is expected to be."""
        return self._derive("activities", partial(activities_of, self.pairs))

    def softmax_totals(self, list_type: str) -> np.ndarray:
        """Return the array in which campaigns keep a number for each user. An edit voids it."""
        users, items = self.model.factors.users, self.model.factors.items
        by_users = self._derive("by users", partial(Derived, users))
        by_both = by_users.get("by items", partial(Derived, items))
        return by_both.get(list_type, lambda: np.full(len(users), np.nan))

    def index(
        self, list_type: str, approximate: bool, filters: Filters = NO_FILTERS
    ) -> Index | None:
        """Return the index of a type of list, if one is wanted.

        It would miss the items that only a boost for everyone brings to the top.
        """
        if approximate is False or not check("approximate", approximate):
            return None
        import_faiss()
        if list_type == ONLY_REPEATS or filters.shared_boosts:
            return None

        def build() -> Index | None:
            users = subsample(np.flatnonzero(is_trained(self.model.factors.users)), _SAMPLE)
            return self.model.predictor.index_for(self.request(users, list_type, 10))

        return self._derive(self.model.predictor.score(list_type), build)

    def type_of_list(self, filter_already_liked_items: bool | str, only_repeats: bool) -> str:
        is_automatic = isinstance(filter_already_liked_items, str)
        if is_automatic and filter_already_liked_items != "auto":
            raise ValueError(
                'filter_already_liked_items must be True, False or "auto"; got '
                f"{filter_already_liked_items!r}."
            )
        is_filtered = not is_automatic and bool(filter_already_liked_items)
        if not check("only_repeats", only_repeats):
            wanted = ONLY_NEW if is_filtered else ANYTHING
            return self.model.default_list if is_automatic else wanted
        if ONLY_REPEATS not in self.model.weights:
            raise ValueError(
                "only_repeats=True needs a model that has learned repeats. Fit it with time=, and "
                "with repeats=True or a log in which some user takes an item twice."
            )
        if is_filtered:
            raise ValueError("only_repeats=True and filter_already_liked_items=True leave no item.")
        return ONLY_REPEATS

    def _as_of(
        self, now: np.ndarray, stored: Pairs, recent: Recent | None
    ) -> tuple[Pairs, np.ndarray]:
        """Return some users' events, and the time of each one's list, or NaN if it is not live.

        ``now`` is NaN where it is not given. A list at the model's present, without recent events,
        is one for the night.
        """
        present, are_positions = self.pairs.horizon, self.model.session_gap == 0
        is_given = ~np.isnan(now)
        is_live = is_given & (now != present)
        earliest = np.where(is_given, now, -np.inf if are_positions else present)
        if recent is None:
            return stored, np.where(is_live, np.maximum(earliest, stored.last_times), np.nan)
        events = recent.after(stored, earliest)
        # Positions have no present, so by default a list is for the position after the last.
        lasts = events.last_times + (~is_given & are_positions & recent.are_dated)
        return events, np.where(is_live | recent.has_events, np.maximum(earliest, lasts), np.nan)

    def request(
        self,
        users: np.ndarray,
        list_type: str,
        n: int = 0,
        filters: Filters = NO_FILTERS,
        recent: Recent | None = None,
        index: Index | None = None,
        now: np.ndarray | None = None,
    ) -> Request:
        """Ask for some users' lists, from their recent events and any stored ones."""
        stored = self.pairs.by_kind
        events = stored.take(users, stored.has_times and self.reads_order)
        if recent is not None:
            recent = recent.without_copies(events)
        if self.model.has_live_lists and (recent is not None or now is not None):
            now = np.full(len(users), np.nan) if now is None else now
            events, now = self._as_of(now, events, recent)
        else:
            events, now = events if recent is None else recent.after(events), None
        pairs = self.pairs.regroup(events)
        is_changed = None if recent is None else recent.has_events
        if is_changed is not None and not self.model.factors.loss.use_values:
            # Only a new item changes a vector.
            old, new = self.pairs.matrix.indptr, pairs.matrix.indptr
            is_changed &= (users < 0) | (new[1:] - new[:-1] > old[users + 1] - old[users])
        who = users, pairs, is_changed
        threads, device = hardware_of(self.core)
        return Request(*who, list_type, n, filters, index, threads, self._prepare, device, now)

    def pack(self) -> Packed:
        header, arrays, objects = pack_model(self.model)
        tables, table_arrays = pack_tables(self.schema, self.pairs)
        tables["template_params"] = self.template_params
        tables["staleness"] = self.staleness
        bare = with_final_model(self.estimator, type(self.core)(**self.core.get_params(deep=False)))
        objects = objects | {"estimator": bare}
        return Packed(header | {"tables": tables}, {**arrays, **table_arrays}, objects)

    @classmethod
    def unpack(cls, packed: Packed) -> "EventModel":
        """Undo :meth:`pack`. The tables are checked against the model."""
        model = unpack_model(packed)
        header = packed.header["tables"]
        users, items = model.factors.users, model.factors.items
        require(users.shape[1] == items.shape[1] > 1, "factors")
        schema = read_schema(header, packed.arrays, (len(users), len(items)))
        pairs = read_pairs(header, packed.arrays, (len(users), len(items)))
        require(pairs.has_times or not model.needs_order, "terms")
        term = model.find(OtherKinds)
        if term is not None:
            require(schema.kinds and schema.kinds.names == term.kinds.names, "kinds")
            require(schema.kinds and np.array_equal(schema.kinds.roles, term.kinds.roles), "roles")
            require(bool(term.duration) == pairs.has_times, "duration")
        described, encoder = model.find(LookAlikes), schema.item_encoder
        if encoder is not None:
            require(described and np.array_equal(encoder.groups, described.groups), "encoder")
        estimator = packed.objects["estimator"]
        staleness = check("staleness", header["staleness"], Range(float, 0, 1))
        return cls(model, estimator, schema, pairs, dict(header["template_params"]), staleness)


class Fitted:
    """What an ``EventRecommender``'s groups of methods share."""

    _model: EventModel | None = None

    @property
    def _fitted(self) -> EventModel:
        if self._model is None:
            raise NotFittedError("This EventRecommender is not fitted yet. Call 'fit' first.")
        return self._model
