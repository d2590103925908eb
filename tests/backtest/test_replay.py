"""Backtests that replay each basket, and the baselines that count pairs of items."""

import numpy as np
import pandas as pd
import pytest

from sk_isrank import EventRecommender
from sk_isrank.metrics import list_metrics
from sk_isrank.model_selection import TimeSplit, backtest

from ..events.logs import CATALOGUE, PROFILES, fit, funnel, groceries, shop, small, walks
from .test_backtest import AlwaysEighty, cell, ours

SESSIONS = walks().assign(item=lambda rows: rows["item"] * 7 % 60)
BY_SESSION = [(SESSIONS["user"] < 250, SESSIONS["user"] >= 250)]


def by_hand(model, test, **options):
    """Return the user and the NDCG of each basket, with one request for each."""
    for (user, time), basket in test.groupby(["user", "time"]):
        lists = model.recommend(user, 3, recent=test[test["time"] < time], now=time, **options)
        yield user, time, list_metrics(lists, basket, 3)["ndcg"]


def test_new_sessions_are_measured_as_they_are_served():
    train, test = (SESSIONS[rows] for rows in BY_SESSION[0])
    table = backtest({"ours": ours()}, SESSIONS, BY_SESSION, K=3, replay=True)
    each = np.array(list(by_hand(fit(train, time="time"), test)))
    for users, is_in in (("all", each[:, 1] > 0), ("no history", each[:, 1] == 0)):
        row = cell(table, "ours", users)
        assert (row["value"], row["n_users"]) == pytest.approx((each[is_in, 2].mean(), 50))
    assert cell(table, "ours", "new")["value"] > 0.9 and "known" not in set(table["users"])
    assert cell(table, "successors", "all")["value"] == 1 > cell(table, "item kNN", "all")["value"]
    assert cell(table, "item kNN", "all")["value"] > 5 * cell(table, "popular", "all")["value"]


def test_known_users_baskets_follow_their_training_events_with_features():
    events, tables = groceries(40), {"item_features": CATALOGUE, "user_features": PROFILES}
    model = EventRecommender(small(), time="time", repeats=True)
    table = backtest({"ours": model}, events, TimeSplit(cuts=[10]), K=3, replay=True, **tables)
    model.fit(events.query("time < 10"), **tables)
    each = np.array(list(by_hand(model, events.query("time >= 10"), filter_recent=False)))
    means = each[:, 2].reshape(40, 2).mean(axis=1)
    reach = 2.0227 * means.std(ddof=1) / 40**0.5  # Each user counts once in the interval.
    expected = [means.mean(), means.mean() - reach, means.mean() + reach, 40]
    assert cell(table, "ours").tolist() == pytest.approx(expected, abs=1e-4)


def test_a_purchase_is_predicted_from_the_views_just_before_it():
    model = ours(kind="event", target="buy", sequential=False)
    events, cv = funnel(150), TimeSplit(cuts=[45])
    plain, replayed = (backtest({"ours": model}, events, cv, replay=each) for each in (False, True))
    for name in ("ours", "own events"):
        assert cell(replayed, name)["value"] > 2 * cell(plain, name)["value"]


def test_item_knn_needs_no_times_and_successors_may_repeat_an_item():
    table = backtest({}, shop().drop(columns="time"), 2)
    assert cell(table, "item kNN")["value"] > 2 * cell(table, "popular")["value"]
    rows = [(user, user % 5, day) for user in range(20) for day in range(3)]
    events = pd.DataFrame(rows, columns=["user", "item", "time"])
    table = backtest({}, events, TimeSplit(cuts=[2]), K=1, repeats=True)
    assert cell(table, "successors")["value"] == 1


class SevenOn:
    def fit(self, events):
        pass

    def recommend(self, users, N, recent=None):
        if recent is None:
            return pd.DataFrame({"user": users, "item": 0})
        return (
            recent.sort_values("time")
            .groupby("user")
            .tail(1)
            .eval("item = (item + 7) % 60")[["user", "item"]]
        )


def test_another_system_is_replayed_if_it_takes_recent_events():
    options = {"time": "time", "replay": True}
    table = backtest({"popular": SevenOn()}, SESSIONS, BY_SESSION, **options)
    assert cell(table, "popular", "all")["value"] == 1
    with pytest.raises(TypeError, match=r"'old' needs recommend\(users, N, recent=None\)"):
        backtest({"old": AlwaysEighty()}, SESSIONS, BY_SESSION, **options)
    with pytest.raises(ValueError, match="replay=True needs the order"):
        backtest({}, SESSIONS, BY_SESSION, replay=True)


def test_a_long_test_history_is_sampled_and_keeps_its_weight():
    class Counting(AlwaysEighty):
        def recommend(self, users, N, recent=None):
            calls.append(len(users))
            return super().recommend(users, N)

    calls, times = [], np.arange(3000)
    long = pd.DataFrame({"user": 0, "item": np.where(times < 1500, 80, 1), "time": 1 + times})
    short = pd.DataFrame({"user": range(1, 1001), "item": 1, "time": 1})
    events = pd.concat([pd.DataFrame({"user": range(1001), "item": 80, "time": 0}), long, short])
    options = {"K": 1, "replay": True, "repeats": True}
    table = backtest({"80": Counting()}, events, TimeSplit(cuts=[1]), **options)
    assert len(calls) == 64 and cell(table, "80", "all")["value"] == pytest.approx(1500 / 4000)


def test_the_summary_shows_the_baselines_that_follow_links():
    summary = fit(SESSIONS, time="time").summary().set_index("term")["ndcg"]
    assert summary["successors"] > summary["item kNN"] > 3 * summary["popular"]
