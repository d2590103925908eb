"""An unattended job: many small updates, replays, and what an update costs."""

import copy
import itertools
import warnings
from functools import partial

import numpy as np
from datasets import power_law
from events import fit_events, retail
from harness import Bench, fit_ours, race, ratio_row
from peers import fit_peer
from release import against_release

_ONE_EVENT = """
import numpy as np, pandas as pd
from harness import timed
from sk_isrank import EventRecommender, ISRank
n_rows, n_users, n_items = (3000, 100, 200) if SMOKE else (5_000_000, 200_000, 1_000_000)
rng = np.random.default_rng(0)
items = np.append(np.arange(n_items), (n_items * rng.random(n_rows - n_items) ** 2.5).astype(int))
users, times = rng.integers(0, n_users, n_rows), rng.random(n_rows)
log = pd.DataFrame({"user": users, "item": items, "time": times})
ranker = ISRank(iterations=1, n_neighbors=0, random_state=0)
model = EventRecommender(ranker, time="time", sequential=False, repeats=False)
model.set_params(half_life=0.1, trend_strength=0.4).fit(log)
model.set_params(half_life="auto", trend_strength="auto").estimator_.iterations = 40
seconds[f"one event into {n_items:,} items and {n_rows:,} events"] = [
    timed(model.partial_fit, log[:1].assign(user=user, time=1))[1] for user in range(4)
][1:]
"""
_READING = """
import polars as pl
from events import generate
from harness import timed
from sk_isrank._events.fitting import Columns, read_log  # The release has them here too.
table = generate(*((5000, 300, 200) if SMOKE else (20_000_000, 500_000, 100_000)))
text = pl.from_pandas(table["time"]).dt.to_string("%Y-%m-%d %H:%M:%S").to_pandas()
for form, events in (("datetimes", table), ("ISO text", table.assign(time=text))):
    seconds[f"{len(table):,} rows with {form}, to a matrix"] = [
        timed(lambda: read_log(events, Columns("user", "item", None, "time")).pairs())[1]
    ]
"""


def updates(bench: Bench) -> None:
    """NDCG@10 on the log's last tenth after updates, over a refit's."""
    log, rows = retail(bench).sort_values("time", kind="stable"), []
    times = log["time"]
    past, future = log[times < times.quantile(0.9)], log[times >= times.quantile(0.9)]
    future = future[future["user"].isin(past["user"])]
    refits = {
        (time, seed): fit_events(past, seed, time).score(future)
        for time, seed in itertools.product(("time", None), bench.seeds)
    }
    plans = [
        ("time", 0.5, "monthly"),
        ("time", 0.5, "daily"),
        ("time", 0.5, "equal"),
        ("time", 0.5, "none"),
        ("time", 0.1, "daily"),
        (None, 0.5, "daily"),
    ]
    for time, share, plan in bench.some(plans):
        is_first = past["time"] < times.quantile(share)
        later = past[~is_first]
        keys = {
            "monthly": later["time"].dt.to_period("M"),
            "daily": later["time"].dt.date,
            "equal": (later["time"].rank(method="min") - 1) * 400 // len(later),
        }
        batches = [] if plan == "none" else [batch for _, batch in later.groupby(keys[plan])]
        scores = []
        for seed in bench.seeds:
            model = fit_events(past[is_first], seed, time)
            for batch in batches:
                model.partial_fit(batch)
            scores.append(model.score(future) / refits[time, seed])
        replayed = ""
        if time and batches:
            with warnings.catch_warnings(action="ignore"):
                again = copy.copy(model).partial_fit(batches[-1])
            is_same = np.array_equal(again.item_factors_, model.item_factors_)
            replayed = "same model" if is_same else "changed"
        rows.append(
            {
                "time=": "yes" if time else "no",
                "first fit": f"{share:.0%}",
                "updates": f"{len(batches)} {plan}" if batches else "none",
                "score": f"{np.mean(scores):.3f}",
                "the last, passed twice": replayed,
            }
        )
    bench.write("updates", rows)


def costs(bench: Bench) -> None:
    """Median seconds of alternating runs."""
    rows = against_release(bench, _ONE_EVENT + _READING)
    X = power_law(*((300, 200, 5000) if bench.is_smoke else (20_000, 100_000, 10**6)))
    models = fit_ours(X, iterations=5), fit_peer("bpr", X, iterations=5)
    users, n = np.arange(X.shape[0] // 20), X.shape[1] // 10
    seconds = race(*(partial(model.recommend, users, X[users], n) for model in models), 5)
    rows.append(ratio_row(f"top {n:,} of {X.shape[1]:,} items / BPR's", seconds))
    bench.write("costs", rows)
