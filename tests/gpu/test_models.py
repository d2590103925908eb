"""The public calls, with the kernels of the GPU."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from implicit.utils import ParameterWarning
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from sk_isrank import EventRecommender, ISRank
from sk_isrank._kernels.gpu.card import Tile, find_card
from sk_isrank.bpr import BayesianPersonalizedRanking
from sk_isrank.samplers import Proposal, Sampler

from ..data import SAMPLERS, assert_same_model, blocks, share_in_block
from ..events.logs import shop

X = blocks(60, 48, density=0.6)


def on_gpu(**params):
    return ISRank(**{"factors": 8, "iterations": 3, "random_state": 0, "device": "cuda", **params})


def drop_in(**params):
    return BayesianPersonalizedRanking(8, iterations=3, use_gpu=True, random_state=0, **params)


def lists_of(model, n=3, **options):
    return model.recommend(np.arange(X.shape[0]), X, n, **options)


@pytest.fixture
def launches(monkeypatch):
    """Collect the names of the kernels that run."""
    names, launch = [], Tile.launch
    monkeypatch.setattr(Tile, "launch", lambda *a: names.append(a[1].fn.__name__) or launch(*a))
    return names


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_each_sampler_learns_from_noise_as_on_the_cpu(sampler, launches):
    models = [on_gpu(sampler=sampler, iterations=8, warm_start=True) for _ in range(2)]
    for model, device in zip(models, ("cpu", "cuda"), strict=True):
        model.item_factors = np.random.default_rng(0).normal(0, 0.05, (48, 9))
        model.set_params(device=device).fit(X)
    assert {"plan_batch", "apply_batch", "step_users"} <= set(launches)
    assert share_in_block(lists_of(model)[0]) > 0.9
    assert_allclose(*(each.history_["loss"][-1] for each in models), rtol=0.1)


class Watcher(Sampler):
    def propose(self, state):
        arrays = state.user_vectors, state.item_vectors, state.item_bias, state.item_counts
        assert all(type(array) is np.ndarray and not array.flags.writeable for array in arrays)
        assert state.user_vectors.shape == (60, 8) and state.interactions.nnz == X.nnz
        self.seen_ = state.epoch, np.c_[state.item_vectors, state.item_bias]
        return Proposal(np.exp(state.item_bias), np.arange(48), state.item_vectors)


def test_a_users_own_sampler_sees_the_present_factors_as_arrays():
    model = on_gpu(sampler=Watcher()).fit(X)
    assert model.sampler_.seen_[0] == 3
    assert_array_equal(model.sampler_.seen_[1], model.item_factors_)


def test_a_seed_gives_the_same_bits():
    first = on_gpu().fit(X)
    with torch.autocast("cpu"), torch.inference_mode():
        assert_same_model(on_gpu(num_threads=1).fit(X), first)
    assert not np.array_equal(on_gpu(random_state=1).fit(X).item_factors_, first.item_factors_)


def test_a_fold_in_gives_the_users_factors_on_either_device(card):
    values = X.multiply(np.random.default_rng(0).integers(1, 9, X.shape)).tolil()
    values[5], values[:, 7] = 0, 0
    model = on_gpu(factors=19, use_values=True, dtype=np.float64, iterations=16)
    users = model.fit(values.tocsr()).user_factors_
    assert type(users) is np.ndarray and users.dtype == np.float64 and not users[5, :-1].any()
    rounding = 1e-6 * (card.type == "cpu")  # The interpreter multiplies with BLAS.
    assert_allclose(model.transform(values[::-3]), users[::-3], rtol=0, atol=rounding)
    errors = np.abs(model.set_params(device="cpu").transform(values) - users).max(axis=1)
    assert np.quantile(errors, 0.9) < 1e-5 and errors.max() < 0.1


def test_lists_with_links_and_filters_are_those_of_the_cpu(launches):
    model = on_gpu(device="cpu", n_neighbors=5, neighbor_weight=2.0).fit(X)
    caps = {"item_groups": np.arange(48) % 3, "max_per_group": 2}
    calls = [
        lambda: lists_of(model, 60),
        lambda: lists_of(model, 5, filter_items=[1, 2], **caps),
        lambda: lists_of(model, items=range(9, 30), filter_already_liked_items=False),
        lambda: lists_of(model, filter_items=X[::-1]),
        lambda: next(model.recommend_in_chunks(X))[1:],
        lambda: model.similar_items(np.arange(48), 4),
    ]
    expected = [call() for call in calls]
    model.set_params(device="cuda")
    for call, (ids, scores) in zip(calls, expected, strict=True):
        found = call()
        assert launches.pop() == "_select"
        assert_array_equal(found[0], ids, strict=True)
        assert_allclose(found[1], scores, atol=1e-5, strict=True)


def test_steered_lists_are_those_of_the_cpu(launches):
    model = EventRecommender(on_gpu(device="cpu"), time="time").fit(shop())
    users, groups = model.user_ids_, {item: item % 3 for item in model.item_ids_}
    rules = [
        {"boost": {503: 1e3, 504: 0.01}},
        {"boost": pd.DataFrame({"user": users, "item": 500 + users % 7, "boost": 1e3})},
        {"pinned": {2: 510}, "item_groups": groups, "max_per_group": 2},
    ]
    expected = [model.recommend(users, 4, **rule) for rule in rules]
    model.set_params(estimator__device="cuda")
    for rule, lists in zip(rules, expected, strict=True):
        launches.clear()
        assert_frame_equal(model.recommend(users, 4, **rule), lists, atol=1e-5)
        assert "_select" in launches


def test_early_stopping_callbacks_and_progress(capsys, launches):
    model, seen = on_gpu(early_stopping=True, n_iter_no_change=1, iterations=9, verbose=True), []
    model.fit(X, callback=lambda *args: seen.append((*args, model.item_factors_)))
    scores = model.history_["validation_score"]
    assert len(scores) == len(seen) == launches.count("_select") < 9
    assert_array_equal(model.item_factors_, seen[scores.argmax()][-1])
    assert not np.array_equal(model.item_factors_, seen[-1][-1])
    assert all(0 < correct <= X.nnz - skipped for _, _, correct, skipped, _ in seen)
    assert "epoch" in capsys.readouterr().err


def test_a_warm_start_and_an_update_go_on_from_the_cpus_factors(launches):
    model = on_gpu(device="cpu", iterations=12).fit(X)
    last_loss, before = model.history_["loss"][-1], model.item_factors_.copy()
    model.set_params(device="cuda", warm_start=True, iterations=1).fit(X)
    assert model.history_["loss"][0] < 1.15 * last_loss
    launches.clear()
    model.partial_fit(X, changed_users=[3]).partial_fit(0 * X)
    assert "plan_batch" in launches
    assert 0.9 < np.corrcoef(model.item_factors_.ravel(), before.ravel())[0, 1] < 1


def fail_in_third_epoch(monkeypatch, error):
    from sk_isrank._pris.gpu import CardRunner

    run, outcomes = CardRunner.run, [None, None, error]

    def failing(*arguments):
        totals = run(*arguments)
        if outcomes.pop(0):
            raise error
        return totals

    monkeypatch.setattr(CardRunner, "run", failing)


@pytest.mark.parametrize(
    ("make", "error", "raised"),
    [
        (on_gpu, KeyboardInterrupt, KeyboardInterrupt),
        (on_gpu, torch.OutOfMemoryError, MemoryError),
        (drop_in, torch.OutOfMemoryError, MemoryError),
        (on_gpu, RuntimeError("CUDA error: out of memory"), MemoryError),
        (on_gpu, RuntimeError("CUDA error: unknown error"), RuntimeError),
    ],
)
def test_a_failure_leaves_the_old_model(monkeypatch, make, error, raised):
    model = make()
    model.user_factors, model.item_factors = np.ones((60, 9)) / 9, np.ones((48, 9)) / 9
    before = pickle.loads(pickle.dumps(model))
    fail_in_third_epoch(monkeypatch, error)
    advice = 'device="cpu".*use_gpu=False' if raised is MemoryError else None
    with pytest.raises(raised, match=advice):
        model.fit(X, callback=lambda *_: None, show_progress=False)
    assert_same_model(model, before)


def test_the_drop_in_keeps_its_last_whole_epoch(monkeypatch):
    watched, epochs = drop_in(), []
    watched.fit(X, False, lambda *_: epochs.append(pickle.loads(pickle.dumps(watched))))
    fail_in_third_epoch(monkeypatch, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        (model := drop_in()).fit(X, False)
    assert_same_model(model, epochs[1])


def test_the_drop_in_moves_between_devices_as_implicits_does(launches, tmp_path):
    (model := drop_in()).fit(X, False)
    ids = lists_of(model)[0]
    assert {"plan_batch", "_select"} <= set(launches) and share_in_block(ids) > 0.9
    assert type(model.item_factors.to_numpy()) is np.ndarray
    launches.clear()
    model.save(tmp_path / "model")
    for other in (model.to_cpu(), model.load(tmp_path / "model")):
        assert_same_model(other, model)
        assert_array_equal(lists_of(other)[0], ids)
        assert not launches and not other.use_gpu and type(other.item_factors) is np.ndarray
    again = other.to_gpu()
    again.item_factors[:, -1] = np.arange(48) * 100
    assert (
        lists_of(again, filter_already_liked_items=False)[0][0, 0] == 47 and "_select" in launches
    )
    assert_same_model(other, model)


def test_an_event_model_fits_tries_and_ranks_there_and_serves_anywhere(
    launches, monkeypatch, tmp_path
):
    events = shop(300, 40)
    model = EventRecommender(on_gpu(iterations=2), time="time", sequential=False).fit(events)
    assert launches.count("fill_keys") == 2 and launches.count("walk_step") == 2 * (2 + 1)
    launches.clear()
    lists = model.recommend(model.user_ids_, N=3)
    assert "_select" in launches and np.mean(lists["user"] % 4 == lists["item"] % 4) > 0.9
    model.save(tmp_path / "model")
    monkeypatch.setitem(sys.modules, "sk_isrank._kernels.gpu.card", None)
    loaded = EventRecommender.load(tmp_path / "model")
    assert_array_equal(loaded.recommend(model.user_ids_, N=3)["item"], lists["item"])


def test_a_missing_card_is_named(monkeypatch):
    monkeypatch.setattr("sk_isrank._kernels.gpu.card.find_card", find_card)
    with pytest.raises(RuntimeError, match=r'"cuda:99" needs an NVIDIA GPU.*nvidia-smi'):
        on_gpu(device="cuda:99").fit(X)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(ParameterWarning, match="CPU, since PyTorch can use no GPU"):
        drop_in()


def test_too_many_clusters_are_refused():
    class Many(Sampler):
        def propose(self, state):
            return Proposal(np.ones(20_000), np.arange(20_000), state.item_vectors)

    with pytest.raises(ValueError, match="20,000 clusters are past a GPU's limit of 16,384"):
        on_gpu(sampler=Many()).fit(np.eye(2, 20_000))


def test_a_model_past_a_limit_folds_in_on_the_cpu(launches):
    model = on_gpu(device="cpu", n_negatives=1025).fit(X).set_params(device="cuda")
    assert_array_equal(model.transform(X), model.user_factors_)
    assert not launches
