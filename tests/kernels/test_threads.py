import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

from sk_isrank import ISRank
from sk_isrank._kernels.threads import count_threads, for_each_block, in_parallel, team

from ..data import SAMPLERS, assert_same_lists, assert_same_model, blocks

# Large enough for a batch to be shared between threads.
X = blocks(3000, 400)


def fit_and_rank(num_threads=2):
    model = ISRank(20, iterations=2, num_threads=num_threads, random_state=0).fit(X)
    return model.recommend(np.arange(3000), X)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_any_thread_count_gives_the_same_bits(sampler):
    first, *others = (
        ISRank(40, sampler=sampler, iterations=3, num_threads=count, random_state=0).fit(X)
        for count in (1, 2, 5, -1)
    )
    for model in others:
        assert_same_model(model, first)
        assert_same_lists(model.recommend(range(3000), X), first.recommend(range(3000), X))
        assert model.history_["loss"].tolist() == first.history_["loss"].tolist()


def test_fits_in_several_threads():
    with ThreadPoolExecutor(3) as pool:
        for lists in pool.map(fit_and_rank, (1, 2, 3)):
            assert_same_lists(lists, fit_and_rank())


def test_one_model_serves_several_threads(fit):
    model = fit(X, iterations=2)

    def serve(user):
        return model.recommend(user, X[user], recalculate_user=True)

    with ThreadPoolExecutor(4) as pool:
        for user, lists in enumerate(pool.map(serve, range(200))):
            assert_same_lists(lists, model.recommend(user, X[user]))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fit_after_a_fork():
    expected = fit_and_rank()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same_lists(pool.apply_async(fit_and_rank).get(timeout=120), expected)


def test_the_default_follows_the_quota(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    assert [count_threads(asked) for asked in (0, -1, 8)] == [3, 3, 8]


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_a_joblib_worker_takes_only_its_share(backend, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    counts = joblib.Parallel(2, backend)(joblib.delayed(count_threads)(0) for _ in range(2))
    assert max(counts) <= max(1, joblib.cpu_count() // 2)


def test_an_error_in_any_thread_reaches_the_caller():
    def task(rows):
        if rows.start == 70:
            raise KeyError(rows.start)

    with pytest.raises(KeyError):
        for_each_block(task, 100, 1, 4)


def test_a_team_starts_its_threads_once_also_for_nested_work():
    def inner(number):
        time.sleep(0.002)
        seen.add(threading.current_thread())
        return number**2

    seen = set()
    with team(3):
        for _ in range(4):
            found = in_parallel(lambda n: sum(in_parallel(inner, range(n))), range(6))
            assert found == [0, 0, 1, 5, 14, 30]
        with pytest.raises(ZeroDivisionError):
            in_parallel(lambda n: 1 / n, [3, 2, 0, 1])
    assert len(seen) == 3 and [each.is_alive() for each in seen].count(True) == 1
    seen.clear()
    assert in_parallel(inner, range(3)) == [0, 1, 4] and seen == {threading.current_thread()}
