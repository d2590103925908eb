"""The forms in which a table of events arrives."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from sk_isrank import EventRecommender

from ..data import small as small_matrix
from .logs import START, assert_same_factors, fit, shop

LIBRARIES = {
    pd.DataFrame: lambda table: table,
    pl.DataFrame: pl.from_pandas,
    pa.Table: pa.Table.from_pandas,
}
ID_FORMS = {
    "text": lambda ids: ids.astype(str),
    "objects": lambda ids: ids.astype(object),
    "floats": lambda ids: ids.astype(float),
    "int16": lambda ids: ids.astype(np.int16),
    "nullable": lambda ids: ids.astype("Int64"),
    "categories": lambda ids: pd.Categorical(ids, categories=np.arange(2000)[::-1]),
    "text categories": lambda ids: ids.astype(str).astype("category"),
}
TIME_FORMS = {
    "seconds": lambda times: times.dt.as_unit("s"),
    "nanoseconds": lambda times: times.dt.as_unit("ns"),
    "zoned": lambda times: times.dt.tz_localize("UTC").dt.tz_convert("Europe/London"),
    "text": lambda times: times.dt.strftime("%Y-%m-%d %H:%M"),
    "zoned text": lambda times: times.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
}
TREND = {"time": "time", "half_life": "10 days", "trend_strength": 0.5}


@pytest.fixture(params=LIBRARIES, ids=["pandas", "polars", "arrow"])
def kind(request):
    return request.param


@pytest.mark.parametrize("form", ID_FORMS)
def test_every_kind_of_id_gives_the_same_model(kind, form):
    events, convert = shop(), ID_FORMS[form]
    table = LIBRARIES[kind](events.assign(user=convert(events.user), item=convert(events.item)))
    model, expected = fit(table), fit(events)
    assert_same_factors(model, expected)
    answer = model.recommend(model.user_ids_[:2], N=3)
    assert isinstance(answer, kind)
    items = expected.recommend([1000, 1001], N=3)["item"]
    assert np.asarray(answer["item"]).tolist() == list(
        items.astype(str) if "text" in form else items
    )


def test_order_and_repeats_do_not_matter(kind):
    events = shop()
    untidy = pd.concat([events, events[::3]]).sample(frac=1, random_state=0)
    assert_same_factors(fit(LIBRARIES[kind](untidy)), fit(events))
    untidy["quantity"] = np.random.default_rng(0).random(len(untidy))
    columns = {"value": "quantity", "time": "time"}
    assert_same_factors(fit(LIBRARIES[kind](untidy[::-1]), **columns), fit(untidy, **columns))


@pytest.mark.parametrize("form", TIME_FORMS)
def test_every_kind_of_time_gives_the_same_model(kind, form):
    events = shop()
    table = LIBRARIES[kind](events.assign(time=TIME_FORMS[form](events.time)))
    assert_same_factors(fit(table, **TREND), fit(events, **TREND))


def test_dates_and_numbers_as_times(kind):
    events = shop().assign(time=shop().time.dt.floor("D"))
    dates, days = events.time.dt.date, (events.time - START).dt.days
    expected = fit(events, **TREND)
    assert_same_factors(fit(LIBRARIES[kind](events.assign(time=dates)), **TREND), expected)
    numbered = LIBRARIES[kind](events.assign(time=days))
    assert_same_factors(fit(numbered, **TREND | {"half_life": 10}), expected)


@pytest.mark.parametrize(
    "half_life",
    ["10D", "240 hours", datetime.timedelta(10), pd.Timedelta(days=10), np.timedelta64(10, "D")],
)
def test_every_kind_of_duration(half_life):
    model = fit(shop(), **TREND | {"half_life": half_life})
    assert model.half_life_ == datetime.timedelta(days=10)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("user", None, "2 row.* missing user"),
        ("user", 1.5, "whole numbers"),
        ("item", None, "2 row.* missing item"),
        ("item", " ", "2 row.* missing item"),
        ("time", None, "2 row.* missing time"),
        ("time", "", "2 row.* missing time"),
        ("time", "01/02/2011", "'01/02/2011'.*ambiguous"),
        ("quantity", None, "2 row.* missing value"),
        ("quantity", -1, "Negative.* has 2"),
    ],
)
def test_a_bad_cell_is_reported_and_the_model_stays(kind, column, value, message):
    events = shop().astype({"user": float, "item": str, "time": str, "quantity": float})
    model, before = (fit(events, value="quantity", **TREND) for _ in range(2))
    events.loc[[3, 9], column] = value
    for method in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match=message):
            method(LIBRARIES[kind](events))
    assert_same_factors(model, before)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"user": "customer"}, r"user='customer' is not a column.*'user', 'item', 'time'"),
        ({"item": "user"}, "different columns"),
        ({"value": "time"}, "must hold numbers"),
        ({"half_life": "3 days"}, "need time="),
        ({"time": "time", "half_life": 3}, "needs a unit"),
        ({"time": "time", "half_life": "3 m"}, "needs a unit"),
        ({"time": "quantity", "half_life": "3 days"}, "plain numbers"),
        ({"time": "time", "trend_strength": -1}, "trend_strength"),
        ({"estimator": "als"}, "must be an ISRank"),
    ],
)
def test_a_bad_parameter_is_named(params, message):
    with pytest.raises(ValueError, match=message):
        EventRecommender(**params).fit(shop())


def test_what_is_no_table_of_events():
    with pytest.raises(TypeError, match="use ISRank"):
        fit(small_matrix())
    with pytest.raises(TypeError, match="Collect"):
        fit(pl.from_pandas(shop()).lazy())
    with pytest.raises(ValueError, match="no events"):
        fit(shop()[:0])
    with pytest.raises(TypeError, match="all text or all whole"):
        fit(pd.DataFrame({"user": [7, "7"], "item": [1, 2]}))


def test_large_ids_stay_apart():
    ids = np.array([2**64 - 1, 2**64 - 2], np.uint64)
    model = fit(pd.DataFrame({"user": ids, "item": ids}))
    assert model.recommend([2**64 - 1])["item"].tolist() == [2**64 - 2]
    assert model.recommend([2**64 - 1, 5])["user"].tolist() == [2**64 - 1, 5, 5]
    with pytest.raises(ValueError, match="exactly"):
        fit(pd.DataFrame({"user": ids.astype(float), "item": [1, 2]}))


def test_the_callers_table_is_not_changed():
    events = shop()
    fit(events, value="quantity", time="time").partial_fit(events)
    pd.testing.assert_frame_equal(events, shop())
