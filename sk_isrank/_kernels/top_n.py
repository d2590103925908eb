"""Exact top-N: the matrix product fused with selection, so that no score matrix is stored.

A score is always summed in the order of the columns, and ties go to the lower id. A query
therefore gets the same bits alone as in any batch.
"""

from typing import Any, NamedTuple

import numpy as np

from . import simd
from .arithmetic import FOUR_VECTORS, contains, dot, load_up_to
from .compiler import WIDE_LANES, kernel, subroutine
from .machine import lowest_bit, prefetch_block
from .simd import BYTE_LANES, LANES

_TILE = 6
_CACHED_ITEMS = 64 * _TILE


class Shortlists(NamedTuple):
    """Each query's best candidates so far: a heap with the worst first, and sorted at the end.

    The caller fills it with id -1 at the lowest score.
    """

    ids: np.ndarray  # (queries, N) int32
    scores: np.ndarray  # (queries, N)
    indptr: np.ndarray  # (queries + 1,) int64, with indices the CSR of each query's exclusions
    indices: np.ndarray  # int32, sorted within each row
    groups: np.ndarray  # (all candidates,) int32, or -1 for one in no group; empty for no caps
    cap: int  # The most candidates of one group in a list.

    def of(self, rows: slice) -> "Shortlists":
        indptr = self.indptr[rows.start : rows.stop + 1]
        return Shortlists(self.ids[rows], self.scores[rows], indptr, *self[3:])


@subroutine
def is_worse(score: Any, item: int, other_score: Any, other_item: int) -> Any:
    """Say whether the first item ranks after the other."""
    return (score < other_score) | ((score == other_score) & (item > other_item))


@kernel
def replace_entry(
    ids: np.ndarray, scores: np.ndarray, size: int, place: Any, item: int, score: Any
) -> None:
    """Put an item into a heap of ``size`` entries, in place of a worse one."""
    # Unsigned indices spare the check for negative ones.
    parent, one, last = np.uint64(place), np.uint64(1), np.uint64(size - 1)
    while parent + parent < last:
        child = parent + parent + one
        sibling = min(child + one, last)
        child += np.uint64(is_worse(scores[sibling], ids[sibling], scores[child], ids[child]))
        if not is_worse(scores[child], ids[child], score, item):
            break
        ids[parent], scores[parent] = ids[child], scores[child]
        parent = child
    ids[parent], scores[parent] = item, score


@kernel
def rival_place(
    ids: np.ndarray, scores: np.ndarray, groups: np.ndarray, cap: int, item: int
) -> int:
    """Return the entry that an item has to beat: its group's worst if that is full, else the worst.

    Such exchanges end in the best list under the caps, in whatever order the items come.
    """
    worst, count, group = 0, 0, groups[item]
    for place in range(len(ids) * (group >= 0)):
        if ids[place] >= 0 and groups[ids[place]] == group:
            if count == 0 or is_worse(scores[place], ids[place], scores[worst], ids[worst]):
                worst = place
            count += 1
    return worst if count >= cap else 0


@subroutine
def offer(lists: Shortlists, query: int, item: int, score: Any) -> Any:
    """Consider a candidate, and return the score that the next one has to reach."""
    ids, scores = lists.ids[query], lists.scores[query]
    excluded = lists.indices[lists.indptr[query] : lists.indptr[query + 1]]
    if is_worse(scores[0], ids[0], score, item) and not contains(excluded, item):
        place = rival_place(ids, scores, lists.groups, lists.cap, item) if len(lists.groups) else 0
        if is_worse(scores[place], ids[place], score, item):
            replace_entry(ids, scores, len(ids), place, item, score)
    return scores[0]


@subroutine
def sort_heap(ids: np.ndarray, scores: np.ndarray) -> None:
    for size in range(len(ids) - 1, 0, -1):
        item, score = ids[size], scores[size]
        ids[size], scores[size] = ids[0], scores[0]
        replace_entry(ids, scores, size, np.int64(0), item, score)


class Catalogue(NamedTuple):
    """What is ranked."""

    vectors: np.ndarray  # (all candidates, width)
    order: np.ndarray  # int32 ids of the allowed candidates, in the order of visiting
    scales: np.ndarray  # (all candidates,) multiplies each score; empty for none
    shifts: np.ndarray  # (all candidates,) float64, added to the last column; empty for none
    # (all candidates, a multiple of LANES) or (0, 0): more columns, which come first in a query
    extra_vectors: np.ndarray


class Scan(NamedTuple):
    """How single queries go through a catalogue, and one thread's memory for that.

    The screen is a copy of the rows with a byte for each value, which bounds every score from above
    for a quarter of the reading. Without one, its three arrays are empty.
    """

    items: np.ndarray  # int32, with the likely winners first, so that fewer entries are displaced
    codes: np.ndarray  # (blocks, columns but the last, BYTE_LANES) int8
    numbers: np.ndarray  # (blocks, 3, BYTE_LANES) a code's unit, the last column, and the error
    epsilon: float  # Of the catalogue's type.
    space: np.ndarray  # (1 + LANES, width padded to LANES) zeros at first


@subroutine
def last_value(catalogue: Catalogue, item: int) -> float:
    """Return an item's last column, with its shift."""
    last = np.uint64(catalogue.vectors.shape[1] - 1)
    value = np.float64(catalogue.vectors[np.uint32(item), last])
    return value + catalogue.shifts[np.uint32(item)] if len(catalogue.shifts) else value


@subroutine
def exact_product(catalogue: Catalogue, query: np.ndarray, item: int) -> tuple[Any, float]:
    """Return an item's product with the bits that a panel gives it, and its squared length."""
    total, square, start = simd.zeros(query), 0.0, 0
    for vectors, end in ((catalogue.extra_vectors, 0), (catalogue.vectors, 1)):
        for column in range(vectors.shape[1] - end):
            value = vectors[np.uint32(item), np.uint64(column)]
            total = simd.fma(query[np.uint64(start + column)], value, total)
            square = square + value**2
        start += vectors.shape[1]
    last = last_value(catalogue, item)
    return simd.largest(simd.fma(query[-1], last, total)), square + last**2


@subroutine
def _score_tile(catalogue: Catalogue, start: int, queries: np.ndarray, tile: np.ndarray) -> None:
    """Score six candidates against a panel of queries, repeating the last one past the end."""
    order, last, place = catalogue.order, len(catalogue.order) - 1, 0
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = simd.zeros_wide(tile)
    for vectors, end in ((catalogue.extra_vectors, 0), (catalogue.vectors, 1)):
        if len(vectors) == 0:
            continue
        row0, row1 = vectors[order[start]], vectors[order[min(start + 1, last)]]
        row2, row3 = vectors[order[min(start + 2, last)]], vectors[order[min(start + 3, last)]]
        row4, row5 = vectors[order[min(start + 4, last)]], vectors[order[min(start + 5, last)]]
        for column in range(vectors.shape[1] - end):
            panel, place = simd.load_wide(queries, place), place + WIDE_LANES
            sum0, sum1 = simd.fma(panel, row0[column], sum0), simd.fma(panel, row1[column], sum1)
            sum2, sum3 = simd.fma(panel, row2[column], sum2), simd.fma(panel, row3[column], sum3)
            sum4, sum5 = simd.fma(panel, row4[column], sum4), simd.fma(panel, row5[column], sum5)
    panel = simd.load_wide(queries, place)
    for n, sums in enumerate((sum0, sum1, sum2, sum3, sum4, sum5)):
        value = last_value(catalogue, order[min(start + n, last)])
        simd.store(tile, n * WIDE_LANES, simd.fma(panel, value, sums))


@kernel
def rank_panels(
    catalogue: Catalogue, panels: np.ndarray, lists: Shortlists, bars: np.ndarray, tile: np.ndarray
) -> None:
    """Fill ``lists`` for queries packed as ``(panels, width, WIDE_LANES)``.

    ``bars`` has one entry for each lane of the panels: the lowest score for a query, and NaN for
    the padding. It and ``tile``, of ``6 * WIDE_LANES`` elements, are overwritten.
    """
    order = catalogue.order
    for block in range(0, len(order), _CACHED_ITEMS):
        for panel in range(len(panels)):
            first = panel * WIDE_LANES
            for start in range(block, min(block + _CACHED_ITEMS, len(order)), _TILE):
                _score_tile(catalogue, start, panels[panel], tile)
                for n in range(min(_TILE, len(order) - start)):
                    item, scores = order[start + n], simd.load_wide(tile, n * WIDE_LANES)
                    if len(catalogue.scales):
                        scores = scores * catalogue.scales[item]
                        simd.store(tile, n * WIDE_LANES, scores)
                    passed = simd.lanes_at_least(scores, simd.load_wide(bars, first))
                    while passed:
                        lane = lowest_bit(passed)
                        score = tile[n * WIDE_LANES + lane]
                        bars[first + lane] = offer(lists, first + lane, item, score)
                        passed &= passed - 1
    for query in range(len(lists.ids)):
        sort_heap(lists.ids[query], lists.scores[query])


@kernel
def score_panel(catalogue: Catalogue, panel: np.ndarray, tile: np.ndarray, out: np.ndarray) -> None:
    """Set ``out``, of shape ``(queries, candidates)``, to the unscaled scores of one panel."""
    for start in range(0, len(catalogue.order), _TILE):
        _score_tile(catalogue, start, panel, tile)
        for lane in range(len(out)):
            for n in range(min(_TILE, len(catalogue.order) - start)):
                out[np.uint64(lane), np.uint64(start + n)] = tile[np.uint64(n * WIDE_LANES + lane)]


@subroutine
def _rough_scores(
    catalogue: Catalogue, items: np.ndarray, query: np.ndarray, partials: np.ndarray
) -> Any:
    """Return the scores of up to ``LANES`` items."""
    vectors, extra_vectors = catalogue.vectors, catalogue.extra_vectors
    front, query = query, query[extra_vectors.shape[1] :]
    width, last, offset = vectors.shape[1], vectors.shape[1] - 1, 0
    # The last column is spread over the lanes, which spares the usual widths a masked pass.
    share = simd.zeros(query) + query[last] / LANES
    while offset + FOUR_VECTORS <= last:
        first, second = simd.load(query, offset), simd.load(query, offset + LANES)
        third, fourth = simd.load(query, offset + 2 * LANES), simd.load(query, offset + 3 * LANES)
        for n, item in enumerate(items):
            start = item * width + offset
            prefetch_block(vectors, start + 2 * LANES * width)
            a, b = simd.load(vectors, start), simd.load(vectors, start + LANES)
            c, d = simd.load(vectors, start + 2 * LANES), simd.load(vectors, start + 3 * LANES)
            sums = simd.load(partials, n * LANES) if offset else share * last_value(catalogue, item)
            sums = simd.fma(a, first, simd.fma(b, second, sums))
            simd.store(partials, n * LANES, simd.fma(c, third, simd.fma(d, fourth, sums)))
        offset += FOUR_VECTORS
    while offset < max(last, 1):
        first = simd.load(query, offset)
        for n, item in enumerate(items):
            a = load_up_to(vectors, item * width + offset, last - offset)
            sums = simd.load(partials, n * LANES) if offset else share * last_value(catalogue, item)
            simd.store(partials, n * LANES, simd.fma(a, first, sums))
        offset += LANES
    for n, item in enumerate(items[: len(extra_vectors)]):
        sums, start = simd.load(partials, n * LANES), item * extra_vectors.shape[1]
        prefetch_block(extra_vectors, start + 2 * LANES * extra_vectors.shape[1])
        for offset in range(0, extra_vectors.shape[1], LANES):
            part = simd.load(extra_vectors, start + offset)
            sums = simd.fma(part, simd.load(front, offset), sums)
        simd.store(partials, n * LANES, sums)
    return simd.totals(partials, 0)


@subroutine
def _scan_rows(
    catalogue: Catalogue, scan: Scan, values: np.ndarray, lists: Shortlists, row: int
) -> None:
    """Offer the candidates whose sums across lanes, which round differently, may reach the bar.

    The allowance for rounding is the worst case for the longest vector scored so far, since
    measuring every vector would double the work.
    """
    order, scales = catalogue.order, catalogue.scales
    query, partials = scan.space[0], scan.space[1:]
    bar = lists.scores[row, 0]
    slack = 0.0
    rounding = 2 * (len(values) + 8) * scan.epsilon * np.sqrt(dot(query, query))
    for start in range(0, len(order), LANES):
        items = order[start : start + LANES]
        rough = _rough_scores(catalogue, items, query, partials)
        if len(scales):
            for n in range(len(items)):
                partials[0, n] = scales[items[n]]
            rough = rough * simd.load(partials, 0)
        passed = simd.lanes_at_least(rough + slack, bar) & ((1 << len(items)) - 1)
        while passed:
            item = items[lowest_bit(passed)]
            exact, square = exact_product(catalogue, values, item)
            if len(scales):
                exact *= scales[item]
                square *= scales[item] ** 2
            slack = max(slack, rounding * np.sqrt(square))
            bar = offer(lists, row, item, exact)
            passed &= passed - 1


@subroutine
def _scan_screen(
    catalogue: Catalogue, scan: Scan, values: np.ndarray, lists: Shortlists, row: int
) -> None:
    """Offer the items whose bounds reach the bar."""
    length = np.sqrt(dot(scan.space[0], scan.space[0]))
    excluded = lists.indices[lists.indptr[row] : lists.indptr[row + 1]]
    bar = lists.scores[row, 0]
    for block in range(len(scan.codes)):
        codes, numbers = scan.codes[block], scan.numbers[block]
        sums = simd.zeros_widest(values)
        for column in range(len(codes)):
            part = simd.load_bytes(codes, column * BYTE_LANES, values)
            sums = simd.fma(part, values[column], sums)
        bounds = sums * simd.load_widest(numbers[0], 0)
        bounds = simd.fma(simd.load_widest(numbers[1], 0), values[-1], bounds)
        bounds = simd.fma(simd.load_widest(numbers[2], 0), length, bounds)
        passed = simd.lanes_at_least(bounds, bar)
        while passed:
            item = scan.items[block * BYTE_LANES + lowest_bit(passed)]
            if not contains(excluded, item):
                bar = offer(lists, row, item, exact_product(catalogue, values, item)[0])
            passed &= (passed - 1) & simd.lanes_at_least(bounds, bar)


@kernel
def rank_singly(catalogue: Catalogue, scan: Scan, queries: np.ndarray, lists: Shortlists) -> None:
    """Fill ``lists``, one query at a time. A screen needs a whole catalogue without scales."""
    for row, values in enumerate(queries):
        for column in range(len(values)):
            scan.space[0, column] = values[column]
        if len(scan.codes):
            _scan_screen(catalogue, scan, values, lists, row)
        else:
            _scan_rows(catalogue, scan, values, lists, row)
        sort_heap(lists.ids[row], lists.scores[row])


@kernel
def rank_scored(
    indptr: np.ndarray, items: np.ndarray, scores: np.ndarray, lists: Shortlists
) -> None:
    """Fill ``lists`` from a CSR matrix of each query's own candidates and their scores."""
    for query in range(len(lists.ids)):
        bar = lists.scores[query, 0]
        for entry in range(indptr[query], indptr[query + 1]):
            if scores[np.uint64(entry)] >= bar:
                bar = offer(lists, query, items[entry], scores[entry])
        sort_heap(lists.ids[query], lists.scores[query])


@kernel
def fill_inverse_norms(vectors: np.ndarray, out: np.ndarray) -> None:
    last = vectors.shape[1] - 1
    for row in range(len(vectors)):
        squares = simd.zeros(out)
        for offset in range(0, last, LANES):
            part = load_up_to(vectors, row * (last + 1) + offset, last - offset)
            squares = simd.fma(part, part, squares)
        square = simd.total(squares) + vectors[row, last] ** 2
        out[row] = 1 / np.sqrt(square) if square > 0 else 0
