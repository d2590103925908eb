"""Each user's own filters, and caps, on the matrix estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from ..data import assert_same_lists, blocks
from ..kernels import twins

X, USERS, GROUPS = blocks(40, 60), np.arange(40), np.arange(60) % 8
MARKS = np.random.default_rng(0).random((2, 40, 60)) < 0.2


def every_score(model):
    return model.user_factors @ model.item_factors.T


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array, sparse.lil_matrix])
def test_each_user_has_their_own_candidates_and_dislikes(fit, kind):
    model, (allowed, banned) = fit(X), MARKS
    ids, scores = model.recommend(USERS, X, 9, False, kind(-1 * banned), items=kind(allowed))
    assert_array_equal(ids, twins.top_n(every_score(model), allowed & ~banned, 9))
    expected = np.take_along_axis(every_score(model), ids, axis=1)
    assert_allclose(scores[ids >= 0], expected[ids >= 0], atol=1e-5)
    ids, _ = model.recommend(USERS, X, filter_items=kind(banned))
    assert_array_equal(ids, twins.top_n(every_score(model), ~banned & (X.toarray() == 0), 10))


@pytest.mark.parametrize("recalculate_user", [False, True])
def test_a_batch_of_candidates_equals_a_loop(fit, recalculate_user):
    model, options = fit(X), {"N": 14, "recalculate_user": recalculate_user}
    ids, _ = model.recommend(USERS, X, items=sparse.csr_array(MARKS[0]), **options)
    for user, row in enumerate(ids):
        own, _ = model.recommend(user, X[user], items=np.flatnonzero(MARKS[0, user]), **options)
        assert_array_equal(row[row >= 0], own)


def test_a_stored_zero_is_no_mark(fit):
    marks = sparse.csr_array(([0, 1], [1, 2], [0, 2]), (1, 60))
    assert fit(X).recommend(0, X[0], items=marks)[0].tolist() == [2]


@pytest.mark.parametrize(
    "groups",
    [GROUPS, GROUPS.astype(str).tolist(), dict(enumerate(GROUPS)), pd.Series(GROUPS)[::-1]],
)
def test_a_capped_list_is_the_best_and_is_full(fit, groups):
    model, is_new = fit(X), X.toarray() == 0
    ids, _ = model.recommend(USERS, X, 12, item_groups=groups, max_per_group=2)
    assert_array_equal(ids, twins.capped_top_n(every_score(model), is_new, 12, GROUPS, 2))
    assert ids.min() >= 0
    assert len(model.recommend(0, X[0], 50, item_groups=groups, max_per_group=1)[0]) == 8


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, " "])
def test_items_without_a_group_are_not_capped(fit, blank):
    model, caps = fit(X), {"item_groups": ["a"] + [blank] * 59, "max_per_group": 1}
    assert_same_lists(model.recommend(USERS, X, **caps), model.recommend(USERS, X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"items": X[:3]}, "a row for each user id"),
        ({"filter_items": X[:, :9]}, "a column for each item"),
        ({"item_groups": GROUPS}, "together"),
        ({"max_per_group": 2}, "together"),
        ({"item_groups": GROUPS, "max_per_group": 0}, "max_per_group must be"),
        ({"item_groups": GROUPS[1:], "max_per_group": 2}, "each of the 60 items"),
    ],
)
def test_mistakes_are_named(fit, options, message):
    with pytest.raises(ValueError, match=message):
        fit(X).recommend(USERS, X, **options)


@pytest.mark.parametrize("cap", [None, 1])
def test_a_popular_list_is_the_best_under_its_filters_and_caps(fit, cap):
    model, groups = fit(sparse.vstack([X, X[0] * 0], "csr")), np.arange(60) % 4
    order = model.recommend(40, None, 60, False)[0]
    groups[order[:9]] = 0
    banned = sparse.csr_array(np.isin(np.arange(60), order[:2])[None])
    caps = {"item_groups": groups, "max_per_group": cap} if cap else {}
    ids, _ = model.recommend(40, None, 4, False, banned, **caps)
    places = np.sort(np.unique(groups[order[2:]], return_index=True)[1]) if cap else slice(4)
    assert_array_equal(ids, order[2:][places])


def test_only_a_capped_list_that_would_be_very_long_is_refused(make):
    model = make()
    model.user_factors = model.item_factors = np.ones((2000, 2))
    ids, _ = model.recommend([0], None, 1001, False, item_groups=[0, 1] * 1000, max_per_group=1)
    assert ids.tolist() == [[0, 1] + [-1] * 999]
    with pytest.raises(ValueError, match="limit of 1,000"):
        model.recommend(0, None, 1001, False, item_groups=range(2000), max_per_group=1)
