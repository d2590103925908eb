"""The vectors that training starts from, padded for the kernels."""

import numpy as np

from .._kernels.arrays import aligned_zeros, padded
from .._kernels.group import Interactions
from .._kernels.layout import is_trained, vectors_of
from .._kernels.products import walk_step
from .._kernels.simd import LANES
from .._kernels.threads import for_each_block
from .settings import Settings

_NOISE_LENGTH, _WALK_LENGTH, _WALK_STEPS = 0.15, 0.7, 2
_USERS_PER_CALL = 16_384


def _set_lengths(vectors: np.ndarray, factors: int, length: float) -> np.ndarray:
    vectors[:, factors:] = 0
    vectors *= (length / np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + 1e-30))[:, None]
    return vectors


def noise_vectors(n_rows: int, factors: int, rng: np.random.Generator) -> np.ndarray:
    """Return short vectors in random directions."""
    vectors = aligned_zeros(n_rows, padded(factors))
    rng.random(dtype=np.float32, out=vectors)
    vectors -= 0.5
    return _set_lengths(vectors, factors, _NOISE_LENGTH)


def walk_vectors(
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
    _set_lengths(users, settings.factors, _WALK_LENGTH)
    return users, _set_lengths(items, settings.factors, _WALK_LENGTH)


def continue_from(previous: np.ndarray | None, vectors: np.ndarray) -> np.ndarray:
    """Copy the trained rows of served factors into ``vectors``, and return those rows."""
    if previous is None:
        return np.empty(0, np.intp)
    trained = np.flatnonzero(is_trained(previous))
    known = vectors_of(previous)[trained]
    vectors[trained, : known.shape[1]] = known
    return trained
