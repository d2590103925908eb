import numpy as np
import pytest
from numpy.testing import assert_allclose

from sk_isrank._kernels.arrays import pad_rows
from sk_isrank._kernels.fold_in import FIRST_STEP, MOST_POSITIVES, START_SQUARES, fold_in_rows
from sk_isrank._kernels.workspace import group_space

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
