"""``forget``: what must be gone, and what must stay as it was."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.pipeline import make_pipeline

from sk_isrank import EventRecommender
from sk_isrank._terms.profiles import Profiles
from sk_isrank.samplers import PopularitySampler

from ..data import SAVED
from ..files.test_files import saved
from .logs import CATALOGUE, fit, fit_everything, groceries, share_in_block, shop, small

pytestmark = pytest.mark.filterwarnings("error")

# The last three have one profile, and no events.
EVENTS, GONE = groceries(), [3, 199, 201, 205, 209]
OTHERS = [user for user in [*range(210), 999] if user not in GONE]
MODELS = {
    "plain": lambda: fit(EVENTS),
    "trend": lambda: EventRecommender(small(n_neighbors=9), time="time").fit(EVENTS),
    "everything": fit_everything,
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param]()


def known(model, users):
    return [user for user in users if user in model.user_ids_]


def copies(model):
    return model, EventRecommender.load(saved(model)), pickle.loads(pickle.dumps(model))


def test_other_users_lists_stay_as_they_were(model):
    calls = [
        lambda model: model.recommend(OTHERS, 30),
        lambda model: model.recommend(OTHERS, filter_already_liked_items=True),
        lambda model: model.recommend_for_history([1, 104, 108]),
        lambda model: model.similar_items([1, 104]),
        lambda model: model.explain(EVENTS[:20]),
    ]
    for after in copies(
        copy.copy(model).forget(known(model, GONE[:1])).forget(known(model, GONE[1:]))
    ):
        for call in calls:
            assert_frame_equal(call(after), call(model), check_exact=True)
        assert after.recommend(GONE)["fallback"].all()
        assert not after.similar_users(0, 999)["similar_user"].isin(GONE).any()


def test_no_id_time_vector_or_profile_is_left_in_a_file_or_a_pickle():
    def spell(table):
        if "user" not in table:
            return table
        ids = pl.Enum([f"customer {user:03}" for user in range(210)])
        return pl.from_pandas(table.assign(user=ids.categories[table["user"].tolist()])).cast(
            {"user": ids}
        )

    def contents(model):
        with np.load(saved(model)) as arrays:
            return b"".join(array.tobytes() for array in arrays.values()), pickle.dumps(model)

    model = fit_everything(spell)
    model.recommend(ids := [f"customer {user:03}" for user in GONE])
    traces = [id_.encode() for id_ in ids] + [
        model._model.model.find(Profiles).leanings[5].tobytes()
    ]
    traces += [model.estimator_.user_factors_[user].tobytes() for user in GONE[:2]]
    traces += [time.tobytes() for time in EVENTS["time"][EVENTS["user"].isin(GONE)].unique()]
    assert all(trace in content for content in contents(model) for trace in traces)
    model.forget(users=ids)
    assert [trace for content in contents(model) for trace in traces if trace in content] == []


def test_the_horizon_is_not_a_forgotten_events_time():
    latest = EVENTS[:1].assign(time=EVENTS["time"].max() + 0.125)
    model = fit(pd.concat([EVENTS, latest]), time="time", repeats=True)
    assert model._model.pairs.horizon == latest["time"].item()
    assert model.forget(latest["user"])._model.pairs.horizon <= EVENTS["time"].max()


def test_a_forgotten_item_leaves_every_list_and_similarity(model):
    gone = [item for item in (0, 1, 104, 265) if item in model.item_ids_]
    untouched = sorted(set(range(200)) - set(EVENTS["user"][EVENTS["item"].isin(gone)]))
    for after in copies(copy.copy(model).forget(items=gone)):
        assert not after.recommend(OTHERS, 999)["item"].isin(gone).any()
        assert not after.recommend_for_history(gone, 999)["item"].isin(gone).any()
        assert not after.explain(EVENTS[:300], 99)["because"].isin(gone).any()
        assert np.isnan(after.predict(pd.DataFrame({"user": 0, "item": gone}))).all()
        expected = model.similar_items(after.item_ids_, filter_items=gone)
        assert_frame_equal(after.similar_items(model.item_ids_), expected)
        pairs = model.recommend(untouched, filter_items=gone)
        assert_allclose(after.predict(pairs), pairs["score"], atol=1e-4)


def test_updates_go_on_and_an_id_may_come_back(model):
    own = EVENTS["item"][EVENTS["user"] == 0].unique()
    for after in copies(copy.copy(model).forget(3, own)):
        assert len(after.explain(after.recommend(0))) > 0  # No event of theirs is left.
        after.partial_fit(EVENTS.query("user in (0, 3)").assign(time=12.0))
        assert after.user_ids_[-1] == 3 and set(own) <= set(after.item_ids_)
        lists = after.recommend(
            range(200), 3, filter_already_liked_items=True, items=range(100, 260)
        )
        assert share_in_block(lists) > 0.9 and not lists["fallback"].any()
        if after.sequential:
            after.partial_fit(item_features=CATALOGUE[-1:].assign(item=900))
            assert len(EventRecommender.load(saved(after)).recommend(1, items=[900])) == 1


class OwnSampler(PopularitySampler):
    """A file holds only its last proposal."""


@pytest.mark.parametrize("sampler", ["uniform", "learned_cluster", OwnSampler()])
def test_every_sampler_trains_on_without_an_item(sampler):
    events = shop()
    model = EventRecommender(small(sampler=sampler)).fit(events)
    for before in copies(model):
        for after in copies(before.forget(items=[500, 501])):
            after.partial_fit(events.query("item > 501")[:50])
            assert share_in_block(after.recommend(range(1000, 1120), 3)) > 0.9


def test_a_saved_file_that_has_forgotten_opens():
    model = EventRecommender.load(SAVED / "EventRecommender-2-forgotten.npz")
    assert 1000 not in model.user_ids_
    assert share_in_block(model.recommend(range(1001, 1040), 1)) > 0.8
    counts = shop(40, 32)["item"].value_counts() + 0.5
    popular = model.recommend(1000, 32)
    assert_allclose(popular["score"], np.log(counts / counts.sum())[popular["item"]], rtol=1e-5)


def test_mistakes_are_named_and_lose_nothing():
    model = fit(events := shop())
    with pytest.warns(UserWarning, match="^1 of the users to forget [^7]*$"):
        model.forget([7, 1000])
    for arguments, message in [
        ({}, "needs users or items"),
        ({"users": 1001, "items": "500"}, "wrong type"),
        ({"items": model.item_ids_}, "every event"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            model.forget(**arguments)
    assert (len(model.user_ids_), len(model.item_ids_)) == (119, 80)
    with pytest.raises(ValueError, match="bare ISRank"):
        EventRecommender(make_pipeline(small())).fit(events).forget(1000)
