"""The estimators of matrices: in place of implicit's BPR, in a search, and for visitors."""

import datasets
import numpy as np
from harness import Bench, fit_ours, ndcg, timed
from implicit.bpr import BayesianPersonalizedRanking as TheirBPR
from peers import THREADS
from scipy.sparse import csr_matrix
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize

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


def _falls(model, histories: csr_matrix) -> list[float]:
    """Return the mean fall of each first item's score, for three ways to remove a history item."""
    users, rows = np.arange(histories.shape[0]), np.split(histories.indices, histories.indptr[1:-1])
    ids, scores = (part[:, 0] for part in model.recommend(users, histories, 1, True, None, True))
    units, rng = normalize(model.item_factors_), np.random.default_rng(0)
    removals = (
        model.explain(users, histories, ids, N=1, recalculate_user=True)[0][:, 0],
        [row[np.argmax(units[row] @ units[item])] for row, item in zip(rows, ids, strict=True)],
        [rng.choice(row) for row in rows],
    )
    falls = []
    for removed in removals:
        rest = histories - csr_matrix((np.ones(len(users), "f"), (users, removed)), histories.shape)
        after = [model.recommend(0, rest[u], 1, False, None, True, [ids[u]])[1][0] for u in users]
        falls.append(np.mean(scores - after))
    return falls


def explanations(bench: Bench) -> None:
    """Remove one item from each of 1,000 histories, and fold the rest in again."""
    rows = []
    for name in bench.some(datasets.NAMES):
        train = bench.load(name)[0]
        eligible = np.flatnonzero(train.getnnz(axis=1) > 1)
        histories = train[np.random.default_rng(0).permutation(eligible)[:1000]]
        for n_neighbors in (0, 100):
            falls = _falls(fit_ours(train, iterations=20, n_neighbors=n_neighbors), histories)
            labels = ("named first", "nearest by cosine", "at random")
            cells = {label: f"{fall:.3f}" for label, fall in zip(labels, falls, strict=True)}
            rows.append({"set": name, "n_neighbors": n_neighbors, **cells})
    bench.write("explanations", rows)
