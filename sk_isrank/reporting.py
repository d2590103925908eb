"""A page about a model, for people who do not program. It needs the extra ``report``."""

from __future__ import annotations

import html
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from ._data.checks import check, flag
from ._data.columns import Table, as_table, collect, column_names, is_missing
from ._estimators.event_measures import rows_of
from ._estimators.event_model import EventModel
from ._estimators.events import EventRecommender, event_model_of
from ._estimators.pipelines import unwrap
from ._evaluation.baselines import BASELINES
from ._kernels.sparse import count_columns, subsample
from ._serving.explain import Reasons, explain_pairs
from ._serving.steering import items_and_values
from .model_selection._results import ByUser

__all__ = ["Report", "report"]

_LENGTH, _COUNTED_USERS, _TOP_ITEMS, _SAMPLE_USERS = 10, 5000, 12, 5

Namer = Callable[[int], str]


@dataclass(frozen=True)
class Report:
    """One HTML page that needs no other file. A notebook shows it.

    Attributes
    ----------
    html : str
        The page.
    """

    html: str = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to a file.

        Parameters
        ----------
        path : str or path
            Such as ``"report.html"``.
        """
        Path(path).write_text(self.html, encoding="utf-8", errors="replace")

    def _repr_html_(self) -> str:
        # In a frame, the page's style and the notebook's leave each other alone.
        style = "width: 100%; height: 48em; border: 0"
        page = html.escape(self.html)
        return f'<iframe sandbox title="Report" style="{style}" srcdoc="{page}"></iframe>'


def _read_names(given: Any, fitted: EventModel) -> Namer:
    """Return what names an item by its position. An item without a name has its id."""
    column = fitted.schema.columns.item
    if (columns := column_names(given)) is not None:
        others = [name for name in columns if name != column]
        if len(others) != 1 or len(columns) != 2:
            raise ValueError(f"names needs two columns, {column!r} and the name; got {columns}.")
        table = as_table(collect(given))
        given = dict(zip(*(table.get_column(n).to_list() for n in (column, *others)), strict=True))  # type: ignore[arg-type]
    positions, texts = items_and_values(
        {} if given is None else given, "names", fitted.schema.items
    )
    if len(positions) and positions.max() < 0:
        raise ValueError("names has none of the model's items. It maps an item's id to its name.")
    pairs = zip(positions.tolist(), texts, strict=True)
    names = {position: text for position, text in pairs if not is_missing(text)}
    return lambda item: str(names.get(item, fitted.schema.item_ids.ids[item]))


def _verdict(backtest: Table, against: str | None) -> dict[str, Any]:
    """Compare the first model with each other one. The chosen rival comes first."""
    results = ByUser(backtest)
    ours, *rivals = results.in_order("model")
    if ours in BASELINES or not rivals or against not in (None, *rivals):
        raise ValueError(
            "The backtest must have the model first, and then the rival that against= names; got "
            f"{[ours, *rivals]}."
        )
    is_counted = results.has("metric", "ndcg") & results.has("users", "known", "new")
    if not is_counted.any():
        raise ValueError("The backtest has no rows of the metric 'ndcg'. Pass the whole table.")
    rows: list[dict[str, Any]] = []
    for rival in rivals:
        lifts = {lift.metric: lift for lift in results.lifts(rival, [ours]) if lift.users == "all"}
        rows.append({"name": rival, "is_baseline": rival in BASELINES, **lifts})
    rows.sort(key=lambda row: (row["name"] != against, row["is_baseline"], row["ndcg"].lift))
    n_users = len(np.unique(results.codes["user"][is_counted]))
    return {"rivals": rows, "n_users": n_users, "n_splits": len(results.names["split"])}


def _top_items(fitted: EventModel, users: np.ndarray, name_of: Namer) -> dict[str, Any]:
    pairs, model = fitted.pairs.liked, fitted.model
    ids = model.predictor.rank(fitted.request(users, model.default_list, _LENGTH)).ids
    counts = np.bincount(ids[ids >= 0], minlength=pairs.matrix.shape[1])
    audiences = count_columns(pairs.matrix) / np.count_nonzero(np.diff(pairs.matrix.indptr))
    rows = []
    for item in np.argsort(-counts, kind="stable")[: min(_TOP_ITEMS, np.count_nonzero(counts))]:
        times = pairs.times[pairs.items == item] if pairs.has_times else ()
        first = _date(fitted, np.min(times)) if len(times) else None
        shares = {"share": counts[item] / len(users), "audience": audiences[item]}
        rows.append({"name": name_of(int(item)), "first": first, **shares})
    return {"rows": rows, "n_lists": len(users), "coverage": np.mean(counts > 0)}


def _date(fitted: EventModel, time: float) -> str | None:
    """Return the day of a time, unless the times are plain numbers."""
    second = fitted.schema.clock.second
    return str(np.datetime64(int(time / second), "s").astype("datetime64[D]")) if second else None


def _main_reason(reasons: Reasons, pair: int, item: int, name_of: Namer) -> dict[str, Any]:
    """Choose between the history item that gave most and the trend, if either gave anything."""
    is_eligible = (reasons.because >= 0) | (reasons.terms == "trend")
    amounts = reasons.contributions * (is_eligible & (reasons.pairs == pair))
    row = amounts.argmax()
    source = int(reasons.because[row]) if amounts[row] > 0 else -1
    term = reasons.terms[row] if amounts[row] > 0 else "popularity"
    return {
        "term": term,
        "is_own": source == item,
        "because": name_of(source) if source >= 0 else None,
    }


def _samples(fitted: EventModel, users: np.ndarray, name_of: Namer) -> Iterator[dict[str, Any]]:
    """Yield each user's latest items, and their list with each item's main reason."""
    predictor = fitted.model.predictor
    for user in users[:, None]:
        own = fitted.pairs.take(user, fitted.pairs.has_times)
        items = own.matrix.indices
        latest = items[np.argsort(-own.latest, kind="stable")] if own.has_times else items
        request = fitted.request(user, fitted.model.default_list, _LENGTH)
        listed = predictor.rank(request).ids[0]
        listed = listed[listed >= 0]
        reasons = explain_pairs(predictor, request, np.zeros(len(listed), int), listed, 1)
        rows = [
            {"name": name_of(item), **_main_reason(reasons, place, item, name_of)}
            for place, item in enumerate(listed.tolist())
        ]
        history = [name_of(item) for item in latest[:_LENGTH].tolist()]
        yield {
            "id": fitted.schema.user_ids.ids[user[0]],
            "history": history,
            "length": len(items),
            "rows": rows,
        }


def _render(context: Mapping[str, Any]) -> str:
    try:
        import jinja2
    except ImportError as error:
        message = 'A report needs Jinja. Install the extra: pip install "sk-isrank[report]"'
        raise ImportError(message) from error
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(context)


def report(
    model: EventRecommender,
    *,
    backtest: Table = None,
    names: Any = None,
    against: str | None = None,
    show_user_ids: bool = False,
) -> Report:
    """Describe a model's default lists in one page.

    The page has the verdict of a backtest, what each term is worth, the most recommended items, and
    five users' latest items beside their lists and reasons. It points out any item that is in most
    lists.

    Parameters
    ----------
    model : EventRecommender
        A fitted one, or a search over one.
    backtest : table, optional
        The result of :func:`~sk_isrank.model_selection.backtest` with ``by_user=True``. Its first
        model is taken to be this one. Without it, the page gives no verdict.
    names : mapping, pandas series or table, optional
        From an item's id to its name. A table has the item column and one other.
    against : str, optional
        The rival that the verdict is about. By default it is the strongest of the other models, or
        else of the baselines.
    show_user_ids : bool, default=False
        Whether the sample users have their ids. Their items are shown either way.

    Returns
    -------
    Report
    """
    inner = unwrap(model)[0]
    if not isinstance(inner, EventRecommender):
        raise TypeError(f"A report needs a fitted EventRecommender; got {model!r}.")
    fitted, shows_ids = event_model_of(inner), check("show_user_ids", show_user_ids, flag)
    name_of, pairs = _read_names(names, fitted), fitted.pairs
    lengths = np.diff(pairs.matrix.indptr)
    users = subsample(np.flatnonzero(lengths), _COUNTED_USERS)
    # These range from a short history to a long one, and none is so extreme as to stand out.
    places = (np.linspace(0.2, 0.9, _SAMPLE_USERS) * len(users)).astype(int)
    shown = users[np.argsort(lengths[users], kind="stable")[np.unique(places)]]
    context = {
        "n_users": np.count_nonzero(lengths),
        "n_items": pairs.matrix.shape[1],
        "present": _date(fitted, pairs.by_kind.horizon) if pairs.has_times else None,
        "verdict": None if backtest is None else _verdict(backtest, against),
        "terms": list(rows_of(fitted, fitted.model.default_list)),
        "top": _top_items(fitted, users, name_of),
        "samples": list(_samples(fitted, shown, name_of)),
        "has_times": pairs.has_times,
        "shows_ids": shows_ids,
    }
    return Report(_render(context))
