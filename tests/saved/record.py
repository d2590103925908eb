"""Write a small model of every kind, as a file and as a pickle, with the answers that it gives.

Run it once for each new format, on the commit that writes that format:

    python -m tests.saved.record tests/saved/format-N

It uses only public names, so it also runs on a checkout of an older release.
"""

import inspect
import sys
from importlib import import_module
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import Binarizer

from sk_isrank import EventRecommender, ISRank
from sk_isrank.bpr import BayesianPersonalizedRanking
from sk_isrank.metrics import make_ranking_scorer
from sk_isrank.model_selection import TimeSplit
from sk_isrank.samplers import PopularitySampler


class OwnSampler(PopularitySampler):
    """A pickle keeps a user's own class, and a file keeps only its last proposal."""


def _events():
    """Each user walks round a ring of items, and returns to two staples."""
    rng, rows = np.random.RandomState(0), []
    for user in range(90):
        place, staples = rng.randint(40), 40 + rng.choice(8, 2, replace=False)
        for day in np.sort(rng.choice(30, rng.randint(4, 9), replace=False)):
            place += 1 + (rng.rand() < 0.2)
            basket = [place % 40, *staples[rng.rand(2) < 0.2 + user / 150]]
            rows += [(user, f"item {item}", day + user / 100, rng.randint(1, 5)) for item in basket]
    events = pd.DataFrame(rows, columns=["user", "item", "time", "quantity"])
    seconds = (events["time"] * 86_400).round()
    return events.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"))


EVENTS = _events()
KINDS = np.resize(["buy", "view", "buy", "buy", "view", "buy", "dislike"], len(EVENTS))
EARLIER, LATER = (part for _, part in EVENTS.groupby(EVENTS["time"] >= "2024-01-28"))
# The last four items and the last five users have no events.
CATALOGUE = pd.DataFrame({"item": [f"item {item}" for item in range(52)]})
CATALOGUE = CATALOGUE.assign(
    shelf=[f"shelf {item % 48 // 4}" for item in range(52)], price=np.arange(52) % 48 + 0.5
)
PROFILES = pd.DataFrame({"user": range(95)})
PROFILES["town"] = [
    f"town {int(item[5:]) // 10}" for item in EVENTS.groupby("user").item.first()
] + [f"town {town % 4}" for town in range(5)]
X = csr_array(
    (np.ones(len(EVENTS)), (EVENTS["user"], EVENTS["item"].str[5:].astype(int))), (90, 52)
)
FEATURES = np.eye(12)[np.arange(52) % 48 // 4]
SWITCHES = {"time": "time", "sequential": True, "repeats": True}
TABLES = {"item_features": CATALOGUE, "user_features": PROFILES}


def _ranker(**params):
    return ISRank(**{"factors": 4, "iterations": 20, "n_neighbors": 5, "random_state": 0, **params})


def _fit(events=EVENTS, estimator=None, tables=None, **params):
    params = {"sequential": False, "repeats": False} | params
    return EventRecommender(estimator or _ranker(), **params).fit(events, **tables or {})


def _drop_in():
    model = BayesianPersonalizedRanking(4, iterations=20, random_state=0)
    model.fit(X, show_progress=False)
    return model


def _updated():
    model = _fit(EARLIER, tables=TABLES, **SWITCHES).partial_fit(LATER)
    model.partial_fit(LATER[:2].assign(user=[3, 91], item="item 50"))
    return model.partial_fit(item_features=CATALOGUE[:1].assign(item="item 60"))


def _search():
    model, scorer = EventRecommender(_ranker(), **SWITCHES), make_ranking_scorer("recall")
    search = GridSearchCV(model, {"estimator__factors": [3, 4]}, cv=TimeSplit(1), scoring=scorer)
    return search.fit(EVENTS)


MODELS = {
    "drop-in": _drop_in,
    "matrix": lambda: _ranker(n_neighbors=0, dtype=np.float64).fit(X),
    "matrix-links": lambda: _ranker().fit(X).partial_fit(X, changed_users=[0]),
    "matrix-features": lambda: _ranker(neighbor_weight=0.7).fit(X, item_features=FEATURES),
    "matrix-pipeline": lambda: make_pipeline(Binarizer(), _ranker()).fit(X),
    "matrix-search": lambda: GridSearchCV(_ranker(), {"factors": [3, 4]}, cv=2).fit(X),
    "plain": lambda: _fit(estimator=_ranker(n_neighbors=0), value="quantity"),
    "links": lambda: _fit(time="time", half_life="5 days", trend_strength=0.4),
    "defaults": lambda: EventRecommender(_ranker(n_neighbors=None), time="time").fit(EVENTS),
    "order": lambda: _fit(time="time", sequential=True),
    "repeats": lambda: _fit(time="time", repeats=True),
    # With so few users, every weight has its default, and few of those are 0.
    "few-users": lambda: _fit(EVENTS.query("user < 12"), tables=TABLES, **SWITCHES),
    "item-features": lambda: _fit(tables={"item_features": CATALOGUE}),
    "user-features": lambda: _fit(tables={"user_features": PROFILES}),
    "everything": lambda: _fit(tables=TABLES, **SWITCHES),
    "forgotten": lambda: _fit(tables=TABLES, **SWITCHES).forget([5, 92], ["item 7", "item 49"]),
    "updated": _updated,
    "pipeline": lambda: _fit(
        estimator=make_pipeline(Binarizer(threshold=1), _ranker()),
        tables=TABLES,
        value="quantity",
        **SWITCHES,
    ),
    "search": _search,
    "kinds": lambda: _fit(
        EVENTS.assign(event=KINDS), time="time", kind="event", target="buy", negative="dislike"
    ),
    "untimed-kinds": lambda: _fit(EVENTS.assign(event=KINDS), kind="event", target="buy"),
    "own-sampler": lambda: _fit(estimator=_ranker(sampler=OwnSampler()), time="time"),
}


def _matrix_answers(model):
    users = np.arange(0, 90, 9)
    found = {
        "lists": model.recommend(users, X[users], 5),
        "folded in": model.recommend(users, X[users], 5, recalculate_user=True),
        "similar": model.similar_items([0, 41], 3),
        "pairs": [model.score_pairs(users, users % 4 + 46, X[users])],
    }
    if isinstance(model, ISRank):
        found["reasons"] = model.explain(users, X[users], users % 52)
        found["weight"] = [model.neighbor_weight_]
    return {f"{name} {n}": part for name, parts in found.items() for n, part in enumerate(parts)}


def _nearest_factors(model, items):
    """Return the table that ``similar_items`` gave while it used the factors alone."""
    places = np.flatnonzero(np.isin(model.item_ids_, items))
    ids, scores = innermost(model.estimator_).similar_items(places, 3)
    rows, ranks = np.nonzero(ids >= 0)
    given, found = model.item_ids_[places[rows]], model.item_ids_[ids[rows, ranks]]
    return {"item": given, "similar_item": found, "rank": ranks + 1, "score": scores[rows, ranks]}


def _table_answers(model):
    users = [0, 3, 5, 11, 89, 91, 94, 999]
    pairs = pd.merge(pd.Series(users, name="user"), CATALOGUE["item"][2::7], "cross")
    kinds = {"default": {}, "new": {"filter_already_liked_items": True}}
    kinds["all"] = {"filter_already_liked_items": False}
    kinds |= {"again": {"only_repeats": True}} if model.repeats is True else {}
    tables = {"similar": _nearest_factors(model, ["item 1", "item 50"])}
    for kind, options in kinds.items():
        visitor = ["item 41", "item 3", "item 41", "item 4"]
        tables[f"{kind} lists"] = lists = model.recommend(users, 5, **options)
        tables[f"{kind} visitor"] = model.recommend_for_history(visitor, 5, **options)
        tables[f"{kind} reasons"] = model.explain(lists[::3], 2, **options).fillna("")
        tables[f"{kind} pairs"] = {"score": model.predict(pairs, **options)}
    found = {f"{name} {key}": list(table[key]) for name, table in tables.items() for key in table}
    found |= {f"weight of {name}": weight for name, weight in model.weights_.items()}
    settings = model.half_life_, model.last_time_
    found |= {"settings": list(map(str, settings)), "item factors": model.item_factors_}
    found |= _page_answers(model)
    return found | {f"inner {n}": a for n, a in _inner_answers(model.estimator_, model).items()}


def _page_answers(model):
    """Return the item pages, carts and vectors, which came with format 3."""
    items, users = ["item 1", "item 41", "item 3"], [0, 11, 999]
    carts = {0: ["item 41", "item 9"], 999: {"item 3", "item 4"}}
    caps = {"item_groups": CATALOGUE.set_index("item")["shelf"], "max_per_group": 2}
    tables = {
        "like": model.similar_items(items, 4),
        "others like": model.similar_items(items, 4, include_self=False, **caps),
        "together": model.complementary_items([*items, "item 0x"], 4, filter_items=["item 2"]),
        "buyers": model.recommend_users(items, 4),
        "like users": model.similar_users(users[:2], 3),
        "carts": model.recommend(users, 5, recent=carts),
        "filtered": model.recommend(users, 5, filter_items=items, **caps),
        "visitors": model.recommend_for_history(EVENTS.query("user < 3"), 5),
        "summary": model.summary(),
    }
    for name in ("like", "together"):
        tables[f"{name} reasons"] = model.explain(tables[name])
    tables["carts reasons"] = model.explain(tables["carts"], 2, recent=carts).fillna("")
    found = {f"{name} {key}": list(table[key]) for name, table in tables.items() for key in table}
    return found | {"vectors": model.vectors()[1][::9], "user vectors": model.vectors(users)[1]}


def _inner_answers(estimator, model):
    core = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    history = csr_array(np.arange(len(model.item_ids_))[None] % 9 == 0)
    ids, scores = core.recommend(0, history, 5, recalculate_user=True)
    return {"ids": ids, "scores": scores, "weight": core.neighbor_weight_}


def innermost(model):
    """Return the recommender in a search or a pipeline."""
    model = getattr(model, "best_estimator_", model)
    return model[-1] if isinstance(model, Pipeline) else model


def answers(model):
    """Return what a model's public methods and attributes give, as named arrays."""
    model = innermost(model)
    found = (_table_answers if isinstance(model, EventRecommender) else _matrix_answers)(model)
    return {name: np.asarray(values) for name, values in found.items()}


def signatures():
    """Yield each public name, with its arguments unless it is a property."""

    def line(name, function):
        given = inspect.signature(function).parameters.values()
        bare = inspect.Signature([each.replace(annotation=each.empty) for each in given])
        return name + str(bare).replace("<class 'numpy.float32'>", "float32")

    for suffix in ("", ".bpr", ".metrics", ".model_selection", ".plotting", ".samplers"):
        module = import_module(f"sk_isrank{suffix}")
        for name in module.__all__:
            public, path = getattr(module, name), f"{module.__name__}:{name}"
            yield line(path, public)
            for key, member in inspect.getmembers(public) if inspect.isclass(public) else ():
                if key[0].isalpha() and isinstance(member, property):
                    yield f"{path}.{key}"
                elif key[0].isalpha() and callable(member) and "sklearn" not in member.__module__:
                    yield line(f"{path}.{key}", member)


def main(folder):
    folder.mkdir()  # It fails if the folder exists, because a released file is never rewritten.
    for name, make in MODELS.items():
        model = make()
        joblib.dump((model, answers(model)), folder / f"{name}.joblib", compress=("xz", 9))
        if hasattr(model, "save") and "pipeline" not in name:
            model.save(folder / name)
    (folder.parent / "signatures.txt").write_text("\n".join(sorted(signatures())) + "\n")


if __name__ == "__main__":
    from tests.saved import record  # A pickle must not name a class in __main__.

    record.main(Path(sys.argv[1]))
