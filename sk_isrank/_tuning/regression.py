"""A softmax regression, which finds the weights under which users' choices are likeliest."""

import numpy as np

from .trial import Choices

# A part is kept if its weight is this many standard errors from 0.
_SIGNIFICANT = 2.0
# The regression's own weight of taste, which divides the others, is near 2 on real data.
_LEAST_SHARPNESS = 0.25
_RIDGE, _MOST_ROUNDS, _TOLERANCE = 0.05, 30, 0.01


class _Softmax:
    """The regression of users' choices on columns of values. Every user counts the same."""

    def __init__(self, choices: Choices, columns: list[np.ndarray]) -> None:
        self.owners, self.starts = choices.owners, choices.starts
        self.columns = np.array(columns, np.float64)
        # Only differences among a user's candidates matter.
        self.columns -= self.columns[:, self.starts[self.owners]]
        self.ridges = _RIDGE * self.columns.var(axis=1) + 1e-9
        self.targets = choices.is_chosen / np.bincount(self.owners, choices.is_chosen)[self.owners]
        self.chosen_means = self._means(self.targets)

    def _means(self, chances: np.ndarray) -> np.ndarray:
        return np.add.reduceat(self.columns * chances, self.starts, axis=1)

    def _evaluate(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss, and each candidate's chance."""
        logits = np.einsum("t,tc->c", weights, self.columns)
        logits -= np.maximum.reduceat(logits, self.starts)[self.owners]
        logits -= np.log(np.add.reduceat(np.exp(logits), self.starts))[self.owners]
        return (self.ridges * weights**2).sum() / 2 - (self.targets * logits).sum(), np.exp(logits)

    def solve(
        self, weights: np.ndarray, free: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Move the free weights by Newton's method. Also return the Hessian and the gradients."""
        loss, chances = self._evaluate(weights)
        for _ in range(_MOST_ROUNDS):
            means = self._means(chances)
            hessian = np.empty((len(weights),) * 2)
            for n, column in enumerate(self.columns):
                products = np.einsum("c,tc->t", column * chances, self.columns[n:])
                hessian[n, n:] = hessian[n:, n] = products
            hessian += np.diag(self.ridges) - np.einsum("su,tu->st", means, means)
            gradients = means - self.chosen_means
            gradient, step = gradients.sum(axis=1) + self.ridges * weights, np.zeros(len(weights))
            step[free] = np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
            if (step * gradient).sum() < _TOLERANCE:
                break
            while (moved := self._evaluate(weights - step))[0] > loss:
                step /= 2
            weights, (loss, chances) = weights - step, moved
        return weights, hessian, gradients


def _drop_weak(
    weights: np.ndarray, hessian: np.ndarray, gradients: np.ndarray, is_signed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Set the least certain weight after the first to 0, let the others make up for it, and go on.

    Return the weights and which are left. The errors allow for one user's choices being alike.
    """
    is_left, spread = np.ones(len(weights), bool), np.einsum("su,tu->st", gradients, gradients)
    while len(left := np.flatnonzero(is_left)) > 1:
        inverse = np.linalg.inv(hessian[np.ix_(left, left)])
        variances = np.einsum("st,tu,us->s", inverse, spread[np.ix_(left, left)], inverse)
        sizes = np.where(is_signed, np.abs(weights), weights)[left]
        certainties = sizes / np.sqrt(np.maximum(variances, 1e-12))
        if certainties[weakest := 1 + certainties[1:].argmin()] >= _SIGNIFICANT:
            break
        weights[left] -= weights[left[weakest]] * inverse[weakest] / inverse[weakest, weakest]
        is_left[left[weakest]] = False
    return weights * is_left, is_left


def likeliest_weights(
    choices: Choices, fixed: np.ndarray, columns: list[np.ndarray], signed: list[bool]
) -> np.ndarray:
    """Return the columns' weights, beside ``fixed`` scores. Only signed ones may be negative."""
    regression, is_signed = _Softmax(choices, [fixed, *columns]), np.array([True, *signed])
    everything = np.ones(len(is_signed), bool)
    weights, free = _drop_weak(*regression.solve(everything * 0.0, everything), is_signed)
    free[0], weights[0] = weights[0] > _LEAST_SHARPNESS, max(weights[0], _LEAST_SHARPNESS)
    weights = regression.solve(weights, free)[0]
    weights = np.where(is_signed, weights, np.maximum(weights, 0))
    return np.asarray(weights[1:] / max(weights[0], _LEAST_SHARPNESS))
