"""Time and memory from one to a hundred million generated interactions."""

import io
import re
from contextlib import redirect_stderr
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from approximate import against_exact
from datasets import power_law, power_law_log
from harness import Bench, fit_ours, timed
from memory import measured
from peers import THREADS
from release import RELEASE, run_on_both

from sk_isrank import EventRecommender, ISRank

SIZES = ((10_000, 5_000, 10**6), (100_000, 50_000, 10**7), (1_000_000, 500_000, 10**8))
EPOCHS = 3
_TINY = 300, 200, 5000
_PRIS = "PRIS's epochs"
# With n_partitions, these stages run on Dask's workers.
_ON_WORKERS = _PRIS, "users' vectors", "Fitting a trial", "the neighbours"

_LINKS = """
from functools import partial
from datasets import power_law
from harness import fit_ours
X = power_law(*((300, 200, 5000) if SMOKE else (10**6, 500_000, 10**8)))
fit_ours(power_law(300, 200, 5000), n_neighbors=100)  # Compiles.
fits = [partial(fit_ours, X, iterations=3, n_neighbors=count) for count in (0, 100)]
"""
_FEATURES = """
from functools import partial
from events import generate
from features import made_up
from peers import THREADS
from sk_isrank import EventRecommender, ISRank
n_rows, n_users, n_items = (3000, 100, 200) if SMOKE else (3 * 10**6, 10**5, 10**6)
log, items = generate(n_rows, n_users, n_items)[["user", "item"]], made_up(n_items, n_items // 5)
model = EventRecommender(ISRank(iterations=6, n_neighbors=0, num_threads=THREADS, random_state=0))
model.fit(generate(3000, 100, 200)[["user", "item"]], item_features=made_up(200, 40))  # Compiles.
fits = [partial(model.fit, log, item_features=table) for table in (None, items)]
"""
_BOTH_FITS = """
from memory import measured
print(json.dumps([measured(fit)[1:] for fit in fits]))
"""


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


def _added_costs(bench: Bench, name: str, script: str, rounds: int) -> None:
    """Write what a term adds to a fit's seconds and to its peak memory, here and in the release."""
    ours, theirs = np.median(run_on_both(bench, script + _BOTH_FITS, rounds), axis=1) / [1, 2**30]
    rows = []
    for label, (plain, whole), (_, released) in zip(
        ("seconds", "GiB"), ours.T, theirs.T - theirs[0, :, None], strict=True
    ):
        rows.append({"measure": label, "without": f"{plain:.3g}", "added": f"{whole - plain:.3g}"})
        rows[-1][f"added at {RELEASE}"] = f"{released:.3g}"
        rows[-1]["ratio"] = f"{(whole - plain) / (released or np.nan):.2f}"
    bench.write(name, rows)


def link_scale(bench: Bench) -> None:
    """Neighbours, on 100 million interactions."""
    _added_costs(bench, "link_scale", _LINKS, 1)


def feature_scale(bench: Bench) -> None:
    """Features, for a million items with text."""
    _added_costs(bench, "feature_scale", _FEATURES, 2)


def _staged_fit(size: tuple[int, int, int], **params: int) -> tuple[EventRecommender, dict]:
    """Return a default model of a generated log, and the figures of its fit."""
    ranker = ISRank(num_threads=THREADS, random_state=0, verbose=True, **params)
    model, log = EventRecommender(ranker, time="time"), power_law_log(*size)
    with redirect_stderr(io.StringIO()):
        model.fit(power_law_log(*_TINY))  # Compiles.
    with redirect_stderr(progress := io.StringIO()):
        _, seconds, size = measured(model.fit, log)
    lines = re.findall(r"(?m)^(\w.*) \.\.\. ([\d.]+) s$", progress.getvalue())
    stages = {name: float(each) for name, each in lines}
    stages = {_PRIS: seconds - sum(stages.values())} | stages
    spread = sum(stages[name] for name in stages if any(part in name for part in _ON_WORKERS))
    return model, {name: f"{each:.1f}" for name, each in stages.items()} | {
        "The whole fit": f"{seconds:.0f}",
        "Microseconds for each event": f"{seconds / len(log) * 1e6:.2f}",
        "Peak bytes for each event": f"{size / len(log):.0f}",
        "Share that stays on Dask's client": f"{1 - spread / seconds:.2f}",
        "Most speed-up from 16 workers": f"{seconds / (seconds - spread * 15 / 16):.1f}",
    }


def _write_stages(bench: Bench, name: str, columns: dict[str, dict]) -> None:
    names: list[str] = []
    for each in columns.values():  # A stage that only one fit had goes before the next that it had.
        for stage, following in reversed(list(pairwise([*each, None]))):
            if stage not in names:
                names.insert(names.index(following) if following else len(names), stage)
    table = pd.DataFrame(columns, names).fillna("-").reset_index(names="stage")
    bench.write(name, table.to_dict("records"))


def stages(bench: Bench) -> None:
    """The default model at three epochs, and then its approximate lists."""
    columns = {}
    for size in [_TINY] if bench.is_smoke else SIZES[1:]:
        model, columns[f"{size[2]:,} events"] = _staged_fit(size, iterations=EPOCHS)
    _write_stages(bench, "stages", columns)
    bench.write("approximate_at_scale", [against_exact("generated", model)])


def default_stages(bench: Bench) -> None:
    """The same fits with the default epochs."""
    sizes = [_TINY] if bench.is_smoke else SIZES[1:]
    _write_stages(bench, "default_stages", {f"{n[2]:,} events": _staged_fit(n)[1] for n in sizes})
