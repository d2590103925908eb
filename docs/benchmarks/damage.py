"""What one bad source costs: bots, wrong dates, bulk imports and copied rows."""

import copy
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from harness import Bench
from logs import retail
from protocols import Run

from sk_isrank.metrics import list_metrics

Damage = Callable[[pd.DataFrame], pd.DataFrame]
DAY = pd.Timedelta(days=1)
# Each kind of damage is as large as this share of the log.
SHARE = 0.12


def bots(log: pd.DataFrame, count: int, n_items: int | None = None, lasts=SHARE) -> pd.DataFrame:
    """New users take random items, or a few unpopular ones, during the last share of the log."""
    rng, size, times = np.random.default_rng(0), int(SHARE * len(log)), log["time"]
    items = log["item"].value_counts().index.to_numpy()
    items = rng.choice(items[len(items) // 2 :], n_items, replace=False) if n_items else items
    start = times.quantile(1 - lasts)
    added = {
        "user": pd.Series(-1 - rng.integers(count, size=size)).astype(log["user"].dtype),
        "item": rng.choice(items, size),
        "time": start + (times.max() - start) * rng.random(size),
    }
    return pd.concat([log, pd.DataFrame(added)])


def imported(log: pd.DataFrame, is_spread: bool) -> pd.DataFrame:
    """The oldest events get the last time, or keep their hour and get the last day."""
    times, last = log["time"], log["time"].max()
    stamps = last - (last - times) % DAY if is_spread else last
    return log.assign(time=times.mask(times < times.quantile(SHARE), stamps))


def copied(log: pd.DataFrame, rows: slice, copies: int) -> pd.DataFrame:
    return pd.concat([log, log.iloc[np.tile(np.arange(len(log))[rows], copies)]])


def misdated(log: pd.DataFrame, days: int, count: int | None = None) -> pd.DataFrame:
    """A sample of the events, or a thousand in a row near the end, are moved by some days."""
    rows = np.arange(len(log))
    rows = np.random.default_rng(0).choice(rows, count) if count else rows[-9000:-8000]
    wrong = log.iloc[rows]
    time = log["time"].max() if count else wrong["time"]
    return pd.concat([log.drop(wrong.index), wrong.assign(time=time + days * DAY)])


def pre_ordered(log: pd.DataFrame) -> pd.DataFrame:
    """One row in a hundred gets a date in the next 180 days."""
    rows = log.sample(frac=0.01, random_state=0)
    times = log["time"].max() + 180 * DAY * np.random.default_rng(0).random(len(rows))
    return pd.concat([log.drop(rows.index), rows.assign(time=times)])


DAMAGES: dict[str, Damage] = {
    "a bot, in the last hours": partial(bots, count=1, lasts=0.001),
    "a bot, for weeks": partial(bots, count=1),
    "a bot that pushes 20 items": partial(bots, count=1, n_items=20),
    "30 bots": partial(bots, count=30),
    "300 bots": partial(bots, count=300),
    "300 bots, in the last hours": partial(bots, count=300, lasts=0.001),
    "300 bots that push 20 items": partial(bots, count=300, n_items=20),
    "a bot with a new id for each event": partial(bots, count=10**9),
    "a new id for each event, pushing 20 items": partial(bots, count=10**9, n_items=20),
    "3,000 bots": partial(bots, count=3000),
    "3,000 bots that push 20 items": partial(bots, count=3000, n_items=20),
    "old events, stamped with the last instant": partial(imported, is_spread=False),
    "old events, stamped with the last day": partial(imported, is_spread=True),
    "2,000 copies of the last row": partial(copied, rows=slice(-1, None), copies=2000),
    "30 copies of the last 1,000 rows": partial(copied, rows=slice(-1000, None), copies=30),
    "an event a week ahead": partial(misdated, days=7, count=1),
    "1% pre-orders, over 180 days": pre_ordered,
    "50 events a century ahead": partial(misdated, days=36_500, count=50),
    "1,000 events a year ahead": partial(misdated, days=365),
    "1,000 events ten years ahead": partial(misdated, days=3650),
    "1,000 events 40 years back": partial(misdated, days=-14_600),
}


def _scores(model, past: pd.DataFrame, future: pd.DataFrame) -> Iterator[tuple[str, float]]:
    for name, seen in {"new items": past, "any item": None}.items():
        users, is_new = future["user"].unique(), seen is not None
        lists = model.recommend(users, filter_already_liked_items=is_new)
        yield name, list_metrics(lists, future, seen=seen)["ndcg"]


def _in_updates(model, days: list[pd.DataFrame], shift: int):
    """Return the model after some daily updates, of which the first has wrong dates."""
    model = copy.copy(model).partial_fit(days[0].assign(time=days[0]["time"] + shift * DAY))
    for day in days[1:]:
        model.partial_fit(day)
    return model


def shares(run: Run, past: pd.DataFrame, future: pd.DataFrame, damages=DAMAGES) -> Iterator[tuple]:
    """Yield a damage, a type of list, and its damaged and its clean NDCG@10."""
    past, future = past.sort_values("time"), future[future["user"].isin(past["user"])]
    days = [day for _, day in past.groupby(past["time"].dt.date)]

    def compared(damage: str, model, clean) -> Iterator[tuple]:
        both = zip(_scores(model, past, future), _scores(clean, past, future), strict=True)
        return ((damage, name, ours, usual) for (name, ours), (_, usual) in both)

    fit = partial(run.fit, time="time")
    clean = fit(past)
    for damage, spoil in run.bench.some(damages.items()):
        yield from compared(damage, fit(spoil(past)), clean)
    for n_days, label in run.bench.some([(1, ""), (4, ", and three more days")]):
        before = fit(pd.concat(days[:-n_days]))
        models = (_in_updates(before, days[-n_days:], shift) for shift in (3650, 0))
        yield from compared(f"an update ten years ahead{label}", *models)


def damage(bench: Bench) -> None:
    """NDCG@10 on the shop's next four weeks, over the clean model's, for three cuts and seeds."""
    log, found = retail(bench)[["user", "item", "time"]], []
    for seed, month in product(bench.seeds, bench.some((7, 9, 11))):
        cut = pd.Timestamp(2011, month, 1)
        future = log[log["time"].between(cut, cut + 28 * DAY)]
        with warnings.catch_warnings(action="ignore"):
            found += shares(Run(bench, seed), log[log["time"] < cut], future)
    table = pd.DataFrame(found, columns=["damage", "list", "damaged", "clean"])
    totals = table.groupby(["damage", "list"], sort=False).sum()
    ratios = (totals["damaged"] / totals["clean"]).map("{:.3f}".format).unstack(sort=False)
    bench.write("damage", ratios.reset_index().to_dict("records"))
