"""Time and memory from one to a hundred million generated interactions."""

from functools import partial

import numpy as np
from datasets import power_law
from harness import Bench, fit_ours, timed
from memory import measured
from neighbors import N_NEIGHBORS

SIZES = ((10_000, 5_000, 10**6), (100_000, 50_000, 10**7), (1_000_000, 500_000, 10**8))
EPOCHS = 3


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


def link_scale(bench: Bench) -> None:
    """How the time of a fit grows, with links and without."""
    rows, first = [], {}
    fit_ours(power_law(300, 200, 5000), n_neighbors=N_NEIGHBORS)  # Compiles.
    for size in [(300, 200, 5000)] if bench.is_smoke else SIZES:
        X = power_law(*size)
        rows.append({"interactions": f"{X.nnz:,}"})
        for label, n_neighbors in (("with links", N_NEIGHBORS), ("without", 0)):
            runs = [
                measured(fit_ours, X, iterations=EPOCHS, n_neighbors=n_neighbors)[1:]
                for _ in bench.some(range(1 if size == SIZES[-1] else 3))
            ]
            seconds, added = np.median(runs, axis=0)
            growth = seconds / X.nnz / first.setdefault(label, seconds / X.nnz)
            rows[-1][f"{label}, seconds"] = f"{seconds:.1f}"
            rows[-1][f"{label}, growth"] = f"{growth:.2f}"
            rows[-1][f"{label}, GiB"] = f"{added / 2**30:.2f}"
        print(rows[-1], flush=True)
    bench.write("link_scale", rows)
