"""``ISRank`` with neighbours."""

import pickle
import warnings

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from sk_isrank import ISRank
from sk_isrank._terms import links, neighbors
from sk_isrank.metrics import ranking_metrics

from ..data import SAVED, assert_same_lists, assert_same_model, couples, from_lists
from ..files.test_files import saved

X = couples()
EVERYONE, HALVES = np.arange(400), from_lists([[2 * n] for n in range(150)], 300)


def make(**params):
    return ISRank(**{"factors": 3, "iterations": 8, "n_neighbors": 10, "random_state": 0, **params})


def finds_partners(model, halves=HALVES):
    return np.mean(model.predict(halves) == halves.indices + 1)


def strengths(model):
    return model._model.terms[0].links.matrix.toarray()


@pytest.fixture(scope="module")
def model():
    return make().fit(X)


def test_links_learn_what_the_factors_cannot_and_leave_them_alone(model):
    plain = make(n_neighbors=0).fit(X)
    assert finds_partners(plain) < 0.3 < 0.95 < finds_partners(model)
    assert model.score(X) > 2 * plain.score(X)
    assert plain.neighbor_weight_ == 0 < 1.5 < model.neighbor_weight_
    assert_same_model(model, plain)
    unweighted = make(neighbor_weight=0).fit(X)
    assert_same_lists(unweighted.recommend(EVERYONE, X), plain.recommend(EVERYONE, X))


def test_links_are_learned_once_if_the_trial_hid_next_to_nothing(model, monkeypatch):
    assert_array_equal(strengths(model), strengths(make(neighbor_weight=1).fit(X)))
    monkeypatch.setattr(neighbors, "_SLIGHT_SHARE", 0.2)
    once = make().fit(X)
    assert once._model.terms[0].links.staleness == pytest.approx(0.15 * X.nnz, rel=0.1)
    assert (strengths(once) != strengths(model)).any()
    assert once.neighbor_weight_ == model.neighbor_weight_
    assert finds_partners(once) > 0.9


def test_links_help_on_real_ratings(movielens):
    train, test = movielens
    linked, plain = (ISRank(n_neighbors=n, random_state=0).fit(train) for n in (100, 0))
    assert (
        ranking_metrics(linked, train, test)["ndcg"] > ranking_metrics(plain, train, test)["ndcg"]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_way_of_serving_agrees(dtype):
    model = make(dtype=dtype).fit(X)
    ids, scores = lists = model.recommend(EVERYONE, X)
    exact = model.user_factors_ @ model.item_factors_.T + model.neighbor_weight_ * (
        X @ strengths(model)
    )
    assert_allclose(scores, -np.sort(-np.where(X.toarray(), -np.inf, exact))[:, :10], atol=1e-5)
    assert_same_lists(model.recommend(7, X[7]), (ids[7], scores[7]))
    assert_same_lists(model.recommend(EVERYONE, X, recalculate_user=True), lists)
    _, *chunks = zip(*model.recommend_in_chunks(X, chunk_size=150), strict=True)
    assert_same_lists(map(np.concatenate, chunks), lists)
    with joblib.parallel_config(backend="threading", n_jobs=3):
        assert_same_lists(model.recommend(EVERYONE, X), lists)
    assert_allclose(model.score_pairs(EVERYONE, ids[:, 2], X), scores[:, 2], atol=1e-5)
    assert_allclose(model.score_pairs(7, ids[7], X[7]), scores[7], atol=1e-5)
    assert_array_equal(model.recommend(7, X[7], 9, filter_items=ids[7, :1])[0], ids[7, 1:])
    assert_array_equal(model.recommend(7, X[7], items=ids[7, ::2])[0], ids[7, ::2])


def test_threads_and_files_change_no_bit(model):
    others = [make(num_threads=n).fit(X) for n in (1, 5)]
    for other in (*others, ISRank.load(saved(model)), pickle.loads(pickle.dumps(model))):
        assert_same_lists(other.recommend(EVERYONE, X), model.recommend(EVERYONE, X))


def test_a_saved_file_keeps_its_links():
    model = ISRank.load(SAVED / "ISRank-2.npz")
    assert model.neighbor_weight_ == 2 and (strengths(model) > 0).sum(axis=1).max() == 3


def test_a_missing_history_is_named(model):
    for call in (lambda: model.recommend(0, None, 3, False), lambda: model.score_pairs(0, 1)):
        with pytest.raises(ValueError, match="Pass it as user_items"):
            call()


@pytest.mark.parametrize("matrix", [np.eye(5), np.zeros((3, 4)), np.ones((30, 4)), np.ones((1, 1))])
def test_data_with_nothing_to_link_or_to_hold_out(matrix):
    model = make().fit(matrix).partial_fit(matrix).partial_fit(matrix, changed_users=[0])
    assert np.isfinite(model.recommend(0, matrix[0], 1, False)[1]).all()


@pytest.mark.parametrize(
    "params",
    [{"n_neighbors": -1}, {"n_neighbors": 2.5}, {"neighbor_weight": -1}, {"neighbor_weight": "x"}],
)
def test_a_bad_parameter_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        make(**params).fit(X)


def test_too_many_links_are_refused():
    with pytest.raises(ValueError, match="past the limit"):
        make(n_neighbors=60_000).fit(sparse.eye_array(40, 100_000))


GROWN = sparse.vstack(
    [sparse.hstack([X, np.zeros((400, 2))]), from_lists([[300, 301, n] for n in range(9)], 302)]
).tocsr()
NEWCOMERS = GROWN.multiply(np.arange(409)[:, None] >= 400).tocsr()


@pytest.mark.parametrize(("matrix", "changed"), [(NEWCOMERS, None), (GROWN, [])])
def test_an_update_links_new_items_and_keeps_the_old_links(matrix, changed):
    model = make().fit(X)
    weight = model.neighbor_weight_
    model.partial_fit(matrix, changed_users=changed)
    assert finds_partners(model, from_lists([[2 * n] for n in range(151)], 302)) > 0.95
    assert strengths(model)[300].argmax() == 301 and model.neighbor_weight_ == weight
    assert (strengths(model) > 0).sum(axis=1).max() == 10
    assert model.set_params(neighbor_weight=0.5).partial_fit(matrix).neighbor_weight_ == 0.5


def test_an_update_with_every_user_gives_the_links_of_a_fit(model):
    assert_allclose(strengths(make().fit(X[:200]).partial_fit(X)), strengths(model))


def test_the_changed_rows_alone_update_as_the_whole_matrix_does():
    own = X.copy()
    model = make().fit(own)
    own.data[:] = 0  # The model keeps a copy, and not the caller's buffers.
    some = ISRank.load(saved(model)).partial_fit(NEWCOMERS)
    everyone = model.partial_fit(GROWN, changed_users=[])
    assert_allclose(some.item_factors_, everyone.item_factors_)
    assert_allclose(strengths(some), strengths(everyone))


def test_a_model_that_was_stored_without_histories_asks_for_them_once():
    model = ISRank.load(SAVED / "ISRank-2.npz")
    matrix = np.eye(len(model.user_factors_), model.n_features_in_)
    with pytest.warns(UserWarning, match="stored without its histories"):
        model.partial_fit(matrix)
    with warnings.catch_warnings(action="error"):
        model.partial_fit(matrix, changed_users=[0]).partial_fit(matrix)


def test_small_updates_add_up_until_the_links_are_learned_again(monkeypatch):
    monkeypatch.setattr(links, "_SMALLEST_UPDATE", 200)
    model, is_linked = make().fit(X), []
    for _ in range(3):
        model = ISRank.load(saved(model.partial_fit(GROWN, changed_users=[400])))
        is_linked.append(strengths(model)[300].any())
    assert is_linked == [False, False, True]


def test_an_update_cannot_change_the_number_of_neighbours(model):
    for fitted, wanted in ((clone(model).fit(X), 0), (make(n_neighbors=0).fit(X), 10)):
        with pytest.raises(ValueError, match="fitted with n_neighbors"):
            fitted.set_params(n_neighbors=wanted).partial_fit(X)
