"""An update of a few events into a long log spares the passes over all of it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from sk_isrank import EventRecommender
from sk_isrank._data import timing

from .logs import small

N_EVENTS = 30_000


def long_log():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"user": rng.integers(1500, size=N_EVENTS)})
    log["item"] = log["user"] % 4 + 4 * rng.integers(50, size=N_EVENTS)
    log["time"] = 1e9 + 10 * log.index
    return log.assign(kind=np.where(log.index % 3, "view", "buy"))


def fit(log, **params):
    return EventRecommender(small(iterations=3), time="time", sequential=False, **params).fit(log)


def event(user, item, time):
    return pd.DataFrame({"user": [user], "item": item, "time": time, "kind": "buy"})


@pytest.fixture
def sorts(monkeypatch):
    """Count how often all the events are put in order of time."""
    calls, sort = [], timing.distinct_and_places

    def counted(times):
        calls.extend([1] * (len(times) > N_EVENTS))
        return sort(times)

    monkeypatch.setattr(timing, "distinct_and_places", counted)
    return calls


@pytest.mark.parametrize("params", [{}, {"kind": "kind", "target": "buy"}])
def test_each_event_counts_at_once_and_the_terms_follow_soon(sorts, params):
    model = fit(long_log(), **params)
    counts, n_full = model._model.model.predictor.parts["count"].values, 0
    for n in range(1, 31):
        sorts.clear()
        time = 1e9 + 10 * (N_EVENTS + n)
        model.partial_fit(event(9000 + n, 3, time))
        n_full += bool(sorts)
        lists = model.recommend([9000 + n], 3)
        assert (
            model.last_time_ == time and not lists["fallback"].any() and 3 not in set(lists["item"])
        )
    assert n_full == 2
    assert (
        model._model.model.predictor.parts["count"].values[model.item_ids_ == 3]
        > counts[model.item_ids_ == 3]
    )


def test_a_wrong_date_is_not_believed_and_a_late_event_does_not_move_the_present(sorts):
    model = fit(long_log())
    present = model.last_time_
    with pytest.warns(UserWarning, match="outlying"):
        model.partial_fit(event(1, 2, 1.5e9))
    model.partial_fit(event(1, 3, present - 999))
    assert model.last_time_ == present and not sorts


def test_the_longest_history_goes_on_in_a_log_of_positions(sorts):
    log = long_log()
    log["user"] = np.where(log.index < 10_000, log.index // 50, 200 + log.index // 5)
    log["time"] = log.groupby("user").cumcount()
    model, last = fit(log), log.loc[log["time"].idxmax()]
    model.partial_fit(event(last["user"], 1, last["time"] + 4))
    assert model.last_time_ == last["time"] + 4 and not sorts


def test_a_new_item_or_half_life_is_learned_at_once_and_a_bot_stays_one(sorts):
    log = long_log()
    log.loc[::8, "user"] = -1
    model = fit(log)
    weights = model._model.pairs.user_weights
    model.partial_fit(event(9000, 3, model.last_time_))
    assert_array_equal(model._model.pairs.user_weights, [*weights, 1])
    assert weights.min() < 0.1 and not sorts
    assert (
        model.set_params(half_life=77).partial_fit(event(1, 2, model.last_time_)).half_life_ == 77
    )
    model.partial_fit(event(1, 999, model.last_time_))
    assert len(model.recommend([2], items=[999])) == 1
