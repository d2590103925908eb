"""Go back to the moments at which users chose, and see only what they had done by then."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._data.pairs import Pairs
from .._kernels.sparse import ranks_in_groups


class Moments(NamedTuple):
    """Every field has a row for each moment. A user may have several."""

    times: np.ndarray
    histories: Pairs
    targets: csr_array  # What the user took then.


def sample_baskets(
    users: np.ndarray, times: np.ndarray, costs: np.ndarray, per_user: int, budget: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the users and the times of some events' baskets, at random but the same every time.

    Each basket has its user's cost, and they stay within a budget together.
    """
    baskets = np.random.default_rng(0).permutation(np.unique(users + 1j * times))
    users = baskets.real.astype(np.intp)
    kept = np.flatnonzero(ranks_in_groups(users) < per_user)
    kept = kept[np.cumsum(costs[users[kept]]) <= budget]
    return users[kept], baskets.imag[kept]


def moments_of(log: Pairs, users: np.ndarray, times: np.ndarray, most_carts: int = 0) -> Moments:
    """Return the moments before some baskets, and for some of those after one of their items.

    The log does not say which items of a basket came first. Several random ones would tell more of
    the rest than the first ones do, which are mostly on one theme. A moment with nothing before
    it, or with nothing left to take, is left out.
    """
    events = log.by_kind.take(users, True)
    sizes = np.bincount(events.users, events.times == times[events.users], len(users))
    carts = np.flatnonzero(sizes > 1)[:most_carts]
    if len(carts):
        rows = np.append(np.arange(len(users)), carts)
        events = events.take(rows, True)
        times = times[rows]

    owners = events.users
    is_shown = events.times < times[owners]
    is_wanted = events.times == times[owners]
    offered = np.random.default_rng(0).permutation(
        np.flatnonzero(is_wanted & (owners >= len(users)))
    )
    cart = offered[np.unique(owners[offered], return_index=True)[1]]
    is_shown[cart] = True
    is_wanted[cart] = False
    histories = events.select_events(is_shown)
    targets = log.regroup(events.select_events(is_wanted)).liked.matrix
    kept = np.flatnonzero((np.diff(histories.matrix.indptr) > 0) & (np.diff(targets.indptr) > 0))
    return Moments(times[kept], log.regroup(histories.take(kept, True)), targets[kept])
