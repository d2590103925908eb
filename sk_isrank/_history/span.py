"""Tell the usual times of a log from a few outliers, such as a wrong year or a reset clock.

Nothing is remembered about an outlier. The first events after a real pause look like outliers,
and stop doing so when more have joined them.
"""

from typing import NamedTuple

import numpy as np

# The pace of the log is the typical duration of one of these slices of its later events.
_SLICES = np.linspace(0.6, 1, 11)
_GAPS_IN_A_PAUSE = 5
# A log often starts slowly, so an early outlier must also be this share of its span away.
_EARLY_SHARE = 1 / 16
# This share of the events, the latest, stands for the future when a fit is tested on its own log.
WINDOW = 0.12


class Span(NamedTuple):
    """The first and the last time that are not outliers."""

    first: float
    last: float
    settled: float  # A time near the end that no few events can move.

    def holds(self, times: np.ndarray) -> np.ndarray:
        """Say which times are not outliers."""
        return (times >= self.first) & (times <= self.last)


def _edge(outwards: np.ndarray, longest_gap: float) -> float:
    """Return the last of some times before the first gap that is too long."""
    return float(outwards[np.append(np.abs(np.diff(outwards)) > longest_gap, True).argmax()])


def usual_span(times: np.ndarray) -> Span:
    """Return the span of one or more times, without the few at each end that lie far out."""
    times = np.sort(times)
    few = min(len(times) // 20, max(20, len(times) // 500))
    core = times[few : len(times) - few]
    if few == 0 or core[0] == core[-1]:
        return Span(float(times[0]), float(times[-1]), float(times[-1]))
    pace = np.median(np.diff(core[(_SLICES * (len(core) - 1)).astype(int)]))
    # Coarse times, such as months, have long gaps that are no pauses.
    gaps = np.diff(core[:: -(-len(core) // 100_000)])
    gap = max(pace, _GAPS_IN_A_PAUSE * np.quantile(gaps[gaps > 0], 0.9) if gaps.any() else np.inf)
    first = _edge(times[few::-1], max(gap, _EARLY_SHARE * (core[-1] - core[0])))
    return Span(first, _edge(times[-few - 1 :], gap), float(core[-1]))


def last_window(times: np.ndarray) -> tuple[float, float]:
    """Return when the latest ``WINDOW`` of some times starts, and how long it lasts."""
    cut = float(np.quantile(times, 1 - WINDOW, method="lower"))
    return cut, float(times.max() - cut or np.ptp(times) * WINDOW or 1.0)
