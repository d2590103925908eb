"""Turn whatever a user passes as ``item_groups`` into a number for each item."""

from typing import Any

import numpy as np

from .indices import as_indices
from .parameters import check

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
