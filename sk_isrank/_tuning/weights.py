"""The one routine that chooses weights: those under which a trial best foresees the hold-out.

A regression finds them all at once, for each kind of list. Likelihood is a poor guide to ranking
for a part that has a grid, so NDCG sets its weight beforehand, or lowers it afterwards.
"""

from collections.abc import Iterable

import numpy as np
from scipy.special import softmax

from .._evaluation.holdouts import FEWEST_USERS
from .._scoring.model import Model, WeightTable, rules_of
from .._scoring.score import Weights
from .._scoring.term import FALLBACK, ONLY_NEW, Inputs, Rule, Term
from .choices import Choices
from .hold_out import HoldOut
from .regression import likeliest_weights

# The standard error of a difference in NDCG, as a share of the NDCG, for a single user.
_NOISE = 0.5
# Held-out items lie nearer to a history than later ones do, which flatters links. So each unit of
# their weight must gain this share of the NDCG.
_PRICE = 0.002
# The likeliest weight of links was up to three times the best one, so these shares of it are tried.
_SHARES = np.linspace(0, 1, 5)


def free_rules(terms: Iterable[Term | type[Term]], inputs: Inputs) -> dict[str, Rule]:
    """Return the rules of the weights to choose. Held-out users say nothing about strangers."""
    return {
        name: rule
        for name, rule in rules_of(terms).items()
        if inputs.given(rule.parameter) is None and FALLBACK not in rule.lists
    }


def along_grid(choices: Choices, weights: Weights, name: str, rule: Rule) -> float:
    """Return the mean of a grid's weights, by their chances of giving the best NDCG."""
    choices = choices.among(choices.is_cold == rule.is_cold)
    if (n_users := len(choices.starts)) < FEWEST_USERS:
        return weights[name]
    base, line = choices.scores({**weights, name: 0.0}), choices.values[name]
    ndcgs = np.array([choices.ndcg(base + weight * line) for weight in rule.grid])
    error, steps = _NOISE * ndcgs.max() / np.sqrt(n_users) or 1.0, np.linspace(0, 1, len(ndcgs))
    if not rule.is_cold:
        # A trial is weaker than the final model and gains more from help, so a tie goes to less.
        ndcgs = ndcgs * (1 - _PRICE * np.array(rule.grid)) - error * steps
    return float(np.interp(softmax(ndcgs / error) @ steps, steps, rule.grid))


def choose_weights(trial: Model, earlier: Inputs, held: HoldOut) -> WeightTable:
    """Return the weights of every kind of list, given a trial's model with the default ones."""
    lists, free = Choices.of(trial, earlier, held).by_list(), free_rules(trial.terms, earlier)
    table, unseen = dict(trial.weights), lists[ONLY_NEW]
    settled: dict[str, float] = {}
    for name, rule in free.items():
        # A regression lost up to 4% of the NDCG on random hold-outs, and 11% among new items.
        if rule.grid and (rule.is_cold or not earlier.pairs.has_times):
            settled[name] = along_grid(unseen, {**table[ONLY_NEW], **settled}, name, rule)
    for kind in table.keys() & lists:
        choices, weights = lists[kind], {**table[kind], **settled}
        rules = {name: free[name] for name in weights if name in free and name not in settled}
        table[kind] = weights = {**weights, **likeliest_weights(choices, weights, rules)}
        for name, rule in rules.items():
            if rule.grid and weights[name]:
                lower = rule._replace(grid=tuple(weights[name] * _SHARES))
                weights[name] = along_grid(choices, weights, name, lower)
    return table
