"""A polars scan, a DuckDB relation and a Dask frame, each on Parquet files."""

import dask.dataframe as dd
import duckdb
import narwhals as nw
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from polars.io.plugins import register_io_source

from sk_isrank import EventRecommender
from sk_isrank.metrics import list_metrics, make_ranking_scorer
from sk_isrank.model_selection import TimeSplit, backtest

from .logs import assert_same_factors, fit, fit_everything, shop, small

EVENTS = shop().astype({"item": str}).assign(note="unused")
OPTIONS = {"value": "quantity", "time": "time"}
ENGINES = {
    "polars": (pl.scan_parquet, pl.DataFrame),
    "duckdb": (duckdb.read_parquet, pa.Table),
    "dask": (dd.read_parquet, pd.DataFrame),
}


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture
def lazy(engine, tmp_path_factory):
    def lazy(table):
        folder = tmp_path_factory.mktemp("table")
        table.iloc[: len(table) // 2].to_parquet(folder / "0.parquet", index=False)
        table.iloc[len(table) // 2 :].to_parquet(folder / "1.parquet", index=False)
        return ENGINES[engine][0](str(folder / "*.parquet"))

    return lazy


def rows(table):
    return nw.from_native(table).rows()


def test_a_fit_and_an_update_equal_those_of_the_table(engine, lazy):
    old, new = EVENTS[EVENTS["user"] < 1100], EVENTS[EVENTS["user"] >= 1100]
    model = fit(lazy(old), **OPTIONS).partial_fit(lazy(new))
    expected = fit(old, **OPTIONS).partial_fit(new)
    assert_same_factors(model, expected)
    assert isinstance(model.recommend([1000]), ENGINES[engine][1])
    assert rows(model.recommend([1000, 1110])) == rows(expected.recommend([1000, 1110]))


def test_features(lazy):
    assert rows(fit_everything(lazy).recommend([3, 205])) == rows(
        fit_everything().recommend([3, 205])
    )


@pytest.mark.filterwarnings("error::polars.exceptions.PerformanceWarning")
def test_every_other_table_may_be_lazy(lazy):
    model, test, users = fit(EVENTS, **OPTIONS), shop(seed=1).astype({"item": str}), [1000, 1001]
    groups = pd.DataFrame({"item": model.item_ids_, "shelf": range(80)}).eval("shelf = shelf % 3")
    lists, pairs = model.recommend(model.user_ids_), test[["user", "item"]]
    assert_array_equal(model.predict(lazy(test)), model.predict(test))
    for measure in (
        lambda spell: model.score(spell(test)),
        lambda spell: make_ranking_scorer("recall")(model, spell(test.drop(columns="time"))),
        lambda spell: list_metrics(spell(lists), spell(test), seen=spell(EVENTS)),
        lambda spell: [row[-1] for row in rows(model.explain(spell(pairs[:4])))],
        lambda spell: rows(model.recommend_for_history(spell(test))),
        lambda spell: rows(model.recommend_for_history(spell(pairs))),
        lambda spell: rows(model.recommend(users, items=spell(test))),
        lambda spell: rows(model.recommend(users, filter_items=spell(test))),
        lambda spell: rows(model.recommend(users, item_groups=spell(groups), max_per_group=1)),
    ):
        assert measure(lazy) == measure(lambda table: table)


def test_a_scan_runs_once_and_on_the_columns_in_use():
    table, asked = pl.from_pandas(EVENTS), []

    def source(columns, *_):
        asked.append(columns)
        yield table.select(columns or table.columns)

    fit(register_io_source(source, schema=table.schema), time="time")
    assert [sorted(columns) for columns in asked] == [["item", "time", "user"]]


def test_a_column_that_is_not_in_use_is_never_computed():
    def poisoned(part):
        raise AssertionError("The unused column was computed.")

    frame = dd.from_pandas(EVENTS, npartitions=3)
    frame["note"] = frame["note"].map_partitions(poisoned, meta=("note", object))
    relation = duckdb.from_df(EVENTS).project("user, item, error(note) as note")
    for table in (frame, relation):
        assert_same_factors(fit(table), fit(EVENTS))


def test_mistakes_are_named(lazy):
    with pytest.raises(ValueError, match=r"time='day' is not a column.*'quantity', 'note'"):
        fit(lazy(EVENTS), time="day")
    with pytest.raises(ValueError, match=r"1 row.* missing item"):
        fit(lazy(EVENTS.assign(item=EVENTS["item"].where(EVENTS.index > 0))))
    with pytest.raises(ValueError, match="no rows"):
        fit(lazy(EVENTS[:0]))
    with pytest.raises(TypeError, match="Collect it first"):
        backtest({"ours": EventRecommender(small())}, lazy(EVENTS), TimeSplit())
