"""What every term must do, alone and with all the others. Any two must agree on scores."""

import copy
import pickle
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import combinations
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from sk_isrank import EventRecommender
from sk_isrank._data.stored import flatten
from sk_isrank._terms import TERMS
from sk_isrank._terms.look_alikes import LookAlikes
from sk_isrank._terms.network import Network
from sk_isrank._terms.trend import Trend
from sk_isrank.metrics import list_metrics

from ..events.logs import CATALOGUE, PROFILES, groceries, launches, small, walks, with_views
from ..files.test_files import saved
from .toy import Sequels

pytestmark = pytest.mark.filterwarnings("error")

EVERY_TERM = (*TERMS, Sequels)
CASES = [*combinations(EVERY_TERM, 1), EVERY_TERM]
PAIRS = list(combinations(EVERY_TERM, 2))
EVENTS = with_views(groceries(90, 7))
PAST, LATER = EVENTS.query("time < 6"), EVENTS.query("time >= 6")
# Users with events, one with only a profile, and one with nothing.
USERS = [0, 1, 2, 50, 89, 205, 999]
# Users in a basket, in a session, back after a pause, and without a time.
LASTS = PAST.groupby("user")["time"].max()
MIXED_TIMES = {0: LASTS[0], 1: LASTS[1] + 1e-4, 2: 7.0, 205: 7.0}
LOGS = {"only launches": launches(new_share=1), "launches and staples": launches()}


def label(kinds):
    return "+".join(kind.name for kind in kinds)


@contextmanager
def only(kinds):
    released, TERMS[:] = TERMS[:], kinds
    try:
        # So small a log would not keep a network.
        with patch.object(Network, "least_gain", return_value=None):
            yield
    finally:
        TERMS[:] = released


def fit(num_threads=1, events=PAST, catalogue=CATALOGUE, iterations=4):
    """Fit with whatever the terms in use need."""
    names = {kind.name for kind in TERMS}
    ranker = small(
        iterations=iterations, n_neighbors=10 * ("neighbors" in names), num_threads=num_threads
    )
    is_sequential = bool(names & {"order", "companions", "network"})
    switches = {"sequential": is_sequential, "repeats": "repeats" in names}
    switches |= {"kind": "event", "target": "buy"} if "kinds" in names else {}
    model = EventRecommender(ranker, time="time", **switches).fit(
        events,
        item_features=catalogue if "look_alikes" in names else None,
        user_features=PROFILES if "profiles" in names else None,
    )
    assert [type(term) for term in model._model.model.terms] == TERMS
    return model


def reweighted(model, change):
    inner, model = model._model.model, copy.deepcopy(model)
    table = {
        kind: {name: change(name, weight) for name, weight in weights.items()}
        for kind, weights in inner.weights.items()
    }
    model._model = replace(model._model, model=replace(inner, weights=table))
    return model


@pytest.fixture(scope="module", params=CASES, ids=label)
def fitted(request):
    with only(request.param):
        yield fit()


@pytest.fixture(scope="module")
def weighted(fitted):
    """A part with a weight of 0 would pass every test."""
    return reweighted(fitted, lambda _, weight: weight or 0.3)


@pytest.fixture
def model(weighted):
    return copy.copy(weighted)


def types_of_list(model):
    yield {"filter_already_liked_items": True}
    yield {"filter_already_liked_items": False}
    if "only_repeats.taste" in model.weights_:
        yield {"only_repeats": True}


def all_pairs(model, users=USERS):
    return pd.merge(pd.Series(users, name="user"), pd.Series(model.item_ids_, name="item"), "cross")


def assert_agreement(model, events, users=USERS, now=None):
    """A list has the best scores that ``predict`` gives, and each is the sum of its reasons."""
    pairs, events = (
        all_pairs(model, users),
        events.query("event == 'buy'") if model.kind else events,
    )
    is_own = pairs.set_index(["user", "item"]).index.isin(events.set_index(["user", "item"]).index)
    for options in types_of_list(model):
        options["now"] = now
        scored = pairs.assign(score=model.predict(pairs, **options))
        if options.get("only_repeats") or options["filter_already_liked_items"]:
            scored = scored[is_own == ("only_repeats" in options)]
        best = scored.sort_values(["user", "score"], ascending=[True, False]).groupby("user")
        lists = model.recommend(users, 8, **options)
        assert_allclose(lists["score"], best.head(8)["score"], atol=1e-4)
        assert_allclose(lists["score"], model.predict(lists, **options), atol=1e-4)
        # An item without a vector has a score that only puts it last.
        scored = scored[scored["score"] > -100]
        reasons = model.explain(scored, 2, **options).groupby(["user", "item"], sort=False)
        assert_allclose(reasons["contribution"].sum(), scored["score"], atol=1e-4)


def assert_same_answers(actual, expected):
    assert actual.weights_ == expected.weights_
    for options in types_of_list(expected):
        for call, given in (("recommend", USERS), ("recommend_for_history", [3, 104, 3, 108])):
            tables = (getattr(each, call)(given, 20, **options) for each in (actual, expected))
            assert_frame_equal(*tables, check_exact=True)


def test_every_part_reaches_the_score(model):
    pairs = all_pairs(model)
    for name, rule in (each for term in model._model.model.terms for each in term.rules.items()):
        options = {"filter_already_liked_items": False, "now": 6.2 if rule.is_live else None}
        without = reweighted(model, lambda each, weight, name=name: weight * (each != name))
        assert (without.predict(pairs, **options) != model.predict(pairs, **options)).any(), name


@pytest.mark.parametrize("now", [None, 6.2, MIXED_TIMES], ids=["night", "live", "mixed"])
def test_lists_scores_and_reasons_agree(model, now):
    assert_agreement(model, PAST, now=now)


@pytest.mark.parametrize("kinds", PAIRS, ids=label)
def test_lists_scores_and_reasons_agree_for_any_two_terms(kinds):
    with only(kinds):
        assert_agreement(reweighted(fit(), lambda _, weight: weight or 0.3), PAST, now=MIXED_TIMES)


def test_a_file_and_a_pickle_change_nothing_now_or_after_an_update(model):
    others = [EventRecommender.load(saved(model)), pickle.loads(pickle.dumps(model))]
    for other in others:
        assert_same_answers(other, model)
    model.partial_fit(LATER)
    for other in others:
        assert_same_answers(other.partial_fit(LATER), model)


@pytest.mark.parametrize("size", [3, len(LATER)])
def test_an_update_takes_new_users_and_items(model, size):
    newcomer = pd.DataFrame({"user": 300, "item": [3, 104, 777], "time": 6.0, "event": "buy"})
    before = model.predict(newcomer[:2])
    model.partial_fit(update := pd.concat([LATER[:size], newcomer]))
    assert np.isfinite(after := model.predict(newcomer)).all() and (after[:2] != before).all()
    assert_agreement(model, pd.concat([PAST, update]), [0, 205, 300])
    assert_same_answers(EventRecommender.load(saved(model)), model)


def test_forgetting_items_moves_no_other_score(model):
    items = np.setdiff1d(model.item_ids_, PAST.query("user in @USERS")["item"])[::9]
    pairs = all_pairs(model, USERS[:5]).query("item not in @items")

    def scores():
        return [model.predict(pairs, **options) for options in types_of_list(model)]

    before = scores()
    assert not np.isin(items, model.forget(items=items).item_ids_).any()
    assert_allclose(scores(), before, atol=1e-3)
    assert_same_answers(EventRecommender.load(saved(model)), model)
    past, later = (events[~events["item"].isin(items)] for events in (PAST, LATER[:9]))
    assert_agreement(model.partial_fit(later), pd.concat([past, later]), [0, 205])


def test_forgetting_users_learns_each_term_again_without_them(model):
    inner = model.forget([7, 30])._model.model
    others = fit(events=PAST.query("user not in (7, 30)"))._model.model
    for term, expected in zip(inner.terms, others.terms, strict=True):
        # These learn from the factors, in which a user remains until a refit.
        if term.name not in ("look_alikes", "network", "profiles"):
            for name, array in flatten(term, "").items():
                assert_array_equal(array, flatten(expected, "")[name], err_msg=name)
    assert_agreement(model, PAST)
    assert_same_answers(EventRecommender.load(saved(model)), model)


def test_threads_change_no_bit(fitted):
    threaded = fit(num_threads=3)
    assert_same_answers(threaded, fitted)
    assert_same_answers(threaded.partial_fit(LATER), copy.copy(fitted).partial_fit(LATER))


@cache
def quality(kinds, log):
    """Return the NDCG of the next day's new items, with some terms."""
    events, catalogue = with_views(LOGS[log][0], 0.05), LOGS[log][1]
    past, later = (part for _, part in events.groupby(events["time"] >= events["time"].max() // 1))
    with only(kinds):
        model = fit(events=past, catalogue=catalogue, iterations=12)
        lists = model.recommend(later["user"].unique(), filter_items=past)
    return list_metrics(lists, later, seen=past)["ndcg"]


@pytest.mark.parametrize("log", LOGS)
@pytest.mark.parametrize("kinds", [*PAIRS, EVERY_TERM], ids=label)
def test_terms_together_rank_no_worse_than_any_of_them_alone(kinds, log):
    # A network always comes with the trend. Without one it stands in for it, and is soon stale.
    trend = (Trend,) * (Network in kinds and Trend not in kinds)
    best = max(quality((kind,), log) for kind in kinds)
    if best < 0.02:
        pytest.skip("No term foresees anything here, so the figures are a few chance hits.")
    assert quality(trend + kinds, log) > 0.9 * best, "They rank worse together."


@pytest.mark.parametrize("kinds", [(LookAlikes, Trend), EVERY_TERM], ids=label)
def test_terms_that_know_different_things_rank_far_better_together(kinds):
    """The features know which launches suit a user, and the trend knows which still sell."""
    best = max(quality((kind,), "only launches") for kind in kinds)
    assert quality(kinds, "only launches") > 1.3 * best > 0.4


def test_a_new_term_needs_its_own_file_and_one_line():
    events = walks(600).groupby("user").tail(3)
    ends = events.groupby("user")["item"].last().loc[lambda items: items < 59]
    with only([*TERMS, Sequels]):
        ranker = small(factors=1, n_neighbors=0)
        model = EventRecommender(ranker, time="time", sequential=False).fit(events)
        model = EventRecommender.load(saved(model))
    lists = model.recommend(ends.index, N=1)
    assert model.weights_["sequels"] > 1 and (lists["item"] == ends.to_numpy() + 1).mean() > 0.95
    reasons = model.explain(lists, N=1).dropna()
    assert (reasons["term"] == "sequels").mean() > 0.95
