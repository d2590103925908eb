"""Draw negative items from a proposal: a cluster by its score, then an item by its weight."""

from typing import Any, NamedTuple

import numpy as np

from . import simd
from .arithmetic import combine_rows, contains, exp, random_bits, random_unit
from .compiler import kernel, subroutine
from .machine import prefetch
from .simd import LANES

N_MARKS = 2**16
_LAST_STAMP = 2**16 - 1
# Past this many items for each draw, marking a history costs more than searching it.
_MARKS_PER_DRAW = 32
_TRIES_PER_DRAW = 8
_LOW_HALF, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)


class DrawTables(NamedTuple):
    """A proposal, laid out for drawing. Every cluster has at least one item."""

    centres: np.ndarray  # (factors, clusters padded to LANES), divided by the temperature
    dimensions: np.ndarray  # arange(factors)
    log_mass: np.ndarray  # (padded clusters,) ln of the total weight; very low in the padding
    starts: np.ndarray  # (clusters + 1,) each cluster's range of slots
    slots: np.ndarray  # (items, 3) uint32 alias tables: threshold, item, alias
    log_weights: np.ndarray  # (items,)


class DrawSpace(NamedTuple):
    """One thread's working memory for drawing."""

    affinity: np.ndarray  # (padded clusters,) the user's score for each centre
    cumulative: np.ndarray  # (padded clusters,) running total of the clusters' probabilities
    ends: np.ndarray  # (padded clusters,) uint32: the number of draws up to each cluster
    clusters: np.ndarray  # (draws + 2,) uint32
    slots: np.ndarray  # (draws,) uint64: a slot above a 32-bit coin
    marks: np.ndarray  # (N_MARKS,) uint16: the stamp, at each item of the history modulo N_MARKS
    marked: np.ndarray  # (2,) int64: the latest stamp, and the address of its history


@kernel
def fill_alias_tables(
    starts: np.ndarray, shares: np.ndarray, slots: np.ndarray, stack: np.ndarray
) -> None:
    """Fill the thresholds and aliases in ``slots``, by Vose's method, cluster by cluster.

    ``slots[:, 1]`` holds the items, and ``shares`` their weights, which have mean 1 within each
    cluster. ``shares`` and ``stack`` are overwritten.
    """
    for cluster in range(len(starts) - 1):
        start, stop = starts[cluster], starts[cluster + 1]
        light_end, heavy_start = start, stop
        for slot in range(start, stop):
            slots[slot, 0], slots[slot, 2] = 0, slots[slot, 1]
            if shares[slot] < 1.0:
                stack[light_end] = slot
                light_end += 1
            else:
                heavy_start -= 1
                stack[heavy_start] = slot
        while light_end > start and heavy_start < stop:
            light, heavy = stack[light_end - 1], stack[heavy_start]
            slots[light, 0], slots[light, 2] = np.int64(shares[light] * 2.0**32), slots[heavy, 1]
            shares[heavy] = max(shares[heavy] + shares[light] - 1.0, 0.0)
            if shares[heavy] < 1.0:
                stack[light_end - 1] = heavy
                heavy_start += 1
            else:
                light_end -= 1


@subroutine
def _score_clusters(tables: DrawTables, user: np.ndarray, space: DrawSpace) -> None:
    padded = len(tables.log_mass)
    combine_rows(tables.centres, padded, tables.dimensions, user, space.affinity)
    best = simd.load(space.affinity, 0) + simd.load(tables.log_mass, 0)
    for offset in range(LANES, padded, LANES):
        logits = simd.load(space.affinity, offset) + simd.load(tables.log_mass, offset)
        best = simd.maximum(best, logits)
    shift, carried = simd.largest(best), np.float32(0)
    for offset in range(0, padded, LANES):
        masses = exp(simd.load(space.affinity, offset) + simd.load(tables.log_mass, offset) - shift)
        simd.store(space.cumulative, offset, simd.running_total(masses) + carried)
        carried += simd.total(masses)


@subroutine
def _spread_over_clusters(space: DrawSpace, n_clusters: int, count: int, phase: float) -> None:
    """Choose ``count`` clusters by systematic sampling, which has less noise than a lottery."""
    clusters = space.clusters
    for n in range(count):
        clusters[n] = 0
    scale = count / np.float64(space.cumulative[n_clusters - 1])
    # Two loops, because a store to a slowly computed address holds up the loads after it.
    for cluster in range(n_clusters - 1):
        # Unsigned, so that even diverged factors give a position inside the array.
        following = np.uint32(np.int32(space.cumulative[cluster] * scale + phase))
        space.ends[cluster] = min(following, np.uint32(count))
    for cluster in range(n_clusters - 1):
        clusters[space.ends[cluster]] = cluster + 1
    latest = clusters[0]
    for n in range(count):
        latest = max(latest, clusters[n])
        clusters[n] = latest


@subroutine
def _mark_history(history: np.ndarray, space: DrawSpace) -> int:
    """Give the history's marks a stamp that no other mark has, and return it."""
    if space.marked[1] != history.ctypes.data:
        if space.marked[0] == _LAST_STAMP:
            for n in range(N_MARKS):
                space.marks[n] = 0
        stamp = space.marked[0] % _LAST_STAMP + 1
        space.marked[0], space.marked[1] = stamp, history.ctypes.data
        for item in history:
            space.marks[item & (N_MARKS - 1)] = stamp
    return space.marked[0]


@subroutine
def _nth_missing(history: np.ndarray, n: int) -> int:
    """Return the ``n``-th item that is not in the sorted ``history``."""
    low, high = 0, len(history)
    while low < high:
        middle = (low + high) >> 1
        if history[middle] - middle <= n:
            low = middle + 1
        else:
            high = middle
    return n + low


@subroutine
def draw_negatives(
    tables: DrawTables,
    user: np.ndarray,
    history: np.ndarray,
    key: Any,
    space: DrawSpace,
    items: np.ndarray,
    log_proposal: np.ndarray,
) -> int:
    """Fill ``items`` with draws outside the sorted ``history``, and return how many there are.

    ``log_proposal`` gets each draw's ``ln Q``, up to a constant. Rejected draws are replaced
    until seven eighths of ``items`` are filled, or a budget of tries is spent. If every try is
    rejected, the draws are uniform over the items that the user lacks. The history is not empty,
    and does not change while ``space`` is in use.
    """
    wanted, n_items = len(items), len(tables.log_weights)
    if len(history) == n_items:
        return 0
    _score_clusters(tables, user, space)
    is_marked = len(history) <= _MARKS_PER_DRAW * wanted
    stamp = _mark_history(history, space) if is_marked else 0
    marks_are_exact = is_marked and n_items <= N_MARKS

    found = tried = 0
    while found < wanted - wanted // 8 and tried < _TRIES_PER_DRAW * wanted + 32:
        count = wanted - found
        _spread_over_clusters(space, len(tables.starts) - 1, count, random_unit(key, -2 - tried))
        for n in range(count):
            cluster, bits = space.clusters[n], random_bits(key, tried + n)
            start = np.uint64(tables.starts[cluster])
            size = np.uint64(tables.starts[cluster + np.uint64(1)]) - start
            slot = start + (((bits >> _HALF) * size) >> _HALF)
            space.slots[n] = (slot << _HALF) | (bits & _LOW_HALF)
            prefetch(tables.slots, slot * np.uint64(3))
        for n in range(count):
            slot, coin = space.slots[n] >> _HALF, space.slots[n] & _LOW_HALF
            item = tables.slots[slot, np.uint64(1 + (coin >= tables.slots[slot, 0]))]
            is_own = not is_marked or space.marks[item & (N_MARKS - 1)] == stamp
            if not marks_are_exact and is_own:
                is_own = contains(history, item)
            if not is_own:  # A branch, so that the next draw need not wait for this answer.
                place = np.uint64(found)
                items[place] = item
                log_proposal[place] = space.affinity[space.clusters[n]] + tables.log_weights[item]
                found += 1
        tried += count
    if found > 0:
        return found

    for n in range(wanted):
        rank = int(random_unit(key, tried + n) * (n_items - len(history)))
        items[n], log_proposal[n] = _nth_missing(history, rank), 0.0
    return wanted
