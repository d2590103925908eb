"""What an index gains and loses: the built-in one, and one that is given the exported vectors."""

from collections.abc import Iterator
from functools import partial

import faiss
import numpy as np
import pandas as pd
from datasets import as_log
from harness import Bench, race, timed
from peers import THREADS
from protocols import Run

from sk_isrank import EventRecommender, ISRank
from sk_isrank.metrics import list_metrics

_PAIR, _MOST_USERS, _FETCHED = ["user", "item"], 20_000, 100


def _some(users: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(users)[:_MOST_USERS]


def against_exact(name: str, model: EventRecommender) -> dict:
    """Return the speed-up of approximate lists, and the share of the exact ones that they find."""
    users = _some(model.user_ids_)
    _, building = timed(model.recommend, users[:100], approximate=True)
    calls = [partial(model.recommend, approximate=flag) for flag in (True, False)]
    (found, quick), (exact, slow) = (timed(call, users) for call in calls)
    singly = race(*(lambda call=call: list(map(call, users[:100])) for call in calls), 5)
    return {
        "set": name,
        "items": f"{len(model.item_ids_):,}",
        "seconds to build": f"{building:.1f}",
        "faster for a batch": f"{slow / quick:.1f}",
        "for one user": f"{singly[1] / singly[0]:.1f}",
        "found": f"{len(found.merge(exact, on=_PAIR)) / len(exact):.3f}",
    }


def _models(bench: Bench) -> Iterator[tuple[str, EventRecommender, pd.DataFrame]]:
    run = Run(bench, 0)
    for name in bench.some(("gowalla", "yelp2018")):
        train, test = map(as_log, bench.load(name))
        yield name, run.fit(train), test
    for name in () if bench.is_smoke else ("diginetica", "tmall"):
        log = run.read(name)
        is_last = log.groupby("user").cumcount(ascending=False) == 0
        is_held = is_last & (log["user"] % 4 == 0) & (log["time"] > 0)
        yield name, run.fit(log[~is_held], time="time"), log[is_held]


def _ndcgs(model: EventRecommender, test: pd.DataFrame) -> dict:
    """Return the NDCG@10 of each way to serve, over that of the exact lists."""
    (items, rows), (users, queries) = model.vectors(), model.vectors(_some(test["user"].unique()))
    (index := faiss.IndexFlatIP(rows.shape[1])).add(rows)
    fetched = items[index.search(queries, _FETCHED)[1]]
    pairs = pd.DataFrame({"user": users.repeat(_FETCHED), "item": fetched.ravel()})
    again, test = model.recommend(users, _FETCHED, items=pairs), test[test["user"].isin(users)]
    lists = {
        "NDCG": model.recommend(users, approximate=True),
        "NDCG of vectors()": pairs.merge(again[_PAIR]).groupby("user").head(10),
        "re-ranked": again[again["rank"] <= 10],
    }
    exact = list_metrics(model.recommend(users), test)["ndcg"]
    return {name: f"{list_metrics(each, test)['ndcg'] / exact:.3f}" for name, each in lists.items()}


def approximate(bench: Bench) -> None:
    """The real sets with the most items."""
    rows = [
        against_exact(name, model) | _ndcgs(model, test) for name, model, test in _models(bench)
    ]
    bench.write("approximate", rows)


def topics(bench: Bench) -> None:
    """Catalogues of 400,000 items in 2,000 overlapping topics, which are hard to index."""
    rng, (n_users, n_topics) = (
        np.random.default_rng(0),
        (300, 2) if bench.is_smoke else (200_000, 2000),
    )
    users, rows = np.arange(n_users).repeat(20), []
    for n_liked in bench.some((1, 3)):
        liked = rng.integers(n_topics, size=(n_users, n_liked))
        firsts = 200 * liked[users, rng.integers(n_liked, size=len(users))]
        items = (firsts + (600 * rng.random(len(users)) ** 2).astype(int)) % (200 * n_topics)
        ranker = ISRank(iterations=6, num_threads=THREADS, random_state=0)
        model = EventRecommender(ranker).fit(pd.DataFrame({"user": users, "item": items}))
        rows.append(against_exact(f"{n_liked} topic(s) for each user", model))
    bench.write("topics", rows)
