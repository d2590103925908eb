import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax

from sk_isrank._fitting.choices import Choices
from sk_isrank._fitting.likelihood import Likelihood, least_loss, sharpness_of

from . import twins


@pytest.mark.parametrize(("n_columns", "n_offsets"), [(1, 0), (5, 7), (19, 48)])
def test_the_likelihood_equals_its_twin(n_columns, n_offsets, monkeypatch):
    monkeypatch.setattr("sk_isrank._fitting.likelihood._VALUES_PER_BLOCK", 2**14)
    monkeypatch.setattr("sk_isrank._fitting.likelihood._ROWS_PER_COPY", 500)
    rng = np.random.default_rng(0)
    owners, items = np.nonzero(rng.random((600, 60)) < np.linspace(0.6, 0.1, 60))
    is_chosen = (rng.random(len(owners)) < 0.1) | (np.diff(owners, prepend=-1) > 0)
    columns = rng.normal(3, 1, (n_columns, len(owners))).astype(np.float32)
    choices = Choices(np.arange(600), owners, items, is_chosen, None, None, {})
    likelihood, unknowns = (
        Likelihood(choices, list(columns), n_offsets),
        rng.normal(0, 0.5, n_columns + n_offsets),
    )

    design = np.c_[columns.T, likelihood.design.slots[:, None] == np.arange(n_offsets)]
    targets = is_chosen / np.bincount(owners, is_chosen)[owners]
    expected = twins.choices_loss(design.astype(float), targets, owners, unknowns)
    for found, value in zip(likelihood.evaluate(unknowns), expected, strict=True):
        assert_allclose(found, value, rtol=1e-3, atol=1e-2)
    assert design[:, n_columns:].sum(axis=0).min(initial=99) > 50


def random_choices(sharpness, n_users=400, n_candidates=150):
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 1, (n_users, n_candidates)).round(1).astype(np.float32)
    picks = (sharpness * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    owners, items = np.divmod(np.arange(scores.size), n_candidates)
    columns = items == picks[owners], owners < 0, owners < 0, {"score": scores.ravel()}
    return Choices(np.arange(n_users), owners, items, *columns), scores, picks


def test_places_equal_their_twin():
    choices, scores, picks = random_choices(1)
    places = twins.places(scores)
    owners, found = choices.hits(scores.ravel())
    assert_array_equal(found, np.minimum(places[owners, picks], 20))
    assert found.min() == 0 and found.max() == 20
    top = choices.top_candidates(scores.ravel())
    assert_array_equal(top.items, np.nonzero(places[places[owners, picks] < 20] < 20)[1])


@pytest.mark.parametrize("sharpness", [-1, 0.05, 1.5, 30])
def test_newtons_method_finds_the_best_multiple_on_a_grid(sharpness):
    choices, scores, picks = random_choices(sharpness)

    def losses(multiples):
        logs = log_softmax(multiples[:, None, None] * scores, axis=2)
        return -logs[:, np.arange(len(picks)), picks].sum(axis=1)

    least = losses(np.linspace(0, 4, 201)).min()
    assert least_loss(choices, scores.ravel()) == pytest.approx(least, abs=0.1)
    logs = np.linspace(-6, 2, 201)
    found = np.log([sharpness_of(choices, {"score": 1.0})])
    assert losses(np.exp(found)) + found**2 < (losses(np.exp(logs)) + logs**2).min() + 0.1


def test_equal_scores_have_the_loss_of_chance():
    choices, scores, _ = random_choices(1)
    assert least_loss(choices, 0 * scores.ravel()) == pytest.approx(400 * np.log(150))
