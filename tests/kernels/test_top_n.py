import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix

from sk_isrank._kernels.ranking import (
    as_catalogue,
    as_shortlists,
    empty_lists,
    make_scan,
    make_screen,
    top_items,
)
from sk_isrank._kernels.top_n import Scan, rank_singly
from sk_isrank._serving.similarity import _inverse_norms

from ..data import assert_same_lists
from . import twins


@given(
    n_queries=st.sampled_from([1, 2, 3, 33, 300]),
    n_items=st.sampled_from([1, 5, 6, 17, 400, 2100]),
    width=st.sampled_from([1, 9, 64, 65, 140]),
    n=st.sampled_from([1, 2, 10, 450]),
    dtype=st.sampled_from([np.float32, np.float64]),
    is_scaled=st.booleans(),
    is_shifted=st.booleans(),
    lead=st.sampled_from([0, 32, 64]),
)
def test_top_n_equals_its_twin(n_queries, n_items, width, n, dtype, is_scaled, is_shifted, lead):
    # Small whole numbers make every sum exact, and give many ties.
    rng = np.random.default_rng(0)
    queries, vectors = (
        rng.integers(-2, 3, (k, lead + width)).astype(dtype) for k in (n_queries, n_items)
    )
    scales = rng.integers(1, 4, n_items) if is_scaled else None
    excluded, listed = rng.random((n_queries, n_items)) < 0.2, rng.random(n_items) < 0.9

    shifts = rng.integers(-2, 3, n_items) if is_shifted else None
    extra = vectors[:, :lead] if lead else None
    catalogue = as_catalogue(vectors[:, lead:], np.flatnonzero(listed), scales, shifts, extra)
    ids, scores = top_items(queries, catalogue, n, csr_matrix(excluded))

    vectors[:, -1] += shifts if is_shifted else 0
    exact = queries @ vectors.T * (scales if is_scaled else 1)
    assert_array_equal(ids, twins.top_n(exact, listed & ~excluded, n))
    expected = np.where(ids < 0, np.finfo(dtype).min, np.take_along_axis(exact, ids, axis=1))
    assert_array_equal(scores, expected)


@pytest.mark.parametrize("width", [5, 65, 200])
def test_a_query_gets_the_same_bits_alone_and_in_a_batch(width):
    rng = np.random.default_rng(0)
    queries = rng.normal(size=(300, width)).astype(np.float32)
    # The items differ by little more than rounding.
    vectors = (rng.normal(size=width) + rng.normal(0, 1e-6, (500, width))).astype(np.float32)
    ids, scores = top_items(queries, as_catalogue(vectors), 10)
    for row in range(0, 300, 20):
        assert_same_lists(
            top_items(queries[[row]], as_catalogue(vectors), 10), (ids[[row]], scores[[row]])
        )


@pytest.mark.parametrize("width", [2, 17, 65])
def test_inverse_norms(width):
    vectors = np.random.default_rng(0).normal(size=(9, width)).astype(np.float32)
    vectors[3, :-1] = 0
    assert_allclose(_inverse_norms(vectors), twins.inverse_norms(vectors), rtol=1e-5)


@given(
    n_items=st.sampled_from([1, 63, 64, 65, 2100]),
    width=st.sampled_from([1, 2, 65, 140]),
    n=st.sampled_from([1, 10, 150]),
    dtype=st.sampled_from([np.float32, np.float64]),
    lead=st.sampled_from([0, 32]),
    spread=st.sampled_from([1e-6, 0.01, 1]),
)
def test_a_screen_changes_no_bit(n_items, width, n, dtype, lead, spread):
    """Rows of any size, among them many that differ by less than a code can tell."""
    rng = np.random.default_rng(0)
    queries = rng.normal(size=(40, lead + width)).astype(dtype)
    rows = rng.normal(size=lead + width) + rng.normal(0, spread, (n_items, lead + width))
    rows[::7] *= rng.choice([0, 1e-9, 30], (len(rows[::7]), 1))
    rows, excluded = rows.astype(dtype), csr_matrix(rng.random((40, n_items)) < 0.2)
    shifts, extra = rng.normal(0, spread, n_items), rows[:, :lead] if lead else None
    catalogue = as_catalogue(rows[:, lead:], None, None, shifts, extra)
    scan = Scan(*make_screen(catalogue), *make_scan(lead + width, np.dtype(dtype))[3:])
    lists = empty_lists(40, n, np.dtype(dtype))
    rank_singly(catalogue, scan, queries, as_shortlists(lists, excluded, None))
    assert_same_lists(lists, top_items(queries, catalogue, n, excluded))
