"""``repeats=True``: one model, and three rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV

from sk_isrank import EventRecommender
from sk_isrank.metrics import list_metrics, make_ranking_scorer
from sk_isrank.model_selection import TimeSplit, backtest

from .logs import fit, groceries, small, walks

EVENTS, USERS = groceries(), range(200)
PAST, NEXT = EVENTS.query("time < 11"), EVENTS.query("time >= 11")
OWNED = set(zip(PAST["user"], PAST["item"], strict=True))
ROWS = [{}, {"filter_already_liked_items": True}, {"only_repeats": True}]


def is_owned(lists):
    return np.array([pair in OWNED for pair in zip(lists["user"], lists["item"], strict=True)])


def make(**params):
    return EventRecommender(small(n_neighbors=10), time="time", repeats=True, **params)


@pytest.fixture(scope="module", params=[False, True], ids=["repeats", "and order"])
def model(request):
    return make(sequential=request.param).fit(PAST)


def test_staples_come_first_and_one_offs_do_not_come_again(model):
    lists = model.recommend(USERS, N=6)
    staples, others = lists.query("rank <= 3"), lists.query("rank > 3")
    assert np.mean(is_owned(staples) & (staples["item"] < 30)) > 0.98
    assert is_owned(others).mean() < 0.05


def test_each_row_has_its_own_items_and_weights(model):
    new, again = (model.recommend(USERS, N=99, **options) for options in ROWS[1:])
    assert not is_owned(new).any() and len(new) == 200 * 99
    assert is_owned(again).all() and len(again) == len(OWNED)
    assert {"repeat", "only_new.trend", "only_repeats.repeat_rate"} < set(model.weights_)
    assert "only_new.repeat" not in model.weights_
    assert len({model.weights_[f"{row}count"] for row in ("", "only_new.", "only_repeats.")}) > 1


@pytest.mark.parametrize("options", ROWS)
def test_lists_are_exact_and_explained(model, options):
    everything = pd.merge(
        pd.Series(USERS[:9], name="user"), pd.Series(model.item_ids_, name="item"), "cross"
    )
    everything["score"] = model.predict(everything, **options)
    allowed = everything["item"] % 3 > 0
    if options:
        allowed &= is_owned(everything) == ("only_repeats" in options)
    best = everything[allowed].sort_values(["user", "score"], ascending=[True, False])
    lists = model.recommend(USERS[:9], N=7, filter_items=range(0, 300, 3), **options)
    assert_allclose(lists["score"], best.groupby("user").head(7)["score"], atol=1e-4)
    assert_allclose(lists["score"], model.predict(lists, **options), atol=1e-4)
    reasons = model.explain(lists, N=2, **options)
    totals = reasons.groupby(["user", "item"], sort=False)["contribution"].sum()
    assert_allclose(totals, lists["score"], atol=1e-4)
    named = reasons.query("term == 'repeats'").dropna()
    assert (named["because"] == named["item"]).all()
    assert "only_repeats" in options or named.empty == bool(options)


def test_an_explanation_names_the_item_that_came_before():
    events = walks(18, 12)  # So few users keep the typical weights, of which none is 0.
    model = fit(events, time="time", sequential=True)
    lists = model.recommend([*range(18), 999], N=1)
    reasons = model.explain(lists, N=99)
    totals = reasons.groupby("user", sort=False)["contribution"].sum()
    assert_allclose(totals, lists["score"], atol=1e-5)
    latest = events.groupby("user")["item"].last()
    for term in ("successors", "latest"):
        named = reasons[reasons["term"] == term].groupby("user")["because"].first()
        assert len(named) > 12 and (named == latest[named.index]).mean() > 0.7
    assert reasons.query("user == 999")["term"].tolist() == ["popularity"]


def test_a_stranger_has_nothing_to_repeat(model):
    assert model.recommend([999, 0], only_repeats=True)["user"].unique().tolist() == [0]
    assert model.recommend(999)["fallback"].all()
    lists = model.recommend_for_history([100, 3, 104, 3], only_repeats=True)
    assert lists["item"][0] == 3 and set(lists["item"]) == {3, 100, 104}


def test_a_log_without_repeats_lists_none():
    model = make().fit(events := walks(600).sample(frac=0.7, random_state=0))
    assert model.recommend(range(600), N=3).merge(events).empty


def test_scores_count_repeats_so_a_search_tunes_for_them(model):
    expected = list_metrics(model.recommend(USERS), NEXT)
    assert model.score(NEXT) == pytest.approx(expected["ndcg"])
    assert make_ranking_scorer("recall")(model, NEXT) == pytest.approx(expected["recall"])
    assert model.score(groceries(30, seed=1).eval("user = user + 1000")) > 0.9 * expected["ndcg"]
    search = GridSearchCV(make(), {"trend_strength": [0, 1000]}, cv=TimeSplit(cuts=[11]))
    assert search.fit(EVENTS).best_params_ == {"trend_strength": 0} and search.best_score_ > 0.6


def test_a_backtest_counts_repeats_for_every_model(model):
    models = {"repeats": model, "plain": EventRecommender(small(), time="time", repeats=False)}
    table = backtest(models, EVENTS, TimeSplit(cuts=[11]))
    values = table.query("users == 'known' and metric == 'ndcg'").set_index("model")["value"]
    assert values["repeats"] == pytest.approx(model.score(NEXT))
    assert values["repeats"] > values["own history"] > values["plain"] > values["popular"]


def test_rows_that_cannot_be_served_are_named(model):
    with pytest.raises(ValueError, match="has learned repeats"):
        fit(PAST, time="time", repeats=False).recommend(0, only_repeats=True)
    with pytest.raises(ValueError, match="leave no item"):
        model.recommend(0, only_repeats=True, filter_already_liked_items=True)
    with pytest.raises(ValueError, match="True, False or"):
        model.recommend(0, filter_already_liked_items="no")


@pytest.mark.parametrize("back", [1, 2, 3])
def test_a_return_to_the_item_of_some_steps_ago_is_learned(back):
    rng = np.random.default_rng(0)
    items = rng.integers(300, size=(500, 6))
    for step in range(back, 6):
        returns = rng.random(500) < 0.4
        items[returns, step] = items[returns, step - back]
    users, times = np.indices(items.shape).reshape(2, -1)
    model = make(sequential=False).fit(
        pd.DataFrame({"user": users, "item": items.ravel(), "time": times})
    )
    visits = pd.DataFrame({"user": np.repeat(range(60), 5), "item": range(300)})
    firsts = model.recommend_for_history(visits, N=1)["item"]
    assert np.mean(firsts % 5 == 5 - back) > 0.9 and model.weights_["repeat_steps"] > 0.3
