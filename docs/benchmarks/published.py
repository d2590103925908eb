"""The default model against published figures, under their protocols."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from harness import Bench, spread
from logs import ordered
from protocols import Run, next_clicks, next_item

from sk_isrank.metrics import list_metrics

_BEST = {
    ("beauty", "next item, NDCG@10"): "0.0611 (BSARec)",
    ("lastfm-seq", "next item, NDCG@10"): "0.0435 (BSARec)",
    ("tafeng", "next basket, Recall@10"): "0.1526 (DNNTSP)",
    ("diginetica", "next click, HR@20"): "0.5593 (RESTC)",
    ("diginetica", "next click, MRR@20"): "0.1965 (RESTC)",
    ("tmall", "next click, HR@20"): "0.4848 (GraphFine)",
    ("tmall", "next click, MRR@20"): "0.2145 (GraphFine)",
}


def _next_baskets(run: Run) -> Iterator[float]:
    """Yield Recall@10 of the test users' last baskets, in each of the five published folds."""
    log = ordered(run.bench, "tafeng").eval("time = -back")
    for _, roles in run.read("tafeng", "folds").set_index("user").items():
        role, is_last = log["user"].map(roles), log["back"] == 0
        train, test = log[~is_last | (role == "train")], log[is_last & (role == "test")]
        model = run.fit(train, time="time", repeats=True)
        yield list_metrics(model.recommend(test["user"].unique()), test)["recall"]


def _figures(bench: Bench) -> Iterator[list[float]]:
    """Yield the figures of each seed or fold, in the order of the published ones."""
    runs = [Run(bench, seed) for seed in bench.seeds]
    for name in ("beauty", "lastfm-seq"):
        yield [value for run in runs for _, value in next_item(name, run)]
    yield list(_next_baskets(runs[0]))
    for name in ("diginetica", "tmall"):
        found = pd.DataFrame([next_clicks(name, run) for run in runs])
        yield from (found["hit_rate"], found["mrr"])


def published(bench: Bench) -> None:
    """What comes next: an item, a basket, or a session's click."""
    rows = []
    for (name, test), ours in zip(bench.some(_BEST), _figures(bench), strict=False):
        ratio = np.mean(ours) / float((best := _BEST[name, test]).split()[0])
        cells = {"ours": spread(ours), "best published": best, "ratio": f"{ratio:.2f}"}
        rows.append({"set": name, "test": test, **cells})
    bench.write("published", rows)
