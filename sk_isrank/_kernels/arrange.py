"""Put pinned items at their ranks, and fill the other places within the caps."""

import numpy as np

from .arrays import Interactions
from .compiler import kernel, subroutine


@subroutine
def _entries_of(members: Interactions, item: int) -> range:
    if item < 0 or len(members.indices) == 0:
        return range(np.int64(0), np.int64(0))
    return range(members.indptr[item], members.indptr[item + 1])


@subroutine
def _add_room(members: Interactions, item: int, room: np.ndarray, change: int) -> None:
    for entry in _entries_of(members, item):
        room[members.indices[entry]] += change


@subroutine
def _fits(members: Interactions, item: int, room: np.ndarray, pins: np.ndarray) -> bool:
    n_conflicts = 0
    for pin in pins:
        n_conflicts += pin == item
    for entry in _entries_of(members, item):
        n_conflicts += room[members.indices[entry]] <= 0
    return n_conflicts == 0


@kernel
def arrange_lists(
    ranked: np.ndarray, pins: np.ndarray, members: Interactions, room: np.ndarray, out: np.ndarray
) -> None:
    """Set each row of ``out`` to the list's places in its row of ``pins`` and ``ranked``, joined.

    Both have items or -1. ``members`` has each item's groups, and ``room`` each group's cap. A pin
    uses up room, but needs none. ``out`` comes filled with -1.
    """
    for row in range(len(out)):
        theirs, width = pins[row], pins.shape[1]
        for pin in theirs:
            _add_room(members, pin, room, -1)
        length = seen = 0
        for rank in range(out.shape[1]):
            place = rank if rank < width and theirs[rank] >= 0 else -1
            while place < 0 and seen < ranked.shape[1] and ranked[row, seen] >= 0:
                if _fits(members, ranked[row, seen], room, theirs):
                    _add_room(members, ranked[row, seen], room, -1)
                    place = width + seen
                seen += 1
            if place >= 0:
                out[row, length] = place
                length += 1
        for place in out[row, :length]:
            item = theirs[place] if place < width else ranked[row, place - width]
            _add_room(members, item, room, 1)
