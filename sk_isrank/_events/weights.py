"""Learn the weights of each row's terms, from a trial model and the events that it did not see."""

import numpy as np
from scipy.sparse import csr_array

from .._evaluation.holdouts import FEWEST_USERS
from .._links.regression import Choices, fit_weights
from .._ranking.terms import Weights
from .._sparse import entry_rows, locate, without
from .model import EventModel
from .rows import ANYTHING, ONLY_NEW, ONLY_REPEATS, REPEAT_TERMS, SIGNED

_NEW_CANDIDATES = 150


def _choices(trial: EventModel, users: np.ndarray, targets: csr_array) -> dict[str, Choices]:
    """Return each row's candidates: the best new items by the typical weights, and own items."""
    pairs, n = trial.pairs_of(users), min(_NEW_CANDIDATES, len(trial.item_ids))
    request = trial.request(pairs, ONLY_NEW, n=n, users=users)
    ids, predictor = trial.predictor(ONLY_NEW).rank(request).ids, trial.predictor(ANYTHING)
    owners, places = np.nonzero(ids >= 0)
    items, own = ids[owners, places], pairs.matrix
    if trial.switches.repeats:
        owners, items = np.append(owners, entry_rows(own)), np.append(items, own.indices)
    order = np.argsort(owners, kind="stable")
    owners, items, is_own = owners[order], items[order], order >= len(places)
    values = predictor.term_values(request, owners, items)
    values |= {name: by_item[items] for name, by_item in trial.item_values.items()}
    n_all, n_new = np.diff(targets.indptr), np.diff(without(targets, own).indptr)
    offers = {
        ANYTHING: (n_all, np.ones(len(items), bool)),
        ONLY_NEW: (n_new, ~is_own),
        ONLY_REPEATS: (n_all - n_new, is_own),
    }
    _, is_chosen = locate(targets, owners, items)
    rows = trial.switches.typical_weights()
    return {row: Choices.among(owners, is_chosen, values, *offers[row]) for row in rows}


def learn_weights(
    trial: EventModel, users: np.ndarray, targets: csr_array, given: Weights, is_timely: bool
) -> dict[str, dict[str, float]]:
    """Return the weights by row. The trial has typical ones, which stay where users are too few.

    Weights in ``given`` are kept. So is the trend's, unless the targets are all from one period.
    """
    assert trial.terms is not None
    learned = dict(trial.terms.weights)
    for row, choices in _choices(trial, users, targets).items():
        if len(choices.n_targets) >= FEWEST_USERS:
            typical, fixed = learned[row], {"taste": 1.0, **given}
            start = dict.fromkeys(typical, 0.0) | {"trend": typical["trend"]}
            if not is_timely:
                fixed["trend"] = 0.0
            # Half of the weight that keeps one-off items out of a list would let them in.
            trusted = [name for name in typical if name in REPEAT_TERMS]
            start = {name: start[name] for name in typical if name not in {*fixed, *trusted}}
            learned[row] = typical | fit_weights(choices, fixed, start, trusted, SIGNED)
    return learned
