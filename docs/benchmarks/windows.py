"""The protocol of lists for the night and of live lists, on logs with dates."""

from inspect import signature
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import Bench
from logs import generate, retail

from sk_isrank import EventRecommender
from sk_isrank.metrics import list_metrics

# Each log's last cut, and the days after a cut on which its lists are judged.
CUTS = {
    "online-retail": ("2011-11-21", 14),
    "petaling": ("2018-01-15", 10),
    "library": ("2024-03-01", 45),
    "brands": ("2013-08-01", 14),
    "movietweetings": ("2013-08-15", 14),
}
TARGET = "buy"
_MOST_USERS = 3000


def read_log(bench: Bench, name: str) -> pd.DataFrame:
    if bench.data is None:
        log = generate(3000, 60, 80)
    elif name == "online-retail":
        log = retail(bench)
    else:
        log = pd.read_csv(bench.data / name / "events.csv.gz", parse_dates=["time"])
    log = log.filter(["user", "item", "time", "kind"])
    return log.sort_values("time", kind="stable", ignore_index=True)


def parameters(log: pd.DataFrame) -> dict[str, str]:
    """Return all that a model is told about a log."""
    return {"time": "time"} | ({"kind": "kind", "target": TARGET} if "kind" in log else {})


def are_targets(log: pd.DataFrame) -> pd.Series:
    return log["kind"] == TARGET if "kind" in log else pd.Series(True, log.index)


class Window(NamedTuple):
    """A model learns from ``past``, and makes each user's list at their moment."""

    cut: pd.Timestamp
    span: pd.Timedelta
    only_new: bool
    past: pd.DataFrame
    recent: pd.DataFrame  # The users' events from the cut to their moments.
    moments: pd.Series  # By user.
    wanted: pd.DataFrame

    def ndcg(self, lists: pd.DataFrame) -> float:
        return list_metrics(lists, self.wanted)["ndcg"]


def window(
    log: pd.DataFrame,
    cut: pd.Timestamp,
    span: pd.Timedelta,
    only_new: bool,
    is_live: bool,
    seed: int = 0,
) -> Window:
    """A live list is judged on one random basket of its user, and one for the night on the span."""
    log = log[log["time"] < cut + span]
    starts = log["time"] if is_live else pd.Series(cut, log.index)
    is_target = are_targets(log)
    is_wanted = is_target & (log["time"] >= cut)
    is_wanted &= log.groupby("user")["time"].transform("min") < starts
    if only_new:
        firsts = log["time"].where(is_target).groupby([log["user"], log["item"]]).transform("min")
        is_wanted &= firsts >= starts
    baskets = log.loc[is_wanted, ["user"]].assign(start=starts).drop_duplicates()
    chosen = baskets.sample(frac=1, random_state=seed).drop_duplicates("user")[:_MOST_USERS]
    moments = chosen.set_index("user")["start"]
    theirs = moments.reindex(log["user"]).to_numpy()
    wanted = log.loc[is_wanted & (starts == theirs), ["user", "item"]].drop_duplicates()
    recent = log[(log["time"] >= cut) & (log["time"] < theirs)]
    return Window(cut, span, only_new, log[log["time"] < cut], recent, moments, wanted)


def cuts_of(name: str, back: range) -> list[tuple[pd.Timestamp, pd.Timedelta]]:
    """Return the cuts that are some spans before a log's last one, each with the span."""
    last, span = pd.Timestamp(CUTS[name][0]), pd.Timedelta(days=CUTS[name][1])
    return [(last - n * span, span) for n in back]


def time_of_request(moments: pd.Series) -> dict[str, pd.Series]:
    """Return the argument, unless this measures a release that has none."""
    return {"now": moments} if "now" in signature(EventRecommender.recommend).parameters else {}


def lists_of(model: EventRecommender, test: Window) -> pd.DataFrame:
    options = {"filter_already_liked_items": test.only_new, "filter_recent": False}
    if (test.moments > test.cut).any():
        options |= {"recent": test.recent, **time_of_request(test.moments)}
    return model.recommend(np.asarray(test.moments.index), **options)
