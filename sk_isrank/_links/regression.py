"""Weigh the terms of a score, by how well they pick held-out items among likely ones.

Taste always has the weight 1. A softmax regression proposes the others, and since likelihood is not
NDCG, they are followed only as far as the held-out NDCG agrees.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from .._evaluation.measures import discounts
from .._ranking.terms import Weights

# The relative standard error of a difference in NDCG, for a single user.
_NOISE = 0.7
_LENGTH, _STEPS = 20, (0.0, 0.25, 0.5, 0.75, 1.0)
# A trial's targets lie nearer to the histories than a list's will, which flatters every term. So a
# whole step has to gain this many standard errors more than none.
_DOUBT = 4.0
# A term is kept if its weight is this many standard errors from 0.
_SIGNIFICANT = 2.0
# The regression's own weight of taste, which divides the others, is near 2 on real data.
_LEAST_SHARPNESS = 0.25
_RIDGE, _MOST_ROUNDS, _TOLERANCE = 0.05, 30, 0.01


def beliefs(scores: np.ndarray, n_users: int) -> np.ndarray:
    """Return how likely each NDCG is to be the best. An average by these is steadier than it."""
    return np.asarray(softmax(scores / (_NOISE * scores.max() / np.sqrt(n_users) or 1.0)))


@dataclass(frozen=True, eq=False)
class Choices:
    """Candidates of held-out users, user after user. Each user chose one or more of theirs."""

    owners: np.ndarray  # (candidates,) from 0, without gaps
    is_chosen: np.ndarray  # (candidates,)
    values: Mapping[str, np.ndarray]  # (candidates,) for each term
    n_targets: np.ndarray  # (users,) with those that are not candidates
    n_measured: int  # The users with a target, even if it is no candidate.

    @classmethod
    def among(
        cls,
        owners: np.ndarray,
        is_chosen: np.ndarray,
        values: Mapping[str, np.ndarray],
        n_targets: np.ndarray,
        is_offered: np.ndarray,
    ) -> "Choices":
        """Return the offered candidates, of the users who chose one of them."""
        has_chosen = np.bincount(owners, is_chosen & is_offered, len(n_targets)) > 0
        kept = np.flatnonzero(is_offered & has_chosen[owners])
        return cls(
            (np.cumsum(has_chosen) - 1)[owners[kept]],
            is_chosen[kept],
            {name: column[kept].astype(np.float64) for name, column in values.items()},
            n_targets[has_chosen],
            int(np.count_nonzero(n_targets)),
        )

    @cached_property
    def starts(self) -> np.ndarray:
        """Each user's first candidate."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    def scores(self, weights: Weights) -> np.ndarray:
        """Return the candidates' scores."""
        return np.asarray(sum(weights[name] * self.values[name] for name in weights))

    def ndcg(self, weights: Weights) -> float:
        """Return the mean NDCG of the candidates in the order of their scores."""
        scores, users = self.scores(weights), self.owners[self.is_chosen]
        # One key for the user and the score sorts ten times as fast as two.
        keys = self.owners * (np.ptp(scores) + 1) - scores
        places = np.searchsorted(np.sort(keys), keys[self.is_chosen], "right") - 1
        places -= self.starts[users]
        gains = np.append(discounts(_LENGTH), 0)[np.minimum(places, _LENGTH)]
        ideals = np.cumsum(discounts(_LENGTH))[np.minimum(self.n_targets, _LENGTH) - 1]
        return float(np.sum(gains / ideals[users])) / self.n_measured


class _Softmax:
    """The regression of users' choices on columns of values. Every user counts the same."""

    def __init__(self, choices: Choices, columns: list[np.ndarray]) -> None:
        self.owners, self.starts = choices.owners, choices.starts
        self.columns = np.array(columns)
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


def _likeliest(
    choices: Choices, fixed: Weights, names: list[str], signed: Collection[str]
) -> dict[str, float]:
    regression = _Softmax(choices, [choices.scores(fixed), *(choices.values[n] for n in names)])
    is_signed = np.array([True, *(name in signed for name in names)])
    everything = np.ones(len(is_signed), bool)
    weights, free = _drop_weak(*regression.solve(everything * 0.0, everything), is_signed)
    free[0], weights[0] = weights[0] > _LEAST_SHARPNESS, max(weights[0], _LEAST_SHARPNESS)
    weights = regression.solve(weights, free)[0]
    weights = np.where(is_signed, weights, np.maximum(weights, 0))
    relative = weights[1:] / max(weights[0], _LEAST_SHARPNESS)
    return dict(zip(names, relative.tolist(), strict=True))


def fit_weights(
    choices: Choices,
    fixed: Weights,
    start: Weights,
    trusted: Collection[str],
    signed: Collection[str],
) -> dict[str, float]:
    """Return weights for the terms of ``start``, which stay there if nothing does better.

    The ``trusted`` terms get the regression's own weights, and ``fixed`` has all the others. Only a
    term in ``signed`` may get a negative weight.
    """
    likeliest = _likeliest(choices, fixed, [*start, *trusted], signed)
    start = {**start, **{name: likeliest[name] for name in trusted}}

    def after(step: float) -> dict[str, float]:
        return {name: (1 - step) * start[name] + step * likeliest[name] for name in start}

    scores = np.array([choices.ndcg({**fixed, **after(step)}) for step in _STEPS])
    if scores.argmax() == 0:
        return dict(start)
    chances = beliefs(scores, choices.n_measured) * np.exp(-_DOUBT * np.array(_STEPS))
    return after(float(np.average(_STEPS, weights=chances)))
