"""The rows that training changes, and what is made of them between epochs."""

import copy
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from .._factor_model import FactorModel
from .._kernels.arrays import read_only
from .._kernels.layout import bias_of, join, vectors_of
from .._proposal import Proposal
from ..samplers._base import Sampler, TrainingState
from .data import TrainingData
from .fold_in import count_steps
from .settings import Settings


class Users(NamedTuple):
    """Some users' rows, in float32."""

    vectors: np.ndarray  # (users, factors padded to LANES)
    squares: np.ndarray  # (users,) Adagrad's sums


class Items(NamedTuple):
    """The items' rows, in float32."""

    vectors: np.ndarray  # (items, factors padded to LANES)
    bias: np.ndarray  # (items,)
    squares: np.ndarray  # (items, 2) Adagrad's sums, for the vector and for the bias


def ask_sampler(
    sampler: Sampler,
    data: TrainingData,
    settings: Settings,
    rows: tuple[Users, Items],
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
    items: Items, longest_user: float, sampler: Sampler, data: TrainingData, settings: Settings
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
