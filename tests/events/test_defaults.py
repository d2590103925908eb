"""A default fit uses what the log supports, says what it found, and loses to no baseline."""

import copy
import pickle
import warnings

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from sk_isrank import EventRecommender
from sk_isrank.bpr import BayesianPersonalizedRanking
from sk_isrank.metrics import list_metrics
from sk_isrank.model_selection import TimeSplit, backtest
from sk_isrank.plotting import plot_summary

from ..data import couples
from ..every_call import reloaded
from .logs import fit, fit_plain, groceries, habits, news, shop, small, walks

pytestmark = pytest.mark.filterwarnings("error")

GROCERIES, WALKS = groceries(), walks(600)
PAST, NEXT = GROCERIES.query("time < 11"), GROCERIES.query("time >= 11")


def kept(model):
    return {term.name for term in model._model.model.terms}


def rows(model):
    return model.summary().set_index(["list", "term"])


@pytest.fixture(scope="module")
def grocer():
    return fit(PAST, time="time")


def test_the_matrix_models_stay_factors_alone():
    X, drop_in = couples(), BayesianPersonalizedRanking(4, iterations=2)
    drop_in.fit(X, show_progress=False)
    assert (bare := small().fit(X))._model.terms == drop_in._model.terms == ()
    assert (bare.item_factors_ == small(n_neighbors=0).fit(X).item_factors_).all()


def test_neighbours_are_found_without_being_asked_for():
    events = pd.DataFrame(dict(zip(("user", "item"), couples().nonzero(), strict=True)))
    model = fit(events)
    assert kept(model) == {"neighbors"} and rows(model)["gain"]["new", "neighbours"] > 0.05
    assert model._model.model.terms[0].n_neighbors == 100 and kept(fit_plain(events)) == set()


def test_order_is_found_without_being_asked_for():
    model = fit(WALKS, time="time")
    assert model.recommend_for_history([7, 8, 9], N=1)["item"][0] == 10
    assert "order" in kept(model)
    assert rows(model)["ndcg"]["new", "whole model"] > 0.9


def test_repeats_are_learned_but_the_default_list_holds_only_new_items(grocer):
    asked = fit(PAST, time="time", repeats=True)
    for model in (grocer, reloaded(grocer), pickle.loads(pickle.dumps(grocer))):
        assert model.recommend(range(200)).merge(PAST).empty
        for options in ({"only_repeats": True}, {"filter_already_liked_items": False}):
            lists = model.recommend(range(200), **options)
            assert_frame_equal(lists, asked.recommend(range(200), **options))
            assert list_metrics(lists, NEXT)["ndcg"] > 0.55
    assert grocer.score(NEXT) < 0.5 < asked.score(NEXT)
    updated = copy.copy(grocer).partial_fit(NEXT).forget(0)
    assert updated.recommend(range(1, 200)).merge(GROCERIES).empty


def test_a_backtest_of_the_default_model_counts_only_new_items(grocer):
    tables = [backtest({"ours": grocer}, GROCERIES, 1, repeats=each) for each in (None, False)]
    assert_frame_equal(*tables)


@pytest.mark.parametrize("change", [{"repeats": True}, {"repeats": False}, {"sequential": True}])
def test_an_update_cannot_change_a_switch(grocer, change):
    with pytest.raises(ValueError, match="Call fit to change it"):
        copy.copy(grocer).set_params(**change).partial_fit(NEXT)


@pytest.mark.parametrize("seed", range(3))
def test_terms_that_gain_nothing_are_not_kept_and_no_history_is_read_for_them(seed):
    """Four blocks of taste, in a random order and without repeats."""
    events = shop(400, 200, seed)
    model = fit(events, time="time")
    assert kept(model) == {"trend"} and set(model.weights_) == {"taste", "trend", "count"}
    assert not model._model.model.needs_histories
    found = rows(model).loc["new"].loc[["neighbours", "order", "network"]]
    assert (
        not found[["weight", "gain"]].any(axis=None)
        and found["note"].str.contains("not kept").all()
    )
    assert kept(reloaded(model).partial_fit(events[:5].assign(user=1)).forget(1000)) == {"trend"}
    with pytest.raises(ValueError, match="takes an item twice"):
        model.recommend(1000, only_repeats=True)


def test_a_term_that_was_asked_for_stays():
    model = EventRecommender(small(n_neighbors=5), time="time", sequential=True, repeats=True)
    assert kept(model.fit(shop(400, 200))) == {
        "neighbors",
        "trend",
        "order",
        "companions",
        "repeats",
    }
    weighted = EventRecommender(small(neighbor_weight=0.3), time="time").fit(shop(400, 200))
    assert weighted.weights_["neighbours"] == 0.3


def test_a_log_that_is_too_small_to_judge_on_keeps_every_term():
    model = fit(groceries(8), time="time")
    assert kept(model) == {"neighbors", "trend", "order", "companions", "repeats"}
    assert model.summary()[["gain", "ndcg"]].isna().all(axis=None)
    with pytest.raises(ValueError, match="measured nothing"):
        plot_summary(model)


def test_the_summary_has_weights_gains_baselines_and_the_share_of_repeats(grocer):
    table, share = rows(grocer), PAST.duplicated(["user", "item"]).mean()
    assert table["weight"]["new", "taste"] == 1
    assert table["weight"]["any", "repeats"] == round(
        grocer._model.model.weights["anything"]["repeat_frequency"], 3
    )
    assert table["gain"]["any", "repeats"] > 0.3 > table["gain"]["new", "taste"] > 0.01
    ndcgs = table["ndcg"]["any"]
    assert ndcgs["whole model"] > ndcgs["own history"] > ndcgs["recently popular"] > 0
    assert table["note"]["any", "repeats"] == f"{share:.0%}; repeats=True lists them"
    assert max(map(len, grocer.summary().to_string().splitlines())) <= 80
    timeless = rows(fit(PAST[["user", "item"]]))
    assert timeless["note"]["new", "repeats"] == f"{share:.0%}; time= can learn them"


def test_the_summary_does_not_round_a_few_repeats_to_none():
    events = PAST.drop_duplicates(["user", "item"])
    assert len(events := pd.concat([events, events[:1].assign(time=3)])) > 1000
    assert "<1%; repeats=True lists them" in set(fit(events, time="time").summary()["note"])


def test_the_summarys_figures_are_near_those_of_the_next_events(grocer):
    lists = grocer.recommend(range(200), filter_already_liked_items=False)
    found = rows(grocer)["ndcg"]["any", "whole model"]
    assert found == pytest.approx(list_metrics(lists, NEXT)["ndcg"], rel=0.1)


def test_the_summary_is_stored_and_comes_in_the_users_kind_of_table(grocer):
    assert_frame_equal(reloaded(grocer).summary(), grocer.summary())
    for convert in (pl.from_pandas, pa.Table.from_pandas):
        table = fit(events := convert(PAST), time="time").summary()
        assert type(table) is type(events) and len(plot_summary(table).axes) == 2


def test_the_plot_has_a_bar_for_every_figure(grocer):
    table, figure = grocer.summary(), plot_summary(grocer)
    widths = [bar.get_width() for axes in figure.axes for bar in axes.patches]
    assert sorted(widths) == sorted(table[["gain", "ndcg"]].stack().dropna())


SHOP = shop(20, 20)
DATES = {
    "datetimes": SHOP["time"],
    "dates": SHOP["time"].dt.date,
    "text": SHOP["time"].dt.strftime("%d/%m/%Y %H:%M"),
    "seconds": (SHOP["time"] - pd.Timestamp(0)).dt.total_seconds(),
}


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("form", DATES)
def test_a_fit_warns_once_of_unused_dates(form, convert):
    events = convert(SHOP.assign(time=DATES[form], shipped=SHOP["time"]))
    with pytest.warns(UserWarning, match="Pass time='time'") as caught:
        fit(events).partial_fit(events)
    assert len(caught) == 1 and caught[0].filename.endswith("logs.py")
    fit(events, time="shipped")


def test_a_lazy_table_warns_too_and_other_columns_do_not():
    for lazy in (pl.from_pandas(SHOP).lazy(), duckdb.from_df(SHOP)):
        with pytest.warns(UserWarning, match="holds dates"):
            fit(lazy)
    others = {"time": 90.5, "order": 20_240_104, "code": "20240104", "size": "3.5", "month": "May"}
    with warnings.catch_warnings(action="error"):
        fit(SHOP.assign(**others, tags=[["a"]] * len(SHOP), nothing=None))


def test_a_verbose_fit_names_every_stage_and_a_quiet_one_nothing(capsys):
    fit(WALKS, time="time")
    assert capsys.readouterr().err == ""
    EventRecommender(small(verbose=True), time="time").fit(WALKS)
    shown = capsys.readouterr().err
    stages = "Reading", "epoch", "a trial", "Trying the order", "weights", "Learning the order"
    assert (np.diff([shown.index(stage) for stage in stages]) > 0).all()
    assert shown.count("...") == shown.count(" s\n")


@pytest.mark.parametrize(
    ("make", "scale", "baseline"),
    [
        (news, 0.01, "recently popular"),
        (news, 0.1, "recently popular"),
        (habits, 0.02, "own history"),
        (habits, 9, "own history"),
    ],
)
def test_the_model_keeps_up_with_a_baseline_that_is_the_whole_truth(make, scale, baseline):
    models, cv = (
        {"ours": EventRecommender(small(), time="time")},
        TimeSplit(cuts=[0.97, 0.98, 0.99]),
    )
    table = backtest(models, make(scale, 0), cv, repeats=make is habits)
    means = table.query("users == 'known' and metric == 'ndcg'").groupby("model")["value"].mean()
    assert means["ours"] > (0.99 if scale < 1 else 0.97) * means[baseline]


def test_no_kind_of_unused_column_stops_a_fit():
    size = len(SHOP)
    odd = {
        "interval": pd.interval_range(0, size),
        "sparse": pd.arrays.SparseArray(np.zeros(size)),
        "mixed": [1, "a", None, {}, b"x"] * (size // 5) + [2.5] * (size % 5),
        "wait_time": pd.to_timedelta(np.arange(size), "D"),
        "day": np.ones(size) * 1j,
        "date": pd.array([None] * size, "Int64"),
        "text": "9" * 400 + " " + "9" * 400,
        "kind": pd.Categorical(["a"] * size),
        7: True,
    }
    fit(pd.concat([SHOP[["user", "item"]], pd.DataFrame(odd)], axis=1))
    nested = {"tags": [[{"a": 1}]] * size, "nothing": [None] * size, "raw": [b"x"] * size}
    table = pa.table({"user": SHOP["user"], "item": SHOP["item"], **nested})
    fit(table), fit(pl.from_arrow(table))
