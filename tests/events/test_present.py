"""The present is the latest believable time, is never after the clock, and never goes back."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from sk_isrank._data.span import find_present
from sk_isrank._data.times import Clock
from sk_isrank.metrics import list_metrics
from sk_isrank.model_selection import TimeSplit

from ..every_call import reloaded
from .logs import START, assert_same_factors, fashions, fit, fit_plain

pytestmark = pytest.mark.filterwarnings("error")

DAY = pd.Timedelta(days=1)
EVENTS = fashions().sort_values("time")
PAST = EVENTS.query("time < 90")


def dated(events, start=START):
    return events.assign(time=(start + events["time"] * DAY).dt.floor("s"))


def unix(events, unit=1):
    return events.assign(time=(events["time"] * 86_400 + 1.3e9).astype(int) * unit)


def today(zone=None):
    return pd.Timestamp.now("UTC").tz_convert(zone)


def pre_orders(share=0.01):
    rows = PAST.sample(frac=share, random_state=0)
    return rows.assign(time=90 + 180 * np.random.default_rng(0).random(len(rows)))


RNG = np.random.default_rng(0)
CLEAN = {
    "months": np.repeat(np.arange(6) * 30.0, [500, 500, 500, 500, 500, 3]),
    "growth": RNG.random(100_000) ** 0.3,
    "a launch that fades": RNG.exponential(size=20_000).clip(max=7),
    "a launch with a long tail": (RNG.pareto(1, 20_000)).clip(max=100),
    "opening hours": np.append(RNG.random(9000) / 3 + RNG.integers(60, size=9000), 60),
    "tiny": np.array([1.0, 2, 3, 1000]),
    "constant": np.zeros(100),
}


@pytest.mark.parametrize("name", CLEAN)
def test_a_clean_log_ends_in_its_present(name):
    times, counts = np.unique(CLEAN[name], return_counts=True)
    assert find_present(times, counts, Clock()) == times[-1]


def test_positions_that_only_one_user_reaches_are_believed():
    lengths = [10] * 300 + [900]
    events = pd.DataFrame({"user": np.repeat(range(301), lengths)})
    events["item"] = events["time"] = events.groupby("user").cumcount()
    assert fit_plain(events, time="time").last_time_ == 899


@pytest.mark.parametrize("spell", [dated, unix, lambda events: events])
@pytest.mark.parametrize("in_update", [False, True])
def test_pre_orders_do_not_move_it_and_good_updates_do(spell, in_update):
    with pytest.warns(UserWarning, match="outlying time"):
        if in_update:
            model = fit_plain(spell(PAST), time="time").partial_fit(spell(pre_orders()))
        else:
            model = fit_plain(spell(pd.concat([PAST, pre_orders()])), time="time")
    for day in range(90, 96):
        bounds = spell(pd.DataFrame({"time": [day - 0.1, day + 1.0]}))["time"]
        assert bounds[0] < model.last_time_ < bounds[1]
        model = reloaded(model).partial_fit(spell(EVENTS[EVENTS["time"] // 1 == day]))


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
def test_it_is_never_after_the_clock(zone):
    events = dated(EVENTS, today(zone) - 70 * DAY)
    with pytest.warns(UserWarning, match="outlying time"):
        model = fit_plain(events, time="time")
    assert today(zone) - DAY < model.last_time_ <= today(zone)
    assert 60 < model.recommend(-1, N=5)["item"].mean() < 75


def test_a_local_time_without_a_zone_is_not_taken_for_the_future():
    events = dated(EVENTS, today("Pacific/Auckland").tz_localize(None) - 100 * DAY)
    assert fit_plain(events, time="time").last_time_ == events["time"].max()


def test_a_log_that_lies_in_the_future_has_its_own_present():
    events = dated(EVENTS, today() + 3650 * DAY)
    model = fit_plain(events[:-50], time="time").partial_fit(events[-50:])
    assert model.last_time_ == events["time"].max()


def test_the_clock_vouches_for_one_event_after_a_pause_which_then_decides_nothing():
    model = fit_plain(dated(PAST, today() - 400 * DAY), time="time")
    popular, now = model.recommend(-1)["item"], today().floor("s")
    model.partial_fit(PAST[:1].assign(time=now))
    assert model.last_time_ == now and model.recommend(-1)["item"].isin(popular).sum() >= 9


CLOSED = PAST.query("time < 60 or time > 75")


@settings(max_examples=25)
@example(days=[65.0], count=1)
@given(days=st.lists(st.floats(-400, 89), min_size=1, max_size=4), count=st.sampled_from([1, 300]))
def test_older_rows_never_move_it_back(days, count):
    model = fit_plain(CLOSED, time="time")
    for day in days:
        with warnings.catch_warnings(action="ignore"):
            model.partial_fit(PAST[:count].assign(time=day))
        assert model.last_time_ == PAST["time"].max()


@pytest.mark.parametrize("in_update", [False, True])
def test_after_a_closed_season_the_first_day_is_the_trend(in_update):
    def season(first_item, first_day, n_days):
        rng, size = np.random.default_rng(first_day), 900 * n_days
        items = first_item + (150 * rng.random(size) ** 2).astype(int)
        times = first_day + n_days * rng.random(size)
        return pd.DataFrame({"user": rng.integers(3000, size=size), "item": items, "time": times})

    spring, day, later = season(0, 0, 60), season(100, 180, 1), season(100, 181, 2)
    model = fit_plain(spring if in_update else pd.concat([spring, day]), time="time")
    model = model.partial_fit(day) if in_update else model
    assert model.last_time_ == day["time"].max()
    counted = day["item"].value_counts().rename("score").reset_index()[:10]
    theirs = later[["user"]].drop_duplicates().merge(counted, how="cross")
    popular = theirs[["user"]].drop_duplicates().merge(model.recommend_for_history([]), how="cross")
    assert list_metrics(popular, later)["ndcg"] > 0.97 * list_metrics(theirs, later)["ndcg"]
    assert model.recommend(range(3000))["item"].min() >= 100


@pytest.mark.parametrize("n_days", [1, 30])
def test_a_slow_start_is_no_outlier(n_days):
    events = EVENTS.assign(time=EVENTS["time"] * n_days / 100)
    events = dated(pd.concat([events[:10].assign(time=-4), events]))
    assert fit_plain(events, time="time").last_time_ == events["time"].max()


def test_dates_are_never_positions():
    rng = np.random.default_rng(0)
    days = np.append(np.tile([0, 1], 900), rng.integers(2, 60, 500))
    users = np.append(np.arange(900).repeat(2), rng.integers(60, size=500))
    events = pd.DataFrame({"user": users, "item": rng.integers(50, size=2300), "time": days})
    assert fit_plain(events, time="time")._model.pairs.are_positions
    for spell in (dated, unix):
        assert not fit_plain(spell(events), time="time")._model.pairs.are_positions


@pytest.mark.parametrize(("unit", "other"), [(1, 1000), (1000, 1), (1000, 10**9), (10**6, 1)])
def test_unix_times_in_two_units_are_read_as_one(unit, other):
    model = fit(unix(PAST, unit), time="time", sequential=True)
    mixed = pd.concat([unix(PAST[:-2000], unit), unix(PAST[-2000:], other)])
    assert_same_factors(fit(mixed, time="time", sequential=True), model)
    later = EVENTS[len(PAST) :][:60]
    carts = (model.recommend(later["user"], recent=unix(later, each)) for each in (unit, other))
    assert_frame_equal(*carts)
    expected = copy.copy(model).partial_fit(unix(later, unit))
    model = reloaded(model).partial_fit(unix(later, other))
    assert_same_factors(model, expected)
    assert model.last_time_ == expected.last_time_ == unix(later, unit)["time"].max()
    with pytest.warns(UserWarning, match="Skipped 60 event"):
        model.partial_fit(unix(later, unit))


def test_a_counter_that_passes_through_unix_years_is_left_alone():
    events = EVENTS.assign(time=EVENTS["time"] ** 2 * 2e8)
    assert_array_equal(np.sort(fit_plain(events, time="time")._model.pairs.times), events["time"])


@pytest.mark.parametrize("unit", [1, 1000])
def test_unix_times_take_durations_and_dates(unit):
    events = unix(EVENTS, unit)
    assert fit_plain(events, time="time", half_life="2 days").half_life_ == 172_800 * unit
    cut = pd.Timestamp(1.3e9, unit="s") + 50 * DAY
    ((train, test),) = TimeSplit(cuts=[cut], test_size="7 days").split(events)
    assert_array_equal(train, np.flatnonzero(EVENTS["time"] < 50))
    assert_array_equal(test, np.flatnonzero(EVENTS["time"].between(50, 57, "left")))


def test_each_test_lasts_its_size_after_its_cut():
    splits = TimeSplit(cuts=[20, 25, 70], test_size=10).split(EVENTS)
    for cut, (_, test) in zip([20, 25, 70], splits, strict=True):
        assert_array_equal(test, np.flatnonzero(EVENTS["time"].between(cut, cut + 10, "left")))


@pytest.mark.parametrize("spell", [dated, unix])
def test_an_erasure_holds_up_to_the_clock(spell):
    model = reloaded(fit_plain(spell(PAST), time="time").forget(7))
    batch = EVENTS[len(PAST) :].assign(user=lambda rows: rows["user"] % 10)
    with pytest.warns(UserWarning, match="of forgotten users"):
        assert 7 not in model.partial_fit(spell(batch)).user_ids_
    with pytest.warns(UserWarning, match="outlying"):
        assert 7 in model.partial_fit(spell(PAST[:1].assign(user=7, time=30_000))).user_ids_


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize("n_updates", [0, 3])
def test_a_users_own_last_event_as_recent_changes_nothing(sequential, n_updates):
    model = fit(PAST, time="time", sequential=sequential, repeats=False)
    for day in range(90, 90 + n_updates):
        model.partial_fit(EVENTS[EVENTS["time"] // 1 == day])
    lasts = PAST.groupby("user").tail(1)
    assert_frame_equal(model.recommend(range(400), recent=lasts), model.recommend(range(400)))


def test_a_known_users_cart_is_folded_in_as_their_history_was():
    model = fit_plain(PAST, time="time")
    history = np.isin(model.item_ids_, [*PAST.query("user == 0")["item"], 45])
    assert history.sum() > PAST.query("user == 0")["item"].nunique()
    vector = model.vectors(0, recent=[45])[1][0]
    assert_array_equal(vector[:8], model.estimator_.transform(history[None])[0, :8])
