"""What goes with an item: the log of the baskets that another is expected to share with it.

Those are the baskets that were counted, plus a guess from the other item's popularity and the
two items' factors, which decides where the counts are few. The trend then multiplies both.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._data.checks import check_links
from .._data.pairs import Pairs
from .._data.timelines import Sequences
from .._kernels.arrays import as_interactions
from .._kernels.ranking import pair_products
from .._kernels.sparse import entry_rows, select_entries, thinned, with_values
from .._terms.links import Links, nearest
from .._terms.parts import POPULARITY, Bias, Linked, Part
from .item_pages import ItemPage, directions_of, page_request

_N_COMPANIONS = 100
# A user's basket that is k steps away counts this much over k, up to this many steps.
_NEARBY, _STEPS = 0.3, 5
# This many of an item's baskets stand for all of them. One with more items says nothing.
_AMPLE_BASKETS, _LARGEST_BASKET = 3000, 1000
# The guess is worth this share of an average item's counts. It rises with the cosine, and with a
# power of the other item's counts.
_GUESS, _POPULARITY_POWER = 0.5, 0.75
# The cosine's weight. With fewer than 64 factors it is less, as chance then gives larger cosines.
_SHARPNESS = 6.5
# No item leads more than this share of the lists, as judged on the first items of a sample.
_MOST_EXPOSURE, _LEADING, _SAMPLE, _CONTENDERS = 0.18, 5, 5000, 40


def _baskets(pairs: Pairs) -> tuple[csr_array, csr_array]:
    """Return the baskets' items, and how much each basket counts as company for each other."""
    if pairs.has_times:
        contents, n_baskets = Sequences.of(pairs)
    else:
        contents = with_values(pairs.matrix, np.ones(pairs.matrix.nnz, np.float32))
        n_baskets = np.ones(contents.shape[0], np.int64)
    sizes, users = np.diff(contents.indptr), np.arange(len(n_baskets)).repeat(n_baskets)
    contents = select_entries(contents, (sizes <= _LARGEST_BASKET).repeat(sizes))
    # A large basket makes many pairs, each of which says little.
    roots = np.maximum(sizes, 1) ** -0.5
    weights = roots if pairs.user_weights is None else roots * pairs.user_weights[users]
    steps = range(1, min(_STEPS + 1, len(sizes)))
    near = [_NEARBY / k * weights[k:] * roots[:-k] * (users[k:] == users[:-k]) for k in steps]
    offsets = [0, *steps, *(-step for step in steps)]
    return contents, sparse.diags_array([weights, *near, *near], offsets=offsets).tocsr()


def _shared_baskets(
    contents: csr_array, company: csr_array, scales: np.ndarray, num_threads: int
) -> csr_array:
    """Return each item's counts with the companions whose scaled counts are highest."""
    holders = contents.T.tocsr()
    strides = -(-np.diff(holders.indptr) // _AMPLE_BASKETS)[entry_rows(holders)]
    holders = with_values(holders, strides.astype(np.float32))
    holders = select_entries(holders, np.arange(holders.nnz) % strides == 0)
    audiences = (holders @ company.astype(np.float32)).sorted_indices()
    rows = as_interactions(contents, contents.data)
    counts = nearest(audiences, rows, scales, _N_COMPANIONS, num_threads)
    return with_values(counts, counts.data / scales[counts.indices])


def _exposure_prices(page: ItemPage, n_items: int, num_threads: int) -> np.ndarray:
    """Return what to take from each item's scores, so that no best-seller leads too many lists."""
    sample, prices = thinned(np.arange(n_items), _SAMPLE), np.zeros(n_items)
    if n_items <= _CONTENDERS:
        return prices  # So few items must each lead many lists.
    ids, scores, _ = page.predictor.rank(page_request(sample, n_items, num_threads, _CONTENDERS))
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
    cosines = np.einsum("ik,jk->ij", thinned(directions, 300), popular)
    return np.asarray(shares / np.median(np.exp(sharpness * cosines).mean(axis=1)))


def find_companions(
    pairs: Pairs, factors: np.ndarray, trends: np.ndarray, num_threads: int
) -> ItemPage:
    """Return the page of items that go together. ``trends`` are logs of multipliers."""
    n_items = len(factors)
    check_links(n_items, _N_COMPANIONS)
    directions = directions_of(factors)
    contents, company = _baskets(pairs)
    counts = _shared_baskets(contents, company, np.exp(trends), num_threads)
    totals = contents.T @ (company @ np.diff(contents.indptr) - company.diagonal()) + 0.5
    sharpness = _SHARPNESS * min(directions.shape[1] / 64, 1) ** 0.5
    shares, rows = _guessed_shares(totals, directions, sharpness), entry_rows(counts)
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
