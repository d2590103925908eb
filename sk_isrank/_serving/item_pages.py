"""The pages that start from an item, as scores whose user is that item, with itself as history.

What goes with an item is the log of the baskets that another is expected to share with it: those
that were counted, plus a guess from popularity and the factors, which decides where the counts are
few. What is like an item is a mean of its likenesses by the factors, neighbours and features.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from .._data.pairs import Pairs
from .._data.timing import group_min_max
from .._kernels.arrays import bias_of, is_trained, vectors_of
from .._kernels.ranking import pair_products
from .._kernels.sparse import entry_rows, make_csr, offsets, subsample, with_values
from .._pris.factors import FactorModel
from .._terms.baskets import Baskets
from .._terms.links import Links
from .._terms.term import (
    ANYTHING,
    ONLY_NEW,
    POPULARITY,
    Bias,
    Linked,
    Own,
    Part,
    Query,
    Rule,
    Users,
)
from .derived import Derived
from .filters import NO_FILTERS, Filters
from .predictor import Predictor, Request
from .score import TASTE

# More than any score, so that it puts an item first in its own list.
_LEAD = 1e6
_COSINE, _ITSELF = "cosine", "itself"
# Up to this many items are left out one by one, so that the ranking can still use its screen.
_FEW_UNTRAINED = 1000

# The guess is worth this share of an average item's counts. It rises with the cosine, and with a
# power of the other item's counts.
_GUESS, _POPULARITY_POWER = 0.5, 0.75
# The cosine's weight. With fewer than 64 factors it is less, as chance then gives larger cosines.
_SHARPNESS = 6.5
# No item leads more than this share of the lists, as judged on the first items of a sample.
_MOST_EXPOSURE, _LEADING, _SAMPLE, _CONTENDERS = 0.18, 5, 5000, 40

# Beside the factors' cosine, whose weight is 1.
_WEIGHTS = {"neighbours": 0.4, "look-alikes": 1.5}
# Most links are far weaker than 1, and a root brings them to the scale of a cosine.
_LIKENESS_POWER = 0.25
# An item has as likely as not stopped selling when it has missed this many sales. It then loses up
# to this much of its score.
_MISSED, _PENALTY = 3, 0.3


def directions_of(factors: np.ndarray) -> np.ndarray:
    """Return rows whose vectors have length 1, without a bias. An untrained item's is 0."""
    vectors = vectors_of(factors)
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    directions = factors * (is_trained(factors) / np.maximum(lengths, 1e-30))[:, None]
    bias_of(directions)[:] = 0
    return np.asarray(directions)


def _direction_of_each(users: Users) -> np.ndarray:
    return np.asarray(users.vectors[users.rows] * (users.rows >= 0)[:, None])


def page_request(
    items: np.ndarray,
    n_items: int,
    hardware: tuple[int, str],
    n: int = 0,
    filters: Filters = NO_FILTERS,
    include_self: bool = False,
) -> Request:
    """Ask for some items' lists. Item -1 gets those with the highest biases."""
    known = items[items >= 0]
    shape = len(items), n_items
    own = Pairs(make_csr(np.ones(len(known), np.float32), known, offsets(items >= 0), shape))
    list_type = ANYTHING if include_self else ONLY_NEW
    threads, device = hardware
    return Request(items, own, None, list_type, n, filters, num_threads=threads, device=device)


class ItemPage:
    """A weighted cosine of two items' factors, plus parts that are named as they are shown."""

    def __init__(
        self,
        factors: np.ndarray,
        cosine_weight: float,
        parts: Mapping[str, Part],
        sharpness: float = 1.0,
    ) -> None:
        self._sharpness = sharpness
        self._factors = factors
        self._cosine_weight = cosine_weight
        self._parts = parts
        self._derived = Derived(factors)

    def _make_predictor(self) -> Predictor:
        parts: dict[str, Part] = {_COSINE: Query(_direction_of_each)}
        rules = {_COSINE: Rule(self._cosine_weight, 0, TASTE)}
        for term, part in self._parts.items():
            parts[f"{term} of the page"] = part  # The name of a user's part has a meaning.
            rules[f"{term} of the page"] = Rule(1.0, 0, term)
        weights = {name: rule.default for name, rule in rules.items()}
        parts[_ITSELF] = Own(lambda users: np.ones((users.owned.nnz, 1), "f4"), np.ones(1, "f4"))
        directions = directions_of(self._factors)
        table = {ONLY_NEW: weights, ANYTHING: weights | {_ITSELF: _LEAD}}
        return Predictor(
            FactorModel(directions, directions),
            parts,
            rules,
            table,
            0.0,
            dict.fromkeys(table, self._sharpness),
        )

    @property
    def predictor(self) -> Predictor:
        return self._derived.get("predictor", self._make_predictor)

    def _split_items(self) -> tuple[np.ndarray, np.ndarray]:
        has_vector = is_trained(self._factors)
        return np.flatnonzero(has_vector).astype(np.int32), np.flatnonzero(~has_vector)

    def among_trained(self, filters: Filters, n_lists: int) -> Filters:
        """Return filters that also leave out the items without a vector."""
        if (candidates := filters.candidates) is not None:
            return replace(filters, candidates=candidates[is_trained(self._factors, candidates)])
        trained, untrained = self._derived.get("trained", self._split_items)
        if len(untrained) > _FEW_UNTRAINED:
            return replace(filters, candidates=trained)
        return filters.without(untrained, (n_lists, len(self._factors)))


def _exposure_prices(page: ItemPage, n_items: int, num_threads: int) -> np.ndarray:
    """Return what to take from each item's scores, so that no best-seller leads too many lists."""
    sample = subsample(np.arange(n_items), _SAMPLE)
    prices = np.zeros(n_items)
    if n_items <= _CONTENDERS:
        return prices  # So few items must each lead many lists.
    ids, scores, _ = page.predictor.rank(
        page_request(sample, n_items, (num_threads, "cpu"), _CONTENDERS)
    )
    for step in np.geomspace(1, 0.1, 60):
        leaders = np.argpartition(prices[ids] - scores, _LEADING, axis=1)[:, :_LEADING]
        exposures = np.bincount(np.take_along_axis(ids, leaders, 1).ravel(), None, len(prices))
        excess = np.log((exposures + 1) / (_MOST_EXPOSURE * len(sample)))
        prices = np.maximum(prices + step * np.clip(excess, -0.3, 0.5), 0)
    return prices


def _guessed_shares(totals: np.ndarray, directions: np.ndarray, sharpness: float) -> np.ndarray:
    """Return each item's share of a guess at a cosine of 0. A typical guess's add up to 1."""
    shares = totals**_POPULARITY_POWER / (totals**_POPULARITY_POWER).sum()
    popular = directions[np.searchsorted(np.cumsum(shares), np.linspace(0, 0.999, 300))]
    cosines = np.einsum("ik,jk->ij", subsample(directions, 300), popular)
    return np.asarray(shares / np.median(np.exp(sharpness * cosines).mean(axis=1)))


def find_companions(
    pairs: Pairs, factors: np.ndarray, trends: np.ndarray, num_threads: int
) -> ItemPage:
    """Return the page of items that go together. ``trends`` are logs of multipliers."""
    n_items = len(factors)
    directions = directions_of(factors)
    baskets = Baskets.of(pairs).as_company()
    scales = np.exp(trends)
    counts = baskets.shared(scales, num_threads)
    counts = with_values(counts, counts.data / scales[counts.indices])
    totals = baskets.company_totals() + 0.5
    sharpness = _SHARPNESS * min(directions.shape[1] / 64, 1) ** 0.5
    shares = _guessed_shares(totals, directions, sharpness)
    rows = entry_rows(counts)
    cosines = pair_products(directions, rows, directions, counts.indices, num_threads)
    guesses = _GUESS * totals.mean() * shares[counts.indices] * np.exp(sharpness * cosines)
    links = Links(with_values(counts, np.log1p(counts.data / guesses).astype(np.float32)))
    popularity = np.log(shares * n_items)
    parts: dict[str, Part] = {
        "baskets": Linked(links),
        POPULARITY: Bias(popularity),
        "trend": Bias(trends),
    }
    prices = _exposure_prices(ItemPage(factors, sharpness, parts), n_items, num_threads)
    return ItemPage(factors, sharpness, parts | {POPULARITY: Bias(popularity - prices)})


def _likeness(links: csr_array, weight: float) -> Links:
    both = links.maximum(links.T.tocsr())
    likenesses = np.minimum(both.data, 1) ** _LIKENESS_POWER
    return Links(with_values(both, likenesses * np.float32(weight)))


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
    return ItemPage(factors, 1 / total, parts, _SHARPNESS)
