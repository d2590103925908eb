"""Live lists: the time of a request, carts, own items' ages, and the latest items' features."""

import copy
import datetime
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.sparse import csr_array

from sk_isrank import EventRecommender
from sk_isrank._data.pairs import Pairs
from sk_isrank._evaluation.moments import moments_of
from sk_isrank._terms.baskets import Baskets

from ..files.test_files import saved
from .logs import START, fit, groceries, shop, small

MINUTE, DAY = pd.Timedelta(minutes=1), pd.Timedelta(days=1)


def visits(n_users=500):
    """Within a visit a user goes on to the next item. A visit starts from one of the first 5."""
    rng, rows = np.random.default_rng(0), []
    for user in range(n_users):
        for day in rng.uniform(0, 100, 5):
            second = rng.integers(5, 196)
            items = [rng.integers(5), *range(second, second + 3)]
            rows += [(user, item, START + day * DAY + n * MINUTE) for n, item in enumerate(items)]
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    return log.assign(time=log["time"].dt.floor("s"))


@pytest.fixture(scope="module")
def model():
    return fit(visits(), time="time", repeats=True)


def test_a_minute_after_an_event_the_list_follows_it_and_a_week_later_it_does_not(model):
    time = model.last_time_ + DAY
    recent = pd.DataFrame({"user": range(50), "item": range(50, 100), "time": time})
    soon, later = (
        model.recommend(range(50), 1, recent=recent, now=time + gap) for gap in (MINUTE, 7 * DAY)
    )
    assert (soon["item"] - recent["item"]).isin([1, 2]).mean() > 0.9
    assert (later["item"] < 5).mean() > 0.9


def test_by_default_a_list_is_for_the_present_or_for_the_last_recent_event(model):
    assert_frame_equal(model.recommend([1, 2]), model.recommend([1, 2], now=model.last_time_))
    recent = pd.DataFrame({"user": 1, "item": [50], "time": model.last_time_ + DAY})
    expected = model.recommend(1, recent=recent, now=model.last_time_ + DAY)
    assert_frame_equal(model.recommend(1, recent=recent), expected)
    assert_frame_equal(model.recommend([1, 2], recent=recent)[10:], model.recommend([1, 2])[10:])
    # A clock that runs behind the events counts as their time.
    assert_frame_equal(model.recommend(1, recent=recent, now=START), expected)


def test_each_form_of_times_gives_the_same_lists(model):
    users, times = [4, 2], [model.last_time_ + MINUTE, model.last_time_ + 9 * DAY]
    alone = [model.recommend(user, now=time) for user, time in zip(users, times, strict=True)]
    table = pd.DataFrame({"user": users, "time": times})
    for now in (
        times,
        [str(time) for time in times],
        np.array(times, "datetime64[s]"),
        dict(zip(users, times, strict=True)),
        table.set_index("user")["time"][::-1],
        table[::-1],
        pl.from_pandas(table),
        pl.from_pandas(table).lazy(),
        pa.table(table),
        pa.table(table)["time"],
    ):
        assert_frame_equal(model.recommend(users, now=now), pd.concat(alone, ignore_index=True))
    lists = model.recommend(table["user"], now=table["time"])
    assert_allclose(model.predict(lists, now=table), lists["score"], atol=1e-4)
    assert_frame_equal(
        pd.concat(model.recommend_in_chunks(users, now=times, chunk_size=1)), pd.concat(alone)
    )
    day = datetime.date(2011, 6, 1)
    assert_frame_equal(model.recommend(4, now=day), model.recommend(4, now=pd.Timestamp(day)))


@pytest.mark.parametrize(
    ("now", "message"),
    [
        ([START], "1 times for 2 users"),
        (pd.Series([START, START]), "no time for the user 4"),
        (pd.DataFrame({"user": 4, "time": [START, START + DAY]}), "more than one time"),
        (17, "must be a date"),
        ("soon", "soon"),
    ],
)
def test_a_wrong_time_is_refused(model, now, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.recommend([4, 2], now=now)


def test_a_time_with_a_zone_is_the_same_in_any_zone_and_needs_a_model_with_one(model):
    zoned = fit(
        visits(150).assign(time=lambda log: log["time"].dt.tz_localize("Asia/Dubai")), time="time"
    )
    now = pd.Timestamp(zoned.last_time_).tz_convert("Asia/Dubai") + DAY
    expected = zoned.recommend([1, 2], now=[now, now])
    assert_frame_equal(zoned.recommend([1, 2], now=now.tz_convert("Asia/Tokyo")), expected)
    for fitted, time in ((model, now), (zoned, now.tz_localize(None)), (model, pd.NaT)):
        with pytest.raises(ValueError):
            fitted.recommend(1, now=time)


def test_a_model_without_times_refuses_one():
    with pytest.raises(ValueError, match="fitted with time="):
        fit(shop()[["user", "item"]]).recommend(1000, now=START)


def test_live_weights_survive_a_file_and_a_users_vector_follows_them(model):
    now = model.last_time_ + MINUTE
    assert_frame_equal(
        EventRecommender.load(saved(model)).recommend(range(9), now=now),
        model.recommend(range(9), now=now),
    )
    assert model.weights_["in_session.successors"] > 2 * model.weights_["returning.successors"]
    fitted = model._model
    table = {**fitted.model.weights, "anything.returning": {"latest": 9.0}}
    other = copy.copy(model)
    other._model = replace(fitted, model=replace(fitted.model, weights=table))
    night, live = (other.vectors([3], now=time)[1] for time in (None, now + 9 * DAY))
    assert night.shape[1] == other.vectors()[1].shape[1] and not np.allclose(night, live)


def test_a_known_customers_cart_brings_what_goes_with_it():
    staples = groceries(300).query("item < 30")
    baskets = staples.drop_duplicates(["user", "time"])
    sets = 100 + 2 * np.random.default_rng(0).integers(60, size=len(baskets))
    log = pd.concat([staples, baskets.assign(item=sets), baskets.assign(item=sets + 1)])
    model = fit(log, time="time", repeats=True)
    carts = {user: [100 + 2 * user] for user in range(60)}
    lists = model.recommend(range(60), 4, recent=carts)
    assert (lists["item"] == 101 + 2 * lists["user"]).sum() > 55
    assert (lists["item"] < 30).sum() > 160  # The staples stay.
    partners = lists[lists["item"] == 101 + 2 * lists["user"]]
    reasons = model.explain(partners, 1, recent=carts).dropna()
    assert (reasons["because"] == reasons["item"] - 1).mean() > 0.9
    assert "companions" in set(reasons["term"]) & set(model.summary()["term"])


@pytest.mark.parametrize("kind", [None, "view"])
def test_an_own_item_is_due_at_the_age_at_which_others_were_taken(kind):
    """Each event is followed by a purchase of its item after three weeks, among other events."""
    rng = np.random.default_rng(0)
    firsts = pd.DataFrame({"user": np.arange(9000) % 500, "item": rng.integers(400, size=9000)})
    firsts["time"] = rng.uniform(0, 200, 9000)
    seconds = firsts.assign(time=firsts["time"] + rng.uniform(20, 22, 9000), event="buy")
    log = pd.concat([firsts.assign(event=kind or "buy"), seconds]).query("time < 200")
    params = {"kind": "event", "target": "buy"} if kind else {}
    model = fit(log, time="time", repeats=True, sequential=False, **params)
    due = firsts.query("190 < time < 200").drop_duplicates("user")

    def hit_rate(days):
        lists = model.recommend(due["user"], 1, now=due["time"] + days)
        return np.mean(lists["item"].to_numpy() == due["item"])

    assert hit_rate(21) > hit_rate(11) + 0.25


def test_what_is_like_the_latest_item_follows_it_also_if_neither_has_events():
    rng, n_items = np.random.default_rng(0), 400
    catalogue = pd.DataFrame({"item": range(n_items)})
    catalogue["course"] = [f"course {item // 4}" for item in range(n_items)]
    rows = []
    for user in range(1500):
        for day in rng.uniform(0, 90, 3):
            course = rng.integers(max(day - 20, 0), day + 1)
            rows += [
                (user, 4 * course + item, day + n / 1000)
                for n, item in enumerate(rng.permutation(4)[:3])
            ]
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    model = EventRecommender(small(), time="time").fit(log, item_features=catalogue[:380])

    def follows(items):
        recent = pd.DataFrame({"user": range(len(items)), "item": items, "time": 91.0})
        lists = model.recommend(recent["user"], 3, recent=recent, now=91.001)
        return np.mean(lists["item"] // 4 == np.repeat(items, 3) // 4)

    assert follows(np.arange(360, 380)) > 0.9
    model.partial_fit(log[:0], item_features=catalogue[380:])
    assert follows(np.arange(380, 400)) > 0.9


def pairs_of(users):
    """Each user is a list of baskets, oldest first."""
    rows = [
        (u, item, t) for u, baskets in enumerate(users) for t, b in enumerate(baskets) for item in b
    ]
    log = pd.DataFrame(sorted(rows), columns=["user", "item", "time"])
    counts = log.groupby(["user", "item"]).size()
    matrix = csr_array((counts.to_numpy(), tuple(zip(*counts.index, strict=True))))
    return Pairs(matrix.astype(np.float32), log["time"].to_numpy(float), matrix.data)


def test_shared_baskets_equal_a_count_by_hand():
    rng = np.random.default_rng(0)
    users = [[set(rng.integers(9, size=3)) for _ in range(length)] for length in (1, 9, 3)]
    expected = np.zeros((9, 9))
    for baskets in users:
        for (a, first), (b, second) in product(enumerate(baskets), repeat=2):
            near = 0.3 / abs(a - b) / len(second) ** 0.5 if a != b else 1
            expected[np.ix_(list(first), list(second))] += (
                near / len(first) ** 0.5 * (abs(a - b) <= 5)
            )
    baskets = Baskets.of(pairs_of(users)).as_company()
    totals = expected.sum(axis=1) - baskets.contents.T @ baskets.own_weights
    np.fill_diagonal(expected, 0)
    assert_allclose(baskets.shared(np.ones(9), 1).toarray(), expected, rtol=1e-5)
    assert_allclose(baskets.company_totals(), totals, rtol=1e-5)


def test_a_moment_shows_only_what_came_before_it_and_a_cart_one_item_more():
    pairs = pairs_of([[{0}, {1, 2, 3}, {4}], [{5}]])
    times, histories, targets = moments_of(pairs, np.array([0, 1]), np.array([1.0, 0.0]), 9)
    shown, wanted = histories.matrix.toarray() > 0, targets.toarray() > 0
    assert times.tolist() == [1, 1] and shown.sum(axis=1).tolist() == [1, 2]
    assert (shown ^ wanted).tolist() == [[True] * 4 + [False] * 2] * 2
