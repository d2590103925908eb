"""Neighbours and explanations on tables."""

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from sk_isrank import EventRecommender

from ..data import couples
from ..files.test_files import saved
from .logs import shop, small

EVENTS = shop()


def linked(**params):
    return small(**{"n_neighbors": 10, "neighbor_weight": 2, **params})


@pytest.fixture(scope="module")
def model():
    return EventRecommender(linked(), time="time", trend_strength=0.4).fit(EVENTS)


@pytest.mark.parametrize(
    "estimator", [linked(), small(n_neighbors=0), make_pipeline(Binarizer(threshold=4), linked())]
)
def test_lists_scores_and_explanations_agree(estimator):
    model = EventRecommender(estimator, value="quantity", time="time", trend_strength=0.4)
    lists = model.set_params(sequential=False).fit(EVENTS).recommend([1003, 7, 1001], N=4)
    assert_allclose(model.predict(lists), lists["score"], atol=1e-5)
    table = model.explain(lists, N=2)
    by_pair = table.groupby(["user", "item"], sort=False)
    assert_allclose(by_pair["contribution"].sum(), lists["score"], atol=1e-5)
    assert by_pair["because"].count().tolist() == [2] * 4 + [0] * 4 + [2] * 4
    assert set(table.query("user == 7")["term"]) == {"popularity"}
    is_bare = hasattr(estimator, "n_neighbors")
    assert ("neighbours" in set(table["term"])) == (not is_bare or estimator.n_neighbors > 0)
    owned = EVENTS.query(f"quantity > {0 if is_bare else 4}").rename(columns={"item": "because"})
    assert len(table.merge(owned, on=["user", "because"])) == 16


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("name", [lambda n: 2**60 + n, "sku-{}".format])
def test_an_explanation_keeps_the_table_and_its_ids(convert, name):
    events = {"user": EVENTS["user"].tolist(), "item": list(map(name, EVENTS["item"].tolist()))}
    model = EventRecommender(linked()).fit(convert(events))
    pairs = {"user": [1000, 1000, 1000], "item": [name(504), name(999), name(504)]}
    table = model.explain(convert(pairs), N=1)
    assert type(table) is type(convert(pairs))
    table = nw.from_native(table)
    assert table.columns == ["user", "item", "term", "because", "contribution"]
    assert table["term"].to_list()[1:] == ["taste", "neighbours", "popularity"]
    assert table["because"].is_null().to_list() == [False, True, True, True]
    assert table["because"].to_list()[0] in set(map(name, range(500, 580, 4)))
    assert len(model.explain(convert({"user": [1000], "item": [name(999)]}))) == 0


def test_a_loaded_model_serves_explains_and_updates(model):
    loaded, lists = EventRecommender.load(saved(model)), model.recommend(model.user_ids_)
    pd.testing.assert_frame_equal(loaded.recommend(model.user_ids_), lists)
    pd.testing.assert_frame_equal(loaded.explain(lists), model.explain(lists))
    loaded.partial_fit(EVENTS[:20].assign(user=np.arange(20) // 2, item=[900, 901] * 10))
    assert loaded.recommend_for_history([900], N=1)["item"].tolist() == [901]


def test_with_time_the_weight_is_chosen_on_later_events():
    """Couples that are bought in one basket look predictable only in a random split."""
    users, items = couples().nonzero()
    events = pd.DataFrame({"user": users, "item": items})
    rng = np.random.default_rng(0)
    together, apart = rng.random((400, 150))[users, items // 2], rng.random(len(users))

    def fitted(times):
        model = EventRecommender(
            small(factors=3, n_neighbors=1), time=None if times is None else "time"
        )
        return model.fit(events.assign(time=times)).estimator_

    assert fitted(together).neighbor_weight_ < 1.6
    assert min(fitted(apart).neighbor_weight_, fitted(None).neighbor_weight_) > 2
    assert fitted(apart).neighbor_weight == "auto"
