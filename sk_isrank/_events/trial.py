"""A short fit on all but the end of a log, on which the automatic settings are chosen."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from .._base.factors import model_of
from .._base.wrappers import unwrap
from .._evaluation.holdouts import HeldOut, hold_out_later
from .._model import Model
from .log import Log
from .pairs import Pairs
from .strays import Span

# This share of the events is held out.
WINDOW = 0.12


def last_window(times: np.ndarray) -> tuple[float, float]:
    """Return when the last part of the times starts, and how long it lasts."""
    cut = float(np.quantile(times, 1 - WINDOW, method="lower"))
    return cut, float(times.max() - cut or np.ptp(times) * WINDOW or 1.0)


class Split(NamedTuple):
    """A log's earlier pairs, what followed them, and for how long."""

    before: Pairs
    held_out: HeldOut
    window: float


@dataclass(frozen=True, eq=False)
class Trial:
    """Splits and fits when it is first asked to, so that one fit serves every setting or none."""

    log: Log
    span: Span
    fit: Callable[[Pairs], BaseEstimator]

    @cached_property
    def split(self) -> Split:
        """The log without its strays, cut at the start of the window."""
        times = self.log.times
        assert times is not None
        is_usual = self.span.holds(times)
        cut, window = last_window(times[is_usual])
        before, after = (
            self.log.select(is_usual & rows).pairs() for rows in (times < cut, times >= cut)
        )
        return Split(before, hold_out_later(before.matrix, after.matrix), window)

    @cached_property
    def estimator(self) -> BaseEstimator:
        """The estimator that was fitted on the earlier pairs."""
        return self.fit(self.split.before)

    @property
    def model(self) -> Model:
        """That estimator's model."""
        return model_of(unwrap(self.estimator)[0])
