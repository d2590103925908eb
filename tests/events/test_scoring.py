import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import config_context
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    KFold,
    cross_val_score,
    cross_validate,
)
from sklearn.pipeline import make_pipeline

from sk_isrank import EventRecommender
from sk_isrank.metrics import make_ranking_scorer
from sk_isrank.model_selection import LeaveLastOut, PerUserKFold, TimeSplit

from .logs import START, fit, shop, small

EVENTS = shop()
REPEATED = pd.concat([EVENTS, EVENTS[::2].assign(time=START + pd.Timedelta(days=100))])


def pairs(table):
    return set(zip(table["user"], table["item"], strict=True))


def test_seen_pairs_are_left_out_and_an_unknown_item_is_a_miss():
    model = fit(EVENTS)
    best = model.recommend(model.user_ids_, N=1)
    assert model.score(best) == model.score(pd.concat([best, EVENTS])) == 1
    missed = model.score(pd.concat([best, best.assign(item=9)]))
    assert missed == pytest.approx(1 / (1 + 1 / np.log2(3)))
    with pytest.raises(ValueError, match="also in the training data"):
        model.score(EVENTS[:50])
    with pytest.raises(ValueError, match="empty"):
        model.score(EVENTS[:0])


def test_plain_folds_of_a_sorted_log():
    model = EventRecommender(small())
    assert cross_val_score(model, EVENTS.sort_values("user"), cv=KFold(3)).min() > 0.3
    with pytest.warns(UserWarning, match="sorted by item"):
        cross_val_score(model, EVENTS.sort_values("item"), cv=KFold(3))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("splitter", [PerUserKFold(2), LeaveLastOut(2), TimeSplit(2)], ids=repr)
def test_a_search_on_the_table(convert, splitter):
    scoring = {name: make_ranking_scorer(name) for name in ("ndcg", "recall")}
    grid = {"estimator__factors": [1, 8], "estimator__random_state": [0]}
    grid["estimator__n_neighbors"] = [0]
    search = GridSearchCV(
        EventRecommender(), grid, cv=splitter, scoring=scoring, refit="ndcg", error_score="raise"
    )
    assert search.fit(convert(EVENTS)).best_params_["estimator__factors"] == 8


def test_per_user_folds_divide_each_users_pairs():
    folds = [pairs(REPEATED.iloc[test]) for _, test in PerUserKFold(3).split(REPEATED)]
    assert sum(map(len, folds)) == len(set.union(*folds)) == len(EVENTS)
    sizes = [np.bincount([user - 1000 for user, _ in fold], minlength=120) for fold in folds]
    assert np.ptp(sizes, axis=0).max() == 1
    backwards = REPEATED[::-1]
    assert [pairs(backwards.iloc[test]) for _, test in PerUserKFold(3).split(backwards)] == folds


def test_leave_last_out_takes_the_last_discoveries():
    events = pd.concat([REPEATED, EVENTS[:1].assign(user=7)])
    ((train, test),) = ((events.iloc[a], events.iloc[b]) for a, b in LeaveLastOut(2).split(events))
    assert not pairs(train) & pairs(test) and set(train["user"]) == set(events["user"])
    assert test.groupby("user")["item"].nunique().max() == 2
    found = [part.groupby(["user", "item"])["time"].min().groupby("user") for part in (train, test)]
    assert (found[0].max().drop(7) <= found[1].min()).all()


@pytest.mark.parametrize(
    "splitter",
    [
        TimeSplit(3),
        TimeSplit(3, test_size="10 days"),
        TimeSplit(cuts=["2011-03-01", START + pd.Timedelta(days=9)]),
    ],
)
def test_time_splits_never_train_on_the_future(splitter):
    splits = list(splitter.split(EVENTS))
    assert len(splits) == splitter.get_n_splits()
    for train, test in splits:
        assert EVENTS["time"][train].max() < EVENTS["time"][test].min()
    assert len(splits[0][0]) + sum(len(test) for _, test in splits) == len(EVENTS)


def test_a_time_window_has_the_length_asked_for():
    events = pd.DataFrame({"time": np.arange(10)})
    assert [test.tolist() for _, test in TimeSplit(2, test_size=2).split(events)] == [
        [6, 7],
        [8, 9],
    ]
    with pytest.raises(ValueError, match="no test rows"):
        list(TimeSplit(cuts=[99]).split(events))


def test_the_training_score_is_the_same_for_every_caller_and_says_what_it_is():
    model, scorers = EventRecommender(small()), {"own": lambda model, X: model.score(X)}
    scorers["scorer"] = make_ranking_scorer()
    with pytest.warns(UserWarning, match="also in the training data, so this is a training score"):
        found = cross_validate(
            model, EVENTS, cv=PerUserKFold(2), scoring=scorers, return_train_score=True
        )
        train = EVENTS.iloc[next(PerUserKFold(2).split(EVENTS))[0]]
        assert (
            found["train_own"][0] == found["train_scorer"][0] == model.fit(train).score(train) > 0.5
        )


@pytest.mark.filterwarnings("error", "ignore:.*(holds dates|a training score)")
@pytest.mark.parametrize("scoring", [None, make_ranking_scorer("recall")])
def test_a_search_gets_its_training_scores(scoring):
    options = {"cv": PerUserKFold(2), "min_resources": 500, "scoring": scoring}
    search = HalvingGridSearchCV(
        EventRecommender(small()), {"estimator__factors": [4, 8]}, **options
    )
    results = search.fit(EVENTS).cv_results_
    assert (results["mean_train_score"] > results["mean_test_score"]).all()


def test_routing_offers_no_table_as_metadata():
    pipeline = make_pipeline(EventRecommender(small())).fit(EVENTS[::2])
    with config_context(enable_metadata_routing=True):
        assert pipeline.score(EVENTS) == pipeline[-1].score(EVENTS)
        routing = str(pipeline[-1].get_metadata_routing())
    assert "events" not in routing and "pairs" not in routing


def test_a_search_cannot_be_the_inner_estimator():
    with pytest.raises(ValueError, match="must be an ISRank"):
        EventRecommender(FrozenEstimator(fit(EVENTS).estimator_)).fit(EVENTS)
