"""Keep items that have no events from crowding out those that have."""

from dataclasses import replace

import numpy as np

from .._kernels.arrays import is_trained
from .._kernels.sparse import thinned
from .._serving.model import Model
from .._serving.predictor import Lists, Predictor, Request
from .._terms.parts import Bias
from .._terms.term import Inputs

# A typical list of this length holds at most this many cold items, as judged on this many users.
_LENGTH, _MOST_NEW, _CHECKED_USERS = 10, 2, 300


def is_cold(model: Model) -> np.ndarray:
    """Say which items are served by their features alone."""
    shares = model.factors.predicted_shares
    return np.zeros(len(model.factors.items), bool) if shares is None else shares == 1


def best_unseen(predictor: Predictor, request: Request, n: int, is_offered: np.ndarray) -> Lists:
    """Return a request's lists, of some length and from some of the items."""
    filters = replace(request.filters, candidates=np.flatnonzero(is_offered))
    return predictor.rank(replace(request, n=n, filters=filters))


def held_back(model: Model, inputs: Inputs) -> Model:
    """Lower the offset of cold items, if need be, so that they are a small part of a typical list.

    A trial cannot foresee, for one, how many items an update will bring.
    """
    if np.count_nonzero(cold := is_cold(model)) <= _MOST_NEW:
        return model
    users = thinned(np.flatnonzero(is_trained(model.factors.users)), _CHECKED_USERS)
    request = Request(users=users, pairs=inputs.pairs.take(users, model.needs_order))
    predictor = Predictor(model, inputs.settings.num_threads, inputs.prepare)
    new = best_unseen(predictor, request, _MOST_NEW + 1, cold)
    old = best_unseen(predictor, request, _LENGTH - _MOST_NEW, model.factors.counts > 0)
    is_full = (new.ids[:, -1] >= 0) & (old.ids[:, -1] >= 0)
    leads = new.scores[is_full, -1] - old.scores[is_full, -1]
    lead = max(float(np.median(leads)), 0.0) if len(leads) else 0.0
    offsets = {n for n, r in model.rules.items() if r.is_cold and isinstance(model.parts[n], Bias)}
    weights = {
        list_type: {name: w - lead * (name in offsets) for name, w in weights.items()}
        for list_type, weights in model.weights.items()
    }
    return replace(model, weights=weights)
