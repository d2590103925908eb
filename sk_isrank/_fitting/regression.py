"""A softmax regression, which finds the weights under which users' choices are likeliest.

Each weight has a normal prior around its default. So a small hold-out moves it little, and an
empty one not at all. A leading item may do better or worse than any part foresaw, for all users at
once. That offset is estimated beside the weights, so that it counts once and not for each user.
"""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import lsq_linear, minimize_scalar

from .._serving.score import Weights
from .._terms.term import Rule
from .choices import Choices

# The regression has a weight for taste too, which then divides the others. It is near 2 on real
# data. Where taste tells nothing, the lower limit keeps the others finite.
_USUAL_SHARPNESS, _SHARPNESS_SPREAD, _LEAST_SHARPNESS = 2.0, 1.0, 0.25
_MOST_ROUNDS, _TOLERANCE = 30, 0.05
# This many leading items each have an offset, with this standard deviation.
_MOST_OFFSETS, _OFFSET_SPREAD = 48, 0.4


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
        """Return its gradient and its Hessian."""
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
    nothing, parts = np.zeros(likelihood.n_offsets), slice(1, 1 + len(rules))
    found = np.array([1.0, *(weights[name] for name in rules), *nothing])
    lowest = np.full(len(found), -np.inf)
    lowest[: parts.stop] = (
        _LEAST_SHARPNESS,
        *(-np.inf if r.is_signed else 0 for r in rules.values()),
    )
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
        step = lsq_linear(
            root.T, np.linalg.solve(root, -gradient), (lowest - found, np.inf), "bvls"
        ).x
        while -step @ gradient > _TOLERANCE and (moved := evaluate(found + step))[0] > loss:
            step /= 2
        if -step @ gradient <= _TOLERANCE:
            break
        found, (loss, chances) = np.maximum(found + step, lowest), moved
    return dict(zip(rules, (found[parts] / found[0]).tolist(), strict=True))
