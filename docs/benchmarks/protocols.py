"""Every shared set under its own protocol, with default settings or with switches set by hand.

Only public names are used, so the same code measures a released commit. With ``is_validation``,
a protocol drops its test part, and is applied again to what remains.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import datasets
import numpy as np
import pandas as pd
from features import ColdSplit
from harness import Bench
from logs import four_weeks, load_catalogue, load_profiles, monthly_split, ordered, retail
from peers import THREADS

from sk_isrank import EventRecommender, ISRank
from sk_isrank.metrics import list_metrics

# Each is a measure's name and one value of it. Values with the same name are averaged.
Figures = Iterator[tuple[str, float]]

SWITCHES = {"n_neighbors": 100, "time": "time", "sequential": True, "repeats": True}
_ANY_ITEM = {"filter_already_liked_items": False}
_ONLY_NEW = {"filter_already_liked_items": True}
CUTS = {
    "globo": (["2017-10-05 15:00", "2017-10-11 18:00", "2017-10-13 12:00"], "8h"),
    "movietweetings": (["2013-06-15", "2013-07-15", "2013-08-15"], "14D"),
}


@dataclass(frozen=True)
class Run:
    """One seed of the protocols."""

    bench: Bench
    seed: int
    is_validation: bool = False

    def fit(self, events: pd.DataFrame, n_neighbors: int | None = None, tables=None, **params):
        ranker = ISRank(n_neighbors=n_neighbors, num_threads=THREADS, random_state=self.seed)
        return EventRecommender(ranker, **params).fit(events, **tables or {})

    def read(self, name: str, file: str = "events") -> pd.DataFrame:
        table = pd.read_csv(self.bench.data / name / f"{file}.csv.gz")
        return table.rename(columns={"position": "time"})


def _ndcg(model, test: pd.DataFrame, seen=None, k: int = 10, **options) -> float:
    lists = model.recommend(test["user"].unique(), k, **options)
    return list_metrics(lists, test, K=k, seen=seen)["ndcg"]


def three_lists(model, past: pd.DataFrame, future: pd.DataFrame) -> Figures:
    yield "any item", _ndcg(model, future, **_ANY_ITEM)
    yield "new items", _ndcg(model, future, past, **_ONLY_NEW)
    again = future.merge(past[["user", "item"]].drop_duplicates())
    yield "repeats", _ndcg(model, again, only_repeats=True)


def matrix(name: str, run: Run) -> Figures:
    train, test = run.bench.load(name)
    if run.is_validation:
        train, test = datasets.validation_split(train)
    train, test = map(datasets.as_log, (train, test))
    yield "random split", _ndcg(run.fit(train), test, k=20)


def next_item(name: str, run: Run) -> Figures:
    log = ordered(run.bench, name)
    from_end = log.groupby("user").cumcount(ascending=False) - run.is_validation
    histories, test = log[from_end > 0], log[from_end == 0]
    model = run.fit(histories if name == "movielens" else log[from_end > 1], time="time")
    lists = model.recommend_for_history(histories, **_ONLY_NEW)
    yield "next item", list_metrics(lists, test)["ndcg"]


def last_baskets(run: Run) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the grocery's past, and the last baskets that one of its folds holds out."""
    log = ordered(run.bench, "tafeng").eval(f"back = back - {int(run.is_validation)}")
    log = log[log["back"] >= 0].eval("time = -back")
    role = log["user"].map(run.read("tafeng", "folds").set_index("user").iloc[:, run.seed % 5])
    is_held = (log["back"] == 0) & (role != "train")
    return log[~is_held], log[is_held]


def next_basket(run: Run) -> Figures:
    past, future = last_baskets(run)
    yield from three_lists(run.fit(past, time="time"), past, future)


def next_clicks(name: str, run: Run) -> dict[str, float]:
    """Return the metrics at 20 when each event of a test session is predicted from those before."""
    train, test = run.read(name), run.read(name, "test")
    if run.is_validation:
        is_last = train["user"] > train["user"].quantile(0.93)
        train, test = train[~is_last], train[is_last]
    cases = test[test["time"] > 0].reset_index(names="case")
    histories = cases[["case", "user", "time"]].merge(test, on="user", suffixes=("_case", ""))
    histories = histories.query("time < time_case").assign(user=lambda rows: rows["case"])
    lists = run.fit(train, time="time").recommend_for_history(histories, 20, **_ANY_ITEM)
    return list_metrics(lists, cases.assign(user=cases["case"]), K=20)


def sessions(name: str, run: Run) -> Figures:
    yield "next click", next_clicks(name, run)["ndcg"]


def by_time(name: str, run: Run) -> Figures:
    log, (cuts, horizon) = run.read(name), CUTS[name]
    log["time"], horizon = pd.to_datetime(log["time"]), pd.Timedelta(horizon)
    for cut in pd.to_datetime(cuts) - horizon.ceil("D") * int(run.is_validation):
        past, future = log[log["time"] < cut], log[log["time"].between(cut, cut + horizon, "left")]
        future = future[future["user"].isin(past["user"])]
        yield "new items", _ndcg(run.fit(past, time="time"), future, past, **_ONLY_NEW)


def purchases(run: Run) -> Figures:
    """All kinds of event count alike, and only the user's purchases are left out of a list."""
    train, test = run.read("taobao"), run.read("taobao", "test")
    if run.is_validation:
        test = train[train["kind"] == "buy"].groupby("user").sample(1, random_state=0)
        train = train.drop(test.index)
    options = {"filter_already_liked_items": False, "filter_items": train[train["kind"] == "buy"]}
    yield "purchases", _ndcg(run.fit(train), test, **options)


def shop(run: Run) -> Figures:
    log, catalogue = load_catalogue(run.bench, "online-retail")
    # The cuts for tuning lie between those for reporting, and each fit sees only its own past.
    for month in run.bench.some(range(4, 12, 2) if run.is_validation else range(5, 12, 2)):
        past, future = four_weeks(log, pd.Timestamp(2011, month, 1))
        yield from three_lists(run.fit(past, time="time"), past, future)
        on_sale = catalogue[catalogue["item"].isin(monthly_split(log, month + 1)[0]["item"])]
        model = run.fit(past, time="time", tables={"item_features": on_sale})
        yield "with launches", _ndcg(model, future, past)


def daily_updates(run: Run) -> Figures:
    """A fit on the first third of the events takes the rest day by day."""
    cut = pd.Timestamp("2011-08-03" if run.is_validation else "2011-11-07")
    past, future = four_weeks(retail(run.bench), cut)
    is_first = past["time"] < past["time"].quantile(1 / 3)
    model = run.fit(past[is_first], time="time")
    for _, day in run.bench.some(past[~is_first].groupby(past["time"].dt.date)):
        model.partial_fit(day)
    for measure, value in three_lists(model, past, future):
        yield f"{measure}, after updates", value


def features(name: str, run: Run) -> Figures:
    log, catalogue = load_catalogue(run.bench, name)
    split = ColdSplit(log, catalogue)
    split = split.validation() if run.is_validation else split
    model = run.fit(split.train, tables={"item_features": split.catalogue})
    yield "cold items", split.our_ndcg(model)
    train = pairs = log[["user", "item"]].drop_duplicates()
    for _ in range(1 + run.is_validation):
        pairs, train = train, train.sample(frac=0.8, random_state=0)
    model = run.fit(train, tables={"item_features": catalogue})
    yield "with features", _ndcg(model, pairs.drop(train.index), k=20)


def profiles(run: Run) -> Figures:
    log, users = load_profiles(run.bench)
    if run.is_validation:
        log = log[~log["user"].isin(users["user"][::5])]
    test = log[log["user"].isin(users["user"][int(run.is_validation) :: 5])]
    model = run.fit(log.drop(test.index), tables={"user_features": users})
    yield "profiles", _ndcg(model, test, k=20)


_MATRICES = (*datasets.NAMES[::-1], datasets.UNTOUCHED, "gowalla-pris")
_CATALOGUES = ("online-retail", "beauty", "bookcrossing", "citeulike-a")
# The first four also run on the tiny generated data of a smoke run.
PROTOCOLS: list[tuple[str, Callable[[Run], Figures]]] = [
    ("online-retail", shop),
    ("online-retail", daily_updates),
    ("bookcrossing", profiles),
    *((name, partial(features, name)) for name in _CATALOGUES),
    *((name, partial(next_item, name)) for name in ("beauty", "lastfm-seq", "movielens")),
    ("tafeng", next_basket),
    *((name, partial(sessions, name)) for name in ("diginetica", "tmall")),
    *((name, partial(by_time, name)) for name in CUTS),
    ("taobao", purchases),
    *((name, partial(matrix, name)) for name in _MATRICES),
]


def measure(run: Run, protocols=PROTOCOLS) -> dict[str, float]:
    """Return each set's figures."""
    found: dict[str, list[float]] = {}
    for name, protocol in protocols[: 4 if run.bench.is_smoke else None]:
        for label, value in protocol(run):
            found.setdefault(f"{name}: {label}", []).append(value)
    return {key: float(np.mean(values)) for key, values in found.items()}
