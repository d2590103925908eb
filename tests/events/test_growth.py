"""A model that starts small is fitted again as its log grows, and keeps all that it was given."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from sk_isrank import EventRecommender
from sk_isrank._estimators import event_fitting
from sk_isrank.metrics import list_metrics

from ..data import SAVED
from ..every_call import reloaded
from ..samplers.test_samplers import BySign
from .logs import CATALOGUE, PROFILES, fit, groceries, riddles, share_in_block, shop, small

pytestmark = pytest.mark.filterwarnings("error")


def in_updates(model, events, count):
    for rows in np.array_split(np.arange(len(events)), count):
        model = reloaded(model).partial_fit(events.iloc[rows])
    return model


@pytest.fixture
def refits(monkeypatch):
    """The number of pairs at each refit."""
    sizes, refit = [], event_fitting.refit_model

    def counted(model, inputs):
        sizes.append(inputs.pairs.matrix.nnz)
        return refit(model, inputs)

    monkeypatch.setattr(event_fitting, "refit_model", counted)
    return sizes


def test_a_shop_that_starts_with_twenty_rows_learns_repeats():
    events = groceries().sort_values("time")
    past, later = events.query("time < 11"), events.query("time >= 11")

    def ndcg(model):
        lists = model.recommend(range(200), filter_already_liked_items=False)
        return list_metrics(lists, later)["ndcg"]

    first = fit(past[:20], time="time")
    assert "only_repeats.taste" not in first.weights_
    assert ndcg(in_updates(first, past[20:], 30)) > 0.96 * ndcg(fit(past, time="time"))


def test_a_model_that_starts_with_a_few_users_gets_its_network():
    events, test = riddles(450), riddles(seed=1).eval("user = user + 1000")

    def ndcg(model):
        lists = model.recommend_for_history(test.query("time < 24"), 20)
        return np.mean(lists["item"] % 6 == test.query("time == 22")["item"].repeat(20).values % 6)

    first = EventRecommender(small(iterations=40), time="time").fit(events[:100])
    whole = EventRecommender(small(iterations=40), time="time").fit(events)
    assert "network" not in first.weights_ and ndcg(whole) > 0.6
    assert ndcg(in_updates(first, events[100:], 20)) > 0.96 * ndcg(whole)


def test_an_update_that_doubles_the_log_gives_the_model_of_a_fit():
    events = shop()
    is_first = ~events.duplicated("user") | ~events.duplicated("item")
    model = fit(events[is_first], time="time").partial_fit(events[~is_first])
    expected = fit(events, time="time")
    assert_frame_equal(model.recommend(model.user_ids_), expected.recommend(model.user_ids_))
    assert_frame_equal(model.summary(), expected.summary())


def test_fits_get_rarer_as_the_log_grows_and_replays_bring_none(refits):
    events = shop(400).sort_values("time")
    model = in_updates(fit(events[:50], time="time"), events[50:], 60)
    steps = np.diff(refits)
    assert 5 < len(refits) < 15 and steps[-1] > 3 * steps[0] and refits[-1] > len(events) / 1.8
    count = len(refits)
    with pytest.warns(UserWarning, match="already has"):
        in_updates(model, events, 20)
    assert len(refits) == count


def test_features_and_profiles_outlast_a_refit(refits):
    events = groceries().sort_values("time").query("item >= 100")
    tables = {"item_features": CATALOGUE, "user_features": PROFILES[:205]}
    model = EventRecommender(small(), time="time").fit(events[:2000], **tables)
    ids = model.user_ids_, model.item_ids_
    model = reloaded(model.partial_fit(events[2000:], user_features=PROFILES[205:208]))
    model.partial_fit(user_features=PROFILES[208:])
    assert len(refits) == 1
    assert (model.user_ids_[:205] == ids[0]).all() and (model.item_ids_ == ids[1]).all()
    assert share_in_block(model.recommend(range(200, 210))) > 0.9
    assert share_in_block(model.recommend(range(200), 2, items=range(260, 268))) > 0.9


def test_a_refit_keeps_forgotten_ids_out_and_uses_a_saved_sampler(refits):
    events = shop().drop(columns="time").sample(frac=1, random_state=0)
    model = EventRecommender(small(sampler=BySign())).fit(events[:300])
    model = reloaded(model).forget(items=events["item"].iloc[0])
    with pytest.warns(UserWarning, match="forgotten"):
        model.partial_fit(events[300:])
    assert len(refits) == 1 and events["item"].iloc[0] not in reloaded(model).item_ids_
    assert share_in_block(model.recommend(model.user_ids_, 3)) > 0.9


def test_a_refit_that_fails_leaves_the_old_model(monkeypatch):
    events = shop()
    model = fit(events[:300], time="time")
    before = model._model
    monkeypatch.setattr(event_fitting, "refit_model", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.partial_fit(events[300:])
    assert model._model is before


def test_a_model_of_format_3_is_soon_fitted_again(refits):
    model = EventRecommender.load(SAVED / "format-3" / "defaults.npz")
    for user in range(700, 703):
        rows = {"user": user, "item": model.item_ids_[:20], "time": model.last_time_}
        model.partial_fit(pd.DataFrame(rows))
    assert len(refits) == 1
