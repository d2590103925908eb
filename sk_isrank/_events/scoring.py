"""Measure an event model on a table of later or held-out events."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._evaluation.holdouts import hide_fixed_part
from .._evaluation.measures import measure_lists
from .._history.pairs import Pairs
from .._history.timing import user_spans
from .._scoring.predictor import Request
from .._scoring.term import ANYTHING, ONLY_NEW
from .._sparse import resized, select_entries, without
from .._tables.columns import Table, as_table
from .._tables.log import Log
from .._tables.visitors import known_pairs
from .._validation.matrices import as_matrix
from .._validation.parameters import check
from .._validation.warn import caller, warn
from .fitted import EventModel


def _split_strangers(fitted: EventModel, log: Log, test: csr_array) -> tuple[Pairs, csr_array]:
    """Return what the unknown users show, and what they hide: with times, their last basket."""
    n_users, n_items = fitted.pairs.matrix.shape
    strangers = test[n_users:]
    if log.times is not None:
        is_last = log.times == user_spans(log.users, log.times, test.shape[0])[1][log.users]
        earlier, hidden = log.select(~is_last), log.select(is_last).pairs().matrix[n_users:]
        if fitted.model.default_kind == ONLY_NEW:
            hidden = without(hidden, earlier.pairs().matrix[n_users:])
        shown = known_pairs(fitted.schema, earlier)
        return shown.take(np.arange(n_users, test.shape[0]), True), hidden
    kept, _ = hide_fixed_part(strangers)
    # A stranger's only event cannot be split. It is the target, and popular items the answer.
    kept = select_entries(kept, np.repeat(np.diff(strangers.indptr) > 1, np.diff(kept.indptr)))
    known = kept[:, :n_items]
    return Pairs(known, np.zeros(known.nnz), np.ones(known.nnz, np.int32)), without(strangers, kept)


def measure_events(fitted: EventModel, events: Table, k: int) -> dict[str, float]:
    """Return every metric at ``k``, over the users who have something left to find."""
    columns, predictor = fitted.schema.columns, fitted.predictor()
    is_ordered = predictor.model.needs_order and columns.time in as_table(events).columns
    log = fitted.schema.read(events, columns if is_ordered else replace(columns, time=None))
    if len(log.users) == 0:
        raise ValueError("The test set is empty, so there is nothing to score.")
    # Unknown users and items come after the known ones. Such items stay in the targets, as misses.
    test, (n_users, n_items) = log.pairs().matrix, fitted.pairs.matrix.shape
    if (share := np.mean(test.indices >= n_items)) > 0.5:
        warn(
            f"{share:.0%} of the test pairs have an item that the fit never saw, and count as "
            "misses. If the log is sorted by item, split it with PerUserKFold or TimeSplit."
        )

    users = np.flatnonzero(np.diff(test.indptr)[:n_users])
    request = fitted.request(users, kind := predictor.model.default_kind, check("k", k))
    wanted, (shown, hidden) = test[users], _split_strangers(fitted, log, test)
    seen = fitted.pairs.matrix[users]
    if kind == ONLY_NEW:
        wanted = without(wanted, resized(seen, wanted.shape))
    targets = as_matrix(sparse.vstack([wanted, hidden]))
    if (
        targets.nnz == 0
        and test.nnz == fitted.pairs.matrix.nnz
        and caller()[0].startswith("sklearn.")
    ):
        # A search wants the training score, which is how well the lists recall the histories.
        return measure_lists(predictor.rank(replace(request, kind=ANYTHING)).ids, seen, n_items)
    if targets.nnz == 0:
        raise ValueError(
            "Every test pair is also in the training data, so there is nothing to score. Split the "
            "events with PerUserKFold, TimeSplit or LeaveLastOut."
        )
    ids = predictor.rank(request).ids
    if hidden.shape[0]:
        ids = np.vstack([ids, predictor.rank(Request(kind=kind, n=request.n, pairs=shown)).ids])
    scored = np.flatnonzero(np.diff(targets.indptr))
    return measure_lists(ids[scored], targets[scored], n_items)
