"""Draw from one part of a large catalogue at a time, so that its rows stay in the cache.

A window is a random share of a cluster's alias slots, and the windows take turns. So each draw
still follows the proposal, and an item gets the same updates in many short bursts.
"""

import numpy as np

from .._kernels.draws import DrawTables, as_windows

_CACHED_ITEMS = 2**16
# The slots in all the clusters' windows together, and in any one of them.
_OPEN_SLOTS, _FEWEST_SLOTS = 2**15, 512
_BATCHES_PER_TURN, _FEWEST_ROUNDS, _MOST_WINDOWS = 4, 4, 2**21


def choose_windows(
    tables: DrawTables, n_batches: int, rng: np.random.Generator
) -> tuple[DrawTables, np.ndarray]:
    """Return the tables for an epoch, and their windows, of shape ``(turns, clusters)``."""
    starts, sizes, n_items = tables.starts[:-1], np.diff(tables.starts), len(tables.slots)
    n_turns = min(n_batches // _BATCHES_PER_TURN, _MOST_WINDOWS // len(sizes))
    if n_items <= _CACHED_ITEMS or n_turns < 2 * _FEWEST_ROUNDS:
        return tables, as_windows(starts, starts + sizes)[None]
    span = max(_OPEN_SLOTS // len(sizes), _FEWEST_SLOTS)
    counts = np.minimum(-(-sizes // span), n_turns // _FEWEST_ROUNDS)
    places = (np.arange(n_turns)[:, None] + rng.integers(counts)) % counts
    edges = (starts + sizes * place // counts for place in (places, places + 1))
    order = np.concatenate([rng.permutation(size) for size in sizes]) + np.repeat(starts, sizes)
    return tables._replace(slots=tables.slots.take(order, axis=0)), as_windows(*edges)
