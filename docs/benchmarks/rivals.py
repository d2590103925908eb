"""The default model against one-line baselines, and what a default fit costs.

A baseline gets the half-life that is best on each test itself, which no real one could have.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from datasets import as_log
from harness import Bench, fit_ours, ratio_row, timed
from logs import four_weeks, ordered, retail
from protocols import CUTS, Run, last_baskets
from scipy.sparse import csr_matrix

from sk_isrank.metrics import list_metrics

_HORIZONS = {"globo": ["1h", "8h"], "movietweetings": ["14D"]}
_SHORTEST_HALF_LIVES = {"globo": "5min", "movietweetings": "6h"}
_SHOP_HALF_LIVES = pd.to_timedelta([15, 30, 60, 120, 240, 9999], "D")


def _decayed(past: pd.DataFrame, half_life) -> pd.DataFrame:
    past = past.drop_duplicates(["user", "item", "time"])
    return past.assign(score=0.5 ** ((past["time"].max() - past["time"]) / half_life))


def recently_popular(past: pd.DataFrame, half_life, users) -> pd.DataFrame:
    """List the items with the most decayed events, without those that a user has had."""
    best = _decayed(past, half_life).groupby("item")["score"].sum().nlargest(60).reset_index()
    lists = pd.DataFrame({"user": users}).merge(best, how="cross")
    seen = past.loc[past["item"].isin(best["item"]), ["user", "item"]].drop_duplicates()
    return lists.merge(seen, how="left", indicator=True).query("_merge == 'left_only'")


def own_history(past: pd.DataFrame, half_life, breaks_ties: bool) -> pd.DataFrame:
    """List each user's own items by their decayed baskets, and equal ones perhaps by all sales."""
    own = _decayed(past, half_life).groupby(["user", "item"], as_index=False)["score"].sum()
    sales = own.groupby("item")["score"].transform("sum")
    return own.assign(score=own["score"] * (1 + 1e-6 * breaks_ties * sales / sales.max()))


def _ndcg(lists: pd.DataFrame, future: pd.DataFrame, seen=None) -> float:
    return list_metrics(lists, future, seen=seen)["ndcg"]


def _row(test: str, baseline: str, figures: list[tuple[float, float]]) -> dict[str, str]:
    ours, theirs = np.transpose(figures)
    ratios = ours / theirs
    cells = {"default": f"{ours.mean():.4f}", "its NDCG": f"{theirs.mean():.4f}"}
    summary = {"mean ratio": f"{ratios.mean():.3f}", "lowest": f"{ratios.min():.3f}"}
    return {"test": test, "baseline": baseline, **cells, **summary}


def _against_recent(bench: Bench, name: str) -> Iterator[dict]:
    log, found = Run(bench, 0).read(name), {}
    log["time"] = pd.to_datetime(log["time"])
    half_lives = [pd.Timedelta(_SHORTEST_HALF_LIVES[name]) * 2**n for n in range(9)]
    for seed, cut in enumerate(pd.to_datetime(CUTS[name][0])):
        model = Run(bench, seed).fit(past := log[log["time"] < cut], time="time")
        for horizon in _HORIZONS[name]:
            later = log[log["time"].between(cut, cut + pd.Timedelta(horizon), "left")]
            for is_new, future in later.groupby(~later["user"].isin(past["user"])):
                users = future["user"].unique()
                best = max(
                    _ndcg(recently_popular(past, h, users), future, past) for h in half_lives
                )
                test = f"{name}, {'unknown' if is_new else 'known'} users, {horizon}"
                found.setdefault(test, []).append(
                    (_ndcg(model.recommend(users), future, past), best)
                )
    return (_row(test, "recently popular", figures) for test, figures in found.items())


def _against_own(bench: Bench, name: str, splits: list[tuple], half_lives) -> Iterator[dict]:
    found = {False: [], True: []}
    for seed, (past, future) in enumerate(splits):
        model, users = Run(bench, seed).fit(past, time="time"), future["user"].unique()
        ours = _ndcg(model.recommend(users, filter_already_liked_items=False), future)
        for ties, figures in found.items():
            figures.append(
                (ours, max(_ndcg(own_history(past, h, ties), future) for h in half_lives))
            )
    yield _row(f"{name}, any item", "own history", found[False])
    yield _row(f"{name}, any item", "own history, ties by sales", found[True])


def baselines(bench: Bench) -> None:
    """NDCG@10 of the default model, over that of the baseline that suits each log."""
    log = retail(bench)
    splits = [four_weeks(log, pd.Timestamp(2011, m, 1)) for m in bench.some(range(5, 12, 2))]
    rows = list(_against_own(bench, "online-retail", splits, _SHOP_HALF_LIVES))
    if not bench.is_smoke:
        splits = [last_baskets(Run(bench, seed)) for seed in bench.seeds]
        rows += _against_own(bench, "tafeng", splits, [1, 2, 4, 8, 16, 9999])
        rows += [row for name in _HORIZONS for row in _against_recent(bench, name)]
    bench.write("baselines", rows)


def _generated_walks(n_events: int) -> pd.DataFrame:
    """Return histories of 25 events, in which an item mostly has the genre of two steps before."""
    rng, shape = np.random.default_rng(0), (n_events // 25, 25)
    genres = rng.integers(20, size=shape)
    for step in range(2, 25):
        genres[:, step] = np.where(rng.random(shape[0]) < 0.8, genres[:, step - 2], genres[:, step])
    items = genres + 20 * ((n_events // 2000) * rng.random(shape) ** 3).astype(int)
    users, times = np.indices(shape).reshape(2, -1)
    return pd.DataFrame({"user": users, "item": items.ravel(), "time": times})


def default_costs(bench: Bench) -> None:
    """Seconds of a default fit from a table, over those of a bare ISRank on its matrix."""
    run, logs = Run(bench, 0), {"online-retail": retail(bench)}
    if not bench.is_smoke:
        names = ("lastfm-seq", "movielens", "beauty", "tafeng")
        logs |= {name: ordered(bench, name) for name in names}
        logs |= {n: run.read(n).astype({"time": "datetime64[s]"}) for n in _HORIZONS}
        logs |= {name: run.read(name) for name in ("tmall", "diginetica")}
        logs["gowalla"] = as_log(bench.load("gowalla")[0])
        logs |= {f"generated, {n:,} events": _generated_walks(n) for n in (500_000, 5_000_000)}
    rows = []
    for name, log in logs.items():
        places = tuple(pd.factorize(log[column])[0] for column in ("user", "item"))
        matrix, seconds = csr_matrix((np.ones(len(log)), places)), []
        for _ in bench.seeds[: 1 if len(log) > 400_000 else None]:
            model, ours = timed(run.fit, log, time="time" if "time" in log else None)
            seconds.append((ours, timed(fit_ours, matrix)[1]))
        rows.append(ratio_row(name, np.median(seconds, axis=0)))
        rows[-1]["network"] = "kept" if "network" in model.weights_ else "not kept"
    bench.write("default_costs", rows)
