"""The forms in which a table of events arrives."""

import datetime
import io
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest

from sk_isrank import EventRecommender
from sk_isrank.model_selection import LeaveLastOut, PerUserKFold, TimeSplit

from ..data import small as small_matrix
from ..files.test_files import saved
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
    "decimals": lambda ids: ids.map(Decimal),
    "text categories": lambda ids: ids.astype(str).astype("category"),
}
TIME_FORMS = {
    "seconds": lambda times: times.dt.as_unit("s"),
    "nanoseconds": lambda times: times.dt.as_unit("ns"),
    "zoned": lambda times: times.dt.tz_localize("UTC").dt.tz_convert("Europe/London"),
    "text": lambda times: times.dt.strftime("%Y-%m-%d %H:%M"),
    "zoned text": lambda times: times.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    "categories": lambda times: times.dt.as_unit("ns").astype("category"),
    "objects": lambda times: times.astype(object),
    "JavaScript": lambda times: (times + pd.Timedelta("1h")).dt.strftime("%a %b %d %Y %T GMT+0100"),
} | {
    layout: lambda times, layout=layout: times.dt.strftime(layout)
    for layout in (
        *("%Y-%m-%d %T UTC", "%Y-%m-%d %-H:%M:%S", "%Y/%m/%d %H:%M", "%-d %b %Y %H:%M"),
        *("%d-%m-%Y %H:%M", "%-m/%-d/%Y %-H:%M", "%d.%m.%y %H:%M", "%B %d, %Y %I:%M %p"),
        "%Y%m%d%H%M%S",
    )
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
    events["time"] += pd.to_timedelta(events.index % 60, "min")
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
        ("time", "soon", "'soon' cannot be read"),
        ("time", "5 Dec", "no year"),
        ("time", "2011-02-01 09:00 IST", "several zones"),
        ("time", "1301011220000", "'1301011220000' cannot be read"),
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
    with pytest.raises(TypeError, match="all text, all whole"):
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
    fit(events, value="quantity", time="time").partial_fit(events.assign(time=START))
    pd.testing.assert_frame_equal(events, shop())


@pytest.mark.parametrize("scale", [1, 10**3, 10**9])
@pytest.mark.parametrize("form", [int, str, Decimal])
def test_numbers_of_any_type_as_times_and_values(kind, form, scale):
    events = shop().assign(time=(shop().time.dt.as_unit("s").astype(np.int64)) * scale + 1)
    given = {
        n: pd.Series(map(form, events[n].tolist()), dtype=object) for n in ("time", "quantity")
    }
    params = TREND | {"half_life": 864_000 * scale, "value": "quantity"}
    model = fit(LIBRARIES[kind](events.assign(**given)), **params)
    assert_same_factors(model, fit(events, **params))
    assert model.last_time_ == float(events.time.max())


def test_a_column_has_one_order_of_day_and_month():
    def last_time(*texts):
        return fit(pd.DataFrame({"user": 1, "item": 1, "time": texts}), time="time").last_time_

    assert last_time("27-04-2015", "01-05-2015") == datetime.datetime(2015, 5, 1)
    assert last_time("4/27/2015", "5/1/2015 8:31") == datetime.datetime(2015, 5, 1, 8, 31)
    assert last_time("2010/12/05", "2010/06/07") == datetime.datetime(2010, 12, 5)
    assert last_time("20101205", "20100607") == datetime.datetime(2010, 12, 5)
    for message, texts in {
        "mix two orders.*27/04/2015.*4/28/2015": ("27/04/2015", "4/28/2015"),
        "day first, and also": ("01/02/2011", "03/04/2011"),
        "year may be first": ("15/04/27", "15/04/28"),
    }.items():
        with pytest.raises(ValueError, match=message):
            last_time(*texts)


def test_an_update_keeps_the_order_that_the_log_showed():
    events = shop()
    model = fit(events.assign(time=events.time.dt.strftime("%d/%m/%Y")), **TREND)
    model = EventRecommender.load(saved(model)).partial_fit(events[:1].assign(time="12/04/2011"))
    assert model.last_time_ == datetime.datetime(2011, 4, 12)


def test_only_the_columns_in_use_are_touched():
    events = shop().assign(quantity=shop().quantity - 1)
    table = pa.Table.from_pandas(events)
    views = pa.array(events.item.astype(str).tolist(), pa.string_view())
    table = table.append_column("note", views).set_column(1, "item", views)
    assert_same_factors(fit(table, value="quantity"), fit(events, value="quantity"))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_uuids_as_ids(kind):
    events = shop()
    columns = {n: [uuid.UUID(int=id_) for id_ in events[n]] for n in ("user", "item")}
    if kind is pa.table:
        columns = {n: pa.array([id_.bytes for id_ in ids], pa.uuid()) for n, ids in columns.items()}
    table = kind(columns)
    model, user = EventRecommender.load(saved(fit(table))), uuid.UUID(int=1000)
    assert_same_factors(model, fit(events))
    lists = model.partial_fit(table[:3]).recommend([user, uuid.UUID(int=7)], N=1)
    assert list(map(bool, np.asarray(lists["fallback"]))) == [False, True]
    assert np.isfinite(model.predict(lists)).all()
    with pytest.raises(TypeError, match="ids are UUIDs"):
        model.recommend(str(user))


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv, pyarrow.csv.read_csv])
def test_a_header_without_rows(read):
    empty, model = read(io.BytesIO(b"user,item,time,quantity\n")), fit(shop(), **TREND)
    with pytest.raises(ValueError, match="no rows"):
        fit(empty, value="quantity", time="time")
    for splitter in (PerUserKFold(), LeaveLastOut(), TimeSplit()):
        with pytest.raises(ValueError, match="no rows"):
            next(splitter.split(empty))
    assert_same_factors(model.partial_fit(empty), fit(shop(), **TREND))
    assert len(model.predict(empty)) == 0


@pytest.mark.parametrize(
    ("dtype", "stranger"), [("uint32", -1), ("uint16", 70_000), ("uint64", -1)]
)
def test_an_id_outside_the_type_is_an_unknown_one(dtype, stranger):
    model = fit(shop().astype({"user": dtype}))
    lists = model.recommend([1000, stranger], N=1)
    assert (lists.user.tolist(), lists.fallback.tolist()) == ([1000, stranger], [False, True])
    model.partial_fit(shop()[:3].assign(user=stranger))
    assert not model.recommend([1000, stranger]).fallback.any()


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(list(map(str, range(2000)))), "arrow"])
def test_a_result_joins_to_the_callers_table(dtype):
    table = pl.from_pandas(shop()[["user", "item"]].astype(str))
    table = table.to_arrow() if dtype == "arrow" else table.cast(dtype)
    model = EventRecommender.load(saved(fit(table)))
    for users in (table["user"][:1], ["1000"]):
        lists = model.recommend(users, N=3, filter_already_liked_items=False)
        assert len(lists.join(table, ["user", "item"])) > 0
    assert len(model.similar_items("500").join(table, "item")) > 0
    assert len(model.recommend(["a stranger"], N=3)) == 3


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ("500 ", "look alike.*'500' and '500 '"),
        ("500\xa0", "look alike"),
        ("500.0", "look alike"),
        ("\ufeff500", "look alike"),
        ("#N/A", "numbers in text, except.*#N/A"),
    ],
)
def test_a_slip_among_the_ids_is_kept_and_named(slip, message):
    events = shop().astype({"item": str})
    untidy = pd.concat([events, events[:1].assign(item=slip)])
    for model in (EventRecommender(), fit(events)):
        with pytest.warns(UserWarning, match=message) as caught:
            model.partial_fit(untidy)
        assert {slip, "500"} <= set(model.item_ids_) and caught[0].filename == __file__


@pytest.mark.filterwarnings("error", "ignore:.*holds dates")
def test_ordinary_text_ids_give_no_warning():
    events = shop().astype({"item": str})
    events.loc[events.item < "530", "item"] += "A"
    model = fit(events).partial_fit(events[:1].assign(item="500a"))
    assert len(model.item_ids_) == 81


def test_a_long_polars_column_is_read_in_slices(monkeypatch):
    monkeypatch.setattr("sk_isrank._data.columns._SLICE_ROWS", 1)
    events = shop().astype({"item": str})
    assert len(events) > 8 * events["item"].nunique()
    assert_same_factors(fit(pl.from_pandas(events)), fit(events))
