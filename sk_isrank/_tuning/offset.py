"""Let the offset of new items follow the updates, each of which is a hold-out for the model."""

from dataclasses import replace

import numpy as np

from .._evaluation.holdouts import thinned
from .._scoring.model import Model, WeightTable
from .._scoring.term import ONLY_NEW, Inputs
from .._sparse import without
from .choices import Choices
from .hold_out import HoldOut
from .new_items import is_cold, offsets_of, raised
from .regression import likeliest_weights

# How far the right offset may well move between two updates: a standard deviation.
_DRIFT = 0.2
_MOST_USERS = 500


def following(model: Model, inputs: Inputs, changed: np.ndarray) -> WeightTable:
    """Return a model's weights, with the offset that best foresaw what some users then took."""
    if (previous := inputs.previous) is None or not is_cold(model).any():
        return model.weights
    users = changed[changed < previous.matrix.shape[0]]
    users = users[np.diff(previous.matrix.indptr)[users] > 0]
    if (weights := inputs.pairs.user_weights) is not None:
        users = users[weights[users] == 1]
    if len(users := thinned(users, _MOST_USERS)) == 0:
        return model.weights
    taken = inputs.pairs.matrix[users][:, : previous.matrix.shape[1]].astype(bool)
    targets = without(taken.astype(np.float32), previous.matrix[users])
    held = HoldOut(previous, users, targets, np.ones(len(users), bool))
    choices, old = Choices.of(model, replace(inputs, pairs=previous), held), model.weights[ONLY_NEW]
    rules = {name: model.rules[name]._replace(spread=_DRIFT) for name in offsets_of(model)}
    found = likeliest_weights(choices.among(~choices.is_own), old, rules)
    return raised(model, {name: weight - old[name] for name, weight in found.items()})
