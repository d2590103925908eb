"""No one source owns the model: not a bot, a batch of wrong dates, an import or copied rows."""

import copy
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from sk_isrank import EventRecommender
from sk_isrank._data import times
from sk_isrank._data.log import Columns, read_log
from sk_isrank._data.timing import SLIGHT
from sk_isrank.metrics import list_metrics
from sk_isrank.model_selection import TimeSplit, backtest

from ..files.test_files import saved
from .logs import small

pytestmark = pytest.mark.filterwarnings("ignore:.*outlying time")


def seasons():
    """Customers buy baskets of five, from their own category, among the items then in fashion."""
    rng = np.random.default_rng(0)
    users, days = rng.integers(0, 800, 4200).repeat(5), np.sort(rng.uniform(0, 210, 4200)).repeat(5)
    items = np.abs(days / 2 + rng.normal(0, 5, len(days))).astype(int) * 4 + users % 4
    return pd.DataFrame({"user": users, "item": items, "time": days})


EVENTS = seasons()
PAST, NEXT = EVENTS.query("time < 200"), EVENTS.query("time >= 200")
SIZE = int(0.12 * len(PAST))


def bots(count, since, n_items=400):
    rng = np.random.default_rng(0)
    added = {"user": -1 - rng.integers(count, size=SIZE), "item": rng.integers(n_items, size=SIZE)}
    return pd.concat([PAST, pd.DataFrame(added).assign(time=rng.uniform(since, 200, SIZE))])


def restamped(rows, stamp):
    return PAST.assign(time=PAST["time"].mask(PAST.index.isin(PAST.index[rows]), stamp))


DAMAGES = {
    "a bot at the end": partial(bots, 1, 199.9),
    "a bot for weeks": partial(bots, 1, 176),
    "bots at the end": partial(bots, 50, 199.9),
    "bots that push old items": partial(bots, 50, 176, 20),
    "a new id for each event": partial(bots, 10**9, 176, 20),
    "an import at one instant": partial(restamped, slice(SIZE), 200.0),
    "a day a year ahead": partial(restamped, slice(5000, 5100), PAST["time"] + 500),
    "a week ten years ahead": partial(restamped, slice(5000, 5700), PAST["time"] + 3650),
    "a week decades back": partial(restamped, slice(5000, 5700), PAST["time"] - 14_600),
}


def fit(events, is_full=False, seed=0):
    model = EventRecommender(small(n_neighbors=20 * is_full, random_state=seed), time="time")
    return model.set_params(sequential=is_full, repeats=is_full).fit(events)


def ndcg(model):
    lists = model.recommend(NEXT["user"].unique(), filter_already_liked_items=True)
    return list_metrics(lists, NEXT, seen=PAST)["ndcg"]


@pytest.fixture(scope="module", params=[False, True], ids=["trend", "full"])
def clean(request):
    return fit(PAST, request.param)


@pytest.mark.parametrize("name", DAMAGES)
def test_damage_costs_under_five_per_cent(clean, name):
    models = [fit(DAMAGES[name](), clean.repeats, seed) for seed in range(3)]
    assert np.mean(list(map(ndcg, models))) > 0.95 * ndcg(clean)
    assert models[0].last_time_ == pytest.approx(200, abs=0.2)
    assert models[0].recommend(10**9)["item"].min() > 350


def test_an_import_during_a_day_costs_little_more_than_that_days_own_events(clean):
    model = fit(restamped(slice(SIZE), 199 + PAST["time"] % 1), clean.repeats)
    assert ndcg(model) > 0.95 * ndcg(fit(PAST.query("time < 199"), clean.repeats))


@pytest.mark.parametrize("name", [name for name in DAMAGES if "bot" in name or "new id" in name])
def test_bots_in_an_update_cost_under_five_per_cent(clean, name):
    model = copy.copy(clean).partial_fit(DAMAGES[name]().query("user < 0"))
    assert ndcg(model) > 0.95 * ndcg(clean)


@pytest.mark.parametrize("rows", [[-1] * 2000, list(range(-300, 0)) * 9], ids=["one", "many"])
def test_copied_rows_count_once(clean, rows):
    copied = pd.concat([PAST, PAST.iloc[rows]])
    model = fit(copied, clean.repeats)
    assert model.half_life_ == clean.half_life_ and model.weights_ == clean.weights_
    assert_frame_equal(model.recommend(range(50)), clean.recommend(range(50)))


def test_copied_rows_do_not_move_a_backtest():
    events = PAST[:3000].assign(note=[[0]] * 3000, code=None)
    copied, models = events.iloc[[*range(3000), *[-1] * 2000]], {}
    assert_frame_equal(*(backtest(models, log, TimeSplit()) for log in (copied, events)))


@pytest.mark.parametrize("time", [0, 5, 9])
def test_an_instant_that_fills_several_windows_leaves_none_empty(time):
    events = pd.DataFrame({"time": [*range(10), *[time] * 90], "user": range(100)})
    assert len(list(TimeSplit(3).split(events))) == 3


@pytest.mark.parametrize(
    ("ahead", "n_days", "has_clock"),
    [(3650, 1, False), (365, 1, False), (200, 3, True), (60, 2, True), (1, 1, True)],
)
def test_an_update_with_wrong_dates_is_harmless(clean, ahead, n_days, has_clock, monkeypatch):
    def sent(events, days=0):
        """Set the clock to the end of some events, and return them with their times moved."""
        now = 1e9 + 86_400 * events["time"].max()
        monkeypatch.setattr(times.system_time, "time", lambda: now)
        moved = events["time"] + days
        return events.assign(time=1e9 + 86_400 * moved if has_clock else moved)

    model = fit(sent(PAST.query("time < 185")), clean.repeats)
    right, wrong = copy.copy(model), PAST[PAST["time"].between(185, 185 + n_days)]
    before = model.last_time_
    right.partial_fit(sent(wrong))
    model.partial_fit(sent(wrong, ahead))
    assert model.last_time_ == before  # A job that asks for the events since then still gets them.
    assert ndcg(model) > 0.95 * ndcg(fit(sent(PAST.query("time < 185")), clean.repeats))
    for _, day in PAST[PAST["time"] > 185 + n_days].groupby(PAST["time"] // 3):
        model = EventRecommender.load(saved(model)).partial_fit(sent(day))
        assert model.last_time_ == right.partial_fit(sent(day)).last_time_
    assert ndcg(model) > 0.95 * ndcg(right)


@pytest.mark.parametrize("pause", [60, 365])
def test_a_real_pause_changes_nothing_and_late_events_do_not_undo_it(clean, pause):
    paused = fit(PAST.query("time < 185"), clean.repeats)
    steady = copy.copy(paused)
    for _, day in PAST.query("time >= 185").groupby(PAST["time"] // 3):
        paused.partial_fit(day.assign(time=day["time"] + pause))
        steady.partial_fit(day)
    assert paused.last_time_ == steady.last_time_ + pause and ndcg(paused) > 0.97 * ndcg(steady)
    popular = paused.recommend(10**9)["item"]
    paused.partial_fit(PAST[:1].assign(user=900))
    assert paused.last_time_ == steady.last_time_ + pause
    assert paused.recommend(10**9)["item"].isin(popular).sum() >= 9


def pairs_of(events):
    return read_log(events, Columns("user", "item", None, "time")).pairs()


def test_a_bot_that_outnumbers_all_other_events_counts_for_nothing():
    rng, size = np.random.default_rng(0), 300_000
    bot = {"user": -1, "item": rng.integers(400, size=size), "time": rng.uniform(15, 20, size)}
    pairs = pairs_of(pd.concat([PAST.query("time < 20"), pd.DataFrame(bot)]))
    assert pairs.influences[pairs.users == 0].sum() < 1 < 0.01 * pairs.influences.sum()


def test_traffic_that_rises_tenfold_and_stays_there_counts():
    later = PAST.query("time > 190")
    more = (
        later.assign(time=later["time"] - n / 200, user=later["user"] + 4 * n) for n in range(9)
    )
    pairs = pairs_of(pd.concat([PAST, *more]))
    assert pairs.influences[pairs.are_originals & (pairs.times > 191)].mean() > 0.5


def test_new_users_who_take_the_place_of_the_old_ones_count():
    baskets = PAST["time"].rank(method="dense").astype(int)
    pairs = pairs_of(PAST.assign(user=PAST["user"].mask(PAST["time"] > 185, 1000 + baskets)))
    assert pairs.influences[pairs.are_originals & (pairs.times > 190)].min() > SLIGHT


def test_a_clean_log_keeps_nearly_all_its_influence(clean):
    pairs = clean._model.pairs
    assert pairs.user_weights is None and pairs.influences[pairs.are_originals].mean() > 0.97
