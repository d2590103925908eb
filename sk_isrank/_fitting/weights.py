"""Choose the weights under which a trial best foresees the hold-out.

A softmax regression finds them all at once, for each type of list. Each weight has a normal prior
around its default, so a small hold-out moves it little. A leading item may do better or worse than
any part foresaw, for all users at once, so it gets an offset that counts once and not for each.

Likelihood is a poor guide to ranking for a part that has a grid, so NDCG sets its weight
beforehand, or lowers it afterwards. Last, weights that clearly lose to the forecast or to the own
history alone are moved towards that.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from scipy.optimize import lsq_linear, minimize_scalar
from scipy.special import softmax

from .._evaluation.holdouts import FEWEST_USERS
from .._serving.model import Model, rules_of
from .._serving.predictor import WeightTable
from .._serving.score import Weights
from .._terms.term import FALLBACK, ONLY_NEW, Bias, Inputs, Part, Rule, Term
from .choices import Choices

# The regression has a weight for taste too, which then divides the others. It is near 2 on real
# data. Where taste tells nothing, the lower limit keeps the others finite.
_USUAL_SHARPNESS, _SHARPNESS_SPREAD, _LEAST_SHARPNESS = 2.0, 1.0, 0.25
_MOST_ROUNDS, _TOLERANCE = 30, 0.05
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


class _Likelihood:
    """Of some choices, given weights for columns of values, and then some items' offsets."""

    def __init__(self, choices: Choices, columns: list[np.ndarray]) -> None:
        self.starts, self.sizes = choices.starts, np.bincount(choices.owners)
        self.columns = np.array(columns, np.float32)
        # Only differences among a user's candidates matter.
        self.columns -= np.repeat(self.columns[:, self.starts], self.sizes, axis=1)
        is_chosen = choices.is_chosen.astype(np.float32)
        self.targets = is_chosen / self._by_user(np.add, is_chosen)  # Every user counts the same.
        presence = np.bincount(choices.items, self.targets + 1 / np.repeat(self.sizes, self.sizes))
        leaders = np.argsort(-presence, kind="stable")[:_MOST_OFFSETS]
        slots = np.full(len(presence), -1)
        slots[leaders] = np.arange(len(leaders))
        self.places = np.flatnonzero(slots[choices.items] >= 0)
        self.slots, self.owners = slots[choices.items[self.places]], choices.owners[self.places]
        self.n_offsets = len(leaders)

    def _by_user(self, reduce: np.ufunc, values: np.ndarray) -> np.ndarray:
        return np.repeat(reduce.reduceat(values, self.starts, axis=-1), self.sizes, axis=-1)

    def _by_slot(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.slots, values, self.n_offsets)

    def evaluate(self, unknowns: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log-likelihood, and each candidate's chance."""
        weights, item_offsets = np.split(unknowns.astype(np.float32), [len(self.columns)])
        logits = np.einsum("t,tc->c", weights, self.columns)
        logits[self.places] += item_offsets[self.slots]
        logits -= self._by_user(np.maximum, logits)
        logits -= np.log(self._by_user(np.add, np.exp(logits)))
        return -float((self.targets * logits).sum(dtype=float)), np.exp(logits)

    def derivatives(self, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centred = self.columns - self._by_user(np.add, self.columns * chances)
        weighted, some = centred * chances, chances[self.places]
        gradient = -np.einsum("tc,c->t", centred, self.targets, dtype=float)
        across = np.array([self._by_slot(row[self.places]) for row in weighted])
        table = np.zeros((self.n_offsets, len(self.starts)), np.float32)
        table[self.slots, self.owners] = some
        among = np.diag(self._by_slot(some)) - np.einsum("su,tu->st", table, table)
        hessian = np.block([[np.einsum("sc,tc->st", weighted, centred), across], [across.T, among]])
        gradient = np.append(gradient, self._by_slot(some - self.targets[self.places]))
        # The diagonal outweighs the rounding, for columns that are nearly the same.
        return gradient, hessian + 1e-4 * np.diag(hessian.diagonal())


def least_loss(choices: Choices, scores: np.ndarray) -> float:
    """Return the negative log-likelihood of the choices, under the best multiple of some scores."""
    likelihood = _Likelihood(choices, [scores])

    def loss(multiple: float) -> float:
        return likelihood.evaluate(np.append(multiple, np.zeros(likelihood.n_offsets)))[0]

    return float(minimize_scalar(loss, bounds=(0, 4), options={"xatol": 0.003}).fun)


def likeliest_weights(choices: Choices, weights: Weights, rules: Mapping[str, Rule]) -> Weights:
    """Return weights for the parts that have a rule here. The others keep theirs."""
    if len(choices.owners) == 0 or not rules:
        return {}
    fixed = choices.scores({name: weights[name] for name in weights if name not in rules})
    likelihood = _Likelihood(choices, [fixed, *(choices.values[name] for name in rules)])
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

    def evaluate(tried: np.ndarray) -> tuple[float, np.ndarray]:
        loss, chances = likelihood.evaluate(tried)
        return loss + ((errors @ (tried - usual)) ** 2).sum() / 2, chances

    (loss, chances), precision = evaluate(found), errors.T @ errors
    for _ in range(_MOST_ROUNDS):  # Newton's method, within the limits.
        gradient, hessian = likelihood.derivatives(chances)
        gradient += precision @ (found - usual)
        root = np.linalg.cholesky(hessian + precision)
        bounds = (lowest - found, np.inf)
        step = lsq_linear(root.T, np.linalg.solve(root, -gradient), bounds, "bvls").x
        while -step @ gradient > _TOLERANCE and (moved := evaluate(found + step))[0] > loss:
            step /= 2
        if -step @ gradient <= _TOLERANCE:
            break
        found, (loss, chances) = np.maximum(found + step, lowest), moved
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
    ndcgs = np.array([choices.ndcg(base + weight * line) for weight in rule.grid])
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


def choose_weights(trial: Model, earlier: Inputs, lists: Mapping[str, Choices]) -> WeightTable:
    """Return the weights of every type of list, given a trial's model with the default ones."""
    free = free_rules(trial.terms, earlier)
    table, unseen = dict(trial.weights), lists[ONLY_NEW]
    settled: dict[str, float] = {}
    # Likelihood misjudges links on random hold-outs, and among cold items.
    is_needed = earlier.pairs.has_times or not all(r.grid or r.is_cold for r in free.values())
    for name, rule in free.items():
        if rule.grid and (rule.is_cold or not is_needed):
            settled[name] = along_grid(unseen, {**table[ONLY_NEW], **settled}, name, rule)
    for list_type in table.keys() & lists:
        choices, weights = lists[list_type], {**table[list_type], **settled}
        open_names = (name for name in weights if name in free and name not in settled)
        parts = trial.predictor.parts
        rules = {name: narrow_prior(free[name], parts[name], choices) for name in open_names}
        table[list_type] = weights = {**weights, **likeliest_weights(choices, weights, rules)}
        for name, rule in rules.items():
            if rule.grid and weights[name]:
                lower = rule._replace(grid=tuple(weights[name] * _SHARES))
                weights[name] = along_grid(choices, weights, name, lower)
        for term in trial.terms:
            baseline = {n: r.baseline_weight for n, r in term.rules.items() if r.baseline_weight}
            if baseline and baseline.keys() <= rules.keys():
                table[list_type] = blend_with_baseline(choices, table[list_type], baseline)
    return table


def with_given_weights(
    table: WeightTable, terms: Iterable[Term | type[Term]], inputs: Inputs
) -> WeightTable:
    given = {name: inputs.given(rule.parameter) for name, rule in rules_of(terms).items()}
    fixed = {name: weight for name, weight in given.items() if weight is not None}
    return {key: {n: fixed.get(n, w) for n, w in each.items()} for key, each in table.items()}
