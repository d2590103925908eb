"""Whatever ``load`` accepts, every method can use."""

import contextlib
import copy
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError

from sk_isrank import EventRecommender, ISRank
from sk_isrank.bpr import BayesianPersonalizedRanking

from ..data import blocks
from ..events.logs import shop
from .test_files import rewritten, saved

pytestmark = pytest.mark.filterwarnings("ignore")

X, EVENTS = blocks(24, 20, density=0.7), shop(24, 20).astype({"item": str})
EVENTS["event"] = np.resize(["buy", "view", "buy", "dislike", "view"], len(EVENTS))
CATALOGUE = (
    EVENTS.drop(columns="event").groupby("item", as_index=False).first().eval("user = user % 4")
)
CATALOGUE = CATALOGUE.assign(kind=CATALOGUE["user"].map("no. {}".format), vector=list(np.eye(19)))
PEOPLE = pd.DataFrame({"user": range(1000, 1028), "town": list("abcd") * 7})
ARRAY_EDITS = [
    lambda a: a[:-1],
    lambda a: a[:0],
    lambda a: a[::-1],
    lambda a: a[..., None],
    lambda a: a[..., :1],
    lambda a: np.array(a.flat[0]),
    lambda a: np.concatenate([a, a]),
    lambda a: np.asfortranarray(a),
    lambda a: a.astype(a.dtype.newbyteorder()),
    lambda a: -a.astype(float),
    *(lambda a, kind=kind: a.astype(kind) for kind in "e?bQgDU"),
    *(lambda a, fill=fill: np.full(a.shape, fill) for fill in (0, -1, 2**31, 1e12, 1e300, np.nan)),
    *(lambda a, by=by: a * by for by in (1e-30, 1e10, 1e20)),
    None,
]
VALUES = [None, True, -1, 0, 3, 10**9, 10**30, 1e-300, 1e300, np.nan, "", "text", [], [1], {}]


@cache
def fitted(kind):
    params = {"factors": 4, "iterations": 2, "random_state": np.random.RandomState(0)}
    if kind is not BayesianPersonalizedRanking:
        params["n_neighbors"] = 3
    if kind == "terms":
        return EventRecommender(ISRank(**params), time="time", sequential=True, repeats=True).fit(
            EVENTS
        )
    if kind == "kinds":
        roles = {"kind": "event", "target": "buy", "negative": "dislike"}
        return EventRecommender(ISRank(**params), time="time", **roles).fit(EVENTS)
    if kind == "forgetful":
        return copy.copy(fitted("terms")).forget(1001, "502")
    if kind == "features":
        tables = {"item_features": CATALOGUE, "user_features": PEOPLE}
        return EventRecommender(ISRank(**params)).fit(EVENTS, **tables)
    if kind is EventRecommender:
        return kind(ISRank(**params), time="time", value="quantity").fit(EVENTS)
    model = kind(**params)
    model.fit(X, show_progress=False)
    return model


def calls(model):
    yield lambda: (repr(model), pickle.dumps(model), model.load(saved(model)))
    if isinstance(model, EventRecommender):
        users, items = model.user_ids_[:4], model.item_ids_[:2]
        yield lambda: (model.half_life_, model.last_time_, model.item_factors_)
        yield lambda: model.recommend(users)
        yield lambda: (model.recommend_for_history(items), model.similar_items(items))
        update = EVENTS[:4].assign(user=users[::-1], item=items[0], time=EVENTS.time.max())
        yield lambda: (model.predict(update), model.score(update.assign(user=7)))
        yield lambda: model.explain(update)
        yield lambda: copy.copy(model).forget(users[0], items[1]).recommend(users)
        yield lambda: model.partial_fit(update).recommend(users)
        yield lambda: model.partial_fit(item_features=CATALOGUE[:1].assign(item="new"))
        yield lambda: model.partial_fit(user_features=PEOPLE[-2:]).recommend(1027)
        return
    yield lambda: (model.recommend(range(9), X[:9]), model.score_pairs(0, [1, 2], X[0]))
    yield lambda: model.recommend(0, X[0], recalculate_user=True)
    yield lambda: (model.similar_items(0), model.similar_users(0))
    yield lambda: model.recalculate_item(0, X.T[0])
    if isinstance(model, ISRank):
        yield lambda: (model.score(X), model.n_iter_, model.get_feature_names_out())
        yield lambda: model.explain(0, X[0], 1)
        yield lambda: model.partial_fit(X).partial_fit(X, changed_users=[0])


def places(node):
    for key in list(node) if isinstance(node, dict) else ():
        yield node, key
        yield from places(node[key])


@pytest.mark.parametrize(
    "kind",
    [
        ISRank,
        BayesianPersonalizedRanking,
        EventRecommender,
        "terms",
        "features",
        "forgetful",
        "kinds",
    ],
)
@settings(max_examples=250)
@given(data=st.data())
def test_an_edited_file_is_refused_or_usable(kind, data):
    def edit(arrays, header):
        if data.draw(st.booleans()):
            name = data.draw(st.sampled_from(sorted(set(arrays) - {"header"})))
            array, change = arrays.pop(name), data.draw(st.sampled_from(ARRAY_EDITS))
            with contextlib.suppress(TypeError, IndexError, ValueError):
                arrays[name] = change(array)
        else:
            node, key = data.draw(st.sampled_from(list(places(header))))
            value = data.draw(st.sampled_from(VALUES))
            # So many epochs are a valid request, and would take as long as they should.
            node[key] = 3 if key == "iterations" and value in (10**9, 10**30) else value

    try:
        model = fitted(kind).load(rewritten(fitted(kind), edit))
    except ValueError:
        return
    # Whatever loads serves. Only a matrix model can be whole with another shape, or without users.
    if isinstance(model, EventRecommender) and model.__sklearn_is_fitted__():
        lists = model.recommend(model.user_ids_[:4], filter_already_liked_items=False)
        assert len(lists) == 40 and np.isfinite(lists["score"]).all()
        assert pickle.loads(pickle.dumps(model)).weights_ == model.weights_
    # An edited parameter or id is refused by the call that meets it.
    with contextlib.suppress(NotFittedError):
        for call in calls(model):
            with contextlib.suppress(ValueError, IndexError):
                call()


@pytest.mark.parametrize(
    ("kind", "edit"),
    [
        (ISRank, lambda arrays, _: arrays["item_factors"].fill(1e20)),
        (ISRank, lambda arrays, _: arrays["neighbors.links.matrix.indices"].fill(20)),
        (ISRank, lambda arrays, _: arrays["neighbors.links.matrix.data"].fill(-1)),
        (ISRank, lambda _, h: h["params"]["random_state"]["state"]["state"].update(pos=10**9)),
        (EventRecommender, lambda arrays, _: arrays.update(user_ids=arrays["user_ids"][:, None])),
        (EventRecommender, lambda arrays, _: arrays["user_ids"].fill(1)),
        (EventRecommender, lambda arrays, _: arrays["events.n_times"].fill(2)),
        (EventRecommender, lambda arrays, _: arrays["events.indices"].fill(99)),
        ("terms", lambda arrays, _: arrays["order.successors.matrix.indices"].fill(99)),
        (
            "terms",
            lambda _, h: h["model"]["weights"]["only_new"].update(successors=-1),
        ),
        ("terms", lambda _, h: h["model"]["weights"].pop("only_repeats")),
        ("features", lambda arrays, _: arrays["look_alikes.links.matrix.indices"].fill(99)),
        ("features", lambda arrays, _: arrays["look_alikes.matrix.indices"].fill(10**6)),
        ("features", lambda arrays, _: arrays["profiles.users"].fill(99)),
    ],
)
def test_a_file_that_would_crash_is_refused(kind, edit):
    with pytest.raises(ValueError, match="damaged"):
        fitted(kind).load(rewritten(fitted(kind), edit))


def test_factors_that_no_fit_gives_cannot_be_trained_on():
    model = ISRank.load(rewritten(fitted(ISRank), lambda a, _: a["item_factors"].fill(1e12)))
    with pytest.raises(ValueError, match="Fit a new model"):
        model.partial_fit(X)


@pytest.mark.parametrize("kind", [ISRank, BayesianPersonalizedRanking, "features"])
def test_every_call_works_on_a_file_that_was_rewritten_unchanged(kind):
    model = fitted(kind).load(rewritten(fitted(kind), lambda arrays, header: None))
    assert all(call() is not None for call in calls(model))
