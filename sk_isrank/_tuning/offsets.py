"""The offset of new items, which sets how many of them a list holds beside items with events."""

from dataclasses import replace

import numpy as np

from .._evaluation.holdouts import thinned
from .._kernels.layout import is_trained
from .._scoring.model import Model
from .._scoring.term import ALL_ITEMS, COLD_ITEMS, WARM_ITEMS, Inputs
from .trial import best_new_items

# The offsets to try let a new item into these shares of the lists.
_REACHES = (0.02, 0.05, 0.1, 0.17, 0.25, 0.35, 0.5, 0.7, 0.9)
# A typical list of this length holds at most this many new items, as judged on this many users.
_LENGTH, _MOST_NEW, _CHECKED_USERS = 10, 2, 300


def _gaps(model: Model, inputs: Inputs, n_new: int) -> np.ndarray:
    """Return, for some users, what new items' scores lack for ``n_new`` of them to be listed."""
    users = thinned(np.flatnonzero(is_trained(model.factors.users)), _CHECKED_USERS)
    new = best_new_items(model, inputs, users, n_new, COLD_ITEMS)
    old = best_new_items(model, inputs, users, _LENGTH + 1 - n_new, WARM_ITEMS)
    is_full = (new.ids[:, -1] >= 0) & (old.ids[:, -1] >= 0)
    return np.asarray(old.scores[is_full, -1] - new.scores[is_full, -1], np.float64)


def offsets_to_try(model: Model, inputs: Inputs) -> tuple[float, ...]:
    """Return offsets, from the lowest, for a model that has none yet."""
    gaps = _gaps(model, inputs, 1)
    return tuple(np.quantile(gaps, _REACHES)) if len(gaps) else ()


def held_back(model: Model, inputs: Inputs) -> Model:
    """Lower the offset, if need be, so that new items are a small part of a typical list.

    A trial cannot foresee, for one, how many items an update will bring.
    """
    names = {name for name, rule in model.rules.items() if rule.judged_on == ALL_ITEMS}
    if not names or len(gaps := _gaps(model, inputs, _MOST_NEW + 1)) == 0:
        return model
    gap = min(float(np.median(gaps)), 0.0)
    weights = {
        kind: {name: weight + gap * (name in names) for name, weight in weights.items()}
        for kind, weights in model.weights.items()
    }
    return replace(model, weights=weights)
