"""Find a log's present, and its scales of time.

The present is the latest time that the events make believable. It is never after the clock, and
older events never move it back. Each function takes a log's distinct times in order, and the weight
of the events at each.
"""

from typing import NamedTuple

import numpy as np

from .times import Clock

# The pace of the log is the typical duration of one of these slices of its later events.
_SLICES = np.linspace(0.6, 1, 11)
_GAPS_IN_A_PAUSE = 5
# A log has fallen silent after a gap of this many pauses, which sparse pre-orders seldom leave.
_PAUSES_IN_SILENCE = 4
# To be believed, events must make up for the time before them with a share of the usual traffic:
# the first where they trickle in, as pre-orders do, and the second for a pause.
_TRICKLE_SHARE, _PAUSE_SHARE = 0.1, 0.005
# This share of the log is believed after any pause.
_AMPLE_SHARE = 0.25

# A first log keeps to the clock unless less than this share of it lies in the past.
_PAST_SHARE = 0.1
# This share of the events, the latest, stands for the future when a fit is tested on its own log.
WINDOW = 0.12


class Span(NamedTuple):
    """The first and the last time that are not outliers, and the log's scales of time."""

    first: float
    last: float
    settled: float  # A time near the end that no few events can move.
    duration: float  # How long the log would take at the pace of its later events.
    pause: float  # A longer gap between two events is a pause.


def _few(total: float) -> float:
    """Return a weight that is too small to decide where a log starts or ends."""
    return min(total // 20, max(20, total // 500))


def _cost_of_pauses(gaps: np.ndarray, duration: float, total: float) -> np.ndarray:
    """Return the weight that must lie beyond each of some pauses to be believed."""
    shares = _PAUSE_SHARE * np.minimum(gaps, duration * _AMPLE_SHARE / _PAUSE_SHARE) / duration
    return np.maximum(shares * total, _few(total))


def span_of(times: np.ndarray, weights: np.ndarray) -> Span:
    """Return the span of one or more times. A few that lie far before the rest are left out."""
    totals = np.cumsum(weights, dtype=float)
    gaps = np.diff(times)
    first, last = times[[0, -1]].tolist()
    few = _few(totals[-1])
    start, end = np.searchsorted(totals, [few, totals[-1] - few])
    pace = float(np.median(np.diff(np.interp(_SLICES * totals[end], totals, times))))
    duration = pace / (_SLICES[1] - _SLICES[0]) or last - first or 1.0
    if few == 0 or start == end:
        return Span(first, last, last, duration, np.inf)

    # Coarse times, such as months, have long gaps that are no pauses.
    step = np.quantile(gaps[start:end], 0.9, method="lower")
    pause = max(pace, _GAPS_IN_A_PAUSE * float(step))
    # A log often starts slowly, so an early outlier is further away than the log has lasted.
    lasted = np.minimum(gaps[start:end], pause).sum()
    far = np.flatnonzero(gaps > max(lasted, pause))
    early = far[totals[far] <= _cost_of_pauses(gaps[far], lasted, totals[-1])]
    first = float(times[early.max(initial=-1) + 1])
    return Span(first, last, float(times[end]), duration, pause)


def find_present(
    times: np.ndarray,
    weights: np.ndarray,
    clock: Clock,
    earliest: float = -np.inf,
    may_trickle: bool = False,
) -> float:
    """Return the latest believable time that the clock has reached, from ``earliest`` on.

    Events earn their weight, and time costs weight. The present is where the balance is highest.
    With ``may_trickle``, thin traffic costs nothing.
    """
    now = clock.now()
    n_past = int(times.searchsorted(now, "right"))
    # Some logs lie in the future, such as those whose dates were shifted to hide them.
    is_ahead = earliest == -np.inf and weights[:n_past].sum() <= _PAST_SHARE * weights.sum()
    if n_past and earliest <= now and not is_ahead:
        times, weights = times[:n_past], weights[:n_past]
    start = int(np.searchsorted(times, earliest))
    span = span_of(times, weights)
    if start == len(times) or span.pause == np.inf:
        return max(span.last, earliest)

    totals = np.cumsum(weights, dtype=float)
    pause = max(span.pause, clock.shortest_pause)
    gaps = np.diff(times[start:], append=np.inf)
    is_pause = gaps > pause
    # The clock vouches for the end of a pause that is only just past.
    is_vouched = np.abs(np.append(times[start + 1 :], times[-1]) - now) <= pause
    costs = np.where(is_pause & ~is_vouched, _cost_of_pauses(gaps, span.duration, totals[-1]), 0)
    balances = totals[start:] - (np.cumsum(costs) - costs)
    # Silence follows a real end, so a night or a weekend before the last events costs nothing.
    steps = np.where(is_pause, 0, gaps)
    elapsed = np.cumsum(steps) - steps - np.where(gaps > _PAUSES_IN_SILENCE * pause, pause / 2, 0)

    rate = 0.0 if may_trickle else totals[-1] / span.duration
    while True:
        end = len(times) - 1 - int(np.argmax((balances - _TRICKLE_SHARE * rate * elapsed)[::-1]))
        # Traffic that fades is real. Only a sudden drop from that just before it is not.
        before = np.interp(times[end] - pause, times, totals, left=0)
        latest_rate = (totals[end] - before) / max(min(pause, times[end] - times[0]), span.pause)
        if end == len(times) - 1 or latest_rate >= rate:
            return float(times[end])
        rate = latest_rate


def last_window(times: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return when the latest ``WINDOW`` of the weight starts, and how long it lasts."""
    totals = np.cumsum(weights, dtype=float)
    places = np.searchsorted(totals, np.array([1e-12, 1 - WINDOW, 1]) * totals[-1])
    first, cut, last = times[places].tolist()
    return cut, last - cut or (last - first) * WINDOW or 1.0
