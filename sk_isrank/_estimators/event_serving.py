"""The methods of ``EventRecommender`` that answer from a fitted model, with tables."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .._data.answers import NamedColumns, list_columns, make_table
from .._data.checks import check
from .._data.columns import (
    Table,
    as_table,
    backend_of,
    collected,
    collected_in_order,
    get_column,
    text_form,
)
from .._data.ids import Ids, as_ids, factorize
from .._data.kinds import KindNames
from .._data.recent import read_recent, read_visitor, read_visitors
from .._data.schema import Schema
from .._kernels.sparse import union
from .._serving.explain import explain_pairs
from .._serving.filter_reader import Groups, read_filters
from .._serving.predictor import Lists, Request, item_rows, user_rows
from .event_model import Fitted
from .event_pages import RELATED, explain_relation


def _recommended_columns(schema: Schema, lists: Lists) -> tuple[np.ndarray, NamedColumns]:
    owners, columns = list_columns(
        schema.item_ids.ids, schema.columns.item, lists.ids, lists.scores
    )
    return owners, [*columns, ("fallback", lists.fallback[owners])]


def _read_pairs(schema: Schema, pairs: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a table's distinct users, and each row's place among them and its item, or -1."""
    table = as_table(pairs)
    user_ids, owners = factorize(get_column(table, "user", schema.columns.user), "user")
    item_ids, items = factorize(get_column(table, "item", schema.columns.item), "item")
    return user_ids, owners, schema.item_ids.find(item_ids)[items]


def _length(schema: Schema, N: int) -> int:
    return min(check("N", N), len(schema.item_ids))


def _is_recent_filtered(filter_recent: bool | str, filter_already_liked_items: bool | str) -> bool:
    if (wish := check("filter_recent", filter_recent)) == "auto":
        return bool(filter_already_liked_items)
    return bool(wish)


class EventServer(Fitted):
    """Users' lists, scores and explanations, in their own ids."""

    def recommend(
        self,
        users: Ids,
        N: int = 10,
        *,
        recent: Ids | Table | None = None,
        filter_recent: bool | str = "auto",
        filter_already_liked_items: bool | str = "auto",
        only_repeats: bool = False,
        filter_items: Ids | Table | None = None,
        items: Ids | Table | None = None,
        item_groups: Groups = None,
        max_per_group: int | None = None,
        approximate: bool = False,
    ) -> Table:
        """Return each user's best items. An unknown user gets the popular ones.

        A large batch is spread over the workers of an active ``joblib.parallel_config``.

        Parameters
        ----------
        users : id, or collection of ids
            The answer is in this column's library, or else in that of ``fit``'s table.
        N : int, default=10
            The length of each list, which is shorter when too few items remain.
        recent : table, dict or collection of ids, optional
            Events that the model has not seen, such as a cart, which count for this call alone.
            They follow a known user's history, or make that of a visitor, whose id is unknown. A
            table has the fit's columns, of which time, value and kind may be left out. A dict gives
            each user a list of items, oldest first. For one user, the items are enough.
        filter_recent : bool or "auto", default="auto"
            Whether to leave out the items in ``recent``, of whatever kind their events are.
            ``"auto"`` does, unless ``filter_already_liked_items=False``.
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
        approximate : bool, default=False
            If True, a catalogue of 20,000 items or more is searched with an index, which needs the
            extra ``faiss``. The scores stay exact, and about 1% of the best items are missed. The
            first such call after a fit, an update or a load builds the index.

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
            recent=recent,
            filter_recent=filter_recent,
            filter_already_liked_items=filter_already_liked_items,
            only_repeats=only_repeats,
            filter_items=filter_items,
            items=items,
            item_groups=item_groups,
            max_per_group=max_per_group,
            approximate=approximate,
        )
        return table

    def recommend_in_chunks(
        self,
        users: Ids,
        N: int = 10,
        *,
        chunk_size: int = 100_000,
        recent: Ids | Table | None = None,
        filter_recent: bool | str = "auto",
        filter_already_liked_items: bool | str = "auto",
        only_repeats: bool = False,
        filter_items: Ids | Table | None = None,
        items: Ids | Table | None = None,
        item_groups: Groups = None,
        max_per_group: int | None = None,
        approximate: bool = False,
    ) -> Iterator[Table]:
        """Yield the result of :meth:`recommend` in parts, holding only one at a time.

        Parameters
        ----------
        users, N, recent, filter_recent, filter_already_liked_items, only_repeats
            As in :meth:`recommend`. Pass ``user_ids_`` for everyone.
        filter_items, items, item_groups, max_per_group, approximate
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
        list_type = fitted.type_of_list(filter_already_liked_items, only_repeats)
        forms = schema.forms
        if backend_of(users, ""):
            forms[schema.columns.user] = text_form(users)
        added = read_recent(schema, recent, ids, fitted.takes_times)
        if _is_recent_filtered(filter_recent, filter_already_liked_items) and added is not None:
            banned = union(filters.banned, added.items(len(schema.item_ids)))
            filters = replace(filters, banned=banned)
        index = fitted.index(list_type, approximate)

        def request_for(chunk: slice) -> Request:
            if len(rows) <= size:
                return fitted.request(rows, list_type, n, filters, added, index)
            theirs = added and added.take(np.arange(chunk.start, chunk.stop))
            return fitted.request(rows[chunk], list_type, n, filters.part(chunk), theirs, index)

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
        approximate: bool = False,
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
        approximate : bool, default=False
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
        list_type = fitted.type_of_list(filter_already_liked_items, only_repeats)
        forms = schema.forms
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
        n, index = _length(schema, N), fitted.index(list_type, approximate)
        request = Request(list_type=list_type, pairs=pairs, n=n, filters=filters, index=index)
        owners, columns = _recommended_columns(schema, fitted.predictor().rank(request))
        if visitors is not None:
            columns.insert(0, (schema.columns.user, visitors.ids[owners]))
            forms[schema.columns.user] = visitors.form
        return make_table(columns, backend_of(items, schema.backend), forms)

    def predict(
        self,
        pairs: Table,
        *,
        recent: Ids | Table | None = None,
        filter_already_liked_items: bool | str = "auto",
        only_repeats: bool = False,
    ) -> np.ndarray:
        """Return the score of each row's user for its item, as :meth:`recommend` would give it.

        Parameters
        ----------
        pairs : table
            With the user and item columns. A lazy one must give its rows in a fixed order.
        recent : table, dict or collection of ids, optional
            As in :meth:`recommend`.
        filter_already_liked_items, only_repeats
            As in :meth:`recommend`. With ``repeats``, they say which list's weights to use.

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN for an unknown item.
        """
        schema = (fitted := self._fitted).schema
        names = {"user": schema.columns.user, "item": schema.columns.item}
        user_ids, owners, items = _read_pairs(schema, collected_in_order(pairs, names))
        list_type = fitted.type_of_list(filter_already_liked_items, only_repeats)
        users = schema.user_ids.find(user_ids)
        added = read_recent(schema, recent, user_ids, fitted.takes_times)
        if fitted.model.needs_histories or added is not None:
            request = fitted.request(users, list_type, recent=added)
        else:
            request = Request(list_type=list_type, users=users)
        return fitted.predictor().score_pairs(request, owners, items)

    def vectors(
        self, users: Ids | None = None, *, recent: Ids | Table | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the items' or some users' vectors, for a vector database.

        The inner product of a user's and an item's is their score in the default list, without the
        links between items and without what the user's own items get. To restore those, pass the
        database's results to :meth:`recommend` as ``items``. Every update changes the vectors.

        Parameters
        ----------
        users : id, or collection of ids, optional
            By default, the items' vectors are returned. An unknown user's finds the popular items.
        recent : table, dict or collection of ids, optional
            As in :meth:`recommend`.

        Returns
        -------
        ids : ndarray of shape (n,)
        vectors : ndarray of float32, of shape (n, width)
            Search them by inner product, and not by cosine or distance.
        """
        schema, list_type = (fitted := self._fitted).schema, fitted.model.default_list
        if users is None:
            if recent is not None:
                raise ValueError("recent changes only users' vectors. Pass the users as well.")
            return schema.item_ids.ids.copy(), item_rows(fitted.model, list_type)
        ids = as_ids(users, "user")
        rows, ids = schema.user_ids.find(ids), schema.user_ids.like_ours(ids)
        added = read_recent(schema, recent, ids, fitted.takes_times)
        return ids, user_rows(fitted.predictor(), fitted.request(rows, list_type, recent=added))

    def explain(
        self,
        pairs: Table,
        N: int = 3,
        *,
        recent: Ids | Table | None = None,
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
        recent : table, dict or collection of ids, optional
            As in :meth:`recommend`.
        filter_already_liked_items, only_repeats
            As in :meth:`recommend`. With ``repeats``, they say which list's weights to use.

        Returns
        -------
        table
            The user and item columns, ``term``, ``because`` and ``contribution``. A pair's first
            rows are the largest contributions of history items. In the others, ``because`` is null:
            they hold the rest of those terms, and the item's ``"popularity"`` and ``"trend"``. A
            pair's contributions add up to its score. A table of :meth:`similar_items` or
            :meth:`complementary_items` gets its two item columns, ``term`` and ``contribution``.
        """
        schema = (fitted := self._fitted).schema
        pairs = collected(pairs, {"item": schema.columns.item}, schema.columns.user, *RELATED)
        if schema.columns.user not in (names := as_table(pairs).columns):
            for name in (name for name in RELATED if name in names):
                return explain_relation(fitted, pairs, name)
        user_ids, codes, items = _read_pairs(schema, pairs)
        known = np.flatnonzero(items >= 0)
        keys = codes[known].astype(np.int64) * len(schema.item_ids) + items[known]
        first = known[np.sort(np.unique(keys, return_index=True)[1])]
        list_type = fitted.type_of_list(filter_already_liked_items, only_repeats)
        added = read_recent(schema, recent, user_ids, fitted.takes_times)
        request = fitted.request(schema.user_ids.find(user_ids), list_type, recent=added)
        n = check("N", N)
        reasons = explain_pairs(fitted.predictor(), request, codes[first], items[first], n)
        rows, item_ids = first[reasons.pairs], schema.item_ids.ids
        columns: NamedColumns = [
            (schema.columns.user, schema.user_ids.like_ours(user_ids)[codes[rows]]),
            (schema.columns.item, item_ids[items[rows]]),
            ("term", reasons.terms),
            ("because", np.ma.array(item_ids[reasons.because], mask=reasons.because < 0)),
            ("contribution", reasons.contributions),
        ]
        return make_table(columns, backend_of(pairs, schema.backend), schema.forms)
