"""One hold-out and one trial serve every term."""

import numpy as np
import pandas as pd
import pytest

from sk_isrank import EventRecommender, ISRank
from sk_isrank._evaluation import holdouts
from sk_isrank._fitting import fit as fitting
from sk_isrank._fitting.choices import Choices

from ..data import couples
from ..events.logs import fashions, fit_everything, fit_plain, small, walks


@pytest.fixture
def calls(monkeypatch):
    """The arguments of each choice of weights for the night: a model, inputs and a hold-out."""
    found, offer = [], Choices.of

    def recorded(*given, is_live=False):
        found.extend([] if is_live else [given])
        return offer(*given, is_live=is_live)

    monkeypatch.setattr(Choices, "of", recorded)
    return found


def test_a_fit_with_every_term_has_one_trial_and_changes_no_parameter(calls, monkeypatch):
    trials, run = [], fitting.fit_trial
    monkeypatch.setattr(fitting, "fit_trial", lambda *given: trials.append(0) or run(*given))
    model = fit_everything()
    assert len(trials) == len({id(held) for _, _, held in calls}) == 1
    assert model.estimator_.get_params() == model.estimator.get_params()


def test_given_weights_need_no_trial(calls):
    ISRank(4, iterations=2, n_neighbors=5, neighbor_weight=1).fit(couples())
    assert calls == []


def test_the_trial_has_not_seen_what_it_is_scored_on(calls):
    ISRank(4, iterations=2, n_neighbors=10, random_state=0).fit(X := couples())
    ((trial, earlier, held),) = calls
    seen = earlier.histories
    assert trial.factors.counts.sum() == seen.nnz == X.nnz - held.targets.nnz < X.nnz
    assert seen[held.users].multiply(held.targets).nnz == 0
    assert not trial.terms[0].links.matrix.toarray()[(seen.T @ seen).toarray() == 0].any()


def test_dates_hold_out_the_end_of_the_log(calls):
    fit_plain(events := fashions(), time="time")
    ((_, earlier, held),) = calls
    assert earlier.pairs.times.max() == pytest.approx(events["time"].quantile(0.88), abs=0.3)
    assert held.is_timely.all() and np.median(held.targets.indices) > 85


def test_positions_hold_out_every_users_last_basket(calls):
    EventRecommender(small(), time="time", sequential=True).fit(events := walks())
    (_, _, held), last = calls[0], events.groupby("user")["item"].last()
    assert held.targets.indices.tolist() == last[held.users].tolist()
    assert len(held.users) > 0.95 * len(last)


def test_the_few_users_who_reach_the_highest_positions_do_not_own_the_hold_out(calls):
    """They walk the other way."""
    rows = [(1000 + user, (user - n) % 60, n) for user in range(25) for n in range(40)]
    events = pd.concat([walks(900), pd.DataFrame(rows, columns=["user", "item", "time"])])
    model = EventRecommender(small(), time="time", sequential=True).fit(events)
    _, earlier, held = calls[0]
    assert len(held.users) > 850 and earlier.pairs.times.max() == 38
    assert model.recommend_for_history([7, 8, 9], N=1)["item"][0] == 10


@pytest.mark.parametrize("is_dated", [False, True])
def test_the_trial_does_not_train_on_held_out_sessions(calls, monkeypatch, is_dated):
    """They stand for visitors. With dates, the held-out users are the ones who will be served."""
    monkeypatch.setattr(holdouts, "_MOST_TARGETS", 60)
    events = pd.concat([walks(600), walks(600).query("time == 0").assign(time=2)])
    events["time"] += is_dated * events["user"] % 50 / 7
    EventRecommender(small(), time="time", sequential=True).fit(events)
    trial, earlier, held = calls[0]
    assert (earlier.histories[held.users].nnz > 0) == is_dated
    assert trial.factors.users[held.users, :-1].any(axis=1).all()
