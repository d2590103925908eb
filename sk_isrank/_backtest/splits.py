"""Fit and measure models on one split of a log."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from .._base.wrappers import unwrap
from .._evaluation.baselines import baseline_lists
from .._evaluation.measures import measure_each
from .._events.estimator import EventRecommender
from .._sparse import without
from .._tables.answers import make_table
from .._tables.columns import Table, as_table, backend_of
from .._tables.kinds import Roles
from .._tables.log import Columns, Log
from .._tuning.hold_out import hold_out
from .lists import read_lists


class Result(NamedTuple):
    """One row of a backtest."""

    model: str
    split: int
    users: str
    metric: str
    value: float
    low: float
    high: float
    n_users: int


def _mean_and_interval(values: np.ndarray) -> tuple[float, float, float]:
    """Return the mean of values from 0 to 1, and its 95% interval by Student's t."""
    mean, count = values.mean(), len(values)
    reach = stdtrit(count - 1, 0.975) * values.std(ddof=1) / np.sqrt(count) if count > 1 else 1
    return mean, max(mean - reach, 0.0), min(mean + reach, 1.0)


def _prefixes(model: object) -> list[str]:
    """Return what leads an argument of ``fit`` to a model of ours, or nothing for another's."""
    if isinstance(model, Pipeline):
        return [f"{model.steps[-1][0]}__{prefix}" for prefix in _prefixes(model[-1])]
    if isinstance(model, EventRecommender):
        return [""]
    return _prefixes(model.estimator) if hasattr(model, "estimator") else []


class Backtest(NamedTuple):
    """What is the same in every split."""

    models: Mapping[str, BaseEstimator]
    events: Table
    log: Log  # The same events, row for row.
    is_event: np.ndarray  # False where a value is 0.
    columns: Columns
    roles: Roles
    k: int
    repeats: bool
    features: Mapping[str, Table]  # By the name of their argument.

    def _lists(self, model: BaseEstimator, train: np.ndarray, users: np.ndarray) -> np.ndarray:
        model = clone(model, safe=False)
        features = {prefix + n: t for prefix in _prefixes(model) for n, t in self.features.items()}
        model.fit(as_table(self.events)[train].to_native(), **features)
        model, _ = unwrap(model)
        ids = make_table([("id", self.log.user_ids.ids[users])], backend_of(self.events))["id"]
        if isinstance(model, EventRecommender):
            lists = model.recommend(ids, self.k, filter_already_liked_items=not self.repeats)
        else:
            lists = model.recommend(ids, self.k)
        return read_lists(lists, self.columns, self.log, self.k)[users]

    def _results(self, split: int, train: np.ndarray, test: np.ndarray) -> Iterator[Result]:
        past, later = (self.log.select(rows[self.is_event[rows]]).pairs() for rows in (train, test))
        targets = later.liked.matrix
        targets = targets if self.repeats else without(targets, past.liked.matrix)
        users = np.flatnonzero(np.diff(targets.indptr))
        if len(users) == 0 or past.liked.matrix.nnz == 0:
            raise ValueError(
                f"Split {split} has nothing to learn from, or nothing to find. Pairs that are also "
                "in training count only with repeats=True."
            )
        is_known = np.diff(past.matrix.indptr)[users] > 0
        groups = {"known": is_known, "new": ~is_known, "all": np.ones(len(users), bool)}
        lists = {name: self._lists(model, train, users) for name, model in self.models.items()}
        held = hold_out(past, False, self.repeats, np.random.default_rng(0))
        lists |= baseline_lists(past, users, min(self.k, targets.shape[1]), self.repeats, held)
        for name, ids in lists.items():
            measures = measure_each(ids, targets[users], self.k)
            for group, is_in in groups.items():
                for metric, values in measures.items() if is_in.any() else ():
                    estimate = _mean_and_interval(values[is_in])
                    yield Result(name, split, group, metric, *estimate, int(is_in.sum()))

    def run(self, split: int, train: np.ndarray, test: np.ndarray) -> list[Result]:
        """Return the rows of one split, given as positions of events."""
        rows = np.arange(len(self.is_event))  # They may also come as lists or masks.
        return list(self._results(split, rows[train], rows[test]))
