import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from implicit.als import AlternatingLeastSquares
from implicit.evaluation import ranking_metrics_at_k
from numpy.testing import assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_limits

from sk_isrank.metrics import make_ranking_scorer, ranking_metrics
from sk_isrank.model_selection import train_test_split

from ..data import blocks, checkerboard, from_lists


class FixedLists:
    def __init__(self, *lists):
        self.lists, self.calls = np.array(lists), 0

    def recommend(self, userid, user_items, N):
        self.calls += 1
        return self.lists[userid, :N], None


def test_metrics_of_known_lists_from_one_pass():
    model = FixedLists([0, 1, 2], [3, 4, -1], [0, 1, 5], [6, 7, 8])
    test = from_lists([{0}, {4, 7, 8, 9}, {9}, []], 10)
    metrics = ranking_metrics(model, from_lists([[]] * 4, 10), test, K=3)
    gains = 1 / np.log2([2, 3, 4])
    expected = {
        "ndcg": (1 + gains[1] / gains.sum()) / 3,
        "map": (1 + 1 / 2 / 3) / 3,
        "capped_precision": 2 / 5,
        "precision": 2 / 9,
        "recall": (1 + 1 / 4) / 3,
        "mrr": (1 + 1 / 2) / 3,
        "hit_rate": 2 / 3,
        "coverage": 6 / 10,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert model.calls == 1


def test_precision_is_not_capped(fit):
    X = checkerboard()
    metrics = ranking_metrics(fit(X), X, sparse.eye(40), K=3)
    assert metrics["precision"] == pytest.approx(1 / 3) and metrics["capped_precision"] == 1


def test_implicits_own_models_get_implicits_figures():
    train, test = train_test_split(blocks(), random_state=0)
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(8, use_gpu=False, random_state=0)
        model.fit(train, show_progress=False)
    expected = ranking_metrics_at_k(model, train, test, show_progress=False)
    expected["capped_precision"] = expected.pop("precision")
    metrics = ranking_metrics(model, train, test)
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_long_and_read_only_indices(fit):
    train, test = train_test_split(blocks(), random_state=0)
    model, other = fit(train), sparse.csr_array(test.copy())
    other.indices, other.indptr = other.indices.astype(np.int64), other.indptr.astype(np.int64)
    for array in (other.data, other.indices, other.indptr):
        array.setflags(write=False)
    assert ranking_metrics(model, train, other) == ranking_metrics(model, train, test)


def test_a_useless_test_set_is_not_a_silent_zero(fit):
    train, test = train_test_split(blocks(), random_state=0)
    model = fit(train)
    for message, bad in {"empty": 0 * test, "also in the training": train, "shape": test.T}.items():
        with pytest.raises(ValueError, match=message):
            ranking_metrics(model, train, bad)
    with pytest.warns(UserWarning, match=f"{train.nnz:,} of the {blocks().nnz:,} test pairs"):
        assert ranking_metrics(model, train, blocks()) == ranking_metrics(model, train, test)


def test_an_unknown_metric_lists_the_choices():
    with pytest.raises(ValueError, match="'ndcg', 'map'"):
        make_ranking_scorer("f1")


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 7)), min_size=1, max_size=60),
    st.floats(0.05, 0.95),
    st.integers(0, 9),
)
def test_a_split_divides_the_distinct_pairs(pairs, share, seed):
    X = sparse.coo_matrix((np.ones(len(pairs)), np.transpose(pairs)), shape=(4, 8))
    train, test = train_test_split(X, share, seed)
    assert_array_equal((train + test).toarray(), X.toarray())
    assert train.multiply(test).nnz == 0
    assert_array_equal(train.getnnz(axis=1) > 0, X.getnnz(axis=1) > 0)
    assert_array_equal(train_test_split(X.tocsr(), share, seed)[1].toarray(), test.toarray())


def test_a_split_has_the_share_asked_for():
    X = blocks(2000)
    (train, _), (other, _) = (train_test_split(X, 0.7, seed) for seed in (0, 1))
    assert train.nnz / X.nnz == pytest.approx(0.7, abs=0.005) and (train != other).nnz > 0
    with pytest.raises(ValueError, match="train_percentage"):
        train_test_split(X, 80)
