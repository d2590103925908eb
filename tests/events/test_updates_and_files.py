import copy
import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from sk_isrank import EventRecommender

from ..data import SAVED
from ..files.test_files import rewritten, saved
from ..samplers.test_samplers import BySign
from .logs import assert_same_factors, fashions, fit, share_in_block, shop, small

EVENTS = shop(160, 96)
OLD = EVENTS.query("user < 1120 and item < 580")
NEW = EVENTS.drop(OLD.index).query("user >= 1060")


def test_an_update_adds_users_items_and_histories():
    model = fit(OLD)
    before = model.estimator_.user_factors_
    table = model.partial_fit(NEW).recommend(EVENTS["user"].unique(), N=8)
    assert not table["fallback"].any() and share_in_block(table.query("rank <= 3")) > 0.98
    assert table.merge(pd.concat([OLD, NEW])).empty and (table["item"] >= 580).any()
    assert_array_equal(model.estimator_.user_factors_[:60], before[:60])


def test_an_update_moves_the_trend():
    events = fashions()
    model = fit(events[events["time"] < 60], time="time", half_life=5)
    assert model.recommend(-1, N=5)["item"].max() < 70
    assert model.partial_fit(events[events["time"] >= 60]).recommend(-1, N=5)["item"].min() > 80


def test_an_update_takes_a_trend_that_was_set_since():
    events = fashions()
    model = fit(events.query("time < 60"), time="time")
    given = model.set_params(half_life=5, trend_strength=0.25).partial_fit(
        events.query("time >= 60")
    )
    assert (given.half_life_, given.trend_strength_) == (5, 0.25)


def test_a_failed_or_empty_update_changes_nothing():
    model = fit(OLD, time="time")
    before = copy.deepcopy(model)
    model.partial_fit(NEW[:0])
    with pytest.raises(ValueError, match="new times are numbers"):
        model.partial_fit(NEW.assign(time=5))
    with pytest.raises(TypeError, match="wrong type"):
        model.partial_fit(NEW.astype({"item": str}))
    model.estimator_.learning_rate = 1e5
    with pytest.raises(ValueError, match="learning_rate"):
        model.partial_fit(NEW)
    assert_same_factors(model, before)
    pd.testing.assert_frame_equal(model.recommend([1100, 1150]), before.recommend([1100, 1150]))


def awkward_text(table):
    return table.assign(
        user="ü\n'" + table["user"].astype(str) + "\0", item=table["item"].astype(str)
    )


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, awkward_text])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"time": "time", "value": "quantity"},
        {"time": "time", "half_life": datetime.timedelta(9)},
        {"time": "time", "half_life": np.timedelta64(9, "D")},
    ],
)
def test_a_loaded_model_serves_and_updates_alike(convert, params):
    model = fit(convert(OLD), **params)
    for loaded in (EventRecommender.load(saved(model)), pickle.loads(pickle.dumps(model))):
        assert repr(loaded) == repr(model) and loaded.half_life_ == model.half_life_
        assert loaded.recommend(model.user_ids_).equals(model.recommend(model.user_ids_))
        updated = copy.deepcopy(model).partial_fit(convert(NEW))
        assert_same_factors(loaded.partial_fit(convert(NEW)), updated)


def test_an_unfitted_model_and_an_own_sampler():
    assert EventRecommender.load(saved(EventRecommender(user="who"))).user == "who"
    model = EventRecommender(small(sampler=BySign())).fit(OLD)
    loaded = EventRecommender.load(saved(model))
    assert loaded.recommend_for_history([500]).equals(model.recommend_for_history([500]))


def test_ids_that_do_not_match_the_factors_are_refused():
    file = rewritten(fit(OLD), lambda arrays, _: arrays.update(item_ids=np.arange(500)))
    with pytest.raises(ValueError, match="damaged"):
        EventRecommender.load(file)


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_an_early_format_opens(version):
    """Each file holds a model of ``shop(40, 32)``, with the item ids as text."""
    model = EventRecommender.load(SAVED / f"EventRecommender-{version}.npz")
    events = shop(40, 32).astype({"item": str})
    assert (model.value, model.half_life_) == ("quantity", datetime.timedelta(days=30))
    table = model.recommend(model.user_ids_, N=1)
    assert table.merge(events).empty and share_in_block(table.astype({"item": int})) > 0.9
    assert not model.partial_fit(events.assign(user=7)[:3]).recommend(7)["fallback"].any()
