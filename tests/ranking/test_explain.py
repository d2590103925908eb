import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sk_isrank import ISRank
from sk_isrank._serving import explain

from ..data import assert_same_lists, blocks, couples, from_lists

X = blocks()
USERS = np.arange(200)


@pytest.fixture(scope="module", params=[0, 10], ids=["factors", "links"])
def model(request):
    return ISRank(8, n_neighbors=request.param, neighbor_weight=2, random_state=0).fit(X)


def test_contributions_and_the_bias_add_up_to_the_score(model):
    items = (USERS * 7) % 120
    ids, amounts = model.explain(USERS, X, items, N=120)
    scores = model.score_pairs(USERS, items, X)
    assert_allclose(amounts.sum(axis=1) + model.item_factors_[items, -1], scores, atol=1e-4)
    for user in USERS[:9]:
        assert_array_equal(np.sort(ids[user][ids[user] >= 0]), X[user].indices)
        assert (np.diff(amounts[user, : X[user].nnz]) <= 0).all()


def test_a_pair_has_one_explanation_however_it_is_asked_for(model, monkeypatch):
    ids, amounts = whole = model.explain(USERS, X, 5)
    assert_same_lists(model.explain(9, X[9], 5), (ids[9], amounts[9]))
    assert_same_lists((part[1] for part in model.explain(9, X[9], [2, 5])), (ids[9], amounts[9]))
    assert_same_lists(model.explain(USERS + 900, X, 5, recalculate_user=True), whole)
    monkeypatch.setattr(explain, "_ENTRIES_PER_CHUNK", 100)
    assert_same_lists(model.explain(USERS, X, 5), whole)


def test_the_item_of_the_same_taste_is_named(model):
    mixed = from_lists([[0, 1, 2, 3]], 120)
    ids, amounts = model.explain(0, mixed, [4, 5, 6, 7], N=1, recalculate_user=True)
    assert ids.ravel().tolist() == [0, 1, 2, 3] and (amounts > 0).all()


def test_the_linked_item_is_named():
    model = ISRank(3, n_neighbors=10, random_state=0).fit(couples())
    history = from_lists([range(0, 40, 2)], 300)
    ids, _ = model.explain(0, history, range(1, 40, 2), N=1, recalculate_user=True)
    assert ids.ravel().tolist() == list(range(0, 40, 2))


def test_short_and_empty_requests(model):
    assert model.explain(0, from_lists([[4]], 120), 8)[0].tolist() == [4]
    assert model.explain(0, from_lists([[]], 120), 8)[0].tolist() == []
    assert model.explain([0], from_lists([[4]], 120), [8])[0].tolist() == [[4, -1, -1]]
    assert model.explain([], X[:0], [])[0].shape == (0, 3)
    with pytest.raises(IndexError, match="Unknown item"):
        model.explain(0, X[0], 120)
    with pytest.raises(ValueError, match="one row for each"):
        model.explain([0, 1], X, 3)
