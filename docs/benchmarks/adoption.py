"""The two ways in: in place of implicit's BPR, and inside scikit-learn's searches."""

import datasets
import numpy as np
from harness import Bench, fit_ours, ndcg, timed
from implicit.bpr import BayesianPersonalizedRanking as TheirBPR
from peers import THREADS
from sklearn.model_selection import GridSearchCV

from sk_isrank import ISRank
from sk_isrank.bpr import BayesianPersonalizedRanking as OurBPR

ALL_SETS = (*datasets.NAMES, "gowalla-pris")
# With a low rate and few iterations implicit barely trains, so a ratio there would say nothing.
OTHER_ARGUMENTS = (
    {"factors": 16, "learning_rate": 0.05, "regularization": 0.0, "iterations": 30},
    {"factors": 128, "learning_rate": 0.1, "regularization": 0.005, "iterations": 15},
    {"factors": 32, "learning_rate": 0.02, "regularization": 0.002, "iterations": 200},
)


def _fit(factory, train, **arguments):
    model = factory(use_gpu=False, num_threads=THREADS, random_state=0, **arguments)
    model.fit(train, show_progress=False)
    return model


def drop_in(bench: Bench) -> None:
    """NDCG@20 and the fit's time, with implicit's default arguments on both sides."""
    rows = []
    for name in bench.some(ALL_SETS):
        train, test = bench.load(name)
        (ours, our_time), (theirs, their_time) = (timed(_fit, f, train) for f in (OurBPR, TheirBPR))
        our_score, their_score = ndcg(ours, train, test), ndcg(theirs, train, test)
        rows.append(
            {
                "set": name,
                "ours": f"{our_score:.4f}",
                "implicit": f"{their_score:.4f}",
                "NDCG ratio": f"{our_score / their_score:.2f}",
                "time ratio": f"{our_time / their_time:.2f}",
            }
        )
    bench.write("drop_in", rows)


def arguments(bench: Bench) -> None:
    """The ratio of our NDCG@20 to implicit's, with other arguments on both sides."""
    rows = []
    for name in bench.some(ALL_SETS):
        train, test = bench.load(name)
        rows.append({"set": name})
        for given in bench.some(OTHER_ARGUMENTS):
            ours, theirs = (ndcg(_fit(f, train, **given), train, test) for f in (OurBPR, TheirBPR))
            rows[-1][", ".join(map(str, given.values()))] = f"{ours / theirs:.2f}"
    bench.write("arguments", rows)


def new_users(bench: Bench) -> None:
    """NDCG@20 of a tenth of the users, when the fit includes them and when it does not."""
    rows = []
    for name in bench.some(datasets.NAMES):
        train, test = bench.load(name)
        is_new = np.arange(train.shape[0]) % 10 == 0
        included, left_out = (
            fit_ours(matrix, k=20).score(train[is_new], test[is_new])
            for matrix in (train, train[~is_new])
        )
        cells = {"included": f"{included:.4f}", "left out": f"{left_out:.4f}"}
        rows.append({"set": name, **cells, "ratio": f"{left_out / included:.3f}"})
    bench.write("new_users", rows)


def search(bench: Bench) -> None:
    """The test NDCG@20 of the model that ``GridSearchCV`` picks, against the grid's best."""
    grid = {
        "sampler": bench.some(["uniform", "cluster_popularity"]),
        "factors": [16, 64],
        "regularization": bench.some([0.03, 0.06, 0.1]),
    }
    rows = []
    for name in bench.some(("ml-latest-small", "lastfm-2k", "online-retail", "citeulike-a")):
        train, test = bench.load(name)
        found = GridSearchCV(ISRank(k=20, random_state=0), grid, cv=3, refit=False).fit(train)
        scores = [ndcg(fit_ours(train, **p), train, test) for p in found.cv_results_["params"]]
        picked = scores[found.best_index_]
        cells = {"picked": f"{picked:.4f}", "best": f"{max(scores):.4f}"}
        rows.append({"set": name, **cells, "ratio": f"{picked / max(scores):.3f}"})
    bench.write("search", rows)
