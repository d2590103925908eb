"""What only a real card can show: races, overflow, its own rounding, and its limits."""

import multiprocessing
import threading

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy.sparse import csr_matrix, vstack

from sk_isrank import ISRank
from sk_isrank.metrics import ranking_metrics
from sk_isrank.model_selection import train_test_split
from sk_isrank.samplers import ClusterSampler

from ..data import assert_same_lists, assert_same_model, blocks

pytestmark = pytest.mark.card


def tastes(n_users, n_items, length):
    """Each user has one of 20 tastes, and the items with low numbers are popular."""
    rng = np.random.default_rng(0)
    users = np.arange(n_users).repeat(length)
    items = (n_items // 20 * rng.random(len(users)) ** 3).astype(int) * 20 + users % 20
    return csr_matrix((np.ones(len(users), np.float32), (users, items)), (n_users, n_items))


def fit(X, device="cuda", **params):
    return ISRank(**{"random_state": 0, "device": device, "num_threads": 4, **params}).fit(X)


def assert_as_good_as_on_the_cpu(X, share=0.97, **params):
    train, test = train_test_split(X[:3000], random_state=0)
    whole = vstack([train, X[3000:]], format="csr")
    test.resize(X.shape)
    ours, again, theirs = (fit(whole, device, **params) for device in ("cuda", "cuda", "cpu"))
    assert_same_model(again, ours)
    found, expected = (ranking_metrics(m, whole, test, K=20)["ndcg"] for m in (ours, theirs))
    assert found > share * expected > 0
    assert ours.history_["loss"][-1] < 1.1 * theirs.history_["loss"][-1]
    return ours


def test_repeated_fits_give_the_same_bits():
    X = tastes(100_000, 20_000, 30)
    first = fit(X, iterations=16)
    for _ in range(5):
        assert_same_model(fit(X, iterations=16), first)


@pytest.mark.parametrize(
    "params",
    [
        {"factors": 1},
        {"factors": 300, "use_values": True},
        {"factors": 4096, "iterations": 4},
        {"n_negatives": 1, "group_size": 1},
        {"n_negatives": 1024, "group_size": 4096, "iterations": 8},
        {"sampler": ClusterSampler(3000), "iterations": 8},
    ],
    ids=str,
)
def test_extreme_settings_learn_as_on_the_cpu(params):
    share = 0.7 if params.get("factors") == 1 else 0.95  # What one factor learns is partly luck.
    assert_as_good_as_on_the_cpu(tastes(3000, 4000, 30), share, **params)


def test_a_user_with_100_000_items():
    X = tastes(20_000, 120_000, 40)
    heavy = csr_matrix(np.arange(120_000) % 6 > 0, dtype=np.float32)
    model = assert_as_good_as_on_the_cpu(vstack([X, heavy], format="csr"))
    scores = model.item_factors_ @ model.user_factors_[-1]
    assert np.median(scores[heavy.indices]) > np.median(scores[::6])


def test_an_item_that_everyone_has():
    X = tastes(400_000, 2000, 5)
    everyone = csr_matrix((np.ones(400_000), np.zeros(400_000), np.arange(400_001)), X.shape)
    model = assert_as_good_as_on_the_cpu(X + everyone)
    best, _ = model.recommend(np.arange(3000, 6000), None, 1, filter_already_liked_items=False)
    assert np.mean(best == 0) > 0.9


def test_an_item_that_is_everyones_only_negative_overflows_no_sum():
    X = np.ones((200_000, 150), np.float32)
    X[:, 7] = 0
    model = fit(csr_matrix(X), iterations=3)
    assert ((model.user_factors_[:99] @ model.item_factors_.T).argmin(axis=1) == 7).all()
    assert model.history_["loss"][-1] < 0.1


@pytest.mark.parametrize("factors", [5, 64, 100])
def test_lists_have_the_bits_of_the_cpus(factors):
    X = tastes(9000, 40_000, 30)
    model = fit(X, factors=factors, iterations=3, n_neighbors=20, neighbor_weight=1.0)
    lists = model.recommend(np.arange(9000), X, 20)
    assert_same_lists(lists, model.set_params(device="cpu").recommend(np.arange(9000), X, 20))


def test_fits_in_several_threads_do_not_disturb_each_other():
    X, models = tastes(5000, 2000, 30), []
    expected = fit(X)
    threads = [threading.Thread(target=lambda: models.append(fit(X))) for _ in range(3)]
    for method in (threading.Thread.start, threading.Thread.join):
        list(map(method, threads))
    assert len(models) == 3
    for model in models:
        assert_same_model(model, expected)


def test_a_full_card_is_named_and_the_model_stays():
    model = fit(blocks())
    before = model.item_factors_.copy()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-4)
    try:
        with pytest.raises(MemoryError, match="too little free memory"):
            model.fit(tastes(100_000, 20_000, 30))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_array_equal(model.item_factors_, before)
    assert_array_equal(model.fit(blocks()).item_factors_, before)


def test_ctrl_c_ends_a_fit(ctrl_c):
    model = fit(blocks())
    before = model.item_factors_.copy()
    threading.Timer(1, ctrl_c).start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(iterations=10**9).fit(blocks())
    assert_array_equal(model.item_factors_, before)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_serves_on_the_cpu():
    X, context = blocks(), multiprocessing.get_context("fork")
    model, queue = fit(X), context.SimpleQueue()
    child = context.Process(target=lambda: queue.put(model.recommend(np.arange(200), X)))
    child.start()
    child.join(120)
    assert child.exitcode == 0
    assert_same_lists(queue.get(), model.recommend(np.arange(200), X))
