"""The likelihood of held-out choices under a softmax, and Newton's method for its maximum."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.optimize import nnls

from .._evaluation.holdouts import FEWEST_USERS
from .._kernels.arrays import aligned_zeros, padded
from .._kernels.choices import Design, add_likelihood
from .._kernels.threads import in_parallel
from .._serving.score import Weights
from .choices import Choices

_MOST_ROUNDS, _TOLERANCE, _LONGEST_STEP = 30, 0.05, 1e3
# A block takes about a millisecond, which is worth waking a thread for.
_VALUES_PER_BLOCK = 2**18
# These many rows stay in the cache while their columns are written.
_ROWS_PER_COPY = 2**12
_LARGEST_MULTIPLE, _SHARPNESS_LOGS = 4.0, (-6.0, 2.0)

Derivatives = tuple[float, np.ndarray, np.ndarray]  # A loss, its gradient and its Hessian.


class Likelihood:
    """Of some choices, given weights for columns of values, and then some items' offsets."""

    def __init__(self, choices: Choices, columns: list[np.ndarray], most_offsets: int) -> None:
        starts, owners = np.append(choices.starts, len(choices.owners)), choices.owners
        cuts = np.append(np.unique(owners[:: _VALUES_PER_BLOCK // (1 + len(columns))]), len(starts))
        self.blocks = [starts[first : stop + 1] for first, stop in pairwise(cuts)]
        # Every user counts the same.
        targets = choices.is_chosen / np.bincount(owners, choices.is_chosen)[owners]
        presence = np.bincount(choices.items, targets + 1 / np.diff(starts)[owners])
        leaders = np.argsort(-presence, kind="stable")[:most_offsets]
        slots = np.full(len(presence), -1, np.int32)
        slots[leaders] = np.arange(len(leaders))
        values = aligned_zeros(len(owners), padded(len(columns)))

        def fill(block: np.ndarray) -> None:
            for first in range(block[0], block[-1], _ROWS_PER_COPY):
                rows = slice(first, min(first + _ROWS_PER_COPY, block[-1]))
                values[rows, : len(columns)] = np.array([each[rows] for each in columns]).T

        in_parallel(fill, self.blocks)
        self.design = Design(values, targets.astype(np.float32), slots[choices.items], len(columns))
        self.n_offsets, width = len(leaders), values.shape[1]
        # The kernel has each unknown here, between its padding.
        self.places = np.append(np.arange(len(columns)), width + np.arange(len(leaders)))
        self.size, self.chances = width + padded(len(leaders)), np.empty(len(owners), np.float32)

    def evaluate(self, unknowns: np.ndarray) -> Derivatives:
        """Return the negative log-likelihood, its gradient and its Hessian."""
        given = np.zeros(self.size, np.float32)
        given[self.places] = unknowns

        def of_block(starts: np.ndarray) -> tuple[float, np.ndarray]:
            space, out = (np.zeros((n, self.size), np.float32) for n in (2, self.size + 1))
            return add_likelihood(self.design, starts, given, self.chances, space, out), out

        blocks = in_parallel(of_block, self.blocks)
        total = np.sum([out for _, out in blocks], axis=0, dtype=float)
        lower = np.tril(total[np.ix_(self.places, self.places)])
        # The diagonal outweighs the rounding, for columns that are nearly the same.
        hessian = lower + lower.T - (1 - 1e-4) * np.diag(lower.diagonal())
        return sum(loss for loss, _ in blocks), total[-1, self.places], hessian


def minimize(
    evaluate: Callable[[np.ndarray], Derivatives],
    found: np.ndarray,
    lowest: np.ndarray | float,
    highest: float = np.inf,
) -> tuple[np.ndarray, float]:
    """Return where a convex loss is least, and that loss. Only a lone unknown has a ``highest``."""
    loss, gradient, hessian = evaluate(found)
    for _ in range(_MOST_ROUNDS):
        root = np.linalg.cholesky(hessian)
        least = np.maximum(lowest - found, -_LONGEST_STEP)
        wanted = np.linalg.solve(root, -gradient) - least @ root
        step = least + nnls(root.T, wanted, maxiter=_MOST_ROUNDS * len(least))[0]
        step = np.minimum(step, highest - found)
        while -step @ gradient > _TOLERANCE and (moved := evaluate(found + step))[0] > loss:
            step /= 2
        if -step @ gradient <= _TOLERANCE:
            break
        found, (loss, gradient, hessian) = np.maximum(found + step, lowest), moved
    return found, loss


def least_loss(choices: Choices, scores: np.ndarray) -> float:
    """Return the negative log-likelihood of the choices, under the best multiple of some scores."""
    likelihood = Likelihood(choices, [scores], 0)

    def evaluate(multiple: np.ndarray) -> Derivatives:
        loss, gradient, hessian = likelihood.evaluate(multiple)
        return loss, gradient, hessian + 1e-6  # Scores that are all equal have no curvature.

    return minimize(evaluate, np.ones(1), 0, _LARGEST_MULTIPLE)[1]


def sharpness_of(choices: Choices, weights: Weights) -> float:
    """Return the likeliest multiple that turns a score into the log of an item's odds."""
    if len(choices.starts) < FEWEST_USERS:
        return 1.0
    likelihood = Likelihood(choices, [choices.scores(weights)], 0)

    def evaluate(log: np.ndarray) -> Derivatives:
        multiple = np.exp(log)
        loss, gradient, hessian = likelihood.evaluate(multiple)
        slope = multiple * gradient
        # The log has a normal prior. A negative slope is left out, to keep the curvature positive.
        return loss + log @ log, slope + 2 * log, multiple**2 * hessian + slope.clip(0) + 2

    return float(np.exp(minimize(evaluate, np.zeros(1), *_SHARPNESS_LOGS)[0][0]))
