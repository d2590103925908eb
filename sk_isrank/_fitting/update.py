"""Let the weights follow the updates, each of which is a hold-out for the model before it."""

import numpy as np

from .._serving.model import Model, WeightTable
from .._terms.term import Inputs
from .choices import Choices
from .hold_out import held_in_update
from .regression import likeliest_weights
from .weights import free_rules

# How far a weight may well move between two updates, as a share of its spread or of 1.
_DRIFT = 0.12
# One update moves a user's scores against each other by at most this standard deviation.
_LONGEST_MOVE = 0.1


def following(model: Model, inputs: Inputs, changed: np.ndarray) -> WeightTable:
    """Return a model's weights, moved towards those that best foresaw what some users then took.

    A part that has a grid keeps its weight, since one update has too few users for NDCG.
    """
    rules = {
        name: rule._replace(spread=_DRIFT * min(rule.spread, 1), alone=0)
        for name, rule in free_rules(model.terms, inputs).items()
        if not rule.grid
    }
    if inputs.previous is None or not rules:
        return model.weights
    held = held_in_update(inputs.previous, inputs.pairs, changed, model.needs_order)
    if len(held.users) == 0:
        return model.weights
    lists = Choices.of(model, inputs, held).by_list()
    table = dict(model.weights)
    for list_type in table.keys() & lists:
        free = {name: rule for name, rule in rules.items() if name in table[list_type]}
        old, found = table[list_type], likeliest_weights(lists[list_type], table[list_type], free)
        # An odd update, such as a batch of renewals, must not undo what the whole log has shown.
        # Cold items have a limit of their own on their share of the lists.
        steps = {name: found[name] - old[name] for name in found if not rules[name].is_cold}
        move = lists[list_type].spread_of(steps) if steps else 0
        share = _LONGEST_MOVE / max(move, _LONGEST_MOVE)
        table[list_type] = {**old, **found, **{n: old[n] + share * s for n, s in steps.items()}}
    return table
