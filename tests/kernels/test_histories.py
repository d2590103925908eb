import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from sk_isrank._data.pairs import Pairs, merge_kinds
from sk_isrank._data.timelines import Timelines
from sk_isrank._kernels.sparse import make_csr

SIZES = st.sampled_from([0, 1, 12, 700])


def random_pairs(seed, size, n_users):
    rng = np.random.default_rng(seed)
    cells = rng.integers(n_users, size=size), rng.integers(12, size=size)
    matrix = csr_array((np.ones(size), cells), (n_users, 12))
    return Pairs(matrix, rng.integers(40, size=size) / 2, matrix.data.astype(np.int32), 18.0)


@given(st.integers(0, 99), SIZES, st.sampled_from([1, 5]))
def test_timelines_equal_their_twin(seed, size, n_users):
    found = Timelines.of(pairs := random_pairs(seed, size, n_users))
    entries = np.repeat(range(pairs.matrix.nnz), pairs.n_times)
    backwards = np.where(pairs.times > 18, np.inf, -pairs.times)
    events = np.unique(np.transpose([pairs.users, backwards, entries]), axis=0)
    baskets, places = np.unique(events[:, :2], axis=0, return_inverse=True)
    assert_array_equal(found.entries, events[:, 2])
    assert_array_equal(found.times, -events[:, 1])
    assert_array_equal(found.baskets, places)
    assert_array_equal(found.ages, places - np.searchsorted(baskets[:, 0], events[:, 0]))
    assert_array_equal(found.n_baskets, np.bincount(baskets[:, 0].astype(int), None, n_users))


@pytest.mark.parametrize("has_times", [True, False])
@given(st.integers(0, 99), SIZES, st.sampled_from([1, 5]), st.tuples(*[st.booleans()] * 3))
def test_joined_kinds_equal_their_twin(has_times, seed, size, n_users, is_kept):
    pairs, is_kept = random_pairs(seed, size, n_users), np.array(is_kept)
    found, firsts = merge_kinds(pairs if has_times else Pairs(pairs.matrix), is_kept)
    cube = pairs.matrix.toarray().reshape(n_users, 4, 3) * is_kept
    assert_array_equal(found.matrix.toarray(), cube.sum(axis=2))
    users, items = cube.sum(axis=2).nonzero()
    assert_array_equal(pairs.matrix.nonzero()[0][firsts], users)
    assert_array_equal(pairs.matrix.indices[firsts], 3 * items + (cube > 0).argmax(2)[users, items])
    if has_times and size:
        assert_array_equal(found.n_times, found.matrix.data)
        assert_array_equal(found.times, pairs.times[is_kept[pairs.items % 3]])


def test_a_single_row_is_not_taken_to_be_sorted():
    assert make_csr(np.ones(2), [1, 3], [0, 2], (1, 5)).has_canonical_format
    assert not make_csr(np.ones(2), [3, 1], [0, 2], (1, 5)).has_canonical_format
