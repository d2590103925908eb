"""Let the weights follow the updates, each of which is a hold-out for the model before it."""

from dataclasses import replace

import numpy as np

from .._scoring.model import Model, WeightTable
from .._scoring.term import Inputs
from .choices import Choices
from .hold_out import held_in_update
from .regression import likeliest_weights
from .weights import free_rules

# How far a weight may well move between two updates, as a share of its spread or of 1.
_DRIFT = 0.12


def following(model: Model, inputs: Inputs, changed: np.ndarray) -> WeightTable:
    """Return a model's weights, moved towards those that best foresaw what some users then took.

    A part that has a grid keeps its weight, since one update has too few users for NDCG.
    """
    rules = {
        name: rule._replace(spread=_DRIFT * min(rule.spread, 1))
        for name, rule in free_rules(model.terms, inputs).items()
        if not rule.grid
    }
    if inputs.previous is None or not rules:
        return model.weights
    held = held_in_update(inputs.previous, inputs.pairs, changed, model.needs_order)
    if len(held.users) == 0:
        return model.weights
    lists = Choices.of(model, replace(inputs, pairs=held.earlier), held).by_list()
    table = dict(model.weights)
    for kind in table.keys() & lists:
        free = {name: rule for name, rule in rules.items() if name in table[kind]}
        table[kind] = {**table[kind], **likeliest_weights(lists[kind], table[kind], free)}
    return table
