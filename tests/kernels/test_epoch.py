import copy
from dataclasses import replace

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from sk_isrank import ISRank
from sk_isrank._estimators.isrank import settings_for
from sk_isrank._kernels.arrays import as_interactions, pad_rows
from sk_isrank._kernels.epoch import take_strides
from sk_isrank._kernels.group import group_space, thin_negatives
from sk_isrank._pris.settings import Pace
from sk_isrank._pris.state import ItemRows, UserRows
from sk_isrank._pris.trainer import EpochRunner, list_groups

from . import twins
from .toy import Toy

GROUP_SIZE = 4


def twin_epoch(toy, groups, batch_size, key, rates):
    """Train the toy's own arrays. Only the draws come from a kernel."""
    for start in range(0, len(groups), batch_size):
        rate, planned = np.interp(start, [0, len(groups)], rates), []
        for position, (row, part) in enumerate(groups[start : start + batch_size].tolist(), start):
            user, n_parts = toy.users[row].copy(), -(-int(toy.owned[row].sum()) // GROUP_SIZE)
            group_key = twins.random_bits(key, position)
            positives, negatives, _ = toy.evaluate(row, user, group_key, part, n_parts)
            _, _, slopes, _ = toy.twin(row, user, positives, negatives)
            if len(negatives) > (kept := max(12, toy.loss.n_negatives // 6)):
                pulls, pushes = np.split(slopes, [len(positives)])
                survivors, pushes = twins.thin(pushes, kept, twins.random_unit(group_key, -1))
                negatives, slopes = negatives[survivors], np.append(pulls, pushes)
            items, own = np.append(positives, negatives), toy.values[row, positives]
            planned.append((row, user, items, slopes, own, slopes @ toy.vectors[items]))
        for update in planned:
            twins.apply_group(toy, *update, toy.loss.regularization, rate)


@pytest.mark.parametrize("factors", [6, 70])
@pytest.mark.parametrize("use_values", [False, True])
@pytest.mark.parametrize("n_negatives", [11, ISRank().n_negatives])
def test_an_epoch_equals_its_twin(factors, use_values, n_negatives):
    toy = Toy("popularity", factors, use_values=use_values, n_negatives=n_negatives)
    toy.user_squares = np.full(30, 0.5, np.float32)
    toy.item_squares = np.full((150, 2), 0.5, np.float32)
    users = UserRows(pad_rows(toy.users), toy.user_squares.copy())
    items = ItemRows(pad_rows(toy.vectors), toy.bias.copy(), toy.item_squares.copy())
    settings = replace(settings_for(ISRank(factors, group_size=GROUP_SIZE))[0], loss=toy.loss)
    runner = EpochRunner(toy.data, users, items, settings)
    groups, rng = runner.groups.copy(), np.random.default_rng(0)

    runner.run(toy.tables, Pace((0.1, 0.05), n_negatives, 0), copy.deepcopy(rng))
    rng.shuffle(groups.view(np.int64).ravel())
    twin_epoch(toy, groups, len(runner.plan.users), int(rng.integers(2**63)), (0.1, 0.05))

    assert_allclose(users.vectors[:, :factors], toy.users, atol=1e-4)
    assert_allclose(items.vectors[:, :factors], toy.vectors, atol=1e-4)
    assert_allclose(items.bias, toy.bias, atol=1e-4)
    assert_allclose(items.squares, toy.item_squares, rtol=1e-3)


def test_groups_cover_each_history():
    groups = list_groups(np.array([0, 5, 5, 6, 14]), 4)
    assert groups.tolist() == [[0, 0], [0, 1], [2, 0], [3, 0], [3, 1]]


@numba.njit
def thin(space, first, stop, kept, phase):
    return thin_negatives(space, first, stop, kept, phase)


def test_thinning_equals_its_twin_and_keeps_each_expected_slope():
    space, means = group_space(Toy(n_negatives=50).objective, 3), np.zeros(50)
    slopes = np.random.default_rng(0).lognormal(0, 1.5, 50).astype(np.float32)
    for phase in (np.arange(1000) + 0.5) / 1000:
        space.items[3:53], space.slopes[3:53] = np.arange(50), slopes
        stop = thin(space, 3, 53, 12, phase)
        survivors, expected = twins.thin(slopes.astype(float), 12, phase)
        assert_array_equal(space.items[3:stop], survivors)
        assert_allclose(space.slopes[3:stop], expected, rtol=1e-5)
        means[survivors] += expected / 1000
    assert_allclose(means, slopes, atol=slopes.sum() / 12 / 1000)


@pytest.mark.parametrize(("first", "stride"), [(0, 1), (10, 10), (4, 7)])
def test_strides_equal_their_twin(first, stride):
    values, out = np.arange(11) ** 2, np.empty(30, np.int64)
    take_strides(values, first, stride, out)
    assert_array_equal(out, values[(first + stride * np.arange(30)) % 11])


def test_later_epochs_of_a_long_log_visit_each_group_once_in_new_company():
    users = UserRows(pad_rows(np.zeros((1, 4))), None)
    data = as_interactions(csr_array(np.ones((300_000, 1))))
    settings = settings_for(ISRank(4, num_threads=3))[0]
    runner, rng = (
        EpochRunner(data, users, ItemRows(None, None, None), settings),
        np.random.default_rng(0),
    )
    orders = [runner.next_order(rng)[:, 0].copy() for _ in range(3)]
    assert_array_equal(np.sort(orders), [np.arange(300_000)] * 3)
    assert len(np.unique([order[:1000] for order in orders])) > 2900
