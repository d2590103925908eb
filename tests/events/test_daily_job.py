"""What goes wrong when nobody watches: outlying times, replays, threads and changed settings."""

import copy
import datetime
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sk_isrank import EventRecommender
from sk_isrank._data.log import Columns, read_log
from sk_isrank._estimators.matrix_model import model_of
from sk_isrank.model_selection import TimeSplit

from ..files.test_files import saved
from .logs import assert_same_factors, fashions, fit, groceries, shop, small

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*holds dates")

EVENTS = fashions()
PAST, NEXT = EVENTS.query("time < 90"), EVENTS.query("90 <= time < 97")


@pytest.mark.parametrize("time", [130, 455, 1e12, 1e300, -300, -1e12])
@pytest.mark.parametrize("count", [1, 5])
def test_outlying_times_are_counted_and_do_no_harm(time, count):
    clean, outliers = fit(PAST, time="time"), PAST[:count].assign(time=time)
    for model, events in ((copy.copy(clean), outliers), (fit(PAST), pd.concat([PAST, outliers]))):
        method = model.partial_fit if model.time else model.set_params(time="time").fit
        with pytest.warns(UserWarning, match=f"{count} event.* outlying time"):
            method(events)
        assert model.last_time_ == clean.last_time_ == PAST.time.max()
        assert model.half_life_ == pytest.approx(clean.half_life_, rel=0.1)
        assert model.score(NEXT) > 0.97 * clean.score(NEXT)
        assert model.recommend(-1, N=5).item.min() > 70


def test_a_time_just_ahead_cannot_take_over_a_short_half_life():
    model = fit(PAST, time="time", half_life=0.2, trend_strength=1)
    model.partial_fit(PAST[:1].assign(item=3, time=91.5))
    assert model.recommend(-1, N=1).item[0] > 70


def test_a_real_pause_is_followed():
    model, later = fit(PAST, time="time", half_life=5), PAST.query("time < 10").copy()
    later["time"] += 500
    with pytest.warns(UserWarning, match="3 event.* outlying time"):
        model.partial_fit(later[:3])
    model.partial_fit(later[3:])
    assert model.last_time_ == later.time.max() and model.recommend(-1, N=5).item.max() < 20


def test_a_split_counts_back_from_the_last_usual_time():
    events = pd.concat([PAST, PAST[:2].assign(time=455)])
    with pytest.warns(UserWarning, match="2 event.* outlying time"):
        splits = list(TimeSplit(2, test_size=7).split(events))
    for (train, _), (expected, _) in zip(
        splits, TimeSplit(2, test_size=7).split(PAST), strict=True
    ):
        assert_array_equal(train, expected)


def test_the_last_time_compares_with_the_column():
    times = shop().time + pd.Timedelta(microseconds=123_457)
    for column in (times, times.dt.tz_localize("Asia/Tokyo"), times.dt.date):
        model = EventRecommender.load(saved(fit(shop().assign(time=column), time="time")))
        assert model.last_time_ == column.max() and not (column > model.last_time_).any()
    assert fit(shop()).last_time_ is None


def test_an_update_that_is_passed_twice_counts_once():
    events = pd.concat([NEXT, NEXT.assign(time=NEXT.time + 0.01)]).assign(quantity=2)
    model = fit(PAST.assign(quantity=1), time="time", value="quantity")
    once = copy.copy(model).partial_fit(events)
    twice = EventRecommender.load(saved(once))
    with pytest.warns(UserWarning, match=f"Skipped {len(events)} event"):
        assert_same_factors(twice.partial_fit(events), once)
    with pytest.warns(UserWarning, match="Skipped 50 event"):
        model.partial_fit(pd.concat([PAST[:50].assign(quantity=1), events]))
    assert_same_factors(model, once)


ROWS = st.lists(st.tuples(*[st.integers(0, 5)] * 3, st.integers(1, 3)), min_size=1, max_size=25)


@given(old=ROWS, new=ROWS)
def test_merged_pairs_equal_those_of_the_whole_log(old, new):
    names = ["user", "item", "time", "value"]
    columns = Columns("user", "item", "value", "time")
    first = read_log(pd.DataFrame(old, columns=names), columns)
    second = read_log(pd.DataFrame(new, columns=names), columns, first.user_ids, first.item_ids)
    both = read_log(
        pd.DataFrame(old + new, columns=names), columns, second.user_ids, second.item_ids
    )
    merged, expected = first.pairs().merge(second.pairs()), both.pairs()
    for part in ("data", "indices", "indptr"):
        assert_array_equal(getattr(merged.matrix, part), getattr(expected.matrix, part))
    assert_array_equal(merged.n_times, expected.n_times)
    assert_array_equal(merged.latest, expected.latest)
    is_stored = first.pairs().holds(second.users, second.items, second.times, second.values)
    assert is_stored.tolist() == [row in old for row in new]
    assert merged.holds(second.users, second.items, second.times, second.values).all()


def test_the_weights_follow_new_events_and_not_late_ones():
    model = fit(PAST.query("time < 60"), time="time")
    model._model.model.weights["only_new"]["trend"] = 0.0
    model.partial_fit(PAST.query("time < 30").assign(item=lambda rows: rows["item"] + 1))
    assert model.trend_strength_ == 0
    for _, days in PAST.query("time >= 60").groupby(PAST["time"] // 2):
        model.partial_fit(days)
    assert model.trend_strength_ > 0.1


def test_one_odd_update_hardly_moves_the_scores_of_other_users():
    model = fit(events := groceries(), time="time", repeats=True)
    pairs = model.recommend(range(100, 200), 30)
    renewals = events.query("user < 100 and item >= 100 and time < 1").assign(time=12.0)
    old, weights = model._model.model, model.partial_fit(renewals)._model.model.weights
    moved = fit(events, time="time", repeats=True)
    moved._model.model = replace(old, weights=weights)
    changes = (moved.predict(pairs) - pairs["score"]).groupby(pairs["user"]).std()
    assert 0 < changes.mean() < 0.2


def test_a_second_order_of_the_day_counts_and_a_copy_does_not():
    events = shop().assign(time=lambda table: table["time"].dt.date)
    order = events[:1].assign(item=900, quantity=1)
    model = fit(pd.concat([events, order]), time="time", value="quantity")
    model = EventRecommender.load(saved(model)).partial_fit(order.assign(quantity=50))
    with pytest.warns(UserWarning, match="Skipped 2 event"):
        model.partial_fit(pd.concat([order, order.assign(quantity=50)]))
    assert model._model.pairs.matrix[:, [-1]].sum() == 51


@pytest.mark.parametrize("spell", [lambda times: times, lambda times: times.astype(str)])
def test_times_with_a_zone_and_without_one_are_not_mixed(spell):
    naive = shop()
    zoned = naive.assign(time=spell(naive["time"].dt.tz_localize("Asia/Tokyo")))
    for first, second in ((zoned, naive), (naive, zoned)):
        model = EventRecommender.load(saved(fit(first, time="time")))
        with pytest.raises(ValueError, match=r"time zone \((Asia/Tokyo|UTC\+09:00)\)"):
            model.partial_fit(second)
    in_utc = naive.assign(time=spell(naive["time"].dt.tz_localize("UTC")))
    with pytest.warns(UserWarning, match=f"Skipped {len(naive)} event"):
        fit(in_utc, time="time").partial_fit(naive)


@pytest.mark.parametrize("column", ["user", "item"])
@pytest.mark.parametrize(
    ("known", "new"), [("{:06}", "{}"), ("{}", "{}.0"), ("id{}", "ID{}"), ("{}", " {}")]
)
def test_an_update_whose_ids_are_spelt_otherwise_is_refused(column, known, new):
    events = shop()
    model = fit(events.assign(**{column: events[column].map(known.format)}))
    with pytest.raises(ValueError, match=f"{column} ids match known ones only in another spelling"):
        model.partial_fit(events.assign(**{column: events[column].map(new.format)})[:99])


def test_ids_that_letter_case_tells_apart_are_not_refused():
    codes = np.array([a + b for a in "abcdefghABCDEFGH" for b in "abcdefghABCDEFGH"])
    events = shop(256).assign(user=lambda table: codes[table["user"] - 1000])
    model = fit(events[: len(events) * 3 // 4]).partial_fit(events[len(events) * 3 // 4 :])
    assert len(model.user_ids_) == 256


def test_a_new_item_earns_its_place_through_small_updates():
    events = shop(400, 80)
    sales = pd.DataFrame({"user": 1000 + 4 * np.arange(100), "item": 9})
    model, at_once = fit(events), fit(pd.concat([events, sales[:80]]))
    for start in range(0, 80, 4):
        model.partial_fit(sales[start : start + 4])
    assert model_of(model.estimator_).factors.counts[-1] == 80
    assert (model.recommend(sales.user[80:], N=1).item == 9).mean() > 0.9
    assert_allclose(model.predict(sales).mean(), at_once.predict(sales).mean(), rtol=0.3)


def test_updates_from_several_threads_are_all_kept():
    model = fit(shop())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model.partial_fit, [shop()[:9].assign(user=user) for user in range(8)]))
    assert set(range(8)) <= set(model.user_ids_)


def test_an_update_uses_the_parameters_that_were_set_since():
    model = fit(shop(), time="time").set_params(estimator__iterations=30, time="when")
    model = EventRecommender.load(saved(model))
    update = shop()[:5].assign(when=datetime.datetime(2011, 4, 11))
    assert model.partial_fit(update).estimator_.n_iter_ == 5
    model.estimator_.iterations = 18
    assert model.partial_fit(update.assign(user=1)).estimator_.n_iter_ == 3
    for params, message in [
        ({"estimator": small(factors=9)}, "factors=8"),
        ({"time": None}, "drop"),
    ]:
        with pytest.raises(ValueError, match=message):
            copy.copy(model).set_params(**params).partial_fit(update.assign(user=2))
