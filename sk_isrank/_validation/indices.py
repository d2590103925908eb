"""Turn whatever a user passes as row or column numbers into checked arrays."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

Ids = ArrayLike | Iterable[object]  # One id, or any collection of them.


def as_indices(ids: Ids, size: int | None, kind: str) -> tuple[np.ndarray, bool]:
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
            f"Unknown {kind} id {array.ravel()[:1].tolist()[0]!r}: {kind} ids are integer "
            f"positions in the matrix, and these have dtype {array.dtype}. For ids of your own, "
            "use sk_isrank.EventRecommender."
        )
    if array.ndim > 1:
        raise ValueError(f"{kind} ids must be one id or a flat list; got shape {array.shape}.")
    flat = array.reshape(-1)
    if size is not None and len(flat) and not 0 <= flat.min() <= flat.max() < size:
        raise IndexError(
            f"Unknown {kind} id {flat[(flat < 0) | (flat >= size)][0]}: the model has {kind}s 0 to "
            f"{size - 1}. If that is not what you expect, perhaps the matrix was transposed; it "
            "must be users x items."
        )
    return flat.astype(np.int64), array.ndim == 0
