"""``forget``: what must be gone, and what must stay as it was."""

import copy
import pickle
import re
from itertools import filterfalse

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from sk_isrank import EventRecommender
from sk_isrank._terms.features import as_strengths, find_cosines, unit_rows
from sk_isrank._terms.look_alikes import LookAlikes
from sk_isrank._terms.profiles import Profiles
from sk_isrank.samplers import PopularitySampler

from ..data import SAVED
from ..files.test_files import saved
from .logs import CATALOGUE, PROFILES, fit, fit_everything, groceries, share_in_block, shop, small

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*holds dates")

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


def test_other_users_lists_hardly_move(model):
    lists = model.recommend(OTHERS)
    after = copy.copy(model).forget(known(model, GONE[:1])).forget(known(model, GONE[1:]))
    for other in copies(after):
        assert len(other.recommend(OTHERS).merge(lists, on=["user", "item"])) > 0.9 * len(lists)
        assert other.recommend(GONE)["fallback"].all()
        assert not other.similar_users(0, 999)["similar_user"].isin(GONE).any()


def arrays_of(model):
    with np.load(saved(model)) as arrays:
        return dict(arrays)


# All that is learned by training, from the factors, or from profiles. The manual lists it.
LEARNED = re.compile(
    r"header|user_factors|item_factors|item_squares|history|proposal|erased|network|"
    r"profiles|look_alikes\.(group_weights|scales|coefficients|links|prior_counts)|user_encoder"
)


@pytest.mark.parametrize("listed", [[], [50]], ids=["unlisted", "listed"])
def test_the_file_is_that_of_a_log_that_never_had_the_user_but_for_what_was_learned(listed):
    """Any other difference between an array and what the stored events give would be a leak."""

    def fit_on(events):
        catalogue = pd.concat([CATALOGUE, pd.DataFrame({"item": listed, "kind": "no. 1"})])
        model = EventRecommender(small(n_neighbors=20), time="time", sequential=True, repeats=True)
        return model.fit(events, item_features=catalogue.astype({"item": int}))

    alone = EVENTS.query("user == 3")[:2].assign(item=50)
    model, never = fit_on(pd.concat([EVENTS, alone])).forget(3), fit_on(EVENTS.query("user != 3"))
    found, expected = arrays_of(model), arrays_of(never)
    assert found.keys() - expected.keys() == {n for n in found if n.startswith("erased.")}
    for arrays in (found, expected):
        arrays["events.times"].sort()  # A pair's times are in no order.
    for name in filterfalse(LEARNED.match, found):
        assert_array_equal(found[name], expected[name], err_msg=name)
    inner, counts = model._model.model, found["item_counts"]
    assert_allclose(found["proposal.item_weights"] ** 2, np.maximum(counts, 1))
    assert not found["item_squares"][counts == 0].any()
    assert np.ptp(found["look_alikes.prior_counts"][counts == 0]) == 0
    term = inner.find(LookAlikes)
    rows, described = unit_rows(term.matrix, term.scales), np.arange(len(counts))
    assert (term.links.matrix != as_strengths(find_cosines(rows, counts, described, 1))).nnz == 0
    assert model.estimator_.regularization_ == never.estimator_.regularization_


def test_the_clusters_centres_hold_no_old_count():
    model = fit(EVENTS).forget(3)
    proposal, vectors = model.estimator_.sampler_.proposal_, model.item_factors_[:, :-1]
    weights = np.sqrt(EVENTS.query("user != 3").groupby("item")["user"].nunique()).to_numpy()
    for label in np.unique(proposal.labels):
        is_in = proposal.labels == label
        mean = np.average(vectors[is_in], axis=0, weights=weights[is_in])
        assert_allclose(proposal.centres[label], mean, atol=1e-6)


def test_a_model_that_forgot_in_format_2_loses_its_traces_in_the_next_forget():
    model = EventRecommender.load(SAVED / "format-2" / "forgotten.npz").forget(users=[])
    arrays = arrays_of(model)
    counts = np.bincount(arrays["events.indices"], minlength=len(model.item_ids_))
    for name in ("item_counts", "trend.counts", "repeats.counts"):
        assert_array_equal(arrays[name], counts)


@pytest.mark.parametrize("n_rows", [3, 20, 200])
def test_no_stored_number_is_one_persons(n_rows):
    rng = np.random.default_rng(0)
    profiles = pd.DataFrame({"user": range(n_rows), "phone": rng.integers(2e9, 9e9, n_rows)})
    profiles["badge"], profiles["born"] = 7000 + np.arange(n_rows), rng.integers(0, 9999, n_rows)
    profiles["street"] = [f"street{user // 2}" for user in range(n_rows)]
    values = np.r_[profiles["phone"], profiles["badge"], profiles["born"] * 86_400]
    profiles["born"] = pd.to_datetime(profiles["born"], unit="D")
    arrays = arrays_of(EventRecommender(small()).fit(EVENTS, user_features=profiles))
    assert not any(np.isin(array, values).any() for n, array in arrays.items() if "encoder" in n)
    assert 6 not in arrays["user_encoder.keys"] >> 32  # No word of the fourth column, "street".


def test_the_daily_job_does_not_bring_back_what_was_forgotten():
    tables = {"item_features": CATALOGUE, "user_features": PROFILES}
    late = pd.DataFrame({"user": [3, 3, 555], "item": [104, 999, 105], "time": [5.5, 11.0, 12.5]})
    for model in copies(fit_everything().forget([3, 205], [105, 265])):
        with pytest.warns(UserWarning, match="Skipped") as caught:
            model.partial_fit(pd.concat([EVENTS, late]), **tables)
        count = len(EVENTS.query("user == 3 or item == 105")) + len(late)
        messages = " ".join(str(warning.message) for warning in caught)
        for part in (f"{count} event(s) of forgotten", "2 row(s) of item_", "2 row(s) of user_"):
            assert part in messages
        assert not np.isin([3, 205, 555], model.user_ids_).any()
        assert not np.isin([105, 265, 999], model.item_ids_).any()


def test_events_from_after_the_erasure_start_a_new_history():
    model = fit(EVENTS, time="time", repeats=True).forget(3)
    again = pd.DataFrame({"user": 3, "item": [104, 108], "time": [11.0, 12.0]})
    for _ in range(2):
        with pytest.warns(UserWarning, match="Skipped 1 event"):
            model.partial_fit(again)
        assert model.recommend(3, only_repeats=True)["item"].tolist() == [108]


def test_a_forgotten_users_event_with_a_wrong_date_stays_out_too():
    wrong = pd.DataFrame({"user": [3], "item": 104, "time": 4000.0})
    with pytest.warns(UserWarning, match="outlying"):
        model = fit(pd.concat([EVENTS, wrong]), time="time").forget(3)
    with pytest.warns(UserWarning, match="of forgotten"):
        assert 3 not in model.partial_fit(wrong).user_ids_


def test_without_times_an_id_returns_only_on_request_or_by_a_fit():
    model = fit(EVENTS).forget(3.0, 104)
    with pytest.warns(UserWarning, match="of forgotten"):
        model.partial_fit(EVENTS)
    assert 3 not in model.user_ids_ and 104 not in model.item_ids_
    for back in (copy.copy(model).fit(EVENTS), model.readmit(3, [104, 1]).partial_fit(EVENTS)):
        assert 3 in back.user_ids_ and 104 in back.item_ids_


def test_each_model_has_a_salt_of_its_own():
    model = fit(EVENTS)
    first, second = (arrays_of(copy.copy(model).forget(3))["erased.user.digests"] for _ in range(2))
    assert first != second


@pytest.mark.parametrize(("known", "given"), [("{}.0", "5"), ("{:04}", "5"), ("Ann{}", "ann5 ")])
def test_an_id_in_another_spelling_is_an_error_that_shows_the_match(known, given):
    model = fit(EVENTS.assign(user=EVENTS["user"].map(known.format)))
    with pytest.raises(ValueError, match=f"Nothing was forgotten.*'{known.format(5)}' for"):
        model.forget([known.format(6), given])
    assert len(model.user_ids_) == 200


def test_no_id_time_vector_or_profile_is_left_in_a_file_or_a_pickle():
    def spell(table):
        if "user" not in table:
            return table
        ids = pl.Enum([f"customer {user:03}" for user in range(211)])
        return pl.from_pandas(table.assign(user=ids.categories[table["user"].tolist()])).cast(
            {"user": ids}
        )

    def contents(model):
        with np.load(saved(model)) as arrays:
            return b"".join(array.tobytes() for array in arrays.values()), pickle.dumps(model)

    model = fit_everything(spell)
    model.recommend(ids := [f"customer {user:03}" for user in GONE])
    traces = [id_.encode() for id_ in ids] + [
        model._model.model.find(Profiles).profile_vectors[5].tobytes()
    ]
    traces += [model.estimator_.user_factors_[user].tobytes() for user in GONE[:2]]
    traces += [time.tobytes() for time in EVENTS["time"][EVENTS["user"].isin(GONE)].unique()]
    assert all(trace in content for content in contents(model) for trace in traces)
    model.forget(users=ids)
    model.partial_fit(spell(EVENTS[:1].assign(user=210, time=12.0)))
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
        with pytest.warns(UserWarning, match="are unknown"):
            found = after.similar_items(model.item_ids_)
        assert found["item"].equals(expected["item"]) and not found["similar_item"].isin(gone).any()
        assert_allclose(found["score"], expected["score"], atol=0.01)
        assert not after.complementary_items(gone, 999)["complementary_item"].isin(gone).any()
        pairs = model.recommend(untouched, filter_items=gone)
        assert_allclose(after.predict(pairs), pairs["score"], atol=1e-4)


def test_updates_go_on_and_an_id_may_be_readmitted(model):
    own = EVENTS["item"][EVENTS["user"] == 0].unique()
    for after in copies(copy.copy(model).forget(3, own)):
        assert len(after.explain(after.recommend(0))) > 0  # No event of theirs is left.
        after.readmit(3, own).partial_fit(EVENTS.query("user in (0, 3)").assign(time=12.0))
        assert after.user_ids_[-1] == 3 and set(own) <= set(after.item_ids_)
        lists = after.recommend(
            range(200), 3, filter_already_liked_items=True, items=range(100, 260)
        )
        assert share_in_block(lists) > 0.9 and not lists["fallback"].any()
        if after.sequential is True:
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


def test_a_saved_proposal_does_not_outlive_a_forgotten_user():
    model = EventRecommender.load(saved(EventRecommender(small(sampler=OwnSampler())).fit(EVENTS)))
    weights = model.estimator_.sampler_.proposal_.item_weights.tobytes()
    assert weights in pickle.dumps(model) and weights not in pickle.dumps(model.forget(3))
    assert share_in_block(model.partial_fit(EVENTS[:9]).recommend(range(3), 3)) == 1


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
