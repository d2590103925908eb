"""One fit on several shares of the users: its accuracy, and its speed on a Dask cluster."""

import datasets
import joblib
import numpy as np
from distributed import Client, LocalCluster
from harness import Bench, fit_ours, ndcg, race, ratio_row, spread
from scale import SIZES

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


def cluster(bench: Bench) -> None:
    """Whole fits of two partitions, on clusters of one-thread processes."""
    X, rounds = datasets.power_law(*((300, 200, 5000) if bench.is_smoke else SIZES[1])), 3

    def fit(client: Client | None, matrix=X, n_partitions: int = 2) -> None:
        with joblib.parallel_config(**({"backend": "dask", "client": client} if client else {})):
            fit_ours(matrix, iterations=EPOCHS, n_partitions=n_partitions, num_threads=1)

    with _cluster(1) as small, _cluster(2) as large, Client(small) as one, Client(large) as two:
        for client in (one, two):
            fit(client, X[:200])  # Each worker loads the kernels.
        races = {
            "one worker / two": (lambda: fit(one), lambda: fit(two)),
            "no partitions, one thread / two workers": (lambda: fit(None, X, 1), lambda: fit(two)),
        }
        count = len(bench.some(range(rounds)))
        rows = [ratio_row(name, race(*calls, count)) for name, calls in races.items()]
    bench.write("cluster", rows)
