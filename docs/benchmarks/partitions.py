"""One fit on several shares of the users: its accuracy, and its speed on a Dask cluster."""

from functools import partial

import datasets
import joblib
import numpy as np
import psutil
from distributed import Client, LocalCluster
from harness import Bench, fit_ours, ndcg, ratio_row, spread, timed
from scale import SIZES
from scipy.sparse import csr_matrix

COUNTS = (4, 16)
EPOCHS = 10


def partitions(bench: Bench) -> None:
    """NDCG@20 with the defaults, and its ratio to one partition's."""
    rows = []
    for name in bench.some((*datasets.NAMES, datasets.UNTOUCHED)):
        train, test = bench.load(name)
        scores = {
            count: [ndcg(fit_ours(train, s, n_partitions=count), train, test) for s in bench.seeds]
            for count in (1, *COUNTS)
        }
        rows.append({"set": name})
        for count in COUNTS:
            rows[-1][f"{count} partitions"] = spread(scores[count])
            rows[-1][f"{count} to one"] = f"{np.mean(scores[count]) / np.mean(scores[1]):.3f}"
        print(rows[-1], flush=True)
    bench.write("partitions", rows)


def _cluster(n_workers: int) -> LocalCluster:
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    return LocalCluster(n_workers=n_workers, threads_per_worker=1, **options)


def _fit_on(client: Client, X: csr_matrix, iterations: int = EPOCHS, n_partitions: int = 2) -> None:
    with joblib.parallel_config(backend="dask", client=client):
        fit_ours(X, iterations=iterations, n_partitions=n_partitions, num_threads=0)


def _traffic(client: Client, X: csr_matrix, n_partitions: int) -> dict[str, object]:
    """Return the bytes that each further epoch sends over loopback, beside the manual's formula."""
    sent = []
    for iterations in (2, 2 + EPOCHS):
        before = psutil.net_io_counters().bytes_sent
        _fit_on(client, X, iterations, n_partitions)
        sent.append(psutil.net_io_counters().bytes_sent - before)
    n_workers = len(client.nthreads())
    for_an_item = (n_workers - 1) * (268 * (n_partitions + n_workers) / n_workers + 12)
    return {
        "partitions": n_partitions,
        "MB in an epoch": f"{(sent[1] - sent[0]) / EPOCHS / 1e6:.1f}",
        "by the formula": f"{for_an_item * X.shape[1] / 1e6:.1f}",
    }


def cluster(bench: Bench) -> None:
    """Whole fits of two partitions, on clusters of one-thread processes, and what they send."""
    X = datasets.power_law(*((300, 200, 5000) if bench.is_smoke else SIZES[1]))
    with _cluster(1) as small, _cluster(2) as large, Client(small) as one, Client(large) as two:
        for client in (one, two):
            _fit_on(client, X[:200], 1)  # Each worker loads the kernels.
        traffic = [_traffic(two, X[: X.shape[0] // 5], count) for count in bench.some((2, 4))]
        bench.write("traffic", traffic)
        calls = (
            partial(_fit_on, one, X),
            partial(_fit_on, two, X),
            partial(fit_ours, X, iterations=EPOCHS, num_threads=1),
        )
        seconds = [[timed(call)[1] for call in calls] for _ in bench.some(range(3))]
    on_one, on_two, plain = np.median(seconds, axis=0)
    rows = [
        ratio_row("one worker / two", (on_one, on_two)),
        ratio_row("no partitions, one thread / two workers", (plain, on_two)),
    ]
    bench.write("cluster", rows)
