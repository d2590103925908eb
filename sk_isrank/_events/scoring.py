"""Measure an event model on a table of later or held-out events."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from .._evaluation.holdouts import hide_fixed_part
from .._evaluation.measures import measure_lists
from .._ranking.predictor import list_length
from .._validation.matrices import as_matrix, select_entries, without
from .._validation.parameters import check_integer
from .log import read_log
from .model import EventModel


def measure_events(model: EventModel, events: Any, k: int) -> dict[str, float]:
    """Return every metric at ``k``, over the users who have something left to find."""
    log = read_log(events, replace(model.columns, time=None), model.user_ids, model.item_ids)
    if len(log.users) == 0:
        raise ValueError("The test set is empty, so there is nothing to score.")
    # Unknown users and items come after the known ones. Such items stay in the targets, as misses.
    test, (n_users, n_items) = log.histories().matrix, model.histories.matrix.shape
    if (share := np.mean(test.indices >= n_items)) > 0.5:
        warnings.warn(
            f"{share:.0%} of the test pairs have an item that the fit never saw, and count as "
            "misses. If the log is sorted by item, split it with PerUserKFold or TimeSplit.",
            stacklevel=4,
        )

    rows = np.flatnonzero(np.diff(test.indptr)[:n_users])
    users, seen = model.known_users(rows)
    widened = sparse.csr_matrix((seen.data, seen.indices, seen.indptr), (len(rows), test.shape[1]))
    targets = without(test[rows], widened)
    if (strangers := test[n_users:]).shape[0]:
        shown, _ = hide_fixed_part(strangers)
        # A stranger's only event cannot be split. It is the target, and popular items the answer.
        lengths = np.diff(shown.indptr)
        shown = select_entries(shown, np.repeat(np.diff(strangers.indptr) > 1, lengths))
        histories = shown[:, :n_items]
        users = np.vstack([users, model.fold_in(histories)])
        seen = as_matrix(sparse.vstack([seen, histories]))
        targets = as_matrix(sparse.vstack([targets, without(strangers, shown)]))
    scored = np.flatnonzero(np.diff(targets.indptr))
    if len(scored) == 0:
        raise ValueError(
            "Every test pair is also in the training data, so there is nothing to score. Split the "
            "events with PerUserKFold, TimeSplit or LeaveLastOut."
        )
    n = list_length(check_integer("k", k, 1), len(scored))
    ids, _, _ = model.rank(model.ranker(), users[scored], seen[scored], n)
    return measure_lists(ids, targets[scored], n_items)
