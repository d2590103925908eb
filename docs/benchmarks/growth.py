"""A model that starts on a launch day, beside refits of the same events."""

import warnings

import numpy as np
import pandas as pd
from harness import timed
from logs import ordered, retail
from protocols import Run
from windows import time_of_request

from sk_isrank.metrics import list_metrics

# Each log's last cut, and the days after a cut on which its lists are judged.
LOGS = {
    "online-retail": ("2011-11-21", 14),
    "movielens": ("2014-10-01", 700),
    "movietweetings": ("2013-08-15", 14),
    "petaling": ("2018-01-15", 10),
    "library": ("2024-03-01", 45),
}
N_UPDATES, FIRST_ROWS = 73, 20
# The lists are judged after these updates, which fall at every stage between two fits.
JUDGED = range(N_UPDATES - 28, N_UPDATES + 1, 4)
_BASKETS_PER_USER, _MOST_BASKETS = 12, 6000


def read_log(run: Run, name: str) -> pd.DataFrame:
    log = retail(run.bench) if name == "online-retail" else ordered(run.bench, name)
    times = pd.to_datetime(log["time"], unit="s" if name == "movielens" else None)
    return log[["user", "item"]].assign(time=times).sort_values("time", kind="stable")


def ends_of_updates(log: pd.DataFrame, cut: str) -> list[int]:
    """Return the rows at which the first fit's events end, and those of each equal update."""
    times = log["time"].to_numpy()
    last = min(times.searchsorted(np.datetime64(cut)), len(times) * 19 // 20)
    rows = np.linspace(FIRST_ROWS, last, N_UPDATES + 1).astype(int)
    return [FIRST_ROWS, *times.searchsorted(times[rows[1:]]).tolist()]


def live_ndcg(model, past: pd.DataFrame, later: pd.DataFrame) -> float:
    """Predict the new items of some later baskets, each from all of its user's events before."""
    both = pd.concat([past, later])
    is_new = both["time"] == both.groupby(["user", "item"])["time"].transform("min")
    is_wanted = is_new & (both["time"] > both.groupby("user")["time"].transform("min"))
    wanted = later[is_wanted.to_numpy()[len(past) :]]
    baskets = wanted.drop_duplicates(["user", "time"]).sample(frac=1, random_state=0)
    baskets, values, sizes = baskets[:_MOST_BASKETS], [], []
    for turn, some in baskets.groupby(baskets.groupby("user").cumcount()):
        if turn < _BASKETS_PER_USER:
            moments = some.set_index("user")["time"]
            recent = later[later["time"] < moments.reindex(later["user"]).to_numpy()]
            test = wanted[wanted["time"] == moments.reindex(wanted["user"]).to_numpy()]
            lists = model.recommend(some["user"], recent=recent, **time_of_request(moments))
            values.append(list_metrics(lists, test)["ndcg"])
            sizes.append(len(some))
    return float(np.average(values, weights=sizes))


def ndcgs(model, log: pd.DataFrame, end: int, days: int) -> list[float]:
    """Return the NDCG@10 of new items in lists for the night, and in live lists."""
    past, later = log[:end], log[end:]
    later = later[later["time"] < later["time"].iloc[0] + pd.Timedelta(days=days)]
    known = later[later["user"].isin(past["user"])]
    night = list_metrics(model.recommend(known["user"].unique()), known, seen=past)["ndcg"]
    return [night, live_ndcg(model, past, later)]


def follow(run: Run, name: str, n_first: int, has_refits: bool) -> dict:
    """Fit on the first rows or updates, and take the rest. Return the NDCGs and the seconds."""
    warnings.simplefilter("ignore")
    log, (cut, days) = read_log(run, name), LOGS[name]
    ends, found = ends_of_updates(log, cut), {"updated": [], "refitted": [], "seconds": []}
    model = run.fit(log[: ends[n_first]], time="time")
    for number in range(n_first + 1, 3 if run.bench.is_smoke else N_UPDATES + 1):
        end = ends[number]
        found["seconds"].append(timed(model.partial_fit, log[ends[number - 1] : end])[1])
        if number in JUDGED or run.bench.is_smoke:
            found["updated"].append(ndcgs(model, log, end, days))
            if has_refits:
                refit = Run(run.bench, run.seed + number).fit(log[:end], time="time")
                found["refitted"].append(ndcgs(refit, log, end, days))
    return found
