"""Read the rules by which a business steers its lists: boosts, pins and caps.

A rule may cover the whole catalogue, and so take far longer to read than a list does to rank. So
what was read is kept, for as long as the same rule is passed again.
"""

from collections.abc import Callable, Hashable, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from narwhals.dependencies import is_pandas_series
from scipy import sparse
from scipy.sparse import csr_array

from .._data.amounts import read_numbers
from .._data.checks import Range, check, warn
from .._data.columns import as_table, collect, column_names, is_missing, number_values, plain_column
from .._data.ids import Axis, Positions, Vocabulary
from .._data.requests import Listing, read_listing
from .._kernels.arrays import Interactions, as_interactions
from .._kernels.caching import cached_attribute
from .._kernels.ranking import Caps
from .._kernels.sparse import count_columns

Groups = Any  # From an item to its groups: a mapping, a series, a table, an array, or several.
CapSizes = int | list[int] | Mapping[Hashable, int] | None
Boost = Any  # From an item to its factor: a mapping, a series or a table. Or the same by user.
Pinned = Any  # A mapping from ranks to items, or a table.
Rule = TypeVar("Rule")

_KEPT_RULES = 4
_SEVERAL = list, set, frozenset, np.ndarray


def _snapshot(given: Any) -> Any:
    """Return a copy that no edit of a rule can reach. It shares ids, which then compare quickly."""
    if isinstance(given, Mapping):
        return {key: _snapshot(value) for key, value in given.items()}
    if type(given) in (list, tuple):
        return type(given)(map(_snapshot, given))
    if isinstance(given, np.ndarray) and given.dtype == object:
        return deepcopy(given)
    if is_pandas_series(given) and given.dtype == object:
        return given.copy().apply(copy).astype(object)
    return given.copy() if hasattr(given, "copy") else copy(given)


def _is_same(given: Any, kept: Any) -> bool:
    if type(kept) is not (dict if isinstance(given, Mapping) else type(given)):
        return False
    if _holds_mappings(given):
        return given.keys() == kept.keys() and all(_is_same(given[n], kept[n]) for n in given)
    if isinstance(given, list | tuple) and given and not np.isscalar(given[0]):
        return len(given) == len(kept) and all(map(_is_same, given, kept))
    try:
        if isinstance(given, np.ndarray):
            return np.array_equal(given, cast(np.ndarray, kept))
        return (given.equals(kept) if hasattr(given, "equals") else given == kept) is True
    except (ValueError, TypeError):  # It holds arrays.
        return False


class RuleCache:
    """The latest few rules of each sort, for one model."""

    def __init__(self, size: int = _KEPT_RULES) -> None:
        self._size = size
        self._kept: dict[Hashable, list[tuple[Any, Any]]] = {}

    def get(self, sort: Hashable, given: Any, read: Callable[[], Rule]) -> Rule:
        kept = self._kept.get(sort, [])
        for snapshot, rule in kept:
            if _is_same(given, snapshot):
                return rule  # type: ignore[no-any-return]
        rule = read()
        if self._size:
            self._kept[sort] = [(_snapshot(given), rule), *kept[: self._size - 1]]
        return rule


def _find(known: Vocabulary | Positions, ids: np.ndarray) -> np.ndarray:
    """A rule may name items that the model lacks, but not known ones in another spelling."""
    return known.find_in_history(ids) if isinstance(known, Vocabulary) else ids


def _holds_mappings(given: Any) -> bool:
    """Say whether something is a dict of dicts or of series."""
    values = given.values() if isinstance(given, Mapping) else ()
    return len(values) > 0 and all(hasattr(value, "keys") for value in values)


def items_and_values(given: Any, name: str, listed: Axis) -> tuple[np.ndarray, list[Any]]:
    """Return the positions of a mapping's or a series' items, or -1, and their values."""
    known = listed.known
    if is_pandas_series(given):
        is_numbered = type(given.index).__name__ == "RangeIndex" and given.index.name is None
        is_numbered = is_numbered and given.index[:2].tolist() in ([0], [0, 1])
        ids = known.ids.tolist() if is_numbered and isinstance(known, Vocabulary) else ()
        if not all(id_ in given.index for id_ in ids):
            raise ValueError(
                f"The index of {name} numbers its rows, and does not hold the items' ids. Pass "
                f"catalogue.set_index({listed.column!r})[column]."
            )
        return _find(known, known.parse(given.index.tolist())), given.tolist()
    if isinstance(given, Mapping):
        return _find(known, known.parse(list(given))), list(given.values())
    if isinstance(known, Vocabulary):
        raise TypeError(
            f"{name} must map each item to a value: a dict, a pandas series or a table; got "
            f"{type(given).__name__}."
        )
    values = np.asarray(given, dtype=object)
    if values.shape != (known.size,):
        raise ValueError(
            f"{name} must be a mapping, or hold a group for each of the {known.size} items; got "
            f"shape {values.shape}."
        )
    return np.arange(len(values)), values.tolist()


@dataclass(frozen=True, eq=False)
class Groupings:
    """The groups of all the groupings, numbered together."""

    members: csr_array  # (items, groups)
    sizes: np.ndarray  # (groups,) int32, the most items of each in a list

    @cached_attribute
    def for_kernels(self) -> Interactions:
        return as_interactions(self.members)

    @cached_attribute
    def exact_caps(self) -> Caps | None:
        """The caps under which a ranking is the exact best, unless the groups overlap or differ."""
        counts = np.diff(self.members.indptr)
        if counts.max(initial=0) > 1 or len(set(self.sizes.tolist())) > 1:
            return None
        groups = np.full(len(counts), -1, np.int32)
        groups[counts > 0] = self.members.indices
        return Caps(groups, int(self.sizes.max(initial=1)))

    @cached_attribute
    def _capacity(self) -> int:
        return self._capacity_of(self.members)

    def _capacity_of(self, members: csr_array) -> int:
        n_free = np.count_nonzero(np.diff(members.indptr) == 0)
        return int(n_free + np.minimum(count_columns(members), self.sizes).sum())

    def longest(self, n: int, candidates: np.ndarray | None) -> int:
        """Return a length, up to ``n``, that no list can pass."""
        return min(
            n, self._capacity if candidates is None else self._capacity_of(self.members[candidates])
        )


def _members_of(positions: np.ndarray, values: list[Any], n_items: int) -> csr_array:
    if len(positions) and positions.max() < 0:
        raise ValueError("item_groups has none of the model's items. It maps an item to its group.")
    if any(issubclass(kind, _SEVERAL) for kind in set(map(type, values))):
        lists = [value if isinstance(value, _SEVERAL) else [value] for value in values]
        positions = positions.repeat(list(map(len, lists)))
        values = list(chain.from_iterable(lists))
    try:
        groups, codes = number_values(values)
    except TypeError as error:
        raise TypeError(
            f"item_groups must give each item a group, or a list of them: {error}."
        ) from None
    is_group = np.array([not is_missing(group) for group in groups], bool)
    is_member = (positions >= 0) & is_group[codes]
    cells = positions[is_member], codes[is_member]
    return csr_array((np.ones(len(cells[0]), bool), cells), (n_items, len(groups)))


def _each_grouping(given: Groups, listed: Axis) -> dict[Hashable, tuple[np.ndarray, list[Any]]]:
    """Return the groupings by the names of their columns or series, or else by their places."""
    names = column_names(given) if listed.column is not None else None
    if names is not None:
        if len(others := [name for name in names if name != listed.column]) == 0:
            raise ValueError(f"A table of item_groups needs a column of groups beside {names}.")
        listing = read_listing(given, Axis(listed.known), listed, others)
        positions = _find(listed.known, listing.ids)[listing.codes]
        return {n: (positions, plain_column(as_table(given), n).to_list()) for n in others}
    if _holds_mappings(given):
        return {n: items_and_values(each, "item_groups", listed) for n, each in given.items()}
    first = given[0] if isinstance(given, list | tuple) and given else None
    if not (isinstance(first, Mapping) or hasattr(first, "columns") or np.ndim(first) > 0):  # type: ignore[arg-type]
        return {getattr(given, "name", None): items_and_values(given, "item_groups", listed)}
    found = [each for one in given for each in _each_grouping(collect(one), listed).items()]
    are_named = len(dict(found)) == len(found)
    return {name if are_named else n: each for n, (name, each) in enumerate(found)}


def read_groupings(given: Groups, max_per_group: CapSizes, listed: Axis) -> Groupings:
    groupings = _each_grouping(given, listed)
    caps: list[Any]
    if isinstance(max_per_group, Mapping) and max_per_group.keys() <= groupings.keys():
        groupings = {name: groupings[name] for name in max_per_group}
        caps = list(max_per_group.values())
    elif isinstance(max_per_group, Mapping | list | tuple | np.ndarray):
        caps = [] if isinstance(max_per_group, Mapping) else list(max_per_group)
    elif len(groupings) > 1 and column_names(given) is not None:
        caps = []  # It may be a whole catalogue, whose titles and prices are no groupings.
    else:
        caps = [max_per_group] * len(groupings)
    if len(caps) != len(groupings) or not caps:
        raise ValueError(
            f"max_per_group must be a list with a cap for each of the groupings {list(groupings)}, "
            f"or a dict for some of them; got {max_per_group!r}. A single cap needs a table of two "
            "columns."
        )
    members = [_members_of(*each, listed.known.size or 0) for each in groupings.values()]
    sizes = np.array([min(check("max_per_group", cap), 2**31 - 1) for cap in caps], np.int32)
    return Groupings(sparse.hstack(members, "csr"), sizes.repeat([m.shape[1] for m in members]))


class ByOwner(NamedTuple):
    """A rule with a row for each of some owners, and a last one for everyone else."""

    owners: Vocabulary | None
    rows: Any  # A CSR matrix or an array.

    def rows_for(self, owner_ids: np.ndarray | None) -> Any:
        if self.owners is None:
            return self.rows[np.full(1 if owner_ids is None else len(owner_ids), -1)]
        if owner_ids is None:
            raise TypeError("A history that names no user needs a boost and pins that name none.")
        return self.rows[self.owners.find(owner_ids)]


def _by_owner(listing: Listing, owner: Axis) -> tuple[Vocabulary | None, np.ndarray, int]:
    """Return a listing's owners, each of its rows' place in a rule, and the rule's length."""
    if listing.owner_ids is None or listing.owners is None:
        return None, np.zeros(len(listing.codes), np.int32), 1
    owner.known.find(listing.owner_ids[:1])  # It names an id of the wrong type.
    owners = Vocabulary(owner.known.role, listing.owner_ids)
    return owners, listing.owners, len(owners) + 1


def _read_table(given: Any, name: str, owner: Axis, listed: Axis) -> tuple[Listing, np.ndarray]:
    """Return a table's ids, and the numbers in the column of a name, or in its only other one."""
    names = column_names(given) or []
    if owner.known is listed.known and listed.column not in names:  # A page's items, for all.
        owner, listed = Axis(owner.known), owner
    others = [other for other in names if other not in (owner.column, listed.column)]
    if name not in others and len(others) != 1:
        raise ValueError(
            f"The table needs the columns {listed.column!r} and {name!r}, and perhaps "
            f"{owner.column!r}; got {names}."
        )
    column = name if name in others else others[0]
    listing = read_listing(given, owner, listed, [column])
    return listing, read_numbers(plain_column(as_table(given), column), name)


def _refuse_clashes(keys: np.ndarray, values: np.ndarray, message: str) -> np.ndarray:
    """Return the first place of each key, unless one has different values."""
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    if (values != values[firsts][places]).any():
        raise ValueError(message)
    return firsts


@dataclass(frozen=True, eq=False)
class SharedBoosts:
    """The logarithm of each item's factor, for everyone."""

    logs: np.ndarray


def _as_factors(values: Any) -> np.ndarray:
    try:
        factors = np.array([np.nan if is_missing(value) else value for value in values], float)
    except (TypeError, ValueError):
        raise TypeError("boost must give each item a number.") from None
    if len(wrong := factors[~((factors > 0) & (factors < np.inf))]):
        raise ValueError(
            f"boost has {len(wrong):,} factor(s) that are zero, negative, infinite or missing, "
            f"such as {wrong[0]}. A factor of 1 changes nothing. To leave an item out, use "
            "filter_items."
        )
    return factors


def read_boosts(given: Boost, owner: Axis, listed: Axis) -> SharedBoosts | ByOwner:
    known = listed.known
    values: Any
    if is_pandas_series(given) and given.index.nlevels > 1:
        given = given.reset_index(name="boost")
    if column_names(given) is not None:
        listing, values = _read_table(given, "boost", owner, listed)
        items = _find(known, listing.ids)[listing.codes]
    elif _holds_mappings(given):
        listing = read_listing(
            {key: list(each.keys()) for key, each in given.items()}, owner, listed
        )
        values = [value for each in given.values() for _, value in each.items()]
        items = _find(known, listing.ids)
    else:
        items, values = items_and_values(given, "boost", listed)
        listing = Listing(items, items)
    logs = np.log(_as_factors(values))
    if len(items) and items.max() < 0:
        warn("boost has none of the model's items, and changes nothing.")
    owners, rows, n_rows = _by_owner(listing, owner)
    rows, logs, items = (each[items >= 0] for each in (rows, logs, items))
    keys = rows.astype(np.int64) << 32 | items
    kept = _refuse_clashes(keys, logs, "boost gives an item two different factors. Multiply them.")
    matrix = csr_array((logs[kept], (rows[kept], items[kept])), (n_rows, known.size))
    return SharedBoosts(matrix.toarray()[0]) if owners is None else ByOwner(owners, matrix)


def read_pins(given: Pinned, n: int, owner: Axis, listed: Axis) -> ByOwner:
    """Return rows that have the item at each rank, or -1, up to the last pin of ``n`` or less."""
    if column_names(given) is not None:
        listing, ranks = _read_table(given, "rank", owner, listed)
    elif isinstance(given, Mapping):
        listing = read_listing(list(given.values()), owner, listed)
        ranks = np.array([check("A rank in pinned", rank, Range(int, 1)) for rank in given], float)
    else:
        raise TypeError(f"pinned must be a dict from ranks to items, or a table; got {given!r}.")
    if len(wrong := ranks[~((ranks >= 1) & (ranks == ranks.round()))]):
        raise ValueError(f"A rank in pinned must be a whole number from 1; got {wrong[0]}.")
    items = listed.known.find_or_warn(listing.ids, "pinned item(s)")[listing.codes]
    owners, rows, n_rows = _by_owner(listing, owner)
    is_kept = (items >= 0) & (ranks <= n)
    rows, items, ranks = (each[is_kept].astype(np.int64) for each in (rows, items, ranks))
    _refuse_clashes(rows << 32 | ranks, items, "pinned has two items at one rank of a list.")
    _refuse_clashes(rows << 32 | items, ranks, "pinned has one item at two ranks of a list.")
    pins = np.full((n_rows, ranks.max(initial=0)), -1, np.int32)
    pins[rows, ranks - 1] = items
    return ByOwner(owners, pins)
