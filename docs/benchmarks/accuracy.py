"""Accuracy: our defaults against tuned peers, our tuned best, and the paper's scheme."""

import json

import datasets
import numpy as np
import pandas as pd
from harness import Bench, fit_ours, ndcg
from linear import LARGEST_EASE
from peers import ITEM_TO_ITEM, fit_peer
from sklearn.model_selection import ParameterGrid

from sk_isrank.metrics import ranking_metrics
from sk_isrank.samplers import ClusterSampler

_LABELS = {
    "ease": "EASE",
    "rp3beta": "RP3beta",
    "als": "ALS",
    "bpr": "BPR",
    "warp": "WARP",
    "popularity": "popular",
}
TUNING_GRIDS = {
    64: {"iterations": [60], "temperature": [0.3, 0.4], "regularization": [0.06]},
    384: {"iterations": [30], "temperature": [0.3, 0.4], "regularization": [0.062]},
}
PAPER_SCHEME = {
    "factors": 32,
    "n_negatives": 5,
    "group_size": 1,
    "temperature": 1,
    "learning_rate": 0.3,
    "iterations": 40,
}
PAPER_PENALTIES = {
    "uniform": 0.015,
    "popularity": 0.015,
    "cluster_uniform": 0.025,
    "cluster_popularity": 0.025,
}


def _peer_scores(bench: Bench, name: str, peer: str) -> list[float]:
    """Return a tuned peer's test NDCG for each seed. It is kept, as the trials are."""
    params, path = bench.tuned(name, peer), bench.out / "trials" / "test-scores.json"
    kept = json.loads(path.read_text()) if path.exists() else {}
    if (key := f"{name} {peer} {sorted(params.items())}") not in kept:
        train, test = bench.load(name)
        # WARP takes many minutes, and the item-to-item models draw nothing.
        seeds = bench.seeds[:1] if peer in ("warp", *ITEM_TO_ITEM) else bench.seeds
        kept[key] = [ndcg(fit_peer(peer, train, seed, **params), train, test) for seed in seeds]
        path.write_text(json.dumps(kept, indent=1) + "\n")
    return kept[key]


def accuracy(bench: Bench) -> None:
    """NDCG@20 with nothing tuned, and that of each peer with its best settings."""
    rows = []
    for name in bench.some((*datasets.NAMES, datasets.UNTOUCHED)):
        train, test = bench.load(name)
        ours = {
            label: [ndcg(fit_ours(train, s, n_neighbors=count), train, test) for s in bench.seeds]
            for label, count in (("with neighbours", 100), ("PRIS alone", 0))
        }
        peers = {
            _LABELS[peer]: np.mean(_peer_scores(bench, name, peer))
            if peer != "ease" or min(train.shape) <= LARGEST_EASE
            else np.nan
            for peer in _LABELS
            if peer in bench.peers
        }
        means = pd.Series({label: np.mean(scores) for label, scores in ours.items()} | peers)
        rows.append({"set": name, **means.map("{:.3f}".format, na_action="ignore").fillna("")})
        rows[-1]["to best peer"] = f"{means.iloc[0] / means.iloc[2:].max():.2f}"
        print(rows[-1], flush=True)
    bench.write("accuracy", rows)


def densities(bench: Bench) -> None:
    """PRIS alone against ALS, on denser and sparser parts of the training data."""
    variants = [
        ("yelp2018", datasets.sparser, 0.12),
        ("online-retail", datasets.sparser, 0.15),
        ("ml-latest-small", datasets.denser, 1200),
        ("gowalla", datasets.denser, 800),
        ("online-retail", datasets.denser, 500),
    ]
    rows = []
    for name, make, size in bench.some(variants):
        label = f"{name}-{make.__name__}"
        train, test = datasets.validation_split(make(bench.load(name)[0], size))
        params, model = bench.tuned(label, "als", train=train), fit_ours(train)
        rows.append(
            {
                "set": label,
                "per item": f"{train.nnz / train.shape[1]:.0f}",
                "automatic penalty": f"{model.regularization_:.3f}",
                "ISRank()": f"{ndcg(model, train, test):.4f}",
                "als": f"{ndcg(fit_peer('als', train, **params), train, test):.4f}",
            }
        )
    bench.write("densities", rows)


def tuned(bench: Bench) -> None:
    """Recall@20 and NDCG@20 on the published splits, after two trials on a validation split.

    SimpleX has published 0.1872 / 0.1557 on gowalla and 0.0701 / 0.0575 on yelp2018. The best that
    we know of are ChebyCF's 0.1941 / 0.1616 and, for LightGCN with BSL, 0.0744 / 0.0617.
    """

    def fit(train, **params):
        return fit_ours(train, sampler=ClusterSampler(128), n_negatives=96, **params)

    rows = []
    for name in bench.some(("gowalla", "yelp2018")):
        train, test = bench.load(name)
        for factors in bench.some(TUNING_GRIDS):
            grid = ParameterGrid({"factors": [factors], **TUNING_GRIDS[factors]})
            params = bench.tuned(name, f"isrank-{factors}", fit, grid)
            metrics = ranking_metrics(fit(train, **params), train, test, K=20)
            scores = {metric: f"{metrics[metric]:.4f}" for metric in ("recall", "ndcg")}
            settings = ", ".join(f"{key}={value}" for key, value in params.items())
            rows.append({"set": name, **scores, "settings": settings})
    bench.write("tuned", rows)


def paper(bench: Bench) -> None:
    """NDCG@50 of the paper's scheme, with and without the importance weights.

    On another random split, Shi et al. (arXiv 2302.03472, table 2) report 0.133 for PRIS with the
    uniform proposal, and 0.139 with popularity.
    """
    train, test = bench.load("gowalla-pris")
    rows = []
    for sampler in bench.some(PAPER_PENALTIES):
        params = {**PAPER_SCHEME, "sampler": sampler, "regularization": PAPER_PENALTIES[sampler]}
        rows.append({"sampler": sampler})
        for label, weighting in (("weighted", True), ("importance_weighting=False", False)):
            model = fit_ours(train, importance_weighting=weighting, **params)
            rows[-1][label] = f"{ndcg(model, train, test, k=50):.4f}"
    bench.write("paper", rows)
