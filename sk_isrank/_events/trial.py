"""A short fit on all but the latest events, on which the automatic settings are chosen."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator

from .._base.factors import model_of
from .._base.wrappers import unwrap
from .._evaluation.holdouts import HeldOut, hold_out_later, thinned
from .._model import Model
from .log import Log
from .pairs import Pairs
from .rows import Switches
from .strays import Span

# This share of the events is held out.
WINDOW = 0.12
# A window with fewer next items than this is joined by other users' last baskets.
_AMPLE_TARGETS = 2000
# With one target each, more users are worth holding out than with many.
MOST_TARGETS = 8000


def last_window(times: np.ndarray) -> tuple[float, float]:
    """Return when the last part of the times starts, and how long it lasts."""
    cut = float(np.quantile(times, 1 - WINDOW, method="lower"))
    return cut, float(times.max() - cut or np.ptp(times) * WINDOW or 1.0)


def user_spans(log: Log) -> tuple[np.ndarray, np.ndarray]:
    """Return each user's first and last time, which are infinite for a user without events."""
    assert log.times is not None
    firsts, lasts = np.full(len(log.user_ids), np.inf), np.full(len(log.user_ids), -np.inf)
    np.minimum.at(firsts, log.users, log.times)
    np.maximum.at(lasts, log.users, log.times)
    return firsts, lasts


def _in_last_baskets(log: Log, is_eligible: np.ndarray | bool = True) -> np.ndarray:
    """Say which events are in the last basket of a sample of the users who have an earlier one."""
    (firsts, lasts), starts = user_spans(log), np.full(len(log.user_ids), np.inf)
    users = thinned(np.flatnonzero((firsts < lasts) & is_eligible), MOST_TARGETS)
    starts[users] = lasts[users]
    return np.asarray(log.times >= starts[log.users])


def _counts_positions(log: Log, cut: float) -> bool:
    """Say whether the times number each user's events, so that only the busiest reach the cut.

    Most users then share their first time, and their second.
    """
    _, lasts = user_spans(log)
    if np.median(lasts[np.isfinite(lasts)]) >= cut:
        return False
    for _step in range(2):
        firsts, _ = user_spans(log)
        if np.median(firsts[np.isfinite(firsts)]) > firsts.min():
            return False
        log = log.select(log.times > firsts.min())
    return True


class Split(NamedTuple):
    """A log's earlier pairs, and what followed them."""

    before: Pairs
    held_out: HeldOut  # The new items that a trend should foresee.
    window: float  # How long the last part of the log lasts.
    targets: csr_array  # Every user's next items, repeats too.
    is_timely: bool  # Whether the trend at the end of ``before`` applies to all of those.


@dataclass(frozen=True, eq=False)
class Trial:
    """Splits and fits when it is first asked to, so that one fit serves every setting or none."""

    log: Log
    span: Span
    switches: Switches
    fit: Callable[[Pairs], BaseEstimator]

    def _next_events(self, log: Log, is_later: np.ndarray) -> np.ndarray:
        """Say which later events are known users' and, if order matters, in their next basket."""
        is_known = np.bincount(log.users[~is_later], minlength=len(log.user_ids)) > 0
        if not self.switches.sequential:
            return is_later & is_known[log.users]
        firsts, _ = user_spans(log.select(is_later))
        return np.asarray(is_known[log.users] & (log.times == firsts[log.users]))

    @cached_property
    def split(self) -> Split:
        """The log without its strays, cut at the start of the window or before last baskets."""
        assert self.log.times is not None
        log = self.log.select(self.span.holds(self.log.times))
        assert log.times is not None
        cut, window = last_window(log.times)
        is_positional = _counts_positions(log, cut)
        is_later = _in_last_baskets(log) if is_positional else log.times >= cut
        after, is_next = log.select(is_later).pairs().matrix, self._next_events(log, is_later)
        n_targets = log.select(is_next).pairs().matrix.nnz if any(self.switches) else np.inf
        is_added = np.zeros(len(is_later), bool)
        if not is_positional and n_targets < _AMPLE_TARGETS:
            is_added = _in_last_baskets(log, np.diff(after.indptr) == 0)
        before, targets = log.select(~is_later & ~is_added), log.select(is_next | is_added)
        earlier = before.pairs()
        held_out = hold_out_later(earlier.matrix, after)
        return Split(earlier, held_out, window, targets.pairs().matrix, not is_added.any())

    @cached_property
    def estimator(self) -> BaseEstimator:
        """The estimator that was fitted on the earlier pairs."""
        return self.fit(self.split.before)

    @property
    def model(self) -> Model:
        """That estimator's model."""
        return model_of(unwrap(self.estimator)[0])
