"""Read the tables of item and user features that a call was given."""

from dataclasses import replace
from typing import NamedTuple

from .._validation.warn import is_cross_validating, warn
from .columns import Table
from .encoder import Encoded, encode
from .log import Columns, Log
from .model import EventModel


class Tables(NamedTuple):
    """The tables of features that a call was given."""

    items: Table = None
    users: Table = None


class Described(NamedTuple):
    """Those tables, once read."""

    items: Encoded | None
    users: Encoded | None


def read_tables(tables: Tables, columns: Columns, log: Log, model: EventModel | None) -> Described:
    """Read the tables of a fit, or of an update of ``model``."""
    encoders = (model.item_encoder, model.user_encoder) if model else (None, None)
    found: list[Encoded | None] = []
    for table, ids, encoder in zip(tables, (log.item_ids, log.user_ids), encoders, strict=True):
        if table is not None and model is not None and encoder is None:
            raise ValueError(
                f"The model was fitted without {ids.role}_features. Call fit to add them."
            )
        found.append(
            None if table is None else encode(table, getattr(columns, ids.role), ids, encoder)
        )
    return Described(*found)


def warn_if_split(tables: Tables, n_events: int) -> None:
    """Warn if scikit-learn has taken a table's rows for those of the events."""
    for role, table in zip(("item", "user"), tables, strict=True):
        if hasattr(table, "columns") and len(table) == n_events and is_cross_validating():
            warn(
                f"{role}_features has as many rows as the events, so scikit-learn splits it with "
                f"them. To use it whole in every fold, pass it in a list: {role}_features=[table]."
            )


def with_ids(log: Log, described: Described) -> Log:
    """Return the same events, among the users and items that the tables add."""
    items, users = described
    return replace(
        log,
        item_ids=items.ids if items else log.item_ids,
        user_ids=users.ids if users else log.user_ids,
    )
