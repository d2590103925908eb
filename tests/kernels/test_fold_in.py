import numpy as np
import pytest
from numpy.testing import assert_allclose

from sk_isrank._kernels.arrays import pad_rows
from sk_isrank._kernels.fold_in import (
    FIRST_STEP,
    MOST_POSITIVES,
    START_SQUARES,
    fill_pulls,
    fold_in_rows,
)
from sk_isrank._kernels.group import group_space

from . import twins
from .toy import Toy


@pytest.mark.parametrize(("factors", "n_items", "use_values"), [(6, 150, True), (70, 5000, False)])
def test_fold_in_equals_its_twin(factors, n_items, use_values):
    toy = Toy("popularity", factors, (4, n_items), use_values=use_values)
    users = pad_rows(np.zeros((1, factors)))
    fold_in_rows(toy.objective, toy.data, 2, 5, users, group_space(toy.objective, MOST_POSITIVES))

    history = np.flatnonzero(toy.owned[2])
    key, n_parts = len(history), -(-len(history) // MOST_POSITIVES)
    for item in history.tolist():
        key = twins.random_bits(key, item)

    def mean_gradient(user, step):
        step_key = twins.random_bits(key, step)
        positives, negatives, _ = toy.evaluate(2, user, step_key, step % n_parts, n_parts)
        return toy.twin(2, user, positives, negatives)[-1] / toy.values[2, positives].sum()

    start, penalty = toy.vectors[history].mean(axis=0), toy.loss.regularization
    expected = twins.fold_in(start, mean_gradient, penalty, 5, FIRST_STEP, START_SQUARES)
    assert_allclose(users[0, :factors], expected, atol=1e-4)


@pytest.mark.parametrize("n_items", [150, 5000])
def test_pulls_equal_their_twin(n_items):
    toy = Toy("popularity", 6, (4, n_items), use_values=True)
    pulls, space = np.zeros(toy.owned.sum(), np.float32), group_space(toy.objective, MOST_POSITIVES)
    fill_pulls(toy.objective, toy.data, 2, pad_rows(toy.users[2:3]), space, pulls)
    own = pulls[toy.data.indptr[2] : toy.data.indptr[3]]
    assert np.count_nonzero(pulls) == len(own)
    for part in range(n_parts := -(-len(own) // MOST_POSITIVES)):
        key = twins.random_bits(0, part)
        positives, negatives, _ = toy.evaluate(2, toy.users[2], key, part, n_parts)
        slopes = toy.twin(2, toy.users[2], positives, negatives)[2]
        assert_allclose(own[part::n_parts], -slopes[: len(positives)], atol=1e-4)
