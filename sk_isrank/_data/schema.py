"""How a model's tables are written: their columns, ids, times and features."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from .._kernels.caching import cached_attribute
from .answers import Forms
from .checks import warn
from .columns import Table, backend_of, text_form
from .encoder import Encoded, Encoder, encode
from .erased import NEVER, Erased
from .ids import Axis, Vocabulary
from .kinds import Kinds, Roles
from .log import Columns, Log, read_log
from .times import Clock

# The columns in which the item pages list their items.
SIMILAR = "similar_item"
COMPLEMENTARY = "complementary_item"


@dataclass(frozen=True, eq=False)
class Schema:
    """All that is needed to read a user's tables, and to answer in kind."""

    columns: Columns
    user_ids: Vocabulary
    item_ids: Vocabulary
    clock: Clock
    backend: str
    item_encoder: Encoder | None = None
    user_encoder: Encoder | None = None
    erased: dict[str, Erased] = field(default_factory=dict)  # By "user" and "item".
    kinds: Kinds | None = None

    @cached_attribute
    def users(self) -> Axis:
        return Axis(self.user_ids, self.columns.user)

    @cached_attribute
    def items(self) -> Axis:
        return Axis(self.item_ids, self.columns.item)

    @cached_attribute
    def forms(self) -> Forms:
        """The type of text in each column of an answer that holds ids."""
        names = self.columns.item, SIMILAR, COMPLEMENTARY, "because"
        forms = dict.fromkeys(names, self.item_ids.form)
        return forms | dict.fromkeys([self.columns.user, "similar_user"], self.user_ids.form)

    def answer_like(self, ids: object, name: Hashable) -> tuple[str, Forms]:
        """Return the library and the forms of an answer to some ids, which it has under a name."""
        backend = backend_of(ids, "")
        if not backend:
            return self.backend, self.forms
        return backend, self.forms | {name: text_form(ids)}

    def read(self, events: Table, columns: Columns, roles: Roles | None = None) -> Log:
        """Read events, whose new ids come after the known ones. With ``roles``, so do new kinds."""
        known = self.user_ids, self.item_ids, self.clock, self.kinds
        return read_log(events, columns, *known, roles)

    def without_erased(self, log: Log) -> Log:
        """Drop the events of forgotten items, and those of forgotten users from before then."""
        is_kept = np.ones(len(log.users), bool)
        for role, erased in self.erased.items():
            codes, places = np.unique(getattr(log, f"{role}s"), return_inverse=True)
            reopenings = erased.reopening_of(getattr(log, f"{role}_ids").ids[codes])[places]
            is_kept &= reopenings <= (-NEVER if log.times is None else log.times)
        if is_kept.all():
            return log
        warn(f"Skipped {np.count_nonzero(~is_kept):,} event(s) of forgotten users or items.")
        return log.select(is_kept).without_unused(len(self.user_ids), len(self.item_ids))

    def without_traces(self) -> "Schema":
        """Take forgotten ids out of the categories that a column's type has brought along."""
        schema = self
        for role, erased in self.erased.items():
            if isinstance((ids := getattr(self, f"{role}_ids")).form, list):
                categories = np.array(ids.form, object)
                is_kept = ids.find(categories) >= 0
                is_kept[~is_kept] = ~erased.holds(categories[~is_kept])
                ids = replace(ids, form=categories[is_kept].tolist())
                schema = replace(schema, **{f"{role}_ids": ids})
        return schema

    def with_features(
        self, item_table: Table, user_table: Table
    ) -> tuple["Schema", Encoded | None, Encoded | None]:
        """Read tables of features, and also return the schema with what they add."""
        schema, items, users = self, None, None
        if item_table is not None:
            items = encode(item_table, self.items, self.item_encoder, self.erased)
            schema = replace(schema, item_ids=items.ids, item_encoder=items.encoder)
        if user_table is not None:
            users = encode(user_table, self.users, self.user_encoder, self.erased)
            # A feature that few users have would teach little, and could tell who they are.
            users = users if self.user_encoder else users.shared()
            encoder = self.user_encoder or users.encoder
            schema = replace(schema, user_ids=users.ids, user_encoder=encoder)
        return schema, items, users
