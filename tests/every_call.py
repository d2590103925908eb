"""Every public call, on inputs of several types, sizes and layouts."""

import io
import warnings

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sk_isrank import EventRecommender, ISRank
from sk_isrank.bpr import BayesianPersonalizedRanking
from sk_isrank.metrics import ranking_metrics
from sk_isrank.model_selection import TimeSplit, backtest
from sk_isrank.samplers import LearnedClusterSampler, check_sampler

from .data import SAMPLERS, blocks
from .events.logs import groceries, with_views


def reloaded(model):
    model.save(file := io.BytesIO())
    return model.load(io.BytesIO(file.getvalue()))


def serve_matrices(model, X):
    groups = np.arange(X.shape[1]) % 5
    options = [{}, {"items": range(9)}, {"filter_items": [3]}, {"recalculate_user": True}]
    for users in (0, [1, 2], np.arange(X.shape[0], dtype=np.int16)):
        rows = X[np.atleast_1d(users)]
        for n in (3, 250):
            for more in (*options, {"items": rows}, {"filter_items": rows}):
                model.recommend(users, rows, n, **more)
                model.recommend(users, rows, n, **more, item_groups=groups, max_per_group=2)
            model.similar_items(np.minimum(users, 9), n), model.similar_users(users, n)
        model.score_pairs(users, 3, rows)
    model.similar_items(0, recalculate_item=True, item_users=X.T[[0]].tocsr())
    list(model.recommend_in_chunks(X, chunk_size=70)), ranking_metrics(model, X, X[:, ::-1], K=5)
    if isinstance(model, ISRank):
        model.predict(X), model.transform(X), model.score(X), model.explain([0, 1], X[:2], 5)
        model.partial_fit(X).partial_fit(X, changed_users=[3])


def serve_tables(model, events):
    users, pairs, items = [*model.user_ids_, -1], events[["user", "item"]], model.item_ids_
    caps = {"item_groups": {item: item % 5 for item in items}, "max_per_group": 2}
    steered = {"boost": {items[0]: 2}, "pinned": {1: items[1]}}, {"boost": pairs.assign(boost=2)}
    for more in ({}, {"items": pairs}, {"filter_items": pairs}, caps, *steered):
        for who in (users, 0, -1):
            model.recommend(who, **more), model.recommend(who, 250, **more)
    model.recommend(users, only_repeats=model.repeats is True), model.similar_users(users)
    model.recommend_for_history(items[:3]), model.recommend_for_history(events)
    model.summary(), model.similar_items(items), model.predict(pairs), model.explain(pairs)
    model.recommend(users[0], recent=items[:3]), model.recommend_users(items[:3])
    model.explain(model.complementary_items(items)), model.vectors(), model.vectors(users)
    model.score(events.assign(user=events["user"] + 1000))
    model.partial_fit(events[:9].assign(time=12.0)).forget(0, items[0]).recommend(1)


def make():
    warnings.simplefilter("ignore")
    X, events = blocks(300, 120), groceries(100)
    wide = csr_array((X.data.astype(float), X.indices.astype(int), X.indptr.astype(int)), X.shape)
    catalogue = pd.DataFrame({"item": range(270), "kind": [f"no. {n % 4}" for n in range(270)]})
    tables = {
        "item_features": catalogue,
        "user_features": catalogue.set_axis(["user", "a"], axis=1),
    }
    for sampler in SAMPLERS:
        ISRank(3, sampler=sampler, iterations=2, early_stopping=True, use_values=True).fit(wide)
    check_sampler(LearnedClusterSampler())
    for dtype in (np.float32, np.float64):
        ranker = ISRank(20, iterations=2, n_neighbors=5, dtype=dtype)
        serve_matrices(ranker.fit(wide, item_features=np.eye(4)[np.arange(120) % 4]), wide)
        drop_in = BayesianPersonalizedRanking(7, iterations=2, dtype=dtype)
        drop_in.fit(X, show_progress=False)
        serve_matrices(loaded := reloaded(drop_in), X)
        loaded.user_factors = np.asfortranarray(loaded.user_factors, np.float64)
        loaded.item_factors.setflags(write=False)
        serve_matrices(loaded, X)
        plain = EventRecommender(ranker, time="time")
        serve_tables(plain.fit(events), events)
        full = EventRecommender(ranker, time="time", sequential=True, repeats=True)
        serve_tables(reloaded(full.fit(events, **tables)), events)
        full.set_params(kind="event", target="buy")
        serve_tables(full.fit(kinded := with_views(events), **tables), kinded)
    backtest({"plain": plain}, events, TimeSplit(1))
