import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import chisquare

from sk_isrank._kernels import group
from sk_isrank.samplers import Proposal
from sk_isrank.samplers._base import tables_for

from ..data import SAMPLERS
from . import twins
from .toy import Toy


@given(st.lists(st.tuples(st.floats(1e-6, 1e6), st.integers(0, 4)), min_size=1, max_size=60))
def test_alias_tables_hold_each_clusters_distribution(items):
    weights, labels = map(np.array, zip(*items, strict=True))
    tables = tables_for(Proposal(weights, labels, np.zeros((5, 2))), len(items), 2, 1.0)
    ranges = zip(np.unique(labels), tables.starts[:-1], tables.starts[1:], strict=True)
    for label, start, stop in ranges:
        masses = weights * (labels == label)
        actual = twins.alias_probabilities(tables.slots[start:stop], len(items))
        assert_allclose(actual, masses / masses.sum(), atol=1e-8)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("n_negatives", [3, 64])
def test_draws_equal_their_twin(sampler, n_negatives):
    toy = Toy(sampler, n_negatives=n_negatives)
    for row, user in enumerate(toy.users[:10]):
        key = twins.random_bits(0, row)
        expected = twins.draw_negatives(toy.tables, user, toy.owned[row], key, n_negatives)
        assert toy.evaluate(row, user, key)[1].tolist() == expected


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(("n_negatives", "n_groups"), [(1, 6000), (64, 500)])
def test_draws_follow_the_proposal_and_avoid_own_items(sampler, n_negatives, n_groups):
    toy = Toy(sampler, n_negatives=n_negatives)
    keys = (twins.random_bits(0, n) for n in range(n_groups))
    draws = np.concatenate([toy.evaluate(2, toy.users[2], key)[1] for key in keys])
    seen, unseen = np.bincount(draws, minlength=150), ~toy.owned[2]
    stated = toy.proposed(toy.users[2])[unseen]
    assert not seen[~unseen].any()
    assert chisquare(seen[unseen], stated / stated.sum() * len(draws)).pvalue > 1e-3


@pytest.mark.parametrize("n_items", [500, 70_000])
@pytest.mark.parametrize("share", [0.002, 0.5, 0.9])
def test_own_items_are_rejected_for_any_length_of_history(n_items, share):
    owned = np.random.default_rng(1).random((1, n_items)) < share
    owned[0, 0] = True
    toy = Toy("uniform", owned=owned, n_negatives=64)
    draws = np.concatenate([toy.evaluate(0, toy.users[0], key)[1] for key in range(20)])
    assert len(draws) > 500 and not owned[0, draws].any()


def test_an_item_that_shares_a_mark_with_an_own_item_is_still_drawn():
    owned = np.arange(2**16 + 1000)[None] < 1000
    toy = Toy("uniform", owned=owned, n_negatives=4096)
    draws = toy.evaluate(0, toy.users[0], key=0)[1]
    assert draws.min() >= 1000 and draws.max() >= 2**16


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_user_who_lacks_two_items_gets_those(sampler):
    owned = np.ones((2, 5000), bool)
    owned[0, [17, 4999]] = False
    toy = Toy(sampler, owned=owned)
    assert {j for key in range(20) for j in toy.evaluate(0, toy.users[0], key)[1]} == {17, 4999}
    _, negatives, space = toy.evaluate(1, toy.users[1], key=0)
    assert len(negatives) == 0 and space.totals[group.COMPARED] == 0
