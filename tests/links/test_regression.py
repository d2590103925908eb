"""Weighing terms by held-out choices."""

import numpy as np
import pytest

from sk_isrank._links import regression
from sk_isrank._links.regression import Choices, fit_weights

TASTE, N_USERS = {"taste": 1.0}, 3000


def choices_by(sharpness=2.0, **weights):
    """Each user picks one of 40 candidates, by a softmax of the weighted terms."""
    rng, shape = np.random.default_rng(0), (N_USERS, 40)
    values = {name: rng.normal(size=shape) for name in TASTE | weights}
    values["constant"] = np.repeat(rng.random((N_USERS, 1)), 40, axis=1)
    logits = sharpness * values["taste"] + 2 * sum(w * values[name] for name, w in weights.items())
    noisy = logits + rng.gumbel(size=shape)
    is_chosen = (noisy == noisy.max(axis=1, keepdims=True)).ravel()
    owners, flat = np.repeat(np.arange(N_USERS), 40), {n: v.ravel() for n, v in values.items()}
    return Choices.among(owners, is_chosen, flat, np.ones(N_USERS, int), owners >= 0)


def test_true_weights_are_found_and_useless_terms_get_none():
    choices = choices_by(good=0.8, noise=0, harmful=-0.5, signed=-0.5)
    start = dict.fromkeys(["good", "noise", "harmful", "signed", "constant"], 0.0)
    likeliest = regression._likeliest(choices, TASTE, list(start), {"signed", "constant"})
    assert likeliest == pytest.approx(start | {"good": 0.8, "signed": -0.5}, abs=0.05)
    weights = fit_weights(choices, TASTE, start, (), {"signed", "constant"})
    assert weights["noise"] == weights["harmful"] == weights["constant"] == 0
    assert 0.6 < weights["good"] < likeliest["good"]


def test_the_start_stays_if_the_ndcg_disagrees(monkeypatch):
    monkeypatch.setattr(regression, "_likeliest", lambda *_: {"good": 5.0})
    assert fit_weights(choices_by(good=0.8), TASTE, {"good": 0.8}, (), ()) == {"good": 0.8}


@pytest.mark.parametrize("sharpness", [0, -1])
def test_useless_taste_and_a_perfect_term_give_a_large_finite_weight(sharpness):
    weights = fit_weights(choices_by(sharpness, good=1000), TASTE, {"good": 0.0}, (), ())
    assert 20 < weights["good"] < 1000


def test_the_ndcg_counts_targets_that_are_no_candidates():
    owners, values = np.array([0, 0, 0, 1, 2]), {"taste": np.array([1.0, 3, 2, 0, 0])}
    is_chosen, is_offered = np.array([1, 0, 0, 0, 1], bool), np.array([1, 1, 0, 1, 0], bool)
    choices = Choices.among(owners, is_chosen, values, np.array([2, 1, 0]), is_offered)
    second = 1 / np.log2(3)
    assert choices.ndcg(TASTE) == pytest.approx(second / (1 + second) / 2)
