"""What neighbours gain and cost, also on later events, and whether explanations hold."""

import copy
from functools import partial

import datasets
import numpy as np
from events import fit_events, monthly_split, retail
from harness import Bench, fit_ours, ndcg, race, ratio_row, spread
from linear import LARGEST_EASE
from peers import ITEM_TO_ITEM, fit_peer
from scipy.sparse import csr_matrix
from sklearn.preprocessing import normalize

N_NEIGHBORS = 100


def links(bench: Bench) -> None:
    """NDCG@20 with neighbours and nothing tuned, and of the item-to-item peers at their best."""
    rows = []
    for name in bench.some((*datasets.NAMES[::-1], datasets.UNTOUCHED)):
        (train, test), scores, weights = bench.load(name), [], []
        for seed in bench.seeds:
            model = fit_ours(train, seed, n_neighbors=N_NEIGHBORS)
            scores.append(ndcg(model, train, test))
            weights.append(model.neighbor_weight_)
        peers = {
            peer: ndcg(fit_peer(peer, train, **bench.tuned(name, peer)), train, test)
            for peer in ITEM_TO_ITEM
            if peer != "ease" or min(train.shape) <= LARGEST_EASE
        }
        rows.append(
            {
                "set": name,
                f"n_neighbors={N_NEIGHBORS}": spread(scores),
                "weight": f"{np.mean(weights):.1f}",
                **{peer: f"{peers[peer]:.4f}" if peer in peers else "" for peer in ITEM_TO_ITEM},
                "to best peer": f"{np.mean(scores) / max(peers.values()):.3f}",
            }
        )
        print(rows[-1], flush=True)
    bench.write("links", rows)


def link_costs(bench: Bench) -> None:
    """Median seconds of alternating runs on Gowalla, with links and without."""
    train, models = bench.load("gowalla")[0], {}

    def fit(n_neighbors: int) -> None:
        models[n_neighbors] = fit_ours(train, n_neighbors=n_neighbors)

    everyone, rounds = np.arange(train.shape[0]), len(bench.seeds)
    some = [(user, train[user]) for user in range(0, train.shape[0], 100)]
    fit_ours(train[:100], n_neighbors=N_NEIGHBORS).recommend(*some[0])  # Compiles.
    calls = {
        "default fit": (fit, 2 * rounds - 1),
        "top 20 for all users": (lambda n: models[n].recommend(everyone, train, 20), 3 * rounds),
        f"top 20 for one user, {len(some)} times": (
            lambda n: [models[n].recommend(*request, 20) for request in some],
            5 * rounds,
        ),
    }
    rows = [
        ratio_row(name, race(partial(call, N_NEIGHBORS), partial(call, 0), count))
        for name, (call, count) in calls.items()
    ]
    bench.write("link_costs", rows)


def later_links(bench: Bench) -> None:
    """NDCG@10 on the shop's next month, with ``time=``."""
    log, rows = retail(bench), []
    for cut in bench.some(range(3, 12)):
        past, future = monthly_split(log, cut, cut + 1)
        linked, plain = (
            [fit_events(past, seed, n_neighbors=n) for seed in bench.seeds]
            for n in (N_NEIGHBORS, 0)
        )
        ours, theirs = (np.mean([m.score(future) for m in models]) for models in (linked, plain))
        rows.append(
            {
                "cut": f"2011-{cut:02}-01",
                "weight": f"{np.mean([m.estimator_.neighbor_weight_ for m in linked]):.2f}",
                "with links": f"{ours:.4f}",
                "without": f"{theirs:.4f}",
                "ratio": f"{ours / theirs:.3f}",
            }
        )
    bench.write("later_links", rows)


def link_updates(bench: Bench) -> None:
    """NDCG@20 after 30 updates that bring 30% of the pairs, over a refit's."""
    rows = []
    for name in bench.some(("citeulike-a", "lastfm-2k", "online-retail")):
        (train, test), rng = bench.load(name), np.random.default_rng(0)
        users = np.repeat(np.arange(train.shape[0]), np.diff(train.indptr))
        # Each user comes back on two of the days.
        visits = rng.integers(1, 31, (train.shape[0], 2))[users, rng.integers(0, 2, train.nnz)]
        days = visits * (rng.random(train.nnz) < 0.3)

        def until(day: int, who: np.ndarray | bool = True, train=train, days=days) -> csr_matrix:
            values = ((days <= day) & who).astype(np.float32)
            return csr_matrix((values, train.indices, train.indptr), train.shape)

        for n_neighbors in (0, N_NEIGHBORS):
            first = fit_ours(until(0), n_neighbors=n_neighbors)
            some, everyone = copy.copy(first), copy.copy(first)
            for day in range(1, 31):
                changed = np.unique(users[days == day])
                some.partial_fit(until(day, np.isin(users, changed)))
                everyone.partial_fit(until(day), changed_users=changed)
            refit = ndcg(fit_ours(train, n_neighbors=n_neighbors), train, test)
            models = {"no update": first, "only their rows": some, "changed_users": everyone}
            cells = {how: f"{ndcg(m, train, test) / refit:.3f}" for how, m in models.items()}
            rows.append({"set": name, "n_neighbors": n_neighbors, **cells})
    bench.write("link_updates", rows)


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
        for n_neighbors in (0, N_NEIGHBORS):
            falls = _falls(fit_ours(train, iterations=20, n_neighbors=n_neighbors), histories)
            labels = ("named first", "nearest by cosine", "at random")
            cells = {label: f"{fall:.3f}" for label, fall in zip(labels, falls, strict=True)}
            rows.append({"set": name, "n_neighbors": n_neighbors, **cells})
    bench.write("explanations", rows)
