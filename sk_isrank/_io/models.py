"""A model as a header and arrays, for files and pickles alike. Also the files of implicit's BPR."""

from collections.abc import Callable, Hashable
from dataclasses import asdict, astuple, replace
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from .._data.amounts import DECIMAL_MARKS, Style
from .._data.cells import COLUMN_KINDS, EMBEDDING, FLAG, N_BINS, TEXT, Kind
from .._data.checks import MAX_MAGNITUDE, MAX_SIDE, NOT_NEGATIVE, Range, check, check_params
from .._data.columns import BACKENDS, TextForm
from .._data.encoder import Encoder
from .._data.erased import Erased
from .._data.ids import Vocabulary
from .._data.kinds import Kinds
from .._data.log import Columns
from .._data.matrices import as_factors
from .._data.pairs import KindedPairs, Pairs
from .._data.schema import Schema
from .._data.stored import Arrays, Reader, flatten, from_json_array, require, to_json_array
from .._data.times import CLOCK_KINDS, UNIX_UNITS, Clock
from .._pris.factors import FactorModel, Loss
from .._pris.fold_in import MOST_STEPS
from .._pris.settings import loss_of
from .._serving.model import Model, read_weights
from .._terms import TERMS
from .._terms.term import ANYTHING, ONLY_NEW
from ..samplers._base import Proposal, check_proposal
from . import parameters
from .archive import VERSION_KEY


class Packed(NamedTuple):
    """All that a fitted estimator stores beside its parameters."""

    header: dict[str, Any]
    arrays: Arrays
    # The fitted "sampler", and an event model's "estimator" without its model. A pickle keeps
    # these as they are, since they may be of a user's class, and a file describes them.
    objects: dict[str, Any]


_ARRAYS = ["user_factors", "item_factors", "item_counts", "item_squares", "predicted_shares"]

_ID_KINDS: dict[type, str] = {str: "text", bytes: "bytes"}

_ID_READERS: dict[str, Callable] = {"text": str, "uuid": UUID, "bytes": bytes.fromhex}
_IMPLICIT_PARAMETERS = ["factors", "learning_rate", "regularization", "dtype", "iterations"]
_IMPLICIT_PARAMETERS += ["num_threads", "verify_negative_samples"]


def pack_model(model: Model) -> Packed:
    factors = model.factors
    header = {
        "loss": asdict(factors.loss),
        "fold_in_steps": factors.fold_in_steps,
        "feature_names": None if factors.feature_names is None else factors.feature_names.tolist(),
        "terms": [term.name for term in model.terms],
        "weights": model.weights,
        "default_list": model.default_list,
        "findings": model.findings,
        "session_gap": model.session_gap,
        "sharpness": model.sharpness,
    }
    arrays = flatten({name: getattr(factors, name) for name in (*_ARRAYS, "history")}, "")
    arrays |= flatten(model.histories, "histories")
    for term in model.terms:
        arrays |= flatten(term, term.name)
    return Packed(header, arrays, {"sampler": factors.sampler})


def _read_loss(params: dict[str, Any]) -> Loss:
    return loss_of(check_params(params, regularization=NOT_NEGATIVE))


def _read_factors(arrays: Arrays) -> FactorModel:
    users, items = (as_factors(arrays.get(name), name) for name in _ARRAYS[:2])
    return FactorModel(users, items)


def _read_history(arrays: Arrays) -> dict[str, np.ndarray]:
    history = {n.removeprefix("history."): arrays[n] for n in arrays if n.startswith("history.")}
    forms = {(values.ndim, values.size, values.dtype.kind) for values in history.values()}
    if history and forms != {(1, history["loss"].size, "f")}:
        raise ValueError("the entries of history_ do not agree")
    return history


def _read_names(names: list[str | int] | None, n_items: int) -> np.ndarray | None:
    if names is None:
        return None
    is_list = isinstance(names, list) and len(names) == n_items
    if not is_list or set(map(type, names)) not in ({str}, {int}):
        raise ValueError("the column names do not match the items")
    return np.array(names, dtype=object)


def unpack_model(packed: Packed) -> Model:
    """Undo :func:`pack_model`. Each array is checked against the others, as kernels trust them."""
    header, arrays, objects = packed
    factors = _read_factors(arrays)
    stored = Reader(arrays)
    n_items = 0 if factors.item_factors is None else len(factors.items)

    def by_item(name: str, dtype: type, *shape: int, high: float = np.inf) -> np.ndarray | None:
        is_stored = name in arrays
        return stored.array(name, dtype, n_items, *shape, low=0, high=high) if is_stored else None

    factors = replace(
        factors,
        item_counts=by_item("item_counts", np.int64, high=MAX_SIDE),
        item_squares=by_item("item_squares", np.float32, 2),
        predicted_shares=by_item("predicted_shares", np.float32, high=1),
        sampler=objects["sampler"],
        loss=_read_loss(header["loss"]),
        fold_in_steps=check("fold_in_steps", header["fold_in_steps"], Range(int, 1, MOST_STEPS)),
        history=_read_history(arrays),
        feature_names=_read_names(header["feature_names"], n_items),
    )
    classes = {each.name: each for each in TERMS}
    terms = tuple(classes[name].unpack(stored.within(name), factors) for name in header["terms"])
    histories = None
    if "histories.data" in arrays:
        shape = len(factors.users), n_items
        histories = stored.matrix("histories", np.float32, *shape, low=0, high=MAX_MAGNITUDE)
    weights, list_type = read_weights(header["weights"], terms), header["default_list"]
    require(list_type in weights.keys() & {ONLY_NEW, ANYTHING}, "weights")
    findings = {
        each: {name: check(name, value, Range(float, -1, 1)) for name, value in found.items()}
        for each, found in header["findings"].items()
    }
    session_gap = check("session_gap", header["session_gap"], NOT_NEGATIVE)
    limits = Range(float, 1e-6, 1e6)
    sharpness = {key: check("sharpness", each, limits) for key, each in header["sharpness"].items()}
    return Model(factors, terms, weights, histories, list_type, findings, session_gap, sharpness)


def is_from_implicit(arrays: Arrays) -> bool:
    """Say whether implicit's BPR wrote the archive. Its other models lack this parameter."""
    return VERSION_KEY not in arrays and "verify_negative_samples" in arrays


def unpack_implicit(arrays: Arrays) -> tuple[dict[str, Any], Model]:
    params = {name: arrays[name].item() for name in _IMPLICIT_PARAMETERS if name in arrays}
    try:
        params["random_state"] = arrays["random_state"].item()
    except (KeyError, ValueError):  # implicit omits None, and pickles a generator.
        params["random_state"] = None
    parameters.decode(params)
    # Fold-in then minimises plain BPR's loss, which is the one that these factors were made for.
    loss = Loss(importance_weighting=False, regularization=params["regularization"])
    return params, Model(replace(_read_factors(arrays), loss=_read_loss(asdict(loss))))


def describe_for_file(
    params: dict[str, Any], packed: Packed | None
) -> tuple[dict[str, Any], Arrays]:
    """Return a file's header and arrays, which hold no object."""
    sampler = packed and packed.objects["sampler"]
    nested = getattr(params.get("estimator"), "sampler", None)
    if sampler is None and any(map(parameters.is_own_sampler, (params.get("sampler"), nested))):
        raise ValueError(
            "A sampler of your own is saved as its last proposal, and has none before a fit. Fit "
            "the model first, or pickle it."
        )
    header: dict[str, Any] = {"params": parameters.encode(params), "model": None}
    if packed is None:
        return header, {}
    header |= {"model": packed.header, "objects": parameters.encode(packed.objects)}
    return header, {**packed.arrays, **flatten(sampler and vars(sampler.proposal_), "proposal")}


def restore_from_file(
    header: dict[str, Any], arrays: Arrays, estimator_class: type | None
) -> tuple[dict[str, Any], Packed | None]:
    """Undo :func:`describe_for_file`. Any estimator inside another is of the given class."""
    proposal = None
    if header["model"] is not None and header["objects"]["sampler"] is not None:
        n_items, width = arrays["item_factors"].shape
        weights = Reader(arrays).array("proposal.item_weights", float, n_items)
        proposal = Proposal(weights, arrays.get("proposal.labels"), arrays.get("proposal.centres"))
        check_proposal(proposal, n_items, width - 1)
    params = parameters.decode(header["params"], proposal, estimator_class)
    if header["model"] is None:
        return params, None
    objects = parameters.decode(header["objects"], proposal, estimator_class)
    if proposal is not None:
        objects["sampler"].proposal_ = proposal
    return params, Packed(header["model"], arrays, objects)


def pack_tables(schema: Schema, pairs: Pairs) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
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
            kind = _ID_KINDS.get(type(ids[0]), "uuid")
            write = bytes.hex if kind == "bytes" else str
            arrays[f"{name}.{kind}"] = to_json_array(list(map(write, ids)))
    return header, arrays


def _is_texts(values: object) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def _read_ids(arrays: Arrays, role: str, count: int, form: TextForm) -> Vocabulary:
    name = f"{role}_ids"
    if name in arrays:
        ids = Reader(arrays).array(name, arrays[name].dtype.newbyteorder("="), count)
        require(ids.dtype.itemsize <= 8 and ids.dtype != np.float16 and not (ids % 1).any(), name)
    else:
        kind = next((kind for kind in _ID_READERS if f"{name}.{kind}" in arrays), "text")
        texts = from_json_array(arrays[f"{name}.{kind}"])
        require(_is_texts(texts), name)
        ids = np.array(list(map(_ID_READERS[kind], texts)), dtype=object)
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
    if (kinds := _read_kinds(header, arrays)) is None:
        return _read_events(header, arrays, shape)
    events = _read_events(header, arrays, (shape[0], shape[1] * len(kinds.names)))
    pairs = KindedPairs.of(events, kinds)
    require(pairs.matrix.nnz, "histories")
    return pairs


def _read_events(header: dict[str, Any], arrays: Arrays, shape: tuple[int, int]) -> Pairs:
    stored = Reader(arrays)
    dtype = np.float32 if arrays["events.data"].dtype == "f4" else float
    matrix = stored.matrix("events", dtype, *shape, low=0, high=MAX_MAGNITUDE)
    require(matrix.nnz, "histories")
    if header["columns"]["time"] is None:
        return Pairs(matrix)
    n_times = stored.array("events.n_times", np.int32, matrix.nnz, low=1)
    horizon = float(header["horizon"])
    require(np.isfinite(horizon), "horizon")
    times = stored.array("events.times", float, n_times.sum())
    values = None
    if header["columns"]["value"] is not None:
        values = stored.array("events.values", np.float32, len(times), low=0)
    return Pairs(matrix, times, n_times, horizon, values)


def read_schema(header: dict[str, Any], arrays: Arrays, shape: tuple[int, int]) -> Schema:
    columns = Columns(**header["columns"])
    clock = Clock(**header["clock"])
    require(None not in (columns.user, columns.item), "columns")
    require(all(isinstance(name, Hashable) for name in astuple(columns)), "columns")
    require(clock.kind in CLOCK_KINDS and clock.day_first in (None, True, False), "clock")
    require(isinstance(clock.zone, str | None), "time zone")
    require(clock.unix_unit in UNIX_UNITS, "unit of the times")
    require(header["backend"] in BACKENDS, "table's library")
    users = _read_ids(arrays, "user", shape[0], header["forms"]["user"])
    items = _read_ids(arrays, "item", shape[1], header["forms"]["item"])
    encoders = {
        f"{role}_encoder": _read_encoder(entry, Reader(arrays, f"{role}_encoder."))
        for role, entry in header["encoders"].items()
    }
    roles = [role for role in ("user", "item") if f"erased.{role}.salt" in arrays]
    erased = {role: Erased.read(Reader(arrays, f"erased.{role}.")) for role in roles}
    kinds, backend = _read_kinds(header, arrays), header["backend"]
    return Schema(columns, users, items, clock, backend, **encoders, erased=erased, kinds=kinds)
