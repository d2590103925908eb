"""The bonus of a history: the sum, at each item, of the strengths of the links that lead there.

``links`` is a CSR matrix from source items to target items, and no strength is negative. ``sums``
is float32 zeros, one for each target, and every kernel leaves it so.
"""

from typing import Any, NamedTuple

import numpy as np

from . import simd, top_n
from .arithmetic import contains, load_up_to
from .arrays import Interactions
from .compiler import kernel, subroutine
from .machine import prefetch
from .simd import LANES

# Clearing a link's target costs as much as clearing this many neighbouring sums.
_SUMS_PER_LINK = 24
_ROWS_AHEAD, _ITEMS_AHEAD = 2, 6
_EPSILON = float(np.finfo(np.float32).eps)


class Bonus(NamedTuple):
    """The weight times a history's sum of strengths, or times the root of that sum."""

    links: Interactions
    histories: Interactions  # A row for each list. Its weights, if any, multiply the strengths.
    weight: float
    is_rooted: bool
    scales: np.ndarray  # float32, for each target or empty. They multiply the weight.


@subroutine
def fetch_ahead(links: Interactions, history: np.ndarray, place: int, array: np.ndarray) -> None:
    """Start to fetch the part of an array, with a value for each link, that is needed soon."""
    if place + _ROWS_AHEAD < len(history):
        item = history[place + _ROWS_AHEAD]
        for link in range(links.indptr[item], links.indptr[item + 1] + LANES - 1, LANES):
            prefetch(array, link)


@subroutine
def spread(
    links: Interactions, history: np.ndarray, weight: float, shares: np.ndarray, sums: np.ndarray
) -> None:
    """Add a history's weighted bonus to ``sums``. ``shares``, if any, weigh each of its items."""
    for place, item in enumerate(history):
        factor = np.float32(weight * shares[place] if len(shares) else weight)
        if factor == 0:
            continue
        fetch_ahead(links, history, place, links.indices)
        fetch_ahead(links, history, place, links.weights)
        for link in range(links.indptr[item], links.indptr[item + 1]):
            target = np.uint32(links.indices[np.uint64(link)])
            sums[target] += factor * links.weights[np.uint64(link)]


@subroutine
def clear(links: Interactions, history: np.ndarray, sums: np.ndarray) -> None:
    """Undo :func:`spread`."""
    if _SUMS_PER_LINK * len(history) * len(links.indices) > len(sums) * len(links.indptr):
        for target in range(len(sums)):
            sums[target] = 0
        return
    for item in history:
        for link in range(links.indptr[item], links.indptr[item + 1]):
            sums[np.uint32(links.indices[np.uint64(link)])] = 0


@subroutine
def _row(matrix: Interactions, row: int) -> tuple[np.ndarray, np.ndarray]:
    start, stop = matrix.indptr[row], matrix.indptr[row + 1]
    return matrix.indices[start:stop], matrix.weights[start:stop]


@kernel
def fill_pair_bonuses(
    links: Interactions,
    histories: Interactions,
    wanted: Interactions,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set ``out`` to the bonus of each entry of ``wanted``, whose rows are the histories'.

    The histories have a weight for each entry, or none.
    """
    for row in range(len(wanted.indptr) - 1):
        history, shares = _row(histories, row)
        spread(links, history, 1.0, shares, sums)
        for entry in range(wanted.indptr[row], wanted.indptr[row + 1]):
            out[entry] = sums[wanted.indices[entry]]
        clear(links, history, sums)


@subroutine
def quick_product(catalogue: top_n.Catalogue, query: np.ndarray, item: int) -> tuple[Any, Any]:
    """Return an item's product from sums across lanes, which are fast, and a bound on its error."""
    products = squares = simd.zeros(query)
    start = 0
    for vectors, end in ((catalogue.extra_vectors, 0), (catalogue.vectors, 1)):
        width = vectors.shape[1]
        for offset in range(0, width - end, LANES):
            ours = load_up_to(query, start + offset, width - end - offset)
            theirs = load_up_to(vectors, item * width + offset, width - end - offset)
            products = simd.fma(ours, theirs, products)
            squares = simd.fma(ours, ours, simd.fma(theirs, theirs, squares))
        start += width
    bias = query[-1] * top_n.last_value(catalogue, item)
    rounding = (len(query) + 8) * _EPSILON * (simd.total(squares) + abs(bias))
    return simd.total(products) + bias, rounding


@kernel
def fill_pair_products(
    catalogue: top_n.Catalogue, queries: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    """Set ``out`` to the products of ``queries[rows]`` with the items of the catalogue's order."""
    for pair, item in enumerate(catalogue.order):
        out[pair] = quick_product(catalogue, queries[rows[pair]], item)[0]


@subroutine
def _fetch_row(vectors: np.ndarray, item: int) -> None:
    for offset in range(0, vectors.shape[1] + LANES - 1, LANES):
        prefetch(vectors, item * vectors.shape[1] + offset)


@subroutine
def _links_from(links: Interactions, history: np.ndarray, shares: np.ndarray, place: int) -> range:
    """Return the links out of one item of a history, or none if it has no share."""
    start, stop = links.indptr[history[place]], links.indptr[history[place] + 1]
    return range(start, start if len(shares) and shares[place] == 0 else stop)


@subroutine
def _add_bonus(bonus: Bonus, row: int, sums: np.ndarray, parts: np.ndarray) -> None:
    history, shares = _row(bonus.histories, row)
    is_plain = not bonus.is_rooted and len(bonus.scales) == 0
    weight = bonus.weight if is_plain else 1.0
    spread(bonus.links, history, weight, shares, sums if is_plain else parts)
    for place in range(0 if is_plain else len(history)):
        for link in _links_from(bonus.links, history, shares, place):
            target = np.uint32(bonus.links.indices[np.uint64(link)])
            part = parts[target]
            parts[target] = 0
            amount = np.float32(bonus.weight) * (np.sqrt(part) if bonus.is_rooted else part)
            if len(bonus.scales):
                amount *= bonus.scales[target]
            sums[target] += amount


@subroutine
def _ceiling(plain: top_n.Shortlists, row: int) -> Any:
    """Return a bound on the products that a list left out, because it or their group was full."""
    ids, groups = plain.ids[row], plain.groups
    for place in range(len(ids) if len(groups) else 0):
        if ids[place] >= 0 and groups[ids[place]] >= 0:
            count = 1
            for earlier in ids[:place]:
                count += groups[earlier] == groups[ids[place]]
            if count == plain.cap:
                return plain.scores[row, place]
    return plain.scores[row, -1]


@kernel
def rank_with_bonuses(
    catalogue: top_n.Catalogue,
    scan: top_n.Scan,
    needs_scan: bool,
    queries: np.ndarray,
    bonuses: tuple[Bonus, ...],
    direct: Interactions,
    plain: top_n.Shortlists,
    space: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    lists: top_n.Shortlists,
) -> None:
    """Fill ``lists`` with the best items by product plus bonus. The catalogue's order is sorted.

    ``direct`` has more bonuses for each list, of any sign. ``plain`` has the lists by product
    alone, without the direct items: finished, or else empty and in need of a scan. No other item's
    product is above a ceiling, so few bonuses are large enough for the product to be needed. With a
    last score of minus infinity, only the direct items are ranked.

    ``space`` is ``sums`` twice, and an int32 and a float32 array one longer than the catalogue.
    """
    if needs_scan:
        top_n.rank_singly(catalogue, scan, queries, plain)
    is_whole = len(catalogue.order) == len(catalogue.vectors)
    sums, parts, hopefuls, hopes = space
    for row, query in enumerate(queries):
        ceiling, bar = _ceiling(plain, row), lists.scores[row, 0]
        for each in bonuses:
            _add_bonus(each, row, sums, parts)
        items, amounts = _row(direct, row)
        for place, item in enumerate(items):
            if is_whole or contains(catalogue.order, item):
                score = top_n.exact_product(catalogue, query, item)[0] + (
                    sums[item] + amounts[place]
                )
                bar = top_n.offer(lists, row, item, score)
            sums[item] = 0
        for place, item in enumerate(plain.ids[row]):
            if item >= 0:
                bar = top_n.offer(lists, row, item, plain.scores[row, place] + sums[item])
                sums[item] = 0
        count = 0
        for each in bonuses:
            history, shares = _row(each.histories, row)
            for place in range(len(history)):
                for link in _links_from(each.links, history, shares, place):
                    item = each.links.indices[np.uint64(link)]
                    bonus, sums[np.uint32(item)] = sums[np.uint32(item)], 0
                    hopefuls[np.uint64(count)], hopes[np.uint64(count)] = item, bonus
                    count += (bonus > 0) & (ceiling + bonus >= bar)
        for place in range(count):
            item, bonus, ahead = hopefuls[place], hopes[place], min(place + _ITEMS_AHEAD, count - 1)
            if ceiling + hopes[ahead] >= bar:
                _fetch_row(catalogue.extra_vectors, hopefuls[ahead])
                _fetch_row(catalogue.vectors, hopefuls[ahead])
            if (
                ceiling + bonus >= bar
                and sum(quick_product(catalogue, query, item)) + bonus * (1 + _EPSILON) >= bar
                and (is_whole or contains(catalogue.order, item))
            ):
                bar = top_n.offer(
                    lists, row, item, top_n.exact_product(catalogue, query, item)[0] + bonus
                )
        top_n.sort_heap(lists.ids[row], lists.scores[row])
