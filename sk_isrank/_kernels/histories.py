"""Rearrange users' events: into baskets by their times, or into one kind from several."""

from typing import NamedTuple

import numpy as np

from .compiler import kernel, subroutine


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
    out: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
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
