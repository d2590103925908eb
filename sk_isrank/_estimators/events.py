"""The estimator that learns from tables: its parameters, its life cycle and its attributes."""

from __future__ import annotations

import datetime
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils.metadata_routing import UNUSED

from .._data.checks import HARDWARE_PARAMS, check, check_params
from .._data.columns import Table, as_table
from .._data.ids import Ids
from .._data.kinds import KindNames
from .._data.log import Columns
from .._data.times import Duration
from .._io.archive import File
from .._io.models import Packed
from .._kernels.arrays import bias_of, read_only
from .._kernels.threads import count_threads, team
from .._serving.derived import lend
from .._terms.term import ONLY_NEW, ONLY_REPEATS, STATES
from .._terms.trend import Trend
from ..samplers._saved import SavedProposal
from .base import Estimator, lock_of
from .event_fitting import Call, describe, fit_events, forget, readmit, update_events
from .event_measures import measure_events, summarize
from .event_model import EventModel
from .event_pages import ItemServer
from .event_serving import EventServer
from .isrank import ISRank
from .pipelines import final_model


def _require_bare(estimator: BaseEstimator | None, method: str) -> None:
    if not (estimator is None or isinstance(estimator, ISRank)):
        raise ValueError(
            f"{method} needs a bare ISRank as the estimator, not a {type(estimator).__name__}. "
            "Transform the table before you pass it; a pipeline can still be fitted and pickled."
        )


class EventRecommender(EventServer, ItemServer, MetaEstimatorMixin, Estimator):
    """Recommend from a pandas, polars or Arrow table of events, in its own ids.

    By default it uses each term that the log supports: taste, neighbours and, with ``time``, the
    trend, order and repeats. Held-out events set their weights, and :meth:`summary` reports them.

    Parameters
    ----------
    estimator : ISRank or Pipeline, optional
        ``ISRank()`` by default, whose ``n_neighbors=None`` here allows neighbours. A pipeline must
        end in an ``ISRank`` and keep the matrix's shape.
    user, item : str, default="user" and "item"
        The id columns. Ids are text, whole numbers, UUIDs or bytes.
    value : str, optional
        A column of counts or ratings. A pair's values are summed, and a larger sum counts for more.
    time : str, optional
        A column of datetimes, dates in text, or numbers, which may be only each user's positions.
        Recommendations then follow the trend. A user's events at one time are one basket.
    half_life : "auto", timedelta, str or float, default="auto"
        The age at which an event counts half in the trend, such as ``"15 days"``, or a number in
        the unit of numeric times. ``"auto"`` mixes the half-lives that best foresee the end of the
        log, or takes half the span if the times are positions.
    trend_strength : "auto" or float, default="auto"
        How much the trend adds to an item's score. ``"auto"`` chooses it on held-out events.
    sequential : "auto" or bool, default="auto"
        Whether a user's latest items count for more, and the model learns what follows what and
        what shares a basket. ``"auto"`` does so if there is a ``time`` and held-out events gain by
        it. Unless it is False, a small network over the latest items is added where a short trial
        shows a gain.
    repeats : "auto" or bool, default="auto"
        Whether the model learns who takes what again. ``"auto"`` does if there is a ``time`` and
        the log has repeats. Only with True does the default list hold the user's own items.
    kind : str, optional
        A column of up to 32 kinds of event, such as views, carts and purchases. Letter case and
        outer spaces do not matter.
    target : kind, or collection of kinds, optional
        The kinds to rank for, by default all that are not negative. Only these make an item
        "already liked", and only their ``value`` is read. Held-out events decide what each other
        kind is worth.
    negative : kind, or collection of kinds, optional
        Kinds such as a dislike. They never count as liking, and keep the item out of that user's
        lists until a later target event.

    Attributes
    ----------
    estimator_ : ISRank or Pipeline
        A view of the model that serves matrices, by the factors, neighbours and look-alikes alone.
        A change to its factors is a change to this model's.
    user_ids_, item_ids_ : ndarray
        The ids, in the order of the factors. They are read-only.
    item_factors_ : ndarray of shape (n_items, factors + 1)
        The served item factors, with the trend in the bias, and without any links, order,
        network, repeats or look-alikes. With ``time`` it is a copy, so make any change in
        ``estimator_.item_factors_``.
    weights_ : dict of float
        The weight of each term of the score, in the default list. With repeats, the other two
        lists' follow, as ``"only_new.trend"`` and ``"only_repeats.trend"``. With
        ``item_features``, those of cold items follow, as ``"cold.level"``. Live lists have keys
        such as ``"in_basket.companions"``, and likewise ``in_session`` and ``returning``.
    half_life_ : timedelta, float or None
        The given half-life, or the typical one of the mixture; None without ``time``.
    trend_strength_ : float
        The strength in use; 0 without ``time``.
    last_time_ : datetime, date, float or None
        The present, which is the latest time that the events make believable; None without
        ``time``. It has a zone if the column had one.

    Examples
    --------
    >>> import pandas as pd
    >>> from sk_isrank import EventRecommender, ISRank
    >>> baskets = {"ann": "tea milk", "bo": "tea milk jam", "cy": "saw nail", "di": "saw nail axe"}
    >>> events = pd.DataFrame(
    ...     [(user, item) for user in baskets for item in baskets[user].split()],
    ...     columns=["user", "item"],
    ... )
    >>> model = EventRecommender(ISRank(4, random_state=0)).fit(events)
    >>> model.recommend(["ann", "cy"], N=1).drop(columns="score")
      user item  rank  fallback
    0  ann  jam     1     False
    1   cy  axe     1     False
    """

    _NAME_IN_FILES = "EventRecommender"
    _INNER_CLASS = ISRank
    # scikit-learn takes any argument but X and y for metadata.
    __metadata_request__fit: ClassVar = {"events": UNUSED}
    __metadata_request__partial_fit: ClassVar = {"events": UNUSED}
    __metadata_request__predict: ClassVar = dict.fromkeys(
        ("pairs", "recent", "now", "boost", "filter_already_liked_items", "only_repeats"), UNUSED
    )
    __metadata_request__score: ClassVar = {"events": UNUSED, "sample_weight": None}

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        user: str = "user",
        item: str = "item",
        value: str | None = None,
        time: str | None = None,
        half_life: Duration = "auto",
        trend_strength: str | float = "auto",
        sequential: bool | str = "auto",
        repeats: bool | str = "auto",
        kind: str | None = None,
        target: KindNames = None,
        negative: KindNames = None,
    ) -> None:
        self.estimator = estimator
        self.user = user
        self.item = item
        self.value = value
        self.time = time
        self.half_life = half_life
        self.trend_strength = trend_strength
        self.sequential = sequential
        self.repeats = repeats
        self.kind = kind
        self.target = target
        self.negative = negative

    def set_params(self, **params: Any) -> Self:
        """Set parameters. The estimator's ``device`` and ``num_threads`` also apply to serving."""
        super().set_params(**params)
        names = {key.rpartition("__")[2] for key in params} & HARDWARE_PARAMS
        if names and self._model is not None:
            given = final_model(self._template)
            hardware = check_params({name: getattr(given, name) for name in names})
            with lock_of(self):  # An update under way would go on with the old values.
                self._model.core.set_params(**hardware)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self._model is not None

    def _pack(self) -> Packed | None:
        model = self._model
        return None if model is None else model.pack()

    def _unpack(self, packed: Packed) -> None:
        model = EventModel.unpack(packed)
        # A parameter of which there is no record has not been set since the fit.
        model.template_params = describe(self._template) | model.template_params
        self._model = model

    def _team(self) -> AbstractContextManager[object]:
        return team(count_threads(check("num_threads", final_model(self._template).num_threads)))

    @property
    def _template(self) -> BaseEstimator:
        return ISRank() if self.estimator is None else self.estimator

    def _call(self, events: Table, item_features: Table, user_features: Table) -> Call:
        columns = Columns(self.user, self.item, self.value, self.time, self.kind)
        params = self.get_params(deep=False)
        return Call(events, item_features, user_features, self._template, columns, params)

    def fit(
        self,
        events: Table,
        y: object = None,
        *,
        item_features: Table = None,
        user_features: Table = None,
    ) -> Self:
        """Learn from a table. If it fails, the old model stays.

        Parameters
        ----------
        events : table
            One row for each event, in any order. Of a lazy table, such as a polars scan, a DuckDB
            relation or a Dask frame, only the columns in use are read.
        y : None
            Ignored.
        item_features : table, optional
            The item column, and any others: categories, text, tags, numbers, dates or embeddings.
            An item that has a row can be recommended without any event. A search splits a table
            that has as many rows as ``events``, so there pass it in a list.
        user_features : table, optional
            The same for users. It serves only those who have no events.
        """
        with lock_of(self), self._team():
            self._model = fit_events(self._call(events, item_features, user_features))
        return self

    def partial_fit(
        self,
        events: Table = None,
        y: object = None,
        *,
        item_features: Table = None,
        user_features: Table = None,
    ) -> Self:
        """Add events, also those of unknown users and items. If it fails, the old model stays.

        When the log has outgrown the last fit, the model is fitted again from its own events.

        Parameters
        ----------
        events : table, optional
            The events since the last call. With ``time``, a copy of a stored one is skipped.
        y : None
            Ignored.
        item_features, user_features : table, optional
            New or changed rows, with the columns of the fit's table. They are served at once.
        """
        _require_bare(self.estimator, "partial_fit")
        with lock_of(self), self._team():
            if self._model is None:
                return self.fit(events, item_features=item_features, user_features=user_features)
            _require_bare(self._model.estimator, "partial_fit")
            if events is None and item_features is None and user_features is None:
                raise TypeError("partial_fit needs a table of events or of features.")
            call = self._call(events, item_features, user_features)
            self._model = update_events(self._model, call)
        return self

    def forget(self, users: Ids | None = None, items: Ids | None = None) -> Self:
        """Remove users or items from the model, with their ids, events, vectors and features.

        Counts, links and the trend are learned again without the users, so other users' scores move
        a little. Their share in the item vectors remains until the next refit. Updates skip the
        items, and the users' events up to now.

        Parameters
        ----------
        users, items : id, or collection of ids, optional
            A warning counts the unknown ones, which updates also skip.
        """
        if users is None and items is None:
            raise TypeError("forget needs users or items.")
        with lock_of(self), self._team():
            _require_bare(self._fitted.estimator, "forget")
            self._model = forget(self._fitted, users, items, self.half_life)
            if isinstance(getattr(self.estimator, "sampler", None), SavedProposal):
                self.estimator = clone(self.estimator).set_params(sampler=self._model.core.sampler)
        return self

    def readmit(self, users: Ids | None = None, items: Ids | None = None) -> Self:
        """Let updates take some forgotten users or items again. They start from nothing.

        Parameters
        ----------
        users, items : id, or collection of ids, optional
            One that was not forgotten is passed over.
        """
        with lock_of(self):
            self._model = readmit(self._fitted, users, items)
        return self

    def score(self, events: Table, y: object = None) -> float:
        """Return NDCG at the inner model's ``k``, on events that the fit did not see.

        A known user is ranked from the stored history, and pairs seen in training are left out,
        except with ``repeats=True``. An unknown user is folded in on most of their items, and
        scored on the rest. An unknown item is a miss.

        Parameters
        ----------
        events : table
            The test events.
        y : None
            Ignored.
        """
        model = self._fitted
        events = model.schema.columns.collect(events, "time", "kind")
        # No list is longer than the catalogue, and the test's items add at most one for each row.
        k = min(check("k", model.core.k), len(model.schema.item_ids) + len(as_table(events)))
        return measure_events(model, events, k)["ndcg"]

    def summary(self) -> Table:
        """Say what each term adds on the fit's held-out events, beside the baselines.

        The figures are those of a short trial fit, on the events that also chose its weights. For a
        test on later events, use :func:`~sk_isrank.model_selection.backtest`.

        Returns
        -------
        table
            Rows for the ``list`` of ``"new"`` items and, with repeats, for that of ``"any"`` item,
            which ``filter_already_liked_items=False`` asks for. A ``term`` has the ``weight`` of
            its first part in use, and a ``gain``: the NDCG@10 that is lost without it. The whole
            model and the baselines have an ``ndcg``. A ``note`` says if a term was not kept, and
            what share of the events are repeats. Numbers have three decimals.
        """
        return summarize(self._fitted)

    def save(self, file: File) -> None:
        """Write the model, with its ids and histories, to an ``.npz`` file.

        Parameters
        ----------
        file : str, path or binary file object
            A name without the suffix ``.npz`` is given it.
        """
        _require_bare(self.estimator, "save")
        _require_bare(self._model and self._model.estimator, "save")
        super().save(file)

    # The class's docstring describes these. In the manual, their own would replace that.

    @property
    def estimator_(self) -> BaseEstimator:
        return self._fitted.estimator

    @property
    def user_ids_(self) -> np.ndarray:
        return read_only(self._fitted.schema.user_ids.ids)

    @property
    def item_ids_(self) -> np.ndarray:
        return read_only(self._fitted.schema.item_ids.ids)

    @property
    def item_factors_(self) -> np.ndarray:
        model = self._fitted.model
        predictor, list_type = model.predictor, model.default_list
        # The offset of cold items makes up for links, which the factors lack.
        names = tuple(n for n in model.weights[list_type] if not predictor.rules[n].is_cold)
        shifts = predictor.score(list_type, names).shifts
        if shifts is None:
            return lend(model.factors.items)
        items = model.factors.items.copy()
        bias_of(items)[:] += shifts
        return items

    @property
    def half_life_(self) -> datetime.timedelta | float | None:
        fitted = self._fitted
        trend = fitted.pairs.has_times and fitted.model.find(Trend)
        return fitted.schema.clock.written_duration(trend.half_life) if trend else None

    @property
    def trend_strength_(self) -> float:
        return self.weights_.get("trend", 0.0)

    @property
    def weights_(self) -> dict[str, float]:
        model = self._fitted.model
        weights = dict(model.weights[model.default_list])
        for list_type in (ONLY_NEW, ONLY_REPEATS) if ONLY_REPEATS in model.weights else ():
            theirs = model.weights[list_type]
            weights |= {f"{list_type}.{name}": weight for name, weight in theirs.items()}
        for key, theirs in model.weights.items():
            if key.endswith(STATES):
                prefix = key.removeprefix(f"{model.default_list}.")
                weights |= {f"{prefix}.{name}": weight for name, weight in theirs.items()}
        return weights

    @property
    def last_time_(self) -> datetime.date | float | None:
        fitted = self._fitted
        pairs = fitted.pairs.by_kind
        return fitted.schema.clock.written(pairs.horizon) if pairs.has_times else None


def event_model_of(estimator: EventRecommender) -> EventModel:
    return estimator._fitted
