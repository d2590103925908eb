"""Measure an event model on a table of later or held-out events."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._evaluation.holdouts import hide_fixed_part
from .._evaluation.measures import measure_lists
from .._sparse import resized, select_entries, without
from .._validation.matrices import as_matrix
from .._validation.parameters import check
from .._validation.warn import caller, warn
from .columns import Table, as_table
from .log import Log, read_log
from .model import EventModel
from .pairs import Pairs
from .rows import ANYTHING, ONLY_NEW
from .trial import user_spans
from .visitors import known_pairs


def _split_strangers(model: EventModel, log: Log, test: csr_array) -> tuple[Pairs, csr_array]:
    """Return what the unknown users show, and what they hide: with times, their last basket."""
    n_users, n_items = model.pairs.matrix.shape
    strangers = test[n_users:]
    if log.times is not None:
        is_last = log.times == user_spans(log)[1][log.users]
        earlier, hidden = log.select(~is_last), log.select(is_last).pairs().matrix[n_users:]
        if not model.switches.repeats:
            hidden = without(hidden, earlier.pairs().matrix[n_users:])
        return known_pairs(model, earlier).take(np.arange(n_users, test.shape[0]), True), hidden
    shown, _ = hide_fixed_part(strangers)
    # A stranger's only event cannot be split. It is the target, and popular items the answer.
    shown = select_entries(shown, np.repeat(np.diff(strangers.indptr) > 1, np.diff(shown.indptr)))
    known = shown[:, :n_items]
    return Pairs.from_latest(known, np.zeros(known.nnz)), without(strangers, shown)


def measure_events(model: EventModel, events: Table, k: int) -> dict[str, float]:
    """Return every metric at ``k``, over the users who have something left to find."""
    is_ordered = model.terms is not None and model.columns.time in as_table(events).columns
    columns = model.columns if is_ordered else replace(model.columns, time=None)
    log = read_log(events, columns, model.user_ids, model.item_ids, model.clock.day_first)
    if len(log.users) == 0:
        raise ValueError("The test set is empty, so there is nothing to score.")
    # Unknown users and items come after the known ones. Such items stay in the targets, as misses.
    test, (n_users, n_items) = log.pairs().matrix, model.pairs.matrix.shape
    if (share := np.mean(test.indices >= n_items)) > 0.5:
        warn(
            f"{share:.0%} of the test pairs have an item that the fit never saw, and count as "
            "misses. If the log is sorted by item, split it with PerUserKFold or TimeSplit."
        )

    users = np.flatnonzero(np.diff(test.indptr)[:n_users])
    seen, row, k = model.pairs_of(users), model.default_row, check("k", k)
    wanted, (shown, hidden) = test[users], _split_strangers(model, log, test)
    if row == ONLY_NEW:
        wanted = without(wanted, resized(seen.matrix, wanted.shape))
    targets = as_matrix(sparse.vstack([wanted, hidden]))
    if (
        targets.nnz == 0
        and test.nnz == model.pairs.matrix.nnz
        and caller()[0].startswith("sklearn.")
    ):
        # A search wants the training score, which is how well the lists recall the histories.
        request = model.request(seen, ANYTHING, n=k, users=users)
        return measure_lists(model.predictor(ANYTHING).rank(request).ids, seen.matrix, n_items)
    if targets.nnz == 0:
        raise ValueError(
            "Every test pair is also in the training data, so there is nothing to score. Split the "
            "events with PerUserKFold, TimeSplit or LeaveLastOut."
        )
    requests = [model.request(seen, row, n=k, users=users)]
    if hidden.shape[0]:
        requests.append(model.request(shown, row, n=k))
    ids = np.vstack([model.predictor(row).rank(request).ids for request in requests])
    scored = np.flatnonzero(np.diff(targets.indptr))
    return measure_lists(ids[scored], targets[scored], n_items)
