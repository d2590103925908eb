"""The rows that training changes, what an epoch reports of them, and the model that they make."""

import copy
from typing import NamedTuple

import numpy as np
from implicit.recommender_base import ModelFitError
from scipy.sparse import csr_matrix

from .._kernels import group
from .._kernels.arrays import bias_of, join, read_only, vectors_of
from ..samplers._base import Proposal, Sampler, TrainingState
from .factors import FactorModel
from .fold_in import count_steps
from .settings import Settings, TrainingData


class UserRows(NamedTuple):
    """Some users' rows, in float32."""

    vectors: np.ndarray  # (users, factors padded to LANES)
    squares: np.ndarray  # (users,) Adagrad's sums


class ItemRows(NamedTuple):
    """The items' rows, in float32."""

    vectors: np.ndarray  # (items, factors padded to LANES)
    bias: np.ndarray  # (items,)
    squares: np.ndarray  # (items, 2) Adagrad's sums, for the vector and for the bias


def ask_sampler(
    sampler: Sampler,
    data: TrainingData,
    settings: Settings,
    rows: tuple[UserRows, ItemRows],
    passes: int,
    rng: np.random.Generator,
) -> Proposal:
    """Return the sampler's next proposal, unchecked."""
    (users, items), matrix = rows, data.matrix
    arrays = tuple(read_only(array) for array in (matrix.data, matrix.indices, matrix.indptr))
    state = TrainingState(
        interactions=csr_matrix(arrays, shape=matrix.shape),
        item_counts=read_only(data.item_counts),
        user_vectors=read_only(users.vectors[:, : settings.factors]),
        item_vectors=read_only(items.vectors[:, : settings.factors]),
        item_bias=read_only(items.bias),
        temperature=settings.loss.temperature,
        epoch=passes,
        rng=rng,
        num_threads=settings.num_threads,
    )
    return sampler.propose(state)


def longest(vectors: np.ndarray) -> float:
    """Return the greatest length of a row."""
    return float(np.einsum("ij,ij->i", vectors, vectors).max(initial=0.0)) ** 0.5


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
    """Return a model with copies of the items, and without users."""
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


# A healthy fit starts at a loss of ln 2, and its factors stay near 1.
_DIVERGED_LOSS, DIVERGED_FACTOR = 10.0, 100.0


class DivergenceError(ModelFitError, ValueError):
    """Caught both by programs written for implicit and by those written for scikit-learn."""


class EpochReport(NamedTuple):
    """Averages and counts over one epoch's interactions."""

    loss: float
    effective_sample_size: float
    correct: int
    skipped: int


def is_bounded(users: UserRows, items: ItemRows) -> bool:
    """Say whether the factors are of a size that a fit can give."""
    arrays, limit = (users.vectors, items.vectors, items.bias), DIVERGED_FACTOR
    return all(-limit < a.min(initial=0) <= a.max(initial=0) < limit for a in arrays)


def checked_report(
    totals: np.ndarray, n_entries: int, bounded: bool, factors: int, epoch: int
) -> EpochReport:
    """Return the report of an epoch, counted from 1, unless it diverged."""
    weight = totals[group.WEIGHT] or 1.0
    loss, size = totals[group.LOSS] / weight, totals[group.SAMPLE_SIZE] / weight
    # Long vectors take long first steps, from which they recover.
    if not (bounded and loss < _DIVERGED_LOSS * max(1, factors / 64)):
        raise DivergenceError(f"The fit diverged in epoch {epoch}. Lower learning_rate.")
    skipped = n_entries - int(totals[group.COMPARED])
    return EpochReport(loss, size, int(totals[group.CORRECT]), skipped)
