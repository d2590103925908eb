"""implicit's serving interface, written once for both matrix estimators."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csr_array

from .._data.checks import check
from .._data.ids import Axis, Ids, Positions, as_indices
from .._data.matrices import MatrixLike, as_matrix, to_csr
from .._data.pairs import Pairs
from .._kernels.ranking import Ranking
from .._kernels.sparse import entry_rows, locate, select_entries, without
from .._pris.fold_in import fold_in_items
from .._serving.filters import Filters, Rules, read_filters
from .._serving.predictor import Request
from .._serving.steering import CapSizes, Groups
from .._terms.term import ANYTHING, ONLY_NEW
from .matrix_model import FactorEstimator, check_columns, hardware_of

_ANY_USER = Axis(Positions("user"))


def _as_rows(rows: MatrixLike, name: str) -> MatrixLike:
    if rows is None or (sparse.issparse(rows) and rows.ndim == 2 and rows.format != "csr"):
        raise ValueError(f"{name} must be a CSR matrix; got {type(rows).__name__}. Use .tocsr().")
    return rows if sparse.issparse(rows) or np.ndim(rows) == 2 else np.atleast_2d(rows)


def _width(N: int, is_single: bool, size: int, listed: np.ndarray | None) -> int:
    """Return the lists' length. Only a batch over the whole catalogue is padded out to N."""
    n: int = check("N", N)
    if listed is not None:
        return min(n, len(listed))
    return min(n, size) if is_single else n


def _finish(ids: np.ndarray, scores: np.ndarray, is_single: bool) -> Ranking:
    if not is_single:
        return ids, scores
    length = np.count_nonzero(ids >= 0)
    return ids[0, :length], scores[0, :length]


def _append_liked(ids: np.ndarray, histories: csr_array, filters: Filters) -> None:
    """As implicit does, fill short lists with the listed items that the user has liked."""
    if len(short := np.flatnonzero((ids[:, -1:] < 0).any(axis=1))) == 0:
        return
    liked = csr_array(histories)[short]
    if filters.candidates is not None:
        liked = select_entries(liked, np.isin(liked.indices, filters.candidates))
    if filters.allowed is not None:
        is_allowed = locate(filters.allowed, short[entry_rows(liked)], liked.indices)[1]
        liked = select_entries(liked, is_allowed)
    if filters.banned is not None:
        liked = without(liked, filters.banned[short])
    rows = entry_rows(liked)
    places = (ids[short] >= 0).sum(axis=1)[rows] + np.arange(liked.nnz) - liked.indptr[rows]
    fits = places < ids.shape[1]
    ids[short[rows[fits]], places[fits]] = liked.indices[fits]


class Recommender(FactorEstimator):
    """Recommendations and similarities from the factors."""

    def _read_rows(self, rows: MatrixLike, name: str, width: int) -> csr_array:
        """Return ``user_items`` or ``item_users`` as a canonical matrix of the given width."""
        if name == "user_items":
            check_columns(self, rows)
        matrix = as_matrix(_as_rows(rows, name), name)
        owner, other = name[:-1].split("_")
        if matrix.shape[1] != width:
            raise ValueError(
                f"{name} has {matrix.shape[1]} columns, but the model has {width} {other}s. "
                f"Perhaps the matrix is transposed; it must be {owner}s x {other}s."
            )
        return matrix

    def _histories(self, rows: MatrixLike, name: str, n_rows: int, width: int) -> csr_array:
        if rows is None and name == "user_items" and self._model.needs_histories:
            raise ValueError(
                "With n_neighbors or item_features, a score depends on the user's history. Pass it "
                "as user_items."
            )
        matrix, owner = self._read_rows(rows, name, width), name[:4]
        if matrix.shape[0] != n_rows:
            raise ValueError(
                f"{name} must have one row for each of the {n_rows} {owner} id(s), but has "
                f"{matrix.shape[0]}. Pass only their rows: X[0] for {owner} 0, X[ids] for a batch."
            )
        return matrix

    def recommend(
        self,
        userid: ArrayLike,
        user_items: MatrixLike,
        N: int = 10,
        filter_already_liked_items: bool = True,
        filter_items: Ids | MatrixLike | None = None,
        recalculate_user: bool = False,
        items: Ids | MatrixLike | None = None,
        *,
        item_groups: Groups = None,
        max_per_group: CapSizes = None,
    ) -> Ranking:
        """Return the best items for a user, or for each user of a batch.

        A user with no interactions gets the most popular items. A batch is spread over the
        workers of an active ``joblib.parallel_config``.

        Parameters
        ----------
        userid : int or array-like of shape (n,)
            Rows of the training matrix.
        user_items : CSR matrix of shape (n, n_items)
            Those users' histories, ``X[userid]``. May be None if no option needs it, and the
            model has neither neighbours nor features.
        N : int, default=10
            The length of each list.
        filter_already_liked_items : bool, default=True
            Leave out the items in ``user_items``.
        filter_items : collection of int, or sparse matrix of shape (n, n_items), optional
            More items to leave out: for all, or each user's own entries that are not 0. A dict from
            user ids to lists of items also gives each their own, here and in ``items``.
        recalculate_user : bool, default=False
            Serve ``user_items`` by fold-in. The model need not know the ids.
        items : collection of int, or sparse matrix of shape (n, n_items), optional
            Rank only these: for all, or each user's own entries that are not 0. Without a cap,
            liked ones then come last, as in implicit, and are not left out.
        item_groups : mapping, or array-like of shape (n_items,), optional
            Each item's group, or a list of such groupings. An item without a group is not capped.
        max_per_group : int, or one for each grouping, optional
            The most items of one group in a list. With one grouping, the list is the best under it.

        Returns
        -------
        ids : ndarray of int32, of shape (N,) or (n, N)
            Best first. When too few items remain, a single list is shorter, and a batch is padded
            with -1.
        scores : ndarray of the same shape
            Padding has the lowest finite score.
        """
        model = self._model
        n_items = len(model.factors.items)
        n_users = None if recalculate_user else len(model.factors.users)
        rows, is_single = as_indices(userid, n_users, "user")
        catalogue = Axis(Positions("item", n_items))
        given = items, filter_items, item_groups, max_per_group
        filters = read_filters(_ANY_USER, rows, catalogue, Rules(*given), cache=model.rule_cache)
        listed = filters.candidates if items is not None and filters.allowed is None else None
        histories = None
        if filter_already_liked_items or recalculate_user or model.needs_histories:
            histories = self._histories(user_items, "user_items", len(rows), n_items)
        request = Request(
            users=None if recalculate_user else rows,
            pairs=None if histories is None else Pairs(histories),
            list_type=ONLY_NEW if filter_already_liked_items else ANYTHING,
            n=_width(N, is_single, n_items, listed),
            filters=filters,
            num_threads=self.num_threads,
            device=self._device,
        )
        ids, scores, _ = model.predictor.rank(request)
        if items is not None and filter_already_liked_items and filters.groupings is None:
            _append_liked(ids, histories, filters)
        return _finish(ids, scores, is_single)

    def recommend_in_chunks(
        self, X: MatrixLike, N: int = 10, *, chunk_size: int = 100_000
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield every user's best unseen items, holding only one chunk of results at a time.

        Parameters
        ----------
        X : sparse matrix of shape (n_users, n_items)
            The histories of all the model's users.
        N : int, default=10
            The length of each list.
        chunk_size : int, default=100_000
            The number of users in a chunk.

        Yields
        ------
        userids : ndarray of shape (n,)
            The chunk's users.
        ids, scores : ndarray of shape (n, N)
            As from :meth:`recommend`.
        """
        model = self._factors
        n = check("N", N)
        size = check("chunk_size", chunk_size)
        everyone = np.arange(len(model.users))
        matrix = self._histories(to_csr(X), "user_items", len(everyone), len(model.items))

        def request_for(chunk: slice) -> Request:
            who = everyone[chunk], Pairs(matrix[chunk])
            return Request(*who, n=n, num_threads=self.num_threads, device=self._device)

        for chunk, lists in self._model.predictor.rank_in_chunks(request_for, len(everyone), size):
            yield everyone[chunk], lists.ids, lists.scores

    def score_pairs(
        self, userids: ArrayLike, itemids: ArrayLike, user_items: MatrixLike = None
    ) -> np.ndarray:
        """Return the score of each (user, item) pair, as :meth:`recommend` would give it.

        Parameters
        ----------
        userids, itemids : int or array-like of shape (n,)
            A single id is paired with each of the others.
        user_items : CSR matrix, optional
            The histories ``X[userids]``, which only a model with neighbours or features needs.

        Returns
        -------
        ndarray of shape (n,)
        """
        model = self._model
        users, owners, items = self._pairs(userids, itemids, len(model.factors.users))
        pairs = None
        if model.needs_histories:
            n_items = len(model.factors.items)
            pairs = Pairs(self._histories(user_items, "user_items", len(users), n_items))
        request = Request(users, pairs, num_threads=self.num_threads)
        return model.predictor.score_pairs(request, owners, items)

    def _pairs(
        self, userids: ArrayLike, itemids: ArrayLike, n_users: int | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the users as given, and each pair's place among them and its item."""
        users, one_user = as_indices(userids, n_users, "user")
        items, one_item = as_indices(itemids, len(self._factors.items), "item")
        if len(users) != len(items) and not (one_user or one_item):
            raise ValueError(f"Got {len(users)} user ids and {len(items)} item ids to pair up.")
        owners, items = np.broadcast_arrays(np.arange(len(users)), items)
        return users, owners, items

    def similar_items(
        self,
        itemid: ArrayLike,
        N: int = 10,
        recalculate_item: bool = False,
        item_users: MatrixLike = None,
        filter_items: Ids | None = None,
        items: Ids | None = None,
    ) -> Ranking:
        """Return the items whose factors have the highest cosine with an item's, itself first.

        An item with no interactions is similar to nothing.

        Parameters
        ----------
        itemid : int or array-like of shape (n,)
            Columns of the training matrix.
        N : int, default=10
            The length of each list.
        recalculate_item : bool, default=False
            Use :meth:`recalculate_item` on ``item_users``. The model need not know the ids.
        item_users : CSR matrix of shape (n, n_users), optional
            Each item's users.
        filter_items : collection of int, optional
            Items to leave out.
        items : collection of int, optional
            Rank only these.

        Returns
        -------
        ids, scores : ndarray of shape (N,) or (n, N)
            As from :meth:`recommend`.
        """
        queries = self._item_factor(itemid, item_users, recalculate_item)
        return self._similar("item", itemid, queries, N, (items, filter_items))

    def similar_users(
        self,
        userid: ArrayLike,
        N: int = 10,
        filter_users: Ids | None = None,
        users: Ids | None = None,
    ) -> Ranking:
        """Return the users whose factors have the highest cosine with a user's, that user first.

        Parameters
        ----------
        userid : int or array-like of shape (n,)
            Rows of the training matrix.
        N : int, default=10
            The length of each list.
        filter_users : collection of int, optional
            Users to leave out.
        users : collection of int, optional
            Rank only these.

        Returns
        -------
        ids, scores : ndarray of shape (N,) or (n, N)
            As from :meth:`recommend`.
        """
        queries = self._user_factor(userid, None)
        return self._similar("user", userid, queries, N, (users, filter_users))

    def _similar(
        self, role: str, ids: ArrayLike, queries: np.ndarray, N: int, given: tuple[Any, Any]
    ) -> Ranking:
        """``given`` are the ids to choose from, and those to leave out."""
        model = self._model
        size = len(model.factors.items if role == "item" else model.factors.users)
        cosines = model.similar_items if role == "item" else model.similar_users
        own_ids, is_single = as_indices(ids, None, role)
        filters = read_filters(
            Axis(Positions(role)), own_ids, Axis(Positions(role, size)), Rules(*given)
        )
        n = _width(N, is_single, size, None if given[0] is None else filters.candidates)
        found = cosines.nearest(own_ids, np.atleast_2d(queries), n, filters, hardware_of(self))
        return _finish(*found, is_single)

    def recalculate_user(self, userid: ArrayLike, user_items: MatrixLike) -> np.ndarray:
        """Return user factors for histories, by fold-in. The model does not change.

        Parameters
        ----------
        userid : int or array-like of shape (n,)
            Decides only the shape of the result.
        user_items : CSR matrix of shape (n, n_items)
            The histories.

        Returns
        -------
        ndarray of shape (factors + 1,) or (n, factors + 1)
        """
        model, (rows, is_single) = self._factors, as_indices(userid, None, "user")
        histories = self._histories(user_items, "user_items", len(rows), len(model.items))
        factors = self._model.predictor.fold_in(histories, *hardware_of(self))
        return factors[0] if is_single else factors

    def recalculate_item(self, itemid: ArrayLike, item_users: MatrixLike) -> np.ndarray:
        """Return approximate item factors for sets of users. The model does not change.

        Parameters
        ----------
        itemid : int or array-like of shape (n,)
            Decides only the shape of the result.
        item_users : CSR matrix of shape (n, n_users)
            Each item's users.

        Returns
        -------
        ndarray of shape (factors + 1,) or (n, factors + 1)
        """
        model, (rows, is_single) = self._factors, as_indices(itemid, None, "item")
        if sparse.issparse(item_users) and item_users.format == "csc":
            item_users = to_csr(item_users)  # X.T[ids] is naturally CSC.
        audiences = self._histories(item_users, "item_users", len(rows), len(model.users))
        factors = fold_in_items(model, audiences, self.num_threads)
        return factors[0] if is_single else factors

    # The wrappers in implicit.ann look for these two hooks, and change what they return.

    def _user_factor(
        self, userid: ArrayLike, user_items: MatrixLike, recalculate_user: bool = False
    ) -> np.ndarray:
        if recalculate_user:
            return self.recalculate_user(userid, user_items)
        return _copy_rows(self._factors.users, userid, "user")

    def _item_factor(
        self, itemid: ArrayLike, item_users: MatrixLike, recalculate_item: bool = False
    ) -> np.ndarray:
        if recalculate_item:
            return self.recalculate_item(itemid, item_users)
        return _copy_rows(self._factors.items, itemid, "item")


# implicit 0.7.3 asks for the first hook under this misspelt name.
setattr(Recommender, "+_user_factor", Recommender._user_factor)


def _copy_rows(factors: np.ndarray, ids: ArrayLike, role: str) -> np.ndarray:
    rows, is_single = as_indices(ids, len(factors), role)
    return factors[rows][0] if is_single else factors[rows]
