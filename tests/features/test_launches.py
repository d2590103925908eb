"""A shop whose items sell for a few days each, so that the newest ones matter most."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from sk_isrank import EventRecommender
from sk_isrank.metrics import list_metrics

from ..events.logs import launches, small


def on_sale(catalogue, day):
    return catalogue[catalogue["item"] < 88 + 8 * day]


def next_day(model, events, day):
    """Return the NDCG, and the share of the lists that have an item of that day."""
    later = events[events["time"].between(day, day + 1)]
    lists = model.recommend(later["user"].unique())
    has_new = (lists["item"] >= 80 + 8 * day).groupby(lists["user"]).any()
    return list_metrics(lists, later, seen=events[events["time"] < day])["ndcg"], has_new.mean()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("new_share", [0.5, 1])
def test_order_does_not_shut_out_new_items(new_share, seed):
    events, catalogue = launches(new_share=new_share, seed=seed)
    models = (EventRecommender(small(), time="time", sequential=on) for on in (False, True))
    fitted = (model.fit(events.query("time < 39"), item_features=catalogue) for model in models)
    (without, _), (ndcg, share) = (next_day(model, events, 39) for model in fitted)
    assert ndcg > 0.95 * without and share > 0.9


def test_the_offset_of_new_items_follows_the_evidence_both_ways():
    events, catalogue = launches(30, new_share=lambda days: 0.8 * ((days < 16) | (days >= 22)))
    catalogue = pd.DataFrame({"item": range(320), "kind": ["tea", "jam", "saw", "axe"] * 80})
    model = EventRecommender(small(), time="time")
    model.fit(events.query("time < 15"), item_features=on_sale(catalogue, 15))
    levels = {}
    for day in range(15, 29):
        model.partial_fit(events[events["time"].between(day, day + 1)])
        model.partial_fit(item_features=on_sale(catalogue, day + 1)[-8:])
        levels[day] = model.weights_["cold.level"]
    assert levels[21] < min(levels[15], levels[28]) - 1


def test_daily_updates_keep_new_items_in_the_lists_after_a_flood_of_them():
    events, catalogue = launches(30)
    model = EventRecommender(small(), time="time")
    model.fit(events.query("time < 20"), item_features=on_sale(catalogue, 20))
    flood = pd.DataFrame({"item": range(900, 1100), "kind": ["tea", "jam", "saw", "axe"] * 50})
    model.partial_fit(item_features=flood).forget(items=flood["item"])
    for day in range(20, 29):
        today = events[events["time"].between(day, day + 1)]
        model.partial_fit(today, item_features=on_sale(catalogue, day + 1))
    assert next_day(model, events, 29)[1] > 0.9


def test_a_matrix_models_offset_rises_too():
    def matrix(day):
        past = events[events["time"] < day]
        return csr_array((np.ones(len(past)), (past["user"], past["item"])), (300, 88 + 8 * day))

    events, _ = launches(25, new_share=1)
    model = small().fit(matrix(20), item_features=np.eye(4)[np.arange(248) % 4])
    before = model._model.weights["only_new"]["cold.level"]
    model._model.weights["only_new"]["cold.level"] = before - 3
    model.partial_fit(matrix(21), item_features=np.eye(4)[np.arange(256) % 4])
    assert model._model.weights["only_new"]["cold.level"] > before - 2
