import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_matrix

from sk_isrank._kernels import arithmetic, simd
from sk_isrank._kernels.arrays import aligned_zeros, as_interactions, pad_rows
from sk_isrank._kernels.products import multiply, walk_step

from . import twins


@numba.njit
def exp_and_log(values, exps, logs):
    for offset in range(0, len(values), simd.LANES):
        simd.store(exps, offset, arithmetic.exp(simd.load(values, offset)))
        simd.store(logs, offset, arithmetic.log(simd.load(exps, offset)))


@numba.njit
def search_and_scramble(values, wanted, key):
    return arithmetic.contains(values, wanted), arithmetic.random_bits(key, wanted)


def test_exp_and_log():
    values = np.linspace(-60, 60, 1600, dtype=np.float32)
    exps, logs = np.empty_like(values), np.empty_like(values)
    exp_and_log(values, exps, logs)
    assert_allclose(exps, np.exp(np.clip(values, -40, 40)), rtol=3e-6)
    assert_allclose(logs, np.log(exps), atol=1e-5)


@given(st.sets(st.integers(0, 40)), st.integers(-1, 41), st.integers(0, 2**64 - 1))
def test_search_and_random_bits(values, wanted, key):
    found, bits = search_and_scramble(np.array(sorted(values), np.int32), wanted, np.uint64(key))
    assert (found, bits) == (wanted in values, twins.random_bits(key, wanted))


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 7, 15), (3000, 20, 64), (9, 70, 150)])
def test_dense_product(shape):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=shape[:2]), rng.normal(size=shape[1:])
    assert_allclose(multiply(left, right), left @ right, atol=1e-4)


def test_walk_step():
    rng = np.random.default_rng(0)
    dense, items = 1.0 * (rng.random((20, 30)) < 0.1), pad_rows(rng.normal(size=(30, simd.LANES)))
    dense[5] = 0
    users, sums = aligned_zeros(16, simd.LANES), aligned_zeros(30, simd.LANES)
    walk_step(as_interactions(csr_matrix(dense)), 4, items, users, sums)
    for actual, expected in zip((users, sums), twins.walk_step(dense[4:], items), strict=True):
        assert_allclose(actual, expected, atol=1e-5)
