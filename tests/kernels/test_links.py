import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from sk_isrank import EventRecommender
from sk_isrank._kernels import neighbors
from sk_isrank._kernels.arrays import as_interactions
from sk_isrank._kernels.neighbors import MOST_ITEMS, MOST_USERS, WINDOW
from sk_isrank._serving.batch import (
    Batch,
    Served,
    WeightedLinks,
    merge_bonuses,
    pair_bonuses,
    rank_by_factors,
)
from sk_isrank._terms import neighbors as regression
from sk_isrank._terms.links import Links, nearest
from sk_isrank.model_selection import TimeSplit, backtest

from ..events.logs import funnel, small
from . import twins


def learn(owned, n_neighbors, num_threads=1):
    matrix = csr_array(owned, dtype=np.float32)
    return regression.learn_strengths(matrix, owned.sum(axis=0), n_neighbors, num_threads).toarray()


@pytest.mark.parametrize(("n_items", "n_neighbors"), [(60, 5), (60, 100), (900, 2)])
def test_links_equal_their_twin(n_items, n_neighbors, monkeypatch):
    monkeypatch.setattr(regression, "_LINKS_PER_CALL", 500)
    owned = np.random.default_rng(0).random((80, n_items)) < np.geomspace(0.3, 1e-3, n_items) / 3
    owned[7] = False
    found = learn(owned, n_neighbors)
    nearness = twins.shared_weights(owned) * np.maximum(owned.sum(axis=0), 1) ** -0.15
    np.fill_diagonal(nearness, 0)
    best, chosen = (
        -np.sort(-values)[:, :n_neighbors] for values in (nearness, nearness * (found > 0))
    )
    assert_allclose(chosen, best, rtol=1e-5)
    assert (found > 0).sum() == (best > 0).sum()
    expected = twins.link_strengths(owned, found > 0, regression.PENALTY, regression._POWERS, 0.15)
    assert_allclose(found, expected, rtol=1e-4)
    for num_threads in (2, 7):
        assert_array_equal(learn(owned, n_neighbors, num_threads), found)


@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize("count", [3, 100, 5000])
def test_the_search_finds_the_largest_products_in_every_window(has_weights, count):
    """Small whole numbers make every sum exact, and many of them equal."""
    rng, n_items = np.random.default_rng(0), 2 * WINDOW + 700
    used = np.r_[:700, WINDOW - 400 : WINDOW + 400, 2 * WINDOW : n_items]
    rows, owners = np.zeros((30, n_items), np.float32), used[::200]
    rows[:, used] = rng.random((30, len(used))) < 0.3
    if has_weights:
        rows[:, used] *= rng.integers(-2, 4, (30, len(used)))
    audiences = rng.integers(0, 3, (len(owners), 30)).astype(np.float32)
    scales, matrix = rng.choice([0.25, 1.0, 1.5], n_items), csr_array(rows)
    data = as_interactions(matrix, matrix.data if has_weights else ())
    found = nearest(csr_array(audiences), data, scales, count, 2, owners)

    products = np.maximum(audiences @ rows * scales, 0)
    products[np.arange(len(owners)), owners] = 0
    np.put_along_axis(products, np.argsort(-products, kind="stable")[:, count:], 0, axis=1)
    assert_array_equal(found.toarray(), products)


def test_every_caller_gives_the_search_sorted_rows(monkeypatch):
    """It would skip entries of unsorted ones, but only in a catalogue of several windows."""
    search, are_sorted = neighbors.find_neighbors, []

    def checked(rows, *others):
        matrix = csr_array((np.ones(len(rows.indices)), rows.indices, rows.indptr))
        are_sorted.append(matrix.has_sorted_indices)
        search(rows, *others)

    monkeypatch.setattr(neighbors, "find_neighbors", checked)
    monkeypatch.setattr("sk_isrank._terms.features.MOST_PRODUCTS", 0)
    events = funnel().eval("time = time // 5").sample(frac=1, random_state=0)
    items = events[["item"]].drop_duplicates().assign(shelf=lambda rows: rows["item"] % 7)
    model = EventRecommender(small(), time="time", kind="event", target="buy", sequential=True)
    model.fit(events, item_features=items).complementary_items(items["item"])
    backtest({"model": model}, events, TimeSplit(1), item_features=items)
    assert len(are_sorted) >= 8 and all(are_sorted)


def test_a_bot_and_an_item_that_everyone_has_are_sampled_at_little_cost():
    owned = np.zeros((MOST_USERS + 50, MOST_ITEMS + 50), bool)
    users = np.arange(len(owned))
    owned[:, 0] = owned[0] = owned[users, 1 + users % 3] = owned[users, 4 + users % 3] = True
    found = learn(owned, 2)
    assert [set(np.flatnonzero(row)) for row in found[1:4]] == [{0, 4}, {0, 5}, {0, 6}]
    expected = twins.link_strengths(
        owned * 1.0, found > 0, regression.PENALTY, regression._POWERS, 0.15
    )
    assert_allclose(found[:7, :7], expected[:7, :7], rtol=0.02)
    assert found[7:].max() < 0.02 * found.max()


@given(
    seed=st.integers(0, 1000),
    n_users=st.sampled_from([1, 5, 300]),
    n=st.sampled_from([1, 7, 250]),
    weight=st.sampled_from([0.5, 4.0]),
    density=st.sampled_from([0.003, 0.1]),
    allowed_share=st.sampled_from([0.02, 0.6, 1]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_lists_with_links_equal_their_twin(seed, n_users, n, weight, density, allowed_share, dtype):
    """Small whole numbers make every sum exact, and many of them equal."""
    rng, n_items, rows = np.random.default_rng(seed), 220, np.arange(n_users)
    users, items = (rng.integers(-2, 3, (count, 4)).astype(dtype) for count in (n_users, n_items))
    strengths = rng.integers(1, 4, (n_items, n_items)) * (rng.random((n_items, n_items)) < density)
    owned, banned = rng.random((2, n_users, n_items)) < 0.04
    allowed, shifts = rng.random(n_items) < allowed_share, rng.integers(0, 3, n_items) * 1.0
    links = WeightedLinks(Links(csr_array(strengths, dtype=np.float32)), weight)
    served = Served(items, shifts, (links,))
    batch = Batch(users, rows, n, np.flatnonzero(allowed), csr_array(banned), (csr_array(owned),))
    ids, scores = merge_bonuses(rank_by_factors(served, batch, 2), served, batch, 2)

    exact = twins.scores_with_links(users, items, owned, strengths, weight) + users[:, -1:] * shifts
    assert_array_equal(ids, twins.top_n(exact, allowed & ~banned, n))
    assert_array_equal(scores[ids >= 0], np.take_along_axis(exact, ids, axis=1)[ids >= 0])
    owners, wanted = rng.integers(0, n_users, 400), rng.integers(0, n_items, 400)
    bonuses = pair_bonuses(links, csr_array(owned), owners, wanted, 2)
    assert_array_equal(bonuses, weight * (owned @ strengths)[owners, wanted])
