"""The methods of ``EventRecommender`` that answer from a fitted model, with tables."""

from collections.abc import Hashable, Iterator

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from .._ranking.predictor import Lists, Request
from .._ranking.similarity import most_similar
from .._validation.groups import Groups
from .._validation.indices import Ids
from .._validation.parameters import check
from .answers import make_table
from .columns import Table, TextForm, as_table, backend_of, get_column, text_form
from .explaining import TERMS, explain_pairs
from .filters import read_candidates, read_filters
from .ids import Vocabulary, as_ids, factorize
from .model import EventModel
from .visitors import read_visitor, read_visitors

NamedColumns = list[tuple[Hashable, np.ndarray]]


def _list_columns(
    known: Vocabulary, name: Hashable, ids: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, NamedColumns]:
    """Flatten padded lists; return each row's list, and the id, rank and score columns."""
    lists, places = np.nonzero(ids >= 0)
    listed = known.ids[ids[lists, places]]
    return lists, [(name, listed), ("rank", places + 1), ("score", scores[lists, places])]


def _recommended_columns(model: EventModel, lists: Lists) -> tuple[np.ndarray, NamedColumns]:
    owners, columns = _list_columns(model.item_ids, model.columns.item, lists.ids, lists.scores)
    return owners, [*columns, ("fallback", lists.fallback[owners])]


def _forms(model: EventModel) -> dict[Hashable, TextForm]:
    forms = dict.fromkeys([model.columns.item, "similar_item", "because"], model.item_ids.form)
    return forms | dict.fromkeys([model.columns.user, "similar_user"], model.user_ids.form)


def _read_pairs(
    model: EventModel, pairs: Table
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]:
    """Return a table's factorised user column, and its rows' users and items; -1 if unknown."""
    table = as_table(pairs)
    user_ids, users = factorize(get_column(table, "user", model.columns.user), "user")
    item_ids, items = factorize(get_column(table, "item", model.columns.item), "item")
    positions = model.user_ids.find(user_ids)[users], model.item_ids.find(item_ids)[items]
    return (user_ids, users), *positions


def _length(model: EventModel, N: int) -> int:
    return min(check("N", N), len(model.item_ids))


def _similar(
    model: EventModel, role: str, queried: Ids, N: int, allowed: Ids | None, banned: Ids | None
) -> Table:
    core, name = model.core, getattr(model.columns, role)
    known, factors = (
        (model.item_ids, core.item_factors_)
        if role == "item"
        else (model.user_ids, core.user_factors_)
    )
    positions, candidates = known.positions_of(queried), read_candidates(known, allowed, banned)
    n = min(check("N", N), len(known))
    found = most_similar(factors, positions, factors[positions], n, candidates, core.num_threads)
    lists, columns = _list_columns(known, f"similar_{role}", *found)
    backend = backend_of(queried, model.backend)
    return make_table([(name, known.ids[positions[lists]]), *columns], backend, _forms(model))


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
            model was fitted with ``repeats``.
        only_repeats : bool, default=False
            If True, list only the user's own items. It needs ``repeats``.
        filter_items : collection of ids, or table, optional
            Items to leave out. A table with the user and item columns does so for each user.
        items : collection of ids, or table, optional
            Recommend only from these. Unknown ids are skipped, with a warning. A table with the
            user and item columns gives each user their own, and only those pairs are scored.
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
        model, size = self._fitted, check("chunk_size", chunk_size)
        ids, backend = as_ids(users, "user"), backend_of(users, model.backend)
        rows, ids = model.user_ids.find(ids), model.user_ids.like_ours(ids)
        n = _length(model, N)
        filters = read_filters(model, ids, items, filter_items, item_groups, max_per_group)
        row, forms = model.switches.row(filter_already_liked_items, only_repeats), _forms(model)
        if backend_of(users, ""):
            forms[model.columns.user] = text_form(users)

        def request_for(chunk: slice) -> Request:
            pairs = model.pairs_of(rows[chunk])
            return model.request(pairs, row, n=n, users=rows[chunk], filters=filters.part(chunk))

        for chunk, lists in model.predictor(row).rank_in_chunks(request_for, len(rows), size):
            owners, columns = _recommended_columns(model, lists)
            yield make_table([(model.columns.user, ids[chunk][owners]), *columns], backend, forms)

    def recommend_for_history(
        self,
        items: Ids | Table,
        N: int = 10,
        *,
        values: ArrayLike | None = None,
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
            item columns. Its time and value columns are used if it has them, and otherwise its rows
            are oldest first. Unknown items are skipped; with no known one, the answer is popular
            items.
        N, filter_already_liked_items, only_repeats, filter_items, item_groups, max_per_group
            As in :meth:`recommend`.
        values : array-like, optional
            One for each item of a single history, for a model that was fitted with ``value``.
        candidates : collection of ids, or table, optional
            As ``items`` in :meth:`recommend`. A table of pairs needs a table of histories.

        Returns
        -------
        table
            The item column, ``rank``, ``score`` and ``fallback``; for a table, after the user
            column.
        """
        model, visitors = self._fitted, None
        row, forms = model.switches.row(filter_already_liked_items, only_repeats), _forms(model)
        items = model.columns.collect(items, "value", "time")
        if not hasattr(items, "columns"):
            pairs = read_visitor(model, items, values)
        elif values is None:
            visitors, pairs = read_visitors(model, items)
        else:
            raise ValueError("A table's values go in its value column, and not in values=.")
        ids = None if visitors is None else visitors.ids
        filters = read_filters(model, ids, candidates, filter_items, item_groups, max_per_group)
        request = model.request(pairs, row, n=_length(model, N), filters=filters)
        owners, columns = _recommended_columns(model, model.predictor(row).rank(request))
        if visitors is not None:
            columns.insert(0, (model.columns.user, visitors.ids[owners]))
            forms[model.columns.user] = visitors.form
        return make_table(columns, backend_of(items, model.backend), forms)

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
            With the user and item columns.
        filter_already_liked_items, only_repeats
            As in :meth:`recommend`. With ``repeats``, they say which list's weights to use.

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN for an unknown item.
        """
        model = self._fitted
        _, users, items = _read_pairs(model, model.columns.ids.collect(pairs))
        row = model.switches.row(filter_already_liked_items, only_repeats)
        return model.score_pairs(users, items, row)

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
        model = self._fitted
        pairs = model.columns.ids.collect(pairs)
        (user_ids, codes), users, items = _read_pairs(model, pairs)
        known = np.flatnonzero(items >= 0)
        keys = codes[known].astype(np.int64) * len(model.item_ids) + items[known]
        first = known[np.sort(np.unique(keys, return_index=True)[1])]
        row = model.switches.row(filter_already_liked_items, only_repeats)
        reasons = explain_pairs(model, users[first], items[first], row, check("N", N))
        rows, item_ids = first[reasons.pairs], model.item_ids.ids
        columns: NamedColumns = [
            (model.columns.user, model.user_ids.like_ours(user_ids)[codes[rows]]),
            (model.columns.item, item_ids[items[rows]]),
            ("term", TERMS[reasons.terms]),
            ("because", np.ma.array(item_ids[reasons.because], mask=reasons.because < 0)),
            ("contribution", reasons.contributions),
        ]
        return make_table(columns, backend_of(pairs, model.backend), _forms(model))
