"""The network as users meet it. ``test_contract.py`` has what it shares with every term."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from sk_isrank import EventRecommender
from sk_isrank._data.stored import flatten
from sk_isrank._terms import network_training as training
from sk_isrank._terms.network import Network

from ..events.logs import riddles, small
from .test_contract import assert_agreement

pytestmark = pytest.mark.filterwarnings("error")

EVENTS = riddles(600)
VISITS = riddles(100, 6, seed=1)


def fit(events=EVENTS, sequential="auto", **params):
    ranker = small(**{"iterations": 40, "n_negatives": 8, **params})
    return EventRecommender(ranker, time="time", sequential=sequential, repeats=False).fit(events)


def network_of(model):
    return model._model.model.find(Network)


def solved(model, visits=VISITS):
    """Return the share of the visitors' first suggestions that have the right genre."""
    genres = visits.groupby("user")["item"].nth(-2).to_numpy() % 6
    return np.mean(model.recommend_for_history(visits, N=1)["item"] % 6 == genres)


@pytest.fixture(scope="module")
def model():
    return fit(num_threads=1)


@pytest.fixture
def n_trained(monkeypatch):
    """The numbers of steps that training has seen."""
    sizes, run = [], training.NetworkTrainer.run

    def counted(self, baskets, schedule):
        sizes.append(schedule.steps.size)
        return run(self, baskets, schedule)

    monkeypatch.setattr(training.NetworkTrainer, "run", counted)
    return sizes


def test_it_learns_what_the_latest_item_does_not_tell(model):
    assert solved(model) > 0.9 and model.weights_["network"] > 0
    row = model.summary().set_index("term").loc["network"]
    assert row["gain"] > 0.02 and row["weight"] == round(model.weights_["network"], 3)
    without = fit(sequential=False, iterations=5)
    assert solved(without) < 0.7 and "network" not in set(without.summary()["term"])


@pytest.mark.parametrize("sequential", ["auto", True])
def test_a_log_without_order_pays_for_a_short_trial_alone(n_trained, sequential):
    users, items, times = np.random.default_rng(0).random((3, 6000))
    events = pd.DataFrame({"user": 600 * users // 1, "item": 200 * items**2 // 1, "time": times})
    model = fit(events, sequential)
    assert network_of(model) is None and 0 < sum(n_trained) < 2 * len(events)
    assert model.summary().set_index("term").loc["network", "note"] == "no gain, so not kept"


def test_a_log_too_small_for_a_trial_has_no_network(n_trained):
    assert network_of(fit(riddles(10), True)) is None and not n_trained


def test_repeats_add_no_training(n_trained):
    again = pd.concat([EVENTS[:2000].eval(f"time = time + {25 * n}") for n in range(20)])
    fit(again, iterations=10)
    assert sum(n_trained) < 6 * 2000


def test_threads_change_no_bit(model):
    threaded = flatten(network_of(fit(num_threads=3)), "")
    expected = flatten(network_of(model), "")
    assert all((array == threaded[name]).all() for name, array in expected.items())


def test_a_visitor_gets_the_same_list_alone_and_among_others(model):
    together = model.recommend_for_history(VISITS).query("user == 7").reset_index(drop=True)
    alone = model.recommend_for_history(VISITS.query("user == 7"))
    assert_frame_equal(alone, together, check_exact=True)


def test_filters_and_caps_are_exact(model):
    scored = pd.DataFrame({"user": 5, "item": np.setdiff1d(range(20, 90), [33, 34])})
    scored = scored[~scored["item"].isin(EVENTS.query("user == 5")["item"])]
    scored = scored.assign(score=model.predict(scored)).sort_values("score", ascending=False)
    caps = {"item_groups": {item: item % 3 for item in range(180)}, "max_per_group": 2}
    found = model.recommend(5, 5, items=range(20, 90), filter_items=[33, 34], **caps)
    assert list(found["item"]) == list(scored.groupby(scored["item"] % 3).head(2)["item"][:5])


def test_the_reasons_name_the_item_that_decided(model):
    reasons = model.explain(model.recommend(range(30), N=1), N=2).dropna()
    latest = EVENTS.query("time == 23").rename(columns={"item": "because"})
    assert (reasons["term"] == "network").mean() > 0.9 and len(reasons.merge(latest)) > 25


def test_an_edit_to_the_factors_takes_effect_at_once(model):
    model = copy.deepcopy(model)
    factors, before = model.estimator_.item_factors_, model.recommend(0, N=1)
    factors[list(model.item_ids_).index(before["item"][0]), -1] += 5
    assert_allclose(model.recommend(0, N=1)["score"], before["score"] + 5, atol=1e-4)


def test_updates_teach_it_new_items_and_it_keeps_the_old(model):
    def with_new_items(events):
        return events.assign(item=events["item"] + 180 * (events["item"] < 18))

    model = copy.copy(model)
    for day in range(1, 4):
        model.partial_fit(
            with_new_items(riddles(150, seed=day + 1)).eval(f"user = user + {day}000")
        )
    visits = with_new_items(riddles(400, 6, seed=1))
    ends_new = visits.query("time == 4 and item >= 180")["user"]
    assert solved(model, visits[visits["user"].isin(ends_new)]) > 0.8 and solved(model) > 0.9


def test_an_update_costs_what_its_events_do(model, n_trained):
    copy.copy(model).partial_fit(pd.DataFrame({"user": [3, 4], "item": 1, "time": 25}))
    assert 0 < sum(n_trained) < 300


def test_a_user_with_only_new_items_leaves_it_whole(model):
    model = copy.copy(model).partial_fit(
        pd.DataFrame({"user": 999, "item": [500, 501], "time": [0, 1]})
    )
    assert_allclose(np.linalg.norm(network_of(model).vectors, axis=1), 1, atol=1e-4)
    assert solved(model) > 0.9


def test_it_serves_in_double_precision():
    model = fit(dtype=np.float64)
    assert network_of(model) is not None
    assert_agreement(model, EVENTS, [0, 1, 2, 999])


def test_only_a_fit_can_switch_it_off(model):
    with pytest.raises(ValueError, match="not fitted with sequential=False"):
        copy.copy(model).set_params(sequential=False).partial_fit(VISITS.eval("user = user + 999"))
