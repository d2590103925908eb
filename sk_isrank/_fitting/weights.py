"""The one routine that chooses weights: those under which a trial best foresees the hold-out.

A regression finds them all at once, for each type of list. Likelihood is a poor guide to ranking
for a part that has a grid, so NDCG sets its weight beforehand, or lowers it afterwards. Last,
weights that clearly lose to the forecast or to the own history alone are moved towards that.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from scipy.special import softmax

from .._evaluation.holdouts import FEWEST_USERS
from .._serving.model import Model, rules_of
from .._serving.predictor import WeightTable
from .._serving.score import Weights
from .._terms.parts import Bias, Part
from .._terms.term import FALLBACK, ONLY_NEW, Inputs, Rule, Term
from .choices import Choices
from .regression import likeliest_weights

# The standard error of a difference in NDCG, as a share of the NDCG, for a single user.
_NOISE = 0.5
# Held-out items lie nearer to a history than later ones do, which flatters links. So each unit of
# their weight must gain this share of the NDCG.
_PRICE = 0.002
# With this many items chosen in effect, a hold-out may move a bias's weight by its whole spread.
_AMPLE_VARIETY = 90
# The likeliest weight of links was up to three times the best one, so these shares of it are tried.
_SHARES = np.linspace(0, 1, 5)
_STEPS_TO_BASELINE = (2.0 ** np.arange(-2, 8)).tolist()


def free_rules(terms: Iterable[Term | type[Term]], inputs: Inputs) -> dict[str, Rule]:
    """Return the rules of the weights to choose. Held-out users say nothing of unknown ones."""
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


def narrowed(rule: Rule, part: Part, choices: Choices) -> Rule:
    """Return a bias's rule with less freedom if a few items have most of the choices.

    On news, one moment's few hits decided such weights, and the next hour's lists lost up to 13%.
    """
    if rule.is_cold or not isinstance(part, Bias):
        return rule
    return rule._replace(spread=rule.spread * min(choices.variety / _AMPLE_VARIETY, 1) ** 2)


def blend_with_baseline(choices: Choices, weights: Weights, baseline: Weights) -> Weights:
    """Return weights that go as far towards a baseline as they must, so as not to lose to it."""
    if len(choices.starts) < FEWEST_USERS:
        return weights
    base, line = choices.scores(weights), choices.scores(baseline)
    if choices.ndcg(base) * (
        1 + _NOISE / np.sqrt(min(len(choices.starts), choices.variety))
    ) >= choices.ndcg(line):
        return weights
    step = max(_STEPS_TO_BASELINE, key=lambda step: choices.ndcg(base + step * line))
    return {name: weight + step * baseline.get(name, 0) for name, weight in weights.items()}


def choose_weights(trial: Model, earlier: Inputs, lists: Mapping[str, Choices]) -> WeightTable:
    """Return the weights of every type of list, given a trial's model with the default ones."""
    free = free_rules(trial.terms, earlier)
    table, unseen = dict(trial.weights), lists[ONLY_NEW]
    settled: dict[str, float] = {}
    # A regression lost up to 4% of the NDCG on random hold-outs, and 11% among cold items.
    is_needed = earlier.pairs.has_times or not all(r.grid or r.is_cold for r in free.values())
    for name, rule in free.items():
        if rule.grid and (rule.is_cold or not is_needed):
            settled[name] = along_grid(unseen, {**table[ONLY_NEW], **settled}, name, rule)
    for list_type in table.keys() & lists:
        choices, weights = lists[list_type], {**table[list_type], **settled}
        open_names = (name for name in weights if name in free and name not in settled)
        rules = {
            name: narrowed(free[name], trial.predictor.parts[name], choices) for name in open_names
        }
        table[list_type] = weights = {**weights, **likeliest_weights(choices, weights, rules)}
        for name, rule in rules.items():
            if rule.grid and weights[name]:
                lower = rule._replace(grid=tuple(weights[name] * _SHARES))
                weights[name] = along_grid(choices, weights, name, lower)
        for term in trial.terms:
            baseline = {
                name: rule.baseline_weight
                for name, rule in term.rules.items()
                if rule.baseline_weight
            }
            if baseline and baseline.keys() <= rules.keys():
                table[list_type] = blend_with_baseline(choices, table[list_type], baseline)
    return table


def with_given_weights(
    table: WeightTable, terms: Iterable[Term | type[Term]], inputs: Inputs
) -> WeightTable:
    """Return a table with the weights that the parameters fix."""
    given = {name: inputs.given(rule.parameter) for name, rule in rules_of(terms).items()}
    fixed = {name: weight for name, weight in given.items() if weight is not None}
    return {key: {n: fixed.get(n, w) for n, w in each.items()} for key, each in table.items()}
