"""NDCG against seconds: for us and the peers, and for each of the five samplers."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from datasets import validation_split
from harness import Bench, fit_ours, ndcg, present_commit, timed
from matplotlib.figure import Figure
from peers import fit_peer
from scipy.special import rel_entr, softmax

SAMPLERS = ("uniform", "popularity", "cluster_uniform", "cluster_popularity", "learned_cluster")
LABELS = {"als": "implicit ALS, tuned", "bpr": "implicit BPR, tuned", "warp": "LightFM WARP, tuned"}
EPOCHS = {"als": (2, 4, 8, 15, 30), "bpr": (10, 30, 100), "warp": (1, 3, 10)}


def _trace(fit: Callable, epochs: Sequence[int], train, test) -> tuple[np.ndarray, object]:
    """Return (seconds, NDCG@20) of a whole fit for each number of epochs, and the last model."""
    points = []
    for iterations in epochs:
        model, seconds = timed(fit, train, iterations=iterations)
        points.append((seconds, ndcg(model, train, test)))
    return np.transpose(points), model


def draw(
    bench: Bench,
    name: str,
    panels: dict[str, dict[str, np.ndarray]],
    unit: str = "Seconds",
    metric: str = "NDCG@20",
) -> None:
    """Plot a line of (seconds, accuracy) for each model, in each panel."""
    figure = Figure(figsize=(4.6 + 3.4 * len(panels), 3.8), layout="constrained")
    grid = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, lines) in zip(grid, panels.items(), strict=True):
        for label, points in lines.items():
            axes.plot(*points, marker="o", label=label)
        axes.set(title=title, xscale="log", xlabel=f"{unit} for a whole fit", ylabel=metric)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.grid(alpha=0.3, which="both")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(
        bench.out / f"{name}.png", dpi=110, metadata={"Comment": f"commit {present_commit()}"}
    )


def curves(bench: Bench) -> None:
    """One sparse and one dense set, on their test splits."""
    panels = {}
    for name in bench.some(("gowalla", "online-retail")):
        train, test = bench.load(name)
        lines = {
            "ISRank, defaults": _trace(fit_ours, bench.some((2, 5, 10, 20, 40)), train, test)[0]
        }
        for peer in filter(EPOCHS.get, bench.peers):
            fit = partial(fit_peer, peer, **bench.tuned(name, peer))
            lines[LABELS[peer]] = _trace(fit, bench.some(EPOCHS[peer]), train, test)[0]
        panels[name] = lines
    draw(bench, "curves", panels)


def _divergence(model, train) -> float:
    """Return the mean KL divergence of the last proposal from P(j|u), over 300 users."""
    users, owned = model.user_factors_[:300], train[:300].toarray() > 0
    scores = (users @ model.item_factors_.T).astype(float) / model.temperature
    proposed = model.sampler_.proposal_.probabilities(users[:, :-1], model.temperature) * ~owned
    exact = softmax(np.where(owned, -np.inf, scores), axis=1)
    return rel_entr(exact, proposed / proposed.sum(axis=1, keepdims=True)).sum(axis=1).mean()


def samplers(bench: Bench) -> None:
    """On validation splits, since this comparison chooses the default sampler."""
    panels, rows = {}, []
    for name in bench.some(("gowalla", "ml-latest-small")):
        train, validation = validation_split(bench.load(name)[0])
        lines = panels[f"{name}, validation split"] = {}
        for sampler in SAMPLERS:
            fit = partial(fit_ours, sampler=sampler)
            fit(train, iterations=2)  # Compiles.
            lines[sampler], model = _trace(fit, bench.some((5, 10, 20, 40)), train, validation)
            rows.append(
                {
                    "set": name,
                    "sampler": sampler,
                    "KL": f"{_divergence(model, train):.3f}",
                    "effective sample size": f"{model.history_['effective_sample_size'][-1]:.1f}",
                    "NDCG@20": f"{lines[sampler][1, -1]:.4f}",
                    "seconds": f"{lines[sampler][0, -1]:.1f}",
                }
            )
    bench.write("samplers", rows)
    draw(bench, "samplers", panels)
