"""Boosts, pins and several caps, against lists that are sorted by hand."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.sparse import csr_array

from sk_isrank import EventRecommender
from sk_isrank._kernels.arrange import arrange_lists
from sk_isrank._kernels.arrays import as_interactions, frozen
from sk_isrank._serving import filters

from ..files.test_files import saved
from ..kernels import twins
from .logs import fit, fit_everything, groceries, small

pytestmark = pytest.mark.filterwarnings("error")

USERS = [0, 1, 7, 205, 999]  # The last two have only a profile, and nothing.
NEW = {"filter_already_liked_items": True}


@pytest.fixture(scope="module")
def model():
    return fit_everything()


@pytest.fixture(scope="module")
def factors(model):
    values = np.random.default_rng(0).lognormal(0, 3, len(model.item_ids_))
    return pd.Series(values, pd.Index(model.item_ids_, name="item"), name="boost")


def by_user(factors):
    tables = (
        factors.sample(60, random_state=user).reset_index().assign(user=user) for user in USERS[1:]
    )
    return pd.concat(tables)


def arranged(ranked, n, pins=(), groups=lambda item: (), cap=1):
    """Return what the twin makes of each user's table of all their items, best first."""
    return {
        user: twins.arrange(table["item"].tolist(), dict(pins), groups, lambda _: cap, n)
        for user, table in ranked.groupby("user")
    }


def as_dict(lists):
    return lists.groupby("user")["item"].agg(list).to_dict()


@given(st.data())
def test_the_kernel_equals_its_twin(data):
    items = st.permutations(range(12))
    ranked = [data.draw(items)[: data.draw(st.integers(0, 12))] for _ in range(2)]
    pins = [[item if item < 6 else -1 for item in data.draw(items)[:4]] for _ in range(2)]
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    members, caps = rng.random((12, 4)) < 0.3, rng.integers(1, 3, 4, np.int32)
    padded = np.array([[*row, *[-1] * (12 - len(row))] for row in ranked])
    room, out = caps.copy(), np.full((2, 6), -1, np.int32)
    arrange_lists(
        frozen(padded, np.int32),
        frozen(pins, np.int32),
        as_interactions(csr_array(members)),
        room,
        out,
    )
    for row in range(2):
        theirs = {rank + 1: item for rank, item in enumerate(pins[row]) if item >= 0}
        expected = twins.arrange(
            ranked[row], theirs, lambda i: members[i].nonzero()[0], caps.item, 6
        )
        assert np.append(pins[row], padded[row])[out[row][out[row] >= 0]].tolist() == expected
    assert (room == caps).all()


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize(
    "options",
    [{}, NEW, {"only_repeats": True}, {"now": 13.0}, {"recent": {0: [3], 999: [104, 108]}}],
)
def test_a_boosted_list_is_the_exact_best_and_is_explained(model, factors, is_shared, options):
    boost = factors if is_shared else by_user(factors)
    every = model.recommend(USERS, 999, **options)
    logs = np.log(every.merge(boost.reset_index(), "left")["boost"].fillna(1))
    scores = model.predict(every, boost=boost, **options)
    # Within a list, the score rises in proportion to the factor's logarithm.
    rises = ((scores - every["score"]) / logs)[(logs.abs() > 1) & (every["score"] > -100)]
    for _, theirs in rises.groupby(every["user"]):
        assert theirs.min() > 0 and np.ptp(theirs) < 1e-3 * theirs.min()
    assert_allclose(scores[logs == 0], every["score"][logs == 0], atol=1e-4)
    ranked = every.assign(score=scores).sort_values("score", ascending=False)
    lists = model.recommend(USERS, 6, boost=boost, **options)
    best = ranked.sort_values("user", kind="stable").groupby("user").head(6)
    assert_allclose(lists["score"], best["score"], atol=1e-4)
    assert as_dict(lists) != arranged(every, 6)
    for _, user in product(range(4), USERS):  # A model that keeps being asked makes a screen.
        alone = model.recommend(user, 6, boost=boost, **options)
        assert alone["item"].tolist() == as_dict(lists).get(user, [])
    reasons = model.explain(lists, boost=boost, **options)
    totals = reasons.groupby(["user", "item"], sort=False)["contribution"].sum()
    assert_allclose(totals, lists["score"], atol=1e-3)
    assert "boost" in set(reasons["term"])

    rules = {"item_groups": {i: i % 5 for i in range(300)}, "max_per_group": 1}
    even = factors.index[factors.index % 2 == 0].tolist()
    for wanted in (even, dict.fromkeys(USERS, even)):
        capped = model.recommend(USERS, 4, boost=boost, items=wanted, **rules, **options)
        expected = arranged(ranked.query("item % 2 == 0"), 4, (), lambda item: [item % 5])
        assert_allclose(capped["score"], model.predict(expected, boost=boost, **options), atol=1e-4)


def test_each_form_of_boost_gives_the_same_lists(model, factors):
    table, theirs = factors.reset_index(), by_user(factors)
    shared = (
        table,
        pl.from_pandas(table).lazy(),
        pa.table(table.rename(columns={"boost": "margin"})),
    )
    nested = {
        user: dict(zip(t["item"], t["boost"], strict=True)) for user, t in theirs.groupby("user")
    }
    for first, *others in (
        (factors, {**factors.to_dict(), 5000: 2}, *shared),
        (
            theirs,
            nested,
            pd.concat([theirs] * 2),
            theirs.set_index(["user", "item"])["boost"],
            {user: pd.Series(each) for user, each in nested.items()},
        ),
    ):
        expected = model.recommend(USERS, boost=first)
        for boost in others:
            assert_frame_equal(model.recommend(USERS, boost=boost), expected)
        chunks = model.recommend_in_chunks(USERS, boost=first, chunk_size=2)
        assert_frame_equal(pd.concat(chunks, ignore_index=True), expected)
        assert_frame_equal(
            EventRecommender.load(saved(model)).recommend(USERS, boost=first), expected
        )
    assert_frame_equal(model.recommend(USERS, boost={}), model.recommend(USERS), atol=1e-5)
    assert model.recommend_for_history([3], 1, boost={104: 1e30})["item"].tolist() == [104]


def test_a_factor_of_two_doubles_the_odds_of_later_events():
    """Users choose by a softmax, so a boost must raise a score as much as twice the chance does."""
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(1500, 3)) @ rng.normal(size=(3, 150))
    draws = np.argsort(-logits - rng.gumbel(size=logits.shape))[:, :13]
    log = pd.DataFrame({"user": np.arange(1500).repeat(13), "item": draws.ravel()})
    log["time"] = np.tile(np.arange(13), 1500)
    model = fit(log.query("time < 12"), time="time")
    lists = model.recommend(range(1500), 40)
    unit = model.predict(lists[:1], boost={lists["item"][0]: 2})[0] - lists["score"][0]
    is_hit = lists["item"] == draws[lists["user"], 12]
    scores = lists["score"].to_numpy().reshape(-1, 40)[is_hit.groupby(lists["user"]).any()] / unit

    def likelihood(odds):
        return (
            np.log(odds) * lists["score"][is_hit].sum() / unit - np.log((odds**scores).sum(1)).sum()
        )

    assert 1.7 < max(np.linspace(1.05, 5, 80), key=likelihood) < 2.4


@pytest.mark.parametrize("page", ["similar_items", "complementary_items"])
def test_the_item_pages_take_boosts_and_pins(model, factors, page):
    call, column = getattr(model, page), page.removesuffix("s")
    options = {"include_self": False} if page == "similar_items" else {}
    every = call([3, 104], 999, **options)
    scored = every.assign(score=model.predict(every, boost=factors))
    expected = (
        scored.sort_values(["item", "score"], ascending=[True, False]).groupby("item").head(5)
    )
    for boost in (factors, factors.reset_index()):
        lists = call([3, 104], 5, boost=boost, **options)
        assert lists[column].tolist() == expected[column].tolist() != every[column][:10].tolist()
    totals = model.explain(lists, boost=factors).groupby(["item", column], sort=False)[
        "contribution"
    ]
    assert_allclose(totals.sum(), lists["score"], atol=1e-4)
    own = pd.DataFrame({"item": [104], column: 9, "boost": 1e30})
    assert call([3, 104], 1, boost=own, **options)[column].tolist() == [every[column][0], 9]
    assert call([3, 104], 2, pinned={2: 3}, **options)[column].eq(3).tolist() == [False] * 3 + [
        True
    ]


@pytest.mark.parametrize("factor", [0, -1, np.nan, None, np.inf])
def test_a_factor_that_is_not_positive_is_refused(model, factor):
    table = pd.DataFrame({"item": [3, 4], "boost": [2, factor]})
    for boost in ({3: 2, 4: factor}, table, table.assign(user=0), {0: {4: factor}}):
        with pytest.raises(ValueError, match="zero, negative, infinite or missing"):
            model.recommend(0, boost=boost)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"boost": [3, 4]}, "must map each item"),
        ({"boost": {3: "much"}}, "a number"),
        ({"boost": pd.Series([2.0, 3.0])}, "numbers its rows"),
        ({"boost": pd.DataFrame({"item": 3, "boost": [2, 3]})}, "two different factors"),
        ({"boost": pd.DataFrame({"item": [3], "a": 2, "b": 3})}, "needs the columns"),
        ({"boost": pd.DataFrame({"item": [3], "boost": 2, "customer": 1})}, "not a column"),
        ({"pinned": [3]}, "dict from ranks"),
        ({"pinned": {0: 3}}, "rank"),
        ({"pinned": {1: 3, 2: 3}}, "two ranks"),
        ({"pinned": pd.DataFrame({"item": [3, 4], "rank": 1})}, "two items"),
        ({"pinned": pd.DataFrame({"item": [3], "rank": 1.5})}, "whole number"),
        ({"item_groups": [{3: "a"}, {3: "b"}], "max_per_group": [1]}, "a cap for each"),
        ({"item_groups": pd.DataFrame({"item": [3], "a": 1}), "max_per_group": {"b": 1}}, "'a'"),
    ],
)
def test_a_wrong_rule_is_refused(model, rules, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.recommend(0, **rules)


def test_scores_beside_the_items_to_choose_from_are_not_ignored_in_silence(model):
    found = pd.DataFrame({"user": 0, "item": [3, 104], "relevance": [0.2, 0.9]})
    for items in (found, found.assign(relevance=[1, 2]), {0: {3: 0.2, 104: 0.9}}):
        with pytest.warns(UserWarning, match="Only the ids .* boost="):
            model.recommend(0, items=items)
    assert len(model.recommend(0, items=found[["user", "item"]], boost=found)) == 2


def test_a_rule_is_read_once_and_again_after_an_edit(model, monkeypatch):
    reads, read = [], filters.read_boosts
    monkeypatch.setattr(filters, "read_boosts", lambda *given: reads.append(1) or read(*given))
    for boost in ({8: 1e30, 9: 1.0}, pd.Series({8: 1e30, 9: 1.0})):
        reads.clear()
        assert [model.recommend(0, 1, boost=boost)["item"][0] for _ in range(3)] == [8] * 3
        boost[9] = 1e60
        assert model.recommend(0, 1, boost=boost)["item"][0] == 9 and len(reads) == 2
    first, second = model.recommend(0, 2)["item"]
    for groups in ({first: ["a"], second: ["b"]}, pd.Series({first: ["a"], second: ["b"]})):
        assert second in set(model.recommend(0, 2, item_groups=groups, max_per_group=1)["item"])
        groups[second].append("a")
        assert second not in set(model.recommend(0, 2, item_groups=groups, max_per_group=1)["item"])


def test_pins_stand_at_their_ranks_with_their_scores_and_count_towards_a_cap(model):
    every = model.recommend(USERS, 999)
    pins = {2: 104, 4: int(every["item"][0]), 9: 108}
    lists = model.recommend(USERS, 5, pinned=pins)
    assert as_dict(lists) == arranged(every, 5, {2: 104, 4: pins[4]})
    assert_allclose(lists["score"], model.predict(lists), atol=1e-4)
    rules = {"item_groups": {i: i % 4 for i in range(300)}, "max_per_group": 2}
    capped = model.recommend(USERS, 9, pinned=pins, **rules)
    assert as_dict(capped) == arranged(every, 9, pins, lambda item: [item % 4], 2)
    table = pd.DataFrame({"user": [7, 999], "item": [104, 108], "rank": 1})
    firsts = every.groupby("user")["item"].first().to_dict() | {7: 104, 999: 108}
    assert model.recommend(USERS, 1, pinned=table)["item"].tolist() == list(firsts.values())


def test_a_filter_or_a_dislike_outranks_a_pin(model):
    own, new = groceries().query("user == 0")["item"].iloc[0], 101
    for item, options in (
        (new, {"filter_items": [new]}),
        (new, {"filter_items": {0: [new]}}),
        (new, {"items": [3, 4, 5]}),
        (new, {"items": {0: [3, 4, 5]}}),
        (new, {"recent": [new]}),
        (new, {"only_repeats": True}),
        (own, NEW),
    ):
        expected = model.recommend(0, 3, **options)
        assert_frame_equal(model.recommend(0, 3, pinned={1: item}, **options), expected)
    with pytest.warns(UserWarning, match="pinned item"):
        assert_frame_equal(model.recommend(0, pinned={1: 5000}), model.recommend(0))
    assert model.recommend(0, items=[3, 4], pinned={9: 3})["item"].tolist() == [4, 3]

    log = groceries(40).assign(event="buy")
    log.loc[len(log)] = 0, new, 12.0, "hide"
    hiding = EventRecommender(small(), time="time", kind="event", negative="hide").fit(log)
    lists = hiding.recommend([0, 2], pinned={1: new}, boost={new: 1e30})
    assert lists.query("item == @new")["user"].tolist() == [2]


@pytest.mark.parametrize("n", [3, 8, 40])
def test_several_groupings_take_the_best_item_that_fits(model, n):
    table = pd.DataFrame({"item": range(300)}).eval("brand = item % 7").eval("aisle = item // 40")
    columns = [table.set_index("item")[name] for name in ("brand", "aisle")]
    tags = {item: [f"b{item % 7}", f"a{item // 40}"] for item in range(300)}
    expected = arranged(model.recommend(USERS, 999), n, {2: 104}, tags.get)
    for groups, caps in (
        (columns, 1),
        ([column.to_dict() for column in columns], [1, 1]),
        (pl.from_pandas(table.assign(price=2.5)), {"aisle": 1, "brand": 1}),
        (dict(zip("ab", columns, strict=True)), {"a": 1, "b": 1}),
        (tags, 1),
        (pd.Series(tags).explode().rename_axis("item").reset_index(), 1),
    ):
        lists = model.recommend(USERS, n, item_groups=groups, max_per_group=caps, pinned={2: 104})
        assert as_dict(lists) == expected
    lists = model.recommend(USERS, n, item_groups=table, max_per_group={"brand": 1, "aisle": 3})
    assert lists.groupby(["user", lists["item"] % 7]).size().max() == 1
    assert 1 < lists.groupby(["user", lists["item"] // 40]).size().max() <= 3
