import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.sparse import csr_matrix

from sk_isrank import ISRank
from sk_isrank._data.matrices import as_matrix

from ..data import assert_same_lists, assert_same_model, blocks, from_lists


def with_arrays(X, convert):
    X = X.copy()
    X.data, X.indices, X.indptr = (convert(n, getattr(X, n)) for n in ("data", "indices", "indptr"))
    return X


def long_indices(X, _):
    return with_arrays(X, lambda name, array: array if name == "data" else array.astype(np.int64))


def memory_mapped(X, folder):
    def convert(name, array):
        path = folder / f"{name}-{X.shape[0]}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    return with_arrays(X, convert)


def untidy(X, _):
    """Each row backwards, twice over, and with a stored zero for the last item."""
    rows = [[4, *row.indices[::-1], *row.indices] for row in X]
    indices, indptr = np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    return csr_matrix((1.0 * (indices != 4), indices, indptr), shape=X.shape)


FORMS = {
    "csr_array": lambda X, _: sparse.csr_array(X),
    "bool": lambda X, _: X.astype(bool),
    "int8": lambda X, _: (100 * X).astype(np.int8),
    "float64": lambda X, _: X.astype(np.float64) * 1e-300,
    "dense": lambda X, _: X.toarray(),
    "numpy matrix": lambda X, _: X.todense(),
    "lists": lambda X, _: X.toarray().tolist(),
    "data frame": lambda X, _: pd.DataFrame(X.toarray()),
    **{form.__name__: form for form in (long_indices, memory_mapped, untidy)},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_model_and_answers(X, fit, form, tmp_path):
    clean, matrix = fit(X), FORMS[form](X, tmp_path)
    model = fit(matrix)
    assert_same_model(model, clean)
    assert_same_lists(model.recommend(range(4), matrix), clean.recommend(range(4), X))
    assert_same_lists(model.recommend(1, FORMS[form](X[1], tmp_path)), clean.recommend(1, X[1]))


def test_a_flat_row_is_a_history(X, fit):
    model = fit(X)
    for row in (sparse.csr_array(X)[1], X.toarray()[1]):
        assert_same_lists(model.recommend(1, row), model.recommend(1, X[1]))


@pytest.mark.parametrize("layout", ["coo", "csc", "lil", "dok", "bsr", "dia"])
def test_other_layouts_are_converted(X, layout):
    assert_same_model(*(ISRank(4, random_state=0).fit(M) for M in (X.asformat(layout), X)))


def test_the_callers_matrix_is_not_changed(X, fit):
    matrix, before = untidy(X, None), untidy(X, None)
    fit(matrix).recommend(range(4), matrix, recalculate_user=True)
    for name in ("data", "indices", "indptr"):
        assert_array_equal(getattr(matrix, name), getattr(before, name))


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 5), st.integers(0, 127)), min_size=1))
def test_the_canonical_form_sums_repeats_and_drops_zeros(entries):
    rows, columns, values = np.transpose(entries)
    expected = np.zeros((5, 6))
    np.add.at(expected, (rows, columns), values)
    matrix = as_matrix(sparse.coo_matrix((values.astype(np.int8), (rows, columns)), shape=(5, 6)))
    assert_array_equal(matrix.toarray(), expected)
    assert_array_equal(matrix.indices, expected.nonzero()[1])


@pytest.mark.parametrize("form", [csr_matrix, np.array])
@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "2 NaN or infinite.*Drop"), (np.inf, "2 NaN or inf"), (-1, "Negative.* has 2.*drop")],
)
def test_bad_values_are_counted_and_the_model_stays(X, fit, form, value, message):
    model, dense = fit(X), X.toarray()
    dense[0, :2] = value
    if value == -1 and not isinstance(model, ISRank):
        form = np.array  # A sparse matrix may have negative weights, as in implicit.
    with pytest.raises(ValueError, match=message):
        model.fit(form(dense), show_progress=False)
    with pytest.raises(ValueError, match=message):
        model.recommend(0, form(dense[:1]))
    assert_same_model(model, fit(X))


@pytest.mark.parametrize(
    "table",
    [
        [[0, 1], [5, 7]],
        np.array([[1, 20, 4.5], [2, 30, 1.0]]),
        pd.DataFrame({"user": [1, 2], "item": [10, 20]}),
        pd.DataFrame({"user": ["a", "b"], "item": ["x", "y"]}),
    ],
)
def test_a_table_of_events_is_sent_to_the_event_recommender(fit, table):
    with pytest.raises(ValueError, match="EventRecommender"):
        fit(table)


@pytest.mark.parametrize(
    "histories", [[[], []], [range(3000), [0]], [range(2999), [0]], [range(3000)]], ids=range(4)
)
def test_degenerate_histories_fit(fit, histories):
    X = from_lists(histories, 3000)
    model = fit(X)
    assert np.isfinite(model.item_factors).all() and np.isfinite(model.user_factors).all()
    assert len(model.recommend(0, X[0])[0]) == min(10, 3000 - X[0].nnz)


def test_users_and_items_without_interactions(fit):
    dense = blocks().toarray()
    dense[:, 7], dense[5] = 0, 0
    model, counts = fit(csr_matrix(dense)), dense.sum(axis=0)
    assert_array_equal(model.recommend(5, dense[5])[0], np.argsort(-counts, kind="stable")[:10])
    ids, _ = model.recommend(range(200), None, N=120, filter_already_liked_items=False)
    assert_array_equal(ids[:, -1], 7)
    assert len(model.similar_items(7)[0]) == 0
    assert 7 not in model.similar_items(range(120), N=120)[0]


@pytest.mark.parametrize(
    ("side", "factors", "message"),
    [
        (10**9, 8, "limit of 200,000,000.*raw ids"),
        (10**8, 8, "limit of 10,000,000.*raw ids"),
        (10**6, 4096, "factors=4096 is past the limit"),
        (100, 10**9, "factors.*limit of 4,096"),
    ],
)
def test_an_oversized_model_is_refused_before_allocating(fit, side, factors, message):
    X = sparse.coo_matrix((np.ones(100), (np.arange(100), np.arange(100))), shape=(side, side))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            fit(X, factors=factors)
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("array", "place", "value"), [("indices", 1, 5), ("indices", 0, -1), ("indptr", 1, 99)]
)
def test_a_broken_structure_is_refused(X, fit, array, place, value):
    model, row = fit(X), X[0]
    getattr(X, array)[place] = getattr(row, array)[place] = value
    with pytest.raises(ValueError, match="broken sparse structure"):
        fit(X)
    with pytest.raises(ValueError, match="broken sparse structure"):
        model.recommend(0, row)
