"""Turn the measures of a backtest's lists into tables, and compare models user by user.

One user's lists are not independent, in a replay or in several splits. So every interval first adds
up each user's errors, and then uses Student's t over the users.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from .._data.columns import Table, as_table, collect, distinct_values, get_column

BY_USER = "model", "split", "users", "user", "metric", "value", "weight"
_UNBOUNDED = "novelty", "hit_value"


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


def _reach(errors: np.ndarray) -> float:
    """Return half the width of the 95% interval of a sum, given each user's error."""
    count = len(errors)
    return stdtrit(count - 1, 0.975) * errors.std(ddof=1) * np.sqrt(count) if count > 1 else np.inf


class Tally:
    """The measures of one split. A case is one list of each model, for one user."""

    def __init__(self, split: int, is_offered: np.ndarray) -> None:
        self._split = split
        self._is_offered = is_offered
        self._users: list[np.ndarray] = []
        self._weights: list[np.ndarray] = []
        self._groups: list[dict[str, np.ndarray]] = []
        self._measures: dict[str, list[dict[str, np.ndarray]]] = defaultdict(list)
        # By model and group, the total weight of the lists that have each item.
        self._exposures: dict[tuple[str, str], np.ndarray] = {}

    def add_cases(
        self, users: np.ndarray, weights: np.ndarray, groups: dict[str, np.ndarray]
    ) -> None:
        self._users.append(users)
        self._weights.append(weights)
        self._groups.append(groups)

    def add_lists(self, model: str, ids: np.ndarray, measures: dict[str, np.ndarray]) -> None:
        """Add a model's lists for the latest cases."""
        self._measures[model].append(measures)
        size = len(self._is_offered)
        for group, is_in in self._groups[-1].items():
            lists, places = np.nonzero((ids >= 0) & (ids < size) & is_in[:, None])
            totals = np.bincount(ids[lists, places], self._weights[-1][lists], size)
            self._exposures[model, group] = self._exposures.get((model, group), 0) + totals

    def _cells(self) -> Iterator[tuple[str, str, np.ndarray, np.ndarray, dict[str, np.ndarray]]]:
        """Yield each model and group, with its users, their weights and their weighted totals."""
        users, weights = np.concatenate(self._users), np.concatenate(self._weights)
        for model, calls in self._measures.items():
            measures = {name: np.concatenate([call[name] for call in calls]) for name in calls[0]}
            for group in self._groups[0]:
                if (is_in := np.concatenate([each[group] for each in self._groups])).any():
                    distinct, places = np.unique(users[is_in], return_inverse=True)
                    totals = {
                        n: np.bincount(places, (weights * v)[is_in]) for n, v in measures.items()
                    }
                    yield model, group, distinct, np.bincount(places, weights[is_in]), totals

    def results(self) -> Iterator[Result]:
        for model, group, users, weights, totals in self._cells():
            found = {}
            for metric, each in totals.items():
                mean = each.sum() / weights.sum()
                reach = _reach((each - mean * weights) / weights.sum())
                highest = np.inf if metric in _UNBOUNDED else 1.0
                found[metric] = mean, max(mean - reach, 0.0), min(mean + reach, highest)
            exposures = self._exposures[model, group]
            found["coverage"] = np.mean(exposures[self._is_offered] > 0), np.nan, np.nan
            found["top_item_share"] = exposures.max() / weights.sum(), np.nan, np.nan
            for metric, values in found.items():
                yield Result(model, self._split, group, metric, *values, len(users))

    def by_user(self, user_ids: np.ndarray) -> Iterator[list[np.ndarray]]:
        """Yield blocks of the columns ``BY_USER``."""
        for model, group, users, weights, totals in self._cells():
            for metric, each in totals.items() if group != "all" else ():
                texts = [np.full(len(users), text, object) for text in (model, group, metric)]
                splits = np.full(len(users), self._split)
                yield [
                    texts[0],
                    splits,
                    texts[1],
                    user_ids[users],
                    texts[2],
                    each / weights,
                    weights,
                ]


class Lift(NamedTuple):
    """One row of a comparison."""

    model: str
    users: str
    metric: str
    lift: float
    low: float
    high: float


def _lift(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float, float]:
    """Return the ratio of two sums over the same users, less 1, and its interval.

    The interval is the jackknife's, on the ratio's logarithm. That allows for skew, and for a few
    users who have much of the weight.
    """
    if not theirs.any():
        return (np.inf if ours.any() else 0.0), -1.0, np.inf
    ratio = ours.sum() / theirs.sum()
    if min(np.count_nonzero(ours), np.count_nonzero(theirs)) < 2:
        return ratio - 1, -1.0, np.inf
    without_each = np.log((ours.sum() - ours) / (theirs.sum() - theirs))
    reach = _reach(without_each * (1 - 1 / len(ours)))
    return ratio - 1, ratio * np.exp(-reach) - 1, ratio * np.exp(reach) - 1


class ByUser:
    """A backtest by user, with codes in place of its names and ids."""

    def __init__(self, results: Table) -> None:
        table = as_table(collect(results))
        if missing := [name for name in BY_USER if name not in table.columns]:
            raise ValueError(f"The results lack the columns {missing}. Use backtest(by_user=True).")
        self.names: dict[str, list] = {}
        self.codes: dict[str, np.ndarray] = {}
        for name in BY_USER[:5]:
            distinct, self.codes[name] = distinct_values(get_column(table, "column", name))
            self.names[name] = distinct.tolist()
        self.weights, values = (
            get_column(table, "column", n).to_numpy() for n in ("weight", "value")
        )
        self.totals = self.weights * values

    def in_order(self, column: str) -> list:
        """Return a column's distinct values as they first come."""
        firsts = np.unique(self.codes[column], return_index=True)[1]
        return [self.names[column][code] for code in self.codes[column][np.sort(firsts)]]

    def has(self, column: str, *names: str) -> np.ndarray:
        return np.array([name in names for name in self.names[column]], bool)[self.codes[column]]

    def lifts(self, against: str, wanted: list[str] | None = None) -> Iterator[Lift]:
        models, groups = self.in_order("model"), self.in_order("users")
        if against not in models or len(models) < 2:
            raise ValueError(f"against must be one of several models {models}; got {against!r}.")
        members = {group: self.has("users", group) for group in groups}
        members["all"] = self.has("users", "known", "new")
        metrics = {metric: self.has("metric", metric) for metric in self.in_order("metric")}
        theirs = np.flatnonzero(self.has("model", against))
        for model in (model for model in wanted or models if model != against):
            ours = np.flatnonzero(self.has("model", model))
            for group, is_member in members.items():
                for metric, is_metric in metrics.items():
                    pair = [rows[is_member[rows] & is_metric[rows]] for rows in (ours, theirs)]
                    if len(pair[0]) or len(pair[1]):
                        yield Lift(model, group, metric, *_lift(*self._paired_totals(pair)))

    def _paired_totals(self, pair: list[np.ndarray]) -> Iterator[np.ndarray]:
        users, splits = self.codes["user"].astype(np.int64), self.codes["split"]
        keys = [np.sort(users[rows] << 32 | splits[rows]) for rows in pair]
        if not np.array_equal(keys[0], keys[1]):
            raise ValueError("The models have rows for different users. Test them in one backtest.")
        for rows in pair:
            yield np.bincount(np.unique(users[rows], return_inverse=True)[1], self.totals[rows])
