import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from sk_isrank._kernels import group
from sk_isrank._kernels.arrays import pad_rows
from sk_isrank._kernels.group import group_space

from ..data import SAMPLERS
from . import twins
from .toy import Toy


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(
    ("factors", "n_negatives"), [(1, 1), (6, 5), (64, 64), (100, 17), (130, 40)]
)
@pytest.mark.parametrize("options", [{}, {"importance_weighting": False}, {"use_values": True}])
def test_a_group_equals_its_twin(sampler, factors, n_negatives, options):
    toy = Toy(sampler, factors, n_negatives=n_negatives, **options)
    positives, negatives, space = toy.evaluate(3, toy.users[3], key=7, part=1, n_parts=2)
    weights, loss, slopes, gradient = toy.twin(3, toy.users[3], positives, negatives)

    assert_array_equal(positives, np.flatnonzero(toy.owned[3])[1::2])
    assert_allclose(space.weights[len(positives) : len(slopes)], weights, rtol=1e-4)
    assert_allclose(space.slopes[: len(slopes)], slopes, rtol=1e-4)
    assert_allclose(space.gradient[:factors], gradient, atol=1e-4)
    assert not space.gradient[factors:].any()
    assert_allclose(space.totals[group.LOSS], loss, rtol=1e-4)
    sample_size = space.totals[group.SAMPLE_SIZE] / space.totals[group.WEIGHT]
    assert_allclose(sample_size, 1 / np.sum(weights**2), rtol=1e-4)


def test_the_twins_gradient_equals_finite_differences():
    rng = np.random.default_rng(0)
    own, weights = rng.uniform(0.5, 2, 3), softmax(rng.normal(size=5))
    user, vectors, bias = rng.normal(size=4), rng.normal(size=(8, 4)), rng.normal(size=8)
    slopes = twins.slopes(vectors @ user + bias, own, weights)
    gradients = (slopes @ vectors, np.outer(slopes, user), slopes)
    for values, gradient in zip((user, vectors, bias), gradients, strict=True):
        for index in np.ndindex(values.shape):
            losses = []
            for change in (1e-6, -2e-6):
                values[index] += change
                losses.append(twins.loss(vectors @ user + bias, own, weights))
            values[index] += 1e-6
            assert (losses[0] - losses[1]) / 2e-6 == pytest.approx(gradient[index], abs=1e-6)


def errors_from_full_softmax(sampler, n_negatives, drop_correction=False):
    """Return the mean relative errors of the estimated loss and gradient."""
    toy, errors = Toy(sampler, n_negatives=n_negatives), []
    for row, user in enumerate(toy.users):
        positives, negatives, space = toy.evaluate(row, user, key=row)
        unseen, own = np.flatnonzero(~toy.owned[row]), np.ones(len(positives))

        def loss_and_gradient(others, user=user, positives=positives, own=own):
            items = np.append(positives, others)
            weights = softmax(toy.scores(user, others) / toy.loss.temperature)
            arguments = (toy.scores(user, items), own, weights)
            return twins.loss(*arguments), twins.slopes(*arguments) @ toy.vectors[items]

        exact, estimate = loss_and_gradient(unseen), (space.totals[group.LOSS], space.gradient[:6])
        if drop_correction:
            estimate = loss_and_gradient(negatives)
        pairs = zip(estimate, exact, strict=True)
        errors.append([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])
    return np.mean(errors, axis=0)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_estimate_approaches_the_full_softmax(sampler):
    few, some, many = (errors_from_full_softmax(sampler, n) for n in (8, 256, 32_768))
    assert (few > 2 * some).all() and (some > 2 * many).all()
    assert (many < [0.006, 0.03]).all()


@pytest.mark.parametrize("sampler", SAMPLERS[1:])
def test_without_the_correction_it_does_not(sampler):
    assert (errors_from_full_softmax(sampler, 32_768, drop_correction=True) > [0.015, 0.08]).all()


def test_sample_rows_returns_each_rows_draws_and_weights():
    toy = Toy()
    items, weights = np.zeros((30, 11), np.int32), np.zeros((30, 11), np.float32)
    space = group_space(toy.objective, 1)
    group.sample_rows(toy.objective, toy.data, pad_rows(toy.users), 5, space, items, weights)
    for row, user in enumerate(toy.users):
        positives, negatives, _ = toy.evaluate(row, user, twins.random_bits(5, row))
        assert_array_equal(items[row, : len(negatives)], negatives)
        expected = np.pad(toy.twin(row, user, positives, negatives)[0], (0, 11 - len(negatives)))
        assert_allclose(weights[row], expected, rtol=1e-4)


def test_extreme_scores_stay_finite():
    toy = Toy()
    _, _, space = toy.evaluate(0, toy.users[0] * 1e4, key=0)
    assert np.isfinite(space.gradient).all() and np.isfinite(space.totals).all()
