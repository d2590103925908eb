"""Checked training settings, and the ones that follow from the data."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from .._factor_model import Loss
from .._kernels.threads import count_threads
from ..samplers._base import Sampler
from ..samplers._names import make_sampler
from .data import TrainingData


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

    def with_penalty(self, regularization: float) -> "Settings":
        """Return these settings with another penalty."""
        return replace(self, loss=replace(self.loss, regularization=regularization))


def loss_of(params: Mapping[str, Any]) -> Loss:
    """Return the loss that checked parameters define."""
    return Loss(**{field.name: params[field.name] for field in fields(Loss)})


def settings_of(params: Mapping[str, Any], show_progress: bool, usual_factors: int) -> Settings:
    """Return the settings that an estimator's checked parameters define."""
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
