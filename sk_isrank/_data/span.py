"""Tell the usual times of a log from outliers, such as a wrong year or a reset clock.

The first events after a real pause look like outliers, and stop doing so when more have joined
them. Each function takes a log's distinct times in order, and the weight of the events at each.
"""

from typing import NamedTuple

import numpy as np

# The pace of the log is the typical duration of one of these slices of its later events.
_SLICES = np.linspace(0.6, 1, 11)
_GAPS_IN_A_PAUSE = 5
# A log often starts slowly, so an early outlier must also be this share of its duration away.
_EARLY_SHARE = 1 / 16
# To be believed, what lies beyond a pause needs this share of the events for each time that the
# log's duration fits into the pause, but no more than the second share.
_SHARE_PER_DURATION, _AMPLE_SHARE = 0.01, 0.25
# This share of the events, the latest, stands for the future when a fit is tested on its own log.
WINDOW = 0.12


class Span(NamedTuple):
    """The first and the last time that are not outliers, and the log's scales of time."""

    first: float
    last: float
    settled: float  # A time near the end that no few events can move.
    duration: float  # How long the log would take at the pace of its later events.
    pause: float  # A longer gap between two events is a pause.

    def holds(self, times: np.ndarray) -> np.ndarray:
        return (times >= self.first) & (times <= self.last)


def usual_span(times: np.ndarray, weights: np.ndarray) -> Span:
    """Return the span of one or more times, without those at each end that lie far out."""
    totals = np.cumsum(weights, dtype=float)
    gaps = np.diff(times)
    few = min(totals[-1] // 20, max(20, totals[-1] // 500))
    start, end = np.searchsorted(totals, [few, totals[-1] - few])
    pace = float(np.median(np.diff(np.interp(_SLICES * totals[end], totals, times))))
    duration = pace / (_SLICES[1] - _SLICES[0]) or float(times[-1] - times[0]) or 1.0
    if few == 0 or start == end:
        return Span(float(times[0]), float(times[-1]), float(times[-1]), duration, np.inf)
    # Coarse times, such as months, have long gaps that are no pauses.
    step = np.quantile(gaps[start:end], 0.9, method="lower")
    pause = max(pace, _GAPS_IN_A_PAUSE * float(step))
    pauses = np.flatnonzero(gaps > pause)
    lasted = np.minimum(gaps[start:end], pause).sum()
    shares = np.minimum(_SHARE_PER_DURATION * (gaps[pauses] / lasted), _AMPLE_SHARE)
    needed = np.maximum(few, shares * totals[-1])
    early = pauses[(totals[pauses] <= needed) & (gaps[pauses] > _EARLY_SHARE * lasted)]
    last = pauses[totals[-1] - totals[pauses] <= needed].min(initial=len(gaps))
    ends = times[[early.max(initial=-1) + 1, last, min(end, last)]].tolist()
    return Span(ends[0], ends[1], ends[2], duration, pause)


def last_window(times: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return when the latest ``WINDOW`` of the weight starts, and how long it lasts."""
    totals = np.cumsum(weights, dtype=float)
    places = np.searchsorted(totals, np.array([1e-12, 1 - WINDOW, 1]) * totals[-1])
    first, cut, last = times[places].tolist()
    return cut, last - cut or (last - first) * WINDOW or 1.0


def next_horizon(times: np.ndarray, span: Span, added: np.ndarray, horizon: float) -> float:
    """Return the latest time to believe, after an update has added some of the times.

    An update is taken to come from the present, even after a pause. If the next ones go on from
    before that pause, its dates were wrong.
    """
    resumptions = times[1:][np.diff(times) > span.pause]
    middle = np.quantile(added, 0.5, method="lower")
    stretches = np.searchsorted(resumptions, added, "right")
    present = np.searchsorted(resumptions, added[added <= span.last].max(initial=middle), "right")
    latest = float(added[stretches == present].max())
    following = times[np.searchsorted(times, latest, "right") :]
    is_resumed = len(following) < len(times) / 2 and following[:1] - latest > span.pause
    if latest <= span.last:
        horizon = min(horizon, span.last)
    return latest if np.any(is_resumed) else max(latest, horizon)
