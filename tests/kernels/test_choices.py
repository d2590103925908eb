import numpy as np
import pytest
from numpy.testing import assert_allclose

from sk_isrank._fitting.choices import Choices
from sk_isrank._fitting.weights import _Likelihood

from . import twins


@pytest.mark.parametrize(("n_columns", "n_offsets"), [(1, 0), (5, 7), (19, 48)])
def test_the_likelihood_equals_its_twin(n_columns, n_offsets):
    rng = np.random.default_rng(0)
    owners, items = np.nonzero(rng.random((600, 60)) < np.linspace(0.6, 0.1, 60))
    is_chosen = (rng.random(len(owners)) < 0.1) | (np.diff(owners, prepend=-1) > 0)
    columns = rng.normal(3, 1, (n_columns, len(owners))).astype(np.float32)
    choices = Choices(np.arange(600), owners, items, is_chosen, None, None, {})
    likelihood, unknowns = (
        _Likelihood(choices, list(columns), n_offsets),
        rng.normal(0, 0.5, n_columns + n_offsets),
    )

    design = np.c_[columns.T, likelihood.design.slots[:, None] == np.arange(n_offsets)]
    targets = is_chosen / np.bincount(owners, is_chosen)[owners]
    expected = twins.choices_loss(design.astype(float), targets, owners, unknowns)
    for found, value in zip(likelihood.evaluate(unknowns), expected, strict=True):
        assert_allclose(found, value, rtol=1e-3, atol=1e-2)
    assert design[:, n_columns:].sum(axis=0).min(initial=99) > 50
