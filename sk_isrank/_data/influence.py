"""How much an event counts in anything that depends on time, so that no one source decides.

A source is a user, a crowd of users who behave alike, an instant or a short period. One that is far
larger than the usual ones of its kind, such as a bot or a bulk import, counts for less the larger
it is. Each function returns factors from 0 to 1.
"""

import numpy as np

from .._kernels.sparse import offsets, totals_by
from .span import Span

# A source counts in full up to this many times the size at this quantile.
_HEADROOM, _QUANTILE = 2.0, 0.75
# Real users differ far more in size than periods do, and the large ones teach much.
_USER_HEADROOM = 12.0
_POWER, _LARGEST_VOTE = 4, 0.1
# Traffic that stays high for this share of the log's span is no burst.
_LASTING, _LASTING_HEADROOM = 0.02, 1.5
# A crowd of any kind may have this share of the events, or in a small log that of a few users.
_SMALL_CROWD, _FEW_USERS = 0.02, 2
# The periods of bursts and of crowds, as shares of the log's duration.
_SHORT_PERIOD, _LONG_PERIOD = 1 / 512, 1 / 32
# An event that counts for less than this is not evidence of what users choose.
SLIGHT = 0.25


def _damping(sizes: np.ndarray, caps: np.ndarray | float) -> np.ndarray:
    factors = np.maximum(sizes, caps, dtype=float)
    return np.asarray(np.power(np.divide(caps, factors, out=factors), _POWER, out=factors))


def _of_sizes(sizes: np.ndarray, headroom: float = _HEADROOM, least: float = 0) -> np.ndarray:
    """Return a factor for each of some sources of one sort. Up to ``least``, any size is fine."""
    # By the roots of their sizes, neither one huge source nor many tiny ones set the usual size.
    ordered = np.sort(np.append(sizes[sizes > 1], 1))
    votes = np.sqrt(ordered)
    totals = np.cumsum(np.minimum(votes, _LARGEST_VOTE * votes[:-1].sum()))
    usual = ordered[np.searchsorted(totals, _QUANTILE * totals[-1])]
    return _damping(sizes, max(headroom * usual, least))


def of_users(n_visits: np.ndarray, n_items: np.ndarray) -> np.ndarray:
    """Return a factor for each user, given their numbers of distinct times and items."""
    return np.minimum(_of_sizes(n_visits, _USER_HEADROOM), _of_sizes(n_items, _USER_HEADROOM))


def crowds_of(n_visits: np.ndarray, n_items: np.ndarray) -> np.ndarray:
    """Number the users' crowds. In a crowd, both numbers are the same within a factor of four."""
    visits, items = (np.ceil(np.log2(np.maximum(n, 1)) / 2) for n in (n_visits, n_items))
    return np.unique(visits * 64 + items, return_inverse=True)[1].astype(np.int32)


def _periods(times: np.ndarray, span: Span, length: float) -> np.ndarray:
    """Number the periods that hold some sorted times. One ends where the log does."""
    periods = np.floor((span.last - times) / (length * span.duration))
    return offsets(periods[1:] != periods[:-1], np.int32)


def of_crowds(
    times: np.ndarray, span: Span, events: tuple[np.ndarray, ...], crowds: np.ndarray
) -> np.ndarray:
    """Return a factor for each event, by its crowd's share of its period and of the others.

    ``events`` are their places among the sorted times, their users, and their weights.
    """
    instants, users, weights = events
    periods, n_crowds = _periods(times, span, _LONG_PERIOD), crowds.max() + 1
    cells = periods[instants] * n_crowds + crowds[users]
    sizes = totals_by(cells, weights, (periods[-1] + 1) * n_crowds).reshape(-1, n_crowds)
    totals = sizes.sum(axis=1)
    shares = sizes / np.maximum(totals, 1e-30)[:, None]
    usual = np.quantile(shares, _QUANTILE, 0, method="inverted_cdf", weights=np.sqrt(totals))
    small = max(_SMALL_CROWD, _FEW_USERS * len(totals) / len(crowds))
    factors = _damping(shares, _HEADROOM * usual + small)
    # Bots come on top of the usual traffic. A crowd that has taken its place is the real users.
    kept, least = (sizes * factors).sum(axis=1), np.quantile(totals, 1 - _QUANTILE) / _HEADROOM
    restored = np.clip((least - kept) / np.maximum(totals - kept, 1e-30), 0, 1)
    return np.asarray(factors + (1 - factors) * restored[:, None], np.float32).ravel()[cells]


def of_bursts(times: np.ndarray, span: Span, sizes: np.ndarray) -> np.ndarray:
    """Return a factor for each distinct time, given the weight of its events."""
    alone, periods = _of_sizes(sizes), _periods(times, span, _SHORT_PERIOD)
    totals = totals_by(periods, sizes * alone, periods[-1] + 1)
    n_lasting = _LASTING * (span.last - span.first) / (_SHORT_PERIOD * span.duration)
    lasting = np.sort(totals)[-1 - int(min(n_lasting, len(totals) - 1))]
    factors = np.pad(_of_sizes(totals, least=_LASTING_HEADROOM * lasting), 1, constant_values=1)
    # A burst may reach a little way into the periods beside it.
    lowest = np.minimum(factors[1:-1], np.minimum(factors[2:], factors[:-2]))
    return np.asarray(alone * lowest[periods], np.float32)


def are_firsts(groups: np.ndarray, instants: np.ndarray) -> np.ndarray:
    """Say which events are the first of their group at their instant."""
    keys = groups.astype(np.int64) << 32 | instants
    order, is_first = np.argsort(keys, kind="stable"), np.ones(len(keys), bool)
    keys = keys[order]
    is_first[order[1:]] = keys[1:] != keys[:-1]
    return is_first
