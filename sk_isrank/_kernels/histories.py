"""Users' events as baskets in order, as queries from their latest items, and with kinds joined."""

from typing import NamedTuple

import numpy as np

from .arithmetic import combine_rows, dot
from .compiler import kernel, subroutine
from .network import apply_gates

TimelineArrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class Events(NamedTuple):
    """A CSR matrix, and its entries' times. Without times, the last two are empty."""

    indptr: np.ndarray  # int64
    indices: np.ndarray  # int32
    totals: np.ndarray  # float64
    n_times: np.ndarray  # int32
    times: np.ndarray  # float64


@subroutine
def _sort_latest_first(times: np.ndarray, entries: np.ndarray, start: int, stop: int) -> None:
    """Shell's sort, which needs no memory. Equal times are in the order of their entries."""
    gap = stop - start
    while gap > 1:
        gap = gap * 3 // 10 | 1
        for moved in range(start + gap, stop):
            time, entry, place = times[moved], entries[moved], moved - gap
            while place >= start and (
                times[place] < time or (times[place] == time and entries[place] > entry)
            ):
                times[place + gap], entries[place + gap] = times[place], entries[place]
                place -= gap
            times[place + gap], entries[place + gap] = time, entry


@kernel
def fill_timelines(
    indptr: np.ndarray,
    n_times: np.ndarray,
    given_times: np.ndarray,
    horizon: float,
    out: TimelineArrays,
) -> int:
    """Fill the fields of ``Timelines``, and return the number of distinct events."""
    entries, ages, baskets, times, n_baskets = out
    # From a literal 0, the sort would be compiled three times.
    read = count = first_basket = len(n_baskets) * 0
    for user in range(len(n_baskets)):
        start = read
        for entry in range(indptr[user], indptr[user + 1]):
            for _ in range(n_times[entry]):
                entries[read] = entry
                times[read] = -np.inf if given_times[read] > horizon else given_times[read]
                read += 1
        _sort_latest_first(times, entries, start, read)
        age = -1
        for event in range(start, read):
            if age < 0 or times[event] != times[count - 1]:
                age += 1
            elif entries[event] == entries[count - 1]:
                continue
            entries[count], times[count] = entries[event], times[event]
            ages[count], baskets[count] = age, first_basket + age
            count += 1
        n_baskets[user] = age + 1
        first_basket += age + 1
    return count


class UserBlock(NamedTuple):
    """Some users' events, and room to order them."""

    events: Events
    horizon: float
    timelines: TimelineArrays


@subroutine
def order_events(block: UserBlock) -> int:
    events, horizon, timelines = block
    return fill_timelines(events.indptr, events.n_times, events.times, horizon, timelines)


class Recencies(NamedTuple):
    """Weighted means over a user's baskets. Every array has a row for each mean."""

    by_age: np.ndarray  # (means, ages) the weight of a basket that is so many steps back
    scales: np.ndarray  # (means, ages) the factor for a history whose first basket has that age
    powers: np.ndarray  # (means,) an item's share is its basket's, over the size to this power


class QueryEncoder(NamedTuple):
    """How some means of item vectors are added to a query. Every array is float32."""

    vectors: np.ndarray  # (items, at least width)
    width: int
    means: tuple[int, int]  # A range of the recencies.
    layers: tuple[np.ndarray, np.ndarray, np.ndarray]  # Without rows, the one mean is added itself.
    weight: float  # With layers, the length of what is added.
    column: int  # Of the query.


@subroutine
def _add_query(
    encoder: QueryEncoder,
    history: np.ndarray,
    first_entry: int,
    shares: np.ndarray,
    counting: np.ndarray,
    space: np.ndarray,
    query: np.ndarray,
) -> None:
    width, weight = encoder.width, encoder.weight
    result, means, both, through = space[0], space[1], space[2], space[3]
    direct, gates, output = encoder.layers
    for n, mean in enumerate(range(encoder.means[0], encoder.means[1])):
        out = means[n * width :] if len(direct) else result
        combine_rows(encoder.vectors, width, history, shares[mean, first_entry:], out)
    if len(direct):
        combine_rows(direct, width, counting[: len(direct)], means, result)
        combine_rows(gates, 4 * width, counting[: len(gates)], means, both)
        apply_gates(both, means[: 2 * width])
        combine_rows(output, width, counting[: len(output)], means, through)
        for column in range(width):
            result[column] += through[column]
        weight /= np.sqrt(dot(result[:width], result[:width]) + 1e-12)
    for column in range(width):
        query[encoder.column + column] += weight * result[column]


@kernel
def encode_histories(
    block: UserBlock,
    recencies: Recencies,
    encoders: tuple[QueryEncoder, ...],
    counting: np.ndarray,
    space: np.ndarray,
    shares: np.ndarray,
    queries: np.ndarray,
) -> None:
    """Fill the zeroed ``shares``, of shape ``(means, entries)``, and add to each user's query.

    ``space`` has four float32 rows, each four times as long as the widest encoder's padded width.
    ``counting`` numbers a row's places.
    """
    n_events = order_events(block)
    events, _, (entries, _, baskets, _, n_baskets) = block
    n_means, reach = recencies.by_age.shape
    event = 0
    for user, query in enumerate(queries):
        oldest = min(n_baskets[user], reach) - 1
        for age in range(n_baskets[user]):
            first = event
            while event < n_events and baskets[event] == baskets[first]:
                event += 1
            for mean in range(n_means * (age < reach)):
                share = recencies.by_age[mean, age] * recencies.scales[mean, oldest]
                share /= (event - first) ** recencies.powers[mean]
                for entry in entries[first:event]:
                    shares[mean, entry] += share
        start = events.indptr[user]
        history = events.indices[start : events.indptr[user + 1]]
        for encoder in encoders:
            _add_query(encoder, history, start, shares, counting, space, query)


@kernel
def join_kinds(given: Events, is_kept: np.ndarray, out: Events, firsts: np.ndarray) -> int:
    """Add up the kept kinds of each pair, and note its first entry. Return the number of times."""
    count = read = written = 0
    for user in range(len(given.indptr) - 1):
        previous = -1
        for entry in range(given.indptr[user], given.indptr[user + 1]):
            item, kind = divmod(given.indices[entry], len(is_kept))
            n_times = given.n_times[entry] if len(given.times) else 0
            read += n_times
            if not is_kept[kind]:
                continue
            if item != previous:
                out.indices[count], firsts[count], previous = item, entry, item
                out.totals[count], out.n_times[count] = 0, 0
                count += 1
            out.totals[count - 1] += given.totals[entry]
            out.n_times[count - 1] += n_times
            for event in range(read - n_times, read):
                out.times[written] = given.times[event]
                written += 1
        out.indptr[user + 1] = count
    return written
