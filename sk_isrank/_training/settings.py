"""Checked training settings, and the ones that follow from the data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from .._kernels.threads import count_threads
from .._model import Loss
from .._validation.matrices import count_columns
from .._validation.parameters import check_flag, check_float_dtype, check_integer, check_number
from ..samplers._base import Sampler
from ..samplers._names import make_sampler

MAX_FACTORS = 4096
MAX_NEGATIVES = 65_536
MAX_GROUP_SIZE = 4096
MAX_THREADS = 1024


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
    epoch_share: float = 1.0  # The part of the interactions that an epoch visits.

    def with_penalty(self, regularization: float) -> "Settings":
        """Return these settings with another penalty."""
        return replace(self, loss=replace(self.loss, regularization=regularization))


def check_loss(params: Mapping[str, Any]) -> Loss:
    """Return the loss that the parameters define, or name the one that is wrong."""
    return Loss(
        n_negatives=check_integer("n_negatives", params["n_negatives"], 1, MAX_NEGATIVES),
        temperature=check_number("temperature", params["temperature"]),
        importance_weighting=check_flag("importance_weighting", params["importance_weighting"]),
        regularization=check_number("regularization", params["regularization"], allow_zero=True),
        use_values=check_flag("use_values", params["use_values"]),
    )


def check_settings(params: Mapping[str, Any], show_progress: Any) -> Settings:
    """Return the settings that an estimator's parameters define, or name the one that is wrong."""
    return Settings(
        factors=check_integer("factors", params["factors"], 1, MAX_FACTORS),
        sampler=make_sampler(params["sampler"]),
        loss=check_loss(params),
        group_size=check_integer("group_size", params["group_size"], 1, MAX_GROUP_SIZE),
        learning_rate=check_number("learning_rate", params["learning_rate"]),
        iterations=check_integer("iterations", params["iterations"], 0),
        dtype=check_float_dtype(params["dtype"]),
        num_threads=count_threads(
            check_integer("num_threads", params["num_threads"], -1, MAX_THREADS)
        ),
        show_progress=bool(show_progress),
    )


def auto_regularization(matrix: csr_matrix, settings: Settings) -> float:
    """Return a penalty that suits the amount of data behind each vector.

    The constants are a log-linear fit to the best penalties on validation splits of 20 matrices
    with 3 to 200 interactions per item. ``docs/parameters.rst`` has the rule.
    """
    size = max(matrix.nnz, 1)
    per_user = size / (np.count_nonzero(np.diff(matrix.indptr)) or 1)
    counts = np.maximum(count_columns(matrix), 1)
    # Averaged over interactions, so that a long tail of rare items does not decide it.
    per_item = np.exp(np.sum(counts * np.log(counts)) / size)
    penalty = 0.0725 * (size / 1e5) ** -0.085 * (per_user / 30) ** -0.14 * (per_item / 50) ** -0.1
    sharpness = np.clip(settings.loss.temperature / 0.4, 0.5, 2.5) ** -0.4
    return float(np.clip(penalty, 0.03, 0.1) * sharpness)


def value_weights(matrix: csr_matrix, loss: Loss) -> np.ndarray:
    """Return each interaction's weight in the loss, or nothing when values are not used.

    A weight is ``ln(1 + value / typical)``, scaled to a mean of 1 in its row, where ``typical`` is
    the row's geometric mean. The logarithm tames heavy tails, and working within a row makes the
    weights independent of the unit and of the other users.
    """
    if not loss.use_values or matrix.nnz == 0:
        return np.empty(0, np.float32)
    lengths = np.diff(matrix.indptr)
    starts, lengths = matrix.indptr[:-1][lengths > 0], lengths[lengths > 0]

    def row_means(values: np.ndarray) -> np.ndarray:
        return np.repeat(np.add.reduceat(values, starts) / lengths, lengths)

    logs = np.log(matrix.data, dtype=np.float64)
    weights = np.logaddexp(0.0, logs - row_means(logs))
    return (weights / row_means(weights)).astype(np.float32)
