"""The pages that start from an item: bought together, similar items and the campaign."""

import copy
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from sk_isrank import EventRecommender
from sk_isrank._serving import buyers

from ..every_call import reloaded
from .logs import fashions, fit, fit_everything, fit_plain, groceries, shop, small, walks

pytestmark = pytest.mark.filterwarnings("error")

RELATIONS = ["similar_items", "complementary_items"]


def orders(n_users=300, seed=0):
    """A basket has two items that differ by 100, one more, and mostly the best-seller 999."""
    rng, rows = np.random.default_rng(seed), []
    for user, day in np.ndindex(n_users, 6):
        main, other = rng.integers(100), rng.integers(200)
        rows += [(user, item, day) for item in [main, main + 100, other, 999][: 3 + (day > 0)]]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


ORDERS = orders()


@pytest.fixture(scope="module")
def model():
    return fit_everything()


@pytest.fixture(scope="module")
def shop_model():
    return fit_plain(ORDERS, time="time")


def firsts(model, items):
    return model.complementary_items(items, 1)["complementary_item"].tolist()


def test_a_companion_comes_first_and_a_best_seller_leads_few_lists(shop_model):
    assert firsts(shop_model, range(200)) == [*range(100, 200), *range(100)]
    lists = shop_model.complementary_items(shop_model.item_ids_, 5)
    assert 0.05 < lists["complementary_item"].value_counts().max() / 201 <= 0.2
    assert (lists["item"] != lists["complementary_item"]).all() and not lists["fallback"].any()


def test_baskets_of_one_item_go_by_nearby_events_and_a_log_without_times_by_users():
    near = np.array(firsts(model := fit_plain(walks(), time="time"), range(60)))
    assert (model.explain(model.complementary_items(range(60), 1))["term"] == "baskets").sum() == 60
    assert np.isin((near - range(60)) % 60, [1, 59]).mean() > 0.9
    blocks = np.array(firsts(fit_plain(shop().drop(columns="time")), range(500, 580)))
    assert (blocks % 4 == np.arange(80) % 4).all()


def test_companions_are_target_events_and_follow_updates_and_erasure():
    views = ORDERS.query("item == 3").assign(item=50, event="view")
    events = pd.concat([ORDERS.assign(event="buy"), views, views.eval("time = time + 0.5")])
    model = fit_plain(events, time="time", kind="event", target="buy")
    assert firsts(model, 3) == [103] != firsts(fit_plain(events, time="time"), 3)
    later = pd.DataFrame({"user": np.repeat(range(60), 2), "item": [3, 555] * 60, "time": 6})
    assert firsts(model.partial_fit(later.assign(event="buy")), [3, 555]) == [555, 3]
    assert firsts(model.forget(users=range(60)), 3) == [103]


def test_an_unknown_item_gets_a_marked_fallback_a_warning_or_an_error(shop_model):
    lists = shop_model.complementary_items([7777, 3], 2)
    assert lists["item"].tolist() == [7777, 7777, 3, 3]
    assert lists["fallback"].tolist() == [True, True, False, False]
    with pytest.warns(UserWarning, match=r"1 item\(s\) are unknown, such as \[7777\]"):
        assert shop_model.similar_items([7777, 3], 2)["item"].tolist() == [3, 3]
    with pytest.raises(ValueError, match=r"unknown, such as \[7777\]"):
        shop_model.recommend_users([3, 7777])


@pytest.mark.parametrize("method", RELATIONS)
def test_filters_and_caps_pick_from_the_whole_list(model, method):
    call, groups = getattr(model, method), {item: item % 3 for item in model.item_ids_}
    whole = call([4, 265], 999).set_axis(
        ["item", "other", "rank", "score", "more"][: 4 + (method != RELATIONS[0])], axis=1
    )
    assert whole.groupby("item")["score"].is_monotonic_decreasing.all()
    capped = whole[whole.groupby(["item", whole["other"] % 3]).cumcount() < 2]
    for options, expected in (
        ({"item_groups": groups, "max_per_group": 2}, capped),
        ({"candidates": range(100, 150)}, whole.query("100 <= other < 150")),
        ({"filter_items": range(200)}, whole.query("other >= 200")),
    ):
        assert_allclose(
            call([4, 265], 8, **options)["score"],
            expected.groupby("item").head(8)["score"],
            atol=1e-5,
        )


@pytest.mark.parametrize(
    ("method", "terms"),
    [
        ("similar_items", {"taste", "neighbours", "look-alikes", "trend"}),
        ("complementary_items", {"taste", "baskets", "popularity", "trend"}),
    ],
)
def test_reasons_add_up_to_the_score(model, method, terms):
    lists = getattr(model, method)([4, 104, 265, *[7777] * (method != RELATIONS[0])], 30)
    reasons = model.explain(pd.concat([lists, lists]))
    totals = reasons.groupby(list(lists.columns[:2]), sort=False)["contribution"].sum()
    assert_allclose(totals, lists["score"], atol=1e-4)
    assert set(reasons["term"]) == terms


def test_an_item_is_first_in_its_own_list_unless_it_is_left_out(model):
    whole, others = (
        model.similar_items([4, 265], 6),
        model.similar_items([4, 265], 5, include_self=False),
    )
    assert whole.query("rank == 1")[["similar_item", "score"]].values.tolist() == [[4, 1], [265, 1]]
    assert whole.query("rank > 1")["similar_item"].tolist() == others["similar_item"].tolist()
    assert (others["score"] < 1).all()


def test_features_find_what_the_events_cannot_also_for_a_new_item():
    catalogue = pd.DataFrame({"item": range(500, 588)}).assign(
        series=lambda rows: "no. " + (rows["item"] % 20).astype(str)
    )
    model = EventRecommender(small()).fit(shop().drop(columns="time"), item_features=catalogue)
    lists = model.similar_items(range(500, 588), 3, include_self=False)
    is_alike = lists["item"] % 20 == lists["similar_item"] % 20
    assert is_alike.mean() > 0.9 and is_alike[lists["item"] >= 580].all()


def test_an_item_that_has_stopped_selling_is_not_favoured():
    events = shop(400).assign(time=lambda rows: np.random.default_rng(0).random(len(rows)))
    events.loc[events["item"] >= 540, "time"] /= 2
    lists = fit(events, time="time").similar_items(range(500, 580), 5, include_self=False)
    assert (lists["similar_item"] >= 540).mean() < 0.2
    assert (lists["similar_item"] % 4 == lists["item"] % 4).mean() > 0.95


@pytest.mark.parametrize("method", [*RELATIONS, "recommend_users"])
@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_any_table_and_a_saved_model_give_the_same_answer(method, convert):
    events = shop(40, 32).astype({"user": str, "item": str})
    expected = getattr(fit_plain(events, time="time"), method)(["503", "500"], 4)
    model = reloaded(fit_plain(table := convert(events), time="time"))
    found = getattr(model, method)(["503", "500"], 4)
    assert type(found) is type(table)
    assert_frame_equal(found.to_pandas(), expected, check_dtype=False)
    assert type(model.explain(found)) is type(table)
    assert_frame_equal(getattr(model, method)(pd.Series(["503", "500"]), 4), expected)
    assert len(getattr(model, method)([], 4)) == 0


def test_buyers_like_the_item_and_are_still_active():
    events = shop(400).assign(time=lambda rows: np.random.default_rng(0).random(len(rows)))
    events.loc[events["user"] >= 1200, "time"] /= 4
    lists = fit(events, time="time").recommend_users(range(500, 580), 10)
    assert (lists["user"] % 4 == lists["item"] % 4).mean() > 0.95
    assert (lists["user"] < 1200).mean() > 0.95
    assert lists.merge(events, on=["user", "item"]).empty


def test_a_campaigns_scores_do_not_depend_on_the_call_or_its_chunks(model, monkeypatch):
    whole = model.recommend_users([4, 104, 265], 999)
    assert whole.groupby("item").size().tolist() == [200] * 3
    assert whole.groupby("item")["score"].is_monotonic_decreasing.all()
    assert set(whole["user"][:5]) <= set(groceries().query("item == 4")["user"])
    monkeypatch.setattr(buyers, "_MOST_USERS", 70)
    assert_frame_equal(model.recommend_users([4, 104, 265], 999), whole, atol=1e-5)
    some = model.recommend_users(104, 5, users=range(50), filter_users=range(0, 50, 2))
    expected = whole.query("item == 104 and user < 50 and user % 2 == 1")[:5]
    assert_allclose(some[["user", "score"]], expected[["user", "score"]], atol=1e-5)
    new = model.recommend_users(4, 999, filter_already_liked_items=True)
    assert set(new["user"]) == set(range(200)) - set(groceries().query("item == 4")["user"])


def test_a_campaign_mails_those_who_looked_and_not_those_who_bought_or_dislike():
    events = fashions().assign(event="buy").query("item != 90 or user > 2")
    more = pd.DataFrame({"user": [0, 1, 2], "item": 90, "time": 99, "event": ["view", "buy", "no"]})
    model = fit(pd.concat([events, more]), time="time", kind="event", target="buy", negative="no")
    assert set(model.recommend_users(90, 9, users=[0, 1, 2])["user"]) == {0}
    anyone = model.recommend_users(90, 9, users=[0, 1, 2], filter_already_liked_items=False)
    assert set(anyone["user"]) == {0, 1}


def test_a_campaigns_memory_does_not_grow_with_the_users(monkeypatch):
    monkeypatch.setattr(buyers, "_MOST_USERS", 200)
    model, peaks = fit_plain(shop(4000).drop(columns="time")), []
    for users in (model.user_ids_[:400], model.user_ids_[:400], None):
        tracemalloc.start()
        model.recommend_users(range(500, 580), users=users)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_an_edit_to_the_factors_is_served_at_once(shop_model):
    (model := copy.deepcopy(shop_model)).similar_items(3)
    model.estimator_.item_factors_[77] = model.estimator_.item_factors_[3]
    assert model.similar_items(3, 2)["similar_item"].tolist() == [3, 77]


def test_a_users_shares_of_all_items_add_up_to_one():
    events = shop().drop(columns="time")
    lists, sizes = (
        fit_plain(events).recommend_users(range(500, 580), 999),
        events["user"].value_counts(),
    )
    totals = np.exp(lists["score"]).groupby(lists["user"]).sum()
    assert_allclose(totals, np.sqrt(sizes / sizes.mean())[totals.index], rtol=1e-4)


@pytest.mark.parametrize("time", [None, "time"])
@pytest.mark.parametrize("n_rows", [1, 2, 5])
def test_a_tiny_log_has_every_page(n_rows, time):
    events = pd.DataFrame({"user": [0, 0, 1, 1, 2], "item": list("abacb"), "time": [1, 1, 1, 2, 3]})
    model, n_items = fit(events[:n_rows], time=time), min(n_rows, 3)
    assert len(model.complementary_items("a")) == n_items - 1
    # While a user has every item, training has no negatives, and no item gets a vector.
    assert len(model.similar_items("a")) == 3 * (n_rows == 5)
    assert len(model.recommend(9, recent=["a"])) == n_items - 1
    assert model.recommend_users("a")["user"].tolist() == [2] * (n_rows == 5)
