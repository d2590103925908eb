"""The forecast behind the trend."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sk_isrank._data.forecast import forecast, recent_shares
from sk_isrank._data.log import Columns, read_log

from ..events.logs import fit


def pairs_of(events):
    return read_log(events, Columns("user", "item", None, "time")).pairs()


def fading(lifetime, n_events=20_000):
    """A hundred items are launched in as many days, and each sells for about a lifetime."""
    rng = np.random.default_rng(0)
    days = rng.uniform(0, 100, n_events)
    items = (days - rng.exponential(lifetime, n_events)).astype(int) % 100
    return pd.DataFrame({"user": rng.integers(0, 2000, n_events), "item": items, "time": days})


def test_the_half_life_follows_how_quickly_items_fade():
    quick, slow, steady = (forecast(pairs_of(fading(days)))[1] for days in (1, 10, 10_000))
    assert 2 * quick < slow < 10 < steady


def test_the_forecast_foresees_better_than_counts_and_than_the_last_hours():
    events = fading(3)
    pairs, later = pairs_of(events.query("time < 98")), events.query("time >= 98")["item"]
    shares, _ = forecast(pairs)
    later = later[later < 98]
    assert shares.sum() == pytest.approx(1)
    for half_life in (0.02, 1000):
        others = recent_shares(pairs, half_life)
        assert np.log(shares[later]).mean() > np.log(others[later] + 1e-4).mean()


def test_the_unit_of_time_and_a_users_many_repeats_change_nothing():
    events = fading(3)
    shares, half_life = forecast(pairs_of(events))
    assert_allclose(forecast(pairs_of(events.eval("time = 64 * time")))[0], shares, atol=1e-6)
    clicks = pd.DataFrame({"user": -1, "item": 7, "time": np.linspace(90, 99, 2000)})
    with_clicks, slower = forecast(pairs_of(pd.concat([events, clicks])))
    assert with_clicks[7] < 0.01 and slower == pytest.approx(half_life, rel=0.2)


def test_strangers_lists_follow_an_update_at_once():
    events = fading(1)
    model = fit(events.query("time < 90"), time="time")
    assert model.recommend(-1, N=1)["item"][0] in (88, 89)
    assert model.partial_fit(events.query("time >= 90")).recommend(-1, N=1)["item"][0] in (98, 99)


@pytest.mark.parametrize("times", [[5, 5, 5], [1, 2, 3], [-1e300, 0, 1e300]])
def test_a_tiny_log_has_a_forecast(times):
    shares, half_life = forecast(
        pairs_of(pd.DataFrame({"user": 0, "item": [1, 2, 3], "time": times}))
    )
    assert shares.sum() == pytest.approx(1) and half_life > 0


def test_with_positions_the_end_of_one_long_history_is_no_trend():
    short = pd.DataFrame({"user": np.arange(400) // 4, "item": np.arange(400) % 20})
    long = pd.DataFrame({"user": 100 + np.arange(120) // 40, "item": 20 + np.arange(120) % 40})
    events = pd.concat([short, long])
    pairs = pairs_of(events.assign(time=events.groupby("user").cumcount()))
    assert pairs.are_positions and forecast(pairs)[0].argmax() < 20


def test_the_forecast_is_made_for_the_leading_items():
    """Most events go to a steady tail, which would ask for a long half-life."""
    hits, rng = fading(1, 6000), np.random.default_rng(0)
    tail = hits.sample(30_000, replace=True, random_state=0).assign(
        item=100 + rng.integers(3000, size=30_000), time=rng.uniform(0, 100, 30_000)
    )
    shares, half_life = forecast(pairs_of(pd.concat([hits, tail])))
    assert set(np.argsort(-shares)[:2]) == {98, 99} and half_life < 2
