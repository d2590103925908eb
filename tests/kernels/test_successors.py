import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from sk_isrank._data.pairs import Pairs
from sk_isrank._data.timelines import Timelines
from sk_isrank._kernels.ranking import pair_products
from sk_isrank._kernels.sparse import with_values
from sk_isrank._serving.batch import (
    Batch,
    Served,
    WeightedLinks,
    merge_bonuses,
    pair_bonuses,
    rank_by_factors,
)
from sk_isrank._serving.score import SequenceEncoder
from sk_isrank._terms.baskets import Baskets
from sk_isrank._terms.links import Links
from sk_isrank._terms.term import RECENCY, Latest

from . import twins

BASKETS = st.lists(st.lists(st.integers(0, 8), min_size=1, max_size=4), max_size=24)


@given(st.lists(BASKETS, min_size=1, max_size=5))
def test_timelines_and_successors_equal_their_twins(users):
    events = sorted(
        (user, item, time)
        for user, baskets in enumerate(users)
        for time, basket in enumerate(baskets)
        for item in basket
    )
    rows, items, times = np.array(events, int).reshape(-1, 3).T
    matrix = csr_array((np.ones(len(rows), int), (rows, items)), (len(users), 9))
    pairs = Pairs(matrix, 7.0 * times, matrix.data)
    timelines, factors = Timelines.of(pairs), np.random.default_rng(0).random((9, 71))
    encoder = SequenceEncoder([(0.5, Latest((RECENCY,), None))], [], factors)
    queries, (shares,) = encoder.encode(pairs, 1)
    recency = with_values(matrix, shares)
    assert_allclose(queries, 0.5 * recency @ (factors * (np.arange(71) < 70)), rtol=1e-5)
    users = [list(map(set, baskets)) for baskets in users]
    assert timelines.n_baskets.tolist() == list(map(len, users))
    assert_allclose(recency.toarray(), [twins.recency(b, 9) for b in users], rtol=1e-5)
    ages = [
        [age for age, basket in enumerate(users[user][::-1]) if item in basket]
        for user, item in zip(*matrix.nonzero(), strict=True)
    ]
    assert timelines.totals().tolist() == list(map(len, ages))
    assert_allclose(
        timelines.totals(0.85**timelines.ages), [np.sum(0.85 ** np.array(a)) for a in ages]
    )
    found = Baskets.of(pairs).successors(2).toarray()
    assert_allclose(found, twins.successors(users, 9), rtol=1e-5)


@given(
    seed=st.integers(0, 1000),
    n_users=st.sampled_from([1, 5, 300]),
    n=st.sampled_from([1, 7, 250]),
    weight=st.sampled_from([0, 2.0]),
    allowed_share=st.sampled_from([0.3, 1]),
    only_direct=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
    lead=st.sampled_from([0, 32]),
)
def test_lists_with_every_bonus_equal_their_twin(
    seed, n_users, n, weight, allowed_share, only_direct, dtype, lead
):
    """Small whole numbers make every sum exact, and one recent item makes the roots whole."""
    rng, n_items, rows = np.random.default_rng(seed), 220, np.arange(n_users)
    users, items = (
        rng.integers(-2, 3, (count, lead + 20)).astype(dtype) for count in (n_users, n_items)
    )
    strengths, roots = rng.integers(1, 6, (2, 220, 220)) * (rng.random((2, 220, 220)) < 0.1)
    owned, allowed = rng.random((n_users, n_items)) < 0.04, rng.random(n_items) < allowed_share
    recency, direct = (
        csr_array(4 * np.eye(n_items)[rng.choice(220, n_users)]),
        csr_array(owned * 1.0),
    )
    direct.data = rng.integers(-20, 20, direct.nnz) * 1.0
    links = WeightedLinks(Links(csr_array(strengths, dtype="f")), weight)
    successors = WeightedLinks(Links(csr_array(roots**2, dtype="f")), 0.5, None, True, True)
    served = Served(items[:, lead:], None, (links, successors), items[:, :lead] if lead else None)
    candidates = np.flatnonzero(allowed)
    batch = Batch(
        users, rows, n, candidates, None, (csr_array(owned), recency), direct, only_direct
    )
    ids, scores = merge_bonuses(rank_by_factors(served, batch, 2), served, batch, 2)

    exact = twins.scores_with_links(users, items, owned, strengths, weight)
    exact += 0.5 * np.sqrt(recency @ roots**2) + direct.toarray()
    assert_array_equal(ids, twins.top_n(exact, allowed & (owned | (not only_direct)), n))
    assert_array_equal(scores[ids >= 0], np.take_along_axis(exact, ids, axis=1)[ids >= 0])
    pairs = rng.integers(0, n_users, 400), rng.integers(0, n_items, 400)
    assert_array_equal(pair_bonuses(successors, recency, *pairs, 2), (recency @ roots)[pairs] / 4)
    products = pair_products(
        users, pairs[0], served.factors, pairs[1], 2, None, served.extra_vectors
    )
    assert_array_equal(products, (users @ items.T)[pairs])
