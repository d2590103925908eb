"""How the chance of taking an item depends on the user's latest event with it.

It may depend on that event's age in any way: a loan is renewed after weeks, and nobody checks in
twice in an hour. So the curves are tables, which are counted on the log.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._data.pairs import Pairs
from .._data.stored import Reader, require
from .._data.timelines import Timelines
from .._evaluation.moments import moments_of, sample_baskets
from .._kernels.arrays import frozen
from .._kernels.caching import cached_attribute
from .._kernels.own_items import CurveTables
from .._kernels.sparse import entry_rows, locate, subsample

# A bin ends at each of these numbers of baskets back.
_STEP_EDGES = np.array([0, 1, 2, 4, 8, 16, 40])
# The bins of age have equal shares of the taken items. Young events are rare and tell much, so
# these shares of all the events also end a bin.
_MOST_BINS, _YOUNG_SHARES = 24, (0.002, 0.01, 0.03, 0.1)
# Added to the counted and the expected takings, so that a small bin stays near the usual rate.
_SMOOTHING, _ROUNDS = 3.0, 4
# The sample has up to this many users and baskets of each, whose histories add up to this size.
_USERS, _BASKETS_PER_USER, _EVENTS = 10_000, 8, 300_000
NO_CURVES = CurveTables(*(frozen(np.empty(shape), np.float64) for shape in [0, (0, 0)] * 2))


def _latest_events(timelines: Timelines) -> tuple[np.ndarray, np.ndarray]:
    """Return the time of each entry's latest event, and the bin of its steps back."""
    latest = np.full(timelines.histories.nnz, len(timelines.entries))
    np.minimum.at(latest, timelines.entries, np.arange(len(timelines.entries)))
    return timelines.times[latest], _STEP_EDGES.searchsorted(timelines.ages[latest])


def _age_edges(ages: np.ndarray, is_taken: np.ndarray) -> np.ndarray:
    if not is_taken.any():
        return np.empty(0)
    n_bins = min(int(np.sqrt(is_taken.sum()) / 1.5) + 1, _MOST_BINS)
    of_taken = np.quantile(ages[is_taken], np.arange(1, n_bins) / n_bins, method="lower")
    edges = np.append(of_taken, np.quantile(ages, _YOUNG_SHARES, method="lower"))
    # Ages that differ only by rounding, as whole days may, stay in one bin.
    edges = np.unique(edges * (1 + 1e-6))
    return edges[np.isfinite(edges)]


@dataclass(frozen=True, eq=False)
class Curves:
    """Logarithms of the rate at which an item is taken, over the usual rate after that kind."""

    age_edges: np.ndarray  # Where each bin of age but the last one ends.
    by_age: np.ndarray  # (kinds, bins)
    by_steps: np.ndarray  # (kinds, bins)

    @classmethod
    def learn(cls, pairs: Pairs) -> Self:
        """Count what users took of their own items, as a product of the two curves."""
        n_kinds = pairs.by_kind.matrix.shape[1] // pairs.matrix.shape[1]
        is_sampled = pairs.by_kind.n_events > 1
        if pairs.user_weights is not None:
            is_sampled &= pairs.user_weights == 1
        mean_length = pairs.by_kind.n_events[is_sampled].sum() / max(is_sampled.sum(), 1)
        n_users = min(int(_EVENTS / max(mean_length, 1)) + 1, _USERS)
        some = pairs.take(subsample(np.flatnonzero(is_sampled), n_users), True)
        liked = some.liked
        is_believed = liked.times <= liked.horizon
        events = liked.users[is_believed], liked.times[is_believed]
        baskets = sample_baskets(*events, some.by_kind.n_events, _BASKETS_PER_USER, _EVENTS)
        now, histories, targets = moments_of(some, *baskets)

        entries, kinds = histories.by_kind.matrix, histories.entry_kinds
        rows = entry_rows(entries)
        _, is_taken = locate(targets, rows, entries.indices // n_kinds)
        times, step_bins = _latest_events(Timelines.of(histories.by_kind))
        ages = now[rows] - times
        edges = _age_edges(ages, is_taken)
        tables = [np.ones((n_kinds, len(each) + 1)) for each in (edges, _STEP_EDGES)]
        bins = edges.searchsorted(ages), step_bins
        cells = [kinds * table.shape[1] + each for table, each in zip(tables, bins, strict=True)]
        usual = np.bincount(kinds, is_taken)[kinds] / np.bincount(kinds)[kinds]
        for this, other in [(1, 0), (0, 1)] * _ROUNDS:
            expected = usual * tables[other].take(cells[other])
            counted, expected = (
                np.bincount(cells[this], each, tables[this].size) + _SMOOTHING
                for each in (is_taken, expected)
            )
            tables[this] = (counted / expected).reshape(n_kinds, -1)
        return cls(edges, *map(np.log, tables))

    @cached_attribute
    def for_kernels(self) -> CurveTables:
        arrays = _STEP_EDGES, self.by_steps, self.age_edges, self.by_age
        return CurveTables(*(frozen(array, np.float64) for array in arrays))

    @classmethod
    def read(cls, stored: Reader, n_kinds: int) -> Self | None:
        """Return None if there are none."""
        if not stored.has("age_edges"):
            return None
        edges = stored.array("age_edges", float, -1, low=0)
        require((np.diff(edges) > 0).all(), "curves")
        by_age = stored.array("by_age", float, n_kinds, len(edges) + 1, low=-100, high=100)
        by_steps = stored.array(
            "by_steps", float, n_kinds, len(_STEP_EDGES) + 1, low=-100, high=100
        )
        return cls(edges, by_age, by_steps)
