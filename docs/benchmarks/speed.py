"""Speed on Gowalla, as ratios to implicit in the same run, and what neighbours cost."""

from collections.abc import Callable
from functools import partial
from itertools import count

import numpy as np
from harness import Bench, fit_ours, ndcg, race, ratio_row
from peers import fit_peer
from scipy.sparse import csr_matrix

from sk_isrank import ISRank
from sk_isrank._estimators.isrank import settings_for
from sk_isrank._pris.factors import FactorModel
from sk_isrank._pris.settings import TrainingData, pace_of
from sk_isrank._pris.trainer import Trainer


def _epoch_with_shards(train: csr_matrix, n_shards: int) -> Callable:
    """Return a call that divides an epoch's updates as for so many threads, and runs on one."""
    settings = settings_for(ISRank(iterations=15, num_threads=n_shards))[0].with_penalty(0.06)
    trainer = Trainer(
        TrainingData.of(train, False), settings, FactorModel(), np.random.default_rng(0)
    )
    trainer.runner.n_threads = 1
    return partial(trainer.runner.run, trainer.tables, pace_of(settings, 7), trainer.rng)


def speed(bench: Bench) -> None:
    """Median seconds of alternating runs."""
    train, test = bench.load("gowalla")
    fit_als = partial(fit_peer, "als", train, alpha=30, regularization=30, iterations=4)
    als_score = 0 if bench.is_smoke else max(ndcg(fit_als(), train, test), 0.128)
    enough = next(
        n for n in count(1) if ndcg(fit_ours(train, iterations=n), train, test) >= als_score
    )
    ours, theirs = fit_ours(train), fit_peer("bpr", train)
    everyone = np.arange(train.shape[0])
    fit_20 = partial(fit_ours, train, iterations=20, n_negatives=64, group_size=8)
    races = {
        "default fit / BPR's default fit": (
            partial(fit_ours, train),
            partial(fit_peer, "bpr", train),
            3,
        ),
        f"fit to ALS's NDCG ({enough} epochs) / ALS's 4 iterations": (
            partial(fit_ours, train, iterations=enough),
            fit_als,
            7,
        ),
        "20 epochs / BPR's 20 epochs": (fit_20, partial(fit_peer, "bpr", train, iterations=20), 7),
        "top 20 for all users / BPR's": (
            *(partial(model.recommend, everyone, train, N=20) for model in (ours, theirs)),
            5,
        ),
        "20 epochs on one thread / on two": (partial(fit_20, num_threads=1), fit_20, 5),
        "an epoch on one thread, 32 shards / one": (
            *(_epoch_with_shards(train, n) for n in (32, 1)),
            15,
        ),
    }
    rows = []
    for name, (first, second, rounds) in races.items():
        rows.append(ratio_row(name, race(first, second, 1 if bench.is_smoke else rounds)))
    bench.write("speed", rows)


def link_costs(bench: Bench) -> None:
    """Median seconds of alternating runs on Gowalla, with links and without."""
    train, models = bench.load("gowalla")[0], {}

    def fit(n_neighbors: int) -> None:
        models[n_neighbors] = fit_ours(train, n_neighbors=n_neighbors)

    everyone, rounds = np.arange(train.shape[0]), len(bench.seeds)
    some = [(user, train[user]) for user in range(0, train.shape[0], 100)]
    fit_ours(train[:100], n_neighbors=100).recommend(*some[0])  # Compiles.
    calls = {
        "default fit": (fit, 2 * rounds - 1),
        "top 20 for all users": (lambda n: models[n].recommend(everyone, train, 20), 3 * rounds),
        f"top 20 for one user, {len(some)} times": (
            lambda n: [models[n].recommend(*request, 20) for request in some],
            5 * rounds,
        ),
    }
    rows = [
        ratio_row(name, race(partial(call, 100), partial(call, 0), count))
        for name, (call, count) in calls.items()
    ]
    bench.write("link_costs", rows)
