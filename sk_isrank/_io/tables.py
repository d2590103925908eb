"""A schema and its pairs as a header and arrays."""

from collections.abc import Hashable
from dataclasses import asdict, astuple
from typing import Any
from uuid import UUID

import numpy as np

from .._data.cells import COLUMN_KINDS, DECIMAL_MARKS, EMBEDDING, FLAG, N_BINS, TEXT, Kind, Style
from .._data.checks import MAX_MAGNITUDE
from .._data.columns import BACKENDS, TextForm
from .._data.encoder import Encoder
from .._data.erased import Erased
from .._data.ids import Vocabulary
from .._data.kinded_pairs import KindedPairs
from .._data.kinds import Kinds
from .._data.log import Columns
from .._data.pairs import Pairs
from .._data.schema import Schema
from .._data.stored import Arrays, Reader, flatten, from_json_array, require, to_json_array
from .._data.times import CLOCK_KINDS, Clock


def pack_tables(schema: Schema, pairs: Pairs) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and the arrays."""
    pairs = pairs.by_kind
    encoders, arrays = {}, flatten(pairs.matrix, "events")
    if pairs.has_times:
        events = {"times": pairs.times, "n_times": pairs.n_times, "values": pairs.values}
        arrays |= flatten(events, "events")
    arrays |= flatten(schema.erased, "erased") | flatten(schema.kinds, "events.kinds")
    for role, encoder in (("item", schema.item_encoder), ("user", schema.user_encoder)):
        if encoder is not None:
            kinds = encoder.kinds
            encoders[role] = {n: [k.name, k.day_first, *k.style] for n, k in kinds.items()}
            numbers = {str(n): kind.numbers for n, kind in enumerate(kinds.values())}
            arrays |= flatten({"keys": encoder.keys, **numbers}, f"{role}_encoder")
    header = {
        "columns": asdict(schema.columns),
        "clock": asdict(schema.clock),
        "backend": schema.backend,
        "forms": {"user": schema.user_ids.form, "item": schema.item_ids.form},
        "encoders": encoders,
        "horizon": pairs.horizon if pairs.horizon < np.inf else None,
    }
    for vocabulary in (schema.user_ids, schema.item_ids):
        name, ids = f"{vocabulary.role}_ids", vocabulary.ids
        if ids.dtype != object:
            arrays[name] = ids
        else:  # NumPy's own text arrays pad every id to the longest, and drop trailing NULs.
            kind = "uuid" if isinstance(ids[0], UUID) else "text"
            arrays[f"{name}.{kind}"] = to_json_array(list(map(str, ids)))
    return header, arrays


def _is_texts(values: object) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def _read_ids(arrays: Arrays, role: str, count: int, form: TextForm) -> Vocabulary:
    name = f"{role}_ids"
    if name in arrays:
        ids = Reader(arrays).array(name, arrays[name].dtype.newbyteorder("="), count)
        require(ids.dtype.itemsize <= 8 and ids.dtype != np.float16 and not (ids % 1).any(), name)
    else:
        is_text = f"{name}.text" in arrays
        texts = from_json_array(arrays[f"{name}.{'text' if is_text else 'uuid'}"])
        require(_is_texts(texts), name)
        ids = np.array(texts if is_text else list(map(UUID, texts)), dtype=object)
    require(len(ids) == len(set(ids.tolist())) == count, name)
    is_enum = _is_texts(form) and len(set(form or ())) == len(form or ())
    require(is_enum or form in (None, "categorical", "large_string"), name)
    return Vocabulary(role, ids, form)


def _read_encoder(entry: dict[str, Any], stored: Reader) -> Encoder:
    kinds, keys = {}, stored.array("keys", np.int64, -1)
    for place, (column, (name, day_first, *written)) in enumerate(entry.items()):
        require(name in COLUMN_KINDS and day_first in (None, True, False), "kind of a column")
        style = Style(*written)
        require(style.decimal in DECIMAL_MARKS and isinstance(style.unit, str), "style of a column")
        length = {TEXT: 0, FLAG: 0, EMBEDDING: -1}.get(name, N_BINS - 1)
        kinds[column] = Kind(name, stored.array(str(place), float, length), day_first, style)
    require(len(np.unique(keys)) == len(keys), "features' keys")
    return Encoder(kinds, keys)


def _read_kinds(header: dict[str, Any], arrays: Arrays) -> Kinds | None:
    has_kinds = Columns(**header["columns"]).kind is not None
    return Kinds.read(Reader(arrays, "events.kinds.")) if has_kinds else None


def read_pairs(header: dict[str, Any], arrays: Arrays, shape: tuple[int, int]) -> Pairs:
    """Return the stored pairs."""
    if (kinds := _read_kinds(header, arrays)) is None:
        return _read_events(header, arrays, shape)
    events = _read_events(header, arrays, (shape[0], shape[1] * len(kinds.names)))
    pairs = KindedPairs.of(events, kinds)
    require(pairs.matrix.nnz, "histories")
    return pairs


def _read_events(header: dict[str, Any], arrays: Arrays, shape: tuple[int, int]) -> Pairs:
    stored, dtype = Reader(arrays), np.float32 if arrays["events.data"].dtype == "f4" else float
    matrix = stored.matrix("events", dtype, *shape, low=0, high=MAX_MAGNITUDE)
    require(matrix.nnz, "histories")
    if header["columns"]["time"] is None:
        return Pairs(matrix)
    n_times = stored.array("events.n_times", np.int32, matrix.nnz, low=1)
    horizon = np.inf if header["horizon"] is None else float(header["horizon"])
    require(horizon > -np.inf, "horizon")
    times, values = stored.array("events.times", float, n_times.sum()), None
    if header["columns"]["value"] is not None:
        values = stored.array("events.values", np.float32, len(times), low=0)
    return Pairs(matrix, times, n_times, horizon, values)


def read_schema(header: dict[str, Any], arrays: Arrays, shape: tuple[int, int]) -> Schema:
    """Return the stored schema of some numbers of users and items."""
    columns, clock = Columns(**header["columns"]), Clock(**header["clock"])
    require(all(isinstance(name, Hashable) for name in astuple(columns)), "columns")
    require(clock.kind in CLOCK_KINDS and clock.day_first in (None, True, False), "clock")
    require(isinstance(clock.zone, str | None), "time zone")
    require(header["backend"] in BACKENDS, "table's library")
    users = _read_ids(arrays, "user", shape[0], header["forms"]["user"])
    items = _read_ids(arrays, "item", shape[1], header["forms"]["item"])
    encoders = {
        f"{role}_encoder": _read_encoder(entry, Reader(arrays, f"{role}_encoder."))
        for role, entry in header["encoders"].items()
    }
    erased = {
        role: Erased.read(Reader(arrays, f"erased.{role}."))
        for role in ("user", "item")
        if f"erased.{role}.salt" in arrays
    }
    kinds, backend = _read_kinds(header, arrays), header["backend"]
    return Schema(columns, users, items, clock, backend, **encoders, erased=erased, kinds=kinds)
