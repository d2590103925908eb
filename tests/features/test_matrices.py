"""``ISRank`` with a matrix of features."""

import copy
import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from sk_isrank import ISRank

from ..data import assert_same_lists, assert_same_model, blocks, couples, share_in_block
from ..events.logs import small
from ..files.test_files import saved

pytestmark = pytest.mark.filterwarnings("error")

# The items from 120 on have no users.
X, USERS, NEW = (
    sparse.hstack([blocks(), np.zeros((200, 8))], "csr"),
    np.arange(200),
    range(120, 128),
)
X.eliminate_zeros()
F = np.eye(4)[np.arange(128) % 4]


def new_in_block(model, histories=X):
    return share_in_block(model.recommend(USERS, histories[:200], 2, items=NEW)[0])


@pytest.fixture(scope="module", params=[0, 5], ids=["plain", "links"])
def model(request):
    return small(n_neighbors=request.param).fit(X, item_features=F)


def test_an_item_without_users_is_served_by_its_features(model):
    assert new_in_block(model) == 1
    similar = model.similar_items(NEW, 5)[0]
    assert similar[:, 0].tolist() == list(NEW) and share_in_block(similar, NEW) == 1
    assert share_in_block(model.predict(np.eye(128)[NEW], 3), NEW) == 1
    assert 0 < np.mean(model.recommend(USERS, X, 10)[0] >= 120) <= 0.2


@pytest.mark.parametrize(
    "features",
    [
        sparse.csr_array(F),
        sparse.coo_matrix(F),
        F.astype(bool),
        F.tolist(),
        [F],
        np.asfortranarray(F),
    ],
)
def test_the_form_of_the_features_changes_nothing(features):
    assert_same_model(*(small().fit(X, item_features=each) for each in (features, F)))


def test_embeddings_work_and_a_matrix_of_noise_beside_them_is_ignored():
    rng = np.random.default_rng(0)
    embeddings = (F + rng.normal(0, 0.2, F.shape)) @ rng.normal(size=(4, 16))
    model = small().fit(X, item_features=[embeddings / 5, np.eye(5)[rng.choice(5, 128)]])
    assert new_in_block(model) > 0.95 and model._model.terms[0].group_weights[1] < 0.8


def test_scores_are_exact_and_explained(model):
    ids, scores = model.recommend(USERS[:9], X[:9], 128, filter_already_liked_items=False)
    for user in range(9):
        assert_allclose(model.score_pairs(user, ids[user], X[user]), scores[user], atol=1e-5)
    assert_array_equal(model.recommend(USERS[:9], X[:9], 5, False)[0], ids[:, :5])
    because, parts = model.explain(0, X[0], 120, N=128)
    assert abs(model._model.weights["only_new"]["cold.level"]) > 0.01
    total = parts.sum() + model.item_factors_[120, -1]
    assert total == pytest.approx(model.score_pairs(0, 120, X[0])[0], abs=1e-4)
    assert set(because) == set(X[0].indices)
    assert_allclose(model.transform(X), model.user_factors_, atol=0.15)


def test_items_with_users_gain_from_true_features_and_lose_nothing_to_shuffled_ones():
    whole = couples()
    train = whole.multiply(np.random.default_rng(0).random(whole.shape) < 0.8).tocsr()
    true = np.eye(150).repeat(2, axis=0)

    def mean_score(features):
        models = (small(random_state=seed).fit(train, item_features=features) for seed in range(9))
        return np.mean([model.score(train, whole - train) for model in models])

    none, gained, shuffled = map(
        mean_score, (None, true, np.random.default_rng(0).permutation(true))
    )
    assert gained > 1.5 * none and shuffled > 0.97 * none


def test_look_alikes_that_decide_get_much_weight():
    model = small().fit(couples(), item_features=np.eye(150).repeat(2, axis=0))
    assert model._model.weights["only_new"]["look-alikes"] > 2.8


def test_look_alikes_that_do_not_help_get_little_weight():
    noise = np.eye(32)[np.random.default_rng(0).permutation(128) % 32]
    models = (small(random_state=seed).fit(X, item_features=noise) for seed in range(9))
    assert np.median([model._model.weights["only_new"]["look-alikes"] for model in models]) < 0.5


def test_events_take_over_from_features_smoothly(model):
    """Item 120 looks like block 0, and is taken by more and more users of block 1."""
    model, histories, leads = copy.copy(model), X.tolil(), []
    for count in (0, 1, 3, 10, 40):
        histories[USERS[1::4][:count], 120] = 1
        model.partial_fit(histories.tocsr(), changed_users=USERS[1::4][:count])
        scores = model.score_pairs(USERS[-40:], 120, X[-40:])
        leads.append(scores[0::4].mean() - scores[1::4].mean())
    assert leads == sorted(leads, reverse=True)
    assert leads[1] > 0.5 * leads[0] > 0 > leads[-1]


@pytest.mark.parametrize("changed", [None, []])
def test_an_update_adds_and_changes_rows_without_any_event(model, changed):
    wider, features = (
        sparse.hstack([X, sparse.csr_array((200, 1))], "csr"),
        np.eye(5)[[*F.argmax(1), 2]],
    )
    features[120] = features[1]
    updated = copy.copy(model).partial_fit(
        wider * (changed is not None), changed_users=changed, item_features=features
    )
    best = updated.recommend([1, 2], wider[1:3], 1, items=[120, 124, 128])[0]
    assert best.ravel().tolist() == [120, 128]
    assert_allclose(updated.item_factors_[:120], model.item_factors_[:120], atol=1e-5)


def test_many_updates_leave_the_features_their_share(model):
    updated = copy.copy(model)
    for user in range(12):
        updated.partial_fit(X, changed_users=[user])
    assert new_in_block(updated) == 1
    assert np.linalg.norm(updated.item_factors_) < 1.3 * np.linalg.norm(model.item_factors_)


def test_thousands_of_new_items_neither_flood_the_lists_nor_spoil_an_update(model):
    wider = sparse.hstack([X, sparse.csr_array((200, 3000))], "csr")
    features = np.eye(4)[np.arange(3128) % 4]
    updated = copy.copy(model).partial_fit(wider, changed_users=USERS, item_features=features)
    ids = updated.recommend(USERS, wider, 10)[0]
    assert np.median((ids >= 120).sum(axis=1)) <= 3 and share_in_block(ids) == 1
    assert_allclose(updated.transform(wider), updated.user_factors_, atol=1e-5)


def test_an_item_with_neither_users_nor_features_is_never_listed():
    model = small().fit(X, item_features=F * (np.arange(128) % 60 > 0)[:, None])
    ids = model.recommend(USERS, X, 127, False)[0]
    assert 120 not in ids and share_in_block(np.array([[0, 60]]), [0]) == 1
    assert np.mean([0 in row[:32] for row in ids[::4]]) == 1


def test_threads_files_and_pickles_change_no_bit(model):
    threaded = sklearn.clone(model).set_params(num_threads=3).fit(X, item_features=F)
    copies = [threaded, ISRank.load(saved(model)), pickle.loads(pickle.dumps(model))]
    for step in (lambda m: m, lambda m: copy.copy(m).partial_fit(X, changed_users=[3])):
        for other in copies:
            assert_same_lists(step(other).recommend(USERS, X), step(model).recommend(USERS, X))


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("n_users", [200, 128])
def test_a_search_over_a_pipeline(routing, n_users):
    def search(features):
        with sklearn.config_context(enable_metadata_routing=routing):
            ranker = small().set_fit_request(item_features=True) if routing else small()
            grid = GridSearchCV(make_pipeline(Binarizer(), ranker), {"isrank__factors": [8]}, cv=2)
            grid.set_params(scoring=lambda m, X: len(m[-1]._model.terms))
            grid.fit(X[:n_users], **{("" if routing else "isrank__") + "item_features": features})
        ids = grid.best_estimator_[-1].recommend(USERS[:128], X[:128], 2, items=NEW)[0]
        assert share_in_block(ids) == 1
        return grid.best_score_

    assert search([F]) == 1
    if n_users != len(F):
        assert search(F) == 1
    else:
        with pytest.raises(ValueError, match=r"pass it in a list: \[features\]"):
            search(F)


def test_mistakes_are_named_and_lose_nothing(model):
    model = copy.copy(model)
    for features, message in [
        (F[1:], "127 rows, but X has 128 items"),
        (np.ones((200, 3)), "200 rows"),
        (F * np.nan, "finite numbers"),
        (np.full((128, 2), "red"), "EventRecommender"),
        (F * 1e30, "limit"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, item_features=features)
    with pytest.raises(ValueError, match="must start with the 4 features"):
        model.partial_fit(X, item_features=F[:, :3])
    with pytest.raises(ValueError, match="fitted without item_features"):
        small().fit(X).partial_fit(X, item_features=F)
    with pytest.raises(ValueError, match="Pass it as user_items"):
        model.score_pairs(0, 120)
    assert new_in_block(model) == 1


@pytest.mark.parametrize("features", [np.zeros((3, 2)), np.ones((3, 1)), np.eye(3)])
@pytest.mark.parametrize("histories", [np.eye(3), np.zeros((3, 3)), np.ones((1, 3))])
def test_tiny_data_and_useless_features_work(features, histories):
    model = small().fit(histories, item_features=features).partial_fit(histories)
    assert np.isfinite(model.recommend(0, histories[:1], 3, False)[1]).all()
