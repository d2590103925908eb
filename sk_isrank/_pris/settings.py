"""What training learns from, its checked settings, and how its epochs differ."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._kernels.sparse import count_columns
from .._kernels.threads import count_threads
from ..samplers._base import Sampler
from ..samplers._names import make_sampler
from .factors import Loss

# In a shorter fit, a rate that falls to zero does as well as an average.
_LONG_FIT = 16
_ROUGH_SHARE, _LAST_RATE_SHARE, _FEWEST_DRAWS = 0.6, 0.6, 32


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Some users' histories, and how popular each item is among all users."""

    matrix: csr_array  # canonical
    weights: np.ndarray  # (entries,) or empty, if each counts once
    item_counts: np.ndarray  # (items,) with the users who are absent or held out
    item_chances: np.ndarray | None = None  # (items,) if they are a sample of the catalogue
    user_weights: np.ndarray | None = None  # (users,) if some count for less; part of the weights

    @classmethod
    def of(
        cls,
        matrix: csr_array,
        use_values: bool,
        item_counts: np.ndarray | None = None,
        user_weights: np.ndarray | None = None,
    ) -> "TrainingData":
        """Return the data of a matrix, which by default holds every user."""
        counts = count_columns(matrix) if item_counts is None else item_counts
        weights = value_weights(matrix, use_values)
        lengths = np.diff(matrix.indptr)
        if user_weights is not None:
            each = np.repeat(user_weights[: len(lengths)].astype(np.float32), lengths)
            weights = each * weights if len(weights) else each
        return cls(matrix, weights, counts, None, user_weights)


def value_weights(matrix: csr_array, use_values: bool) -> np.ndarray:
    """Return each interaction's weight in the loss, or nothing when values are not used.

    A weight is ``ln(1 + value / typical)``, scaled to a mean of 1 in its row, where ``typical`` is
    the row's geometric mean. The logarithm tames heavy tails, and working within a row makes the
    weights independent of the unit and of the other users.
    """
    if not use_values or matrix.nnz == 0:
        return np.empty(0, np.float32)
    lengths = np.diff(matrix.indptr)
    starts, lengths = matrix.indptr[:-1][lengths > 0], lengths[lengths > 0]

    def row_means(values: np.ndarray) -> np.ndarray:
        return np.repeat(np.add.reduceat(values, starts) / lengths, lengths)

    logs = np.log(matrix.data, dtype=np.float64)
    weights = np.logaddexp(0.0, logs - row_means(logs))
    return (weights / row_means(weights)).astype(np.float32)


@dataclass(frozen=True)
class Settings:
    """How to train, after the estimator's parameters have been checked."""

    factors: int
    sampler: Sampler  # A clone, which training changes.
    loss: Loss
    group_size: int
    learning_rate: float
    iterations: int
    dtype: np.dtype
    num_threads: int  # The real number, never 0.
    show_progress: bool
    given_threads: int = 0  # The parameter, from which a worker counts its own.
    n_partitions: int = 1
    epoch_share: float = 1.0  # The part of the interactions that an epoch visits.
    may_average: bool = False  # False if any epoch may be the last.
    device: str = "cpu"

    @property
    def hardware(self) -> tuple[int, str]:
        return self.num_threads, self.device

    def with_penalty(self, regularization: float) -> "Settings":
        return replace(self, loss=replace(self.loss, regularization=regularization))


def loss_of(params: Mapping[str, Any]) -> Loss:
    return Loss(**{field.name: params[field.name] for field in fields(Loss)})


def settings_of(params: Mapping[str, Any], show_progress: bool, usual_factors: int) -> Settings:
    # Adagrad moves each entry by about the rate, so a longer vector would overshoot.
    slowing = min(1.0, usual_factors / params["factors"]) ** 0.5
    return Settings(
        factors=params["factors"],
        sampler=make_sampler(params["sampler"]),
        loss=loss_of(params),
        group_size=params["group_size"],
        learning_rate=params["learning_rate"] * slowing,
        iterations=params["iterations"],
        dtype=params["dtype"],
        num_threads=count_threads(params["num_threads"]),
        show_progress=show_progress,
        given_threads=params["num_threads"],
        n_partitions=params.get("n_partitions", 1),
        may_average=not params.get("early_stopping", True),  # The drop-in class keeps any epoch.
        device=params["device"],
    )


def auto_regularization(data: TrainingData, settings: Settings) -> float:
    """Return a penalty that suits the amount of data behind each vector.

    The constants are a log-linear fit to the best penalties on validation splits of 20 matrices
    with 3 to 200 interactions per item. ``docs/method.rst`` has the rule.
    """
    size = max(data.matrix.nnz, 1)
    per_user = size / (np.count_nonzero(np.diff(data.matrix.indptr)) or 1)
    counts = np.maximum(data.item_counts, 1)
    # Averaged over interactions, so that a long tail of rare items does not decide it.
    per_item = np.exp(np.sum(counts * np.log(counts)) / size)
    penalty = 0.0725 * (size / 1e5) ** -0.085 * (per_user / 30) ** -0.14 * (per_item / 50) ** -0.1
    sharpness = np.clip(settings.loss.temperature / 0.4, 0.5, 2.5) ** -0.4
    return float(np.clip(penalty, 0.03, 0.1) * sharpness)


class Pace(NamedTuple):
    """What one epoch does."""

    rates: tuple[float, float]  # at its start and at its end
    n_negatives: int
    n_averaged: int  # The epochs in the average of the items once it ends, or 0.


def is_long_fit(settings: Settings) -> bool:
    """Say whether a fit ends in an average."""
    return settings.may_average and settings.iterations >= _LONG_FIT


def pace_of(settings: Settings, epoch: int) -> Pace:
    """Return an epoch's pace.

    A long fit keeps a high rate to the end, so that slow directions still move. It removes the
    noise by averaging its last epochs, and so those before them can do with half the draws.
    """
    count, draws = settings.iterations, settings.loss.n_negatives
    is_long = is_long_fit(settings)
    fall = (1 - _LAST_RATE_SHARE * is_long) / count
    first, last = (settings.learning_rate * (1 - n * fall) for n in (epoch, epoch + 1))
    n_averaged = max(epoch + 1 - round(_ROUGH_SHARE * count), 0) * is_long
    if is_long and n_averaged == 0:
        draws = min(draws, max(draws // 2, _FEWEST_DRAWS))
    return Pace((first, last), draws, n_averaged)


def add_to_mean(mean: np.ndarray, latest: np.ndarray, count: int) -> None:
    """Make the mean of some arrays that of one more, so of ``count`` in all."""
    change = latest - mean
    change /= count
    mean += change
