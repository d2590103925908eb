"""How the epochs of a fit differ: in their rate, their draws and their share of the result."""

from typing import NamedTuple

import numpy as np

from .settings import Settings

# In a shorter fit, a rate that falls to zero does as well as an average.
_LONG_FIT = 16
_ROUGH_SHARE, _LAST_RATE_SHARE, _FEWEST_DRAWS = 0.6, 0.6, 32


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


def mean_with(mean: np.ndarray, latest: np.ndarray, count: int) -> np.ndarray:
    """Return the mean of ``count`` arrays, given that of all but the latest."""
    if count <= 1:
        return latest.copy()
    result = latest - mean
    result /= count
    result += mean
    return result
