"""An event model as arrays and a header."""

from collections.abc import Hashable
from dataclasses import asdict, astuple, replace
from typing import Any
from uuid import UUID

import numpy as np

from .._base.factors import holding, model_of
from .._files import factor_models
from .._files.archive import Arrays, from_json_array, read_array, to_json_array
from .._files.parts import pack_links, pack_matrix, read_links, read_matrix, require
from .._isrank import ISRank
from .._model import Model
from .._validation.matrices import as_matrix
from .._validation.parameters import NOT_NEGATIVE, POSITIVE, Range, check
from .columns import BACKENDS, TextForm
from .feature_files import pack_tables, unpack_tables
from .ids import Vocabulary
from .log import Columns
from .model import EventModel
from .pairs import Pairs
from .rows import ANYTHING, SIGNED, Switches
from .terms import LearnedTerms
from .times import KINDS, Clock
from .trend import Trend

_HEAVIEST = 10**12


def pack(model: EventModel) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and the arrays of a model whose estimator is a bare ``ISRank``."""
    estimator, arrays = factor_models.pack(model.core, model_of(model.core))
    header = {
        "estimator": estimator,
        "columns": asdict(model.columns),
        "trend": model.trend and asdict(model.trend),
        "clock": asdict(model.clock),
        "backend": model.backend,
        "forms": {"user": model.user_ids.form, "item": model.item_ids.form},
        "template_params": model.template_params,
    }
    arrays |= pack_matrix(model.pairs.matrix, "events")
    if (terms := model.terms) is not None:
        numbers, successors = pack_links(terms.successors, "successors")
        header["terms"] = {
            "weights": terms.weights,
            "successors": numbers,
            "horizon": terms.horizon,
        }
        arrays |= successors
    header["encoders"], table_arrays = pack_tables(model)
    arrays |= table_arrays
    arrays |= {f"statistics.{name}": values for name, values in (model.statistics or {}).items()}
    if model.trend is not None:
        arrays |= {"events.times": model.pairs.times, "events.n_times": model.pairs.n_times}
    for vocabulary in (model.user_ids, model.item_ids):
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
        ids = read_array(arrays, name, arrays[name].dtype.newbyteorder("="), count)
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


def _read_pairs(arrays: Arrays, shape: tuple[int, int], has_times: bool) -> Pairs:
    is_single = arrays["events.data"].dtype == np.float32
    stored = read_matrix(arrays, "events", np.float32 if is_single else np.float64, shape)
    matrix = as_matrix(stored)
    require(0 < matrix.nnz == stored.nnz, "histories")
    if not has_times:
        return Pairs.from_latest(matrix, None)
    if "events.latest" in arrays:
        return Pairs.from_latest(matrix, read_array(arrays, "events.latest", float, matrix.nnz))
    n_times = read_array(arrays, "events.n_times", np.int32, matrix.nnz)
    require(n_times.min() > 0, "times")
    return Pairs(matrix, read_array(arrays, "events.times", float, n_times.sum()), n_times)


def _read_terms(header: dict[str, Any], arrays: Arrays, fitted: Model) -> LearnedTerms:
    n_items, weights = len(fitted.items), {}
    successors = read_links(header["successors"], arrays, "successors", n_items)
    switches = Switches(successors is not None, ANYTHING in header["weights"])
    require(any(switches), "terms")
    for row, own in switches.typical_weights().items():
        names = ["trend", *["neighbours"] * (fitted.links is not None), *own]
        rules = {name: Range(float, -_HEAVIEST * (name in SIGNED), _HEAVIEST) for name in names}
        weights[row] = {
            name: check(name, header["weights"][row][name], rules[name]) for name in names
        }
    horizon = check("horizon", header["horizon"], Range(float, -np.inf))
    return LearnedTerms(weights, successors, horizon)


def _read_statistics(arrays: Arrays, names: list[str], count: int) -> dict[str, np.ndarray] | None:
    if "statistics.counts" not in arrays:
        return None
    statistics = {name: read_array(arrays, f"statistics.{name}", float, count) for name in names}
    for name, values in statistics.items():
        least = {"lateness": -1, "return_rates": 1 / _HEAVIEST}.get(name, 0)
        require(((least <= values) & (values <= _HEAVIEST)).all(), f"items' {name}")
    return statistics


def unpack(header: dict[str, Any], arrays: Arrays) -> EventModel:
    """Undo :func:`pack`, also for format 1. Every part is checked against the others."""
    params, fitted = factor_models.unpack(header["estimator"], arrays)
    shape, forms = (len(fitted.users), len(fitted.items)), header.get("forms", {})
    require(fitted.users.shape[1] == fitted.items.shape[1] > 1, "factors")
    user_ids = _read_ids(arrays, "user", shape[0], forms.get("user"))
    item_ids = _read_ids(arrays, "item", shape[1], forms.get("item"))
    columns, trend = Columns(**header["columns"]), None
    require(all(isinstance(name, Hashable) for name in astuple(columns)), "columns")
    if columns.time is not None:
        half_life, strength = header["trend"]["half_life"], header["trend"]["strength"]
        trend = Trend(
            check("half_life", half_life, POSITIVE), check("strength", strength, NOT_NEGATIVE)
        )
    pairs = _read_pairs(arrays, shape, trend is not None)
    clock = Clock(**header.get("clock", {"kind": "naive" if header.get("is_dated") else "number"}))
    require(clock.kind in KINDS and clock.day_first in (None, True, False), "clock")
    require(header["backend"] in BACKENDS, "kind of table")
    core, terms = holding(ISRank(**params), fitted), None
    if "terms" in header:
        require(trend, "terms")
        terms = _read_terms(header["terms"], arrays, fitted)
    rest = pairs, trend, clock, header["backend"], dict(header.get("template_params", {})), terms
    tables = unpack_tables(header.get("encoders", {}), arrays, fitted)
    model = EventModel(core, columns, user_ids, item_ids, *rest, *tables)
    return replace(model, statistics=_read_statistics(arrays, model.statistic_names, shape[1]))
