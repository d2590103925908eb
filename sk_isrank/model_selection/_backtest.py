"""Fit and measure models on one split of a log, beside the baselines."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from .._data.answers import make_table
from .._data.columns import Table, as_table, backend_of
from .._data.kinds import Roles
from .._data.log import Columns, Log
from .._data.pairs import Pairs
from .._data.requests import Recent
from .._estimators.events import EventRecommender
from .._estimators.pipelines import unwrap
from .._evaluation.baselines import Baselines
from .._evaluation.holdouts import hold_out
from .._evaluation.measures import measure_beyond, measure_each, read_lists
from .._fitting.link_baselines import ItemToItem
from .._kernels.sparse import count_columns, without
from ._results import Tally

# A replay predicts at most this many of a user's baskets.
_MOST_TURNS = 64


class Cases(NamedTuple):
    """Lists to ask for in one call, with each one's history and the items to find."""

    users: np.ndarray
    own: Pairs
    targets: csr_array
    shown: np.ndarray  # The rows of the test that the histories include.
    weights: np.ndarray  # How many baskets each case stands for.
    wanted: np.ndarray  # The rows of the test that are to be found.


def _turns(log: Log, test: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the rows of everyone's first basket, then second, and so on, and the rows before.

    Also yield how many of each user's baskets one stands for, since a long test is sampled evenly.
    """
    assert log.times is not None
    test = test[np.lexsort((log.times[test], log.users[test]))]
    users, times, is_target = log.users[test], log.times[test], log.are_targets[test]
    baskets = np.cumsum((np.diff(times, prepend=np.nan) != 0) | (np.diff(users, prepend=-1) != 0))
    wanted, firsts = np.unique(baskets[is_target], return_index=True)
    owners = users[is_target][firsts]
    counts = np.bincount(owners, minlength=len(log.user_ids))
    steps = np.maximum(counts / _MOST_TURNS, 1)
    for turn in range(min(counts.max(), _MOST_TURNS)):
        active = np.flatnonzero(counts > turn)
        theirs = np.full(len(counts), -1)
        places = ((turn + 0.5) * steps[active]).astype(np.int64)
        theirs[active] = wanted[np.searchsorted(owners, active) + places]
        yield test[is_target & (baskets == theirs[users])], test[baskets < theirs[users]], steps


def cases_of(
    log: Log,
    past: Pairs,
    test: np.ndarray,
    repeats: bool,
    replay: bool,
    values: np.ndarray | None = None,
) -> Iterator[Cases]:
    """Yield the cases of some rows of a log, for the users who have something to find.

    With ``values``, one for each row, a target's entry is its total value.
    """
    turns = _turns(log, test) if replay else [(test, test[:0], np.ones(len(log.user_ids)))]
    for wanted, shown, weights in turns:
        targets = replace(log, values=values).select(wanted).pairs().liked.matrix
        users = np.flatnonzero(np.diff(targets.indptr))
        own = past.by_kind.take(users, past.has_times)
        if len(shown):
            own = Recent(log.select(shown).by_kind(), True).take(users).after(own)
        own, targets = past.regroup(own), targets[users]
        targets = targets if repeats else without(targets, own.liked.matrix)
        if len(kept := np.flatnonzero(np.diff(targets.indptr))):
            users, own = users[kept], own.take(kept, own.has_times)
            yield Cases(users, own, targets[kept], shown, weights[users], wanted)


def is_function(model: object) -> bool:
    """Say whether a model is a function of the past, the users and the lists' length."""
    return callable(model) and not hasattr(model, "recommend")


def takes_recent(function: Callable[..., Table], n_before: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * n_before, recent=None)
    except TypeError:
        return False
    return True


def _prefixes(model: object) -> list[str]:
    """Return what leads an argument of ``fit`` to a model of ours, or nothing for another's."""
    if isinstance(model, Pipeline):
        return [f"{model.steps[-1][0]}__{prefix}" for prefix in _prefixes(model[-1])]
    if isinstance(model, EventRecommender):
        return [""]
    return _prefixes(model.estimator) if hasattr(model, "estimator") else []


class Backtest(NamedTuple):
    """What is the same in every split."""

    models: Mapping[str, Any]
    events: Table
    log: Log  # The same events, row for row.
    is_event: np.ndarray  # False where a value is 0.
    values: np.ndarray | None  # What each event is worth, if it is found.
    columns: Columns
    roles: Roles
    k: int
    repeats: bool
    replay: bool
    features: Mapping[str, Table]  # By the name of their argument.

    def _rows(self, rows: np.ndarray) -> Table:
        return as_table(self.events)[rows].to_native()

    def _fitted(self, model: BaseEstimator, train: np.ndarray) -> BaseEstimator:
        if is_function(model):
            return model
        model = clone(model, safe=False)
        prefixes = _prefixes(model)
        features = {prefix + n: [t] for prefix in prefixes for n, t in self.features.items()}
        model.fit(self._rows(train), **features)
        return model

    def _lists(self, fitted: Any, train: np.ndarray, cases: Cases) -> np.ndarray:
        ids = make_table([("id", self.log.user_ids.ids[cases.users])], backend_of(self.events))[
            "id"
        ]
        if not is_function(fitted):
            lists = self._recommend(fitted, ids, cases)
        elif len(cases.shown) and takes_recent(fitted, 3):
            lists = fitted(self._rows(train), ids, self.k, recent=self._rows(cases.shown))
        else:
            lists = fitted(self._rows(np.append(train, cases.shown)), ids, self.k)
        return read_lists(lists, self.columns, self.log, cases.users, self.k)

    def _recommend(self, fitted: BaseEstimator, ids: Any, cases: Cases) -> Table:
        model, recent = unwrap(fitted, self._rows(cases.shown) if len(cases.shown) else None)
        options = {} if recent is None else {"recent": recent}
        if isinstance(model, EventRecommender):
            options |= {"filter_already_liked_items": not self.repeats, "filter_recent": False}
            if self.replay and model.time is not None:
                options["now"] = unwrap(fitted, self._rows(cases.wanted))[1]
        return model.recommend(ids, self.k, **options)

    def _groups(self, past: Pairs, cases: Cases) -> dict[str, np.ndarray]:
        """Say which of some cases count for each group of users."""
        is_known = np.diff(past.matrix.indptr)[cases.users] > 0
        is_counted = (np.diff(cases.own.touched.indptr) > 0) | (not self.replay)
        groups = {"known": is_known, "new": is_counted & ~is_known, "all": is_counted}
        return groups | {"no history": ~is_counted}

    def run(self, split: int, train: np.ndarray, test: np.ndarray) -> Tally:
        """Measure one split, which is given as positions of events, or as masks."""
        train, test = (np.arange(len(self.is_event))[rows] for rows in (train, test))
        past = self.log.select(train[self.is_event[train]]).pairs()
        turns = cases_of(
            self.log, past, test[self.is_event[test]], self.repeats, self.replay, self.values
        )
        if past.liked.matrix.nnz == 0 or (first := next(turns, None)) is None:
            raise ValueError(
                f"Split {split} has nothing to learn from, or nothing to find. Pairs that are also "
                "in training count only with repeats=True."
            )
        models = {name: self._fitted(model, train) for name, model in self.models.items()}
        held = hold_out(past, False, self.repeats, np.random.default_rng(0))
        baselines = Baselines(past, held, self.repeats)
        k = min(self.k, past.matrix.shape[1])
        experts = ItemToItem(past.liked, 0)
        audiences = count_columns(past.matrix)
        shares = (audiences + 1) / (np.count_nonzero(np.diff(past.matrix.indptr)) + 1)
        tally = Tally(split, audiences > 0)
        for cases in chain([first], turns):
            lists = {name: self._lists(model, train, cases) for name, model in models.items()}
            theirs = baselines.lists(cases.own, k) | experts.lists(cases.own, k, baselines)
            lists |= {name: ids for name, ids in theirs.items() if name not in models}
            tally.add_cases(cases.users, cases.weights, self._groups(past, cases))
            for name, ids in lists.items():
                measures = measure_each(ids, cases.targets, self.k)
                measures |= measure_beyond(ids, cases.targets, shares, self.values is not None)
                tally.add_lists(name, ids, measures)
        return tally
