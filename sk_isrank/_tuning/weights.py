"""The one routine that chooses weights: those under which a trial best foresees the hold-out.

A regression finds them all at once, for each kind of list. Only where likelihood is a poor guide
to ranking does a part first try the weights of its grid, by NDCG.
"""

from collections.abc import Iterable

import numpy as np
from scipy.special import softmax

from .._evaluation.holdouts import FEWEST_USERS
from .._scoring.model import Model, WeightTable, rules_of
from .._scoring.score import Weights
from .._scoring.term import ANYTHING, FALLBACK, ONLY_NEW, ONLY_REPEATS, Inputs, Rule, Term
from .choices import Choices
from .hold_out import HoldOut
from .regression import likeliest_weights

# The standard error of a difference in NDCG, as a share of the NDCG, for a single user.
_NOISE = 0.5


def free_rules(terms: Iterable[Term | type[Term]], inputs: Inputs) -> dict[str, Rule]:
    """Return the rules of the weights to choose. Held-out users say nothing about strangers."""
    return {
        name: rule
        for name, rule in rules_of(terms).items()
        if inputs.given(rule.parameter) is None and FALLBACK not in rule.lists
    }


def along_grid(choices: Choices, weights: Weights, name: str, rule: Rule) -> float:
    """Return the mean of a grid's weights, by their chances of giving the best NDCG."""
    if (n_users := len(choices.starts)) < FEWEST_USERS:
        return rule.default
    base, line = choices.scores({**weights, name: 0.0}), choices.values[name]
    ndcgs = np.array([choices.ndcg(base + weight * line) for weight in rule.grid])
    error, steps = _NOISE * ndcgs.max() / np.sqrt(n_users) or 1.0, np.linspace(0, 1, len(ndcgs))
    # A trial is weaker than the final model and gains more from help, so a tie goes to less.
    chances = softmax(ndcgs / error - steps * (not rule.is_cold))
    return float(np.interp(chances @ steps, steps, rule.grid))


def choose_weights(trial: Model, earlier: Inputs, held: HoldOut) -> WeightTable:
    """Return the weights of every kind of list, given a trial's model with the default ones."""
    offered, free = Choices.of(trial, earlier, held), free_rules(trial.terms, earlier)
    table = dict(trial.weights)
    settled: dict[str, float] = {}
    for name, rule in free.items():
        # A regression lost up to 4% of the NDCG on random hold-outs, and 11% among new items.
        if rule.grid and (rule.is_cold or not earlier.pairs.has_times):
            choices = offered.among(~offered.is_own & (offered.is_cold == rule.is_cold))
            settled[name] = along_grid(choices, {**table[ONLY_NEW], **settled}, name, rule)
    own = offered.is_own
    masks = {ANYTHING: np.ones_like(own), ONLY_NEW: ~own, ONLY_REPEATS: own}
    for kind in table.keys() & masks:
        weights = {**table[kind], **settled}
        rules = {name: free[name] for name in weights if name in free and name not in settled}
        table[kind] = {**weights, **likeliest_weights(offered.among(masks[kind]), weights, rules)}
    return table
