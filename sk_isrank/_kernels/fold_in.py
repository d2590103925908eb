"""Solve for users' vectors from their histories, with the items held still."""

import numpy as np

from . import simd
from .arithmetic import dot, load_up_to, random_bits
from .arrays import Interactions
from .compiler import kernel, subroutine
from .group import GroupSpace, Objective, evaluate_group
from .simd import LANES

# A longer history is visited a part at a time, which bounds the cost of one user.
MOST_POSITIVES = 512
# The length of a user's first step, which is near that of a trained vector for any ``factors``.
FIRST_STEP = 0.9
START_SQUARES = 0.005


@subroutine
def _start_at_mean(objective: Objective, history: np.ndarray, user: np.ndarray) -> None:
    vectors = objective.item_vectors
    for offset in range(0, objective.factors, LANES):
        sums = simd.zeros(user)
        for item in history:
            start = item * vectors.shape[1] + offset
            sums = sums + load_up_to(vectors, start, objective.factors - offset)
        simd.store(user, offset, sums / len(history))


@kernel
def fold_in_rows(
    objective: Objective,
    data: Interactions,
    start: int,
    n_steps: int,
    users: np.ndarray,
    space: GroupSpace,
) -> None:
    """Fill the zeroed, padded ``users`` with the vectors of the rows from ``start`` on.

    Each starts at the mean of its items' vectors, and takes Adagrad steps on its whole loss. The
    random numbers are keyed by the row's items, so equal histories give equal vectors.
    """
    for row in range(start, start + len(users)):
        user, history = users[row - start], data.indices[data.indptr[row] : data.indptr[row + 1]]
        if len(history) == 0:
            continue
        _start_at_mean(objective, history, user)
        key = np.uint64(len(history))
        for item in history:
            key = random_bits(key, item)
        n_parts, squares = (len(history) - 1) // MOST_POSITIVES + 1, START_SQUARES
        for step in range(n_steps):
            _, _, weight = evaluate_group(
                objective, data, row, step % n_parts, n_parts, user, random_bits(key, step), space
            )
            if weight == 0:
                break
            for offset in range(0, len(user), LANES):
                mean = simd.load(space.gradient, offset) / weight
                gradient = simd.fma(simd.load(user, offset), objective.regularization, mean)
                simd.store(space.gradient, offset, gradient)
            squares += dot(space.gradient, space.gradient)
            size = -FIRST_STEP * (1 - step / n_steps) / np.sqrt(squares)
            for offset in range(0, len(user), LANES):
                moved = simd.fma(simd.load(space.gradient, offset), size, simd.load(user, offset))
                simd.store(user, offset, moved)


@kernel
def fill_pulls(
    objective: Objective,
    data: Interactions,
    start: int,
    users: np.ndarray,
    space: GroupSpace,
    out: np.ndarray,
) -> None:
    """Set the zeroed ``out``, for each entry of the rows from ``start`` on, to minus its slope.

    ``users`` are those rows' padded vectors. The draws do not depend on a row's place.
    """
    for row in range(start, start + len(users)):
        first_entry = data.indptr[row]
        n_parts = (data.indptr[row + 1] - first_entry - 1) // MOST_POSITIVES + 1
        for part in range(n_parts):
            count, _, _ = evaluate_group(
                objective, data, row, part, n_parts, users[row - start], random_bits(0, part), space
            )
            for n in range(count):
                out[first_entry + part + n * n_parts] = -space.slopes[n]
