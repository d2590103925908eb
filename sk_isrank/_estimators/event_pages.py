"""The methods of ``EventRecommender`` that start from items, or compare users."""

from dataclasses import replace

import numpy as np

from .._data.answers import NamedColumns, list_columns, make_table
from .._data.checks import check, flag, warn
from .._data.columns import Table, as_table, backend_of, get_column, text_form
from .._data.ids import Ids, Vocabulary, as_ids
from .._data.schema import Schema
from .._kernels.arrays import is_trained
from .._serving.buyers import likeliest_buyers
from .._serving.filter_reader import Groups, read_candidates, read_caps
from .._serving.filters import Filters, choose_candidates
from .._serving.related import directions_of
from .._serving.similarity import most_similar
from .event_model import EventModel, Fitted

RELATED = SIMILAR, COMPLEMENTARY = "similar_item", "complementary_item"


def _unknown(known: Vocabulary, ids: np.ndarray, positions: np.ndarray) -> str:
    """Return the start of a message about the ids that have no position, or nothing."""
    unknown = list(dict.fromkeys(ids[positions < 0].tolist()))
    return f"{len(unknown):,} {known.role}(s) are unknown, such as {unknown[:3]}." * bool(unknown)


def _filters(
    schema: Schema, allowed: Ids | None, banned: Ids | None, groups: Groups, cap: int | None
) -> Filters:
    candidates = read_candidates(schema.item_ids, allowed, banned)
    return Filters(candidates, caps=read_caps(schema, groups, cap))


def explain_relation(fitted: EventModel, pairs: Table, name: str) -> Table:
    """Return the terms of each distinct pair of a table of similar or complementary items."""
    schema, table = fitted.schema, as_table(pairs)
    ids = [
        as_ids(get_column(table, "item", n).to_list(), "item") for n in (schema.columns.item, name)
    ]
    items, others = map(schema.item_ids.find, ids)
    keys = np.unique(ids[0], return_inverse=True)[1] * len(schema.item_ids) + others
    is_known = (others >= 0) & ((items >= 0) | (name == COMPLEMENTARY))
    rows = (rows := np.flatnonzero(is_known))[np.sort(np.unique(keys[rows], return_index=True)[1])]
    directions = directions_of(fitted.core.item_factors_)
    relation = fitted.substitutes if name == SIMILAR else fitted.companions
    terms = dict(relation.terms(directions, items[rows], others[rows]))
    places, which = np.nonzero(values := np.transpose(list(terms.values())))
    columns: NamedColumns = [
        (schema.columns.item, schema.item_ids.like_ours(ids[0])[rows[places]]),
        (name, schema.item_ids.ids[others[rows[places]]]),
        ("term", np.array(list(terms), object)[which]),
        ("contribution", values[places, which]),
    ]
    return make_table(columns, backend_of(pairs, schema.backend), schema.forms)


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
        max_per_group: int | None = None,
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
        filter_items, candidates : collection of ids, optional
            Items to leave out, and the only ones to choose from.
        item_groups, max_per_group
            As in :meth:`recommend`.

        Returns
        -------
        table
            The item column, ``complementary_item``, ``rank``, ``score``, and ``fallback``, which
            marks the rows of an unknown item. :meth:`explain` takes this table.
        """
        known = (schema := (fitted := self._fitted).schema).item_ids
        positions, n = known.find(ids := as_ids(items, "item")), min(check("N", N), len(known))
        filters = _filters(schema, candidates, filter_items, item_groups, max_per_group)
        directions, threads = directions_of(fitted.core.item_factors_), fitted.core.num_threads
        found = fitted.companions.rank(directions, positions, n, filters, threads)
        lists, columns = list_columns(known.ids, COMPLEMENTARY, *found)
        columns = [(schema.columns.item, known.like_ours(ids)[lists]), *columns]
        forms = schema.forms | (
            {schema.columns.item: text_form(items)} if backend_of(items, "") else {}
        )
        columns.append(("fallback", positions[lists] < 0))
        return make_table(columns, backend_of(items, schema.backend), forms)

    def similar_items(
        self,
        items: Ids,
        N: int = 10,
        *,
        include_self: bool = True,
        filter_items: Ids | None = None,
        candidates: Ids | None = None,
        item_groups: Groups = None,
        max_per_group: int | None = None,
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
        filter_items, candidates : collection of ids, optional
            Items to leave out, and the only ones to choose from.
        item_groups, max_per_group
            As in :meth:`recommend`.

        Returns
        -------
        table
            The item column, ``similar_item``, ``rank`` and ``score``. :meth:`explain` takes this
            table.
        """
        known = (schema := (fitted := self._fitted).schema).item_ids
        positions, n = known.find(ids := as_ids(items, "item")), min(check("N", N), len(known))
        if message := _unknown(known, ids, positions):
            warn(f"{message} They get no list. To serve one, give it a row in item_features.")
        filters = _filters(schema, candidates, filter_items, item_groups, max_per_group)
        directions, threads = directions_of(fitted.core.item_factors_), fitted.core.num_threads
        if not (trained := is_trained(directions)).all():  # The others are similar to nothing.
            chosen = choose_candidates(filters.candidates, np.flatnonzero(~trained), len(known))
            filters = replace(filters, candidates=chosen)
        positions = positions[(positions >= 0) & trained[positions]]
        is_first = check("include_self", include_self, flag)
        found = fitted.substitutes.rank(directions, positions, n, filters, threads, is_first)
        lists, columns = list_columns(known.ids, SIMILAR, *found)
        columns.insert(0, (schema.columns.item, known.ids[positions[lists]]))
        return make_table(columns, backend_of(items, schema.backend), schema.forms)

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

        A call ranks the catalogue for each user, a chunk of them at a time. So it takes longer than
        :meth:`recommend` for them all, and it pays to pass all of a campaign's items at once.

        Parameters
        ----------
        items : id, or collection of ids
            An unknown item is an error.
        N : int, default=10
            The length of each list.
        users, filter_users : collection of ids, optional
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
        known = (schema := (fitted := self._fitted).schema).item_ids
        positions = known.find(ids := as_ids(items, "item"))
        if message := _unknown(known, ids, positions):
            raise ValueError(f"{message} To find buyers for one, give it a row in item_features.")
        wish = filter_already_liked_items
        list_type = fitted.type_of_list("auto" if wish is None else wish, False)
        chosen = read_candidates(schema.user_ids, users, filter_users)
        chosen = np.arange(len(schema.user_ids)) if chosen is None else chosen
        chosen = chosen[fitted.activities[chosen] > 0]
        found = likeliest_buyers(
            fitted.predictor(),
            lambda some, n: fitted.request(some, list_type, min(n, len(known))),
            fitted.activities,
            chosen,
            positions,
            min(check("N", N), len(chosen)),
        )
        lists, columns = list_columns(schema.user_ids.ids, schema.columns.user, *found)
        columns.insert(0, (schema.columns.item, known.ids[positions[lists]]))
        return make_table(columns, backend_of(items, schema.backend), schema.forms)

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
        known = (schema := (fitted := self._fitted).schema).user_ids
        positions, factors = known.positions_of(users), fitted.core.user_factors_
        n, chosen = min(check("N", N), len(known)), read_candidates(known, candidates, filter_users)
        threads = fitted.core.num_threads
        found = most_similar(factors, positions, factors[positions], n, chosen, threads)
        lists, columns = list_columns(known.ids, "similar_user", *found)
        columns.insert(0, (schema.columns.user, known.ids[positions[lists]]))
        return make_table(columns, backend_of(users, schema.backend), schema.forms)
