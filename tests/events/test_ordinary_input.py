"""Input as people write it gives the clean result, or an error that names the cause."""

from uuid import UUID

import duckdb
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sk_isrank import EventRecommender
from sk_isrank._data.encoder import encode
from sk_isrank._data.ids import Axis, Vocabulary
from sk_isrank._data.times import read_dates
from sk_isrank.metrics import list_metrics
from sk_isrank.model_selection import LeaveLastOut, PerUserKFold, TimeSplit, backtest

from ..data import blocks
from ..files.test_files import saved
from .logs import START, assert_same_factors, fit, shop, small, walks

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*holds dates")

EVENTS, ITEMS = shop(), np.arange(500, 588)
DAYS = pd.Series(START + pd.to_timedelta(100 * (ITEMS % 4) + ITEMS % 29, "D"))
VECTORS = np.eye(4, 6)[ITEMS % 4] + np.random.default_rng(0).normal(0, 0.1, (88, 6)).round(3)


def features(table, encoder=None):
    return encode(table, Axis(Vocabulary("item", ITEMS), "item"), encoder, {})


def column(cells):
    return pd.DataFrame({"item": ITEMS, "column": list(cells)})


def assert_same_features(table, clean):
    found, expected = features(table), features(clean)
    assert_array_equal(found.encoder.keys, expected.encoder.keys)
    for matrix in (found.features.matrix, features(table, expected.encoder).features.matrix):
        assert_array_equal(matrix.toarray(), expected.features.matrix.toarray())


@pytest.mark.parametrize("argument", ["items", "filter_items"])
@pytest.mark.parametrize("spell", [dict, pd.Series])
def test_a_mapping_from_users_to_items_is_the_table_of_those_pairs(argument, spell):
    model, users = fit(EVENTS), [1001, 1000]
    pairs = model.recommend(users, 3)[["user", "item"]]
    mapping = spell(pairs.groupby("user")["item"].agg(set).to_dict())
    assert_frame_equal(*(model.recommend(users, **{argument: each}) for each in (mapping, pairs)))
    with pytest.raises(TypeError, match="a list of items; got 1000: 504"):
        model.recommend(users, **{argument: {1000: 504}})
    with pytest.raises(TypeError, match="one collection for all"):
        model.similar_items(500, filter_items=mapping)


def test_a_matrix_model_takes_such_a_mapping_too():
    model = small().fit(X := blocks(40, 32))
    ids, _ = model.recommend([3, 1], X[[3, 1]], 2, False, items={1: [5], 3: (7, 7)})
    assert ids.tolist() == [[7, -1], [5, -1]]
    ids, _ = model.recommend([3, 1], X[[3, 1]], 32, False, filter_items={1: range(1, 32)})
    assert (ids >= 0).sum(axis=1).tolist() == [32, 1]


@pytest.mark.parametrize("count", [1, 30])
@pytest.mark.parametrize(
    "cells", [DAYS, DAYS.dt.strftime("%d/%m/%Y"), DAYS.dt.strftime("%d %b %Y"), DAYS.dt.date]
)
def test_a_word_among_dates_is_a_missing_cell(cells, count):
    clean = column([None] * count + list(DAYS[count:]))
    assert_same_features(column(["TBA"] * count + list(cells[count:])), clean)


def test_cells_that_may_be_dates_in_either_order_are_text_and_say_so():
    with pytest.warns(UserWarning, match="'column' is read as text.* is ambiguous"):
        kinds = features(
            column(f"{1 + item % 9}.{1 + item % 7}.12" for item in ITEMS)
        ).encoder.kinds
    assert kinds["column"].name == "text"


def test_a_word_among_embeddings_is_a_missing_cell():
    assert_same_features(column(["n/a", *VECTORS[1:]]), column([None, *VECTORS[1:]]))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_embeddings_of_one_row_each_are_vectors(library):
    nested = VECTORS[:, None, :]
    for cells in (nested.tolist(), list(map(str, nested.tolist()))):
        assert_same_features(library({"item": ITEMS, "column": cells}), column(VECTORS))
    assert_same_features(column(nested), column(VECTORS))


def test_a_row_for_each_tag_is_a_list_of_tags():
    listed = column([f"kind {item % 4}", f"size {item % 3}", "sale"] for item in ITEMS)
    listed = listed.assign(price=ITEMS % 17 + 0.5, day=DAYS)
    rows = listed.explode("column").reset_index(drop=True)
    rows.loc[::3, "price"] = None
    assert_same_features(rows.sample(frac=1, random_state=0), listed)


@pytest.mark.parametrize("dtype", [bool, int, float, str])
def test_one_hot_columns_stay_sparse_and_tell_what_the_category_does(dtype):
    table = pd.get_dummies(pd.Series(ITEMS % 8)).astype(dtype).assign(item=ITEMS)
    assert features(table).features.matrix.nnz == 2 * len(ITEMS)
    model = EventRecommender(small()).fit(EVENTS, item_features=table)
    lists = EventRecommender.load(saved(model)).recommend(range(1000, 1120), 1, items=ITEMS[80:])
    assert (lists["user"] % 4 == lists["item"] % 4).mean() > 0.95


@pytest.mark.parametrize("dtype", [int, float, str])
@pytest.mark.parametrize("form", ["%Y%m", "%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_dates_in_digits_are_dates(form, dtype):
    digits = (EVENTS["time"] - pd.Timedelta(days=50)).dt.strftime(form)
    dated, events = EVENTS.assign(time=pd.to_datetime(digits, format=form)), EVENTS.copy()
    events["time"] = digits.astype(dtype)
    model, expected = (fit(log, time="time", half_life="9 days") for log in (events, dated))
    assert_same_factors(model, expected)
    assert model.last_time_ == expected.last_time_
    ((train, _),) = TimeSplit(cuts=[20110101]).split(events)
    assert_array_equal(train, np.flatnonzero(dated["time"] < START))


def test_numbers_that_only_look_like_dates_stay_numbers():
    model = fit(EVENTS.assign(time=20_240_000 + np.arange(len(EVENTS)) // 9), time="time")
    assert model.partial_fit(EVENTS[:1].assign(time=20_240_105, user=7)).last_time_ > 20_240_000


@pytest.mark.parametrize("form", ["%H:%M %d/%m/%Y", "%H:%M:%S %m.%d.%Y", "%I:%M %p, %d-%m-%Y"])
def test_the_hour_may_come_before_the_date(form):
    events = EVENTS.assign(time=EVENTS["time"] + pd.Timedelta(minutes=7))
    written = events.assign(time=events["time"].dt.strftime(form))
    assert_same_factors(fit(written, time="time"), fit(events, time="time"))


def test_a_year_of_two_digits_is_not_far_in_the_future():
    texts = ["25/03/68", "14 May 55", "26/04/05", "27/04/2068"]
    years = pd.to_datetime(read_dates(texts, True).seconds, unit="s").year
    assert years.tolist() == [1968, 1955, 2005, 2068]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/New_York"])
def test_a_cut_without_a_zone_is_in_the_columns(zone, library):
    events = pd.DataFrame({"time": pd.date_range("2011-03-10", periods=200, freq="h", tz=zone)})

    for cut in ("2011-03-13 04:00", pd.Timestamp("2011-03-12"), "2011-03-14 00:00+00:00"):
        moment = pd.Timestamp(cut) if "+" in str(cut) else pd.Timestamp(cut, tz=zone)
        ((train, _),) = TimeSplit(cuts=[cut]).split(library(events))
        assert_array_equal(train, np.flatnonzero(events["time"] < moment))


def test_duckdbs_uuids_and_intervals_are_as_in_pandas():
    events = EVENTS.assign(user=[str(UUID(int=user)) for user in EVENTS["user"]])
    events = duckdb.from_df(events).project("user::uuid as user, item")
    catalogue = duckdb.from_df(column(ITEMS % 4 * 20 + ITEMS % 7))
    catalogue = catalogue.project('item, to_months(("column" // 30)::int) + to_hours("column")')
    tables = (events, catalogue), (events.df(), catalogue.df())
    models = [EventRecommender(small()).fit(log, item_features=items) for log, items in tables]
    assert_same_factors(*models)
    lists = [nw.from_native(model.recommend(UUID(int=1000))).rows() for model in models]
    assert lists[0] == lists[1] and not lists[0][0][-1]
    assert models[0].score(events.project("user, 1087 - item as item")) > 0


@pytest.mark.parametrize("n_rows", [3, 500])
def test_predict_refuses_a_lazy_table_whose_order_is_not_fixed(n_rows):
    model, pairs = fit(EVENTS), pl.from_pandas(EVENTS[:n_rows])
    shuffled = pairs.lazy().select("user", pl.col("item").shuffle())
    with pytest.raises(ValueError, match="another order each time"):
        model.predict(shuffled)
    ordered = pairs.lazy().unique(["user", "item"]).sort("item", "user")
    assert_array_equal(model.predict(ordered), model.predict(ordered.collect()))


def test_lists_are_ordered_by_a_prediction_and_no_possible_score_is_ignored():
    lists = pd.DataFrame({"user": [1, 1, 2, 2], "item": list("abab"), "price": [5, 6, 5, 6]})
    events, scores = lists[1::2], [0.1, 0.9, 0.2, 0.8]
    assert list_metrics(lists, events, K=1)["recall"] == 0
    for name in ("prediction", "Score"):
        assert list_metrics(lists.assign(**{name: scores}), events, K=1)["recall"] == 1
    with pytest.raises(ValueError, match="but 'relevance' may be one"):
        list_metrics(lists.assign(relevance=scores), events)


@pytest.mark.parametrize(("n_items", "expected"), [(1, "de"), (2, "de"), (3, "bcde"), (9, "bcde")])
def test_leave_last_out_holds_out_whole_baskets(n_items, expected):
    events = pd.DataFrame({"user": [1] * 5 + [2] * 2, "item": list("abcdefg")})
    ((_, test),) = LeaveLastOut(n_items).split(events.assign(time=[1, 2, 2, 3, 3, 1, 1]))
    assert "".join(events["item"][test]) == expected


@pytest.mark.parametrize("name", ["quantity", "time", "user"])
def test_an_infinite_value_is_called_infinite(name):
    events = EVENTS.assign(time=1.0).astype(float)
    events.loc[:1, name] = np.inf
    with pytest.raises(ValueError, match=rf"2 row\(s\) have an infinite .* '{name}'"):
        fit(events, value="quantity", time="time")


def test_only_repeats_lists_own_items_although_nobody_ever_repeated():
    model = fit(events := walks(), time="time", repeats=True)
    lists = model.recommend(range(50), 60, only_repeats=True).groupby("user")["item"].agg(set)
    assert lists.equals(events.query("user < 50").groupby("user")["item"].agg(set))


def test_a_backtest_gives_every_model_the_whole_catalogue():
    model, catalogue = EventRecommender(small()), column(f"kind {item % 4}" for item in ITEMS)
    search = GridSearchCV(model, {"estimator__factors": [8]}, cv=PerUserKFold(2))
    models = {"bare": model, "search": search, "pipeline": make_pipeline(model)}
    cv = [(EVENTS["item"] < 572, EVENTS["item"] >= 572)]
    # Of the 16 items without events, the catalogue says which four suit each user.
    # A short list holds few of them, so this one is long enough for all that suit the user.
    shuffled = catalogue.assign(column=np.random.default_rng(0).permutation(catalogue["column"]))
    right, wrong = (
        backtest(models, EVENTS, cv, K=14, item_features=table).query(
            "users == 'all' and metric == 'recall'"
        )["value"]
        for table in (catalogue, shuffled)
    )

    assert right[:3].min() > 0.9 and wrong[:3].max() < 0.5 and right[3:].max() == 0
    with pytest.raises(ValueError, match="Pass item_features= to backtest too"):
        backtest({"fitted": model.fit(EVENTS, item_features=catalogue)}, EVENTS, cv)


@pytest.mark.parametrize("role", ["user", "item"])
@pytest.mark.parametrize("text", ["(not set)", "null", "nan", "NULL", "None", "<NA>", "undefined"])
def test_text_that_stands_for_a_missing_id_is_counted_unless_it_is_rare(role, text):
    events = EVENTS.assign(**{role: EVENTS[role].map("no. {}".format)})
    model = fit(events.replace(events[role][0], text))
    assert text in getattr(model, f"{role}_ids_")
    events.loc[:149, role] = text
    for method in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match=f"150 row.* missing {role}"):
            method(events)


def test_rows_with_the_value_0_are_counted():
    events = EVENTS.assign(quantity=np.arange(len(EVENTS)) >= 3)
    with pytest.warns(UserWarning, match=r"3 row.* is 0.* positive value"):
        model = fit(events, value="quantity")
    with pytest.warns(UserWarning, match=r"3 row.* is 0"):
        model.partial_fit(events[:9])


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize(
    "spell",
    [
        lambda seconds: pd.to_timedelta(seconds, "s"),
        lambda seconds: pd.to_timedelta(seconds, "s").astype(str),
        lambda seconds: seconds.map("{:,}".format),
        lambda seconds: seconds.map("{:_} €".format).replace({r"\.": ",", "_": "."}, regex=True),
    ],
)
def test_values_as_durations_and_with_marks(convert, spell):
    seconds = EVENTS["quantity"] ** 6 + 0.5
    model = fit(convert(EVENTS.assign(quantity=spell(seconds))), value="quantity")
    assert model._model.pairs.matrix.sum() == seconds.sum()


@pytest.mark.parametrize(("cell", "message"), [("1,250", "ambiguous"), ("many", "'many'")])
def test_a_value_that_cannot_be_read_is_named(cell, message):
    with pytest.raises(ValueError, match=f"'quantity'.*{message}"):
        fit(EVENTS.assign(quantity=[cell] + ["900"] * (len(EVENTS) - 1)), value="quantity")


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_list_of_items_in_each_row_points_to_explode(convert):
    sessions = convert(EVENTS.groupby("user", as_index=False)["item"].agg(list))
    for call in (fit, fit(EVENTS).recommend_for_history):
        with pytest.raises(TypeError, match=r"'item' holds lists.*explode"):
            call(sessions)


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-15 10:30:15 CET+0100",
        "2024-01-15 09:30:15 +0000 UTC",
        "2024-01-15 12:30:15 +0300 +03",
        "2024-01-15 04:30:15 EST-05:00",
        "2024-01-15T10:30:15+01:00[Europe/Paris]",
        "Mon Jan 15 2024 11:30:15 GMT+0200 (CEST)",
        "Mon Jan 15 2024 10:30:15 GMT+0100 (Central European Standard Time)",
        "Mon Jan 15 10:30:15 GMT+01:00 2024",
        "15 Jan 2024 3:00:15 PM IST+5:30",
    ],
)
def test_a_stated_offset_holds_whatever_its_zone_is_called(text):
    assert read_dates([text]).seconds[0] == pd.Timestamp("2024-01-15 09:30:15").timestamp()


def test_variants_with_their_own_prices_are_one_item_in_any_order():
    variants = pd.concat([column(10.0 * (ITEMS % 4) + size) for size in range(3)])
    assert_same_features(variants[::-1], variants)
    model = EventRecommender(small()).fit(EVENTS, item_features=variants)
    assert len(model.item_ids_) == len(ITEMS)
    assert model.similar_items(587, 5)["similar_item"].mod(4).eq(3).all()


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("wrap", [lambda cell: cell, lambda cell: [cell]])
def test_dicts_in_a_catalogue_are_words(convert, wrap):
    topics = np.array(["tea", "jam", "saw", "axe"])[ITEMS % 4].tolist()
    cells = (wrap({"topic": topic, "sale": topic == "tea"}) for topic in topics)
    clean = column(topic + "|sale" * (topic == "tea") for topic in topics)
    assert_same_features(convert(column(cells)), clean)


@pytest.mark.parametrize("kind", [int, str])
def test_codes_of_19_digits_are_kept_apart(kind):
    matrix = features(column(map(kind, 1234567890123456780 + ITEMS % 4))).features.matrix.toarray()
    assert len(np.unique(matrix, axis=0)) == 4 and (matrix[4:] == matrix[:-4]).all()


UUIDS = pa.array([UUID(int=item).bytes for item in EVENTS["item"]], pa.uuid())
VIEWS = pa.array(EVENTS["item"].astype(str).tolist(), pa.string_view())


@pytest.mark.parametrize(
    "events",
    [
        pl.from_pandas(EVENTS).with_columns(item=pl.Series(UUIDS.storage.to_pylist())),
        EVENTS.assign(item=UUIDS.storage.to_pylist()),
        EVENTS.assign(item=pd.arrays.ArrowExtensionArray(UUIDS)),
        EVENTS.assign(item=pd.arrays.ArrowExtensionArray(VIEWS)),
    ],
    ids=["polars bytes", "pandas bytes", "Arrow UUIDs", "string_view"],
)
def test_ids_as_bytes_and_in_arrows_types(events):
    model, clean = EventRecommender.load(saved(fit(events))), fit(EVENTS)
    assert_same_factors(model, clean)
    lists, expected = model.recommend(1001, recent=events[:4]), clean.recommend(1001)
    assert_array_equal(lists["score"], expected["score"])
    assert_array_equal(model.predict(events), clean.predict(EVENTS))
    assert len(model.recommend(1001, 99, items=events["item"][:4])) == 4
    first = lists["item"][0]
    assert first not in model.partial_fit(events[:9]).forget(items=first).item_ids_.tolist()
    assert len(backtest({}, events, 2)) > 0
