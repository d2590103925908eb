"""Both matrix estimators, unwrapped, inside implicit's evaluation and approximate search."""

import numpy as np
import pytest
from implicit import evaluation
from implicit.ann.faiss import FaissModel
from numpy.testing import assert_allclose, assert_array_equal

from sk_isrank.metrics import ranking_metrics

from ..data import assert_same_model, blocks


@pytest.mark.parametrize("split", [evaluation.train_test_split, evaluation.leave_k_out_split])
@pytest.mark.parametrize(
    ("function", "metric"),
    [
        (evaluation.ndcg_at_k, "ndcg"),
        (evaluation.mean_average_precision_at_k, "map"),
        (evaluation.AUC_at_k, "auc"),
        (evaluation.precision_at_k, "capped_precision"),
    ],
)
def test_evaluation(fit, split, function, metric):
    train, test = split(blocks(), random_state=0)
    model = fit(train)
    value = function(model, train, test, K=20, show_progress=False)
    assert value == pytest.approx(ranking_metrics(model, train, test, K=20)[metric])
    assert value > 0.1


def test_a_faiss_index_that_probes_every_list_is_exact(make, fit):
    X = blocks()
    index, exact = FaissModel(make(), nlist=2, nprobe=2, use_gpu=False), fit(X)
    index.fit(X, show_progress=False)
    for user in range(10):
        for call in (
            lambda model, user=user: model.recommend(user, X[user], N=5),
            lambda model, user=user: model.recommend(user, X[user], N=5, filter_items=[0, 1, 2]),
            lambda model, user=user: model.recommend(0, X[user], N=5, recalculate_user=True),
            lambda model, user=user: model.similar_items(user, N=5),
        ):
            (ids, scores), (exact_ids, exact_scores) = call(index), call(exact)
            assert_array_equal(ids, exact_ids)
            assert_allclose(scores, exact_scores, atol=1e-4)
    batch = np.arange(10)
    assert_array_equal(index.recommend(batch, X[batch])[0], exact.recommend(batch, X[batch])[0])
    ids, _ = index.similar_items(3, N=5, recalculate_item=True, item_users=X.T.tocsr()[3])
    assert_array_equal(ids % 4, 3)
    assert_same_model(index.model, exact)
