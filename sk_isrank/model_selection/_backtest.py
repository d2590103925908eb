"""Fit and measure models on one split of a log, beside the baselines."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain, product
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtrit
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from .._data.answers import make_table
from .._data.columns import Table, as_table, backend_of
from .._data.kinds import Roles
from .._data.log import Columns, Log
from .._data.pairs import Pairs
from .._data.requests import Recent
from .._data.timelines import Sequences, Timelines
from .._estimators.events import EventRecommender
from .._estimators.pipelines import unwrap
from .._evaluation.baselines import ITEM_KNN, SUCCESSORS, Baselines, excluded_pairs
from .._evaluation.holdouts import hold_out
from .._evaluation.measures import measure_each, read_lists
from .._kernels.arrays import as_interactions
from .._kernels.sparse import count_columns, entry_rows, select_entries, without
from .._serving.batch import Batch, Served, WeightedLinks
from .._serving.ranker import rank_batch
from .._terms.links import Links, cosine_links, nearest

_N_LINKS, _SHRINKAGE = 100, 10


def _transitions(sequences: Sequences) -> Links:
    """Return the share of each item's baskets after which the next one had another, or itself."""
    contents = sequences.contents
    earlier = np.flatnonzero(sequences.n_later(1))
    n_items = contents.shape[1]
    audiences = contents[earlier].T.tocsr()
    nobody = np.full(n_items, -1)
    later = contents[earlier - 1]
    nexts = as_interactions(later, later.data)
    links = nearest(audiences, nexts, np.ones(n_items), _N_LINKS, 0, nobody)
    links.data /= np.diff(audiences.indptr)[entry_rows(links)]
    return Links(links)


class ItemToItem:
    """Links from a log's target events. Some counts of the items break ties, and fill the lists."""

    def __init__(self, liked: Pairs, counts: np.ndarray, repeats: bool) -> None:
        cosines = cosine_links(liked.matrix, liked.matrix, _SHRINKAGE, _N_LINKS, 0)
        self.links = {ITEM_KNN: Links(cosines)}
        if liked.has_times:
            self.links[SUCCESSORS] = _transitions(Sequences.of(liked))
        self.ties, self.repeats = (1e-6 * counts / counts.max())[:, None], repeats
        self.candidates = np.flatnonzero(count_columns(liked.matrix))

    def lists(self, own: Pairs, k: int) -> dict[str, np.ndarray]:
        rows = np.arange(own.matrix.shape[0])
        excluded = excluded_pairs(own, self.repeats)
        lists = {}
        for name, links in self.links.items():
            sources = own.liked.matrix
            if name == SUCCESSORS:
                timelines = Timelines.of(own.liked)
                sources = select_entries(sources, timelines.totals(timelines.ages == 0) > 0)
            batch = Batch(np.ones((len(rows), 1)), rows, k, self.candidates, excluded, (sources,))
            served = Served(self.ties, links=(WeightedLinks(links, 1.0),))
            lists[name] = rank_batch(served, batch, 0)[0]
        return lists


class Cases(NamedTuple):
    """Lists to ask for in one call, with each one's history and the items to find."""

    users: np.ndarray
    own: Pairs
    targets: csr_array
    shown: np.ndarray  # The rows of the test that the histories include.


def _turns(log: Log, test: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows of everyone's first basket, then second, and so on, and the rows before."""
    assert log.times is not None
    test = test[np.lexsort((log.times[test], log.users[test]))]
    users, times, is_target = log.users[test], log.times[test], log.are_targets[test]
    baskets = np.cumsum(np.diff(times, prepend=times[:1]) != 0)
    turns = baskets - baskets[np.searchsorted(users, users)]
    for turn in np.unique(turns[is_target]):
        is_wanted = is_target & (turns == turn)
        yield test[is_wanted], test[(turns < turn) & np.isin(users, users[is_wanted])]


def cases_of(
    log: Log, past: Pairs, test: np.ndarray, repeats: bool, replay: bool
) -> Iterator[Cases]:
    """Yield the cases of some rows of a log, for the users who have something to find."""
    for wanted, shown in _turns(log, test) if replay else [(test, test[:0])]:
        targets = log.select(wanted).pairs().liked.matrix
        users = np.flatnonzero(np.diff(targets.indptr))
        own = past.by_kind.take(users, past.has_times)
        if len(shown):
            own = Recent(log.select(shown).by_kind(), True).take(users).after(own)
        own, targets = past.regroup(own), targets[users]
        targets = targets if repeats else without(targets, own.liked.matrix)
        if len(kept := np.flatnonzero(np.diff(targets.indptr))):
            yield Cases(users[kept], own.take(kept, own.has_times), targets[kept], shown)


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


def _mean_and_interval(values: np.ndarray, users: np.ndarray) -> tuple[float, float, float, int]:
    """Return the mean of values from 0 to 1, its 95% interval, and the number of users.

    One user's values are not independent, so their errors are added up before Student's t is used.
    """
    mean = values.mean()
    errors = np.bincount(np.unique(users, return_inverse=True)[1], values - mean)
    if (count := len(errors)) == 1:
        return mean, 0.0, 1.0, count
    reach = stdtrit(count - 1, 0.975) * errors.std(ddof=1) * np.sqrt(count) / len(values)
    return mean, max(mean - reach, 0.0), min(mean + reach, 1.0), count


def _summarize(
    split: int,
    measures: Mapping[str, list[dict[str, np.ndarray]]],
    groups: Mapping[str, list[np.ndarray]],
) -> Iterator[Result]:
    """Yield rows, given each call's measures, and each group's users in it with -1 for others."""
    for (name, calls), (group, members) in product(measures.items(), groups.items()):
        users = np.concatenate(members)
        for metric in calls[0] if (is_in := users >= 0).any() else ():
            values = np.concatenate([call[metric] for call in calls])[is_in]
            yield Result(name, split, group, metric, *_mean_and_interval(values, users[is_in]))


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
    replay: bool
    features: Mapping[str, Table]  # By the name of their argument.

    def _rows(self, rows: np.ndarray) -> Table:
        return as_table(self.events)[rows].to_native()

    def _fitted(self, model: BaseEstimator, train: np.ndarray) -> BaseEstimator:
        model = clone(model, safe=False)
        prefixes = _prefixes(model)
        features = {prefix + n: [t] for prefix in prefixes for n, t in self.features.items()}
        model.fit(self._rows(train), **features)
        return model

    def _lists(self, fitted: BaseEstimator, users: np.ndarray, shown: np.ndarray) -> np.ndarray:
        model, recent = unwrap(fitted, self._rows(shown) if len(shown) else None)
        ids = make_table([("id", self.log.user_ids.ids[users])], backend_of(self.events))["id"]
        options = {} if recent is None else {"recent": recent}
        if isinstance(model, EventRecommender):
            options |= {"filter_already_liked_items": not self.repeats, "filter_recent": False}
        lists = model.recommend(ids, self.k, **options)
        return read_lists(lists, self.columns, self.log, users, self.k)

    def _groups(self, past: Pairs, cases: Cases) -> dict[str, np.ndarray]:
        """Say which of some cases count for each group of users."""
        is_known = np.diff(past.matrix.indptr)[cases.users] > 0
        is_counted = (np.diff(cases.own.touched.indptr) > 0) | (not self.replay)
        groups = {"known": is_known, "new": is_counted & ~is_known, "all": is_counted}
        return groups | {"no history": ~is_counted}

    def _results(self, split: int, train: np.ndarray, test: np.ndarray) -> Iterator[Result]:
        past = self.log.select(train[self.is_event[train]]).pairs()
        turns = cases_of(self.log, past, test[self.is_event[test]], self.repeats, self.replay)
        if past.liked.matrix.nnz == 0 or (first := next(turns, None)) is None:
            raise ValueError(
                f"Split {split} has nothing to learn from, or nothing to find. Pairs that are also "
                "in training count only with repeats=True."
            )
        models = {name: self._fitted(model, train) for name, model in self.models.items()}
        held = hold_out(past, False, self.repeats, np.random.default_rng(0))
        baselines = Baselines(past, held, self.repeats)
        k = min(self.k, past.matrix.shape[1])
        experts = ItemToItem(past.liked, baselines.filling, self.repeats)
        measures, groups = defaultdict(list), defaultdict(list)
        for cases in chain([first], turns):
            lists = {name: self._lists(m, cases.users, cases.shown) for name, m in models.items()}
            theirs = baselines.lists(cases.own, k) | experts.lists(cases.own, k)
            lists |= {name: ids for name, ids in theirs.items() if name not in models}
            for name, ids in lists.items():
                measures[name].append(measure_each(ids, cases.targets, self.k))
            for group, is_in in self._groups(past, cases).items():
                groups[group].append(np.where(is_in, cases.users, -1))
        return _summarize(split, measures, groups)

    def run(self, split: int, train: np.ndarray, test: np.ndarray) -> list[Result]:
        """Return the rows of one split, given as positions of events."""
        rows = np.arange(len(self.is_event))  # They may also come as lists or masks.
        return list(self._results(split, rows[train], rows[test]))
