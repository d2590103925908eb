"""Kinds of event: a target, other kinds that are worth what they foretell, and negative ones."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from sk_isrank import EventRecommender
from sk_isrank._data.stored import flatten
from sk_isrank.metrics import list_metrics
from sk_isrank.model_selection import TimeSplit, backtest

from ..every_call import reloaded
from ..terms.test_contract import assert_agreement
from .logs import assert_same_factors, funnel, small

pytestmark = pytest.mark.filterwarnings("error")

EVENTS, USERS, PAIR = funnel(), range(400), ["user", "item"]
PAST, LATER = EVENTS.query("time < 54"), EVENTS.query("time >= 54")
BOUGHT = PAST.query("event == 'buy'")
ANY_ITEM = {"filter_already_liked_items": False}


def fit(events=PAST, **params):
    params = {"time": "time", "kind": "event", "target": "buy", "sequential": False} | params
    return EventRecommender(small(), **params).fit(events)


def fit_untimed(events=PAST, **params):
    return fit(events.drop(columns="time"), time=None, **params)


def ndcg(lists):
    return list_metrics(lists, LATER, seen=PAST, kind="event", target="buy")["ndcg"]


def rows(user, items, event, time):
    return pd.DataFrame({"user": user, "item": items, "event": event, "time": time})


def listed(model, user, **options):
    return set(model.recommend(user, 500, **options)["item"])


@pytest.fixture(scope="module")
def fitted():
    return fit()


@pytest.fixture
def model(fitted):
    return copy.copy(fitted)


@pytest.mark.parametrize("n_users", [100, 400])
def test_it_beats_the_target_alone_all_kinds_as_one_and_the_own_events(n_users):
    past, bought = (table[table["user"] < n_users] for table in (PAST, BOUGHT))
    as_one = fit(past, kind=None, target=None)
    own = past.assign(score=0.5 ** ((54 - past["time"]) / 3)).groupby(PAIR)[["score"]].sum()
    rivals = [
        fit(bought, kind=None, target=None).recommend(range(n_users)),
        as_one.recommend(range(n_users), filter_items=bought[PAIR], **ANY_ITEM),
        own.drop(bought.set_index(PAIR).index).reset_index(),
    ]
    assert ndcg(fit(past).recommend(range(n_users))) > 1.03 * max(map(ndcg, rivals))


def test_where_only_carts_are_bought_it_is_far_ahead_of_all_kinds_as_one():
    """Each user's cart is older than their many views, so nothing but its kind gives it away."""
    rng, users = np.random.default_rng(0), np.arange(600)
    visits = [(users, day + rng.random(600), rng.integers(900, size=600)) for day in (0, 6, 12, 18)]
    tables = []
    for who, times, carted in visits:
        tables += [rows(who, carted, "cart", times), rows(who, carted, "buy", times + 4)]
        tables += [rows(who, rng.integers(900, size=600), "view", times + n / 9) for n in range(9)]
    events = pd.concat(tables)
    past, later = events.query("time < 21"), events.query("time >= 21")
    as_one = fit(past, kind=None, target=None)
    bought = past.query("event == 'buy'")
    lists = (
        fit(past).recommend(users),
        as_one.recommend(users, filter_items=bought[PAIR], **ANY_ITEM),
    )
    ours, rival = (list_metrics(each, later[PAIR])["ndcg"] for each in lists)
    assert ours > 0.9 and ours > 1.5 * rival


@pytest.mark.parametrize("fit", [fit, fit_untimed])
def test_a_cart_is_worth_more_than_a_view_and_only_a_purchase_is_already_liked(fit):
    lists = (model := fit()).recommend(USERS, 3)
    assert lists.merge(BOUGHT, on=PAIR).empty
    assert len(lists.merge(PAST.query("event == 'cart'")[PAIR].drop_duplicates())) > 0.5 * len(
        lists
    )
    assert model.summary().set_index(["list", "term"])["gain"]["new", "cart events"] > 0.05
    assert_agreement(model, PAST, [0, 1, 2, 999])


def test_buy_again_holds_only_what_was_bought(model):
    again = pd.concat([PAST, BOUGHT[::2].eval("time = time + 0.5")])
    model = fit(again, repeats=True)
    for options in ({}, {"items": PAST[PAIR]}):
        lists = model.recommend(USERS, 50, only_repeats=True, **options)
        assert set(zip(*lists[PAIR].T.values, strict=True)) == set(BOUGHT.set_index(PAIR).index)
    assert_agreement(model, again, [0, 1, 2, 999])


def test_a_view_and_a_purchase_of_one_item_are_no_repeat():
    model = fit(PAST.drop_duplicates([*PAIR, "event"]))
    with pytest.raises(ValueError, match="takes an item twice"):
        model.recommend(0, only_repeats=True)
    assert "0% of the events" in set(model.summary()["note"])


def test_strangers_get_what_sells_and_not_what_is_viewed(model):
    assert (model.recommend(999, 20)["item"] < 100).all()


def test_a_kind_can_be_worth_less_than_nothing():
    """A user hides some of the items that suit them, and never buys one of those."""
    hidden = funnel(seed=1).query("event == 'view' and time < 54").assign(event="hide")
    hidden = hidden[~hidden.set_index(PAIR).index.isin(EVENTS.set_index(PAIR).index)]
    model = fit(pd.concat([PAST, hidden]))
    assert model.weights_["hide.open"] < 0
    assert len(model.recommend(USERS).merge(hidden, on=PAIR)) < 40


def test_a_kind_that_says_nothing_of_taste_does_not_reach_the_factors(fitted):
    shown = pd.concat([PAST] * 3).assign(event="impression")
    shown["item"] = np.random.default_rng(0).integers(200, size=len(shown))
    model = fit(pd.concat([PAST, shown]))
    assert_array_equal(model.estimator_.item_factors_, fitted.estimator_.item_factors_)
    assert ndcg(model.recommend(USERS)) > 0.95 * ndcg(fitted.recommend(USERS))
    notes = reloaded(model).partial_fit(LATER).summary().set_index("term")["note"]
    assert set(notes[["impression events"]]) == {"no sign of taste"}


def test_a_user_without_a_target_event_is_served_from_their_others(model):
    lists = model.partial_fit(rows(777, [1, 5, 9, 9], ["view"] * 3 + ["cart"], 54)).recommend(
        777, 5
    )
    assert lists["item"][0] == 9 and (lists["item"] % 4 == 1).all() and not lists["fallback"].any()


def test_a_purchase_closes_the_cart(model):
    pair = pd.DataFrame({"user": [777], "item": 9})
    model.partial_fit(rows(777, [1, 5, 9], ["view", "view", "cart"], 54))
    assert model.explain(pair, 1).loc[0, ["term", "because"]].tolist() == ["cart events", 9]
    carts = [model._model.model.predictor.parts[f"cart.{part}"] for part in ("open", "strength")]

    def open_values():
        request = model._model.request(np.flatnonzero(model.user_ids_ == 777), "anything")
        users, _ = model._model.model.predictor.users_of(request)
        return [(part.table(users) @ part.weights).any() for part in carts]

    assert all(open_values())
    model.partial_fit(rows(777, [9], "buy", 54.1))
    assert not any(open_values())
    assert 9 not in listed(model, 777)


def test_visitors_have_kinds(model):
    items, kinds = [1, 5, 9, 13], ["view", "buy", "Cart", "view"]
    lists = model.recommend_for_history(items, 50, kinds=kinds)
    assert lists["item"][0] == 9 and set(items) - set(lists["item"]) == {5}
    table = rows(0, items, kinds, range(4)).drop(columns="time")
    assert_frame_equal(model.recommend_for_history(table, 50).drop(columns="user"), lists)
    assert model.recommend_for_history(items, 1, kinds="cart")["item"][0] in items
    for history in (items, table[PAIR]):
        assert not set(model.recommend_for_history(history, 50)["item"]) & set(items)
    with pytest.raises(ValueError, match="Got 2 kinds for 4 items"):
        model.recommend_for_history(items, kinds=kinds[:2])
    with pytest.raises(ValueError, match="fitted with kind="):
        fit(kind=None, target=None).recommend_for_history(items, kinds=kinds)


def test_updates_keep_up_with_a_refit(fitted):
    model = fit(PAST.query("time < 40"))
    for _, days in PAST.query("time >= 40").groupby(PAST["time"] // 5):
        model.partial_fit(days)
    assert ndcg(model.recommend(USERS)) > 0.93 * ndcg(fitted.recommend(USERS))
    with pytest.warns(UserWarning, match=f"Skipped {len(days):,} event"):
        model.partial_fit(days)
    # The same user, item and time are another event if the kind differs.
    assert 9 not in listed(
        model.partial_fit(rows(777, 9, ["view"], 54)).partial_fit(rows(777, 9, ["buy"], 54)), 777
    )


def test_without_kinds_or_with_only_targets_the_model_is_the_same():
    expected = fit(kind=None, target=None).recommend(USERS)
    for target in (None, ["view", "cart", "buy"]):
        found = fit(target=target).recommend(USERS)
        assert_allclose(found["score"], expected["score"], atol=0.02)


def test_several_targets():
    lists = fit(target={"buy", "cart"}).recommend(USERS)
    assert lists.merge(PAST.query("event != 'view'"), on=PAIR).empty
    assert not lists.merge(PAST, on=PAIR).empty


DISLIKES = pd.concat(
    [rows(0, [0, 4, 8, 12, 500], "dislike", 53.9), rows(888, range(90), "dislike", 3)]
)


@pytest.fixture(scope="module", params=[fit, fit_untimed])
def disliking(request):
    bought = rows(0, [4, 4], "buy", [1, 2])
    return request.param(pd.concat([PAST, bought, DISLIKES]), negative="dislike")


def test_a_disliked_item_is_in_no_list(disliking):
    banned = {0, 4, 8, 12}
    for model in (disliking, reloaded(disliking), pickle.loads(pickle.dumps(disliking))):
        for options in ({}, ANY_ITEM, {"items": range(20)}, {"items": {0: range(20)}, **ANY_ITEM}):
            assert (found := listed(model, 0, **options)) and not found & banned
        assert min(listed(model, 888)) == 90 and 0 in listed(model, 4, **ANY_ITEM)
    if disliking.time:
        assert not listed(disliking, 0, only_repeats=True) & banned
    lists = disliking.recommend_for_history(
        [0, 4, 4, 0], 500, kinds=["dislike", "buy"] * 2, **ANY_ITEM
    )
    assert 0 in set(lists["item"]) and 4 not in set(lists["item"])


def test_only_a_later_target_event_lifts_a_dislike(disliking):
    model = copy.copy(disliking).partial_fit(rows(0, [0, 8], ["buy", "view"], 54))
    assert listed(model, 0, **ANY_ITEM) & {0, 4, 8} == {0}
    assert 0 not in listed(model.partial_fit(rows(0, [0], "dislike", 54.1)), 0, **ANY_ITEM)
    model.partial_fit(rows(0, [12], "buy", 20))  # It came late, but it happened first.
    assert (12 in listed(model, 0, **ANY_ITEM)) == (model.time is None)


def test_a_dislike_never_counts_as_liking(fitted):
    dislikes = PAST[::3].assign(event="dislike", item=lambda each: each["item"] ^ 1)
    model = fit(pd.concat([PAST, dislikes]), negative="dislike")
    assert_array_equal(model.estimator_.item_factors_, fitted.estimator_.item_factors_)
    updated = copy.copy(model).partial_fit(rows([5], 1, "dislike", 54))
    assert_allclose(updated.estimator_.item_factors_, model.estimator_.item_factors_)
    updated.partial_fit(rows([777], 1, "dislike", 55))
    assert 1 not in listed(updated, 5) | listed(updated, 777) and updated.last_time_ == 55


def test_forgetting_takes_every_kind_along_and_keeps_the_others_dislikes(disliking):
    model = reloaded(copy.copy(disliking).forget([888, 7], [8]))
    assert not {888, 7} & set(model.user_ids_) and 0 in listed(model, 888)
    model.partial_fit(rows(range(4, 40, 4), 500, "buy", 54))
    assert not listed(model, 0, **ANY_ITEM) & {0, 4, 8, 12, 500} and 500 in listed(model, 44)


def test_forgetting_a_user_leaves_the_term_of_a_log_without_them(model):
    found = flatten(model.forget(7)._model.model.terms[-1], "")
    for name, array in flatten(fit(PAST.query("user != 7"))._model.model.terms[-1], "").items():
        assert_array_equal(found[name], array, err_msg=name)


SPELLINGS = {
    "case and spaces": (
        lambda e: e["event"].where(e.index % 2 == 0, " " + e["event"].str.upper()),
        "Buy ",
    ),
    "integers": (lambda e: e["event"].map({"view": 3, "cart": 1, "buy": 2}), 2),
    "floats": (lambda e: e["event"].map({"view": 0.0, "cart": 1.0, "buy": 2.0}), "2"),
    "categories": (
        lambda e: pd.Categorical(e["event"], ["view", "cart", "buy", "unused"]),
        ["buy"],
    ),
}


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_spelling_of_the_kinds_does_not_change_the_model(fitted, spelling, convert):
    spell, target = SPELLINGS[spelling]
    model = fit(convert(PAST.assign(event=spell)[::-1]), target=target)
    assert_allclose(model.predict(PAST[PAIR]), fitted.predict(PAST[PAIR]), atol=1e-5)


def test_kinds_as_booleans():
    is_bought = PAST["event"] == "buy"
    model = reloaded(fit(PAST.assign(event=is_bought), target=np.True_))
    assert_same_factors(model, fit(PAST.assign(event=np.where(is_bought, "buy", "other"))))
    assert model.target is True


@pytest.mark.parametrize("target", [["buy", "cart"], ("buy",), {"buy"}, np.array(["buy"])])
def test_a_collection_of_targets_is_saved(target):
    model = reloaded(fit(PAST[::9], target=target)).partial_fit(LATER)
    assert sorted(model.target) == sorted(target)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"target": "purchase"}, r"target names 'purchase'.*\['buy', 'cart', 'view'\]"),
        ({"negative": "carts"}, r"names 'carts'.*mean 'cart'.*\['buy', 'cart', 'view'\]"),
        ({"target": ["buy", "veiw"]}, "target names 'veiw'.*mean 'view'"),
        ({"negative": "BUY"}, r"both a target and negative.*\['buy', 'cart', 'view'\]"),
        ({"target": None, "negative": ["buy", "cart", "view"]}, "Every kind is negative"),
        ({"target": []}, "target is empty"),
        ({"kind": None}, "need kind="),
        ({"kind": "type"}, "kind='type' is not a column"),
        ({"kind": "item"}, "200 kinds, past the limit of 32"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        fit(**params)


@pytest.mark.parametrize("missing", [None, " "])
def test_missing_kinds_are_counted(missing):
    events = PAST.assign(event=PAST["event"].where(np.arange(len(PAST)) >= 3, missing))
    with pytest.raises(ValueError, match=r"3 row\(s\) have a missing kind"):
        fit(events)


@pytest.mark.parametrize(
    "change", [{"target": "cart"}, {"negative": "view"}, {"kind": None, "target": None}]
)
def test_only_a_fit_can_change_the_roles(model, change):
    with pytest.raises(ValueError, match="Call fit"):
        model.set_params(**change).partial_fit(LATER)


def test_a_kind_with_a_handful_of_rows_does_no_harm(fitted):
    model = fit(pd.concat([PAST, PAST[:3].assign(event="share")]))
    assert ndcg(model.recommend(USERS)) > 0.98 * ndcg(fitted.recommend(USERS))


def test_a_kind_that_first_comes_in_an_update_is_kept_as_a_fit_would_keep_it(model):
    later = pd.concat([LATER, rows([0, 777], 555, "share", 55)])
    with pytest.warns(UserWarning, match=r"\['share'\] are new"):
        model = reloaded(model.partial_fit(later))
    expected = fit(pd.concat([PAST, later]))
    assert model.weights_.keys() == expected.weights_.keys() >= {"share.open"}
    assert_frame_equal(model.recommend(USERS), expected.recommend(USERS))
    with pytest.warns(UserWarning, match=f"Skipped {len(later):,} event.* already has"):
        model.partial_fit(later)


@pytest.mark.parametrize("name", ["hide", "unview"])
def test_a_kind_can_be_declared_before_its_first_row(name):
    with pytest.warns(UserWarning, match=f"No row has the kind.*{name}"):
        model = reloaded(fit(negative=name))
    hidden = rows(0, model.recommend(0, 2)["item"], name, 54.0)
    assert listed(model, 0, recent=hidden, filter_recent=False).isdisjoint(hidden["item"])
    assert listed(model.partial_fit(hidden), 0).isdisjoint(hidden["item"])


def test_a_backtest_and_a_search_run_although_a_kind_starts_after_the_cut():
    events = pd.concat([EVENTS, rows(range(9), 3, "hide", 58.0)])
    model, cv = clone(fit()).set_params(negative="hide"), TimeSplit(cuts=[54])
    with pytest.warns(UserWarning, match="No row has the kind"):
        table = backtest({"ours": model}, events, cv)
        (score,) = cross_val_score(model, events, cv=cv, error_score="raise")
    assert table.query("model == 'ours' and metric == 'ndcg'")["value"].min() > 0.1 < score


def test_a_few_purchases_by_chance_do_not_decide_the_popular_list():
    rng = np.random.default_rng(0)
    items = (400 * rng.random(30_000) ** 2).astype(int)
    events = rows(rng.integers(6000, size=len(items)), items, "view", rng.random(len(items)))
    events.loc[:59, "event"] = "buy"
    assert fit(events, repeats=False).recommend(-1)["item"].max() < 15


def test_kinds_may_be_bytes(fitted):
    events = pl.from_pandas(PAST).with_columns(pl.col("event").cast(pl.Binary))
    for target in ("buy", b"buy"):
        assert fit(events, target=target).weights_ == fitted.weights_


def test_only_a_targets_value_is_read():
    values = PAST["event"].map({"buy": 2.0, "cart": -1.0, "view": np.nan})
    model = fit(PAST.assign(quantity=values), value="quantity")
    assert_same_factors(
        model, fit(PAST.assign(quantity=values.clip(0).fillna(0)), value="quantity")
    )
    for params in ({"target": "cart"}, {"kind": None, "target": None}):
        with pytest.raises(ValueError, match=r"Negative values.*'return'.*kind='event'"):
            fit(PAST.assign(quantity=values.fillna(1)), value="quantity", **params)


@pytest.mark.parametrize("fit", [fit, fit_untimed])
def test_a_log_too_small_for_a_trial_still_prefers_the_cart(fit):
    events = pd.concat(
        [PAST.query("user < 6"), rows(0, [101], "cart", 54), rows(0, [101], "view", 53.9)]
    )
    assert 101 in set(fit(events).recommend(0, 15)["item"])


def test_target_events_only_at_the_end_of_the_log():
    events = pd.concat([PAST.query("event != 'buy'"), LATER, LATER.eval("time = time + 0.1")])
    assert len(fit(events, sequential="auto").recommend(USERS)) == 4000
