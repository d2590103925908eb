"""An event model's encoders and profiles, as arrays and an entry of the header."""

from dataclasses import fields
from typing import Any

import numpy as np

from .._features.profiles import Profiles
from .._files.archive import Arrays, read_array
from .._files.parts import read_within, require
from .._model import Model
from .._validation.limits import MAX_MAGNITUDE
from .amounts import DECIMAL_MARKS, Style
from .cells import EMBEDDING, KINDS, N_BINS, TEXT, Kind
from .encoder import Encoder
from .model import EventModel


def pack_tables(model: EventModel) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header's entry and the arrays of what the tables of features left."""
    entry, arrays = {}, {}
    for role, encoder in (("item", model.item_encoder), ("user", model.user_encoder)):
        if encoder is not None:
            entry[role] = {
                name: [kind.name, kind.day_first, *kind.style]
                for name, kind in encoder.kinds.items()
            }
            arrays[f"{role}_encoder.keys"] = encoder.keys
            for place, kind in enumerate(encoder.kinds.values()):
                arrays[f"{role}_encoder.{place}"] = kind.numbers
    for field in fields(Profiles) if model.profiles else ():
        arrays[f"profiles.{field.name}"] = getattr(model.profiles, field.name)
    return entry, arrays


def _read_encoder(entry: dict[str, Any], arrays: Arrays, role: str) -> Encoder | None:
    if role not in entry:
        return None
    kinds, keys = {}, read_array(arrays, f"{role}_encoder.keys", np.int64, -1)
    for place, (column, (name, day_first, *written)) in enumerate(entry[role].items()):
        require(name in KINDS and day_first in (None, True, False), "kind of a column")
        style = Style(*written)
        require(style.decimal in DECIMAL_MARKS and isinstance(style.unit, str), "style of a column")
        length = {TEXT: 0, EMBEDDING: -1}.get(name, N_BINS - 1)
        numbers = read_array(arrays, f"{role}_encoder.{place}", np.float64, length)
        kinds[column] = Kind(name, numbers, day_first, style)
    require(len(np.unique(keys)) == len(keys), "features' keys")
    return Encoder(kinds, keys)


def _read_profiles(arrays: Arrays, n_features: int, n_users: int, width: int) -> Profiles:
    users, bounds = (
        read_array(arrays, "profiles.users", np.int64, -1),
        (-MAX_MAGNITUDE, MAX_MAGNITUDE),
    )
    require((np.diff(users, prepend=-1, append=n_users) > 0).all(), "profiles' users")
    return Profiles(
        read_within(arrays, "profiles.scales", 1e-30, MAX_MAGNITUDE, n_features),
        read_within(arrays, "profiles.coefficients", *bounds, n_features, width),
        users,
        read_within(arrays, "profiles.leanings", *bounds, len(users), width),
    )


def unpack_tables(
    entry: dict[str, Any], arrays: Arrays, fitted: Model
) -> tuple[Encoder | None, Encoder | None, Profiles | None]:
    """Undo :func:`pack_tables`."""
    items, users = (_read_encoder(entry, arrays, role) for role in ("item", "user"))
    if items is not None:
        require(fitted.features and np.array_equal(items.groups, fitted.features.groups), "encoder")
    profiles = _read_profiles(arrays, len(users.keys), *fitted.users.shape) if users else None
    return items, users, profiles
