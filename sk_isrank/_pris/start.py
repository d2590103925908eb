"""The rows that training starts from."""

import numpy as np

from .._kernels.arrays import (
    aligned_zeros,
    as_interactions,
    bias_of,
    is_trained,
    padded,
    vectors_of,
)
from .._kernels.group import Interactions
from .._kernels.products import walk_step
from .._kernels.simd import LANES
from .._kernels.threads import for_each_block
from .factors import FactorModel
from .settings import Settings, TrainingData, is_long_fit
from .state import DIVERGED_FACTOR, DivergenceError, ItemRows, UserRows, is_bounded

_NOISE_LENGTH, _WALK_STEPS = 0.15, 2
# A short fit needs the head start of long vectors. Short ones leave a long fit less noise.
_WALK_LENGTH, _LONG_FIT_WALK_LENGTH = 0.7, 0.4
_USERS_PER_CALL = 16_384
# Adagrad's sums start above zero, so that the first steps follow the size of the gradient.
_START_SQUARES, _START_BIAS_SQUARES = 0.05, 1.0
# Users' sums are not saved. With fresh ones, a few long histories would overshoot in an update.
_SQUARES_PER_INTERACTION = 0.3
_POPULARITY_SLOPE = 0.3


def _set_lengths(vectors: np.ndarray, factors: int, length: float) -> np.ndarray:
    vectors[:, factors:] = 0
    vectors *= (length / np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + 1e-30))[:, None]
    return vectors


def _noise_vectors(n_rows: int, factors: int, rng: np.random.Generator) -> np.ndarray:
    """Return short vectors in random directions."""
    vectors = aligned_zeros(n_rows, padded(factors))
    rng.random(dtype=np.float32, out=vectors)
    vectors -= 0.5
    return _set_lengths(vectors, factors, _NOISE_LENGTH)


def _walk_vectors(
    data: Interactions, item_counts: np.ndarray, settings: Settings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return user and item vectors that are random numbers, averaged along the interactions.

    Neighbours then start close together. This saves as many epochs as a truncated SVD does, at
    a small part of the cost of one.
    """
    width, counts = padded(settings.factors), item_counts.astype(np.float32)
    users, items = aligned_zeros(len(data.indptr) - 1, width), aligned_zeros(len(counts), width)
    divisors, shares = np.maximum(counts, 1)[:, None], counts / max(counts.sum(), 1)
    generators = rng.spawn(width // LANES)

    def walk(columns: slice) -> None:
        block, means = aligned_zeros(len(items), LANES), aligned_zeros(_USERS_PER_CALL, LANES)
        generators[columns.start // LANES].random(dtype=np.float32, out=block)
        block -= 0.5
        block /= np.sqrt(divisors)
        for _ in range(_WALK_STEPS):
            # What all items share would survive the averaging, and drown the rest.
            block -= np.einsum("i,ij->j", shares, block)
            sums = aligned_zeros(*block.shape)
            for start in range(0, len(users), _USERS_PER_CALL):
                part = means[: len(users) - start]
                walk_step(data, start, block, part, sums)
                users[start : start + len(part), columns] = part
            block = np.divide(sums, divisors, out=sums)
        items[:, columns] = block

    for_each_block(walk, width, LANES, settings.num_threads)
    length = _LONG_FIT_WALK_LENGTH if is_long_fit(settings) else _WALK_LENGTH
    _set_lengths(users, settings.factors, length)
    return users, _set_lengths(items, settings.factors, length)


def _continue_from(previous: np.ndarray | None, vectors: np.ndarray) -> np.ndarray:
    """Copy the trained rows of served factors into ``vectors``, and return those rows."""
    if previous is None:
        return np.empty(0, np.intp)
    trained = np.flatnonzero(is_trained(previous))
    known = vectors_of(previous)[trained]
    vectors[trained, : known.shape[1]] = known
    return trained


def starting_rows(
    data: TrainingData, settings: Settings, start: FactorModel, rng: np.random.Generator
) -> tuple[UserRows, ItemRows]:
    """Return new rows, or copies of those that ``start`` has for the first users and items."""
    matrix, counts = data.matrix, data.item_counts
    if start.item_factors is None:
        user_vectors, item_vectors = _walk_vectors(as_interactions(matrix), counts, settings, rng)
    else:
        user_vectors, item_vectors = (
            _noise_vectors(n, settings.factors, rng) for n in matrix.shape
        )
    popularity = _POPULARITY_SLOPE * min(settings.loss.temperature, 1) * np.log1p(counts)
    users = UserRows(user_vectors, np.full(len(user_vectors), _START_SQUARES, np.float32))
    items = ItemRows(
        item_vectors,
        (popularity - popularity.mean()).astype(np.float32),
        np.full((len(counts), 2), [_START_SQUARES, _START_BIAS_SQUARES], np.float32),
    )
    _continue_from(start.user_factors, users.vectors)
    trained = _continue_from(start.item_factors, items.vectors)
    if start.item_factors is not None:
        items.bias[trained] = bias_of(start.item_factors)[trained]
    if start.item_squares is not None:
        items.squares[trained] = start.item_squares[trained]
        users.squares[:] += _SQUARES_PER_INTERACTION * np.diff(matrix.indptr)
    if not is_bounded(users, items):
        raise DivergenceError(
            f"The factors to continue from hold NaN or values past {DIVERGED_FACTOR:g}, which "
            "no fit gives. Fit a new model."
        )
    return users, items
