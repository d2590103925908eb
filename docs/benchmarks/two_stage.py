"""A two-stage ranker: simple scores nominate items, and LightGBM orders them.

Several of those scores are also the one-line baselines. The trees learn on the windows before a
test, and their objective, size and number are chosen on the latest of those.
"""

from collections.abc import Iterator
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import all_pairs_knn
from peers import THREADS
from scipy import sparse
from scipy.sparse import csr_matrix
from windows import Window, are_targets

# These are in spans.
_POPULAR_HALF_LIVES, _OWN_HALF_LIVES = (0.1, 0.5, 2, 16), (0.2, 2, 30)
BASELINES = (
    *(f"popular {half_life}" for half_life in _POPULAR_HALF_LIVES),
    *(f"own {half_life}" for half_life in _OWN_HALF_LIVES),
    *("next of last", "next of latest", "like last", "like latest", "like all"),
)
_NOMINATORS = (*BASELINES, "with latest", "als")
_NOMINEES, _USERS_PER_CHUNK = 25, 400
_TREES = [
    {"objective": objective, "num_leaves": leaves, "min_data_in_leaf": least}
    for objective in ("lambdarank", "rank_xendcg", "binary")
    for leaves, least in ((8, 200), (40, 60))
]
_SHARED = {"learning_rate": 0.06, "feature_fraction": 0.4, "lambda_l2": 20, "max_bin": 63}
_SHARED |= {"metric": "ndcg", "eval_at": 10, "num_threads": THREADS, "verbose": -1}


def _over_row_sums(counts: csr_matrix) -> csr_matrix:
    return (sparse.diags(1 / (counts.sum(axis=1).A1 + 4)) @ counts).astype(np.float32)


class Knowledge:
    """What is learned of the items before a cut."""

    def __init__(self, test: Window) -> None:
        past = test.past
        users, user_ids = pd.factorize(past["user"])
        items, self.ids = pd.factorize(past["item"])
        ages = ((test.cut - past["time"]) / test.span).to_numpy()
        is_target = are_targets(past).to_numpy()
        n_items = len(self.ids)

        self.columns = {
            f"popular {half_life}": np.bincount(items, is_target * 0.5 ** (ages / half_life))
            for half_life in _POPULAR_HALF_LIVES
        }
        fading = 0.1 + 0.5 ** (ages / 10)
        pairs = csr_matrix((fading, (users, items)), (len(user_ids), n_items))
        audiences, n_events = pairs.getnnz(axis=0), np.bincount(items)
        by_item = pd.Series(ages).groupby(items)
        self.columns |= {
            "audience": audiences,
            "events of a user": (n_events + 3) / (audiences + 3),
            "conversion": (np.bincount(items, is_target) + 5 * is_target.mean()) / (n_events + 5),
            "item's age": by_item.max().to_numpy(),
            "item's silence": by_item.min().to_numpy(),
            "growth": (self.columns["popular 0.5"] + 1) / (self.columns["popular 16"] + 1),
        }

        pairs.data = np.log1p(pairs.data)
        damped = sparse.diags(pairs.getnnz(axis=1) ** -0.25) @ pairs
        units = damped @ sparse.diags((damped.power(2).sum(axis=0).A1 + 0.5) ** -0.5)
        self.cosines = (
            all_pairs_knn(units.tocsr(), 100, num_threads=THREADS, show_progress=False)
            .tocsr()
            .astype("f4")
        )
        self.cosines.setdiag(0)

        keys = past.groupby([users, "time"]).ngroup().to_numpy()
        baskets = csr_matrix((np.ones(len(keys)), (keys, items))).sign()
        baskets = sparse.diags(baskets.getnnz(axis=1) ** -0.5) @ baskets
        owners, weights = (pd.Series(each).groupby(keys).first().values for each in (users, fading))
        steps = [n for n in (1, 2, 3) if n < len(owners)]
        ahead = [(owners[n:] == owners[:-n]) * weights[n:] / n**2 for n in steps]
        self.transitions = _over_row_sums(baskets.T @ sparse.diags(ahead, steps) @ baskets)
        self.companions = _over_row_sums(baskets.T @ sparse.diags(weights) @ baskets)

        options = {"regularization": 20, "alpha": 20, "iterations": 8, "random_state": 0}
        self.als = AlternatingLeastSquares(64, num_threads=THREADS, **options)
        self.als.fit(pairs.astype(np.float32), show_progress=False)


def _signals(known: Knowledge, test: Window, moments: pd.Series) -> dict[str, np.ndarray]:
    """Return arrays that broadcast to some users, at their moments, times the items."""
    events = pd.concat([test.past, test.recent])
    events = events.assign(row=moments.index.get_indexer(events["user"]))
    events = events.assign(column=known.ids.get_indexer(events["item"]))
    events = events[(events["row"] >= 0) & (events["column"] >= 0)]
    rows, shape = events["row"].to_numpy(), (len(moments), len(known.ids))
    events["age"] = (moments.to_numpy()[rows] - events["time"]) / test.span
    events["steps"] = events.groupby("row")["time"].rank("dense", ascending=False)

    def table(values: pd.Series, how: str = "sum") -> csr_matrix:
        cells = values.groupby([events["row"], events["column"]]).agg(how)
        places = [cells.index.get_level_values(level) for level in (0, 1)]
        return csr_matrix((cells.to_numpy(np.float32), places), shape)

    freshness, nearness = 1 / (events["age"] + 1e-6), 1 / events["steps"]
    own = {
        f"own {half_life}": table(0.5 ** (events["age"] / half_life))
        for half_life in _OWN_HALF_LIVES
    }
    own |= {"count": table(events["steps"], "size"), "liked": table(are_targets(events))}
    own |= {"freshness": table(freshness, "max"), "nearness": table(nearness, "max")}
    own["tenure"] = table(events["age"], "max")
    for kind in sorted(test.past["kind"].unique()) if "kind" in events else ():
        is_kind = events["kind"] == kind
        own |= {f"{kind}s": table(is_kind), f"fresh {kind}": table(is_kind * freshness, "max")}
        own[f"near {kind}s"] = table(is_kind * nearness)

    last, latest = table(events["steps"] == 1, "max"), table(nearness**2)
    everything, vectors = own["count"].sign(), known.als.item_factors
    linked = {
        "next of last": last @ known.transitions,
        "next of latest": latest @ known.transitions,
        "with latest": latest @ known.companions,
        "like last": last @ known.cosines,
        "like latest": own["nearness"] @ known.cosines,
        "like all": everything @ known.cosines,
        "like recent": own["own 2"] @ known.cosines,
    }
    found = {name: matrix.toarray() for name, matrix in (own | linked).items()}
    histories = own["own 30"].log1p()
    found["als"] = known.als.recalculate_user(np.arange(shape[0]), histories) @ vectors.T
    found["als of latest"] = latest @ vectors @ vectors.T
    for name in (*linked, "als", "als of latest", "own 2"):
        found[f"{name}, over the best"] = found[name] / (found[name].max(axis=1)[:, None] + 1e-9)

    by_user = events.groupby("row").agg(
        pause=("age", "min"), seniority=("age", "max"), baskets=("steps", "max")
    )
    by_user = by_user.reindex(range(shape[0])).assign(length=everything.getnnz(axis=1))
    by_user["loyalty"] = own["count"].sum(axis=1).A1 / (by_user["length"] + 1)
    by_user["fame"] = everything @ np.log(known.columns["audience"]) / (by_user["length"] + 1)
    return found | known.columns | {name: by_user[[name]].to_numpy() for name in by_user}


class Nominees(NamedTuple):
    """Pairs in the order of their users."""

    pairs: pd.DataFrame
    features: pd.DataFrame
    labels: np.ndarray


def _nominate(known: Knowledge, test: Window) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    for start in range(0, len(test.moments), _USERS_PER_CHUNK):
        moments = test.moments[start : start + _USERS_PER_CHUNK]
        signals = _signals(known, test, moments)
        is_allowed = (signals["liked"] == 0) | (not test.only_new)
        is_named = np.zeros_like(is_allowed)
        for name in _NOMINATORS:
            # Popularity breaks the ties, of which a partition is slow to sort many.
            scores = (signals[name] + 1e-9 * signals["popular 2"]) * is_allowed
            np.put_along_axis(is_named, scores.argpartition(-_NOMINEES)[:, -_NOMINEES:], True, 1)
        places = np.nonzero(is_named & is_allowed)
        pairs = pd.DataFrame({"user": moments.index[places[0]], "item": known.ids[places[1]]})
        columns = {n: np.broadcast_to(each, is_named.shape)[places] for n, each in signals.items()}
        yield pairs, pd.DataFrame(columns, dtype=np.float32)


def nominees_of(known: Knowledge, test: Window) -> Nominees:
    chunks = zip(*_nominate(known, test), strict=True)
    pairs, features = (pd.concat(tables, ignore_index=True) for tables in chunks)
    labels = pd.MultiIndex.from_frame(pairs).isin(pd.MultiIndex.from_frame(test.wanted))
    return Nominees(pairs, features, labels)


def lists_by(nominees: Nominees, scores: np.ndarray) -> pd.DataFrame:
    ranks = pd.Series(scores).groupby(nominees.pairs["user"]).rank("first", ascending=False)
    return nominees.pairs.assign(rank=ranks.astype(int))[ranks <= 10]


def baseline_lists(nominees: Nominees) -> dict[str, pd.DataFrame]:
    """Popular items fill a list that a baseline leaves short."""
    ties = 1e-9 * nominees.features["popular 2"].to_numpy(float)
    return {name: lists_by(nominees, nominees.features[name] + ties) for name in BASELINES}


def _dataset(windows: list[Nominees], reference: lightgbm.Dataset | None = None):
    """A user none of whose nominees was taken teaches nothing of their order."""
    features, labels, sizes = [], [], []
    for each in windows:
        users = pd.factorize(each.pairs["user"])[0]
        has_hit = np.bincount(users, each.labels) > 0
        features.append(each.features[has_hit[users]].to_numpy())
        labels.append(each.labels[has_hit[users]])
        sizes.append(np.bincount(users)[has_hit])
    features, labels, sizes = map(np.concatenate, (features, labels, sizes))
    params = {"max_bin": _SHARED["max_bin"], "feature_pre_filter": False, "verbose": -1}
    return lightgbm.Dataset(features, labels, reference, group=sizes, params=params)


def tune_trees(earlier: list[Nominees], latest: list[Nominees], most_trees: int) -> list[dict]:
    """Return the two settings that do best on the latest window, with their numbers of trees."""
    train = _dataset(earlier)
    valid, results = _dataset(latest, train), []
    for settings in _TREES:
        stop = lightgbm.early_stopping(50, verbose=False)
        trees = lightgbm.train(_SHARED | settings, train, most_trees, [valid], callbacks=[stop])
        n_trees = max(trees.best_iteration * 5 // 4, most_trees // 5)
        results.append((trees.best_score["valid_0"]["ndcg@10"], settings | {"n_iter": n_trees}))
    return [settings for _, settings in sorted(results, key=lambda result: -result[0])[:2]]


def ranker_lists(earlier: list[Nominees], test: Nominees, best: list[dict]) -> pd.DataFrame:
    """Order a test's nominees by the mean standard score of a few rankers."""
    train, total = _dataset(earlier), 0
    for settings in best:
        trees = lightgbm.train(_SHARED | settings, train)
        scores = trees.predict(test.features.to_numpy(), raw_score=True, num_threads=THREADS)
        total += scores / (scores.std() or 1)
    return lists_by(test, total)
