"""Each user's own filters, and caps, with every term of the score."""

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from .logs import CATALOGUE, fit, fit_everything, shop

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*holds dates")

# User 205 has a profile and no events, and user 999 has neither.
USERS = [*range(70), 205, 999]
FAMILY = CATALOGUE.set_index("item")["kind"]
ROWS = [{}, {"filter_already_liked_items": True}, {"only_repeats": True}]


@pytest.fixture(scope="module")
def model():
    return fit_everything()


def some_pairs(seed, share=0.2):
    everything = pd.MultiIndex.from_product([USERS, CATALOGUE["item"]], names=["user", "item"])
    return everything.to_frame(index=False).sample(frac=share, random_state=seed)


def among(lists, pairs):
    keys = ["user", "item"]
    return pd.MultiIndex.from_frame(lists[keys]).isin(pd.MultiIndex.from_frame(pairs))


def capped(lists, cap):
    return lists[lists.groupby(["user", lists["item"].map(FAMILY)]).cumcount() < cap]


def assert_is_the_top_of(lists, longer, n=10):
    top = longer.groupby("user").head(n).reset_index(drop=True)
    assert len(top) > 0
    assert_frame_equal(lists, top.assign(rank=top.groupby("user").cumcount() + 1), atol=1e-4)


@pytest.mark.parametrize("row", ROWS)
def test_filters_and_caps_equal_a_whole_list_that_is_cut_down(model, row):
    whole, allowed, banned = model.recommend(USERS, 999, **row), some_pairs(0), some_pairs(1)
    caps, both = {"item_groups": FAMILY, "max_per_group": 2}, {"items": allowed}
    both["filter_items"], left = banned, whole[among(whole, allowed) & ~among(whole, banned)]
    for options, expected in [
        ({"items": allowed}, whole[among(whole, allowed)]),
        ({"filter_items": banned}, whole[~among(whole, banned)]),
        (both, left),
        (caps, capped(whole, 2)),
        (both | caps, capped(left, 2)),
        (both | {"filter_items": range(20)}, whole[among(whole, allowed)].query("item >= 20")),
        (both | {"items": range(20)}, whole[~among(whole, banned)].query("item < 20")),
    ]:
        assert_is_the_top_of(model.recommend(USERS, **options, **row), expected)


def test_chunks_workers_and_single_users_give_the_same_lists(model):
    for options in ({"filter_items": some_pairs(1)}, {"items": some_pairs(0)}):
        options |= {"item_groups": FAMILY, "max_per_group": 2}
        expected = model.recommend(USERS, **options)
        for size in (1, 30):
            parts = model.recommend_in_chunks(USERS, chunk_size=size, **options)
            assert_frame_equal(pd.concat(parts, ignore_index=True), expected, check_exact=True)
        with joblib.parallel_config("threading", n_jobs=2):
            assert_frame_equal(model.recommend(USERS, **options), expected, check_exact=True)


def test_visitors_have_filters_and_caps(model):
    histories, allowed = some_pairs(2, 0.03), some_pairs(0)
    whole = model.recommend_for_history(histories, 999)
    caps = {"item_groups": FAMILY, "max_per_group": 1}
    lists = model.recommend_for_history(histories, candidates=allowed, **caps)
    assert_is_the_top_of(lists, capped(whole[among(whole, allowed)], 1))
    with pytest.raises(TypeError, match="table of pairs"):
        model.recommend_for_history([1, 2], candidates=allowed)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda table: table])
def test_tables_are_read_as_people_have_them(model, convert):
    pairs, groups = some_pairs(0).reset_index(drop=True), CATALOGUE[["kind", "item"]]
    expected = model.recommend(USERS, items=pairs, item_groups=FAMILY.to_dict(), max_per_group=1)
    untidy = pd.concat([pairs, pairs], ignore_index=True).astype(float).assign(score=1)
    options = {"items": convert(untidy), "item_groups": convert(groups), "max_per_group": 1}
    with pytest.warns(UserWarning, match="not their column 'score'"):
        assert_frame_equal(model.recommend(USERS, **options), expected)
    assert_frame_equal(
        model.recommend(USERS, filter_items=convert(pairs[:0])), model.recommend(USERS)
    )


def test_what_is_missing_from_a_table_of_candidates_is_counted(model):
    pairs = pd.DataFrame({"user": [0, 0, 0], "item": [1, 2, 7777]})
    with pytest.warns(UserWarning) as caught:
        assert sorted(model.recommend([0, 1], items=pairs)["item"]) == [1, 2]
    assert [str(each.message)[:9] for each in caught] == ["1 of the ", "1 user(s)"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filter_items": pd.DataFrame({"user": ["0"], "item": [1]})}, "wrong type"),
        ({"items": pd.DataFrame({"customer": [0], "item": [1]})}, "user and item columns"),
        ({"items": pd.DataFrame({"user": [0], "sku": [1]})}, "'item' is not a column"),
        ({"item_groups": {"1": "a"}}, "wrong type"),
        ({"item_groups": {7777: "a"}}, "none of the model's items"),
        ({"item_groups": {1: [["a"], "b"]}}, "a group, or a list of them"),
        ({"item_groups": ["a", "b"]}, "must map"),
        ({"item_groups": CATALOGUE["kind"]}, "set_index"),
        ({"item_groups": CATALOGUE.assign(more=1)}, "two columns"),
    ],
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.recommend(0, **options, max_per_group=1 if "item_groups" in options else None)


def test_similar_users_share_a_taste():
    model = fit(shop())
    with pytest.warns(UserWarning, match=r"1 user\(s\) are unknown, such as \[7\]"):
        table = model.similar_users([1000, 7, 1001], N=5, filter_users=[1004])
    assert table.columns.tolist() == ["user", "similar_user", "rank", "score"]
    assert table["similar_user"][::5].tolist() == [1000, 1001] and len(table) == 10
    assert np.all(table["user"] % 4 == table["similar_user"] % 4)
    assert 1004 not in table["similar_user"].tolist()
    assert model.similar_users(1000, candidates=[1001, 1008])["similar_user"].tolist() == [
        1008,
        1001,
    ]
