"""What a call lets into its lists, and the one reader of that, for matrices and tables alike."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_series
from scipy import sparse
from scipy.sparse import csr_array

from .._data.checks import check, warn
from .._data.columns import as_table, collect, get_column, is_missing, plain_column
from .._data.ids import Axis, Ids, Positions, Vocabulary
from .._data.matrices import MatrixLike, as_marks, as_matrix
from .._data.requests import read_listing
from .._kernels.ranking import Caps
from .._kernels.sparse import make_csr, take_rows, union

Groups = Any  # From an item to its group: a mapping, a pandas series, a table or an array.


@dataclass(frozen=True, eq=False)
class Filters:
    """The matrices are canonical, with a row for each list. None stands for no restriction."""

    candidates: np.ndarray | None = None  # Sorted and distinct.
    allowed: csr_array | None = None
    banned: csr_array | None = None
    caps: Caps | None = None

    def part(self, rows: slice) -> "Filters":
        allowed = take_rows(self.allowed, rows)
        return replace(self, allowed=allowed, banned=take_rows(self.banned, rows))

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


def _number_groups(positions: np.ndarray, groups: list[Any], n_items: int) -> np.ndarray:
    """Return each item's group, or -1, given those of some positions. Position -1 is no item."""
    try:
        distinct = dict.fromkeys(groups)
    except TypeError as error:
        raise TypeError(f"item_groups must give each item one group: {error}.") from None
    numbers = {group: -1 if is_missing(group) else n for n, group in enumerate(distinct)}
    codes = np.fromiter(map(numbers.get, groups), np.int32, len(groups))
    if len(positions) and positions.max() < 0:
        raise ValueError("item_groups has none of the model's items. It maps an item to its group.")
    rows = np.flatnonzero((positions >= 0) & (codes >= 0))
    result = np.full(n_items, -1, np.int32)
    result[positions[rows]] = codes[rows]
    clashes = rows[result[positions[rows]] != codes[rows]]
    if len(clashes):
        both = [groups[row] for row in rows[positions[rows] == positions[clashes[0]]]]
        raise ValueError(
            f"item_groups gives some items more than one group, such as {list(dict.fromkeys(both))}"
            ". Keep one for each."
        )
    return result


def _items_and_groups(given: Groups, listed: Axis) -> tuple[Ids, list[Any]]:
    known, name = listed
    is_table = hasattr(given, "columns")
    if is_table and name is not None:
        table = as_table(given)
        others = [other for other in table.columns if other != name]
        if len(others) != 1:
            raise ValueError(
                f"A table of item_groups needs two columns, {name!r} and the group; got "
                f"{table.columns}."
            )
        return get_column(table, "item", name), plain_column(table, others[0]).to_list()
    if is_pandas_series(given):
        is_numbered = type(given.index).__name__ == "RangeIndex" and given.index.name is None
        ids = known.ids.tolist() if is_numbered and isinstance(known, Vocabulary) else ()
        if not all(id_ in given.index for id_ in ids):
            raise ValueError(
                "The index of item_groups numbers its rows, and does not hold the items' ids. Pass "
                f"catalogue.set_index({name!r})[column]."
            )
        return given.index.tolist(), given.tolist()
    if isinstance(given, Mapping):
        return list(given), list(given.values())
    if isinstance(known, Vocabulary):
        raise TypeError(
            "item_groups must map an item to its group: a dict, a pandas series or a table of two "
            f"columns; got {type(given).__name__}."
        )
    groups = np.asarray(given, dtype=object)
    if groups.shape != (known.size,):
        raise ValueError(
            f"item_groups must be a mapping, or hold a group for each of the {known.size} items; "
            f"got shape {groups.shape}."
        )
    return np.arange(len(groups)), groups.tolist()


def _read_caps(listed: Axis, item_groups: Groups, max_per_group: int | None) -> Caps | None:
    if (item_groups is None) != (max_per_group is None):
        raise ValueError("Pass item_groups and max_per_group together, or neither.")
    if max_per_group is None:
        return None
    cap = check("max_per_group", max_per_group)
    items, groups = _items_and_groups(collect(item_groups), listed)
    positions = listed.known.find(listed.known.parse(items))
    return Caps(_number_groups(positions, groups, listed.known.size or 0), cap)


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


def read_filters(
    owner: Axis,
    owner_ids: np.ndarray | None,
    listed: Axis,
    allowed: Any,
    banned: Any,
    item_groups: Groups = None,
    max_per_group: int | None = None,
) -> Filters:
    """Return the filters of the lists of some owners, or with None, of one list that has none."""
    caps = _read_caps(owner if owner.known is listed.known else listed, item_groups, max_per_group)
    if allowed is None and banned is None and caps is None:
        return NO_FILTERS
    candidates, own_allowed = _read_filter(allowed, owner, owner_ids, listed, True)
    left_out, own_banned = _read_filter(banned, owner, owner_ids, listed, False)
    filters = Filters(candidates, own_allowed, own_banned, caps)
    if left_out is None or len(left_out) == 0:
        return filters
    if candidates is not None and isinstance(listed.known, Positions):  # As in implicit.
        raise ValueError(f"Pass {listed.known.role}s or filter_{listed.known.role}s, not both.")
    shape = 1 if owner_ids is None else len(owner_ids), listed.known.size or 0
    return filters.without(left_out, shape)
