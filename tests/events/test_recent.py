"""The cart: events that count for one call."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from .logs import START, fit, fit_everything, fit_plain, funnel, groceries, shop, walks

pytestmark = pytest.mark.filterwarnings("error")

EVENTS, CART = groceries(), [101, 105, 7]
ROWS = pd.DataFrame({"user": 0, "item": CART})
ANY_ITEM = {"filter_already_liked_items": False}


@pytest.fixture(scope="module")
def model():
    return fit_everything()


def history(user):
    return EVENTS[EVENTS["user"] == user]


def test_a_known_user_is_served_as_their_whole_history_would_be(model):
    dated = ROWS.assign(time=[20.0, 20.0, 21.0])
    expected = model.recommend_for_history(pd.concat([history(0), dated]), **ANY_ITEM)
    assert_frame_equal(model.recommend(0, recent=dated, **ANY_ITEM), expected)
    assert not expected.equals(model.recommend(0, **ANY_ITEM))


@pytest.mark.parametrize("visitor", [999, 205])
def test_a_visitor_is_served_by_the_cart_and_not_by_a_fallback(model, visitor):
    found = model.recommend(visitor, recent=CART, **ANY_ITEM).drop(columns="user")
    assert_frame_equal(found, model.recommend_for_history(CART, **ANY_ITEM))


@pytest.mark.parametrize(
    "recent",
    [
        {0: CART, 5: [1]},
        np.array(CART),
        pd.Series(CART),
        pd.Series({0: CART}),
        [*CART[:2], 7777, CART[2]],
        ROWS,
        ROWS[["item"]],
        pd.DataFrame({"item": list(np.array(CART))}, dtype=object),
        ROWS.assign(time=history(0)["time"].max() + np.arange(1, 4))[::-1],
        pl.from_pandas(ROWS).lazy(),
        pa.Table.from_pandas(ROWS),
    ],
    ids=lambda recent: type(recent).__name__,
)
def test_every_form_gives_the_same_list(model, recent):
    expected = model.recommend(0, recent=CART, filter_already_liked_items=True)
    assert_frame_equal(model.recommend(0, recent=recent, filter_already_liked_items=True), expected)


def test_a_list_is_in_order_and_a_set_is_one_basket():
    model = fit(walks(), time="time")
    firsts = [model.recommend(3, 1, recent=cart)["item"].item() for cart in ([10, 40], [40, 10])]
    assert firsts == [41, 11]
    basket = pd.DataFrame({"item": [10, 40], "time": 1000})
    assert_frame_equal(model.recommend(3, recent={10, 40}), model.recommend(3, recent=basket))


def test_in_a_batch_only_the_users_with_events_change(model):
    users, recent = [1, 0, 999, 205, 998, 0], {0: CART, 998: [3], 1: [7777], 205: []}
    each = [model.recommend(user, 4, recent=recent.get(user)) for user in users]
    assert_frame_equal(each[0], model.recommend(1, 4))
    expected = pd.concat(each, ignore_index=True)
    assert_frame_equal(model.recommend(users, 4, recent=recent), expected, atol=1e-5)
    chunks = model.recommend_in_chunks(users, 4, chunk_size=4, recent=recent)
    assert_frame_equal(pd.concat(chunks, ignore_index=True), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "is_offered"),
    [
        ({}, False),
        ({"only_repeats": True}, False),
        (ANY_ITEM, True),
        ({"filter_recent": False}, True),
        ({"filter_recent": True, **ANY_ITEM}, False),
    ],
)
def test_the_cart_is_offered_back_only_if_the_caller_asks(model, options, is_offered):
    listed = model.recommend(0, 999, recent=CART, **options)["item"]
    assert listed.isin(CART).sum() == 3 * is_offered and len(listed) > 3


def test_scores_and_reasons_are_those_of_the_list(model):
    recent = {0: CART, 998: [3], 999: [102, 106]}
    lists = model.recommend([0, 1, 998, 999, 997], 5, recent=recent)
    assert_allclose(model.predict(lists, recent=recent), lists["score"], atol=1e-4)
    reasons = model.explain(lists, recent=recent)
    totals = reasons.groupby(["user", "item"], sort=False)["contribution"].sum()
    assert_allclose(totals, lists["score"], atol=1e-4)
    assert set(reasons.query("user == 999")["because"].dropna()) == {102, 106}


@pytest.mark.parametrize("params", [{}, {"time": "time", "value": "quantity"}])
def test_taste_alone_follows_the_cart(params):
    events = shop() if params else shop().drop(columns="time")
    model, cart = fit_plain(events, **params), list(range(501, 580, 4))[:12]
    stranger = model.recommend(5, 3, recent=cart)
    assert (stranger["item"] % 4 == 1).all()
    assert_allclose(model.predict(stranger, recent=cart), stranger["score"], atol=1e-5)
    pairs = stranger.assign(user=1000)
    assert (model.predict(pairs, recent=cart) > model.predict(pairs)).all()


def test_it_changes_no_state_and_is_safe_from_threads(model):
    before, carts = pickle.dumps(model), [[100 + n, n] for n in range(24)]
    expected = [copy.copy(model).recommend(0, recent=cart) for cart in carts]
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda cart: model.recommend(0, recent=cart), carts * 4))
    assert_frame_equal(pd.concat(found), pd.concat(expected * 4))
    assert pickle.dumps(model) == before


def test_events_have_their_kinds():
    events = pd.concat([funnel(), pd.DataFrame([{"user": 1, "item": 1, "time": 1, "event": "no"}])])
    model = fit(events, time="time", kind="event", target="buy", negative="no", sequential=False)
    recent = pd.DataFrame({"item": [5, 9, 13, 5], "event": ["view", "buy", "no", "cart"]})
    assert not model.recommend(0, 999, recent=recent)["item"].isin([5, 9, 13]).any()
    lists = model.recommend(0, 999, recent=recent, filter_recent=False)
    assert 5 in set(lists["item"][:5]) and not lists["item"].isin([9, 13]).any()
    reasons = model.explain(lists.query("item == 5"), recent=recent)
    assert "cart events" in set(reasons.query("because == 5")["term"])


def test_mistakes_are_named(model):
    with pytest.raises(ValueError, match="whose each event is"):
        model.recommend([0, 1], recent=CART)
    with pytest.raises(TypeError, match="user id '0' has the wrong type"):
        model.recommend(0, recent={"0": CART})
    with pytest.raises(TypeError, match="item id '7' has the wrong type"):
        model.recommend(0, recent=["7"])
    with pytest.raises(ValueError, match="new times are dates"):
        model.recommend(0, recent=ROWS.assign(time=START))
    for dtype in (float, object, "Int64"):
        with pytest.raises(ValueError, match="missing item"):
            model.recommend(0, recent=ROWS.assign(item=pd.Series([1, None, 2], dtype=dtype)))
    with pytest.raises(ValueError, match="user='user' is not a column"):
        model.recommend(0, recent=ROWS.rename(columns={"user": "customer"}))
    with pytest.raises(ValueError, match="filter_recent must be"):
        model.recommend(0, recent=CART, filter_recent="no")
    for nothing in ([], {}, ROWS[:0]):
        assert_frame_equal(model.recommend(0, recent=nothing), model.recommend(0))


def test_one_users_late_cart_does_not_make_anothers_outlier_their_latest_event():
    with pytest.warns(UserWarning, match="outlying"):
        model = fit(pd.concat([EVENTS, ROWS[:1].assign(time=900)]), time="time", repeats=True)
    lists = model.recommend([0, 1], recent=ROWS.assign(user=1, time=1000))
    assert_frame_equal(lists[:10], model.recommend(0), atol=1e-5)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates_and_values_are_read_as_in_a_fit(convert, zone):
    events = shop().assign(time=lambda rows: rows["time"].dt.tz_localize(zone))
    is_cart = (events["user"] == 1000) & (events["item"] < 540)
    model = fit(events[~is_cart], time="time", value="quantity", sequential=True, trend_strength=0)
    expected = model.recommend_for_history(events.query("user == 1000"))
    assert_frame_equal(model.recommend(1000, recent=convert(events[is_cart])), expected)
