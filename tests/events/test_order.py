"""``sequential=True``, and visitors' histories."""

import copy
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from sk_isrank import EventRecommender
from sk_isrank._terms.order import Order
from sk_isrank.metrics import list_metrics

from ..data import SAVED
from ..files.test_files import saved
from .logs import START, fashions, fit, fit_plain, groceries, small, walks

pytestmark = pytest.mark.filterwarnings("error")

WALKS = walks()
LAST = WALKS.groupby("user")["item"].last()


def ordered(events, estimator=None, **params):
    params = {"time": "time", "sequential": True, **params}
    return EventRecommender(estimator or small(), **params).fit(events)


def successors(model):
    return model._model.model.find(Order).successors


def first_choice(model, user):
    return model.recommend(user, N=1)["item"][0]


@pytest.fixture(scope="module")
def model():
    return ordered(WALKS)


def test_it_learns_what_follows_what(model):
    plain = fit_plain(WALKS, time="time")
    hits = [
        np.mean(m.recommend(LAST.index, N=1)["item"] == (LAST.to_numpy() + 1) % 60)
        for m in (plain, model)
    ]
    assert hits[0] < 0.6 and hits[1] > 0.95
    assert model.weights_["successors"] > 1 and model.weights_["taste"] == 1
    assert (model.estimator_.item_factors_ == plain.estimator_.item_factors_).all()
    assert set(plain.weights_) == {"taste", "trend", "count"} and fit_plain(WALKS).weights_ == {
        "taste": 1
    }


def test_order_that_means_nothing_gets_little_weight():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(600), 8)
    items = (200 * rng.random(len(users)) ** 2).astype(int)
    events = pd.DataFrame({"user": users, "item": items, "time": rng.random(len(users))})
    weights = ordered(events, small(iterations=30)).weights_
    assert weights["successors"] < 1 and weights["latest"] < 0.1


def test_late_items_are_found_from_positions_alone():
    events = fashions()
    events["time"] = events.groupby("user")["time"].rank()
    is_last = events["time"] == events.groupby("user")["time"].transform("max")
    model = ordered(events[~is_last])
    assert model.weights_["lateness"] > 0
    assert model.score(events[is_last]) > fit(events[~is_last]).score(events[is_last]) * 2


@pytest.mark.parametrize(
    "change",
    [
        lambda events: events.sample(frac=1, random_state=0),
        lambda events: pd.concat([events, events[::3]]),
        lambda events: events.assign(time=events["time"] + 1),
        lambda events: events.assign(time=START + pd.to_timedelta(events["time"], "D")),
        lambda events: events.astype({"time": str}),
    ],
    ids=["shuffled", "rows twice", "from one", "dates", "text"],
)
def test_the_form_of_the_log_changes_nothing(change):
    events = groceries(60, 6).eval("time = time // 1")
    lists = (ordered(log, repeats=True).recommend(range(60)) for log in (events, change(events)))
    assert_frame_equal(*lists, atol=0.05)


def test_nothing_follows_anything_within_a_basket():
    model = ordered(WALKS.assign(time=WALKS["user"]))
    assert successors(model).matrix.nnz == 0
    assert len(model.recommend(0)) == 10


def test_a_history_is_served_in_the_order_given(model):
    def first(history):
        return model.recommend_for_history(history, N=1)["item"][0]

    assert (first([10, 40]), first([40, 10]), first([40, 10, 999])) == (41, 11, 11)
    basket = pd.DataFrame({"user": 0, "item": [40, 10], "time": 3})
    assert_frame_equal(
        model.recommend_for_history(basket).drop(columns="user"),
        model.recommend_for_history({10, 40}),
    )


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("sequential", [True, False])
def test_a_table_of_histories_equals_one_call_for_each(convert, sequential):
    model = ordered(WALKS.assign(n=1), sequential=sequential, value="n")
    histories = {"a": [10, 40, 10], "b": [999], "c": [5, 6, 999, 30]}
    rows = [(user, *step[::-1]) for user, items in histories.items() for step in enumerate(items)]
    table = pd.DataFrame(rows, columns=["user", "item", "time"]).eval("n = time + 1")
    for given, has_values in ((table[::-1], True), (table[["user", "item"]], False)):
        found = model.recommend_for_history(convert(given.to_dict("list")), N=3, filter_items=[11])
        assert type(found) is type(convert({"user": [1]}))
        found = found if convert is pd.DataFrame else found.to_pandas()
        for user, items in histories.items():
            values = np.arange(len(items)) + 1 if has_values else None
            alone = model.recommend_for_history(items, N=3, values=values, filter_items=[11])
            own = found[found["user"] == user].drop(columns="user").reset_index(drop=True)
            assert_frame_equal(own, alone, check_exact=True)
    assert found["fallback"].tolist() == [False] * 3 + [True] * 3 + [False] * 3
    assert len(model.recommend_for_history(table[:0])) == 0


def test_an_update_takes_effect_on_the_next_list(model):
    updated, item = copy.copy(model), (LAST[0] + 25) % 60
    updated.partial_fit(pd.DataFrame({"user": [0, 777], "item": [item, 5], "time": [15, 0]}))
    assert (first_choice(updated, 0), first_choice(updated, 777)) == ((item + 1) % 60, 6)
    assert first_choice(model, 0) == (LAST[0] + 1) % 60


def test_updates_teach_new_successors():
    model = ordered(walks(4000), small(iterations=2))
    for day in range(3):
        rows = [(5000 + 30 * day + n, i, t) for n in range(30) for t, i in enumerate((90, 33))]
        model.partial_fit(pd.DataFrame(rows, columns=WALKS.columns))
        is_learned = successors(model).between([60], [33])[0] > 0
        assert is_learned == (day > 0) and len(model.recommend_for_history([90])) == 10
    assert model.recommend_for_history([90], N=1)["item"][0] == 33


def test_an_outlier_is_not_a_users_latest_event(model):
    item, outlier = (LAST[0] + 25) % 60, {"user": [0], "time": [10**9]}
    outlier = pd.DataFrame({**outlier, "item": [item]})
    with pytest.warns(UserWarning, match="outlying"):
        updated, fitted = (
            copy.copy(model).partial_fit(outlier),
            ordered(pd.concat([WALKS, outlier])),
        )
    updated = EventRecommender.load(saved(updated))
    assert first_choice(updated, 0) == first_choice(fitted, 0) == (LAST[0] + 1) % 60


def test_an_update_that_is_passed_twice_counts_once():
    events = groceries(60, 6)
    once = ordered(events.query("time < 5"), repeats=True).partial_fit(events.query("time >= 5"))
    with pytest.warns(UserWarning, match="Skipped"):
        twice = copy.copy(once).partial_fit(events.query("time >= 4"))
    assert_frame_equal(once.recommend(range(60)), twice.recommend(range(60)))


def test_given_weights_are_kept_in_every_row():
    estimator, events = small(n_neighbors=5, neighbor_weight=0.7), groceries()
    model = ordered(events.query("time < 11"), estimator, repeats=True, trend_strength=0.2)

    def weights(name):
        return {weight for term, weight in model.weights_.items() if term.endswith(name)}

    assert (weights("trend"), weights("neighbours")) == ({0.2}, {0.7})
    model.set_params(trend_strength=0.5, estimator__neighbor_weight=2)
    model.partial_fit(events.query("time >= 11"))
    assert (weights("trend"), weights("neighbours")) == ({0.5}, {2})
    assert (model.trend_strength_, model.estimator_.neighbor_weight_) == (0.5, 2)


def test_a_bot_with_huge_baskets_changes_little():
    bot = pd.DataFrame({"user": 999, "item": np.arange(60_000), "time": np.arange(60_000) % 3})
    model = ordered(pd.concat([walks(3000), bot]), small(iterations=1), half_life=1)
    assert model.recommend_for_history([7, 8, 9], N=1)["item"][0] == 10


def test_a_pipeline_and_a_tiny_log_work():
    model = ordered(WALKS, make_pipeline(Binarizer(), small(n_neighbors=5)))
    assert first_choice(model, 0) == (LAST[0] + 1) % 60
    tiny = ordered(pd.DataFrame({"user": [1, 1, 2], "item": [1, 2, 1], "time": [0, 1, 0]}))
    assert tiny.weights_["successors"] == 3 and first_choice(tiny, 2) == 2


def test_a_stranger_is_scored_on_their_last_basket(model):
    strangers = walks(40, seed=1).eval("user = user + 1000")
    assert model.score(strangers) > 0.95 > 0.8 > model.score(strangers.eval("time = -time"))
    assert 0 < model.score(strangers.drop(columns="time")) < 1


def test_a_saved_file_with_terms_opens():
    model = EventRecommender.load(SAVED / "EventRecommender-2-terms.npz")
    lists = model.recommend_for_history([7, 8], N=2, filter_already_liked_items=True)
    assert lists["item"].tolist() == [9, 10]
    assert_allclose(lists["score"], [6.49, 3.62], atol=0.1)


def test_a_misspelled_id_in_a_table_is_not_skipped_in_silence():
    events = WALKS.assign(item="no. " + WALKS["item"].astype(str))
    table = pd.DataFrame({"user": [0], "item": ["no. 7 "]})
    for call in (ordered(events).recommend_for_history, partial(list_metrics, events=events)):
        with pytest.warns(UserWarning, match="look alike"):
            call(table)


def test_mistakes_are_named(model):
    with pytest.raises(ValueError, match="need time="):
        ordered(WALKS, time=None)
    with pytest.raises(ValueError, match="sequential must be True, False or"):
        ordered(WALKS, sequential="yes")
    with pytest.raises(ValueError, match="not fitted with repeats=True"):
        copy.copy(model).set_params(repeats=True).partial_fit(WALKS.assign(user=777))
    with pytest.raises(ValueError, match="go in its columns"):
        model.recommend_for_history(WALKS, values=[1])
    with pytest.raises(ValueError, match="user='user' is not a column"):
        model.recommend_for_history(WALKS.rename(columns={"user": "visitor"}))
