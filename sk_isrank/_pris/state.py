"""The rows that training changes: their start, their report after an epoch, and their model.

On a GPU the rows are tensors, so what changes or measures them here suits both kinds of array.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from implicit.recommender_base import ModelFitError
from scipy.sparse import csr_matrix

from .._kernels import group
from .._kernels.arrays import (
    aligned_zeros,
    as_interactions,
    bias_of,
    is_trained,
    join,
    mapped,
    padded,
    read_only,
    vectors_of,
)
from .._kernels.products import walk_step
from .._kernels.simd import LANES
from .._kernels.threads import for_each_block
from ..samplers._base import Sampler, TrainingState
from .factors import FactorModel
from .fold_in import count_steps
from .settings import Settings, TrainingData, is_long_fit

# A healthy fit starts at a loss of ln 2, and its factors stay near 1.
_DIVERGED_LOSS, DIVERGED_FACTOR = 10.0, 100.0

_NOISE_LENGTH, _WALK_STEPS = 0.15, 2
# A short fit needs the head start of long vectors. Short ones leave a long fit less noise.
_WALK_LENGTH, _LONG_FIT_WALK_LENGTH = 0.7, 0.4
_USERS_PER_CALL = 16_384
# Adagrad's sums start above zero, so that the first steps follow the size of the gradient.
_START_SQUARES, _START_BIAS_SQUARES = 0.05, 1.0
# Users' sums are not saved. With fresh ones, a few long histories would overshoot in an update.
_SQUARES_PER_INTERACTION = 0.3
_POPULARITY_SLOPE = 0.3


class UserRows(NamedTuple):
    """Some users' rows, in float32."""

    vectors: np.ndarray  # (users, factors padded to LANES)
    squares: np.ndarray  # (users,) Adagrad's sums


class ItemRows(NamedTuple):
    """The items' rows, in float32."""

    vectors: np.ndarray  # (items, factors padded to LANES)
    bias: np.ndarray  # (items,)
    squares: np.ndarray  # (items, 2) Adagrad's sums, for the vector and for the bias


def sampler_inputs(
    data: TrainingData, settings: Settings, passes: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Return the fields of a ``TrainingState`` that are not factors."""
    matrix = data.matrix
    arrays = tuple(read_only(array) for array in (matrix.data, matrix.indices, matrix.indptr))
    return {
        "interactions": csr_matrix(arrays, shape=matrix.shape),
        "item_counts": read_only(data.item_counts),
        "temperature": settings.loss.temperature,
        "epoch": passes,
        "rng": rng,
        "num_threads": settings.num_threads,
    }


def sampler_arrays(users: UserRows, items: ItemRows, factors: int) -> dict[str, Any]:
    return {
        "user_vectors": users.vectors[:, :factors],
        "item_vectors": items.vectors[:, :factors],
        "item_bias": items.bias,
    }


def training_state(
    data: TrainingData,
    settings: Settings,
    rows: tuple[UserRows, ItemRows],
    passes: int,
    rng: np.random.Generator,
) -> TrainingState:
    """Return what a sampler sees."""
    arrays = sampler_arrays(*rows, settings.factors)
    views: dict[str, Any] = {name: read_only(array) for name, array in arrays.items()}
    return TrainingState(**sampler_inputs(data, settings, passes, rng), **views)


def _squared_lengths(vectors: Any) -> Any:
    if isinstance(vectors, np.ndarray):
        return np.einsum("ij,ij->i", vectors, vectors)  # It needs no temporary array.
    return vectors.square().sum(1)


def _weighted_sum(weights: Any, vectors: Any) -> Any:
    if isinstance(vectors, np.ndarray):
        return np.einsum("i,ij->j", weights, vectors)
    return (weights[:, None] * vectors).sum(0)


def longest(vectors: np.ndarray) -> float:
    return float(_squared_lengths(vectors).max()) ** 0.5 if len(vectors) else 0.0


def bury_untrained(items: np.ndarray, longest_user: float, item_counts: np.ndarray) -> None:
    """Give the items without users no vector, and a bias that no trained item's score reaches."""
    if (untrained := item_counts == 0).any():
        items[untrained] = 0
        reach = longest(vectors_of(items))
        margin = 1 + 2 * reach * max(reach, longest_user, 1)
        bias_of(items)[untrained] = bias_of(items).min() - margin


def as_model(
    items: ItemRows, longest_user: float, sampler: Sampler, data: TrainingData, settings: Settings
) -> FactorModel:
    factors = join(items.vectors[:, : settings.factors], items.bias, settings.dtype)
    bury_untrained(factors, longest_user, data.item_counts)
    return FactorModel(
        item_factors=factors,
        item_counts=data.item_counts,
        item_squares=items.squares.copy(),
        sampler=copy.copy(sampler),
        loss=settings.loss,
        fold_in_steps=count_steps(settings),
    )


class DivergenceError(ModelFitError, ValueError):
    """Caught both by programs written for implicit and by those written for scikit-learn."""


class EpochReport(NamedTuple):
    """Averages and counts over one epoch's interactions."""

    loss: float
    effective_sample_size: float
    correct: int
    skipped: int


def is_bounded(*arrays: np.ndarray) -> bool:
    """Say whether some factors are of a size that a fit can give."""
    limit = DIVERGED_FACTOR
    return all(-limit < float(a.min()) <= float(a.max()) < limit for a in arrays if len(a))


def report_epoch(
    totals: np.ndarray, n_entries: int, bounded: bool, factors: int, epoch: int
) -> EpochReport:
    weight = totals[group.WEIGHT] or 1.0
    loss, size = totals[group.LOSS] / weight, totals[group.SAMPLE_SIZE] / weight
    # Long vectors take long first steps, from which they recover.
    if not (bounded and loss < _DIVERGED_LOSS * max(1, factors / 64)):
        raise DivergenceError(f"The fit diverged in epoch {epoch}. Lower learning_rate.")
    skipped = n_entries - int(totals[group.COMPARED])
    return EpochReport(loss, size, int(totals[group.CORRECT]), skipped)


def _set_lengths(vectors: np.ndarray, factors: int, length: float) -> np.ndarray:
    vectors[:, factors:] = 0
    vectors *= (length / (_squared_lengths(vectors) + 1e-30) ** 0.5)[:, None]
    return vectors


def _noise_vectors(n_rows: int, factors: int, rng: np.random.Generator) -> np.ndarray:
    vectors = aligned_zeros(n_rows, padded(factors))
    rng.random(dtype=np.float32, out=vectors)
    vectors -= 0.5
    return _set_lengths(vectors, factors, _NOISE_LENGTH)


def walk(noise: Any, counts: Any, step: Callable[[Any], Any]) -> Any:
    """Return item vectors that are uniform random numbers, averaged along the interactions.

    Neighbours then start close together. This saves as many epochs as a truncated SVD does, at
    a small part of the cost of one. ``step`` returns each item's sum of its users' mean vectors.
    """
    divisors, shares = counts.clip(min=1)[:, None], counts / max(counts.sum(), 1)
    items = noise
    items -= 0.5
    items /= divisors**0.5
    for _ in range(_WALK_STEPS):
        # What all items share would survive the averaging, and drown the rest.
        items -= _weighted_sum(shares, items)
        items = step(items)
        items /= divisors
    return items


def _walk_in_threads(
    data: TrainingData, settings: Settings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the users' and the items' vectors. Each thread takes some of the columns."""
    width, pairs = padded(settings.factors), as_interactions(data.matrix)
    counts = data.item_counts.astype(np.float32)
    users, items = (mapped(aligned_zeros(n, width)) for n in (data.matrix.shape[0], len(counts)))
    generators = rng.spawn(width // LANES)

    def step(columns: slice, block: np.ndarray) -> np.ndarray:
        sums, means = aligned_zeros(*block.shape), aligned_zeros(_USERS_PER_CALL, LANES)
        for start in range(0, len(users), _USERS_PER_CALL):
            part = means[: len(users) - start]
            walk_step(pairs, start, block, part, sums)
            users[start : start + len(part), columns] = part
        return sums

    def task(columns: slice) -> None:
        noise = aligned_zeros(len(items), LANES)
        generators[columns.start // LANES].random(dtype=np.float32, out=noise)
        items[:, columns] = walk(noise, counts, partial(step, columns))

    for_each_block(task, width, LANES, settings.num_threads)
    return users, items


def _continue_from(previous: np.ndarray | None, vectors: np.ndarray) -> np.ndarray:
    """Copy the trained rows of served factors into ``vectors``, and return those rows."""
    if previous is None:
        return np.empty(0, np.intp)
    trained = np.flatnonzero(is_trained(previous))
    known = vectors_of(previous)[trained]
    vectors[trained, : known.shape[1]] = known
    return trained


def starting_rows(
    data: TrainingData,
    settings: Settings,
    start: FactorModel,
    rng: np.random.Generator,
    walked: tuple[Any, Any] | None = None,
) -> tuple[UserRows, ItemRows]:
    """Return new rows, or copies of those that ``start`` has for the first users and items.

    ``walked`` are the users' and the items' vectors after the walk, if it has been made elsewhere.
    """
    matrix, counts = data.matrix, data.item_counts
    if start.item_factors is None:
        user_vectors, item_vectors = walked or _walk_in_threads(data, settings, rng)
        length = _LONG_FIT_WALK_LENGTH if is_long_fit(settings) else _WALK_LENGTH
        _set_lengths(user_vectors, settings.factors, length)
        _set_lengths(item_vectors, settings.factors, length)
    else:
        user_vectors = _noise_vectors(matrix.shape[0], settings.factors, rng)
        item_vectors = _noise_vectors(matrix.shape[1], settings.factors, rng)
    popularity = _POPULARITY_SLOPE * min(settings.loss.temperature, 1) * np.log1p(counts)
    users = UserRows(user_vectors, np.full(len(user_vectors), _START_SQUARES, np.float32))
    squares = np.full((len(counts), 2), [_START_SQUARES, _START_BIAS_SQUARES], np.float32)
    items = ItemRows(item_vectors, (popularity - popularity.mean()).astype(np.float32), squares)
    _continue_from(start.user_factors, users.vectors)
    trained = _continue_from(start.item_factors, items.vectors)
    if start.item_factors is not None:
        items.bias[trained] = bias_of(start.item_factors)[trained]
    if start.item_squares is not None:
        items.squares[trained] = start.item_squares[trained]
        users.squares[:] += _SQUARES_PER_INTERACTION * np.diff(matrix.indptr)
    if not is_bounded(users.vectors, items.vectors, items.bias):
        raise DivergenceError(
            f"The factors to continue from hold NaN or values past {DIVERGED_FACTOR:g}, which "
            "no fit gives. Fit a new model."
        )
    return users, items
