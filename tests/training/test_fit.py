import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from sk_isrank import ISRank
from sk_isrank.metrics import ranking_metrics

from ..data import assert_same_model, blocks, checkerboard


@pytest.mark.parametrize(("shape", "factors"), [((300, 160), 8), ((40, 40), 8), ((200, 120), 20)])
def test_a_second_fit_of_another_shape_starts_afresh(fit, shape, factors):
    model = fit(blocks())
    model.factors = factors
    model.fit(blocks(*shape), show_progress=False)
    assert_same_model(model, fit(blocks(*shape), factors=factors))


@pytest.mark.parametrize("source", [int, np.random.RandomState, np.random.default_rng])
def test_the_seed_decides_the_model(X, fit, source):
    first, again, other = (fit(X, random_state=source(seed)) for seed in (1, 1, 2))
    assert_same_model(first, again)
    assert not np.array_equal(first.item_factors, other.item_factors)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("factors", value) for value in (0, 2.5, "8", True)),
        *(("learning_rate", value) for value in (0, np.nan)),
        *(("regularization", value) for value in (-1, "automatic")),
        *(("dtype", value) for value in (np.int32, None, "nonsense")),
        *(("random_state", value) for value in (-1, "seed")),
        ("n_negatives", 0),
        ("group_size", 0),
        ("temperature", 0),
        ("iterations", 0),
        ("importance_weighting", "no"),
        ("use_values", None),
        ("validation_fraction", 1),
        ("k", 0),
        ("num_threads", -2),
    ],
)
def test_a_bad_parameter_is_named_in_fit(X, name, value):
    model = ISRank(**{name: value})
    with pytest.raises(ValueError, match=name):
        model.fit(X)


def test_an_unknown_sampler_lists_the_choices(X, fit):
    with pytest.raises(ValueError, match=r"sampler must be one of 'uniform', .*'learned_cluster'"):
        fit(X, sampler="cluster")


def test_a_diverging_fit_stops_and_keeps_the_old_model():
    model, epochs = ISRank(8, random_state=0).fit(blocks()), []
    with pytest.raises(ValueError, match=r"diverged in epoch 1\b.*learning_rate"):
        model.set_params(learning_rate=1e4).fit(
            blocks(), callback=lambda *call: epochs.append(call)
        )
    assert epochs == []
    assert_same_model(model, ISRank(8, random_state=0).fit(blocks()))


def test_many_factors_for_a_few_long_histories_do_not_diverge(movielens):
    X = movielens[0][np.argsort(-movielens[0].getnnz(axis=1))[:5]]
    assert ISRank(1024, iterations=6, random_state=0).fit(X).history_["loss"][-1] < np.log(2)


def test_a_callback_sees_each_epochs_model_and_changes_nothing(make, fit):
    X, model, seen = blocks(), make(iterations=4), []

    def callback(epoch, elapsed, correct, skipped):
        ids, scores = model.recommend(0, X[0])
        assert_allclose(scores, model.item_factors[ids] @ model.user_factors[0], atol=1e-5)
        seen.append(scores[0])

    model.fit(X, show_progress=False, callback=callback)
    assert len(set(seen)) == 4
    assert_same_model(model, fit(X, iterations=4))


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_a_stopped_fit_keeps_the_previous_model(X, error):
    def stop(*_):
        raise error

    model, unfitted = ISRank(random_state=0).fit(X), ISRank()
    for estimator in (model, unfitted):
        with pytest.raises(error):
            estimator.fit(blocks(), callback=stop)
    assert_same_model(model, ISRank(random_state=0).fit(X))
    with pytest.raises(NotFittedError):
        unfitted.predict(X)


def test_ctrl_c_ends_an_epoch_and_its_threads(X, ctrl_c):
    model, threads = ISRank(random_state=0).fit(X), threading.active_count()
    timer = threading.Timer(0.5, ctrl_c)
    # A single epoch of this would take minutes.
    model.set_params(factors=512, n_negatives=30_000, group_size=1, num_threads=2)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        model.fit(blocks(2000, 600))
    timer.join()
    assert threading.active_count() == threads
    assert_same_model(model, ISRank(random_state=0).fit(X))


def test_progress_is_shown_only_when_asked_for(X, capsys):
    ISRank(iterations=3).fit(X)
    ISRank(iterations=3, verbose=True).fit(X, show_progress=False)
    assert capsys.readouterr() == ("", "")
    ISRank(iterations=3).fit(X, show_progress=True)
    bar = capsys.readouterr().err
    assert "3/3" in bar and "loss=" in bar


def test_fitted_attributes():
    X = blocks()
    model = ISRank(8, iterations=12, dtype=np.float64, random_state=0).fit(X)
    assert model.item_factors is model.item_factors_ and model.user_factors is model.user_factors_
    assert model.item_factors_.shape == (120, 9) and model.item_factors_.dtype == np.float64
    assert_array_equal(model.user_factors_[:, -1], np.ones(200))
    assert_array_equal(model.transform(X), model.user_factors_, strict=True)
    loss, sample_size = model.history_["loss"], model.history_["effective_sample_size"]
    assert model.n_iter_ == len(loss) == 12 and loss[-1] < loss[0]
    assert ((sample_size > 1) & (sample_size <= 64)).all()


def test_the_automatic_penalty_falls_with_density_and_is_the_one_used():
    thin, dense = (ISRank(8, random_state=0).fit(blocks(800, 400, density=d)) for d in (0.1, 0.9))
    assert dense.regularization_ < thin.regularization_
    explicit = ISRank(8, regularization=thin.regularization_, random_state=0)
    assert_same_model(explicit.fit(blocks(800, 400, density=0.1)), thin)


def test_warm_start_continues():
    X = blocks()
    cold, warm = (ISRank(8, warm_start=flag, random_state=0).fit(X) for flag in (False, True))
    first = cold.history_["loss"][0]
    assert cold.fit(X).history_["loss"][0] == first
    assert warm.fit(X).history_["loss"][0] < first - 0.01


def test_importance_weighting_pays_on_real_data(movielens):
    def ndcg(**params):
        model = ISRank(32, sampler="uniform", iterations=15, random_state=0, **params)
        return ranking_metrics(model.fit(movielens[0]), *movielens, K=20)["ndcg"]

    assert ndcg() > max(0.3, 1.1 * ndcg(importance_weighting=False))


def test_early_stopping_keeps_the_best_epoch(movielens):
    model = ISRank(
        32, regularization=0.001, early_stopping=True, n_iter_no_change=3, random_state=0
    )
    epochs = []
    model.fit(movielens[0], callback=lambda *_: epochs.append(model.item_factors_))
    best = model.history_["validation_score"].argmax()
    assert model.n_iter_ == len(epochs) == best + 4 < 40
    assert_array_equal(model.item_factors_, epochs[best])
    assert_array_equal(model.user_factors_, model.transform(movielens[0]))


def test_early_stopping_needs_something_to_hold_out():
    with pytest.raises(ValueError, match="no interaction to hold out"):
        ISRank(early_stopping=True).fit(sparse.eye(5))


def test_values_count_only_when_asked_for():
    X, history = checkerboard(), np.zeros((2, 40))
    history[:, :4] = [[50, 1, 50, 1], [1, 50, 1, 50]]
    plain, weighted = (ISRank(8, use_values=flag, random_state=0).fit(X) for flag in (False, True))
    assert_array_equal(*plain.transform(history))
    assert_array_equal(weighted.predict(history, N=5) % 2, [[0] * 5, [1] * 5])


def test_one_huge_value_does_no_harm(movielens):
    train, test = movielens
    spiked = train.copy()
    spiked.data[::500] = 80_995
    models = (
        ISRank(16, iterations=10, use_values=True, random_state=0).fit(M) for M in (train, spiked)
    )
    plain, actual = (ranking_metrics(model, train, test)["ndcg"] for model in models)
    assert actual > 0.95 * plain


@pytest.mark.parametrize("params", [{"regularization": 1}, {"temperature": 0.02}], ids=str)
def test_a_setting_that_spoils_the_model_is_named(movielens, params):
    with pytest.warns(ConvergenceWarning, match=f"^{next(iter(params))}="):
        ISRank(32, iterations=15, random_state=0, **params).fit(movielens[0])


@pytest.mark.filterwarnings("error")
def test_long_vectors_stand_the_highest_advised_rate(movielens):
    fast, slow = (
        ISRank(384, iterations=5, learning_rate=rate, random_state=0).fit(movielens[0])
        for rate in (0.3, 0.1)
    )
    assert (
        ranking_metrics(fast, *movielens)["ndcg"] > 0.93 * ranking_metrics(slow, *movielens)["ndcg"]
    )
