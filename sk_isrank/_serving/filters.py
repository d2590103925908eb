"""What a call lets into its lists, and the one reader of that, for matrices and tables alike."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._data.checks import warn
from .._data.columns import collect, column_names
from .._data.ids import Axis, Positions, Vocabulary
from .._data.matrices import MatrixLike, as_marks, as_matrix
from .._data.requests import read_listing
from .._kernels.ranking import MAX_CAPPED_LENGTH, Caps
from .._kernels.sparse import make_csr, take_rows, union
from .steering import (
    Boost,
    ByOwner,
    CapSizes,
    Groupings,
    Groups,
    Pinned,
    RuleCache,
    SharedBoosts,
    read_boosts,
    read_groupings,
    read_pins,
)


@dataclass(frozen=True, eq=False)
class Filters:
    """The matrices are canonical, with a row for each list. None stands for no restriction."""

    candidates: np.ndarray | None = None  # Sorted and distinct.
    allowed: csr_array | None = None
    banned: csr_array | None = None
    groupings: Groupings | None = None
    shared_boosts: SharedBoosts | None = None
    own_boosts: csr_array | None = None  # The logarithms of the factors.
    pins: np.ndarray | None = None  # (lists, ranks) items, or -1

    @property
    def caps(self) -> Caps | None:
        return None if self.groupings is None else self.groupings.exact_caps

    @property
    def is_greedy(self) -> bool:
        """Whether there are caps that a ranking cannot keep by itself."""
        return self.groupings is not None and self.caps is None

    def longest(self, n: int) -> int:
        """Return the length to rank. A list that cannot fill would look at every item."""
        if self.groupings is None or self.caps is None:
            return n
        if (longest := self.groupings.longest(n, self.candidates)) > MAX_CAPPED_LENGTH:
            raise ValueError(
                f"A list of {longest:,} items is past the limit of {MAX_CAPPED_LENGTH:,} with "
                "max_per_group. Lower N."
            )
        return longest

    def part(self, rows: slice | np.ndarray) -> "Filters":
        names = "allowed", "banned", "own_boosts", "pins"
        return replace(self, **{name: take_rows(getattr(self, name), rows) for name in names})

    def without(self, items: np.ndarray, shape: tuple[int, int]) -> "Filters":
        """Leave some sorted items out of every list. ``shape`` counts the lists and the items."""
        if len(items) == 0:
            return self
        if self.candidates is not None:
            return replace(self, candidates=np.setdiff1d(self.candidates, items))
        if shape[0] * len(items) > shape[1] // 2:
            return replace(self, candidates=np.delete(np.arange(shape[1]), items))
        # A row for each list is then less work than a list of all the other items.
        indices = np.tile(items, shape[0])
        indptr = np.arange(shape[0] + 1) * len(items)
        each = make_csr(np.ones(len(indices), bool), indices, indptr, shape)
        return replace(self, banned=union(self.banned, each))


NO_FILTERS = Filters()
_NO_CACHE = RuleCache(0)


class Rules(NamedTuple):
    """A call's arguments that say what its lists hold, as they were given."""

    allowed: Any = None
    banned: Any = None
    item_groups: Groups = None
    max_per_group: CapSizes = None
    boost: Boost = None
    pinned: Pinned = None


def _warn_of_scores(given: Any, owner: Axis, listed: Axis) -> None:
    if isinstance(given, Mapping):
        first = next(iter(given.values()), None)
        scores = ["values"] if isinstance(first, Mapping) and any(first.values()) else []
    else:
        names = [n for n in column_names(given) or () if n not in (owner.column, listed.column)]
        schema = nw.from_native(given).collect_schema() if names else {}
        scores = [f"column {n!r}" for n in names if n != "rank" and schema[n].is_numeric()]  # type: ignore[index]
    if scores:
        warn(
            f"Only the ids of the items to choose from are read, and not their {scores[0]}. To let "
            "scores count, pass them as boost=. Then pass only the ids here."
        )


def _read_marks(given: MatrixLike, name: str, shape: tuple[int, int]) -> csr_array:
    marks = csr_array(as_matrix(as_marks(given), name))
    if marks.shape != shape:
        raise ValueError(
            f"A matrix of {name} needs a row for each user id and a column for each item, as "
            f"user_items does: {shape}, and not {marks.shape}. Pass only those users' rows."
        )
    return marks


def _read_filter(
    given: Any, owner: Axis, owner_ids: np.ndarray | None, listed: Axis, is_allowed: bool
) -> tuple[np.ndarray | None, csr_array | None]:
    """Return the sorted positions that hold for all the lists, or else a row for each."""
    if given is None:
        return None, None
    known, size = listed.known, listed.known.size or 0
    if sparse.issparse(given) and isinstance(known, Positions) and owner_ids is not None:
        name = "items" if is_allowed else "filter_items"
        return None, _read_marks(given, name, (len(owner_ids), size))
    listing = read_listing(given, owner, listed)
    if is_allowed and listed.column is not None:
        _warn_of_scores(given, owner, listed)
    if is_allowed:
        positions = known.find_or_warn(listing.ids, f"of the {known.role}s to choose from")
    else:
        positions = known.find(listing.ids)
    if listing.owner_ids is None or listing.owners is None:
        return np.unique(positions[positions >= 0]), None
    are_known = owner.known.find(listing.owner_ids) >= 0
    if owner_ids is None or (owner.known is known and len(are_known) and not are_known.any()):
        raise TypeError(
            f"The {known.role}s to list or to leave out must be one collection for all. A mapping "
            f"or a table of pairs must name the {owner.known.role}s whose lists these are."
        )
    rows = Vocabulary(owner.known.role, listing.owner_ids).find(owner_ids)
    left_out = owner_ids[rows < 0]
    if is_allowed and len(left_out):
        warn(
            f"{len(left_out):,} {owner.known.role}(s) have no row in the table of {known.role}s to "
            f"choose from, and get no list, such as {left_out[:3].tolist()}."
        )
    positions = positions[listing.codes]
    cells = listing.owners[positions >= 0], positions[positions >= 0]
    shape = len(listing.owner_ids) + 1, size  # Row -1, the last, is empty.
    return None, csr_array((np.ones(len(cells[0]), bool), cells), shape)[rows]


def _read_steering(
    owner: Axis, owner_ids: np.ndarray | None, listed: Axis, rules: Rules, n: int, cache: RuleCache
) -> dict[str, Any]:
    """Return the fields of the filters for caps, boosts and pins."""
    found: dict[str, Any] = {}
    if (rules.item_groups is None) != (rules.max_per_group is None):
        raise ValueError("Pass item_groups and max_per_group together, or neither.")
    if rules.max_per_group is not None:
        given = collect(rules.item_groups), rules.max_per_group
        items = owner if owner.known is listed.known else listed
        found["groupings"] = cache.get("caps", given, partial(read_groupings, *given, items))
    if (boost := collect(rules.boost)) is not None:
        boosts = cache.get(
            ("boost", listed.column), boost, partial(read_boosts, boost, owner, listed)
        )
        if isinstance(boosts, ByOwner):
            found["own_boosts"] = boosts.rows_for(owner_ids)
        else:
            found["shared_boosts"] = boosts
    if (pinned := collect(rules.pinned)) is not None:
        read = partial(read_pins, pinned, n, owner, listed)
        found["pins"] = cache.get(("pins", listed.column), (pinned, n), read).rows_for(owner_ids)
    return found


def read_filters(
    owner: Axis,
    owner_ids: np.ndarray | None,
    listed: Axis,
    rules: Rules,
    n: int = 0,
    cache: RuleCache = _NO_CACHE,
) -> Filters:
    """Return the filters of the lists of some owners, or with None, of one list that has none."""
    if all(rule is None for rule in rules):
        return NO_FILTERS
    steering = _read_steering(owner, owner_ids, listed, rules, n, cache)
    allowed, banned = rules[:2]
    candidates, own_allowed = _read_filter(allowed, owner, owner_ids, listed, True)
    left_out, own_banned = _read_filter(banned, owner, owner_ids, listed, False)
    filters = Filters(candidates, own_allowed, own_banned, **steering)
    if left_out is None or len(left_out) == 0:
        return filters
    if candidates is not None and isinstance(listed.known, Positions):  # As in implicit.
        raise ValueError(f"Pass {listed.known.role}s or filter_{listed.known.role}s, not both.")
    shape = 1 if owner_ids is None else len(owner_ids), listed.known.size or 0
    return filters.without(left_out, shape)
