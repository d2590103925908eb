"""One fit on several shares of the users: in this process, on joblib's workers and on Dask."""

import gc
import io
import os
import pickle
import time
from collections import Counter

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from dask.sizeof import sizeof
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import GridSearchCV

from sk_isrank import EventRecommender, ISRank
from sk_isrank._estimators.isrank import settings_for
from sk_isrank._kernels import epoch, neighbors
from sk_isrank._pris.partitions import Partition, merge, split_users
from sk_isrank._pris.settings import TrainingData
from sk_isrank._terms.neighbors import learn_strengths
from sk_isrank.metrics import ranking_metrics
from sk_isrank.samplers import Proposal, Sampler

from ..cluster import StopsMidway, local_cluster
from ..data import SAMPLERS, assert_same_lists, assert_same_model, blocks, share_in_block
from ..events import logs

X = blocks(600, 120)
EVERYONE = np.arange(600)
DASK = {"backend": "dask"}


def make(**params):
    return ISRank(**{"factors": 8, "iterations": 4, "n_partitions": 3, "random_state": 0, **params})


def assert_same_fit(actual, expected):
    assert_same_model(actual, expected)
    assert_same_lists(actual.recommend(EVERYONE, X), expected.recommend(EVERYONE, X))
    np.testing.assert_equal(actual.history_, expected.history_)


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as client:
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2, timeout=120)
    return cluster


def test_shares_are_alike_and_have_every_user_with_a_history():
    lengths = np.random.default_rng(0).geometric(0.05, 1000) * (np.arange(1000) % 10 > 0)
    shares = split_users(lengths, 7)
    assert_array_equal(np.sort(np.concatenate(shares)), np.flatnonzero(lengths))
    assert np.ptp([lengths[rows].sum() for rows in shares]) <= lengths.max()


def test_dask_knows_what_it_costs_to_move_a_partition():
    data = TrainingData.of(sparse.csr_array(X), use_values=True)
    assert sizeof(Partition(data, settings_for(make())[0], 0)) > 12 * X.nnz


def test_changes_add_up_for_a_rare_item_and_are_averaged_for_a_common_one():
    rows = np.ones((3, 5), np.float32)
    trained = [rows + np.float32([n, n, n, 1e-4, 1e-4]) for n in (1, 2, 3, 6)]
    merged = merge(rows, np.array([0, 1, 10**6]), 0.01, trained) - rows
    assert_allclose(merged[:, :3], np.repeat([[12], [12], [3]], 3, axis=1), rtol=0.01)
    assert_allclose(merged[:, 3:], 4e-4, rtol=0.01)


@pytest.mark.parametrize("n_partitions", [4, 16])
def test_partitions_rank_real_data_as_well_as_one(movielens, n_partitions):
    def ndcg(count):
        model = ISRank(16, iterations=16, n_partitions=count, random_state=0).fit(movielens[0])
        return ranking_metrics(model, *movielens, K=20)["ndcg"]

    assert ndcg(n_partitions) > 0.96 * ndcg(1)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_each_sampler_learns_with_the_same_bits_on_any_threads(sampler):
    one, two = (make(sampler=sampler, iterations=8, num_threads=n).fit(X) for n in (1, 2))
    assert_same_fit(one, two)
    assert share_in_block(one.recommend(EVERYONE, X, 3)[0]) > 0.99
    assert_array_equal(one.transform(X), one.user_factors_)


def test_the_seed_and_the_number_of_partitions_matter():
    models = make().fit(X), make(random_state=1).fit(X), make(n_partitions=2).fit(X)
    assert len({model.item_factors_.tobytes() for model in models}) == 3


@pytest.mark.parametrize(
    "matrix", [np.eye(2), np.ones((1, 1)), np.diag([1, 0, 0, 2]), np.zeros((4, 5))]
)
def test_more_partitions_than_users_or_items(matrix):
    model = make(n_partitions=9, n_neighbors=2, use_values=True, dtype=np.float64).fit(matrix)
    assert_array_equal(model.transform(matrix), model.user_factors_, strict=True)
    assert_array_equal(model.user_factors_[:, :-1].any(axis=1) <= matrix.any(axis=1), True)


def test_a_warm_start_and_an_update_continue():
    model = make(iterations=8, warm_start=True).fit(X)
    before = model.item_factors_
    assert (
        np.corrcoef(model.set_params(random_state=1).fit(X).item_factors_.flat, before.flat)[0, 1]
        > 0.9
    )
    model.partial_fit(sparse.vstack([X, X[:4]]), changed_users=[])
    assert share_in_block(model.recommend(range(600, 604), X[:4], 3)[0]) == 1


def test_files_and_pickles_keep_the_model():
    model, file = make(n_neighbors=5).fit(X), io.BytesIO()
    model.save(file)
    for opened in (ISRank.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model))):
        assert opened.n_partitions == 3
        assert_same_fit(opened, model)


@pytest.mark.parametrize("value", [0, -1, 1.5, "4", 1025])
def test_a_bad_number_is_named(value):
    with pytest.raises((ValueError, TypeError), match="n_partitions"):
        make(n_partitions=value).fit(X)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblibs_own_backends(backend):
    with joblib.parallel_config(backend=backend, n_jobs=2):
        model = make(n_neighbors=5).fit(X)
    assert_same_fit(model, make(n_neighbors=5).fit(X))


def test_links_are_the_same_by_ranges_where_long_histories_are_sampled():
    matrix = sparse.csr_array(np.random.default_rng(0).random((12, 2600)) < 0.8, dtype=np.float32)
    counts = np.bincount(matrix.indices, minlength=2600)
    with joblib.parallel_config(backend="threading", n_jobs=3):
        spread = learn_strengths(matrix, counts, 4, 1, n_jobs=3)
    assert (spread != learn_strengths(matrix, counts, 4, 1)).nnz == 0 < spread.nnz


@pytest.mark.parametrize(
    "params",
    [
        {"iterations": 16, "n_neighbors": 5},
        {"sampler": "learned_cluster", "n_partitions": 2, "use_values": True},
        {"early_stopping": True, "n_iter_no_change": 1, "iterations": 30},
    ],
)
def test_a_cluster_does_the_work_and_changes_no_bit(client, monkeypatch, params):
    with monkeypatch.context() as patch, joblib.parallel_config(**DASK):
        patch.setattr(epoch, "work_on_epoch", None)  # In this process only.
        patch.setattr(neighbors, "find_neighbors", None)
        patch.setattr(neighbors, "add_link_sums", None)
        if "n_neighbors" not in params:  # The few users who choose their weight are folded in here.
            patch.setattr("sk_isrank._pris.fold_in.fold_in_rows", None)
        model = make(**params).fit(X)
    assert_same_fit(model, make(**params).fit(X))
    assert model.n_iter_ < 30


def received(client):
    """Return how many results of each kind of call the workers got from each other, and bytes."""
    logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log)).values()
    sizes = [pair for log in logs for entry in log for pair in entry["keys"].items()]
    return Counter(key.split("-")[1] for key, _ in sizes), sum(size for _, size in sizes)


def test_only_item_rows_travel(client):
    many, totals = blocks(40_000, 40), []
    for iterations in (2, 6):
        client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
        with joblib.parallel_config(**DASK):
            make(n_partitions=2, iterations=iterations).fit(many)
        calls, size = received(client)
        assert calls["merge"] > 0 == calls["train"]
        totals.append(size)
    assert max(totals) < 50_000  # One partition's vectors are 1.3 MB.


def test_a_callback_sees_each_epoch_and_a_bar_counts_them(client, capsys):
    def watch():
        model, seen = make(verbose=True), []
        model.fit(X, callback=lambda n, _, *counts: seen.append((n, *counts, model.user_factors)))
        return seen

    with joblib.parallel_config(**DASK):
        seen = watch()
    assert "4/4" in capsys.readouterr().err
    np.testing.assert_equal(seen, watch())
    assert [row[0] for row in seen] == [0, 1, 2, 3] and seen[-1][1] > 0.8 * X.nnz
    assert seen[0][3][:, :-1].any(axis=1).all()


def test_ctrl_c_keeps_the_old_model_and_frees_the_cluster(client, ctrl_c):
    model = make().fit(X)
    with joblib.parallel_config(**DASK), pytest.raises(KeyboardInterrupt):
        model.set_params(iterations=10_000).fit(X, callback=lambda n, *_: n == 1 and ctrl_c())
    assert_same_model(model, make().fit(X))
    for _ in range(100):
        gc.collect()
        if not (left := client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))):
            break
        time.sleep(0.1)
    assert left == 0


@pytest.mark.parametrize("bad_epoch", [0, 2, 4])
@pytest.mark.parametrize("proposal", [None, Proposal(np.ones(3))])
def test_a_bad_proposal_is_refused_in_any_epoch(bad_epoch, proposal):
    class Lapsing(Sampler):
        def propose(self, state):
            return proposal if state.epoch == bad_epoch else Proposal(np.ones(120))

    with pytest.raises((TypeError, ValueError), match="propos"):
        make(sampler=Lapsing()).fit(X)


def test_errors_on_a_worker_reach_the_caller(client):
    class Short(Sampler):
        def propose(self, state):
            return Proposal(np.ones(3))

    with joblib.parallel_config(**DASK):
        with pytest.raises(ValueError, match="3 item_weights for 120 items"):
            make(sampler=Short()).fit(X)
        with pytest.raises(ValueError, match="diverged"):
            make(learning_rate=1e4).fit(X)


def test_a_search_fits_each_candidate_within_its_worker(client):
    search = GridSearchCV(make(), {"factors": [2, 8]}, cv=2)
    expected = search.fit(X).cv_results_["mean_test_score"]
    with joblib.parallel_config(**DASK):
        assert_array_equal(search.fit(X).cv_results_["mean_test_score"], expected)


def test_a_table_with_every_term(client):
    model = EventRecommender(make(n_neighbors=9), time="time", sequential=True, repeats=True)
    tables = {"item_features": logs.CATALOGUE, "user_features": logs.PROFILES}
    expected = model.fit(logs.groceries(), **tables).recommend(range(210))
    with joblib.parallel_config(**DASK):
        model.fit(dd.from_pandas(logs.groceries(), npartitions=2), **tables)
    pd.testing.assert_frame_equal(model.recommend(range(210)), expected, check_exact=True)


@pytest.mark.parametrize(("count", "call"), [(4, "train"), (1, "fold_in"), (1, "_regress")])
def test_a_worker_that_stops_changes_no_bit(client, tmp_path, count, call):
    params = {"n_neighbors": 5, "neighbor_weight": 1.0, "sampler": "learned_cluster"}
    client.register_plugin(StopsMidway(tmp_path / "stopped", count, call))
    with joblib.parallel_config(**DASK):
        model = make(**params).fit(X)
    assert (tmp_path / "stopped").exists()
    assert_same_fit(model, make(**params).fit(X))


def test_a_fit_goes_on_with_new_workers_after_all_have_stopped_at_once(client):
    def stop_all(epoch, *_):
        if epoch == 1:
            client.run(os._exit, 1, on_error="ignore")  # A stopped worker sends no reply.

    before = set(client.nthreads())
    with joblib.parallel_config(**DASK):
        model = make().fit(X, callback=stop_all)
    assert before.isdisjoint(client.nthreads())
    assert_same_fit(model, make().fit(X))
