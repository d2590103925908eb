"""Turn whatever a user passes as row or column numbers into checked arrays."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Ids = ArrayLike | Iterable[object]  # One id, or any collection of them.


def lists_by_user(given: Any) -> dict[Any, list[Any]] | None:
    """Return a mapping, or a pandas series, from users to their items. Anything else gives None."""

    def is_list(value: object) -> bool:
        return isinstance(value, Iterable) and not isinstance(value, str | bytes)

    is_series = hasattr(given, "items") and getattr(given, "dtype", None) == np.dtype(object)
    if not (isinstance(given, Mapping) or (is_series and len(given) and is_list(given.iloc[0]))):
        return None
    if len(given) and all(isinstance(value, bool | float | None) for _, value in given.items()):
        return None  # No value can be an id, so the keys are the items.
    lists: dict[Any, list[Any]] = {}
    for user, items in given.items():
        if not is_list(items):
            raise TypeError(
                f"A mapping must give each user a list of items; got {user!r}: {items!r}. If its "
                "keys are items, pass them in a list."
            )
        lists.setdefault(user, []).extend(items.to_list() if hasattr(items, "to_list") else items)
    return lists


def as_indices(ids: Ids, size: int | None, role: str) -> tuple[np.ndarray, bool]:
    """Return ids as a 1-D int64 array, and whether a single id was given.

    ``kind`` is "user" or "item". Each id must be below ``size``, unless that is None.
    """
    if isinstance(ids, int | np.integer) and not isinstance(ids, bool) and 0 <= ids < (size or 0):
        return np.array([ids], np.int64), True
    array = np.asarray(ids)
    if array.dtype == object:
        array = np.asarray(list(ids) if isinstance(ids, Iterable) else array.tolist())
    is_whole = array.dtype.kind in "iu" or (array.dtype.kind == "f" and (array % 1 == 0).all())
    if array.size and not is_whole:
        raise TypeError(
            f"Unknown {role} id {array.ravel()[:1].tolist()[0]!r}: {role} ids are integer "
            f"positions in the matrix, and these have dtype {array.dtype}. For ids of your own, "
            "use sk_isrank.EventRecommender."
        )
    if array.ndim > 1:
        raise ValueError(f"{role} ids must be one id or a flat list; got shape {array.shape}.")
    flat = array.reshape(-1)
    if size is not None and len(flat) and not 0 <= flat.min() <= flat.max() < size:
        raise IndexError(
            f"Unknown {role} id {flat[(flat < 0) | (flat >= size)][0]}: the model has {role}s 0 to "
            f"{size - 1}. If that is not what you expect, perhaps the matrix was transposed; it "
            "must be users x items."
        )
    return flat.astype(np.int64), array.ndim == 0
