"""The methods of ``EventRecommender`` that start from items, or compare users."""

from __future__ import annotations

from functools import partial
from typing import cast

import numpy as np

from .._data.answers import list_columns, make_table
from .._data.checks import check
from .._data.columns import Table
from .._data.ids import Axis, Ids, Vocabulary
from .._data.schema import COMPLEMENTARY, SIMILAR, Schema
from .._kernels.arrays import is_trained
from .._serving.buyers import N_RIVALS, likeliest_buyers
from .._serving.filters import Rules, read_filters
from .._serving.item_pages import page_request
from .._serving.steering import Boost, CapSizes, Groups, Pinned
from .event_model import Fitted
from .matrix_model import hardware_of


def _answer(
    schema: Schema, axes: tuple[Axis, Axis], given: Ids, ids: np.ndarray, found: tuple
) -> Table:
    """Return the table of some owners' lists: their ids, scores, and perhaps fallbacks."""
    owner, listed = axes
    lists, columns = list_columns(cast(Vocabulary, listed.known).ids, listed.column, *found[:2])
    columns.insert(0, (owner.column, cast(Vocabulary, owner.known).like_ours(ids)[lists]))
    columns += [("fallback", flags[lists]) for flags in found[2:]]
    return make_table(columns, *schema.answer_like(given, owner.column))


class ItemServer(Fitted):
    """Similar and complementary items, an item's likeliest buyers, and similar users."""

    def complementary_items(
        self,
        items: Ids,
        N: int = 10,
        *,
        filter_items: Ids | None = None,
        candidates: Ids | None = None,
        item_groups: Groups = None,
        max_per_group: CapSizes = None,
        boost: Boost = None,
        pinned: Pinned = None,
    ) -> Table:
        """Return the items that are bought together with each of some items.

        It counts the target events that share a basket or come a few steps apart, and holds back
        the best-sellers that would lead most lists. The first call after a fit, an update or a
        load does that counting, and so takes longer.

        Parameters
        ----------
        items : id, or collection of ids
            An unknown item gets the popular ones.
        N : int, default=10
            The length of each list.
        filter_items, candidates : collection of ids, table or dict, optional
            Items to leave out, and the only ones to choose from: for all, or each list's own.
        item_groups, max_per_group, boost, pinned
            As in :meth:`recommend`. A table for each list has the two id columns of the answer.

        Returns
        -------
        table
            The item column, ``complementary_item``, ``rank``, ``score``, and ``fallback``, which
            marks the rows of an unknown item. :meth:`explain` takes this table.
        """
        fitted = self._fitted
        schema, known = fitted.schema, fitted.schema.item_ids
        ids = known.parse(items)
        rows = known.find(ids)
        n = min(check("N", N), len(known))
        listed = Axis(known, COMPLEMENTARY)
        rules = Rules(candidates, filter_items, item_groups, max_per_group, boost, pinned)
        filters = read_filters(schema.items, ids, listed, rules, n, fitted.rule_cache)
        request = page_request(rows, len(known), hardware_of(fitted.core), n, filters)
        found = fitted.page(COMPLEMENTARY).predictor.with_boosts(filters).rank(request)
        return _answer(schema, (schema.items, listed), items, ids, (*found[:2], rows < 0))

    def similar_items(
        self,
        items: Ids,
        N: int = 10,
        *,
        include_self: bool = True,
        filter_items: Ids | None = None,
        candidates: Ids | None = None,
        item_groups: Groups = None,
        max_per_group: CapSizes = None,
        boost: Boost = None,
        pinned: Pinned = None,
    ) -> Table:
        """Return the items most like each of some items, by the factors, neighbours and features.

        An item that sells less than it used to is held back.

        Parameters
        ----------
        items : id, or collection of ids
            An unknown item is similar to nothing. It gets no rows, and a warning names it.
        N : int, default=10
            The length of each list.
        include_self : bool, default=True
            Whether a list starts with the item itself, whose score of 1 is the highest possible.
        filter_items, candidates : collection of ids, table or dict, optional
            Items to leave out, and the only ones to choose from: for all, or each list's own.
        item_groups, max_per_group, boost, pinned
            As in :meth:`recommend`. A table for each list has the two id columns of the answer.

        Returns
        -------
        table
            The item column, ``similar_item``, ``rank`` and ``score``. :meth:`explain` takes this
            table.
        """
        fitted = self._fitted
        schema, known = fitted.schema, fitted.schema.item_ids
        ids = known.parse(items)
        rows = known.find_or_warn(ids)
        n = min(check("N", N), len(known))
        # An item without a vector is similar to nothing.
        has_list = (rows >= 0) & is_trained(fitted.model.factors.items, rows)
        ids, rows = ids[has_list], rows[has_list]
        page = fitted.page(SIMILAR)
        listed = Axis(known, SIMILAR)
        rules = Rules(candidates, filter_items, item_groups, max_per_group, boost, pinned)
        filters = read_filters(schema.items, ids, listed, rules, n, fitted.rule_cache)
        filters = page.among_trained(filters, len(rows))
        is_first = check("include_self", include_self)
        request = page_request(rows, len(known), hardware_of(fitted.core), n, filters, is_first)
        found, scores, _ = page.predictor.with_boosts(filters).rank(request)
        scores[found == rows[:, None]] = 1
        return _answer(schema, (schema.items, listed), items, ids, (found, scores))

    def recommend_users(
        self,
        items: Ids,
        N: int = 10,
        *,
        users: Ids | None = None,
        filter_users: Ids | None = None,
        filter_already_liked_items: bool | str | None = None,
    ) -> Table:
        """Return the users who are likeliest to take each of some items soon.

        The first call ranks the catalogue for each user, so it takes longer than :meth:`recommend`
        for them all. Later calls are quick, until the model changes.

        Parameters
        ----------
        items : id, or collection of ids
            An unknown item is an error.
        N : int, default=10
            The length of each list.
        users, filter_users : collection of ids, table or dict, optional
            The only users to choose from, and those to leave out. One without events is never
            listed, and neither is one for an item that they dislike.
        filter_already_liked_items : bool, optional
            Whether to leave out the users who already have the item. By default they are, unless
            the model was fitted with ``repeats=True``.

        Returns
        -------
        table
            The item and user columns, ``rank`` and ``score``, which compares between users and
            between items. :meth:`explain` takes this table, and says why a user wants the item.
        """
        fitted = self._fitted
        schema, known = fitted.schema, fitted.schema.item_ids
        ids = known.parse(items)
        rows = known.find(ids)
        if message := known.describe_unknown(ids, rows):
            raise ValueError(message)
        wish = filter_already_liked_items
        list_type = fitted.type_of_list("auto" if wish is None else wish, False)
        filters = read_filters(schema.items, ids, schema.users, Rules(users, filter_users))
        chosen = np.flatnonzero(fitted.activities > 0)
        if filters.candidates is not None:
            chosen = np.intersect1d(chosen, filters.candidates)
        n = min(check("N", N), len(chosen))
        request_for = partial(fitted.request, list_type=list_type, n=min(N_RIVALS, len(known)))
        given = fitted.activities, fitted.softmax_totals(list_type), chosen, rows, n, filters
        found = likeliest_buyers(fitted.model.predictor, request_for, *given)
        return _answer(schema, (schema.items, schema.users), items, ids, found)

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
            A user without events is similar to nobody, and gets no rows. A warning names an
            unknown one.
        N : int, default=10
            The length of each list.
        filter_users, candidates : collection of ids, optional
            Users to leave out, and the only ones to choose from.

        Returns
        -------
        table
            The user column, ``similar_user``, ``rank`` and ``score``.
        """
        fitted = self._fitted
        schema, known = fitted.schema, fitted.schema.user_ids
        ids = known.parse(users)
        rows = known.find_or_warn(ids)
        ids, rows = ids[rows >= 0], rows[rows >= 0]
        n = min(check("N", N), len(known))
        listed = Axis(known, "similar_user")
        filters = read_filters(schema.users, ids, listed, Rules(candidates, filter_users))
        model, hardware = fitted.model, hardware_of(fitted.core)
        found = model.similar_users.nearest(rows, model.factors.users[rows], n, filters, hardware)
        return _answer(schema, (schema.users, listed), users, ids, found)
