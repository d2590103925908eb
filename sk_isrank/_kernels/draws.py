"""Draw negative items from a proposal: a cluster by its score, then an item by its weight."""

from typing import Any, NamedTuple

import numpy as np

from . import simd
from .arithmetic import combine_rows, contains, exp, random_bits, random_unit
from .arrays import aligned_zeros, padded
from .compiler import kernel, subroutine
from .machine import prefetch, prefetch_block
from .simd import LANES

N_MARKS = 2**16
_LAST_STAMP = 2**8 - 1
# Past this many items for each draw, marking a history costs more than searching it.
_MARKS_PER_DRAW = 32
TRIES_PER_DRAW = 8
_LOW_HALF, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)
# A slot's last two columns hold the bits of the item's and the alias's float32 ln weights.
THRESHOLD, ITEM, ALIAS, SLOT_WIDTH = 0, 1, 2, 5


class DrawTables(NamedTuple):
    """A proposal, laid out for drawing. Every cluster has at least one item."""

    centres: np.ndarray  # (factors, clusters padded to LANES), divided by the temperature
    dimensions: np.ndarray  # arange(factors)
    log_mass: np.ndarray  # (padded clusters,) ln of the total weight; very low in the padding
    starts: np.ndarray  # (clusters + 1,) each cluster's range of slots
    slots: np.ndarray  # (items, SLOT_WIDTH) uint32 alias tables


class DrawSpace(NamedTuple):
    """One thread's working memory for drawing."""

    affinity: np.ndarray  # (padded clusters,) the user's score for each centre
    cumulative: np.ndarray  # (padded clusters,) running total of the clusters' probabilities
    ends: np.ndarray  # (padded clusters,) uint32: the number of draws up to each cluster
    firsts: np.ndarray  # (draws + LANES,) the cluster whose draws start at each place, or 0
    clusters: np.ndarray  # (draws + LANES,) uint32
    windows: np.ndarray  # (clusters,) uint64: the first slot to draw from, above their number
    slots: np.ndarray  # (draws,) uint64: a slot above a 32-bit coin
    marks: np.ndarray  # (N_MARKS,) uint8: the stamp, at each item of the history modulo N_MARKS
    marked: np.ndarray  # (2,) int64: the latest stamp, and the address of its history


def as_windows(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return ranges of slots, packed so that a draw needs one load."""
    return (starts << 32 | stops - starts).view(np.uint64)


@kernel
def fill_alias_tables(
    starts: np.ndarray, shares: np.ndarray, slots: np.ndarray, stack: np.ndarray
) -> None:
    """Fill the thresholds and aliases in ``slots``, by Vose's method, cluster by cluster.

    ``slots[:, ITEM]`` holds the items, and ``shares`` their weights, which have mean 1 within each
    cluster. ``shares`` and ``stack`` are overwritten.
    """
    for cluster in range(len(starts) - 1):
        start, stop = starts[cluster], starts[cluster + 1]
        light_end, heavy_start = start, stop
        for slot in range(start, stop):
            slots[slot, THRESHOLD], slots[slot, ALIAS] = 0, slots[slot, ITEM]
            if shares[slot] < 1.0:
                stack[light_end] = slot
                light_end += 1
            else:
                heavy_start -= 1
                stack[heavy_start] = slot
        while light_end > start and heavy_start < stop:
            light, heavy = stack[light_end - 1], stack[heavy_start]
            slots[light, THRESHOLD] = np.int64(shares[light] * 2.0**32)
            slots[light, ALIAS] = slots[heavy, ITEM]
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
    firsts, cumulative, ends = space.firsts, space.cumulative, space.ends
    latest, scale = simd.zeros(firsts), np.float32(count) / cumulative[n_clusters - 1]
    for offset in range(0, count, LANES):
        simd.store(firsts, offset, latest)
    for offset in range(0, n_clusters, LANES):
        # Even diverged factors give a position inside the array.
        following = simd.minimum(simd.fma(simd.load(cumulative, offset), scale, phase), count)
        simd.store_whole(ends, offset, simd.maximum(following, 0.0))
    number = np.float32(0)
    for cluster in range(n_clusters - 1):
        number += np.float32(1)
        firsts[ends[cluster]] = number
    for offset in range(0, count, LANES):
        latest = simd.maximum(simd.running_largest(simd.load(firsts, offset)), simd.largest(latest))
        simd.store_whole(space.clusters, offset, latest)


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
    vectors: np.ndarray,
    bias: np.ndarray,
) -> int:
    """Fill ``items`` with draws outside the sorted ``history``, and return how many there are.

    ``log_proposal`` gets each draw's ``ln Q``, up to a constant. Rejected draws are replaced
    until seven eighths of ``items`` are filled, or a budget of tries is spent. If every try is
    rejected, the draws are uniform over the items that the user lacks. The history is not empty,
    and does not change while ``space`` is in use. ``vectors`` and ``bias`` are only prefetched.
    """
    wanted, n_items = len(items), len(tables.slots)
    if len(history) == n_items:
        return 0
    _score_clusters(tables, user, space)
    is_marked = len(history) <= _MARKS_PER_DRAW * wanted
    stamp = _mark_history(history, space) if is_marked else 0
    marks_are_exact = is_marked and n_items <= N_MARKS

    found = tried = 0
    while found < wanted - wanted // 8 and tried < TRIES_PER_DRAW * wanted + 32:
        count = wanted - found
        _spread_over_clusters(space, len(tables.starts) - 1, count, random_unit(key, -2 - tried))
        for n in range(count):
            window, bits = space.windows[space.clusters[n]], random_bits(key, tried + n)
            slot = (window >> _HALF) + (((bits >> _HALF) * (window & _LOW_HALF)) >> _HALF)
            space.slots[n] = (slot << _HALF) | (bits & _LOW_HALF)
            prefetch(tables.slots, slot * np.uint64(SLOT_WIDTH) + np.uint64(ALIAS))
        for n in range(count):
            slot, coin = tables.slots[space.slots[n] >> _HALF], space.slots[n] & _LOW_HALF
            side = np.uint64(ITEM + (coin >= slot[THRESHOLD]))
            item = slot[side]
            log_weight = np.uint32(slot[side + np.uint64(2)]).view(np.float32)
            prefetch_block(vectors, item * vectors.shape[1])
            prefetch(bias, item)
            is_own = not is_marked or space.marks[item & (N_MARKS - 1)] == stamp
            if not marks_are_exact and is_own:
                is_own = contains(history, item)
            if not is_own:  # A branch, so that the next draw need not wait for this answer.
                place, affinity = np.uint64(found), space.affinity[space.clusters[n]]
                items[place], log_proposal[place] = item, affinity + log_weight
                found += 1
        tried += count
    if found > 0:
        return found

    for n in range(wanted):
        rank = int(random_unit(key, tried + n) * (n_items - len(history)))
        items[n], log_proposal[n] = _nth_missing(history, rank), 0.0
    return wanted


def draw_tables(
    weights: np.ndarray,
    labels: np.ndarray,
    centres: np.ndarray,
    temperature: float,
    chances: np.ndarray | None = None,
) -> DrawTables:
    """Lay out a proposal's checked arrays for drawing, without its empty clusters.

    If the items are a sample of the catalogue, ``chances`` are those that each had of being in it.
    """
    factors = centres.shape[1]
    weights = np.maximum(weights / weights.max(), np.finfo(np.float64).tiny)
    labels = labels.astype(np.uint16 if len(centres) <= 2**16 else np.int64)  # Sorts by radix.
    sizes = np.bincount(labels, minlength=len(centres))
    masses = np.bincount(labels, weights, minlength=len(centres))
    used = np.flatnonzero(sizes)
    starts = np.append(0, np.cumsum(sizes[used])).astype(np.int64)

    order = np.argsort(labels, kind="stable")
    slots = np.empty((len(order), SLOT_WIDTH), np.uint32)
    slots[:, ITEM] = order
    shares = (weights / masses[labels] * sizes[labels])[order]
    fill_alias_tables(starts, shares, slots, np.empty(len(order), np.int64))
    log_weights = np.log(weights) + (0 if chances is None else np.log(chances))
    bits = log_weights.astype(np.float32).view(np.uint32)
    slots[:, -2], slots[:, -1] = bits[order], bits[slots[:, ALIAS]]

    scaled_centres = aligned_zeros(factors, padded(len(used)))
    scaled_centres[:, : len(used)] = centres[used].T / temperature
    log_mass = np.full(padded(len(used)), -1e30, np.float32)
    log_mass[: len(used)] = np.log(masses[used])
    dimensions = np.arange(factors, dtype=np.uint32)
    return DrawTables(scaled_centres, dimensions, log_mass, starts, slots)
