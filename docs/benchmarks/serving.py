"""Service: single requests, each user's own candidates, and caps."""

import os
from functools import partial

import numpy as np
import pandas as pd
from harness import Bench, fit_ours, race, ratio_row
from peers import THREADS, fit_peer
from release import against_release
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from sk_isrank import EventRecommender, ISRank

_ONE_USER = """
from events import NO_ORDER, generate
from harness import timed
from sk_isrank import EventRecommender, ISRank
log = generate(*((3000, 100, 200) if SMOKE else (500_000, 20_000, 10_000)))
for time in (None, "time"):
    ranker = ISRank(iterations=3, n_neighbors=0, random_state=0)
    model = EventRecommender(ranker, time=time, **NO_ORDER).fit(log)
    name = f"one known user, of {len(model.item_ids_):,} items{', with time=' * bool(time)}"
    seconds[name] = [timed(model.recommend, user)[1] for user in model.user_ids_[:2000]]
"""


def _large(bench: Bench) -> dict[str, tuple]:
    n_users, n_items = (100, 300) if bench.is_smoke else (10**5, 10**6)
    rng, everyone = np.random.default_rng(0), np.arange(n_users)
    items = np.append(np.arange(n_items), (n_items * rng.random(n_items) ** 2.5).astype(int))
    log = pd.DataFrame({"user": np.resize(everyone, len(items)), "item": items})
    ranker = ISRank(iterations=1, n_neighbors=0, num_threads=THREADS, random_state=0)
    model = EventRecommender(ranker).fit(log)
    X = csr_array((np.ones(len(log), np.float32), (log["user"], log["item"])))
    users = everyone.repeat(100)
    pairs = pd.DataFrame({"user": users, "item": rng.integers(0, n_items, len(users))})
    candidates = csr_array((np.ones(len(pairs), np.float32), (users, pairs["item"])), X.shape)
    core = model.estimator_
    return {
        f"an unknown user, of {n_items:,} items / a known one": (
            partial(model.recommend, -1),
            partial(model.recommend, 0),
            101,
        ),
        f"100 candidates for each of {n_users:,} users / score_pairs": (
            partial(core.recommend, everyone, X, items=candidates),
            partial(core.score_pairs, *candidates.nonzero()),
            7,
        ),
        "the same from a table / predict": (
            partial(model.recommend, everyone, items=pairs),
            partial(model.predict, pairs),
            5,
        ),
    }


def _capped(bench: Bench) -> dict[str, tuple]:
    train, races = bench.load("gowalla")[0], {}
    for n_neighbors in (0, 100):
        model = fit_ours(train, n_neighbors=n_neighbors)
        # Like items share a group, so that the cap changes nearly every list.
        groups = model.sampler_.proposal_.labels * 8 + np.arange(train.shape[1]) % 8
        plain = partial(model.recommend, np.arange(train.shape[0]), train)
        capped = partial(plain, item_groups=groups, max_per_group=2)
        share = (plain()[0] != capped()[0]).any(axis=1).mean()
        name = f"top 10 for all{', with neighbours' * (n_neighbors > 0)}"
        races[f"{name}, with a cap of 2 that changes {share:.0%} of them / without"] = (
            capped,
            plain,
            7,
        )
    return races


def serving(bench: Bench) -> None:
    """Median seconds of alternating runs."""
    rows, train = against_release(bench, _ONE_USER), bench.load("gowalla")[0]
    some = [(user, train[user]) for user in range(0, train.shape[0], 100)]
    models = fit_ours(train), fit_peer("bpr", train)
    loops = [lambda m=model: [m.recommend(*request) for request in some] for model in models]
    for n_threads in (1, os.cpu_count()):
        with threadpool_limits(n_threads, "blas"):
            name = f"one user, {len(some)} times / BPR's, with {n_threads} BLAS thread(s)"
            rows.append(ratio_row(name, race(*loops, 1 if bench.is_smoke else 25)))
    for name, (first, second, rounds) in (_large(bench) | _capped(bench)).items():
        rows.append(ratio_row(name, race(first, second, 1 if bench.is_smoke else rounds)))
    bench.write("serving", rows)
