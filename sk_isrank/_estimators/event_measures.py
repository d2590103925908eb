"""Measure an event model on a table of test events, and say what its fit found."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._data.answers import table_of_rows
from .._data.checks import check, warn
from .._data.columns import Table
from .._data.kinds import MISLEADING
from .._data.log import Log
from .._data.matrices import as_matrix
from .._data.pairs import Pairs
from .._data.timing import group_min_max
from .._evaluation.baselines import BASELINES
from .._evaluation.holdouts import hide_fixed_part
from .._evaluation.measures import measure_lists
from .._fitting.findings import WHOLE_MODEL
from .._kernels.sparse import locate, resize, select_entries, without
from .._serving.score import TASTE, Weights
from .._terms import TERMS
from .._terms.repeats import Repeats
from .._terms.term import ANYTHING, ONLY_NEW, STATES, live_key
from .event_model import EventModel

_LISTS = {ONLY_NEW: "new", ANYTHING: "any"}


def _split_visitors(
    fitted: EventModel, log: Log, test: csr_array
) -> tuple[Pairs, csr_array, np.ndarray | None]:
    """Return what the unknown users show, and what they hide: with times, their last basket.

    Also return that basket's time, if the lists depend on it.
    """
    n_users, is_target = fitted.pairs.matrix.shape[0], log.are_targets
    now = None
    if log.times is not None:
        _, lasts = group_min_max(log.users[is_target], log.times[is_target], test.shape[0])
        if fitted.model.has_live_lists:
            now = np.where(np.isfinite(lasts), lasts, np.nan)[n_users:]
        lasts = lasts[log.users]
        earlier = log.select(log.times < lasts)
        hidden = log.select(is_target & (log.times == lasts)).pairs().matrix[n_users:]
        if fitted.model.default_list == ONLY_NEW:
            hidden = without(hidden, earlier.pairs().liked.matrix[n_users:])
    else:
        visitors = test[n_users:]
        kept, _ = hide_fixed_part(visitors)
        # An only event cannot be split. It is looked for among the popular items.
        kept = select_entries(kept, np.repeat(np.diff(visitors.indptr) > 1, np.diff(kept.indptr)))
        hidden = without(visitors, kept)
        log = log.select(log.users >= n_users)
        is_hidden = log.are_targets & locate(hidden, log.users - n_users, log.items)[1]
        earlier = replace(log, times=np.zeros(len(log.users))).select(~is_hidden)
    item_ids = fitted.schema.item_ids
    known = replace(earlier.select(earlier.items < len(item_ids)), item_ids=item_ids)
    return known.pairs().take(np.arange(n_users, test.shape[0]), True), hidden, now


def measure_events(fitted: EventModel, events: Table, k: int) -> dict[str, float]:
    """Return every metric at ``k``, over the users who have something left to find."""
    columns, predictor = fitted.schema.columns, fitted.model.predictor
    log = fitted.schema.read(events, columns.present(events, fitted.reads_order))
    if not log.are_targets.any():
        cause = "has no event of a target kind" if len(log.users) else "is empty"
        raise ValueError(f"The test table {cause}, so there is nothing to score.")
    # Unknown users and items come after the known ones. Such items stay in the targets, as misses.
    test, (n_users, n_items) = log.pairs().liked.matrix, fitted.pairs.matrix.shape
    if (share := np.mean(test.indices >= n_items)) > 0.5:
        warn(
            f"{share:.0%} of the test pairs have an item that the fit never saw, and count as "
            "misses. If the log is sorted by item, split it with PerUserKFold or TimeSplit."
        )

    users = np.flatnonzero(np.diff(test.indptr)[:n_users])
    list_type = fitted.model.default_list
    request = fitted.request(users, list_type, check("k", k))
    wanted = test[users]
    shown, hidden, now = _split_visitors(fitted, log, test)
    seen = fitted.pairs.liked.matrix[users]
    if list_type == ONLY_NEW:
        wanted = without(wanted, resize(seen, wanted.shape))
    targets = as_matrix(sparse.vstack([wanted, hidden]))
    if targets.nnz == 0 and test.nnz == fitted.pairs.liked.matrix.nnz:
        warn(
            "Every test pair is also in the training data, so this is a training score: how well "
            "the lists recall the histories. To test, use PerUserKFold, TimeSplit or LeaveLastOut."
        )
        ids = predictor.rank(request._replace(list_type=ANYTHING)).ids
        return measure_lists(ids, seen, n_items)
    if targets.nnz == 0:
        raise ValueError(
            "Every test pair is also in the training data, so there is nothing to score. Split the "
            "events with PerUserKFold, TimeSplit or LeaveLastOut."
        )
    ids = predictor.rank(request).ids
    if hidden.shape[0]:
        visits = request._replace(users=None, pairs=shown, now=now)
        ids = np.vstack([ids, predictor.rank(visits).ids])
    scored = np.flatnonzero(np.diff(targets.indptr))
    return measure_lists(ids[scored], targets[scored], n_items)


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
        term = fitted.model.predictor.rules[part].shown_as
        is_misleading = kinds.roles[kind] == MISLEADING
        note = "no sign of taste" if is_misleading else ""
        yield Row(label, term, round(weights[part], 3), found.get(term, np.nan), note=note)


def rows_of(fitted: EventModel, list_type: str) -> Iterator[Row]:
    model, label = fitted.model, _LISTS[list_type]
    weights = model.weights[list_type]
    findings = model.findings.get(list_type, {})
    found = {name: round(value, 3) + 0.0 for name, value in findings.items()}
    yield Row(label, TASTE, weights[TASTE], found.get(TASTE, np.nan))
    for term in TERMS:
        names = [name for name in term.rules if name in weights]
        part = next((name for name in names if weights[name]), term.title)
        row = Row(label, term.title, round(weights.get(part, 0.0), 3), found.get(term.name, np.nan))
        if term is Repeats and (names or not model.find(Repeats)):
            yield row._replace(note=_note_on_repeats(fitted))
        elif names:
            yield row._replace(note=f"weight of {part}" if part != term.title else "")
        elif model.find(term) and all(rule.is_live for rule in term.rules.values()):
            weight = model.weights[live_key(list_type, STATES[0])][term.title]
            yield row._replace(weight=round(weight, 3), note="in live lists, for a cart")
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
    rows = [row for list_type in list_types for row in rows_of(fitted, list_type)]
    return table_of_rows(rows, fitted.schema.backend)
