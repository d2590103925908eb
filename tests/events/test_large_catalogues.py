"""Approximate lists, and the vectors for an outside index."""

import copy
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import faiss
import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from sk_isrank import EventRecommender
from sk_isrank._serving import predictor, ranker
from sk_isrank._serving.index import Index
from sk_isrank._serving.score import Score

from .logs import fit_everything, fit_plain, groceries, shop, small

pytestmark = pytest.mark.filterwarnings("error")

PAIR, N_ITEMS, USERS = ["user", "item"], 4000, np.arange(300)


def tastes():
    """Each user keeps to two of 40 genres, in which the low numbers are popular."""
    rng, users = np.random.default_rng(0), np.arange(2000).repeat(30)
    genres = (users + rng.integers(2, size=len(users)) * (users // 40)) % 40
    items = genres + 40 * (N_ITEMS // 40 * rng.random(len(users)) ** 2).astype(int)
    return pd.DataFrame({"user": users, "item": items, "time": rng.random(len(users))})


@pytest.fixture(scope="module")
def model():
    ranker = small(factors=17, iterations=6, n_neighbors=10, neighbor_weight=3)
    return EventRecommender(ranker, time="time", sequential=True).fit(tastes())


@pytest.fixture(autouse=True)
def searches(monkeypatch):
    """Let a small catalogue have an index, and list the number of queries in each search."""
    monkeypatch.setattr(ranker, "FEWEST_ITEMS", 1000)
    monkeypatch.setattr(ranker, "_ITEMS_PER_CANDIDATE", 4)
    sizes, search = [], Index.search
    monkeypatch.setattr(Index, "search", lambda i, q, *a: sizes.append(len(q)) or search(i, q, *a))
    return sizes


def assert_near(found, exact):
    both = exact.merge(found, on=PAIR)
    assert len(found) == len(exact) and len(both) >= 0.98 * len(exact)
    assert_allclose(both["score_x"], both["score_y"], atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"N": 40},
        {"filter_already_liked_items": False},
        {"filter_items": range(0, N_ITEMS, 3)},
        {"filter_items": {user: range(user % 40, 2000, 40) for user in USERS.tolist()}},
        {"items": range(2500)},
        {"item_groups": {item: item % 40 for item in range(N_ITEMS)}, "max_per_group": 2},
        {"recent": {user: [user, 7] for user in range(50)}},
    ],
)
@pytest.mark.filterwarnings("ignore:.*are unknown")
def test_approximate_lists_are_nearly_the_exact_ones_with_their_scores(model, options, searches):
    found = model.recommend([*USERS, -1], approximate=True, **options)
    assert len(USERS) in (*searches, sum(searches[-2:]))  # Live lists are searched apart.
    assert_near(found, model.recommend([*USERS, -1], **options))
    if "max_per_group" in options:
        assert found.groupby(["user", found["item"] % 40]).size().max() == 2


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_boost_lifts_an_item_that_an_index_would_miss(model, searches, is_shared):
    far = model.recommend(0, N_ITEMS)["item"].iloc[-1]
    boost = {far: 1e6} if is_shared else pd.DataFrame({"user": [0], "item": far, "boost": 1e6})
    model.recommend(0, approximate=True), searches.clear()
    found = model.recommend(USERS, boost=boost, approximate=True)
    assert far in found.query("user == 0")["item"].tolist()
    assert_near(found, model.recommend(USERS, boost=boost))
    assert bool(searches) != is_shared  # Boosts for everyone are ranked exactly.


def test_an_item_with_a_link_is_found_although_the_index_misses_it(model, monkeypatch):
    exact, search = model.recommend(USERS), Index.search
    (items, rows), (_, queries) = model.vectors(), model.vectors(USERS)
    ranks = np.argsort(np.argsort(-queries @ rows.T))
    is_far = ranks[exact["user"], pd.Index(items).get_indexer(exact["item"])] >= 40
    model.recommend(0, approximate=True)
    monkeypatch.setattr(Index, "search", lambda i, q, n, *a: search(i, q, 40, *a))
    found = model.recommend(USERS, approximate=True)
    assert len(exact[is_far].merge(found, on=PAIR)) >= 0.98 * is_far.sum() > 10


def test_an_index_that_must_read_many_cells_is_given_up(model, monkeypatch, searches):
    build, model = Index.of, copy.deepcopy(model)
    monkeypatch.setattr(Index, "of", lambda rows, *rest: build(rows[::-1], *rest))
    assert_frame_equal(model.recommend(USERS, approximate=True), model.recommend(USERS))
    assert searches and model._model.index("only_new", True) is None


def test_exact_is_the_default_and_serves_what_an_index_cannot_speed_up(model, searches):
    model.recommend(0, approximate=True), searches.clear()
    model.recommend(USERS)
    for options in ({"only_repeats": True}, {"items": range(99)}, {"N": 999}, {"N": 0}):
        found = model.recommend(USERS, approximate=True, **options)
        assert_frame_equal(found, model.recommend(USERS, **options))
    few = fit_plain(shop(), time="time")
    assert_frame_equal(few.recommend(1000, approximate=True), few.recommend(1000))
    assert not searches


def test_a_list_is_the_same_alone_in_chunks_on_workers_and_after_a_pickle(model):
    found = model.recommend(USERS, approximate=True)
    alone = pd.concat([model.recommend(user, approximate=True) for user in USERS[:20]])
    assert_array_equal(alone["item"], found["item"][:200])
    chunks = model.recommend_in_chunks(USERS, chunk_size=70, approximate=True)
    assert_frame_equal(pd.concat(chunks, ignore_index=True), found)
    with joblib.parallel_config("threading", n_jobs=2):
        assert_frame_equal(model.recommend(USERS, approximate=True), found)
    assert_frame_equal(pickle.loads(pickle.dumps(model)).recommend(USERS, approximate=True), found)
    index = model._fitted.index("only_new", True)
    queries = model.vectors(USERS)[1][:, :-1]
    sent = pickle.loads(pickle.dumps(index))
    assert_array_equal(sent.search(queries, 50, 4, 1), index.search(queries, 50, 4, 2))


def test_visitors_get_approximate_lists_too(model, searches):
    visits = tastes().query("user < 100").groupby("user").head(4)
    found = model.recommend_for_history(visits, approximate=True)
    assert 100 in searches
    assert_near(found, model.recommend_for_history(visits))


def test_threads_build_one_index_and_leave_faiss_as_it_was(model, monkeypatch):
    builds, build, fresh = [], Index.of, copy.deepcopy(model)
    monkeypatch.setattr(Index, "of", lambda *given: builds.append(1) or build(*given))
    # With this pause, every thread finds that the model has no score yet.
    monkeypatch.setattr(predictor, "Score", lambda *given: time.sleep(0.05) or Score(*given))
    before = faiss.omp_get_max_threads()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda user: fresh.recommend(user, approximate=True), range(8)))
    fresh.recommend(0, approximate=True)
    assert len(builds) == 1 and faiss.omp_get_max_threads() == before


def test_the_index_follows_an_update_and_forget(model):
    model = copy.deepcopy(model)
    favourite = model.recommend(USERS, approximate=True)["item"].mode()[0]
    times = np.linspace(1, 1.02, 1850)
    model.partial_fit(pd.DataFrame({"user": range(150, 2000), "item": 9999, "time": times}))
    assert_near(found := model.recommend(USERS, approximate=True), model.recommend(USERS))
    assert 9999 in set(found["item"])
    model.forget(items=[favourite, 9999])
    assert_near(found := model.recommend(USERS, approximate=True), model.recommend(USERS))
    assert not found["item"].isin([favourite, 9999]).any()


def test_without_faiss_the_error_names_the_extra(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    assert len(model.recommend(0)) == 10
    with pytest.raises(ImportError, match=r"\[faiss\]"):
        model.recommend(0, approximate=True)
    with pytest.raises((TypeError, ValueError), match="approximate"):
        model.recommend(0, approximate="no")


@pytest.mark.parametrize("recent", [None, {0: [101, 7], 9999: [3]}])
def test_the_vectors_products_are_the_scores_without_links_and_repeats(recent):
    model = fit_everything()
    users = np.array([0, 1, 205, 9999, 8888])  # User 205 has only a profile.
    (items, rows), (ids, queries) = model.vectors(), model.vectors(users, recent=recent)
    assert_array_equal(items, model.item_ids_), assert_array_equal(ids, users)
    assert rows.dtype == queries.dtype == np.float32
    pairs = pd.DataFrame({"user": users.repeat(len(items)), "item": np.tile(items, len(users))})
    reasons = model.explain(pairs, recent=recent)
    is_sparse = reasons["term"].isin(["neighbours", "successors", "look-alikes", "repeats"])
    dense = (
        reasons["contribution"]
        .mask(is_sparse, 0)
        .groupby([reasons["user"], reasons["item"]], sort=False)
    )
    assert_allclose((queries @ rows.T).ravel(), dense.sum(), atol=2e-3)
    assert {"latest", "network", "profile"} <= set(reasons["term"])


def test_candidates_from_an_outside_index_are_ranked_with_every_term(model):
    (items, rows), (users, queries) = model.vectors(), model.vectors(USERS)
    (index := faiss.IndexFlatIP(rows.shape[1])).add(rows)
    found = items[index.search(queries, 1500)[1]]
    pairs = pd.DataFrame({"user": users.repeat(1500), "item": found.ravel()})
    assert_near(model.recommend(users, items=pairs), model.recommend(users))


def test_vectors_are_copies_and_recent_needs_users():
    model = fit_plain(groceries(), time="time")
    before = model.recommend(0)
    for array in (*model.vectors(), *model.vectors(0)):
        array[:] = 0
    assert_frame_equal(model.recommend(0), before)
    assert model.vectors([])[1].shape == (0, model.vectors()[1].shape[1])
    with pytest.raises(ValueError, match="Pass the users"):
        model.vectors(recent=[1])


def test_the_search_is_widened_until_the_lists_with_their_links_are_found(model, monkeypatch):
    merge, widths = ranker.merge_bonuses, []

    def spoiled_at_first(plain, *rest):
        widths.append(1)
        ids, scores = merge(plain, *rest)
        return np.where(np.arange(ids.shape[1]) < (len(widths) < 3), -2, ids), scores

    monkeypatch.setattr(ranker, "merge_bonuses", spoiled_at_first)
    assert copy.deepcopy(model)._model.index("only_new", True).n_probes == 8  # From 6, by 7.
    assert len(widths) == 3
