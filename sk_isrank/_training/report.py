"""What an epoch reports, and whether the fit has diverged."""

from typing import NamedTuple

import numpy as np
from implicit.recommender_base import ModelFitError

from .._kernels import group
from .state import Items, Users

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


def is_bounded(users: Users, items: Items) -> bool:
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
