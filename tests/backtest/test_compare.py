"""Today's system as a function, rows by user, measures beyond accuracy, and paired lifts."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal

from sk_isrank.model_selection import TimeSplit, backtest, compare

from ..events.logs import groceries
from .test_backtest import cell, ours

EVENTS = groceries(40).assign(price=lambda rows: rows["item"] % 7 + 1.0)
SPLITS = TimeSplit(cuts=[8, 10])


def first_three(past, users, N):
    return pd.merge(pd.DataFrame({"user": list(users)}), pd.DataFrame({"item": [0, 1, 2]}), "cross")


@pytest.mark.parametrize("replay", [False, True])
def test_the_rows_by_user_average_to_the_table_and_give_the_lifts(replay):
    models = {"ours": ours(repeats=True, value="price"), "today": first_three}
    table, rows = (
        backtest(models, EVENTS, SPLITS, K=3, replay=replay, by_user=b) for b in (False, True)
    )
    keys = ["model", "split", "users", "metric"]
    assert not rows.duplicated([*keys, "user"]).any() and set(rows["weight"]) == {1 + replay}
    means = rows.groupby(keys)["value"].mean()
    assert table.set_index(keys)["value"][means.index].tolist() == pytest.approx(means.tolist())
    lifts = compare(rows, "today")
    totals = rows.query("metric == 'hit_value'").groupby("model")["value"].sum()
    row = lifts.query("model == 'ours' and users == 'all' and metric == 'hit_value'").iloc[0]
    assert 0 < row["low"] < row["lift"] == pytest.approx(totals["ours"] / totals["today"] - 1)
    assert list(lifts) == ["model", "users", "metric", "lift", "low", "high"]
    assert_frame_equal(compare(pl.from_pandas(rows), "today").to_pandas(), lifts, check_dtype=False)


def test_the_measures_beyond_accuracy_equal_a_count_by_hand():
    options = {"K": 3, "repeats": True, "value": "price"}
    table = backtest({"today": first_three}, EVENTS, TimeSplit(cuts=[10]), **options)
    past, later = EVENTS.query("time < 10"), EVENTS.query("time >= 10")
    audiences = past.groupby("item")["user"].nunique()
    found = table.query("model == 'today' and users == 'all'").set_index("metric")["value"]
    assert found["coverage"] == 3 / len(audiences) and found["top_item_share"] == 1
    assert found["novelty"] == pytest.approx(-np.log2((audiences[:3] + 1) / 41).mean())
    assert found["hit_value"] == pytest.approx(later.query("item < 3")["price"].sum() / 40)
    own = table.query("model == 'own history' and users == 'all'").set_index("metric")["value"]
    assert own["top_item_share"] < 0.4 and own["coverage"] > 5 * found["coverage"]
    assert "hit_value" not in set(backtest({}, EVENTS, SPLITS)["metric"])


def test_a_function_sees_a_users_events_up_to_each_basket_and_no_further():
    seen = []

    def in_past(past, users, N):
        seen.append(past["time"].max() // 1)
        return past[past["time"] == past.groupby("user")["time"].transform("max")][["user", "item"]]

    def apart(past, users, N, recent=None):
        assert past["time"].max() < 10
        return in_past(pd.concat([past, recent]), users, N)

    options = {"repeats": True, "replay": True}
    table = backtest({"a": in_past, "b": apart}, EVENTS, TimeSplit(cuts=[10]), **options)
    assert seen == [9, 9, 10, 10] and cell(table, "a").tolist() == cell(table, "b").tolist()


def simulated(rng, n_users, rate):
    """Users differ in how easy they are, in what suits them, and in their baskets in each split."""
    ease, suits = rng.gamma(2, 0.5, n_users).clip(max=3), rng.uniform(0.4, 2, n_users)
    users, splits = np.nonzero(rng.random((n_users, 3)) < 0.7)
    weights = rng.geometric(0.3, n_users)[users]
    blocks = []
    for model, chances in (("new", rate * ease * suits), ("old", rate * ease)):
        values = rng.binomial(weights, chances[users]) / weights
        columns = {"split": splits, "user": users, "value": values, "weight": weights}
        blocks.append(pd.DataFrame(columns).assign(model=model, users="known", metric="hit_rate"))
    return pd.concat(blocks)


@pytest.mark.parametrize(("n_users", "rate"), [(60, 0.15), (400, 0.02)])
def test_the_interval_covers_the_true_lift_95_times_in_100(n_users, rate):
    rng = np.random.default_rng(0)
    rows = pd.concat(compare(simulated(rng, n_users, rate), "old")[-1:] for _ in range(2000))
    assert 0.93 <= np.mean((rows["low"] < 0.2) & (rows["high"] > 0.2)) <= 0.97


def test_pairing_finds_a_small_steady_lead_and_zeros_give_no_claim():
    old = simulated(np.random.default_rng(0), 50, 0.15).query("model == 'old'")
    for factor, expected in ((1.01, [0.01] * 3), (0, [-1, -1, np.inf])):
        both = pd.concat([old, old.assign(model="new", value=factor * old["value"])])
        assert compare(both, "old").iloc[0, 3:].tolist() == pytest.approx(expected)


def test_a_comparison_that_cannot_be_made_is_refused():
    rows = simulated(np.random.default_rng(0), 50, 0.15)
    for table, against, message in (
        (backtest({}, EVENTS, SPLITS), "popular", "by_user=True"),
        (rows, "older", "'new', 'old'"),
        (rows[1:], "old", "different users"),
    ):
        with pytest.raises(ValueError, match=message):
            compare(table, against)
