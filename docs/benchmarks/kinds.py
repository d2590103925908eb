"""Kinds of event: the model against the ways in which a log could be fitted without them."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from harness import Bench, race, ratio_row, spread
from logs import four_weeks
from protocols import CUTS, Run

from sk_isrank.metrics import list_metrics

Split = tuple[pd.DataFrame, pd.DataFrame]


def funnel(n_users: int, seed: int, n_impressions: int = 0) -> pd.DataFrame:
    """Simulate 120 days of a shop. What is viewed most is not what sells best."""
    rng, n_visits, n_items = np.random.default_rng(seed), 12 * n_users, 1200
    appeal, quality = rng.lognormal(0, 1, n_items // 30), rng.lognormal(-0.3, 0.7, n_items)
    users, times = rng.integers(n_users, size=n_visits), rng.uniform(0, 120, n_visits)
    shelves = rng.integers(30, size=(n_users, 4))[users, rng.integers(4, size=n_visits)]
    shelves = np.where(rng.random(n_visits) < 0.75, shelves, rng.integers(30, size=n_visits))
    visits = np.repeat(np.arange(n_visits), rng.geometric(0.25, n_visits))
    items = 30 * rng.choice(len(appeal), len(visits), p=appeal / appeal.sum()) + shelves[visits]
    views = pd.DataFrame({"user": users[visits], "item": items, "time": times[visits]})

    def later(events: pd.DataFrame, chance: float, days: float) -> pd.DataFrame:
        some = events[rng.random(len(events)) < chance * quality[events["item"]] ** 0.5]
        return some.assign(time=some["time"] + rng.exponential(days, len(some)))

    views = later(views, np.inf, 0.01)
    carts, shown = (
        later(views, 0.12, 0.01),
        views.sample(n_impressions * len(views), replace=True, random_state=0),
    )
    kinds = {"view": pd.concat([views, later(views, 0.15, 2)]), "cart": carts}
    kinds["buy"] = pd.concat([later(carts, 0.5, 3), later(views, 0.03, 6)])
    kinds["impression"] = shown.assign(item=rng.integers(n_items, size=len(shown)))
    return pd.concat(kinds, names=["kind"]).reset_index(level=0).query("time < 120")


def _cut(log: pd.DataFrame, cut, length) -> Split:
    past, future = log[log["time"] < cut], log[log["time"].between(cut, cut + length, "left")]
    return past, future[future["user"].isin(past["user"]) & (future["kind"] == "buy")]


def _funnels(n_users: int, n_impressions: int, run: Run) -> Iterator[Split]:
    for seed in run.bench.some(range(3 if n_users > 1000 else 12)):
        yield _cut(funnel(n_users, seed + 100 * run.is_validation, n_impressions), 113, 7)


def _taobao(run: Run) -> Iterator[Split]:
    train, test = run.read("taobao"), run.read("taobao", "test")
    if run.is_validation:
        test = train[train["kind"] == "buy"].groupby("user").sample(1, random_state=0)
        train = train.drop(test.index)
    yield train, test


def _ratings(run: Run) -> Iterator[Split]:
    log, (cuts, horizon) = run.read("movietweetings"), CUTS["movietweetings"]
    log["kind"] = np.select([log["rating"] < 5, log["rating"] > 7], ["dislike", "buy"], "watch")
    log, horizon = log.astype({"time": "datetime64[s]"}), pd.Timedelta(horizon)
    return (
        _cut(log, cut - horizon * int(run.is_validation), horizon) for cut in pd.to_datetime(cuts)
    )


def _returns(run: Run) -> Iterator[Split]:
    log = pd.read_csv(run.bench.data / "online-retail" / "events.csv.gz").dropna(
        subset="CustomerID"
    )
    log = log.rename(columns={"CustomerID": "user", "StockCode": "item"})
    log["time"], log["kind"] = pd.to_datetime(log["InvoiceDate"]), "buy"
    log.loc[log["Quantity"] < 0, "kind"] = "return"
    for month in (6, 10) if run.is_validation else (5, 7, 9, 11):
        past, future = four_weeks(log, pd.Timestamp(2011, month, 1))
        yield past, future[future["kind"] == "buy"]


def _own_events(past: pd.DataFrame, half_life: float, banned: pd.DataFrame) -> pd.DataFrame:
    """List each user's items by their decayed events, and then by their sales."""
    times = past["time"] if "time" in past else past["item"] * 0
    ages = ((times.max() - times) / (times.max() - times.min() or 1)).astype(float)
    own = past.assign(score=np.exp2(-ages / half_life)).groupby(["user", "item"])["score"].sum()
    own = own.drop(
        pd.MultiIndex.from_frame(banned[["user", "item"]]), errors="ignore"
    ).reset_index()
    sales = past.query("kind == 'buy'")["item"].value_counts()
    return own.assign(score=own["score"] * (1 + 1e-6 * own["item"].map(sales).fillna(0)))


def compare(run: Run, past: pd.DataFrame, future: pd.DataFrame, repeats: bool) -> dict:
    """Return the NDCG@10 of the model and its rivals. No list holds an item that it should not."""
    users, bought = future["user"].unique(), past[past["kind"] == "buy"]
    disliked, liking = past[past["kind"] == "dislike"], past[past["kind"] != "dislike"]
    banned = disliked if repeats else pd.concat([disliked, bought])
    fit = partial(run.fit, time="time" if "time" in past else None)
    ours = fit(past, kind="kind", target="buy", negative="dislike" if len(disliked) else None)
    lists = {"with kinds": ours.recommend(users, filter_already_liked_items=not repeats)}
    assert lists["with kinds"].merge(banned, on=["user", "item"]).empty
    for name, events in (("target alone", bought), ("all as one", liking)):
        model = fit(events)
        known = banned[banned["item"].isin(model.item_ids_)][["user", "item"]]
        # Where nobody takes an item twice, an expert would leave out all that a user has had.
        is_new = len(liking.drop_duplicates(["user", "item"])) == len(liking) or events is bought
        options = {"filter_already_liked_items": is_new and not repeats, "filter_items": known}
        lists[name] = model.recommend(users, **options)
    ndcg = partial(list_metrics, events=future, seen=None if repeats else bought)
    found = {name: ndcg(table)["ndcg"] for name, table in lists.items()}
    own = (_own_events(liking, 3.0**-n, banned) for n in range(-2, 6 if "time" in past else -1))
    found["own events"] = max((ndcg(each)["ndcg"] for each in own if len(each)), default=0)
    return found


LOGS = {
    "simulated, 3,000 users": partial(_funnels, 3000, 0),
    "simulated, 300 users": partial(_funnels, 300, 0),
    "simulated, with random impressions": partial(_funnels, 1500, 3),
    "taobao": _taobao,
    "movietweetings": _ratings,
    "online-retail, any item": _returns,
}


def kinds(bench: Bench) -> None:
    """NDCG@10 of the target events, and its ratio to that of the best rival."""
    rows, run = [], Run(bench, 0)
    for name, splits in (
        LOGS.items() if not bench.is_smoke else [("smoke", partial(_funnels, 60, 1))]
    ):
        found = pd.DataFrame([compare(run, *split, "any" in name) for split in splits(run)]).mean()
        rows.append({"log": name, **found.map("{:.4f}".format)})
        rows[-1]["ratio"] = f"{found.iloc[0] / found.iloc[1:].max():.3f}"
        print(rows[-1], flush=True)
    bench.write("kinds", rows)


def purchases(bench: Bench) -> None:
    """HR@10 and NDCG@10 of one held-out purchase for each user of taobao."""
    if bench.is_smoke:
        return
    ((train, test),), found = _taobao(Run(bench, 0)), {}
    is_touched = test.set_index(["user", "item"]).index.isin(
        train.set_index(["user", "item"]).index
    )
    groups = {"all": test, "viewed or carted": test[is_touched], "untouched": test[~is_touched]}
    for seed in bench.seeds:
        model = Run(bench, seed).fit(train, kind="kind", target="buy")
        lists = dict.fromkeys(groups, model.recommend(test["user"]))
        label = "untouched, in a list of such items"
        groups[label], lists[label] = (
            test[~is_touched],
            model.recommend(test["user"], filter_items=train),
        )
        for name, targets in groups.items():
            found.setdefault(name, []).append(list_metrics(lists[name], targets))
    rows = [{"purchases": name, "users": f"{len(targets):,}"} for name, targets in groups.items()]
    for row, each in zip(rows, map(pd.DataFrame, found.values()), strict=True):
        row |= {"HR@10": spread(each["hit_rate"]), "NDCG@10": spread(each["ndcg"])}
    bench.write("purchases", rows)


def returns(bench: Bench) -> None:
    """NDCG@10 of the shop's next four weeks, by what is done with its returns."""
    if bench.is_smoke:
        return
    found = {}
    for seed, (past, future) in product(bench.seeds, _returns(Run(bench, 0))):
        fit = partial(Run(bench, seed).fit, time="time", repeats=True)
        models = {
            "dropped": fit(past[past["kind"] == "buy"]),
            "an ordinary kind": fit(past, kind="kind", target="buy"),
            "negative": fit(past, kind="kind", negative="return"),
        }
        for name, model in models.items():
            lists = model.recommend(future["user"].unique())
            found.setdefault(name, []).append(list_metrics(lists, future)["ndcg"])
    means = {name: np.reshape(each, (len(bench.seeds), -1)).mean(1) for name, each in found.items()}
    bench.write("returns", [{name: spread(each) for name, each in means.items()}])


def kind_costs(bench: Bench) -> None:
    """Seconds with three kinds, over those of the same events as one kind."""
    run, rows = Run(bench, 0), []
    logs = {"simulated": funnel(60 if bench.is_smoke else 5000, 0)}
    for name, log in (logs if bench.is_smoke else logs | {"taobao": run.read("taobao")}).items():
        one = partial(run.fit, log, time="time" if "time" in log else None)
        fits = partial(one, kind="kind", target="buy"), one
        models = [fit() for fit in fits]
        rows.append(ratio_row(f"fit, {name}", race(*fits, len(bench.seeds))))
        users = log["user"].unique()
        for label, asked, rounds in (("one user", users[7], 1000), ("all users", users, 5)):
            calls = (partial(model.recommend, asked) for model in models)
            rows.append(
                ratio_row(f"{label}, {name}", race(*calls, 1 if bench.is_smoke else rounds))
            )
    bench.write("kind_costs", rows)
