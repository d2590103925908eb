"""Backtests, their baselines and their plot."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats
from sklearn.model_selection import GridSearchCV

from sk_isrank import EventRecommender, ISRank
from sk_isrank.metrics import list_metrics
from sk_isrank.model_selection import PerUserKFold, TimeSplit, backtest
from sk_isrank.plotting import plot_backtest

from ..events.logs import fashions, fit, habits, news, small

EVENTS = fashions().query("user >= 30 or time >= 80")
CV = TimeSplit(cuts=[80, 90])
BASELINES = ["popular", "recently popular", "own history", "item kNN", "successors"]


def ours(**params):
    return EventRecommender(small(), **{"time": "time", **params})


def cell(table, model, users="known", metric="ndcg", split=0):
    return table.set_index(["model", "users", "metric", "split"]).loc[model, users, metric, split]


@pytest.fixture(scope="module")
def table():
    return backtest({"ours": ours()}, EVENTS, CV, K=5)


def test_a_row_is_what_the_glue_would_give(table):
    train, test = EVENTS.query("time < 80"), EVENTS.query("80 <= time < 90")
    lists = fit(train, time="time").recommend(test["user"].unique(), 5)
    each = list_metrics(lists, test, 5, seen=train, by_user=True)
    for users, rows in {"known": "user >= 30", "new": "user < 30", "all": "user >= 0"}.items():
        values, row = each.query(rows)["recall"], cell(table, "ours", users, "recall")
        interval = stats.ttest_1samp(values, 0).confidence_interval()
        assert row.tolist() == pytest.approx([values.mean(), *interval, len(values)])
    assert table["model"].unique().tolist() == ["ours", *BASELINES]
    assert cell(table, "recently popular")["low"] > cell(table, "popular")["high"]


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_any_table_and_any_number_of_jobs_give_the_same_result(table, convert):
    model, events = ours(), convert(EVENTS.astype({"user": str}))
    result = backtest({"ours": model}, events, CV, K=5, n_jobs=1 + (convert is pl.from_pandas))
    assert type(result) is type(events) and not model.__sklearn_is_fitted__()
    pd.testing.assert_frame_equal(result.to_pandas(), table)


@pytest.mark.parametrize(
    ("repeats", "expected"),
    [(True, ["old", "new", "fresh"]), (False, ["old", "new", "new"])],
)
def test_the_first_choice_of_each_baseline(repeats, expected):
    rows = [(user, "old", user) for user in range(1, 9)]
    rows += [(user, "new", 100 + user) for user in range(1, 5)]
    rows += [(0, "stale", 1), (0, "stale", 2), (0, "fresh", 99)]
    for baseline, item in zip(BASELINES[:3], expected, strict=True):
        events = pd.DataFrame([*rows, (0, item, 105)], columns=["user", "item", "time"])
        table = backtest({}, events, TimeSplit(cuts=[105]), K=1, repeats=repeats)
        assert cell(table, baseline).tolist() == [1, 0, 1, 1]


def test_own_history_is_filled_up_with_other_items():
    rows = [(0, "a", 1), (1, "a", 1), (1, "b", 1), (0, "a", 2), (0, "b", 2), (0, "c", 2)]
    events = pd.DataFrame(rows, columns=["user", "item", "time"])
    table = backtest({}, events, TimeSplit(cuts=[2]), repeats=True)
    assert cell(table, "own history", metric="recall")["value"] == pytest.approx(2 / 3)


def test_a_value_of_zero_is_no_event(table):
    events = pd.concat([EVENTS.assign(n=1), EVENTS.assign(n=0, item=3)]).drop_duplicates()
    masks = [(events["time"] < 80, events["time"].between(80, 90, "left"))]
    result = backtest({"ours": ours(value="n")}, events, masks, K=5)
    assert cell(result, "popular").tolist() == cell(table, "popular").tolist()


class AlwaysEighty:
    def fit(self, events):
        self.columns = list(events.columns[:2])

    def recommend(self, users, N):
        return pd.DataFrame([(user, 80) for user in users], columns=self.columns)


@pytest.mark.filterwarnings("ignore:.*never saw")
def test_searches_and_other_systems_take_part_under_the_models_columns():
    events = EVENTS.set_axis(["who", "what", "when"], axis=1)
    model = ours(user="who", item="what", time="when")
    search = GridSearchCV(model, {"trend_strength": [0, 1]}, cv=TimeSplit(1, time="when"))
    table = backtest({"search": search, "eighty": AlwaysEighty()}, events, 1)
    assert cell(table, "search")["value"] > cell(table, "eighty")["value"] > 0


def test_without_times_nothing_is_recently_popular():
    tables = [backtest({"ours": ours(time=None)}, EVENTS, cv) for cv in (2, PerUserKFold(2))]
    pd.testing.assert_frame_equal(*tables)
    assert set(tables[0]["model"]) == {"ours", "popular", "own history", "item kNN"}


@pytest.mark.parametrize(
    ("models", "error", "message"),
    [
        ([ours()], TypeError, "dict from names"),
        ({"matrix": ISRank()}, TypeError, "Wrap an ISRank"),
        ({"a": ours(), "b": ours(user="who")}, ValueError, "different user columns"),
        ({"a": ours(time="day")}, ValueError, r"'day'\) and TimeSplit\(time='time'\). Give"),
    ],
)
def test_wrong_models_are_named(models, error, message):
    with pytest.raises(error, match=message):
        backtest(models, EVENTS, CV)


def test_the_plot_shows_the_table_and_names_stay_text(table):
    name = r"_$\oops$"
    figure = plot_backtest(table.replace("ours", name), "recall")
    figure.canvas.draw()
    assert [axes.get_title() for axes in figure.axes] == ["Known users", "New users"]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [name, *BASELINES]
    line, _, (bars,) = figure.axes[0].containers[0]
    rows = table.query("model == 'ours' and users == 'known' and metric == 'recall'")
    assert line.get_ydata().tolist() == rows["value"].tolist()
    assert np.array(bars.get_segments())[:, :, 1] == pytest.approx(rows[["low", "high"]].to_numpy())
    with pytest.raises(ValueError, match=r"metric must be one of .*ndcg"):
        plot_backtest(table, "auc")


@pytest.mark.parametrize(
    ("make", "baseline", "poor"), [(news, "recently popular", 9), (habits, "own history", 9)]
)
def test_a_baseline_has_about_its_best_half_life(make, baseline, poor):
    events = make(0.003, 0)
    past, later = events.query("time < 0.99"), events.query("time >= 0.99")
    later = later[later["user"].isin(past["user"])]

    def ndcg(half_life):
        scored = past.assign(score=np.exp2((past["time"] - 1) / half_life))
        lists = scored.groupby(["user", "item"], as_index=False)["score"].sum()
        if make is news:
            best = lists.groupby("item")["score"].sum().nlargest(10).reset_index()
            lists = best.merge(later["user"].drop_duplicates(), how="cross")
        return list_metrics(lists, later, 3)["ndcg"]

    table = backtest({}, events, TimeSplit(cuts=[0.99]), K=3, repeats=True)
    assert cell(table, baseline)["value"] > 0.95 * ndcg(0.002) > 1.1 * ndcg(poor)
