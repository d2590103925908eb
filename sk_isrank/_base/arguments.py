"""Read a call's filters and caps, which name users and items by their positions."""

from itertools import chain

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._ranking.filters import NO_FILTERS, Caps, Filters, choose_candidates
from .._sparse import entry_rows, locate, select_entries, without
from .._validation.groups import Groups, as_groups, check_cap
from .._validation.indices import Ids, as_indices, lists_by_user
from .._validation.matrices import MatrixLike, as_marks, as_matrix


def read_candidates(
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


def read_filters(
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
        read_candidates(allowed, banned, shape[1], "item"), own_allowed, own_banned, caps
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
