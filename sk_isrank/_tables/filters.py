"""Read a call's filters and caps, which name users and items by their ids."""

from collections.abc import Hashable
from itertools import chain

import numpy as np
from scipy.sparse import csr_array

from .._ranking.filters import NO_FILTERS, Caps, Filters, choose_candidates
from .._validation.groups import Groups, check_cap, number_groups
from .._validation.indices import Ids, lists_by_user
from .._validation.warn import warn
from .columns import Table, as_table, get_column, plain_column
from .ids import Vocabulary, as_ids, factorize
from .lazy import collected
from .schema import Schema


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
