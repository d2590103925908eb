"""Rank for the users who have held-out items, and measure the lists."""

import numpy as np
from implicit.recommender_base import RecommenderBase
from scipy.sparse import csr_array, csr_matrix

from .._data.checks import check, warn
from .._kernels.ranking import empty_lists
from .._kernels.sparse import without
from .holdouts import hide_fixed_part
from .measures import measure_lists

_USERS_PER_CALL = 32_768


def _unseen_part(train: csr_array, test: csr_array) -> csr_array:
    if train.shape != test.shape:
        raise ValueError(
            f"The training and test matrices differ in shape: {train.shape} and {test.shape}."
        )
    if test.nnz == 0:
        raise ValueError("The test set is empty, so there is nothing to score.")
    unseen = without(test, train)
    message = (
        f"{test.nnz - unseen.nnz:,} of the {test.nnz:,} test pairs are also in the training data, "
        "and can never be recommended."
    )
    if unseen.nnz == 0:
        raise ValueError(f"{message} Split with sk_isrank.model_selection.train_test_split.")
    if unseen.nnz < test.nnz:
        warn(f"{message} They are left out.")
    return unseen


def evaluate(
    model: RecommenderBase, train: csr_array, test: csr_array, k: int, **options: bool
) -> dict[str, float]:
    """Return every metric for a model with implicit's ``recommend``, which gets ``options``."""
    test, n_items = _unseen_part(train, test), train.shape[1]
    users = np.flatnonzero(np.diff(test.indptr)).astype(np.int32)
    ids = empty_lists(len(users), check("K", k), np.dtype(np.float32))[0]
    # implicit's models fill a list that is longer than the catalogue with item 0.
    n = min(k, n_items)
    for start in range(0, len(users), _USERS_PER_CALL):
        rows = slice(start, start + _USERS_PER_CALL)
        liked = csr_matrix(train[users[rows]])  # implicit takes no sparse array.
        ids[rows, :n] = model.recommend(users[rows], liked, N=n, **options)[0]
    return measure_lists(ids, test[users], n_items)


def evaluate_histories(
    model: RecommenderBase, histories: csr_array, hidden: csr_array | None, k: int
) -> dict[str, float]:
    """Serve rows by fold-in. The targets are ``hidden``, or else a part of each row."""
    if hidden is None:
        histories, hidden = hide_fixed_part(histories)
        if hidden.nnz == 0:
            raise ValueError("No row has two interactions, so none can be hidden and scored.")
    return evaluate(model, histories, hidden, k, recalculate_user=True)
