import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import loguniform
from sklearn import config_context
from sklearn.cluster import KMeans
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    RandomizedSearchCV,
    cross_val_score,
    cross_validate,
    validation_curve,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer
from sklearn.utils import get_tags

from sk_isrank import ISRank
from sk_isrank.metrics import make_ranking_scorer, ranking_metrics
from sk_isrank.model_selection import train_test_split

from .data import assert_same_model, blocks, from_lists, share_in_block

X = blocks(240, 160, n_blocks=8)
LABELS = np.arange(240) % 8


def small(**params):
    return ISRank(**{"factors": 16, "iterations": 10, "random_state": 0, **params})


def test_a_grid_search_finds_enough_factors_on_any_number_of_workers():
    grid = {"sampler": ["uniform", "cluster_popularity"], "factors": [1, 16]}
    serial, parallel = (GridSearchCV(small(), grid, cv=3, n_jobs=n).fit(X) for n in (1, 2))
    assert parallel.best_params_["factors"] == 16
    assert_array_equal(*(search.cv_results_["mean_test_score"] for search in (serial, parallel)))
    assert share_in_block(parallel.predict(X)[:, None], n_blocks=8) > 0.98


@pytest.mark.parametrize("samplers", [{}, {"sampler": ["cluster_uniform", "learned_cluster"]}])
def test_a_search_over_a_nested_key(samplers):
    grid = {"sampler__n_clusters": [2, 8], **samplers}
    search = GridSearchCV(small(), grid, cv=2, error_score="raise").fit(X)
    centres = search.best_estimator_.sampler_.proposal_.centres
    assert len(centres) == search.best_params_["sampler__n_clusters"]


def test_the_other_searches():
    space = {"factors": [1, 16], "learning_rate": loguniform(0.1, 0.3)}
    randomised = RandomizedSearchCV(small(), space, n_iter=4, cv=2, random_state=0)
    by_users = HalvingGridSearchCV(small(), {"factors": [1, 2, 16]}, cv=2, random_state=0)
    by_epochs = HalvingGridSearchCV(
        small(), {"factors": [1, 2, 16]}, resource="iterations", max_resources=12, cv=2
    )
    for search in (randomised, by_users, by_epochs):
        assert search.fit(X).best_params_["factors"] == 16
    _, scores = validation_curve(small(), X, None, param_name="factors", param_range=[1, 16], cv=2)
    assert scores[1].min() > scores[0].max()


def test_several_metrics():
    scoring = {"ndcg": make_ranking_scorer(), "hits": make_ranking_scorer("hit_rate", K=30)}
    results = cross_validate(small(), X, cv=2, scoring=scoring)
    assert_array_equal(results["test_ndcg"], cross_val_score(small(), X, cv=2))
    assert results["test_hits"].min() > 0.98


def test_a_search_on_held_out_interactions():
    train, test = train_test_split(X, random_state=0)
    everyone = np.arange(240)
    search = GridSearchCV(small(), {"factors": [1, 16]}, cv=[(everyone, everyone)]).fit(train, test)
    assert search.best_params_ == {"factors": 16}
    assert search.best_score_ == ranking_metrics(search.best_estimator_, train, test)["ndcg"]
    assert GridSearchCV(small(), {"factors": [16]}, cv=3).fit(train, test).best_score_ > 0.3


def test_the_hidden_part_depends_only_on_the_row():
    model = small().fit(X)
    assert model.score(X[::-1]) == pytest.approx(model.score(X))
    assert model.score(X, LABELS) == model.score(X)
    assert model.set_params(k=200).score(from_lists([{0, 8}], 160)) > 0.2
    with pytest.raises(ValueError, match="No row has two"):
        model.score(from_lists([{0}, {1}], 160))


def test_as_the_last_step_of_a_pipeline():
    ratings = 5 * X + blocks(240, 160, n_blocks=1, density=0.1, seed=1)
    pipeline = make_pipeline(Binarizer(threshold=3), small()).fit(ratings)
    assert_same_model(pipeline[-1], small().fit(X))
    assert_array_equal(pipeline.predict(ratings, N=3), pipeline[-1].predict(X, N=3))
    assert (
        make_ranking_scorer()(pipeline, ratings) == pipeline.score(ratings) == pipeline[-1].score(X)
    )


def test_as_a_transformer():
    classifier = make_pipeline(small(), LogisticRegression())
    assert cross_val_score(classifier, X, LABELS, cv=2).min() > 0.98
    clusters = make_pipeline(small(), KMeans(8, n_init=5, random_state=0)).fit_predict(X)
    assert adjusted_rand_score(LABELS, clusters) > 0.95


def test_feature_names():
    table = pd.DataFrame(X.toarray()).add_prefix("item")
    model = small(factors=2).set_output(transform="pandas").fit(table)
    assert model.feature_names_in_.tolist() == table.columns.tolist()
    assert model.transform(table).columns.tolist() == ["isrank0", "isrank1", "isrank2"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(table.iloc[:, ::-1])
    assert not hasattr(model.fit(X), "feature_names_in_")


@pytest.mark.parametrize("labels", [str, int])
def test_reordered_columns_are_refused_everywhere(labels):
    table = pd.DataFrame(X.toarray()).rename(columns=labels)
    model, turned = ISRank(4, iterations=2).fit(table), table.iloc[:, ::-1]
    for call in (
        lambda: model.score(turned),
        lambda: model.score(table, turned),
        lambda: make_ranking_scorer()(model, turned),
        lambda: model.recommend([0, 1], turned[:2]),
        lambda: model.recommend(0, turned.iloc[0]),
        lambda: next(model.recommend_in_chunks(turned)),
        lambda: model.recalculate_user([0], turned[:1]),
        lambda: model.partial_fit(turned),
        lambda: ranking_metrics(model, table, turned),
    ):
        with pytest.raises(ValueError, match="same order"):
            call()


def test_a_dense_target_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match="shape"):
        ISRank(4, iterations=2).fit(X).score(X, X.T.toarray())


def test_a_frame_of_sparse_columns():
    table = pd.DataFrame.sparse.from_spmatrix(X)
    assert_same_model(*(ISRank(4, random_state=0).fit(given) for given in (table, X)))


def test_the_scorer_sees_through_searches_and_freezing():
    scorer = make_ranking_scorer()
    search = GridSearchCV(ISRank(8, iterations=5, random_state=0), {"k": [10]}, cv=2).fit(X)
    for wrapper in (search, FrozenEstimator(search), make_pipeline(Binarizer(), search)):
        assert scorer(wrapper, X) == search.score(X)


def test_a_pipeline_scores_with_routing():
    pipeline = make_pipeline(Binarizer(), ISRank(4, iterations=2)).fit(X)
    expected = pipeline.score(X)
    with config_context(enable_metadata_routing=True):
        assert pipeline.score(X) == expected


@pytest.mark.parametrize("dtype", ["float64", np.float64, "float32"])
def test_the_tag_names_the_dtype(dtype):
    assert get_tags(ISRank(dtype=dtype)).transformer_tags.preserves_dtype == [np.dtype(dtype).name]
