"""An unattended job: how far many small updates fall behind a refit."""

import copy

import numpy as np
import pandas as pd
from harness import Bench, fit_ours, ndcg
from logs import four_weeks, retail
from protocols import Run, three_lists
from scipy.sparse import csr_matrix

from sk_isrank.metrics import list_metrics


def updates(bench: Bench) -> None:
    """NDCG@10 in the shop's four weeks from 7 November, over a refit's."""
    past, future = four_weeks(retail(bench), pd.Timestamp("2011-11-07"))
    runs, rows = [Run(bench, seed) for seed in bench.seeds], []

    def scores(models: list) -> pd.Series:
        found = pd.DataFrame([dict(three_lists(model, past, future)) for model in models])
        return found.mean().rename(lambda name: name.partition("#")[0])

    refits = scores([run.fit(past, time="time") for run in runs])
    for share, period in bench.some([(0.5, "M"), (0.5, "D"), (0.1, "D"), (0.5, None)]):
        is_first = past["time"] < past["time"].quantile(share)
        models = [run.fit(past[is_first], time="time") for run in runs]
        batches = past[~is_first].groupby(past["time"].dt.to_period(period)) if period else []
        for _, batch in batches:
            models = [model.partial_fit(batch) for model in models]
        label = {"M": f"{len(batches)} monthly", "D": f"{len(batches)} daily", None: "none"}[period]
        ratios = (scores(models) / refits).map("{:.3f}".format)
        rows.append({"first fit": f"{share:.0%} of the log", "updates": label, **ratios})
    bench.write("updates", rows)


def reopening(bench: Bench) -> None:
    """NDCG@10 in the two weeks after the shop's first day, if it was closed from 1 May."""
    log, rows = retail(bench), []
    before = log[log["time"] < "2011-05-01"]
    model = Run(bench, 0).fit(before, time="time")
    for date in bench.some(["2011-07-04", "2011-08-15", "2011-10-10", "2011-11-07", "2011-11-21"]):
        days = (log["time"] - pd.Timestamp(date)).dt.days
        day, later = log[days == 0], log[days.between(1, 14)]
        past, updated = pd.concat([before, day]), copy.copy(model).partial_fit(day)
        counts = day["item"].value_counts().rename("score").reset_index()
        rows.append({"open again": date})
        for is_known, test in later.groupby(later["user"].isin(past["user"])):
            users = test[["user"]].drop_duplicates()
            counted = users.merge(counts, how="cross").merge(past, "left", ["user", "item"])
            counted = counted.loc[counted["time"].isna(), ["user", "item", "score"]]
            label = "known users" if is_known else "strangers"
            for name, lists in ((label, updated.recommend(users["user"])), ("counts", counted)):
                value = list_metrics(lists, test, seen=past)["ndcg"]
                rows[-1][name if name == label else f"{label}, by the day's counts"] = (
                    f"{value:.3f}"
                )
    bench.write("reopening", rows)


def link_updates(bench: Bench) -> None:
    """NDCG@20 after 30 updates that bring 30% of the pairs, over a refit's."""
    rows = []
    for name in bench.some(("citeulike-a", "lastfm-2k", "online-retail")):
        (train, test), rng = bench.load(name), np.random.default_rng(0)
        users = np.repeat(np.arange(train.shape[0]), np.diff(train.indptr))
        # Each user comes back on two of the days.
        visits = rng.integers(1, 31, (train.shape[0], 2))[users, rng.integers(0, 2, train.nnz)]
        days = visits * (rng.random(train.nnz) < 0.3)

        def until(day: int, who: np.ndarray | bool = True, train=train, days=days) -> csr_matrix:
            values = ((days <= day) & who).astype(np.float32)
            return csr_matrix((values, train.indices, train.indptr), train.shape)

        for n_neighbors in (0, 100):
            first = fit_ours(until(0), n_neighbors=n_neighbors)
            some, everyone = copy.copy(first), copy.copy(first)
            for day in range(1, 31):
                changed = np.unique(users[days == day])
                some.partial_fit(until(day, np.isin(users, changed)))
                everyone.partial_fit(until(day), changed_users=changed)
            refit = ndcg(fit_ours(train, n_neighbors=n_neighbors), train, test)
            models = {"no update": first, "only their rows": some, "changed_users": everyone}
            cells = {how: f"{ndcg(m, train, test) / refit:.3f}" for how, m in models.items()}
            rows.append({"set": name, "n_neighbors": n_neighbors, **cells})
    bench.write("link_updates", rows)
