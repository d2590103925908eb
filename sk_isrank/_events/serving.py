"""The methods of ``EventRecommender`` that answer from a fitted model, with tables."""

from collections.abc import Hashable, Iterator

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from .._ranking.similarity import most_similar
from .._scoring.explain import explain_pairs
from .._scoring.predictor import Lists, Request
from .._tables.answers import make_table
from .._tables.columns import Table, as_table, backend_of, get_column, text_form
from .._tables.filters import read_candidates, read_filters
from .._tables.ids import Vocabulary, as_ids, factorize
from .._tables.kinds import KindNames
from .._tables.lazy import collected_in_order
from .._tables.schema import Schema
from .._tables.visitors import read_visitor, read_visitors
from .._validation.groups import Groups
from .._validation.indices import Ids
from .._validation.parameters import check
from .fitted import EventModel

NamedColumns = list[tuple[Hashable, np.ndarray]]


def _list_columns(
    known: Vocabulary, name: Hashable, ids: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, NamedColumns]:
    """Flatten padded lists; return each row's list, and the id, rank and score columns."""
    lists, places = np.nonzero(ids >= 0)
    listed = known.ids[ids[lists, places]]
    return lists, [(name, listed), ("rank", places + 1), ("score", scores[lists, places])]


def _recommended_columns(schema: Schema, lists: Lists) -> tuple[np.ndarray, NamedColumns]:
    owners, columns = _list_columns(schema.item_ids, schema.columns.item, lists.ids, lists.scores)
    return owners, [*columns, ("fallback", lists.fallback[owners])]


def _read_pairs(
    schema: Schema, pairs: Table
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]:
    """Return a table's factorised user column, and its rows' users and items; -1 if unknown."""
    table = as_table(pairs)
    user_ids, users = factorize(get_column(table, "user", schema.columns.user), "user")
    item_ids, items = factorize(get_column(table, "item", schema.columns.item), "item")
    positions = schema.user_ids.find(user_ids)[users], schema.item_ids.find(item_ids)[items]
    return (user_ids, users), *positions


def _length(schema: Schema, N: int) -> int:
    return min(check("N", N), len(schema.item_ids))


def _similar(
    fitted: EventModel, role: str, queried: Ids, N: int, allowed: Ids | None, banned: Ids | None
) -> Table:
    core, schema = fitted.core, fitted.schema
    name = getattr(schema.columns, role)
    known, factors = (
        (schema.item_ids, core.item_factors_)
        if role == "item"
        else (schema.user_ids, core.user_factors_)
    )
    positions, candidates = known.positions_of(queried), read_candidates(known, allowed, banned)
    n = min(check("N", N), len(known))
    found = most_similar(factors, positions, factors[positions], n, candidates, core.num_threads)
    lists, columns = _list_columns(known, f"similar_{role}", *found)
    backend = backend_of(queried, schema.backend)
    return make_table([(name, known.ids[positions[lists]]), *columns], backend, schema.forms)


class EventServer:
    """Lists, similarities, scores and explanations, in the user's own ids."""

    _model: EventModel | None = None

    @property
    def _fitted(self) -> EventModel:
        if self._model is None:
            raise NotFittedError("This EventRecommender is not fitted yet. Call 'fit' first.")
        return self._model

    def recommend(
        self,
        users: Ids,
        N: int = 10,
        *,
        filter_already_liked_items: bool | str = "auto",
        only_repeats: bool = False,
        filter_items: Ids | Table | None = None,
        items: Ids | Table | None = None,
        item_groups: Groups = None,
        max_per_group: int | None = None,
    ) -> Table:
        """Return each user's best items. An unknown user gets the popular ones.

        A large batch is spread over the workers of an active ``joblib.parallel_config``.

        Parameters
        ----------
        users : id, or collection of ids
            A column decides the kind of table that is returned; otherwise ``fit``'s table does.
        N : int, default=10
            The length of each list, which is shorter when too few items remain.
        filter_already_liked_items : bool or "auto", default="auto"
            Whether to leave out the items that the user already has. ``"auto"`` does, unless the
            model was fitted with ``repeats=True``.
        only_repeats : bool, default=False
            If True, list only the user's own items. The model must have learned repeats.
        filter_items : collection of ids, table or dict, optional
            Items to leave out. A table with the user and item columns, or a dict from users to
            lists of items, does so for each user.
        items : collection of ids, table or dict, optional
            Recommend only from these. Unknown ids are skipped, with a warning. A table or a dict
            gives each user their own, and only those pairs are scored.
        item_groups : mapping, pandas series or table, optional
            From an item to its group. A table has the item column and one other. An item without a
            group is not capped.
        max_per_group : int, optional
            The most items of one group in a list, which is the best list under that cap.

        Returns
        -------
        table
            The user and item columns, ``rank`` from 1, ``score``, and ``fallback``, which marks
            the rows of popular items.
        """
        (table,) = self.recommend_in_chunks(
            users,
            N,
            chunk_size=np.iinfo(np.int64).max,
            filter_already_liked_items=filter_already_liked_items,
            only_repeats=only_repeats,
            filter_items=filter_items,
            items=items,
            item_groups=item_groups,
            max_per_group=max_per_group,
        )
        return table

    def recommend_in_chunks(
        self,
        users: Ids,
        N: int = 10,
        *,
        chunk_size: int = 100_000,
        filter_already_liked_items: bool | str = "auto",
        only_repeats: bool = False,
        filter_items: Ids | Table | None = None,
        items: Ids | Table | None = None,
        item_groups: Groups = None,
        max_per_group: int | None = None,
    ) -> Iterator[Table]:
        """Yield the result of :meth:`recommend` in parts, holding only one at a time.

        Parameters
        ----------
        users, N, filter_already_liked_items, only_repeats, filter_items, items
            As in :meth:`recommend`. Pass ``user_ids_`` for everyone.
        item_groups, max_per_group
            As in :meth:`recommend`.
        chunk_size : int, default=100_000
            The number of users in each part.

        Yields
        ------
        table
        """
        fitted, size = self._fitted, check("chunk_size", chunk_size)
        schema = fitted.schema
        ids, backend = as_ids(users, "user"), backend_of(users, schema.backend)
        rows, ids = schema.user_ids.find(ids), schema.user_ids.like_ours(ids)
        n = _length(schema, N)
        filters = read_filters(schema, ids, items, filter_items, item_groups, max_per_group)
        kind, forms = fitted.kind_of_list(filter_already_liked_items, only_repeats), schema.forms
        if backend_of(users, ""):
            forms[schema.columns.user] = text_form(users)

        def request_for(chunk: slice) -> Request:
            return fitted.request(rows[chunk], kind, n, filters.part(chunk))

        for chunk, lists in fitted.predictor().rank_in_chunks(request_for, len(rows), size):
            owners, columns = _recommended_columns(schema, lists)
            yield make_table([(schema.columns.user, ids[chunk][owners]), *columns], backend, forms)

    def recommend_for_history(
        self,
        items: Ids | Table,
        N: int = 10,
        *,
        values: ArrayLike | None = None,
        kinds: KindNames = None,
        filter_already_liked_items: bool | str = "auto",
        only_repeats: bool = False,
        filter_items: Ids | Table | None = None,
        candidates: Ids | Table | None = None,
        item_groups: Groups = None,
        max_per_group: int | None = None,
    ) -> Table:
        """Return the best items for visitors' histories, by fold-in. The model does not change.

        Parameters
        ----------
        items : id, collection of ids, or table
            One history, oldest first; a set is one basket. Or a table of many, with the user and
            item columns. Its time, value and kind columns are used if it has them, and otherwise
            its rows are oldest first. Unknown items are skipped; with no known one, the answer is
            popular items.
        N, filter_already_liked_items, only_repeats, filter_items, item_groups, max_per_group
            As in :meth:`recommend`.
        values : array-like, optional
            One for each item of a single history, for a model that was fitted with ``value``.
        kinds : kind, or sequence of kinds, optional
            Likewise for ``kind``, or one for them all. By default every event is a target.
        candidates : collection of ids, or table, optional
            As ``items`` in :meth:`recommend`. A table of pairs needs a table of histories.

        Returns
        -------
        table
            The item column, ``rank``, ``score`` and ``fallback``; for a table, after the user
            column.
        """
        fitted, visitors = self._fitted, None
        schema, in_order = fitted.schema, fitted.reads_order
        kind, forms = fitted.kind_of_list(filter_already_liked_items, only_repeats), schema.forms
        items = schema.columns.collect(items, "value", "time", "kind")
        if not hasattr(items, "columns"):
            pairs = read_visitor(schema, items, values, kinds, in_order)
        elif values is None and kinds is None:
            visitors, pairs = read_visitors(schema, items, in_order)
        else:
            raise ValueError(
                "A table's values and kinds go in its columns, and not in values= or kinds=."
            )
        ids = None if visitors is None else visitors.ids
        filters = read_filters(schema, ids, candidates, filter_items, item_groups, max_per_group)
        request = Request(kind=kind, pairs=pairs, n=_length(schema, N), filters=filters)
        owners, columns = _recommended_columns(schema, fitted.predictor().rank(request))
        if visitors is not None:
            columns.insert(0, (schema.columns.user, visitors.ids[owners]))
            forms[schema.columns.user] = visitors.form
        return make_table(columns, backend_of(items, schema.backend), forms)

    def similar_items(
        self,
        items: Ids,
        N: int = 10,
        *,
        filter_items: Ids | None = None,
        candidates: Ids | None = None,
    ) -> Table:
        """Return the items nearest to each of some items, by cosine, the item itself first.

        Parameters
        ----------
        items : id, or collection of ids
            An unknown item is similar to nothing, and gets no rows.
        N : int, default=10
            The length of each list.
        filter_items, candidates : collection of ids, optional
            Items to leave out, and the only ones to choose from.

        Returns
        -------
        table
            The item column, ``similar_item``, ``rank`` and ``score``.
        """
        return _similar(self._fitted, "item", items, N, candidates, filter_items)

    def similar_users(
        self,
        users: Ids,
        N: int = 10,
        *,
        filter_users: Ids | None = None,
        candidates: Ids | None = None,
    ) -> Table:
        """Return the users nearest to each of some users, by cosine, that user first.

        Parameters
        ----------
        users : id, or collection of ids
            A user without events is similar to nobody, and gets no rows.
        N : int, default=10
            The length of each list.
        filter_users, candidates : collection of ids, optional
            Users to leave out, and the only ones to choose from.

        Returns
        -------
        table
            The user column, ``similar_user``, ``rank`` and ``score``.
        """
        return _similar(self._fitted, "user", users, N, candidates, filter_users)

    def predict(
        self,
        pairs: Table,
        *,
        filter_already_liked_items: bool | str = "auto",
        only_repeats: bool = False,
    ) -> np.ndarray:
        """Return the score of each row's user for its item, as :meth:`recommend` would give it.

        Parameters
        ----------
        pairs : table
            With the user and item columns. A lazy one must give its rows in a fixed order.
        filter_already_liked_items, only_repeats
            As in :meth:`recommend`. With ``repeats``, they say which list's weights to use.

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN for an unknown item.
        """
        schema = (fitted := self._fitted).schema
        names = {"user": schema.columns.user, "item": schema.columns.item}
        _, users, items = _read_pairs(schema, collected_in_order(pairs, names))
        kind = fitted.kind_of_list(filter_already_liked_items, only_repeats)
        if not fitted.model.needs_histories:
            request, owners = Request(kind=kind, users=users), np.arange(len(users))
        else:
            distinct, owners = np.unique(users, return_inverse=True)
            request = fitted.request(distinct, kind)
        return fitted.predictor().score_pairs(request, owners, items)

    def explain(
        self,
        pairs: Table,
        N: int = 3,
        *,
        filter_already_liked_items: bool | str = "auto",
        only_repeats: bool = False,
    ) -> Table:
        """Say which of each user's items raised an item's score, and by how much.

        Parameters
        ----------
        pairs : table
            With the user and item columns, such as the result of :meth:`recommend`. A repeated pair
            is explained once, and one with an unknown item gets no rows.
        N : int, default=3
            The number of rows, for each pair, that name an item of the history.
        filter_already_liked_items, only_repeats
            As in :meth:`recommend`. With ``repeats``, they say which list's weights to use.

        Returns
        -------
        table
            The user and item columns, ``term``, ``because`` and ``contribution``. A pair's first
            rows are the largest contributions of history items. In the others, ``because`` is null:
            they hold the rest of those terms, and the item's ``"popularity"`` and ``"trend"``. A
            pair's contributions add up to its score.
        """
        schema = (fitted := self._fitted).schema
        pairs = schema.columns.ids.collect(pairs)
        (user_ids, codes), users, items = _read_pairs(schema, pairs)
        known = np.flatnonzero(items >= 0)
        keys = codes[known].astype(np.int64) * len(schema.item_ids) + items[known]
        first = known[np.sort(np.unique(keys, return_index=True)[1])]
        kind = fitted.kind_of_list(filter_already_liked_items, only_repeats)
        distinct, owners = np.unique(users[first], return_inverse=True)
        request = fitted.request(distinct, kind)
        reasons = explain_pairs(fitted.predictor(), request, owners, items[first], check("N", N))
        rows, item_ids = first[reasons.pairs], schema.item_ids.ids
        columns: NamedColumns = [
            (schema.columns.user, schema.user_ids.like_ours(user_ids)[codes[rows]]),
            (schema.columns.item, item_ids[items[rows]]),
            ("term", reasons.terms),
            ("because", np.ma.array(item_ids[reasons.because], mask=reasons.because < 0)),
            ("contribution", reasons.contributions),
        ]
        return make_table(columns, backend_of(pairs, schema.backend), schema.forms)
