"""The table that says what a fit found."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._data.answers import table_of_rows
from .._data.columns import Table
from .._data.kinds import MISLEADING
from .._evaluation.baselines import BASELINES
from .._fitting.findings import WHOLE_MODEL
from .._serving.score import TASTE, Weights
from .._terms import TERMS
from .._terms.repeats import Repeats
from .._terms.term import ANYTHING, ONLY_NEW
from .event_model import EventModel

_LISTS = {ONLY_NEW: "new", ANYTHING: "any"}


class Row(NamedTuple):
    """One row of a summary. With a note of up to 29 characters, pandas prints it in 80."""

    list: str
    term: str
    weight: float = np.nan
    gain: float = np.nan
    ndcg: float = np.nan
    note: str = ""


def _note_on_repeats(fitted: EventModel) -> str:
    """Return the share of the events that are repeats, and how to get them into a list."""
    pairs = fitted.pairs.liked
    share, advice = pairs.repeat_share, "repeats=True lists them"
    if not fitted.pairs.has_times:
        share, advice = 1 - pairs.matrix.nnz / pairs.matrix.data.sum(), "time= can learn them"
        if fitted.schema.columns.value is not None:
            return advice  # The pairs hold sums of values, and not numbers of events.
    percentage = "<1%" if 0 < share < 0.01 else f"{share:.0%}"
    is_settled = share == 0 or fitted.model.default_list == ANYTHING
    return f"{percentage} of the events" if is_settled else f"{percentage}; {advice}"


def _rows_of_kinds(
    fitted: EventModel, label: str, weights: Weights, found: Weights
) -> Iterator[Row]:
    if (kinds := fitted.schema.kinds) is None:
        return
    for kind in kinds.others:
        part = f"{kinds.names[kind]}.open"
        term, is_misleading = (
            fitted.model.predictor.rules[part].shown_as,
            kinds.roles[kind] == MISLEADING,
        )
        note = "no sign of taste" if is_misleading else ""
        yield Row(label, term, round(weights[part], 3), found.get(term, np.nan), note=note)


def _rows(fitted: EventModel, list_type: str) -> Iterator[Row]:
    model, label = fitted.model, _LISTS[list_type]
    weights = model.weights[list_type]
    found = {
        name: round(value, 3) + 0.0 for name, value in model.findings.get(list_type, {}).items()
    }
    yield Row(label, TASTE, weights[TASTE], found.get(TASTE, np.nan))
    for term in TERMS:
        names = [name for name in term.rules if name in weights]
        part = next((name for name in names if weights[name]), term.title)
        row = Row(label, term.title, round(weights.get(part, 0.0), 3), found.get(term.name, np.nan))
        if term is Repeats and (names or not model.find(Repeats)):
            yield row._replace(note=_note_on_repeats(fitted))
        elif names:
            yield row._replace(note=f"weight of {part}" if part != term.title else "")
        elif term.name in found:
            yield row._replace(note="no gain, so not kept")
    yield from _rows_of_kinds(fitted, label, weights, found)
    note = "the default list" if list_type == model.default_list else ""
    note = note if found else "nothing was measured"
    yield Row(label, WHOLE_MODEL, ndcg=found.get(WHOLE_MODEL, np.nan), note=note)
    yield from (Row(label, n, ndcg=found[n], note="a baseline") for n in BASELINES if n in found)


def summarize(fitted: EventModel) -> Table:
    """Return the rows of each type of list that has weights of its own, the default one first."""
    model = fitted.model
    list_types = [n for n in dict.fromkeys([model.default_list, *_LISTS]) if n in model.weights]
    rows = [row for list_type in list_types for row in _rows(fitted, list_type)]
    return table_of_rows(rows, fitted.schema.backend)
