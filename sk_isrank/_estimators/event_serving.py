"""The methods of ``EventRecommender`` that answer from a fitted model, with tables."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from .._data.answers import Forms, NamedColumns, list_columns, make_table
from .._data.checks import check
from .._data.columns import (
    Table,
    as_table,
    backend_of,
    collect,
    collect_in_order,
    column_names,
    require_column,
)
from .._data.ids import Axis, Ids, Vocabulary, as_ids
from .._data.kinds import KindNames
from .._data.log import NO_USERS
from .._data.requests import Recent, Times, list_histories, read_histories, read_listing, read_now
from .._data.schema import COMPLEMENTARY, SIMILAR, Schema
from .._kernels.sparse import union
from .._serving.explain import explain_pairs, term_values
from .._serving.filters import Rules, read_filters
from .._serving.item_pages import page_request
from .._serving.predictor import Predictor, Request
from .._serving.score import TASTE
from .._serving.steering import Boost, CapSizes, Groups, Pinned
from .._terms.term import ONLY_NEW, Candidates
from .event_model import EventModel, Fitted
from .matrix_model import hardware_of

_ALL_AT_ONCE = 2**62
# A table of lists has these beside its ids.
_LIST_COLUMNS = "rank", "score", "fallback"


def _read_recent(
    fitted: EventModel, recent: Ids | Table | None, users: np.ndarray
) -> Recent | None:
    if recent is None:
        return None
    listing = list_histories(fitted.schema, recent)
    return read_histories(fitted.schema, listing, users, fitted.reads_order)


def _read_now(
    fitted: EventModel, now: Times, given: object, users: np.ndarray | None
) -> np.ndarray | None:
    return None if now is None else read_now(fitted.schema, now, given, users)


def _list_tables(
    fitted: EventModel,
    ids: np.ndarray | None,
    wanted: Request,
    recent: Recent | None,
    chunk_size: int,
    like: tuple[str, Forms],
) -> Iterator[Table]:
    """Yield the lists of a request that lacks its histories, beside their owners' ids, if any."""
    schema, rows = fitted.schema, wanted.users
    assert rows is not None

    def request_for(chunk: slice) -> Request:
        filters, theirs = wanted.filters, recent
        now = None if wanted.now is None else wanted.now[chunk]
        if len(rows) > chunk_size:
            filters = filters.part(chunk)
            theirs = recent and recent.take(np.arange(chunk.start, chunk.stop))
        options = wanted.list_type, wanted.n, filters
        return fitted.request(rows[chunk], *options, theirs, wanted.faiss_index, now)

    predictor = fitted.model.predictor.with_boosts(wanted.filters)
    for chunk, lists in predictor.rank_in_chunks(request_for, len(rows), chunk_size):
        owners, columns = list_columns(schema.item_ids.ids, schema.columns.item, *lists[:2])
        if ids is not None:
            columns.insert(0, (schema.columns.user, ids[chunk].take(owners)))
        yield make_table([*columns, ("fallback", lists.fallback.take(owners))], *like)


class _Scored(NamedTuple):
    """Pairs to score, with the request for their owners and what serves it."""

    predictor: Predictor
    request: Request
    owner: Axis
    listed: Axis
    owner_ids: np.ndarray | None
    owners: np.ndarray
    items: np.ndarray  # Positions, or -1.
    table: Table

    def with_boost(self, fitted: EventModel, boost: Boost) -> _Scored:
        given = self.owner, self.owner_ids, self.listed, Rules(boost=boost)
        filters = read_filters(*given, cache=fitted.rule_cache)
        request = self.request._replace(filters=filters)
        return self._replace(predictor=self.predictor.with_boosts(filters), request=request)

    @property
    def is_page(self) -> bool:
        return self.owner.known is self.listed.known

    @property
    def are_themselves(self) -> np.ndarray:
        """Which pairs are an item with itself, whose score is a cosine of 1."""
        assert self.request.users is not None
        return np.asarray((self.request.users[self.owners] == self.items) & self.is_page)


def _axes_of_pairs(schema: Schema, pairs: Table) -> tuple[Axis, Axis]:
    """Return who owns the pairs and what is listed: users and items, or a page's two columns."""
    names = column_names(pairs) or ()
    for name in (SIMILAR, COMPLEMENTARY):
        if name in names and schema.columns.user not in names:
            return schema.items, Axis(schema.item_ids, name)
    return schema.users, schema.items


def _read_pairs(
    fitted: EventModel, pairs: Table, recent: Ids | Table | None, now: Times, list_type: str
) -> _Scored:
    schema, predictor = fitted.schema, fitted.model.predictor
    owner, listed = _axes_of_pairs(schema, pairs)
    listing = read_listing(pairs, owner, listed, _LIST_COLUMNS)
    ids, owners = listing.owner_ids, listing.owners
    items = schema.item_ids.find(listing.ids)[listing.codes]
    if ids is None or owners is None:  # They are those of one visitor.
        histories = None if recent is None else list_histories(schema, recent)
        if histories is None or histories.owner_ids is not None or listed is not schema.items:
            require_column(as_table(collect(pairs)).columns, owner.known.role, owner.column)
        assert histories is not None
        added = read_histories(schema, histories, None, fitted.reads_order)
        request = fitted.request(
            np.full(1, -1), list_type, recent=added, now=_read_now(fitted, now, pairs, None)
        )
        owners = np.zeros_like(items)
        return _Scored(predictor, request, owner, listed, None, owners, items, listing.table)

    rows = owner.known.find(ids)
    if listed is not schema.items:
        predictor = fitted.page(str(listed.column)).predictor
        request = page_request(rows, len(schema.item_ids), hardware_of(fitted.core))
        if listed.column == SIMILAR:
            items = np.where(rows[owners] >= 0, items, -1)
    else:
        times = _read_now(fitted, now, pairs, ids[owners])
        if times is not None:
            by_row, times = times, np.full(len(ids), np.nan)
            times[owners] = by_row
        request = fitted.request(
            rows, list_type, recent=_read_recent(fitted, recent, ids), now=times
        )
    ids = cast(Vocabulary, owner.known).like_ours(ids)
    return _Scored(predictor, request, owner, listed, ids, owners, items, listing.table)


def _explain_page(scored: _Scored) -> tuple[np.ndarray, NamedColumns]:
    """Return each row's pair, and its term and contribution."""
    users, _ = scored.predictor.users_of(scored.request)
    candidates = Candidates(users, scored.owners, scored.items)
    terms, _, values = zip(*term_values(scored.predictor, ONLY_NEW, candidates), strict=True)
    table = np.transpose(values).astype(np.float64)
    table[scored.are_themselves] = np.array(terms) == TASTE
    pairs, which = np.nonzero(table)
    return pairs, [("term", np.array(terms, object)[which]), ("contribution", table[pairs, which])]


class EventServer(Fitted):
    """Users' lists, scores and explanations, in their own ids."""

    def recommend(
        self,
        users: Ids,
        N: int = 10,
        *,
        recent: Ids | Table | None = None,
        now: Times = None,
        filter_recent: bool | str = "auto",
        filter_already_liked_items: bool | str = "auto",
        only_repeats: bool = False,
        filter_items: Ids | Table | None = None,
        items: Ids | Table | None = None,
        item_groups: Groups = None,
        max_per_group: CapSizes = None,
        boost: Boost = None,
        pinned: Pinned = None,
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
        now : time, or a time for each user, optional
            The time of the request, in the form of the model's times. By default it is the later of
            ``last_time_`` and the user's recent events. With another time than ``last_time_``, or
            with recent events, the list is *live*: it is for a user who is here now, and allows for
            how long ago their events were. Times for each user come as a dict, a pandas series by
            user, a table with the user and time columns, or a sequence beside ``users``.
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
        item_groups : mapping, pandas series or table, or a list or dict of those, optional
            From an item to its group, or to a list of groups. A table has the item column and one
            for each grouping. An item without a group is not capped.
        max_per_group : int, list or dict, optional
            The most items of one group in a list: for all the groupings, for each, or by their
            columns' names. If no item is in two groups, the list is the best under the cap.
            Otherwise it takes, in turn, the best item that still fits.
        boost : mapping, pandas series or table, optional
            Positive factors that multiply items' odds of being taken. A table has the item column,
            ``boost``, and for each user's own factors the user column. Those may also be a dict of
            dicts. With factors for everyone, the lists are never approximate.
        pinned : dict or table, optional
            From ranks, which start at 1, to the items that stand there. A table has the item
            column, ``rank``, and perhaps the user column. Any filter, and a dislike, outranks a
            pin. A pin outranks a cap, and counts towards it.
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
            chunk_size=_ALL_AT_ONCE,
            recent=recent,
            now=now,
            filter_recent=filter_recent,
            filter_already_liked_items=filter_already_liked_items,
            only_repeats=only_repeats,
            filter_items=filter_items,
            items=items,
            item_groups=item_groups,
            max_per_group=max_per_group,
            boost=boost,
            pinned=pinned,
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
        now: Times = None,
        filter_recent: bool | str = "auto",
        filter_already_liked_items: bool | str = "auto",
        only_repeats: bool = False,
        filter_items: Ids | Table | None = None,
        items: Ids | Table | None = None,
        item_groups: Groups = None,
        max_per_group: CapSizes = None,
        boost: Boost = None,
        pinned: Pinned = None,
        approximate: bool = False,
    ) -> Iterator[Table]:
        """Yield the result of :meth:`recommend` in parts, holding only one at a time.

        Parameters
        ----------
        users, N, recent, now, filter_recent, filter_already_liked_items, only_repeats
            As in :meth:`recommend`. Pass ``user_ids_`` for everyone.
        filter_items, items, item_groups, max_per_group, boost, pinned, approximate
            As in :meth:`recommend`.
        chunk_size : int, default=100_000
            The number of users in each part.
        """
        fitted = self._fitted
        schema = fitted.schema
        ids = as_ids(users, "user")
        rows = schema.user_ids.find(ids)
        ids = schema.user_ids.like_ours(ids)
        n = min(check("N", N), len(schema.item_ids))
        list_type = fitted.type_of_list(filter_already_liked_items, only_repeats)
        rules = Rules(items, filter_items, item_groups, max_per_group, boost, pinned)
        filters = read_filters(schema.users, ids, schema.items, rules, n, fitted.rule_cache)
        added = _read_recent(fitted, recent, ids)
        wish = check("filter_recent", filter_recent)
        if added is not None and (filter_already_liked_items if wish == "auto" else wish):
            banned = union(filters.banned, added.items(len(schema.item_ids)))
            filters = replace(filters, banned=banned)
        index = fitted.index(list_type, approximate, filters)
        times = _read_now(fitted, now, users, ids)
        wanted = Request(rows, None, None, list_type, n, filters, index, now=times)
        like = schema.answer_like(users, schema.columns.user)
        yield from _list_tables(fitted, ids, wanted, added, check("chunk_size", chunk_size), like)

    def recommend_for_history(
        self,
        items: Ids | Table,
        N: int = 10,
        *,
        values: ArrayLike | None = None,
        kinds: KindNames = None,
        now: Times = None,
        filter_already_liked_items: bool | str = "auto",
        only_repeats: bool = False,
        filter_items: Ids | Table | None = None,
        candidates: Ids | Table | None = None,
        item_groups: Groups = None,
        max_per_group: CapSizes = None,
        boost: Boost = None,
        pinned: Pinned = None,
        approximate: bool = False,
    ) -> Table:
        """Return the best items for visitors' histories, by fold-in. The model does not change.

        Parameters
        ----------
        items : id, collection of ids, dict or table
            As ``recent`` in :meth:`recommend`: one history, or a dict or a table of many. Unknown
            items are skipped; with no known one, the answer is popular items.
        N, filter_already_liked_items, only_repeats, filter_items, item_groups, max_per_group
            As in :meth:`recommend`.
        now, boost, pinned, approximate
            As in :meth:`recommend`.
        values : array-like, optional
            One for each item of a single history, for a model that was fitted with ``value``.
        kinds : kind, or sequence of kinds, optional
            Likewise for ``kind``, or one for them all. By default every event is a target.
        candidates : collection of ids, table or dict, optional
            As ``items`` in :meth:`recommend`.

        Returns
        -------
        table
            The item column, ``rank``, ``score`` and ``fallback``; after the user column, if the
            histories name their users.
        """
        fitted = self._fitted
        schema = fitted.schema
        n = min(check("N", N), len(schema.item_ids))
        list_type = fitted.type_of_list(filter_already_liked_items, only_repeats)
        listing = list_histories(schema, items)
        added = read_histories(schema, listing, None, fitted.reads_order, values, kinds)
        ids = listing.owner_ids
        visitors = Axis(NO_USERS if ids is None else Vocabulary("user", ids), schema.columns.user)
        rules = Rules(candidates, filter_items, item_groups, max_per_group, boost, pinned)
        filters = read_filters(visitors, ids, schema.items, rules, n, fitted.rule_cache)
        rows = np.full(len(added.has_events), -1)
        index = fitted.index(list_type, approximate, filters)
        times = _read_now(fitted, now, None, ids)
        wanted = Request(rows, None, None, list_type, n, filters, index, now=times)
        like = backend_of(items, schema.backend), schema.forms
        if listing.table is not None and ids is not None:
            like = schema.answer_like(listing.table[schema.columns.user], schema.columns.user)
        (table,) = _list_tables(fitted, ids, wanted, added, _ALL_AT_ONCE, like)
        return table

    def predict(
        self,
        pairs: Table,
        *,
        recent: Ids | Table | None = None,
        now: Times = None,
        boost: Boost = None,
        filter_already_liked_items: bool | str = "auto",
        only_repeats: bool = False,
    ) -> np.ndarray:
        """Return the score of each row's user for its item, as :meth:`recommend` would give it.

        Parameters
        ----------
        pairs : table or dict
            With the user and item columns, or from users to lists of items. The result of any
            other method will do, and one without users needs its history as ``recent``. A lazy
            table must give its rows in a fixed order.
        recent, now, boost
            As in :meth:`recommend`.
        filter_already_liked_items, only_repeats
            As in :meth:`recommend`. With ``repeats``, they say which list's weights to use.

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN for an unknown item.
        """
        fitted = self._fitted
        list_type = fitted.type_of_list(filter_already_liked_items, only_repeats)
        columns = [axis.column for axis in _axes_of_pairs(fitted.schema, pairs)]
        scored = _read_pairs(fitted, collect_in_order(pairs, columns), recent, now, list_type)
        scored = scored.with_boost(fitted, boost)
        scores = scored.predictor.score_pairs(scored.request, scored.owners, scored.items)
        scores[scored.are_themselves & (scored.items >= 0)] = 1
        return scores

    def vectors(
        self, users: Ids | None = None, *, recent: Ids | Table | None = None, now: Times = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the items' or some users' vectors, for a vector database.

        The inner product of a user's and an item's is their score in the default list, without the
        links between items and without what the user's own items get. To restore those, pass the
        database's results to :meth:`recommend` as ``items``. Every update changes the vectors.

        Parameters
        ----------
        users : id, or collection of ids, optional
            By default, the items' vectors are returned. An unknown user's finds the popular items.
        recent, now
            As in :meth:`recommend`.

        Returns
        -------
        ids : ndarray of shape (n,)
        vectors : ndarray of float32, of shape (n, width)
            Search them by inner product, and not by cosine or distance.
        """
        fitted = self._fitted
        schema, model = fitted.schema, fitted.model
        if users is None:
            if recent is not None or now is not None:
                raise ValueError(
                    "recent and now change only users' vectors. Pass the users as well."
                )
            return schema.item_ids.ids.copy(), model.predictor.item_vectors(model.default_list)
        ids = as_ids(users, "user")
        rows = schema.user_ids.find(ids)
        added = _read_recent(fitted, recent, ids)
        times = _read_now(fitted, now, users, ids)
        request = fitted.request(rows, model.default_list, recent=added, now=times)
        return schema.user_ids.like_ours(ids), model.predictor.user_vectors(request)

    def explain(
        self,
        pairs: Table,
        N: int = 3,
        *,
        recent: Ids | Table | None = None,
        now: Times = None,
        boost: Boost = None,
        filter_already_liked_items: bool | str = "auto",
        only_repeats: bool = False,
    ) -> Table:
        """Say which of each user's items raised an item's score, and by how much.

        Parameters
        ----------
        pairs : table or dict
            As in :meth:`predict`. A repeated pair is explained once, and one with an unknown item
            gets no rows.
        N : int, default=3
            The number of rows, for each pair, that name an item of the history.
        recent, now, boost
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
        fitted = self._fitted
        schema, item_ids = fitted.schema, fitted.schema.item_ids.ids
        list_type = fitted.type_of_list(filter_already_liked_items, only_repeats)
        n = check("N", N)
        scored = _read_pairs(fitted, pairs, recent, now, list_type).with_boost(fitted, boost)
        known = np.flatnonzero(scored.items >= 0)
        keys = scored.owners[known].astype(np.int64) * len(item_ids) + scored.items[known]
        firsts = known[np.sort(np.unique(keys, return_index=True)[1])]
        scored = scored._replace(owners=scored.owners[firsts], items=scored.items[firsts])
        if scored.is_page:
            rows, columns = _explain_page(scored)
        else:
            asked = scored.predictor, scored.request, scored.owners, scored.items
            rows, terms, sources, amounts = explain_pairs(*asked, n)
            because = np.ma.array(item_ids[sources], mask=sources < 0)
            columns = [("term", terms), ("because", because), ("contribution", amounts)]
        columns.insert(0, (scored.listed.column, item_ids[scored.items[rows]]))
        if scored.owner_ids is not None:
            columns.insert(0, (scored.owner.column, scored.owner_ids[scored.owners[rows]]))
        return make_table(columns, backend_of(scored.table, schema.backend), schema.forms)
