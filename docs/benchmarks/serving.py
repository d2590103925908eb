"""Service: single requests, each user's own candidates, and caps."""

from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from datasets import as_log
from harness import Bench, fit_ours, race, ratio_row
from logs import made_up
from peers import THREADS, fit_peer
from protocols import SWITCHES, Run
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from sk_isrank import EventRecommender, ISRank
from sk_isrank._terms.network import Network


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


def _single_requests(bench: Bench) -> dict[str, Callable]:
    """Return a call for each model that serves some of gowalla's users, one at a time."""
    train, run = bench.load("gowalla")[0], Run(bench, 0)
    log = as_log(train)
    # gowalla has no times and no features, so these are made up, and the network must be kept.
    dated = log.assign(time=np.random.default_rng(0).random(len(log)))
    items = made_up(train.shape[1], train.shape[1] // 5).assign(item=np.arange(train.shape[1]))
    with patch.object(Network, "least_gain", return_value=None):
        every = run.fit(dated, tables={"item_features": items}, **SWITCHES)
    users = range(0, train.shape[0], 100)
    rows = [(user, train[user]) for user in users]
    matrices = {"BPR": fit_peer("bpr", train), "PRIS alone": fit_ours(train)}
    matrices["with neighbours"] = fit_ours(train, n_neighbors=100)
    tables = {"the default model": run.fit(log).recommend, "every term": every.recommend}
    tables["every term, approximate"] = partial(every.recommend, approximate=True)
    calls = {n: lambda m=m: [m.recommend(*row) for row in rows] for n, m in matrices.items()}
    return calls | {name: lambda call=call: list(map(call, users)) for name, call in tables.items()}


def requests(bench: Bench) -> None:
    """Milliseconds for one user, and their ratios to implicit's, in alternating runs."""
    calls, rows = _single_requests(bench), []
    theirs = calls.pop("BPR")
    for name, ours in calls.items():
        rows.append({"model": name})
        for n_threads in (2, 1):
            with threadpool_limits(n_threads, "blas"):
                count, seconds = len(ours()), race(ours, theirs, 1 if bench.is_smoke else 15)
            rows[-1]["ms"] = f"{seconds[0] / count * 1e3:.2f}"
            rows[-1][f"to BPR on {n_threads} thread(s)"] = f"{seconds[0] / seconds[1]:.2f}"
    bench.write("requests", rows)


def serving(bench: Bench) -> None:
    """Median seconds of alternating runs."""
    rows = []
    for name, (first, second, rounds) in (_large(bench) | _capped(bench)).items():
        rows.append(ratio_row(name, race(first, second, 1 if bench.is_smoke else rounds)))
    bench.write("serving", rows)
