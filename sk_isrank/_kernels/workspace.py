"""Build the tables and the working memory that the sampling kernels need."""

import numpy as np

from . import draws
from .arrays import aligned_zeros, padded
from .group import GroupSpace, Objective
from .simd import LANES

# A few hundredths of a second of work, after which Python can see a Ctrl-C.
_OPERATIONS_PER_CALL = 2**27


def draw_tables(
    weights: np.ndarray,
    labels: np.ndarray,
    centres: np.ndarray,
    temperature: float,
    chances: np.ndarray | None = None,
) -> draws.DrawTables:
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
    slots = np.empty((len(order), draws.SLOT_WIDTH), np.uint32)
    slots[:, draws.ITEM] = order
    shares = (weights / masses[labels] * sizes[labels])[order]
    draws.fill_alias_tables(starts, shares, slots, np.empty(len(order), np.int64))
    log_weights = np.log(weights) + (0 if chances is None else np.log(chances))
    bits = log_weights.astype(np.float32).view(np.uint32)
    slots[:, -2], slots[:, -1] = bits[order], bits[slots[:, draws.ALIAS]]

    scaled_centres = aligned_zeros(factors, padded(len(used)))
    scaled_centres[:, : len(used)] = centres[used].T / temperature
    log_mass = np.full(padded(len(used)), -1e30, np.float32)
    log_mass[: len(used)] = np.log(masses[used])
    dimensions = np.arange(factors, dtype=np.uint32)
    return draws.DrawTables(scaled_centres, dimensions, log_mass, starts, slots)


def group_space(objective: Objective, most_positives: int) -> GroupSpace:
    """Return one thread's working memory."""
    n_clusters, n_draws = len(objective.tables.log_mass), objective.n_negatives
    capacity, starts = most_positives + n_draws + 2 * LANES, objective.tables.starts
    # A cart's fold-in has no time for many allocations, so arrays of about one length share one.
    items, scores, weights, slopes, odds, firsts, clusters = aligned_zeros(7, padded(capacity))
    affinity, cumulative, ends = aligned_zeros(3, n_clusters)
    return GroupSpace(
        items=items[:capacity].view(np.uint32),
        partials=aligned_zeros(capacity, LANES),
        scores=scores[:capacity],
        weights=weights[:capacity],
        slopes=slopes[:capacity],
        odds=odds[:capacity],
        gradient=aligned_zeros(padded(objective.factors)),
        totals=aligned_zeros(5, dtype=np.float64),
        draws=draws.DrawSpace(
            affinity=affinity,
            cumulative=cumulative,
            ends=ends.view(np.uint32),
            firsts=firsts[: n_draws + LANES],
            clusters=clusters[: n_draws + LANES].view(np.uint32),
            windows=draws.as_windows(starts[:-1], starts[1:]),
            slots=aligned_zeros(n_draws, dtype=np.uint64),
            marks=aligned_zeros(draws.N_MARKS, dtype=np.uint8),
            marked=aligned_zeros(2, dtype=np.int64),
        ),
    )


def groups_per_call(objective: Objective, group_size: int) -> int:
    """Return how many groups a kernel may take on before it returns to Python."""
    rows = group_size + objective.n_negatives + len(objective.tables.log_mass)
    cost = rows * (objective.factors + 32) + 8 * group_size * objective.n_negatives
    return _OPERATIONS_PER_CALL // cost
