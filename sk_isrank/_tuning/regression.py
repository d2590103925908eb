"""A softmax regression, which finds the weights under which users' choices are likeliest.

Each weight has a normal prior around its default. So a small hold-out moves it little, and an
empty one not at all.
"""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import lsq_linear

from .._scoring.score import Weights
from .._scoring.term import Rule
from .choices import Choices

# The regression has a weight for taste too, which then divides the others. It is near 2 on real
# data. Where taste tells nothing, the lower limit keeps the others finite.
_USUAL_SHARPNESS, _SHARPNESS_SPREAD, _LEAST_SHARPNESS = 2.0, 1.0, 0.25
_MOST_ROUNDS, _TOLERANCE = 30, 0.05


class _Likelihood:
    """Of some choices, given weights for columns of values. Every user counts the same."""

    def __init__(self, choices: Choices, columns: list[np.ndarray]) -> None:
        self.starts, self.sizes = choices.starts, np.bincount(choices.owners)
        self.columns = np.array(columns, np.float32)
        # Only differences among a user's candidates matter.
        self.columns -= np.repeat(self.columns[:, self.starts], self.sizes, axis=1)
        is_chosen = choices.is_chosen.astype(np.float32)
        self.targets = is_chosen / self._by_user(np.add, is_chosen)

    def _by_user(self, reduce: np.ufunc, values: np.ndarray) -> np.ndarray:
        return np.repeat(reduce.reduceat(values, self.starts, axis=-1), self.sizes, axis=-1)

    def evaluate(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log-likelihood, and each candidate's chance."""
        logits = np.einsum("t,tc->c", weights.astype(np.float32), self.columns)
        logits -= self._by_user(np.maximum, logits)
        logits -= np.log(self._by_user(np.add, np.exp(logits)))
        return -float((self.targets * logits).sum(dtype=float)), np.exp(logits)

    def derivatives(self, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return its gradient and its Hessian."""
        centred = self.columns - self._by_user(np.add, self.columns * chances)
        gradient = -np.einsum("tc,c->t", centred, self.targets, dtype=float)
        hessian = np.einsum("sc,tc->st", centred * chances, centred).astype(float)
        # The diagonal outweighs the rounding, for columns that are nearly the same.
        return gradient, hessian + 1e-4 * np.diag(hessian.diagonal())


def likeliest_weights(choices: Choices, weights: Weights, rules: Mapping[str, Rule]) -> Weights:
    """Return weights for the parts that have a rule here. The others keep theirs."""
    if len(choices.owners) == 0 or not rules:
        return {}
    fixed = choices.scores({name: weights[name] for name in weights if name not in rules})
    likelihood = _Likelihood(choices, [fixed, *(choices.values[name] for name in rules)])
    found = np.array([1.0, *(weights[name] for name in rules)])
    lowest = np.array([_LEAST_SHARPNESS, *(-np.inf if r.is_signed else 0 for r in rules.values())])
    # This turns the distance from the usual weights into standard deviations of the prior.
    errors, usual = np.eye(len(found)), _USUAL_SHARPNESS * found
    errors[1:, 0] = -found[1:]
    errors /= np.c_[[_SHARPNESS_SPREAD, *(_USUAL_SHARPNESS * r.spread for r in rules.values())]]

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
    return dict(zip(rules, (found[1:] / found[0]).tolist(), strict=True))
