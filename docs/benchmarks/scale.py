"""Time and memory from one to a hundred million generated interactions, and on a cluster."""

import io
import re
from contextlib import redirect_stderr
from functools import partial
from itertools import pairwise

import joblib
import numpy as np
import pandas as pd
import psutil
from datasets import NAMES, UNTOUCHED, power_law, power_law_log
from distributed import Client, LocalCluster
from harness import Bench, fit_ours, measured, ndcg, ratio_row, spread, timed
from peers import THREADS
from scipy.sparse import csr_matrix

from sk_isrank import EventRecommender, ISRank

SIZES = ((10_000, 5_000, 10**6), (100_000, 50_000, 10**7), (1_000_000, 500_000, 10**8))
EPOCHS, _CLUSTER_EPOCHS, _PARTITIONS = 3, 10, (4, 16)
_TINY = 300, 200, 5000
_PRIS = "PRIS's epochs"
# With n_partitions, these stages run on Dask's workers.
_ON_WORKERS = _PRIS, "users' vectors", "Fitting a trial", "the neighbours"


def scale(bench: Bench) -> None:
    """Memory is given as a multiple of the input, the factors and the top-10 lists together."""
    matrices = [power_law(*size) for size in ([(300, 200, 5000)] if bench.is_smoke else SIZES)]
    rows, middle = [], len(matrices) // 2
    # The middle size is also fitted on either side of each, so that both meet the same noise.
    around = partial(timed, fit_ours, matrices[middle], iterations=EPOCHS)
    for X in matrices:
        others = [around()[1] for _ in bench.some(range(2))]
        model, fit_seconds, fit_bytes = measured(fit_ours, X, iterations=EPOCHS)
        others += [around()[1] for _ in bench.some(range(2))]
        cost = fit_seconds / X.nnz
        lists, rank_seconds, rank_bytes = measured(model.recommend, np.arange(X.shape[0]), X)
        arrays = (X.data, X.indices, X.indptr, model.user_factors_, model.item_factors_, *lists)
        held = sum(array.nbytes for array in arrays)
        rows.append(
            {
                "users x items": "{:,} x {:,}".format(*X.shape),
                "interactions": f"{X.nnz:,}",
                "fit, ns per interaction and epoch": f"{cost / EPOCHS * 1e9:.0f}",
                "to 10 million's": f"{cost / np.mean(others) * matrices[middle].nnz:.2f}",
                "fit, memory": f"{fit_bytes / held:.2f}",
                "top 10 for all, seconds": f"{rank_seconds:.1f}",
                "top 10, memory": f"{rank_bytes / held:.2f}",
            }
        )
        print(rows[-1], flush=True)
        del model, lists, arrays
    bench.write("scale", rows)


def _staged_fit(size: tuple[int, int, int]) -> dict:
    """Return the figures of a default fit of a generated log."""
    ranker = ISRank(num_threads=THREADS, random_state=0, verbose=True)
    model, log = EventRecommender(ranker, time="time"), power_law_log(*size)
    with redirect_stderr(io.StringIO()):
        model.fit(power_law_log(*_TINY))  # Compiles.
    with redirect_stderr(progress := io.StringIO()):
        _, seconds, size = measured(model.fit, log)
    lines = re.findall(r"(?m)^(\w.*) \.\.\. ([\d.]+) s$", progress.getvalue())
    stages = {name: float(each) for name, each in lines}
    stages = {_PRIS: seconds - sum(stages.values())} | stages
    shared = sum(stages[name] for name in stages if any(part in name for part in _ON_WORKERS))
    return {name: f"{each:.1f}" for name, each in stages.items()} | {
        "The whole fit": f"{seconds:.0f}",
        "Microseconds for each event": f"{seconds / len(log) * 1e6:.2f}",
        "Peak bytes for each event": f"{size / len(log):.0f}",
        "Share that stays on Dask's client": f"{1 - shared / seconds:.2f}",
        "Most speed-up from 16 workers": f"{seconds / (seconds - shared * 15 / 16):.1f}",
    }


def default_stages(bench: Bench) -> None:
    """The seconds of each stage of a default fit, on generated logs."""
    sizes = [_TINY] if bench.is_smoke else SIZES[1:]
    columns = {f"{size[2]:,} events": _staged_fit(size) for size in sizes}
    names: list[str] = []
    for each in columns.values():  # A stage that only one fit had goes before the next that it had.
        for stage, following in reversed(list(pairwise([*each, None]))):
            if stage not in names:
                names.insert(names.index(following) if following else len(names), stage)
    table = pd.DataFrame(columns, names).fillna("not kept").reset_index(names="stage")
    bench.write("default_stages", table.to_dict("records"))


def partitions(bench: Bench) -> None:
    """NDCG@20 with the defaults, and its ratio to one partition's."""
    rows = []
    for name in bench.some((*NAMES, UNTOUCHED)):
        train, test = bench.load(name)
        scores = {
            count: [ndcg(fit_ours(train, s, n_partitions=count), train, test) for s in bench.seeds]
            for count in (1, *_PARTITIONS)
        }
        rows.append({"set": name})
        for count in _PARTITIONS:
            rows[-1][f"{count} partitions"] = spread(scores[count])
            rows[-1][f"{count} to one"] = f"{np.mean(scores[count]) / np.mean(scores[1]):.3f}"
        print(rows[-1], flush=True)
    bench.write("partitions", rows)


def _cluster(n_workers: int) -> LocalCluster:
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    return LocalCluster(n_workers=n_workers, threads_per_worker=1, **options)


def _fit_on(
    client: Client, X: csr_matrix, iterations: int = _CLUSTER_EPOCHS, n_partitions: int = 2
) -> None:
    with joblib.parallel_config(backend="dask", client=client):
        fit_ours(X, iterations=iterations, n_partitions=n_partitions, num_threads=0)


def _traffic(client: Client, X: csr_matrix, n_partitions: int) -> dict[str, object]:
    """Return the bytes that each further epoch sends over loopback, beside the manual's formula."""
    sent = []
    for iterations in (2, 2 + _CLUSTER_EPOCHS):
        before = psutil.net_io_counters().bytes_sent
        _fit_on(client, X, iterations, n_partitions)
        sent.append(psutil.net_io_counters().bytes_sent - before)
    n_workers = len(client.nthreads())
    for_an_item = (n_workers - 1) * (268 * (n_partitions + n_workers) / n_workers + 12)
    return {
        "partitions": n_partitions,
        "MB in an epoch": f"{(sent[1] - sent[0]) / _CLUSTER_EPOCHS / 1e6:.1f}",
        "by the formula": f"{for_an_item * X.shape[1] / 1e6:.1f}",
    }


def cluster(bench: Bench) -> None:
    """Whole fits of two partitions, on clusters of one-thread processes, and what they send."""
    X = power_law(*((300, 200, 5000) if bench.is_smoke else SIZES[1]))
    with _cluster(1) as small, _cluster(2) as large, Client(small) as one, Client(large) as two:
        for client in (one, two):
            _fit_on(client, X[:200], 1)  # Each worker loads the kernels.
        traffic = [_traffic(two, X[: X.shape[0] // 5], count) for count in bench.some((2, 4))]
        bench.write("traffic", traffic)
        calls = (
            partial(_fit_on, one, X),
            partial(_fit_on, two, X),
            partial(fit_ours, X, iterations=_CLUSTER_EPOCHS, num_threads=1),
        )
        seconds = [[timed(call)[1] for call in calls] for _ in bench.some(range(3))]
    on_one, on_two, plain = np.median(seconds, axis=0)
    rows = [
        ratio_row("one worker / two", (on_one, on_two)),
        ratio_row("no partitions, one thread / two workers", (plain, on_two)),
    ]
    bench.write("cluster", rows)
