"""Features: items without events, items with them, a shop's launches, profiles and costs."""

from dataclasses import dataclass
from functools import cached_property, partial

import content
import numpy as np
import pandas as pd
from harness import Bench, race, spread
from logs import load_catalogue, load_profiles
from peers import THREADS
from scipy.sparse import csr_matrix
from tuning import climb

from sk_isrank import EventRecommender, ISRank
from sk_isrank.metrics import list_metrics

_SETS = ("online-retail", "beauty", "bookcrossing", "citeulike-a")


def _fit(events: pd.DataFrame, seed: int = 0, n_neighbors: int = 0, time=None, **tables):
    ranker = ISRank(n_neighbors=n_neighbors, num_threads=THREADS, random_state=seed)
    return EventRecommender(ranker, time=time, sequential=False, repeats=False).fit(
        events, **tables
    )


@dataclass
class ColdSplit:
    """Every fifth item loses its events. The test users have both kinds."""

    log: pd.DataFrame
    catalogue: pd.DataFrame

    def __post_init__(self) -> None:
        self.cold = self.catalogue["item"][::5]
        pairs = self.log[["user", "item"]].drop_duplicates()
        is_cold = pairs["item"].isin(self.cold)
        self.train = pairs[~is_cold]
        self.test = pairs[is_cold & pairs["user"].isin(self.train["user"])]
        self.user_ids, self.users = (
            pd.Index(self.train["user"].unique()),
            self.test["user"].unique(),
        )

    def validation(self) -> "ColdSplit":
        """Return the same split of the training data."""
        return ColdSplit(self.train, self.catalogue.drop(self.cold.index).reset_index(drop=True))

    @cached_property
    def matrices(self) -> tuple[csr_matrix, csr_matrix]:
        """The peers' interactions and features."""
        rows = self.user_ids.get_indexer(self.train["user"])
        columns = pd.Index(self.catalogue["item"]).get_indexer(self.train["item"])
        shape = len(self.user_ids), len(self.catalogue)
        train = csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), shape)
        return train, content.encode(self.catalogue)

    def peer_ndcg(self, score) -> float:
        scores = score(self.user_ids.get_indexer(self.users), self.cold.index)
        best = np.argsort(-scores, axis=1, kind="stable")[:, :20]
        lists = {"user": self.users.repeat(20), "item": self.cold.to_numpy()[best].ravel()}
        return list_metrics(pd.DataFrame(lists), self.test, K=20)["ndcg"]

    def our_ndcg(self, model: EventRecommender) -> float:
        lists = model.recommend(self.users, 20, items=self.cold)
        return list_metrics(lists, self.test, K=20)["ndcg"]


def _tuned_lightfm(bench: Bench, name: str, split: ColdSplit) -> dict:
    def measure(params: dict) -> float:
        return validation.peer_ndcg(content.LightFMPeer(*validation.matrices, **params).scores)

    validation, ladders = split.validation(), {} if bench.is_smoke else content.LIGHTFM_LADDERS
    record = bench.out / "trials" / f"{name}-lightfm-cold.json"
    return climb(measure, [content.LIGHTFM_START], ladders, record)


def cold_items(bench: Bench) -> None:
    """NDCG@20 among the items that lost all their events."""
    rows = []
    for name in bench.some(_SETS):
        split = ColdSplit(*load_catalogue(bench, name))
        peers = {"cosine": split.peer_ndcg(partial(content.cosine_scores, *split.matrices))}
        if "warp" in bench.peers:
            tuned = _tuned_lightfm(bench, name, split)
            for peer, params in (("LightFM", tuned), ("untuned", content.LIGHTFM_START)):
                peers[peer] = split.peer_ndcg(content.LightFMPeer(*split.matrices, **params).scores)
        models = (_fit(split.train, seed, item_features=split.catalogue) for seed in bench.seeds)
        ours = [split.our_ndcg(model) for model in models]
        rows.append({"set": name, "ours": spread(ours)})
        rows[-1] |= {peer: f"{value:.4f}" for peer, value in peers.items()}
        rows[-1]["to best peer"] = f"{np.mean(ours) / max(peers.values()):.3f}"
        print(rows[-1], flush=True)
    bench.write("cold_items", rows)


def warm_items(bench: Bench) -> None:
    """NDCG@20 on a random fifth of the pairs, over that of the same model without features."""
    rows = []
    for name in bench.some(_SETS):
        log, catalogue = load_catalogue(bench, name)
        pairs = log[["user", "item"]].drop_duplicates()
        train = pairs.sample(frac=0.8, random_state=0)
        test = pairs.drop(train.index)
        test = test[test["user"].isin(train["user"]) & test["item"].isin(train["item"])]
        shuffled = catalogue.assign(item=catalogue["item"].sample(frac=1, random_state=0).array)
        rows.append({"set": name})
        for n_neighbors in bench.some((0, 100)):
            scores = {}
            for label, table in (("none", None), ("true", catalogue), ("shuffled", shuffled)):
                models = (_fit(train, s, n_neighbors, item_features=table) for s in bench.seeds)
                lists = (model.recommend(test["user"].unique(), 20) for model in models)
                scores[label] = np.mean([list_metrics(each, test, K=20)["ndcg"] for each in lists])
            for label in ("true", "shuffled"):
                column = label + ", with neighbours" * (n_neighbors > 0)
                rows[-1][column] = f"{scores[label] / scores['none']:.3f}"
        print(rows[-1], flush=True)
    bench.write("warm_items", rows)


def launches(bench: Bench) -> None:
    """NDCG@10 on the next month's new purchases, with the month's launches in the catalogue."""
    (log, catalogue), rows = load_catalogue(bench, "online-retail"), []
    for month in bench.some(range(4, 12)):
        cut = pd.Timestamp(2011, month, 1)
        so_far = log[log["time"] < cut + pd.DateOffset(months=1)]
        past, future = so_far[so_far["time"] < cut], so_far[so_far["time"] >= cut]
        future = future[future["user"].isin(past["user"])]
        on_sale, scores = catalogue[catalogue["item"].isin(so_far["item"])], []
        for table in (None, on_sale):
            models = (_fit(past, seed, 100, "time", item_features=table) for seed in bench.seeds)
            lists = [model.recommend(future["user"].unique()) for model in models]
            scores.append(np.mean([list_metrics(t, future, seen=past)["ndcg"] for t in lists]))
        is_launch = ~pd.concat(lists)["item"].isin(past["item"])
        rows.append(
            {
                "cut": f"{cut:%Y-%m-%d}",
                "without": f"{scores[0]:.4f}",
                "with, to without": f"{scores[1] / scores[0]:.3f}",
                "launches": len(on_sale) - past["item"].nunique(),
                "their share of the lists": f"{is_launch.mean():.1%}",
            }
        )
        print(rows[-1], flush=True)
    bench.write("launches", rows)


def profiles(bench: Bench) -> None:
    """NDCG@20 of Book-Crossing's users who lost all their events, a fifth at a time."""
    (log, users), scores = load_profiles(bench), []
    for fold in bench.some(range(5)):
        test = log[log["user"].isin(users["user"][fold::5])]
        models = (_fit(log.drop(test.index), user_features=table) for table in (None, users))
        lists = (model.recommend(test["user"].unique(), 20) for model in models)
        scores.append([list_metrics(table, test, K=20)["ndcg"] for table in lists])
    popular, ours = np.mean(scores, axis=0)
    row = {"popular": f"{popular:.4f}", "with profiles": f"{ours:.4f}"}
    bench.write("profiles", [row | {"ratio": f"{ours / popular:.3f}"}])


def feature_costs(bench: Bench) -> None:
    """A fit with features, against one without and against tuned LightFM's."""
    rows = []
    for name in bench.some(_SETS):
        split = ColdSplit(*load_catalogue(bench, name))
        (ours := partial(_fit, split.train, item_features=split.catalogue))()  # Compiles.
        seconds, plain = race(ours, partial(_fit, split.train), 2 * len(bench.seeds) - 1)
        rows.append({"set": name, "seconds": f"{seconds:.1f}", "to none": f"{seconds / plain:.2f}"})
        if "warp" in bench.peers:
            params = _tuned_lightfm(bench, name, split)
            seconds, peer = race(ours, partial(content.LightFMPeer, *split.matrices, **params), 1)
            rows[-1] |= {"to LightFM": f"{seconds / peer:.2f}", "its epochs": params["epochs"]}
    bench.write("feature_costs", rows)
