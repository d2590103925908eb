"""The likelihood of users' choices under a softmax over each one's candidates, and their places."""

from typing import NamedTuple

import numpy as np

from . import simd
from .arithmetic import FOUR_VECTORS, dot
from .compiler import kernel, subroutine
from .simd import LANES


class Design(NamedTuple):
    """A logit is a candidate's values times the weights, plus any offset of its item."""

    values: np.ndarray  # (candidates, weights padded to LANES)
    targets: np.ndarray  # (candidates,) They add up to 1 for each user.
    slots: np.ndarray  # (candidates,) int32: the offset's place after the weights, or -1
    n_weights: int


@subroutine
def _add_multiple(values: np.ndarray, multiple: float, out: np.ndarray) -> None:
    for offset in range(0, len(values), LANES):
        added = simd.fma(simd.load(values, offset), multiple, simd.load(out, offset))
        simd.store(out, offset, added)


@kernel
def add_likelihood(
    design: Design,
    starts: np.ndarray,
    unknowns: np.ndarray,
    chances: np.ndarray,
    space: np.ndarray,
    out: np.ndarray,
) -> float:
    """Return some users' negative log-likelihood, and add its derivatives to ``out``.

    ``out`` has the lower triangle of the Hessian, and then a row for the gradient. ``chances`` has
    room for every candidate, and ``space`` two rows as long as the padded ``unknowns``.
    """
    (values, targets, slots, n_weights), loss = design, 0.0
    width, gradient = values.shape[1], out[-1]
    mean, centred = space[0], space[1, :width]
    for user in range(len(starts) - 1):
        candidates = range(starts[user], starts[user + 1])
        best, total = np.float32(-np.inf), np.float32(0)
        for n in candidates:
            offset = unknowns[width + slots[n]] if slots[n] >= 0 else np.float32(0)
            chances[n] = dot(values[n], unknowns) + offset
            best = max(best, chances[n])
        for n in candidates:
            loss -= targets[n] * (chances[n] - best)
            chances[n] = np.exp(chances[n] - best)
            total += chances[n]
        loss += np.log(total)
        for column in range(len(mean)):
            mean[column] = 0
        for n in candidates:
            chances[n] /= total
            _add_multiple(values[n], chances[n], mean)
            if slots[n] >= 0:
                mean[width + slots[n]] = chances[n]
        for n in candidates:
            for offset in range(0, width, LANES):
                simd.store(centred, offset, simd.load(values[n], offset) - simd.load(mean, offset))
            _add_multiple(centred, -targets[n], gradient)
            for row in range(n_weights):
                _add_multiple(centred, chances[n] * centred[row], out[row])
            if slots[n] >= 0:
                row = width + slots[n]
                _add_multiple(centred, chances[n], out[row])
                _add_multiple(mean[width:], -chances[n], out[row, width:])
                out[row, row] += chances[n]
                gradient[row] += chances[n] - targets[n]
    return loss


@kernel
def fill_places(
    scores: np.ndarray,
    starts: np.ndarray,
    some: np.ndarray,
    owners: np.ndarray,
    most: int,
    out: np.ndarray,
) -> None:
    """Set ``out`` to some candidates' places among their owners', up to ``most``. A tie is lost."""
    for n, candidate in enumerate(some):
        place, stop = -1, starts[owners[n] + 1]
        for first in range(starts[owners[n]], stop, FOUR_VECTORS):
            for other in range(first, min(first + FOUR_VECTORS, stop)):
                place += scores[np.uint64(other)] >= scores[candidate]
            if place >= most:
                break
        out[n] = min(place, most)
