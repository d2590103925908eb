"""Choose the weights under which a trial best foresees the hold-out.

A softmax regression finds them all at once, for each type of list. Each weight has a normal prior
around its default, so a small hold-out moves it little. A leading item may do better or worse than
any part foresaw, for all users at once, so it gets an offset that counts once and not for each.

Likelihood is a poor guide to ranking for a part that has a grid, so NDCG sets its weight
beforehand, or lowers it afterwards. Last, weights that clearly lose to the forecast or to the own
history alone are moved towards that.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from .._evaluation.holdouts import FEWEST_USERS, HoldOut
from .._kernels.threads import in_parallel
from .._serving.model import Model, rules_of
from .._serving.predictor import WeightTable
from .._serving.score import Weights
from .._terms.term import (
    FALLBACK,
    ONLY_NEW,
    STATES,
    Bias,
    Inputs,
    Part,
    Rule,
    Term,
    live_key,
    states_of,
)
from .choices import Choices
from .likelihood import Derivatives, Likelihood, minimize

# The regression has a weight for taste too, which then divides the others. It is near 2 on real
# data. Where taste tells nothing, the lower limit keeps the others finite.
_USUAL_SHARPNESS, _SHARPNESS_SPREAD, _LEAST_SHARPNESS = 2.0, 1.0, 0.25
# This many leading items each have an offset, with this standard deviation.
_MOST_OFFSETS, _OFFSET_SPREAD = 48, 0.4

# The standard error of a difference in NDCG, as a share of the NDCG, for a single user.
_NOISE = 0.5
# Held-out items lie nearer to a history than later ones do, which flatters links. So each unit of
# their weight must gain this share of the NDCG.
_PRICE = 0.002
# With this many items chosen in effect, a hold-out may move a bias's weight by its whole spread.
_AMPLE_VARIETY = 90
# The likeliest weight of links is often too high for ranking, so these shares of it are tried.
_SHARES = np.linspace(0, 1, 5)
_STEPS_TO_BASELINE = (2.0 ** np.arange(-2, 8)).tolist()
# With fewer held-out moments than this, a state borrows those of others.
_FEWEST_IN_STATE = 100


def likeliest_weights(choices: Choices, weights: Weights, rules: Mapping[str, Rule]) -> Weights:
    """Return weights for the parts that have a rule here. The others keep theirs."""
    if len(choices.owners) == 0 or not rules:
        return {}
    fixed = choices.scores({name: weights[name] for name in weights if name not in rules})
    columns = [fixed, *(choices.values[name] for name in rules)]
    likelihood = Likelihood(choices, columns, _MOST_OFFSETS)
    nothing = np.zeros(likelihood.n_offsets)
    parts = slice(1, 1 + len(rules))
    found = np.array([1.0, *(weights[name] for name in rules), *nothing])
    lowest = np.full(len(found), -np.inf)
    lowest[0] = _LEAST_SHARPNESS
    lowest[parts] = [-np.inf if rule.is_signed else 0 for rule in rules.values()]
    # This turns the distance from the usual weights into standard deviations of the prior.
    errors, usual = np.eye(len(found)), _USUAL_SHARPNESS * found
    errors[parts, 0] = [r.baseline_weight / _USUAL_SHARPNESS - weights[n] for n, r in rules.items()]
    spreads = (_USUAL_SHARPNESS * rule.spread for rule in rules.values())
    errors /= np.c_[[_SHARPNESS_SPREAD, *spreads, *nothing + _OFFSET_SPREAD]]

    precision = errors.T @ errors

    def evaluate(tried: np.ndarray) -> Derivatives:
        loss, gradient, hessian = likelihood.evaluate(tried)
        pull = precision @ (tried - usual)
        return loss + pull @ (tried - usual) / 2, gradient + pull, hessian + precision

    found, _ = minimize(evaluate, found, lowest)
    return dict(zip(rules, (found[parts] / found[0]).tolist(), strict=True))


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
    ndcgs = np.array(in_parallel(lambda weight: choices.ndcg(base + weight * line), rule.grid))
    error = _NOISE * ndcgs.max() / np.sqrt(n_users) or 1.0
    steps = np.linspace(0, 1, len(ndcgs))
    if not rule.is_cold:
        # A trial is weaker than the final model and gains more from help, so a tie goes to less.
        ndcgs = ndcgs * (1 - _PRICE * np.array(rule.grid)) - error * steps
    return float(np.interp(softmax(ndcgs / error) @ steps, steps, rule.grid))


def narrow_prior(rule: Rule, part: Part, choices: Choices) -> Rule:
    """Return a bias's rule with less freedom if a few items have most of the choices.

    Otherwise one moment's few hits, as in news, would decide a weight that misleads an hour later.
    """
    if rule.is_cold or not isinstance(part, Bias):
        return rule
    return rule._replace(spread=rule.spread * min(choices.variety / _AMPLE_VARIETY, 1) ** 2)


def blend_with_baseline(choices: Choices, weights: Weights, baseline: Weights) -> Weights:
    """Return weights that go as far towards a baseline as they must, so as not to lose to it."""
    if len(choices.starts) < FEWEST_USERS:
        return weights
    base, line = choices.scores(weights), choices.scores(baseline)
    error = _NOISE / np.sqrt(min(len(choices.starts), choices.variety))
    if choices.ndcg(base) * (1 + error) >= choices.ndcg(line):
        return weights
    step = max(_STEPS_TO_BASELINE, key=lambda step: choices.ndcg(base + step * line))
    return {name: weight + step * baseline.get(name, 0) for name, weight in weights.items()}


def _regress(
    trial: Model, choices: Choices, weights: Weights, rules: Mapping[str, Rule]
) -> Weights:
    """Return the likeliest weights for some parts, after the checks by NDCG."""
    parts = trial.predictor.parts
    rules = {name: narrow_prior(rule, parts[name], choices) for name, rule in rules.items()}
    weights = {**weights, **likeliest_weights(choices, weights, rules)}
    for name, rule in rules.items():
        if rule.grid and weights[name]:
            lower = rule._replace(grid=tuple(weights[name] * _SHARES))
            weights[name] = along_grid(choices, weights, name, lower)
    for term in trial.terms:
        baseline = {n: r.baseline_weight for n, r in term.rules.items() if r.baseline_weight}
        if baseline and baseline.keys() <= rules.keys():
            weights = dict(blend_with_baseline(choices, weights, baseline))
    return weights


def choose_weights(trial: Model, earlier: Inputs, lists: Mapping[str, Choices]) -> WeightTable:
    """Return the weights of every type of list, given a trial's model with the default ones."""
    free = {n: rule for n, rule in free_rules(trial.terms, earlier).items() if not rule.is_live}
    table, unseen = dict(trial.weights), lists[ONLY_NEW]
    settled: dict[str, float] = {}
    # Likelihood misjudges links on random hold-outs, and among cold items.
    is_needed = earlier.pairs.has_times or not all(r.grid or r.is_cold for r in free.values())
    for name, rule in free.items():
        if rule.grid and (rule.is_cold or not is_needed):
            settled[name] = along_grid(unseen, {**table[ONLY_NEW], **settled}, name, rule)

    def choose(list_type: str) -> Weights:
        weights = {**table[list_type], **settled}
        rules = {name: free[name] for name in weights if name in free and name not in settled}
        return _regress(trial, lists[list_type], weights, rules)

    list_types = [list_type for list_type in table if list_type in lists]
    return table | dict(zip(list_types, in_parallel(choose, list_types), strict=True))


def _sources_of(state: int, states: np.ndarray) -> tuple[int, ...]:
    """Return the states whose moments one learns from. A cart's would mislead any other."""
    counts = np.bincount(states, minlength=len(STATES))
    ample = (each for each in (state, max(state, 1)) if counts[each] >= _FEWEST_IN_STATE)
    return next(((each,) for each in ample), (1, 2))


def choose_live_weights(
    trial: Model, earlier: Inputs, held: HoldOut
) -> tuple[WeightTable, dict[str, Choices]]:
    """Return a trial's weights with those of the live lists, and the choices in each of those.

    They start from the night's. The biases keep those, so that one index and one export of the
    items serve every list.
    """
    live, predictor = held.live, trial.predictor
    if not trial.has_live_lists or live is None or not live.is_ample:
        return trial.weights, {}
    histories, hardware = earlier.prepare(live.earlier.matrix), earlier.settings.hardware
    vectors = predictor.fold_in(histories, *hardware, ONLY_NEW if held.are_visitors else None)
    folded = replace(trial, factors=replace(trial.factors, user_factors=vectors))
    lists = Choices.of(folded, earlier, live, is_live=True).by_list()
    states = states_of(live.deadlines - live.earlier.by_kind.last_times, trial.session_gap)
    free = free_rules(trial.terms, earlier)
    free = {n: rule for n, rule in free.items() if not isinstance(predictor.parts[n], Bias)}

    def choose(case: tuple[str, tuple[int, ...]]) -> tuple[Weights, Choices]:
        list_type, sources = case
        choices, weights = lists[list_type], predictor.weights_for(live_key(list_type, STATES[0]))
        choices = choices.among(np.isin(states[choices.users], sources)[choices.owners])
        rules = {name: free[name] for name in weights if name in free}
        weights = _regress(trial, choices, weights, rules)
        return {name: weights[name] for name in rules}, choices

    cases = {
        live_key(list_type, state): (list_type, _sources_of(place, states[choices.users]))
        for list_type, choices in lists.items()
        for place, state in enumerate(STATES)
        if list_type in trial.weights
    }
    distinct = sorted(set(cases.values()))
    found = dict(zip(distinct, in_parallel(choose, distinct), strict=True))
    table = {**trial.weights, **{key: found[case][0] for key, case in cases.items()}}
    return table, {key: found[case][1] for key, case in cases.items()}


def with_given_weights(
    table: WeightTable, terms: Iterable[Term | type[Term]], inputs: Inputs
) -> WeightTable:
    given = {name: inputs.given(rule.parameter) for name, rule in rules_of(terms).items()}
    fixed = {name: weight for name, weight in given.items() if weight is not None}
    return {key: {n: fixed.get(n, w) for n, w in each.items()} for key, each in table.items()}
