"""Measure an event model on a table of later or held-out events."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from .._evaluation.holdouts import hide_fixed_part
from .._evaluation.measures import measure_lists
from .._validation.matrices import as_matrix, resized, select_entries, without
from .._validation.parameters import check
from .._validation.warn import caller, warn
from .columns import Table
from .log import read_log
from .model import EventModel


def measure_events(model: EventModel, events: Table, k: int) -> dict[str, float]:
    """Return every metric at ``k``, over the users who have something left to find."""
    log = read_log(events, replace(model.columns, time=None), model.user_ids, model.item_ids)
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
    seen = model.histories(users)
    widened = resized(seen, (len(users), test.shape[1]))
    strangers = test[n_users:]
    shown, _ = hide_fixed_part(strangers)
    # A stranger's only event cannot be split. It is the target, and popular items the answer.
    shown = select_entries(shown, np.repeat(np.diff(strangers.indptr) > 1, np.diff(shown.indptr)))
    targets = as_matrix(sparse.vstack([without(test[users], widened), without(strangers, shown)]))
    if (
        targets.nnz == 0
        and test.nnz == model.pairs.matrix.nnz
        and caller()[0].startswith("sklearn.")
    ):
        # A search wants the training score, which is how well the lists recall the histories.
        request = model.request(check("k", k), seen, users=users, exclude_histories=False)
        return measure_lists(model.predictor().rank(request).ids, seen, n_items)
    if targets.nnz == 0:
        raise ValueError(
            "Every test pair is also in the training data, so there is nothing to score. Split the "
            "events with PerUserKFold, TimeSplit or LeaveLastOut."
        )
    requests = [model.request(check("k", k), seen, users=users)]
    if strangers.shape[0]:
        requests.append(model.request(k, shown[:, :n_items]))
    ids = np.vstack([model.predictor().rank(request).ids for request in requests])
    scored = np.flatnonzero(np.diff(targets.indptr))
    return measure_lists(ids[scored], targets[scored], n_items)
