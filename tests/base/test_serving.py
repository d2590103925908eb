"""The serving methods, which both matrix estimators share."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix
from sklearn.exceptions import NotFittedError

from ..data import assert_same_lists, blocks, checkerboard, share_in_block

LOWEST = np.finfo(np.float32).min
CONTAINERS = [
    *(list, tuple, set, frozenset, iter, dict.fromkeys, np.array, pd.Series, pd.Index),
    lambda ids: np.array(ids, np.uint8),
    lambda ids: memoryview(np.array(ids, np.int32)),
]


@pytest.mark.parametrize("seed", range(10))
def test_the_checkerboard(fit, seed):
    X, everyone = checkerboard(50), np.arange(50)
    model = fit(X, factors=3, regularization=0, iterations=200, random_state=seed)
    assert_array_equal(model.recommend(everyone, X, N=1)[0][:, 0], everyone)
    for similar in (model.similar_items, model.similar_users):
        ids, cosines = similar(everyone, N=10)
        assert_array_equal(ids[:, 0], everyone)
        assert share_in_block(ids, n_blocks=2) == 1
        assert_allclose(cosines[:, 0], 1, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lists_are_the_best_scores(fit, dtype):
    X = blocks()
    model = fit(X, dtype=dtype)
    ids, scores = model.recommend(np.arange(200), X, N=7)
    exact = np.where(X.toarray(), -np.inf, model.user_factors @ model.item_factors.T)
    assert ids.dtype == np.int32 and scores.dtype == dtype
    assert_allclose(scores, -np.sort(-exact)[:, :7], atol=1e-5)
    assert_allclose(model.score_pairs(9, ids[9]), scores[9], atol=1e-5)
    assert_allclose(model.score_pairs(range(200), ids[:, 0]), scores[:, 0], atol=1e-5)
    assert_same_lists(model.recommend(9, X[9], N=7), (ids[9], scores[9]))


def test_a_filtered_item_is_never_returned(X, fit):
    model = fit(X)
    assert model.recommend(3, X[3], N=3)[0].tolist() == [4]
    assert model.recommend(3, X[3], N=10**12)[0].tolist() == [4]
    assert model.recommend(3, X[3], filter_items=[4])[0].tolist() == []
    ids, scores = model.recommend([3, 0], X[[3, 0]], N=3)
    assert ids[0].tolist() == [4, -1, -1] and set(ids[1]) == {2, 3, 4}
    assert_array_equal(scores[0, 1:], LOWEST)


def test_among_listed_items_the_liked_ones_come_last(X, fit):
    ids, scores = fit(X).recommend(0, X[0], items=[0, 1, 4])
    assert ids.tolist() == [4, 0, 1]
    assert_array_equal(scores[1:], LOWEST)


def test_liked_items_may_be_kept(X, fit):
    assert set(fit(X).recommend(0, None, N=2, filter_already_liked_items=False)[0]) == {0, 1}


@pytest.mark.parametrize("container", CONTAINERS)
def test_item_lists_in_any_container(X, fit, container):
    model = fit(X)
    assert sorted(model.recommend(0, X[0], items=container([3, 2, 3]))[0]) == [2, 3]
    assert model.recommend(0, X[0], filter_items=container([3, 2, 3]))[0].tolist() == [4]
    assert len(model.recommend(0, X[0], items=container([]))[0]) == 0
    assert len(model.recommend(0, X[0], filter_items=container([]))[0]) == 3
    assert sorted(model.similar_items(0, items=container([3, 2, 3]))[0]) == [2, 3]
    assert sorted(model.similar_users(0, filter_users=container([0, 2, 0]))[0]) == [1, 3]


def test_empty_batches_and_lists(X, fit):
    model = fit(X)
    assert model.recommend([], X[:0], N=3)[0].shape == (0, 3)
    assert model.recommend([0, 1], X[:2], N=0)[0].shape == (2, 0)
    assert model.similar_items([], N=3)[0].shape == (0, 3)


@pytest.mark.parametrize(("bad", "error"), [(-1, IndexError), (99, IndexError), ("7", TypeError)])
def test_an_unknown_id_is_named(X, fit, bad, error):
    model = fit(X)
    for kind, call in [
        ("user", lambda: model.recommend(bad, X[0])),
        ("user", lambda: model.recommend([bad], X[0])),
        ("user", lambda: model.similar_users(bad)),
        ("item", lambda: model.similar_items(bad)),
        ("item", lambda: model.score_pairs(0, bad)),
        ("item", lambda: model.recommend(0, X[0], items=[bad])),
        ("item", lambda: model.recommend(0, X[0], filter_items=[bad])),
    ]:
        with pytest.raises(error, match=f"Unknown {kind} id {bad!r}"):
            call()


def test_a_wrong_request_names_its_cause(X, fit):
    model = fit(X)
    for message, call in {
        "transposed": lambda: model.recommend(0, X.T.toarray()[0]),
        r"X\[0\]": lambda: model.recommend(0, X),
        "CSR": lambda: model.recommend(0, None),
        "not both": lambda: model.recommend(0, X[0], items=[2], filter_items=[3]),
        "N must be": lambda: model.recommend(0, X[0], N=-1),
        "past the limit": lambda: model.recommend([0, 1], X[:2], N=10**12),
        "to pair up": lambda: model.score_pairs([0, 1], [0, 1, 2]),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_new_factors_are_used_at_once(fit):
    X = blocks()
    model, other = fit(X), fit(X, random_state=1)
    model.similar_items(0), model.recalculate_user(0, X[0]), model.item_norms
    model.item_factors = other.item_factors.copy()
    model.user_factors[:] = other.user_factors
    assert_same_lists(model.recommend(0, X[0]), other.recommend(0, X[0]))
    assert_same_lists(model.similar_items(0), other.similar_items(0))
    assert_same_lists(model.similar_users(0), other.similar_users(0))
    assert_allclose(model.item_norms, np.linalg.norm(other.item_factors, axis=1))
    assert share_in_block(model.recommend(range(200), X, 5, recalculate_user=True)[0]) > 0.95


def test_factors_can_be_assigned_without_a_fit(make, fit):
    X = blocks()
    model, other = make(), fit(X)
    model.user_factors, model.item_factors = (
        np.asfortranarray(other.user_factors),
        other.item_factors,
    )
    assert_same_lists(model.recommend(0, X[0]), other.recommend(0, X[0]))
    assert share_in_block(model.recommend(range(200), X, 5, recalculate_user=True)[0]) > 0.95
    with pytest.raises(ValueError, match="NaN"):
        model.item_factors = np.full((3, 3), np.nan)
    model.item_factors = np.ones((120, 3))
    with pytest.raises(ValueError, match="9 columns"):
        model.recommend(0, X[0])


def test_serving_needs_a_fit(X, make):
    model = pickle.loads(pickle.dumps(make()))
    for call in (
        lambda: model.recommend(0, X[0]),
        lambda: model.similar_items(0),
        lambda: model.similar_users(0),
        lambda: model.recalculate_user(0, X[0]),
        lambda: model.recalculate_item(0, X[0]),
        lambda: model.score_pairs(0, 0),
    ):
        with pytest.raises(NotFittedError):
            call()


def test_new_users_and_items_are_recalculated(fit):
    X = blocks(240, 140)
    model, users, items = fit(X[:200, :120]), np.arange(200, 240), np.arange(120, 140)
    ids, _ = model.recommend(users, X[200:, :120], N=5, recalculate_user=True)
    assert share_in_block(ids, users) > 0.98
    ids, _ = model.similar_items(items, 5, recalculate_item=True, item_users=X[:200].T[items])
    assert share_in_block(ids, items) > 0.98
    assert_array_equal(model.recalculate_user(5, X[5, :120]), model.user_factors[5])


def test_an_item_comes_first_among_its_copies(X, fit):
    model = fit(X)
    model.item_factors = np.tile(model.item_factors[0], (5, 1))
    assert model.similar_items(range(5), N=2)[0][:, 0].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("seed", range(3))
def test_a_recalculated_item_comes_first_only_if_its_users_suit_it(fit, seed):
    X, items = checkerboard(200), np.arange(200)
    model = fit(X, factors=3, iterations=100, random_state=seed)
    assert_array_equal(model.similar_items(items, 3, True, X.T)[0][:, 0], items)
    assert_array_equal(model.similar_items(0, 3, True, X.T[1])[0] % 2, 1)


def test_chunks_add_up_to_the_whole(fit):
    X = blocks()
    model = fit(X)
    chunks = list(model.recommend_in_chunks(X, 5, chunk_size=64))
    users, *lists = map(np.concatenate, zip(*chunks, strict=True))
    assert len(chunks) == 4 and users.tolist() == list(range(200))
    assert_same_lists(lists, model.recommend(users, X, 5))


def test_memory_does_not_grow_with_users_times_items(make):
    model, rng = make(), np.random.default_rng(0)
    model.user_factors, model.item_factors = rng.random((2, 20_000, 4), np.float32)
    model.recommend(range(5), csr_matrix((5, 20_000)))
    tracemalloc.start()
    ids, scores = model.recommend(np.arange(20_000), csr_matrix((20_000, 20_000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * (ids.nbytes + scores.nbytes)


def test_a_recalculated_item_has_the_bias_of_items_with_as_many_users(fit, movielens):
    train, _ = movielens
    model, counts = fit(train, iterations=3), train.getnnz(axis=0)
    items = [np.flatnonzero(counts == count)[0] for count in (1, 10, 50)]
    typical = [model.item_factors[counts == counts[item], -1].mean() for item in items]
    assert_allclose(model.recalculate_item(items, train.T[items])[:, -1], typical, rtol=1e-4)


def test_an_untrained_row_is_treated_alike_by_every_method(X, fit):
    model = fit(X)
    model.user_factors[0, :-1] = 0
    ids, scores = model.recommend(0, X[0])
    assert_array_equal(model.score_pairs(0, ids), scores)
    for options in ({}, {"items": [0, 1]}, {"filter_items": [0]}):
        assert len(model.similar_items(4, **options)[0]) == 0
