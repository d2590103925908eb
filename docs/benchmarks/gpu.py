"""Fits and lists on a GPU, beside implicit's there and ours on that machine's CPU."""

from functools import partial

import implicit.bpr
import implicit.gpu
import numpy as np
from datasets import as_log, power_law, validation_split
from harness import Bench, ndcg, timed
from peers import FACTORS
from release import RELEASE, released_tree, run_script
from scipy.sparse import csr_matrix, vstack

from sk_isrank import EventRecommender, ISRank, bpr

SETS = ("gowalla", "yelp2018", "citeulike-a", "online-retail")
GENERATED = "42 million pairs"
_ON_GPU = {
    "ISRank, GPU": partial(ISRank, device="cuda"),
    "the drop-in, GPU": partial(bpr.BayesianPersonalizedRanking, FACTORS, use_gpu=True),
    "implicit's BPR, GPU": partial(implicit.bpr.BayesianPersonalizedRanking, FACTORS, use_gpu=True),
}
_ON_CPU = {f"ISRank, {n} threads": partial(ISRank, num_threads=n) for n in (16, 2)}
_RELEASED_FIT = """
from gpu import generated
from harness import fit_ours, timed
fit_ours(generated(300, 200, 5000)[0])  # Compiles.
print(timed(fit_ours, generated(*SIZES)[0], num_threads=16)[1])
"""


def generated(n_users: int, n_items: int, n_pairs: int) -> tuple[csr_matrix, csr_matrix]:
    """Return a generated matrix, and what was held out of its first 20,000 users."""
    matrix = power_law(n_users, n_items, n_pairs)
    train, test = validation_split(matrix[:20_000])
    test.resize(matrix.shape)
    return vstack([train, matrix[20_000:]], format="csr"), test


def _is_skipped(bench: Bench) -> bool:
    if not (bench.is_smoke or implicit.gpu.HAS_CUDA):
        print("Skipped: this part needs a GPU, and the extra gpu of both sk-isrank and implicit.")
    return not (bench.is_smoke or implicit.gpu.HAS_CUDA)


def _ndcg(ids: np.ndarray, test: csr_matrix) -> float:
    """Return the NDCG of everyone's lists, so that it is that of the very lists that were timed."""
    users = np.flatnonzero(test.getnnz(axis=1))
    gains = 1 / np.log2(2 + np.arange(ids.shape[1]))
    ideals = gains.cumsum()[np.minimum(test.getnnz(axis=1)[users], len(gains)) - 1]
    return float(np.mean((test[users[:, None], ids[users]].toarray() > 0) @ gains / ideals))


def _measure(make: partial, train: csr_matrix, test: csr_matrix, seeds: range) -> list[str]:
    """Return the median seconds of a fit and of everyone's top 20, and the mean NDCG@20."""
    runs = []
    for seed in seeds:
        model = make(random_state=seed)
        fit = timed(model.fit, train, show_progress=False)[1]
        (ids, _), lists = timed(model.recommend, np.arange(train.shape[0]), train, 20)
        runs.append((fit, lists, _ndcg(ids, test)))
    fit, lists, _ = np.median(runs, axis=0)
    return [f"{fit:.3g}", f"{lists:.2g}", f"{np.mean(runs, axis=0)[2]:.4f}"]


def gpu(bench: Bench) -> None:
    """Every model has its defaults, with 64 factors. A smoke run has only the CPU's."""
    if _is_skipped(bench):
        return
    models = _ON_CPU if bench.is_smoke else _ON_GPU | _ON_CPU
    sizes = (300, 200, 5000) if bench.is_smoke else (500_000, 250_000, 42_000_000)
    sets = {name: bench.load(name) for name in bench.some(SETS)} | {GENERATED: generated(*sizes)}
    found = {}
    for model, make in models.items():
        _measure(make, *bench.load("citeulike-a"), range(1))  # Compiles.
        for name, data in sets.items():
            # A fit on two threads has the bits of one on sixteen, and a large one takes minutes.
            if name == GENERATED and model == "ISRank, 2 threads":
                found[model, name] = [""] * 3
                continue
            is_slow = model in _ON_CPU and (name == GENERATED or model == "ISRank, 2 threads")
            found[model, name] = _measure(make, *data, range(1) if is_slow else bench.seeds)
            print(model, name, *found[model, name], flush=True)
    with released_tree(bench) as root:
        seconds = run_script(bench, f"SIZES = {sizes}{_RELEASED_FIT}", root, 0)
    rows = [
        {"measure": measure, "model": model} | {name: found[model, name][n] for name in sets}
        for n, measure in enumerate(("fit, s", "top 20 for all, s", "NDCG@20"))
        for model in models
    ]
    released = {"measure": "fit, s", "model": f"{RELEASE}, 16 threads", GENERATED: f"{seconds:.3g}"}
    rows.insert(len(models), released)
    bench.write("gpu", rows)


def gpu_limits(bench: Bench) -> None:
    """How well the two devices agree on gowalla, the default model's fit, and a very large one."""
    if _is_skipped(bench) or bench.is_smoke:
        return
    import torch

    train = bench.load("gowalla")[0]
    model, users, found = (
        ISRank(device="cuda", random_state=0).fit(train),
        np.arange(train.shape[0]),
        {},
    )
    ours, lists = model.user_factors_[:, :-1], model.recommend(users, train, 20)
    theirs = model.set_params(device="cpu").transform(train)[:, :-1]
    errors = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
    found["fold-in: median relative difference from the CPU's"] = f"{np.median(errors):.0e}"
    found["fold-in: share of users within 1e-5"] = f"{np.mean(errors < 1e-5):.4f}"
    found["fold-in: largest relative difference"] = f"{errors.max():.3f}"
    is_same = np.equal(lists, model.recommend(users, train, 20)).all(axis=(0, 2))
    found["lists: share with the CPU's items and scores, bit for bit"] = f"{is_same.mean():.4f}"
    for device in ("cuda", "cpu"):
        events = EventRecommender(ISRank(device=device, random_state=0))
        seconds = [timed(events.fit, as_log(train))[1] for _ in range(2)]
        found[f"EventRecommender's fit with {device}, s"] = f"{seconds[1]:.2f}"

    train, test = generated(5_000_000, 1_000_000, 500_000_000)
    torch.cuda.reset_peak_memory_stats()
    seconds = timed(model.set_params(device="cuda").fit, train)[1]
    label = f"{train.nnz / 1e6:.0f} million pairs"
    found[f"{label}: fit, s"] = f"{seconds:.0f}"
    found[f"{label}: peak memory on the card, GB"] = (
        f"{torch.cuda.max_memory_allocated() / 1e9:.1f}"
    )
    found[f"{label}: NDCG@20"] = f"{ndcg(model, train, test):.4f}"
    bench.write("gpu_limits", [{"measure": key, "value": value} for key, value in found.items()])
