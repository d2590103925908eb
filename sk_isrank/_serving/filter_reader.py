"""Read a call's filters and caps, which name users and items by their ids."""

from collections.abc import Hashable
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._data.checks import check, warn
from .._data.columns import Table, as_table, collected, get_column, plain_column
from .._data.ids import Ids, Vocabulary, as_ids, as_indices, factorize, lists_by_user
from .._data.matrices import MatrixLike, as_marks, as_matrix
from .._data.schema import Schema
from .._kernels.ranking import Caps
from .._kernels.sparse import entry_rows, locate, select_entries, without
from .filters import NO_FILTERS, Filters, choose_candidates

Groups = Any  # A mapping or a pandas series from item to group, or what an estimator also takes.


def check_cap(item_groups: Groups, max_per_group: int | None) -> int | None:
    """Return the cap, if there is one."""
    if (item_groups is None) != (max_per_group is None):
        raise ValueError("Pass item_groups and max_per_group together, or neither.")
    return None if max_per_group is None else int(check("max_per_group", max_per_group))


def _is_missing(group: object) -> bool:
    if isinstance(group, str):
        return not group.strip()
    # NaN is not equal to itself, and pandas' NA does not say.
    is_itself = group == group
    return group is None or not (isinstance(is_itself, bool | np.bool_) and is_itself)


def number_groups(positions: np.ndarray, groups: list[Any], n_items: int) -> np.ndarray:
    """Return each item's group, or -1, given those of some positions. Position -1 is no item."""
    try:
        distinct = dict.fromkeys(groups)
    except TypeError as error:
        raise TypeError(f"item_groups must give each item one group: {error}.") from None
    numbers = {group: -1 if _is_missing(group) else n for n, group in enumerate(distinct)}
    codes = np.fromiter(map(numbers.get, groups), np.int32, len(groups))
    if len(positions) and positions.max() < 0:
        raise ValueError("item_groups has none of the model's items. It maps an item to its group.")
    rows = np.flatnonzero((positions >= 0) & (codes >= 0))
    result = np.full(n_items, -1, np.int32)
    result[positions[rows]] = codes[rows]
    if len(clashes := rows[result[positions[rows]] != codes[rows]]):
        both = [groups[row] for row in rows[positions[rows] == positions[clashes[0]]]]
        raise ValueError(
            f"item_groups gives some items more than one group, such as {list(dict.fromkeys(both))}"
            ". Keep one for each."
        )
    return result


def as_groups(item_groups: Groups, n_items: int) -> np.ndarray:
    """Read the groups of a matrix's columns: a mapping, or one group for each column."""
    if hasattr(item_groups, "items") and not hasattr(item_groups, "columns"):
        entries = list(item_groups.items())
        positions, _ = as_indices([item for item, _ in entries], n_items, "item")
        return number_groups(positions, [group for _, group in entries], n_items)
    if (groups := np.asarray(item_groups, dtype=object)).shape != (n_items,):
        raise ValueError(
            f"item_groups must be a mapping, or hold a group for each of the {n_items} items; got "
            f"shape {groups.shape}."
        )
    return number_groups(np.arange(n_items), groups.tolist(), n_items)


def read_matrix_candidates(
    allowed: Ids | None, banned: Ids | None, size: int, role: str
) -> np.ndarray | None:
    """Return the positions that may be listed, or None for all."""
    if lists_by_user(allowed) or lists_by_user(banned):
        raise TypeError(f"The {role}s to list or to leave out must be one collection for all.")
    left_out = None if banned is None else as_indices(banned, size, role)[0]
    if allowed is None:
        return choose_candidates(None, left_out, size)
    if left_out is not None and len(left_out):
        raise ValueError(f"Pass {role}s or filter_{role}s, not both.")
    return choose_candidates(as_indices(allowed, size, role)[0], None, size)


def _own_items(matrix: MatrixLike, name: str, shape: tuple[int, int]) -> csr_array:
    marks = csr_array(as_matrix(as_marks(matrix), name))
    if marks.shape != shape:
        raise ValueError(
            f"A matrix of {name} needs a row for each user id and a column for each item, as "
            f"user_items does: {shape}, and not {marks.shape}. Pass only those users' rows."
        )
    return marks


def _as_rows(given: Ids | MatrixLike | None, users: np.ndarray, n_items: int) -> MatrixLike:
    """Return a mapping from users to their items as a matrix, and anything else as it is."""
    if (lists := lists_by_user(given)) is None:
        return given
    as_indices(list(lists), None, "user")
    rows = [lists.get(user, []) for user in users.tolist()]
    items, _ = as_indices(list(chain.from_iterable(rows)), n_items, "item")
    starts = np.cumsum([0, *map(len, rows)])
    return csr_array((np.ones(len(items)), items, starts), (len(users), n_items))


def read_matrix_filters(
    allowed: Ids | MatrixLike | None,
    banned: Ids | MatrixLike | None,
    item_groups: Groups,
    max_per_group: int | None,
    users: np.ndarray,
    n_items: int,
) -> Filters:
    """Return the filters for some users' lists."""
    cap = check_cap(item_groups, max_per_group)
    if allowed is None and banned is None and cap is None:
        return NO_FILTERS
    allowed, banned = (_as_rows(given, users, n_items) for given in (allowed, banned))
    own_allowed, own_banned, shape = None, None, (len(users), n_items)
    if sparse.issparse(allowed):
        own_allowed, allowed = _own_items(allowed, "items", shape), None
    if sparse.issparse(banned):
        own_banned, banned = _own_items(banned, "filter_items", shape), None
    caps = None if cap is None else Caps(as_groups(item_groups, shape[1]), cap)
    return Filters(
        read_matrix_candidates(allowed, banned, shape[1], "item"), own_allowed, own_banned, caps
    )


def append_liked(ids: np.ndarray, histories: csr_array, filters: Filters) -> None:
    """As implicit does, fill short lists with the listed items that the user has liked."""
    if len(short := np.flatnonzero((ids[:, -1:] < 0).any(axis=1))) == 0:
        return
    liked = csr_array(histories)[short]
    if filters.candidates is not None:
        liked = select_entries(liked, np.isin(liked.indices, filters.candidates))
    if filters.allowed is not None:
        liked = select_entries(
            liked, locate(filters.allowed, short[entry_rows(liked)], liked.indices)[1]
        )
    if filters.banned is not None:
        liked = without(liked, filters.banned[short])
    rows = entry_rows(liked)
    places = (ids[short] >= 0).sum(axis=1)[rows] + np.arange(liked.nnz) - liked.indptr[rows]
    fits = places < ids.shape[1]
    ids[short[rows[fits]], places[fits]] = liked.indices[fits]


def _find_allowed(known: Vocabulary, ids: np.ndarray) -> np.ndarray:
    positions = known.find(ids)
    if unknown := list(dict.fromkeys(ids[positions < 0].tolist())):
        advice = " To recommend an item that has no events, give it a row in item_features."
        warn(
            f"{len(unknown):,} of the {known.role}s to choose from are unknown, and are skipped, "
            f"such as {unknown[:3]}.{advice if known.role == 'item' else ''}"
        )
    return positions


def read_candidates(
    known: Vocabulary, allowed: Ids | None, banned: Ids | None
) -> np.ndarray | None:
    """Return the positions that may be listed, or None for all. Skip unknown ids."""
    if lists_by_user(allowed) or lists_by_user(banned):
        raise TypeError(
            f"The {known.role}s to list or to leave out must be one collection for all."
        )
    kept, left = None, None if banned is None else known.positions_of(banned)
    if allowed is not None:
        kept = _find_allowed(known, as_ids(allowed, known.role))
        kept = kept[kept >= 0]
    return choose_candidates(kept, left, len(known))


def _own_pairs(schema: Schema, given: object) -> tuple[np.ndarray, ...] | None:
    """Return the factorised users and items of a table of pairs or of a mapping, or else None."""
    if (lists := lists_by_user(given)) is not None:
        owners = np.repeat(np.arange(len(lists)), list(map(len, lists.values())))
        items = as_ids(list(chain.from_iterable(lists.values())), "item")
        return as_ids(list(lists), "user"), owners, items, np.arange(len(items))
    if not (hasattr(given, "columns") and schema.columns.user in as_table(given).columns):
        return None
    table, names = as_table(given), schema.columns
    users = factorize(get_column(table, "user", names.user), "user")
    return *users, *factorize(get_column(table, "item", names.item), "item")


def _read_pairs(
    schema: Schema, pairs: tuple[np.ndarray, ...], users: np.ndarray, is_allowed: bool
) -> csr_array:
    """Return the pairs' matrix, with a row for each of the users, who may repeat."""
    user_ids, owners, item_ids, codes = pairs
    positions = (_find_allowed if is_allowed else Vocabulary.find)(schema.item_ids, item_ids)
    schema.user_ids.find(user_ids[:1])  # It names an id of the wrong type.
    items, shape = positions[codes], (len(user_ids) + 1, len(schema.item_ids))
    if (positions < 0).any():
        owners, items = owners[items >= 0], items[items >= 0]
    rows = Vocabulary("user", user_ids).find(users)  # Row -1, the last, is empty.
    if is_allowed and len(left_out := users[rows < 0]):
        warn(
            f"{len(left_out):,} user(s) have no row in the table of items to choose from, and get "
            f"no list, such as {left_out[:3].tolist()}."
        )
    return csr_array((np.ones(len(items), bool), (owners, items)), shape)[rows]


def _group_columns(item_groups: Groups, name: Hashable, known: Vocabulary) -> tuple[Ids, list]:
    if hasattr(item_groups, "columns"):
        table = as_table(item_groups)
        if len(others := [other for other in table.columns if other != name]) != 1:
            raise ValueError(
                f"A table of item_groups needs two columns, {name!r} and the group; got "
                f"{table.columns}."
            )
        return get_column(table, "item", name), plain_column(table, others[0]).to_list()
    if not hasattr(item_groups, "items"):
        raise TypeError(
            "item_groups must map an item to its group: a dict, a pandas series or a table of two "
            f"columns; got {type(item_groups).__name__}."
        )
    if not hasattr(item_groups, "index"):
        return list(item_groups), list(item_groups.values())
    index = item_groups.index
    is_numbered = type(index).__name__ == "RangeIndex" and index.name is None
    if is_numbered and not all(id_ in index for id_ in known.ids.tolist()):
        raise ValueError(
            "The index of item_groups numbers its rows, and does not hold the items' ids. Pass "
            f"catalogue.set_index({name!r})[column]."
        )
    return index.tolist(), item_groups.tolist()


def read_caps(schema: Schema, item_groups: Groups, max_per_group: int | None) -> Caps | None:
    """Return a call's caps, if it has any."""
    if (cap := check_cap(item_groups, max_per_group)) is None:
        return None
    items, groups = _group_columns(collected(item_groups), schema.columns.item, schema.item_ids)
    positions = schema.item_ids.find(as_ids(items, "item"))
    return Caps(number_groups(positions, groups, len(schema.item_ids)), cap)


def read_filters(
    schema: Schema,
    users: np.ndarray | None,
    allowed: Ids | Table | None,
    banned: Ids | Table | None,
    item_groups: Groups,
    max_per_group: int | None,
) -> Filters:
    """Return the filters for some users' ids, or with None, for one visitor who has no id."""
    caps = read_caps(schema, item_groups, max_per_group)
    if allowed is None and banned is None and caps is None:
        return NO_FILTERS
    allowed, banned = (schema.columns.ids.collect(given) for given in (allowed, banned))
    own_allowed = own_banned = None
    if users is not None and (pairs := _own_pairs(schema, allowed)):
        own_allowed, allowed = _read_pairs(schema, pairs, users, True), None
    if users is not None and (pairs := _own_pairs(schema, banned)):
        own_banned, banned = _read_pairs(schema, pairs, users, False), None
    return Filters(read_candidates(schema.item_ids, allowed, banned), own_allowed, own_banned, caps)
