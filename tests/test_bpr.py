"""What a program written for ``implicit.bpr`` relies on, beyond the shared serving methods."""

import inspect
import sys

import implicit.bpr
import numpy as np
import pytest
from implicit.recommender_base import ModelFitError, RecommenderBase
from implicit.utils import ParameterWarning
from numpy.testing import assert_array_equal
from sklearn.base import clone

from sk_isrank.bpr import BayesianPersonalizedRanking
from sk_isrank.metrics import ranking_metrics

from .data import assert_same_lists, assert_same_model, blocks, from_lists


def fit(X, factory=BayesianPersonalizedRanking, **params):
    model = factory(**{"factors": 8, "iterations": 10, "random_state": 0, **params})
    model.fit(X, False)
    return model


def arguments(function):
    """Without our own additions that only a keyword reaches."""
    given = inspect.signature(function).parameters.values()
    return [(p.name, p.default) for p in given if p.name not in ("item_groups", "max_per_group")]


def test_the_arguments_are_implicits():
    ours, theirs = BayesianPersonalizedRanking, implicit.bpr.BayesianPersonalizedRanking
    assert arguments(ours) == [*arguments(theirs), ("sampler", "cluster_popularity")]
    assert isinstance(ours(), RecommenderBase)
    for name in (
        "fit",
        "recommend",
        "similar_items",
        "similar_users",
        "recommend_all",
        "save",
        "load",
    ):
        assert arguments(getattr(ours(), name)) == arguments(getattr(theirs(), name)), name


def test_every_public_attribute_of_implicits_model_exists(X):
    theirs, ours = fit(X, implicit.bpr.BayesianPersonalizedRanking), fit(X)
    assert [name for name in dir(theirs) if name[0] != "_" and not hasattr(ours, name)] == []


def test_it_ranks_better_with_the_same_arguments(movielens):
    ours, theirs = (
        ranking_metrics(fit(movielens[0], factory, factors=32, iterations=40), *movielens)["ndcg"]
        for factory in (BayesianPersonalizedRanking, implicit.bpr.BayesianPersonalizedRanking)
    )
    assert ours > 1.3 * theirs


@pytest.mark.parametrize("iterations", [0, 7])
def test_the_callback_runs_once_an_epoch(iterations):
    X, calls = from_lists([{0}, {1, 2}, {0, 1, 2}], 3), []
    model = BayesianPersonalizedRanking(4, iterations=iterations, random_state=0)
    assert model.fit(X, False, lambda *call: calls.append(call)) is None
    assert [call[0] for call in calls] == list(range(iterations))
    for _, elapsed, correct, skipped in calls:
        assert elapsed > 0 and 0 <= correct <= 3 and skipped == 3
    assert model.user_factors.shape == (3, 5)


def test_many_epochs_each_visit_a_part_of_a_large_matrix():
    X, calls = blocks(3000, 400), []
    BayesianPersonalizedRanking(8, iterations=40).fit(X, False, lambda *call: calls.append(call))
    _, _, correct, skipped = np.transpose(calls)
    assert len(calls) == 40 and skipped.mean() / X.nnz == pytest.approx(0.5, abs=0.01)
    assert 0.5 < correct[-1] / (X.nnz - skipped[-1]) <= 1


def test_a_stopped_fit_keeps_the_last_whole_epoch():
    model, seen = BayesianPersonalizedRanking(8), []

    def stop_at_three(epoch, *_):
        seen.append(model.item_factors.copy())
        if epoch == 2:
            raise StopIteration

    with pytest.raises(StopIteration):
        model.fit(blocks(), False, stop_at_three)
    assert_array_equal(model.item_factors, seen[2])


def test_a_second_fit_continues():
    model, X = fit(blocks()), blocks()
    before = model.item_factors
    model.random_state, model.iterations, model.learning_rate = 1, 1, 1e-9
    model.fit(X, False)
    assert 0 < np.abs(model.item_factors - before).max() < 0.05


def test_the_mapped_arguments_keep_their_direction():
    def length(**params):
        return np.linalg.norm(fit(blocks(), **params).item_factors)

    def distance(**params):
        start = fit(blocks(), iterations=0).item_factors
        return np.linalg.norm(fit(blocks(), iterations=1, **params).item_factors - start)

    assert length(regularization=0) > length(regularization=0.01) > length(regularization=0.1)
    assert distance(learning_rate=0.005) < distance(learning_rate=0.1)


def test_divergence_is_implicits_error():
    with pytest.raises(ModelFitError, match="learning_rate"):
        fit(blocks(), learning_rate=1e30)


@pytest.mark.parametrize("layout", ["coo", "csc", "lil"])
def test_another_layout_warns(X, layout):
    with pytest.warns(ParameterWarning, match="CSR"):
        assert_same_model(fit(X.asformat(layout)), fit(X))


def test_a_gpu_request_warns_and_runs(X, monkeypatch):
    monkeypatch.setitem(sys.modules, "sk_isrank._kernels.gpu.card", None)
    with pytest.warns(ParameterWarning, match="CPU"):
        model = BayesianPersonalizedRanking(8, 0.01, 0.01, np.float32, 10, True, random_state=0)
    model.fit(X, False)
    assert_same_model(model, fit(X))


def test_the_deprecated_methods():
    X = blocks()
    model = fit(X)
    with pytest.warns(DeprecationWarning):
        assert_array_equal(model.recommend_all(X), model.recommend(range(200), X)[0])
    with pytest.warns(DeprecationWarning):
        part = model.recommend_all(X[50:], users_items_offset=50)
    assert_array_equal(part, model.recommend(range(200), X)[0][50:])
    with pytest.warns(DeprecationWarning):
        ranked = model.rank_items(0, X[0], [1, 2, 4, 8])
    options = {"items": [1, 2, 4, 8], "filter_already_liked_items": False}
    assert_same_lists(ranked, model.recommend(0, X[0], **options))


@pytest.mark.filterwarnings("error")
def test_a_history_built_without_a_shape():
    model, full = fit(blocks()), from_lists([{0, 4}], 120)
    for row in (from_lists([{0, 4}], 5), from_lists([{0, 4, 130}], 131)):
        for recalculate in (False, True):
            lists = (model.recommend(0, r, recalculate_user=recalculate) for r in (row, full))
            assert_same_lists(*lists)
    with pytest.warns(ParameterWarning, match="transposed"):
        model.recommend(0, blocks().T.tocsr()[0])


def test_negative_weights_count_as_interactions():
    X, signed = blocks(), blocks()
    signed.data[::3] = -1
    with pytest.warns(ParameterWarning, match="negative"):
        model = fit(signed)
        assert_same_lists(model.recommend(0, signed[0]), model.recommend(0, X[0]))
    assert_same_model(model, fit(X))


def test_more_of_what_implicit_accepts(X):
    seed = np.random.SeedSequence(1)
    assert_same_model(fit(X, random_state=seed), fit(X, random_state=seed))
    assert_array_equal(*(fit(X, learning_rate=0, iterations=n).item_factors for n in (1, 3)))
    model = BayesianPersonalizedRanking()
    assert isinstance(model, implicit.cpu.bpr.BayesianPersonalizedRanking)
    assert clone(model.set_params(dtype=np.float64)).dtype == np.float64


@pytest.mark.parametrize("rest", [(4,), (0, True), (1, False, 42)])
def test_the_positions_of_implicits_cpu_class_are_refused_clearly(rest):
    with pytest.raises(TypeError, match="Pass num_threads and the arguments after it by name"):
        BayesianPersonalizedRanking(8, 0.01, 0.01, np.float32, 5, *rest)
