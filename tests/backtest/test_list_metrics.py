"""Scoring a finished table of lists."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from sk_isrank.metrics import list_metrics, make_ranking_scorer

from ..events.logs import fit, shop

LISTS = {"user": [1, 1, 1, 2, 2, 9], "item": list("abcaba"), "rank": [1, 2, 3, 1, 2, 1]}
EVENTS = {"user": [1, 1, 1, 1, 2, 3], "item": list("bbczaa")}
SECOND = 1 / np.log2(3)
EXPECTED = {
    "ndcg": [(SECOND + 0.5) / (1.5 + SECOND), 1, 0],
    "map": [(1 / 2 + 2 / 3) / 3, 1, 0],
    "precision": [2 / 3, 1 / 3, 0],
    "recall": [2 / 3, 1, 0],
    "mrr": [1 / 2, 1, 0],
    "hit_rate": [1, 1, 0],
}
MEANS = pytest.approx({name: np.mean(values) for name, values in EXPECTED.items()})


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
def test_metrics_worked_out_by_hand(convert):
    assert list_metrics(convert(LISTS), convert(EVENTS), 3) == MEANS
    table = list_metrics(pd.DataFrame(LISTS), convert(EVENTS), 3, by_user=True)
    assert type(table) is type(convert(EVENTS))
    for name, values in {"user": [1, 2, 3], **EXPECTED}.items():
        assert np.asarray(table[name]) == pytest.approx(values)


def test_the_order_is_by_rank_or_score_or_row():
    lists, events = pd.DataFrame(LISTS), pd.DataFrame(EVENTS)
    by_score = lists.assign(score=-lists["rank"]).drop(columns="rank")
    as_text = lists.assign(rank=(lists["rank"] * 5).astype(str), score=lists["rank"])
    interleaved = lists.sort_values("rank").drop(columns="rank")
    for table in (lists[::-1], by_score[::-1], as_text[::-1], interleaved):
        assert list_metrics(table, events, 3) == MEANS
    assert list_metrics(lists, events, 1)["hit_rate"] == pytest.approx(1 / 3)
    assert list_metrics(lists, events, 10**12)["precision"] == pytest.approx(1e-12)


def test_an_item_that_is_listed_twice_hits_once():
    lists = pd.DataFrame({"user": 1, "item": list("aab")})
    assert list_metrics(lists, lists, 2)["recall"] == 0.5


def test_it_agrees_with_the_scorers():
    events = shop().sample(frac=1, random_state=0)
    train, test = events[:-200], events[-250:]
    model = fit(train)
    metrics = list_metrics(model.recommend(test["user"].unique(), 5), test, 5, seen=train)
    for name, value in metrics.items():
        assert value == pytest.approx(make_ranking_scorer(name, 5)(model, test), rel=1e-5)


def test_tables_that_do_not_match_are_named():
    lists, events = pd.DataFrame(LISTS), pd.DataFrame(EVENTS)
    with pytest.raises(TypeError, match="user id '1' has the wrong type"):
        list_metrics(lists.astype({"user": str}), events)
    with pytest.raises(ValueError, match="nothing to score"):
        list_metrics(lists, events, seen=events)
    with pytest.raises(ValueError, match="nothing to score"):
        list_metrics(lists, events[:0])
    with pytest.raises(ValueError, match="missing rank"):
        list_metrics(lists.assign(rank=np.nan), events)
    for strangers in (lists[:0], lists.assign(user=77)):
        with pytest.warns(UserWarning, match="None of the users"):
            assert list_metrics(strangers, events)["ndcg"] == 0
