"""Scores, splitters and backtests follow the target kind."""

import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV

from sk_isrank import EventRecommender
from sk_isrank.metrics import list_metrics, make_ranking_scorer
from sk_isrank.model_selection import LeaveLastOut, PerUserKFold, TimeSplit, backtest

from .logs import small
from .test_kinds import EVENTS, LATER, PAIR, PAST, USERS, fit, fit_untimed, ndcg, rows

pytestmark = pytest.mark.filterwarnings("error")

ROLES = {"kind": "event", "target": "buy"}


def make(**params):
    return EventRecommender(small(), **{"time": "time", "sequential": False, **ROLES, **params})


@pytest.mark.parametrize("fit", [fit, fit_untimed])
def test_a_score_looks_for_the_target_events(fit):
    model = fit()
    expected = pytest.approx(ndcg(model.recommend(USERS)))
    assert (
        model.score(LATER) == expected == make_ranking_scorer()(model, pl.from_pandas(LATER).lazy())
    )
    assert model.score(LATER.query("event == 'buy'")[PAIR]) == expected
    with pytest.raises(ValueError, match="no event of a target kind"):
        model.score(LATER.query("event == 'view'"))


@pytest.mark.parametrize("columns", [["time"], []])
def test_strangers_show_their_other_events(columns):
    strangers = PAST.eval("user = user + 1000")[[*PAIR, "event", *columns]]
    model = (fit if columns else fit_untimed)()
    assert model.score(strangers) > 0.5 > 2 * model.score(strangers.query("event == 'buy'"))


def test_list_metrics_counts_only_target_rows():
    lists, events = rows(0, [1, 2, 3], "", 0)[PAIR], rows(0, [1, 2, 3], ["view", "buy", "buy"], 0)
    seen = rows(0, [2, 3], ["buy", "hate"], 0)
    assert list_metrics(lists, events)["mrr"] == 1
    assert list_metrics(lists, events, **ROLES)["mrr"] == 1 / 2
    assert list_metrics(lists, events, seen=seen, **ROLES)["mrr"] == 1 / 3
    assert (
        list_metrics(lists, events, seen=seen, kind="event", negative=["view", "hate"])["mrr"]
        == 1 / 3
    )
    with pytest.raises(ValueError, match=r"target names 'sale'.*\['buy', 'view'\]"):
        list_metrics(lists, events, kind="event", target="sale")


def test_folds_deal_only_the_target_events():
    splits = list(PerUserKFold(3, **ROLES).split(EVENTS))
    tests = [EVENTS.iloc[test] for _, test in splits]
    assert sorted(pd.concat(tests).index) == list(EVENTS.query("event == 'buy'").index)
    train = EVENTS.iloc[splits[0][0]]
    assert len(train) + len(tests[0]) == len(EVENTS)
    assert set(train.merge(tests[0][PAIR])["event"]) == {"view", "cart"}


def test_the_last_target_is_held_out_and_nothing_after_it_is_trained_on():
    events = pd.concat([
        rows(0, [1, 1, 2, 2, 2, 3], ["view", "buy", "cart", "buy", "return", "view"], range(6)),
        rows(1, [1, 1], ["view", "buy"], range(2)),
        rows(2, [1, 2], ["buy", "view"], range(2)),
    ])  # fmt: skip
    ((train, test),) = LeaveLastOut(**ROLES).split(events)
    assert (train.tolist(), test.tolist()) == ([0, 1, 2, 6, 8, 9], [3, 7])


@pytest.mark.parametrize(
    "cv", [TimeSplit(cuts=[54]), LeaveLastOut(**ROLES), PerUserKFold(2, **ROLES)]
)
def test_a_search(cv):
    search = GridSearchCV(make(), {"estimator__factors": [4]}, cv=cv, refit=False).fit(EVENTS)
    assert search.best_score_ > 0.4


def test_a_backtests_targets_and_baselines_follow_the_target():
    dislikes = PAST.query("event == 'cart' and user < 50").assign(event="dislike", time=53.999)
    events, models = pd.concat([EVENTS, dislikes]), {"ours": make(negative="dislike")}
    models["as one"] = make(kind=None, target=None)
    table = backtest(models, events, TimeSplit(cuts=[54])).query("users == 'all'")
    found = table.query("metric == 'ndcg'").set_index("model")["value"]
    model = make(negative="dislike").fit(events.query("time < 54"))
    assert found["ours"] == pytest.approx(ndcg(model.recommend(USERS)))
    assert found["ours"] > found["own events"] > 0.3 > found["as one"]
    sales = PAST.query("event == 'buy'").drop_duplicates(PAIR)["item"].value_counts().sort_index()
    popular = (
        pd.Series(USERS, name="user").to_frame().merge(sales.reset_index(name="score"), "cross")
    )
    banned = events.query("time < 54 and event in ('buy', 'dislike')").set_index(PAIR).index
    assert found["popular"] == pytest.approx(
        ndcg(popular.set_index(PAIR).drop(banned, errors="ignore").reset_index())
    )


def test_a_backtest_without_times_and_with_values():
    events = EVENTS.drop(columns="time").assign(quantity=1.0 * (EVENTS["event"] == "buy"))
    table = backtest({"ours": make(time=None, value="quantity")}, events, 2)
    found = table.query("metric == 'ndcg' and users == 'all'").groupby("model")["value"].mean()
    assert found["ours"] > found["own events"] > 0.4


def test_models_with_different_targets_need_the_backtests_own():
    models = {"sales": make(), "carts": make(target="cart")}
    with pytest.raises(ValueError, match="differ in target or negative"):
        backtest(models, EVENTS, 1)
    table = backtest(models, EVENTS, TimeSplit(cuts=[54]), target="buy")
    found = table.query("metric == 'ndcg' and users == 'all'").set_index("model")["value"]
    assert found["sales"] > found["carts"]
