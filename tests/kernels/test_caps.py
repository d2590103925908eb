import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from sk_isrank._kernels.ranking import Caps, top_entries
from sk_isrank._serving.batch import Batch, Served, WeightedLinks, merge_bonuses, rank_by_factors
from sk_isrank._terms.links import Links

from . import twins

N_ITEMS = 90
SHAPES = {
    "seed": st.integers(0, 1000),
    "n_users": st.sampled_from([1, 5, 300]),
    "n": st.sampled_from([1, 7, 250]),
    "n_groups": st.sampled_from([1, 3, 30]),
    "cap": st.sampled_from([1, 2, 5]),
}


@settings(max_examples=100)
@given(**SHAPES, weight=st.sampled_from([0, 0.5, 4.0]), lowest_group=st.sampled_from([-1, 0]))
def test_capped_lists_equal_their_twin(seed, n_users, n, n_groups, cap, weight, lowest_group):
    """Small whole numbers make every sum exact, and many of them equal."""
    rng, shape = np.random.default_rng(seed), (N_ITEMS, N_ITEMS)
    users, items = (rng.integers(-2, 3, (count, 4)).astype("f") for count in (n_users, N_ITEMS))
    strengths = rng.integers(1, 4, shape) * (rng.random(shape) < 0.1)
    owned, banned = rng.random((2, n_users, N_ITEMS)) < 0.04
    allowed, groups = rng.random(N_ITEMS) < 0.8, rng.integers(lowest_group, n_groups, N_ITEMS)
    served = Served(items, None, (WeightedLinks(Links(csr_array(strengths, dtype="f")), weight),))
    filters = np.flatnonzero(allowed), csr_array(banned)
    batch = Batch(
        users, np.arange(n_users), n, *filters, (csr_array(owned),), caps=Caps(groups, cap)
    )
    ids, scores = merge_bonuses(rank_by_factors(served, batch, 2), served, batch, 2)

    exact = twins.scores_with_links(users, items, owned, strengths, weight)
    assert_array_equal(ids, twins.capped_top_n(exact, allowed & ~banned, n, groups, cap))
    assert_array_equal(scores[ids >= 0], np.take_along_axis(exact, ids, axis=1)[ids >= 0])


@given(**SHAPES, is_capped=st.booleans())
def test_the_best_entries_equal_their_twin(seed, n_users, n, n_groups, cap, is_capped):
    rng = np.random.default_rng(seed)
    exact, groups = rng.integers(-3, 4, (n_users, N_ITEMS)), rng.integers(-1, n_groups, N_ITEMS)
    allowed, banned = rng.random((2, n_users, N_ITEMS)) < 0.3
    scored = csr_array((exact[allowed].astype("f"), allowed.nonzero()), allowed.shape)
    caps = Caps(groups, cap) if is_capped else None
    ids, scores = top_entries(scored, n, csr_array(banned), caps, 2)
    expected = twins.capped_top_n(exact, allowed & ~banned, n, groups, cap if is_capped else n)
    assert_array_equal(ids, expected)
    assert_array_equal(scores[ids >= 0], np.take_along_axis(exact, ids, axis=1)[ids >= 0])
