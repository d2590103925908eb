"""What changes in a fit when a log is long: blocks, a sampled trial, and memory."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from sk_isrank import EventRecommender
from sk_isrank._data import timing
from sk_isrank._fitting import fit as fitting
from sk_isrank._kernels import sparse
from sk_isrank._terms import links

from .logs import fit, groceries, riddles, small, with_views


def use_blocks(monkeypatch, length):
    for module in (sparse, timing, links):
        monkeypatch.setattr(module, "BLOCK", length)
    monkeypatch.setattr(sparse, "_DISTINCT_PER_RANGE", length)


@given(st.lists(st.integers(0, 9), max_size=40), st.integers(1, 7))
def test_the_blocked_helpers_equal_numpys(keys, length):
    keys = np.array(keys, np.int32)
    with pytest.MonkeyPatch.context() as patch:
        use_blocks(patch, length)
        assert_allclose(sparse.totals_by(keys, keys / 3, 10), np.bincount(keys, keys / 3, 10))
        assert_array_equal(sparse.stable_order(keys, 10), np.argsort(keys, kind="stable"))
        found = sparse.distinct_and_places(keys)
    for ours, theirs in zip(found, np.unique(keys, return_inverse=True), strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("n_cells", [5, 500])
def test_few_cells_and_many_are_located_alike(n_cells):
    rng = np.random.default_rng(0)
    dense = np.pad(rng.random((8, 9)) < 0.4, (0, 2))
    rows, columns = rng.integers(10, size=(2, n_cells))
    places, is_there = sparse.locate(csr_array(dense[:8, :9]), rows, columns)
    assert_array_equal(is_there, dense[rows, columns])
    assert_array_equal(places, (dense.cumsum().reshape(dense.shape) - dense)[rows, columns])


@pytest.mark.parametrize("params", [{}, {"kind": "event", "target": "buy"}])
def test_blocks_change_no_list(params, monkeypatch):
    events = with_views(pd.concat([groceries(), groceries()[::7]]))
    expected = fit(events, time="time", sequential=True, **params).recommend(range(200))
    use_blocks(monkeypatch, 23)  # Less than one history.
    found = fit(events, time="time", sequential=True, **params).recommend(range(200))
    assert_allclose(found["score"], expected["score"], atol=1e-3)


@pytest.mark.parametrize(
    ("events", "users", "audience", "share"),
    [(20_000, 1, 1, 1), (6000, 1, 1, 0.4), (6000, 450, 1, 0.75), (6000, 1, 50, 0.6), (1, 1, 99, 1)],
)
def test_a_trial_samples_users_only_while_the_log_stays_long_and_dense(
    events, users, audience, share, monkeypatch
):
    limits = {"_AMPLE_EVENTS": events, "_AMPLE_USERS": users, "_AMPLE_AUDIENCE": audience}
    for name, value in limits.items():
        monkeypatch.setattr(fitting, name, value)
    holdouts, run = [], fitting.fit_trial
    monkeypatch.setattr(fitting, "fit_trial", lambda *a: holdouts.append(a[1]) or run(*a))
    model = fit(riddles(600), time="time")  # 15,000 events, and 83 for each item.
    lengths = np.diff(holdouts[0].earlier.matrix.indptr)
    assert np.mean(lengths > 0) == pytest.approx(share, abs=0.06) and len(set(lengths) - {0}) == 1
    assert len(model.recommend(range(600)).query("not fallback")) == 6000


def test_a_fit_takes_under_80_bytes_for_each_further_event(monkeypatch):
    use_blocks(monkeypatch, 2**13)
    for name in ("_AMPLE_USERS", "_AMPLE_AUDIENCE"):
        monkeypatch.setattr(fitting, name, 1)
    monkeypatch.setattr(fitting, "_AMPLE_EVENTS", 10_000)
    model = EventRecommender(small(iterations=1, n_neighbors=5), time="time", sequential=True)
    rng, peaks = np.random.default_rng(0), []
    for size in (20_000, 300_000, 600_000):
        events = pd.DataFrame(rng.integers([size // 100, 2000, 10**5], size=(size, 3)))
        events.columns = ["user", "item", "time"]
        tracemalloc.start()
        model.fit(events)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[2] - peaks[1]) / 300_000 < 80
