import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_matrix, hstack

from sk_isrank import ISRank
from sk_isrank._estimators.matrix_model import model_of
from sk_isrank._pris import update
from sk_isrank.metrics import ranking_metrics

from ..data import SAMPLERS, assert_same_model, blocks, from_lists, share_in_block


def only(X, rows):
    return csr_matrix(X.multiply(np.isin(np.arange(X.shape[0]), rows)[:, None]))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_new_users_and_items_find_their_blocks(sampler):
    X = blocks(260, 140)
    model = ISRank(8, sampler=sampler, random_state=0).fit(X[:200, :120])
    before = model.user_factors_
    model.partial_fit(only(X, range(150, 260)))
    assert_array_equal(model.user_factors_[:150], before[:150])
    assert share_in_block(model.recommend(range(260), X, N=5)[0]) > 0.98
    new_items = np.arange(120, 140)
    assert share_in_block(model.similar_items(new_items, N=5)[0], new_items) > 0.95


def test_the_other_users_lose_little(movielens):
    train, test = movielens
    model = ISRank(32, iterations=20, random_state=0).fit(train[:500])
    before = ranking_metrics(model, train[:500], test[:500])["ndcg"]
    model.partial_fit(only(train, range(500, 671)))
    assert ranking_metrics(model, train, only(test, range(500)))["ndcg"] > 0.95 * before


def test_many_updates_by_single_heavy_users_do_no_harm(movielens):
    train, test = movielens
    model = ISRank(iterations=20, random_state=0).fit(train)
    before = ranking_metrics(model, train, test)["ndcg"]
    for user in np.argsort(train.getnnz(axis=1))[-20:]:
        model.partial_fit(only(train, [user]))
    assert ranking_metrics(model, train, test)["ndcg"] > 0.97 * before


def test_new_items_do_not_crowd_the_lists_of_absent_users(movielens):
    train, _ = movielens
    is_new = np.arange(train.shape[1]) % 10 == 0
    present = np.arange(train.shape[0]) % 8 == 0
    old, new = train[:, ~is_new], only(train[:, is_new], np.flatnonzero(present))
    grown = hstack([old, new], format="csr")

    def share_of_new(model):
        ids, _ = model.recommend(np.flatnonzero(~present), grown[~present], N=200)
        return np.mean(ids >= old.shape[1])

    model = ISRank(32, iterations=20, random_state=0)
    refitted = share_of_new(model.fit(grown))
    updated = share_of_new(model.fit(old).partial_fit(only(grown, np.flatnonzero(present))))
    assert 0.3 * refitted < updated < 2 * refitted


def test_the_first_call_is_a_fit(X):
    assert_same_model(ISRank(random_state=0).partial_fit(X), ISRank(random_state=0).fit(X))


def test_an_empty_update_changes_no_factor():
    model = ISRank(8, random_state=0).fit(blocks())
    assert_same_model(copy.deepcopy(model).partial_fit(csr_matrix((200, 120))), model)


@pytest.mark.parametrize(
    ("shape", "params", "message"),
    [
        ((200, 100), {}, "100 features"),
        ((150, 120), {}, "150 rows"),
        ((220, 130), {"factors": 9}, "factors=8"),
        ((220, 130), {"learning_rate": 1e5}, "learning_rate"),
    ],
)
def test_a_failed_update_leaves_the_model(shape, params, message):
    model = ISRank(8, random_state=0).fit(blocks())
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match=message):
        model.set_params(**params).partial_fit(blocks(*shape))
    assert_same_model(model, before)
    assert_array_equal(model.transform(blocks()), before.user_factors_)


def test_newcomers_add_to_the_popular_list():
    X = blocks()
    model = ISRank(8, random_state=0).fit(X)
    rarest, fans = X.getnnz(axis=0).argmin(), X.getnnz(axis=0).max() - 1
    newcomers = from_lists([()] * 200 + [{rarest}] * fans, 120)
    assert model.partial_fit(newcomers).predict(np.zeros((1, 120))) == rarest


def test_a_long_history_does_not_overshoot(movielens):
    train, _ = movielens
    model = ISRank(iterations=20, random_state=0).fit(train)
    update = only(train, [train.getnnz(axis=1).argmax()])
    first, *_, last = model.partial_fit(update).history_["loss"]
    assert first < 1.33 * last


def test_an_update_from_every_history_changes_only_the_named_users():
    X = blocks(260, 140)
    model = ISRank(8, random_state=0).fit(X[:200, :120])
    before = model.user_factors_
    model.partial_fit(X, changed_users=range(150, 200))
    assert_array_equal(model.user_factors_[:150], before[:150])
    assert_array_equal(model.user_factors_[150:], model.transform(X[150:]))
    assert_array_equal(model_of(model).factors.counts, X.getnnz(axis=0))
    assert share_in_block(model.recommend(range(260), X, N=5)[0]) > 0.98


@pytest.mark.parametrize(
    ("n_changed", "n_rehearsed"), [(1, 200), (100, 2400), (1000, 8000), (2000, 12_000)]
)
def test_a_small_update_rehearses_more_for_its_size(n_changed, n_rehearsed):
    X, rng = csr_matrix(np.ones((50_000, 10))), np.random.default_rng(0)
    rehearsed = update._rehearsed_users(X, np.arange(n_changed), rng)
    assert len(rehearsed) == pytest.approx(n_rehearsed, rel=0.15)


def test_an_update_with_little_news_moves_the_items_little(monkeypatch):
    X = blocks()
    model = ISRank(8, random_state=0).fit(X)

    def move():
        updated = copy.copy(model).partial_fit(X, changed_users=range(20))
        return np.abs(updated.item_factors_ - model.item_factors_).mean()

    gentle = move()
    monkeypatch.setattr(update, "_LEAST_RATE_SHARE", update._RATE_SHARE)
    assert 0 < gentle < 0.6 * move()


@pytest.mark.parametrize("sampler", ["popularity", "cluster_popularity"])
def test_a_small_update_leaves_most_of_a_large_catalogue_alone(sampler, monkeypatch):
    monkeypatch.setattr(update, "_FEWEST_NEGATIVES", 600)
    monkeypatch.setattr(update, "_NEGATIVES_PER_INTERACTION", 1)
    monkeypatch.setattr(update, "_FEWEST_REHEARSED", 100)
    monkeypatch.setattr(update, "_AMPLE_REHEARSED", 100)
    X = blocks(2000, 4000, density=0.02)
    model = ISRank(8, sampler=sampler, random_state=0).fit(X)
    fans = np.arange(0, 160, 4)
    grown = hstack([X, csr_matrix((2000, 2))], format="lil")
    for fan in fans:
        before, grown[fan, 4000] = model.item_factors_, 1
        model.partial_fit(grown, changed_users=fan)
        assert 0 < (model.item_factors_[:4000] != before[:4000]).any(axis=1).mean() < 0.33
    ids, _ = model.recommend(range(2000), grown.tocsr(), N=20)
    assert share_in_block(ids) > 0.97 and 4001 not in ids
    assert np.mean((ids[160::4] == 4000).any(axis=1)) > 0.5


def test_updates_from_several_threads_are_all_kept():
    X = blocks(208)
    model = ISRank(8, random_state=0).fit(only(X, range(200)))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(model.partial_fit, [only(X, [user]) for user in range(200, 208)]))
    assert model.user_factors_[200:, :-1].any(axis=1).all()
