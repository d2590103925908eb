import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from sk_isrank import EventRecommender

from .logs import assert_same_factors, fashions, fit, fit_plain, share_in_block, shop, small

EVENTS = shop()
BASKET = EVENTS.query("user == 1001")["item"]


@pytest.fixture(scope="module")
def model():
    return fit(EVENTS)


def test_lists_are_new_items_in_the_callers_ids(model):
    table = model.recommend(model.user_ids_[::-1], N=3)
    assert table.columns.tolist() == ["user", "item", "rank", "score", "fallback"]
    assert table["user"].tolist() == np.repeat(np.arange(1119, 999, -1), 3).tolist()
    assert table["rank"].tolist() == [1, 2, 3] * 120 and not table["fallback"].any()
    assert share_in_block(table) > 0.98 and table.merge(EVENTS).empty
    assert_allclose(model.predict(table), table["score"], atol=1e-5)


def test_columns_keep_their_names_and_a_column_decides_the_library():
    model = fit(EVENTS.rename(columns={"user": "who", "item": 3}), user="who", item=3)
    assert model.recommend(1000).columns.tolist()[:2] == ["who", 3]
    assert isinstance(fit(EVENTS).recommend(pl.Series([1000])), pl.DataFrame)
    assert isinstance(fit(EVENTS).recommend(pa.chunked_array([[1000]])), pa.Table)


@pytest.mark.filterwarnings("ignore:1 of the items")
def test_candidates_exclusions_and_repeat_purchases(model):
    def items(**options):
        return set(model.recommend(1001, N=1000, **options)["item"])

    catalogue = set(EVENTS["item"])
    assert items() == catalogue - set(BASKET)
    assert items(filter_already_liked_items=False) == catalogue
    assert items(items=[500, 500, 502, 9, *BASKET]) == {500, 502}
    assert items(items={500, 502}, filter_items=(502, 9)) == {500}
    assert items(items=[]) == set() and model.recommend([]).shape == (0, 5)


def test_an_unknown_user_gets_marked_popular_items(model):
    table = model.recommend([7, 1000.0], N=3)
    assert table["fallback"].tolist() == [True] * 3 + [False] * 3
    counts = EVENTS["item"].value_counts()
    assert counts[table["item"][:3]].tolist() == counts.tolist()[:3]
    assert_allclose(model.predict(table), table["score"], atol=1e-5)


def test_an_id_of_the_wrong_type_is_an_error(model):
    with pytest.raises(TypeError, match="'1000' has the wrong type"):
        model.recommend("1000")
    with pytest.raises(TypeError, match="wrong type"):
        model.score(EVENTS.astype({"item": str}))
    with pytest.raises(TypeError, match=r"1000 has the wrong type.*text"):
        fit(EVENTS.astype({"user": str})).recommend([1000])


def test_a_basket_is_served_as_its_owner_is(model):
    expected = model.recommend(1001).drop(columns="user")
    pd.testing.assert_frame_equal(model.recommend_for_history([9, *BASKET, *BASKET]), expected)
    for basket in ([], [9]):
        assert model.recommend_for_history(basket)["fallback"].tolist() == [True] * 10


def test_similar_items_and_unknown_items(model):
    table = model.similar_items([503, 9, 500], N=4)
    assert table["item"].tolist() == [503] * 4 + [500] * 4
    assert table["similar_item"][::4].tolist() == [503, 500]
    assert (table["similar_item"] % 4 == table["item"] % 4).all()
    assert np.isnan(model.predict(pd.DataFrame({"user": [1000], "item": [9]}))).all()


def test_chunks_add_up_to_the_whole(model):
    chunks = list(model.recommend_in_chunks(model.user_ids_, 3, chunk_size=50))
    assert list(map(len, chunks)) == [150, 150, 60]
    whole = model.recommend(model.user_ids_, 3)
    pd.testing.assert_frame_equal(pd.concat(chunks, ignore_index=True), whole)


def test_serving_needs_a_fit():
    with pytest.raises(NotFittedError):
        EventRecommender().recommend([1])


def test_values_count():
    model = fit(EVENTS, value="quantity")
    for values, block in (([90, 90, 1, 1], 0), ([1, 1, 90, 90], 1)):
        table = model.recommend_for_history([500, 504, 501, 505], N=3, values=values)
        assert (table["item"] % 4 == block).all()


def test_a_pipeline_transforms_the_matrix_and_each_basket():
    noise = shop(seed=1).assign(item=lambda table: 500 + (table["item"] + 1) % 80, quantity=0.5)
    pipeline = make_pipeline(Binarizer(threshold=0.9), small())
    model = EventRecommender(pipeline, value="quantity").fit(pd.concat([EVENTS, noise]))
    assert share_in_block(model.recommend(model.user_ids_, N=3)) > 0.98
    table = model.recommend_for_history([500, 504, 508, 501], N=3, values=[0.5, 0.5, 0.5, 1])
    assert (table["item"] % 4 == 1).all()
    assert not hasattr(pipeline[-1], "item_factors_")
    with pytest.raises(ValueError, match="partial_fit needs a bare ISRank"):
        model.partial_fit(EVENTS)
    with pytest.raises(ValueError, match="save needs a bare ISRank"):
        model.save("unused")


def test_time_follows_the_trend():
    events = fashions()
    past, future = events[events["time"] < 90], events[events["time"] >= 90]
    timely, timeless = fit(past, time="time"), fit(past)
    assert timely.score(future) > 2 * timeless.score(future)
    assert 0 < timely.half_life_ < 25 and timely.trend_strength_ > 0
    assert timely.recommend(-1, N=5)["item"].min() > 70
    assert_same_factors(fit_plain(past, time="time", trend_strength=0), timeless)


def test_a_basket_is_folded_in_with_the_trend_in_place():
    model = fit_plain(fashions(), time="time", half_life=5, trend_strength=1)
    served, history = copy.copy(model.estimator_), np.isin(model.item_ids_, [90, 93, 96])
    served.item_factors = model.item_factors_
    _, scores = served.recommend(0, history, recalculate_user=True)
    assert model.recommend_for_history([90, 93, 96])["score"].tolist() == scores.tolist()


def test_a_log_without_a_time_span_has_no_trend():
    model = fit(EVENTS.assign(time=5), time="time")
    reasons = model.explain(model.recommend([1000, 1001]))
    assert abs(reasons.query("term == 'trend'")["contribution"]).max() < 0.01


def test_the_trend_is_chosen_from_the_log():
    assert fit(shop(400, 400), time="time").trend_strength_ < 0.6
    assert fit(fashions(), time="time").trend_strength_ > 1


@pytest.mark.parametrize("params", [{}, {"time": "time"}])
def test_edited_factors_are_served_at_once(params):
    model = fit(EVENTS, **params)
    size, worst = len(pickle.dumps(model)), model.recommend(1000, N=80)["item"].iloc[-1]
    model.recommend_for_history([500]), model.recommend(7)
    assert len(pickle.dumps(model)) == size

    factors, is_worst = model.estimator_.item_factors_.copy(), model.item_ids_ == worst
    factors[is_worst, -1] += 100
    model.estimator_.item_factors_ = factors
    assert model.recommend(1000)["item"][0] == worst
    model.estimator_.item_factors_[is_worst, -1] -= 100
    assert model.recommend(1000, N=80)["item"].iloc[-1] == worst
