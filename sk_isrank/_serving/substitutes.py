"""What is like an item: a mean of its likenesses by the factors, neighbours and features."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from .._data.pairs import Pairs
from .._data.timing import group_min_max
from .._kernels.sparse import with_values
from .._terms.links import Links
from .._terms.parts import Bias, Linked, Part
from .item_pages import ItemPage

# Beside the factors' cosine, whose weight is 1.
_WEIGHTS = {"neighbours": 0.4, "look-alikes": 1.5}
# Most links are far weaker than 1, and a root brings them to the scale of a cosine.
_POWER = 0.25
# An item has as likely as not stopped selling when it has missed this many sales. It then loses up
# to this much of its score.
_MISSED, _PENALTY = 3, 0.3


def _likeness(links: csr_array, weight: float) -> Links:
    both = links.maximum(links.T.tocsr())
    return Links(with_values(both, np.minimum(both.data, 1) ** _POWER * np.float32(weight)))


def _chances_of_having_stopped(pairs: Pairs) -> np.ndarray:
    """Compare each item's silence with its earlier pace. Time is counted in the log's events."""
    if not pairs.has_times or pairs.are_positions:
        return np.zeros(pairs.matrix.shape[1])
    (_, places), is_counted = pairs.instants, pairs.influences > 0
    clock = np.cumsum(np.bincount(places, pairs.influences)) / pairs.influences.sum()
    items, n_items = pairs.items[is_counted], pairs.matrix.shape[1]
    firsts, lasts = np.clip(group_min_max(items, clock[places[is_counted]], n_items), 0, 1)
    counts = np.bincount(items, pairs.influences[is_counted], n_items)
    # An item's life counts as no less than a quarter of the log, since a few sales show no pace.
    missed = counts * (1 - lasts) / np.maximum(lasts - firsts, 0.25)
    return np.asarray(expit(missed - _MISSED) - expit(-_MISSED))


def find_substitutes(pairs: Pairs, factors: np.ndarray, links: dict[str, Links]) -> ItemPage:
    """Return the page of like items, whose scores are at most 1."""
    total = 1 + sum(_WEIGHTS[name] for name in links)
    parts: dict[str, Part] = {
        name: Linked(_likeness(each.matrix, _WEIGHTS[name] / total)) for name, each in links.items()
    }
    parts["trend"] = Bias(-_PENALTY * _chances_of_having_stopped(pairs))
    return ItemPage(factors, 1 / total, parts)
