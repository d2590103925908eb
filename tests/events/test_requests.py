"""One request behind every method, and the arrays that are prepared for it."""

import copy
import gc
import inspect
import pickle
import sys
import tracemalloc
import weakref
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from sk_isrank import EventRecommender, ISRank
from sk_isrank._serving import filters
from sk_isrank._serving.batch import _SCANS_BEFORE_SCREEN
from sk_isrank._terms.network import Network
from sk_isrank.bpr import BayesianPersonalizedRanking

from ..data import blocks
from .logs import fit, fit_everything, fit_plain, funnel, shop, small, walks

pytestmark = pytest.mark.filterwarnings("error")

CART = [101, 105, 7]
ROWS = pd.DataFrame({"user": 999, "item": CART})


@pytest.fixture(scope="module")
def model():
    return fit_everything()


def ask_often(call, *arguments):
    """Return the answer of a model that has been asked often enough to have a screen."""
    return [call(*arguments) for _ in range(_SCANS_BEFORE_SCREEN + 1)][-1]


@pytest.mark.parametrize(
    "history",
    [CART, ROWS[["item"]], ROWS, {999: CART}, pd.Series({999: CART}), pl.from_pandas(ROWS).lazy()],
    ids=lambda history: type(history).__name__,
)
def test_every_method_takes_every_form_of_a_history(model, history):
    expected = model.recommend(999, recent=CART, filter_recent=False)
    assert_frame_equal(model.recommend(999, recent=history, filter_recent=False), expected)
    lists = model.recommend_for_history(history)
    assert list(lists["item"]) == list(expected["item"])
    assert_allclose(model.predict(lists, recent=history), expected["score"], atol=1e-4)
    assert_allclose(
        model.explain(lists, recent=history)["contribution"].sum(), lists["score"].sum(), atol=1e-3
    )
    assert_array_equal(model.vectors(999, recent=history)[1], model.vectors(999, recent=CART)[1])


@pytest.mark.parametrize("history", [{101: 2.5}, {"user": [999], "item": [101]}])
def test_a_mapping_of_another_shape_is_refused_by_all(model, history):
    for call in (model.recommend_for_history, lambda given: model.recommend(999, recent=given)):
        with pytest.raises(TypeError, match="mapping"):
            call(history)


def test_pairs_may_be_a_mapping(model):
    assert_array_equal(model.predict({0: CART}), model.predict(ROWS.assign(user=0)))
    assert_frame_equal(model.explain({0: CART}), model.explain(ROWS.assign(user=0)))


@pytest.mark.parametrize(
    ("page", "allowed", "banned"),
    [
        ("similar_items", "candidates", "filter_items"),
        ("complementary_items", "candidates", "filter_items"),
        ("recommend_users", "users", "filter_users"),
    ],
)
def test_each_list_of_a_page_may_have_its_own_filter(model, page, allowed, banned):
    call = getattr(model, page)
    whole = call([101, 105], 6)
    firsts, rest = (whole[is_in].iloc[:, :2] for is_in in (whole["rank"] <= 2, whole["rank"] > 2))
    for given in (firsts, firsts.groupby("item")[firsts.columns[1]].agg(list).to_dict()):
        assert_array_equal(call([101, 105], 6, **{allowed: given}).iloc[:, :2], firsts)
        assert_array_equal(call([101, 105], 4, **{banned: given}).iloc[:, :2], rest)


@pytest.mark.parametrize("page", ["similar_items", "complementary_items"])
def test_a_page_is_scored_and_explained_like_a_list(model, page):
    lists = getattr(model, page)([101, 105], 5)
    assert_allclose(model.predict(lists), lists["score"], atol=1e-5)
    totals = model.explain(lists).groupby(list(lists.columns[:2]), sort=False)["contribution"].sum()
    assert_allclose(totals, lists["score"], atol=1e-5)


def test_a_later_purchase_lifts_a_dislike_in_a_model_without_times():
    events = funnel().drop(columns="time")
    events = pd.concat([events, pd.DataFrame([{"user": 1, "item": 1, "event": "no"}])])
    model = fit(events, kind="event", target="buy", negative="no")
    options = {
        "filter_already_liked_items": False,
        "recent": pd.DataFrame({"item": [1], "event": "buy"}),
    }
    assert 1 not in set(model.recommend(1, 999, filter_already_liked_items=False)["item"])
    assert 1 in set(model.recommend(1, 999, **options)["item"])


@pytest.mark.parametrize("repeats", [False, True])
def test_a_request_makes_two_compiled_calls_and_one_for_repeats(repeats):
    with mock.patch.object(Network, "least_gain", return_value=None):
        model = fit(walks(), time="time", sequential=True, repeats=repeats)
    assert model.weights_["network"] and model.weights_["successors"]
    expected, calls = ask_often(model.recommend, 7), []
    modules = [module for name, module in sys.modules.items() if name.startswith("sk_isrank._")]
    with pytest.MonkeyPatch.context() as patch:
        for module in modules:
            for name, kernel in list(vars(module).items()):
                if hasattr(kernel, "signatures"):
                    patch.setattr(
                        module, name, lambda *a, k=kernel, n=name: calls.append(n) or k(*a)
                    )
        assert_frame_equal(model.recommend(7), expected)
    assert calls == ["encode_histories", *["describe_repeats"] * repeats, "rank_with_bonuses"]


def test_a_page_does_not_go_through_the_items_that_have_no_vector():
    disliked = pd.DataFrame({"user": 1, "item": range(10_000, 110_000), "event": "no"})
    model = fit(pd.concat([funnel().drop(columns="time"), disliked]), kind="event", negative="no")
    assert ask_often(model.similar_items, 3, 2000)["similar_item"].max() < 10_000
    assert model.similar_items(3, candidates=[4, 10_000])["similar_item"].tolist() == [4]
    ask_often(model.similar_items, 3)
    tracemalloc.start()
    model.similar_items(3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(disliked)


@pytest.mark.parametrize("form", [np.array, list, lambda groups: groups.astype(object)])
def test_the_groups_of_a_matrix_are_read_once_and_again_after_an_edit(form):
    X = blocks()
    model, groups = small().fit(X), form(np.zeros(X.shape[1], int))
    with mock.patch.object(filters, "read_groupings", wraps=filters.read_groupings) as read:
        for _ in range(3):
            assert len(model.recommend(0, X[:1], item_groups=groups, max_per_group=2)[0]) == 2
        assert read.call_count == 1
        groups[np.flatnonzero(X[:1].toarray() == 0)[0]] = 1
        assert len(model.recommend(0, X[:1], item_groups=groups, max_per_group=2)[0]) == 3


def test_no_page_allocates_for_the_whole_catalogue():
    n_items = 200_000
    rng = np.random.default_rng(0)
    events = pd.DataFrame({"user": rng.integers(20_000, size=n_items), "item": np.arange(n_items)})
    model = EventRecommender(
        small(iterations=1, n_neighbors=3, neighbor_weight=1), time="time", sequential=False
    ).fit(events.assign(time=rng.random(n_items)))
    for call in (
        lambda: model.recommend(7),
        lambda: model.recommend(-1),
        lambda: model.recommend(7, filter_items=[1, 2], recent=[3, 4]),
        lambda: model.recommend_for_history([3, 4, -5]),
        lambda: model.predict({7: [3]}),
        lambda: model.explain({7: [3]}),
        lambda: model.similar_items(3, filter_items=[5]),
        lambda: model.explain(model.complementary_items(3)),
        lambda: model.similar_users(7),
    ):
        ask_often(call)
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < n_items  # Under one byte for each item.


@pytest.mark.parametrize("how", ["at once", "held", "held as a view", "assigned"])
@pytest.mark.parametrize("is_table", [False, True])
def test_an_edit_in_place_is_followed_by_a_model_that_has_prepared_its_arrays(how, is_table):
    X = blocks(120, 80)
    owner = fit_plain(shop().drop(columns="time")) if is_table else small().fit(X)
    core = owner.estimator_ if is_table else owner

    def lists():
        if is_table:
            return owner.recommend(1000, 3)["item"][0] - 500, owner.similar_items(500, 2)[
                "similar_item"
            ][1] - 500
        return owner.recommend(0, X[0], 3)[0][0], owner.similar_items(0, 2)[0][1]

    unliked = 79
    assert unliked not in ask_often(lists)
    held = None
    if how == "assigned":
        held = core.item_factors_ = core.item_factors_.copy()
    elif how != "at once":
        held = core.item_factors_ if how == "held" else core.item_factors_[::-1][::-1]
    ask_often(lists)
    factors = core.item_factors_ if held is None else held
    factors[unliked] = 50 * factors[0]
    del factors
    assert lists()[1] == unliked
    (core.item_factors_ if held is None else held)[unliked, -1] = 1000
    assert lists()[0] == ask_often(lists)[0] == unliked


def test_the_view_gives_its_factors_to_the_model_and_nothing_else(model):
    model = copy.deepcopy(model)
    view, expected = model.estimator_, model.recommend(0)
    with pytest.raises(ValueError, match="must keep the shape"):
        view.item_factors_ = view.item_factors_[:-1]
    assert len(pickle.dumps(view)) < 0.7 * len(pickle.dumps(model))
    copy.deepcopy(view).user_factors_ = np.zeros_like(view.user_factors_)
    view.fit(blocks(20, 16))
    view.user_factors_ = np.zeros_like(view.user_factors_)
    assert_frame_equal(model.recommend(0), expected)
    assert_frame_equal(pickle.loads(pickle.dumps(model)).recommend(0), expected)


def test_a_replaced_model_is_freed_at_once(model):
    model = copy.deepcopy(model)
    for call in (model.recommend, model.similar_items, model.complementary_items):
        ask_often(call, 7)
    factors = weakref.ref(model._model.model.factors.items)
    gc.disable()
    try:
        model.partial_fit(ROWS.assign(time=12.0))
        assert factors() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("estimator", [EventRecommender, ISRank, BayesianPersonalizedRanking])
def test_help_shows_signatures_that_can_be_read(estimator):
    for name, method in inspect.getmembers(estimator, inspect.isfunction):
        signature = inspect.signature(method)
        if name[0] != "_" and not name.endswith("_request"):  # scikit-learn makes those.
            assert len(str(signature)) < 45 * len(signature.parameters) + 60, name
