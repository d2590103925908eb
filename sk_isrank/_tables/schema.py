"""How a model's tables are written: their columns, ids, times and features."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from .._validation.warn import is_cross_validating, warn
from .columns import Table, TextForm
from .encoder import Encoded, Encoder, encode
from .ids import Vocabulary
from .log import Columns, Log, read_log
from .times import Clock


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

    @property
    def forms(self) -> dict[Hashable, TextForm]:
        """The type of text in each column of an answer that holds ids."""
        forms = dict.fromkeys([self.columns.item, "similar_item", "because"], self.item_ids.form)
        return forms | dict.fromkeys([self.columns.user, "similar_user"], self.user_ids.form)

    def read(self, events: Table, columns: Columns) -> Log:
        """Read events, whose new ids come after the known ones."""
        return read_log(events, columns, self.user_ids, self.item_ids, self.clock.day_first)

    def with_features(
        self, item_table: Table, user_table: Table
    ) -> tuple["Schema", Encoded | None, Encoded | None]:
        """Read tables of features, and also return the schema with what they add."""
        schema, items, users = self, None, None
        if item_table is not None:
            items = encode(item_table, self.columns.item, self.item_ids, self.item_encoder)
            schema = replace(schema, item_ids=items.ids, item_encoder=items.encoder)
        if user_table is not None:
            users = encode(user_table, self.columns.user, self.user_ids, self.user_encoder)
            # A feature that only one user has would teach nothing, and could tell who they are.
            users = users if self.user_encoder else users.shared()
            encoder = self.user_encoder or users.encoder
            schema = replace(schema, user_ids=users.ids, user_encoder=encoder)
        return schema, items, users


def warn_if_split(name: str, table: Table, n_events: int) -> None:
    """Warn if scikit-learn has taken the rows of a table of features for those of the events."""
    if hasattr(table, "columns") and len(table) == n_events and is_cross_validating():
        warn(
            f"{name} has as many rows as the events, so scikit-learn splits it with them. To use "
            f"it whole in every fold, pass it in a list: {name}=[table]."
        )
