"""Searches and batch recommendation on joblib's workers, and on a real Dask cluster."""

import joblib
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV

from sk_isrank import ISRank
from sk_isrank._kernels import bonus, top_n
from sk_isrank._kernels.threads import count_threads
from sk_isrank._serving import ranker

from ..cluster import StopsMidway, local_cluster
from ..data import assert_same_lists, assert_same_model, blocks
from ..events import logs

X = blocks(3000, 400)
EVERYONE = np.arange(3000)


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as client:
        yield client


@pytest.fixture(scope="module")
def model():
    return ISRank(16, iterations=2, n_neighbors=5, neighbor_weight=2, random_state=0).fit(X)


@pytest.fixture(autouse=True)
def many_jobs(monkeypatch):
    monkeypatch.setattr(ranker, "_USERS_PER_JOB", 100)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblibs_own_backends(model, backend):
    with joblib.parallel_config(backend=backend, n_jobs=2):
        lists = model.recommend(EVERYONE, X, filter_items=[3])
    assert_same_lists(lists, model.recommend(EVERYONE, X, filter_items=[3]))


def test_chunks_are_ranked_by_workers_that_get_the_model_once(client, model, monkeypatch):
    submitted, submit = [], client.submit

    def recording(function, *args, **kwargs):
        submitted.append(any(isinstance(arg, ranker.Served) for arg in args))
        return submit(function, *args, **kwargs)

    with monkeypatch.context() as patch, joblib.parallel_config(backend="dask"):
        patch.setattr(client, "submit", recording)
        patch.setattr(top_n, "rank_panels", None)  # In this process only.
        _, *lists = zip(*model.recommend_in_chunks(X, chunk_size=1000), strict=True)
    assert_same_lists(map(np.concatenate, lists), model.recommend(EVERYONE, X))
    assert sum(submitted) == 1 and len(submitted) > 3


def test_a_search(client):
    search = GridSearchCV(ISRank(iterations=2, random_state=0), {"factors": [2, 8]}, cv=2)
    expected = search.fit(X).cv_results_["mean_test_score"], search.best_estimator_
    with joblib.parallel_config(backend="dask"):
        search.fit(X)
    assert_array_equal(search.cv_results_["mean_test_score"], expected[0])
    assert_same_model(search.best_estimator_, expected[1])


def test_a_worker_does_not_oversubscribe(client):
    assert client.submit(count_threads, 0).result() == 1


def test_events_go_to_parquet(client, tmp_path):
    model = logs.fit(logs.shop(600))
    with joblib.parallel_config(backend="dask"):
        for number, table in enumerate(model.recommend_in_chunks(model.user_ids_, chunk_size=250)):
            table.to_parquet(tmp_path / f"{number}.parquet")
    written = pq.read_table(tmp_path).to_pandas()
    pd.testing.assert_frame_equal(written, model.recommend(model.user_ids_))


@pytest.mark.parametrize("options", [{}, {"only_repeats": True}])
def test_order_and_repeats_reach_the_workers(client, options, monkeypatch):
    model = logs.fit(logs.walks(18, 12), time="time", sequential=True, repeats=True)
    expected = model.recommend(users := np.arange(400) % 20, **options)
    monkeypatch.setattr(bonus, "rank_with_bonuses", None)  # In this process only.
    with joblib.parallel_config(backend="dask"):
        pd.testing.assert_frame_equal(model.recommend(users, **options), expected, check_exact=True)


def test_look_alikes_reach_the_workers(client, monkeypatch):
    model = ISRank(8, iterations=2).fit(X[:, :50], item_features=np.eye(4)[np.arange(50) % 4])
    expected = model.recommend(EVERYONE, X[:, :50])
    monkeypatch.setattr(bonus, "rank_with_bonuses", None)  # In this process only.
    with joblib.parallel_config(backend="dask"):
        assert_same_lists(model.recommend(EVERYONE, X[:, :50]), expected)


def test_a_worker_stops_midway(client, model, tmp_path):
    client.register_plugin(StopsMidway(tmp_path / "stopped", 3))
    with joblib.parallel_config(backend="dask"):
        lists = model.recommend(EVERYONE, X)
    assert (tmp_path / "stopped").exists()
    assert_same_lists(lists, model.recommend(EVERYONE, X))


def test_a_client_without_workers_is_named():
    model = ISRank(4, iterations=1).fit(X)
    with (
        local_cluster(0, set_as_default=False) as empty,
        joblib.parallel_config("dask", client=empty, wait_for_workers_timeout=0),
        pytest.raises(RuntimeError, match="no workers"),
    ):
        model.recommend(EVERYONE, X)
