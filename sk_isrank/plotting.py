"""Pictures of a model or a backtest. They need matplotlib: ``pip install "sk-isrank[plot]"``."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import rel_entr, softmax

from ._data.checks import check
from ._data.columns import Table, as_table, require_column
from ._data.matrices import MatrixLike
from ._estimators.events import EventRecommender
from ._estimators.isrank import ISRank, as_histories
from ._estimators.matrix_model import model_of
from ._evaluation.baselines import BASELINES
from ._kernels.arrays import vectors_of
from .samplers._base import Proposal

__all__ = ["plot_backtest", "plot_history", "plot_proposal", "plot_summary"]

_MOST_CELLS = 5_000_000


def exact_and_proposed(
    proposal: Proposal,
    users: np.ndarray,
    items: np.ndarray,
    histories: csr_array,
    temperature: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return P(j|u) and Q(j|u) over the items that each user lacks, from served factors."""
    owned = histories.toarray() > 0
    scores = users.astype(np.float64) @ items.T / temperature
    proposed = np.where(owned, 0, proposal.probabilities(vectors_of(users), temperature))
    exact = softmax(np.where(owned, -np.inf, scores), axis=1)
    return exact, proposed / proposed.sum(axis=1, keepdims=True)


def mean_divergence(exact: np.ndarray, proposed: np.ndarray) -> float:
    """Return the mean KL divergence of the proposal from the exact distribution, in nats."""
    return float(rel_entr(exact, proposed).sum(axis=1).mean())


if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def _pyplot() -> ModuleType:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        message = 'Plotting needs matplotlib. Install the extra: pip install "sk-isrank[plot]"'
        raise ImportError(message) from error
    return pyplot


def _panels(count: int, width: float, height: float) -> tuple[Figure, list[Any]]:
    options = {"figsize": (width, height), "layout": "constrained", "squeeze": False}
    figure, (panels,) = _pyplot().subplots(1, count, **options)
    return figure, list(panels)


def plot_history(model: ISRank) -> Figure:
    """Plot each epoch's loss, effective sample size and, with early stopping, validation score.

    Parameters
    ----------
    model : ISRank
        A fitted model.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import numpy as np
    >>> from sk_isrank import ISRank
    >>> from sk_isrank.plotting import plot_history
    >>> figure = plot_history(ISRank(8).fit(np.tile(np.eye(2), (10, 10))))
    >>> [axes.get_title() for axes in figure.axes]
    ['Loss', 'Effective sample size']
    """
    curves = {name: values for name, values in model.history_.items() if np.isfinite(values).any()}
    if not curves:
        raise ValueError("The model has no training history: its factors came from elsewhere.")
    figure, panels = _panels(len(curves), 3.6 * len(curves), 3)
    for axes, (name, values) in zip(panels, curves.items(), strict=True):
        axes.plot(np.arange(1, len(values) + 1), values, marker=".")
        axes.set(title=name.replace("_", " ").capitalize(), xlabel="Epoch")
        axes.locator_params(axis="x", integer=True)
    return figure


def plot_proposal(
    model: ISRank, X: MatrixLike, *, n_users: int = 100, ax: Axes | None = None
) -> Axes:
    """Plot how near the model's sampler is to the exact distribution, P(j|u).

    Each user's unseen items are sorted by score. The curves show how much probability the exact
    softmax and the proposal put on the best of them, averaged over users. The legend gives the
    mean KL divergence, which is 0 for a perfect proposal.

    Parameters
    ----------
    model : ISRank
        A fitted model.
    X : sparse matrix of shape (n_rows, n_items)
        Histories, which are served by fold-in.
    n_users : int, default=100
        Use at most this many evenly spaced rows; fewer if there are over 50,000 items.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from sk_isrank import ISRank
    >>> from sk_isrank.plotting import plot_proposal
    >>> X = np.tile(np.eye(4), (5, 5))
    >>> len(plot_proposal(ISRank(8).fit(X), X).lines)
    2
    """
    pyplot = _pyplot()
    histories = as_histories(model, X)
    fitted = model_of(model).factors
    lengths, n_items = np.diff(histories.indptr), histories.shape[1]
    usable = np.flatnonzero((lengths > 0) & (lengths < n_items))
    if fitted.sampler is None or len(usable) == 0:
        raise ValueError("This needs a fitted sampler, and a row with some items but not all.")
    count = min(check("n_users", n_users), len(usable), max(1, _MOST_CELLS // n_items))
    histories = histories[usable[np.linspace(0, len(usable) - 1, count).astype(int)]]
    users = model.recalculate_user(np.arange(count), histories)
    exact, proposed = exact_and_proposed(
        fitted.sampler.proposal_, users, fitted.items, histories, fitted.loss.temperature
    )
    order = np.argsort(-exact, axis=1)
    axes = pyplot.subplots(layout="constrained")[1] if ax is None else ax
    ranks = np.arange(1, n_items + 1)
    divergence = mean_divergence(exact, proposed)
    exact, proposed = (np.take_along_axis(m, order, 1).mean(0).cumsum() for m in (exact, proposed))
    axes.plot(ranks, exact, color="gray", label="Exact")
    axes.plot(ranks, proposed, label=f"Proposal, KL {divergence:.2f}")
    axes.set(xscale="log", xlabel="A user's best unseen items", ylabel="Their total probability")
    axes.legend(loc="upper left")
    return axes


def plot_backtest(table: Table, metric: str = "ndcg") -> Figure:
    """Plot each model's metric and its 95% interval by split, for known and for new users.

    Parameters
    ----------
    table : table
        The result of :func:`~sk_isrank.model_selection.backtest`, or some of its rows.
    metric : str, default="ndcg"
        One of the table's metrics.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import pandas as pd
    >>> from sk_isrank.model_selection import backtest
    >>> from sk_isrank.plotting import plot_backtest
    >>> rows = [(user, (user + day) % 9, day) for user in range(20) for day in range(6)]
    >>> events = pd.DataFrame(rows, columns=["user", "item", "time"])
    >>> figure = plot_backtest(backtest({}, events, 2, time="time"))
    >>> [axes.get_title() for axes in figure.axes]
    ['Known users']
    """
    names = ("model", "split", "users", "metric", "value", "low", "high")
    rows = as_table(table)
    for name in names:
        require_column(rows.columns, "backtest column", name)
    models, splits, users, metrics, values, lows, highs = (
        np.array(rows.get_column(name).to_list()) for name in names
    )
    if not (is_shown := metrics == metric).any():
        raise ValueError(f"metric must be one of {np.unique(metrics).tolist()}; got {metric!r}.")
    groups = [group for group in ("known", "new") if group in users[is_shown]] or ["all"]
    figure, panels = _panels(len(groups), 2 + 4.4 * len(groups), 3.6)
    labels = list(dict.fromkeys(models[is_shown].tolist()))
    lines = {}
    for axes, group in zip(panels, groups, strict=True):
        for place, label in enumerate(labels):
            rows = is_shown & (users == group) & (models == label)
            lines[label] = axes.errorbar(
                splits[rows] + 0.3 * ((place + 0.5) / len(labels) - 0.5),  # Bars would overlap.
                values[rows],
                np.abs([lows[rows], highs[rows]] - values[rows]),
                fmt="s:" if label in BASELINES else "o-",
            )
        axes.set(title=f"{group.capitalize()} users", xlabel="Split", xticks=np.unique(splits))
        axes.set_xlim(splits.min() - 0.5, splits.max() + 0.5)
        axes.set_ylim(bottom=0)
        axes.set_ylabel(metric, parse_math=False)
    # Given as labels, names would be read as maths, or hidden for a leading underscore.
    legend = figure.legend(lines.values(), ["model"] * len(lines), loc="outside right upper")
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)
    return figure


def plot_summary(summary: EventRecommender | Table) -> Figure:
    """Plot what each term gains, below the NDCG of the whole model and of the baselines.

    Parameters
    ----------
    summary : EventRecommender or table
        A fitted model, or the result of its :meth:`~sk_isrank.EventRecommender.summary`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import pandas as pd
    >>> from sk_isrank import EventRecommender
    >>> from sk_isrank.plotting import plot_summary
    >>> rows = [(user, (user + day) % 30, day) for user in range(90) for day in range(9)]
    >>> events = pd.DataFrame(rows, columns=["user", "item", "time"])
    >>> figure = plot_summary(EventRecommender(time="time").fit(events))
    >>> [axes.get_title() for axes in figure.axes]
    ['New items']
    """
    table = as_table(summary.summary() if isinstance(summary, EventRecommender) else summary)
    lists, terms, gains, ndcgs = (
        np.array(table.get_column(name).to_list()) for name in ("list", "term", "gain", "ndcg")
    )
    if not (list_types := list(dict.fromkeys(lists[np.isfinite(ndcgs)]))):
        raise ValueError(
            "The fit measured nothing on held-out events, so there is nothing to plot."
        )
    figure, panels = _panels(len(list_types), 5 * len(list_types), 3.6)
    for axes, list_type in zip(panels, list_types, strict=True):
        for values, prefix, colour in ((ndcgs, "", "C0"), (gains, "gain of ", "C1")):
            rows = (lists == list_type) & np.isfinite(values)
            colours = ["gray" if term in BASELINES else colour for term in terms[rows]]
            bars = axes.barh([prefix + term for term in terms[rows]], values[rows], color=colours)
            axes.bar_label(bars, fmt="%.3f", padding=2)
        title = "New items" if list_type == "new" else "Any item"
        axes.set(title=title, xlabel="NDCG@10 on held-out events")
        axes.margins(x=0.18)
        axes.invert_yaxis()
    return figure
