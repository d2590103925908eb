"""Time and memory from one to a hundred million generated interactions."""

import numpy as np
from datasets import power_law
from harness import Bench, fit_ours
from memory import measured

SIZES = ((10_000, 5_000, 10**6), (100_000, 50_000, 10**7), (1_000_000, 500_000, 10**8))
EPOCHS = 3


def scale(bench: Bench) -> None:
    """Memory is given as a multiple of the input, the factors and the top-10 lists together."""
    rows = []
    for size in [(300, 200, 5000)] if bench.is_smoke else SIZES:
        X = power_law(*size)
        model, fit_seconds, fit_bytes = measured(fit_ours, X, iterations=EPOCHS)
        lists, rank_seconds, rank_bytes = measured(model.recommend, np.arange(X.shape[0]), X)
        arrays = (X.data, X.indices, X.indptr, model.user_factors_, model.item_factors_, *lists)
        held = sum(array.nbytes for array in arrays)
        rows.append(
            {
                "users x items": "{:,} x {:,}".format(*X.shape),
                "interactions": f"{X.nnz:,}",
                "fit, ns per interaction and epoch": f"{fit_seconds / X.nnz / EPOCHS * 1e9:.0f}",
                "fit, memory": f"{fit_bytes / held:.2f}",
                "top 10 for all, seconds": f"{rank_seconds:.1f}",
                "top 10, memory": f"{rank_bytes / held:.2f}",
            }
        )
        del X, model, lists, arrays
    bench.write("scale", rows)
