import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from sk_isrank._serving.batch import Batch, Served, WeightedLinks, merge_bonuses, rank_by_factors
from sk_isrank._terms import features as ridge
from sk_isrank._terms import features as search
from sk_isrank._terms.links import Links

from . import twins


def find(rows, counts, targets=None, num_threads=1):
    targets = np.arange(len(rows)) if targets is None else targets
    matrix = csr_array(rows, dtype=np.float32)
    return search.as_strengths(search.find_cosines(matrix, counts, targets, num_threads)).toarray()


@given(
    seed=st.integers(0, 99), density=st.sampled_from([0.05, 0.4, 1]), low=st.sampled_from([0, -1])
)
def test_look_alikes_equal_their_twin(seed, density, low):
    rng = np.random.default_rng(seed)
    rows = normalize(rng.uniform(low, 1, (130, 12)) * (rng.random((130, 12)) < density))
    counts, targets = rng.permutation(130) * (rng.random(130) < 0.8), np.arange(0, 130, 3)
    expected = twins.look_alikes(rows, counts, 50)
    assert_allclose(find(rows, counts), expected, atol=1e-5)
    assert_allclose(find(rows, counts, targets), expected * (np.arange(130) % 3 == 0), atol=1e-5)


def test_a_sum_that_returns_to_zero_lists_its_item_once():
    rows = np.ones((4, 400)) / 20
    rows[0, ::2] *= -1
    assert_allclose(find(rows, np.ones(4)), twins.look_alikes(rows, np.ones(4), 50), atol=1e-5)


@pytest.mark.parametrize("kind", ["embeddings", "common tags", "a word each"])
def test_the_approximate_search_finds_most_of_the_same_strength(kind, monkeypatch):
    rng, counts = np.random.default_rng(0), np.ones(1500)
    rows = {
        "embeddings": rng.normal(size=(1500, 6)) @ rng.normal(size=(6, 40)),
        "common tags": rng.uniform(0.9, 1, (1500, 6)) * (rng.random((1500, 6)) < 0.5),
        "a word each": np.c_[rng.random((1500, 2)), 3 * np.eye(30)[rng.choice(30, 1500)]],
    }[kind]
    exact = twins.look_alikes(rows := normalize(rows), counts, 50)
    monkeypatch.setattr(search, "MOST_PRODUCTS", 0)
    found = find(rows, counts)
    cosines = rows @ rows.T
    assert (found * cosines).sum() > 0.94 * (exact * cosines).sum()
    assert ((found > 0).sum(axis=0) <= 50).all() and not found.diagonal().any()
    assert_array_equal(find(rows, counts, num_threads=3), found)


@given(seed=st.integers(0, 99), n_users=st.sampled_from([1, 300]), n=st.sampled_from([1, 7, 250]))
def test_lists_with_look_alikes_equal_their_twin(seed, n_users, n):
    rng = np.random.default_rng(seed)
    users, items = (rng.normal(size=(count, 5)) for count in (n_users, 220))
    strengths = 9 * rng.random((2, 220, 220)) * (rng.random((2, 220, 220)) < 0.1)
    links, alike = (Links(csr_array(each, dtype=np.float32)) for each in strengths)
    owned, scales = rng.random((n_users, 220)) < 0.03, rng.random(220)
    served = Served(
        items, None, (WeightedLinks(links, 0.5), WeightedLinks(alike, 0.5, scales, True, True))
    )
    histories = csr_array(owned), csr_array(normalize(owned * 1.0))
    batch = Batch(users, np.arange(n_users), n, None, csr_array(owned), histories)
    ids, scores = merge_bonuses(rank_by_factors(served, batch, 2), served, batch, 2)

    exact = twins.scores_with_links(users, items, owned, strengths[0], 0.5)
    exact += 0.5 * scales * np.sqrt(normalize(owned * 1.0) @ strengths[1])
    best = np.take_along_axis(exact, twins.top_n(exact, ~owned, n), axis=1)
    assert_allclose(scores[ids >= 0], best[ids >= 0], atol=1e-4)
    assert_allclose(scores[ids >= 0], np.take_along_axis(exact, ids, axis=1)[ids >= 0], atol=1e-4)


def test_the_ridge_regression_is_scikit_learns():
    rng = np.random.default_rng(0)
    rows, factors, counts = rng.normal(size=(90, 6)), rng.normal(size=(90, 70)), rng.choice(9, 90)
    found = ridge.fit_ridge(csr_array(rows, dtype=np.float32), factors, counts, 3.0, 2)
    weights = np.log1p(counts) / np.log1p(counts[counts > 0]).mean()
    assert_allclose(found[0], np.average(factors, 0, weights), atol=1e-6)
    expected = Ridge(3.0, fit_intercept=False).fit(rows, factors - found[0], weights)
    assert_allclose(found[1:], expected.coef_.T, atol=5e-4)
