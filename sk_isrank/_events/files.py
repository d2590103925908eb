"""An event model as arrays and a header."""

from collections.abc import Hashable
from dataclasses import asdict, astuple
from typing import Any
from uuid import UUID

import numpy as np
from scipy.sparse import csr_array

from .._base.factors import holding, model_of
from .._files import factor_models
from .._files.archive import Arrays, from_json_array, read_array, to_json_array
from .._isrank import ISRank
from .._model import Model
from .._validation.matrices import as_matrix
from .._validation.parameters import NOT_NEGATIVE, POSITIVE, Range, check
from .columns import BACKENDS, TextForm
from .ids import Vocabulary
from .log import Columns
from .model import EventModel
from .pairs import Pairs
from .rows import ANYTHING, SIGNED, Switches
from .terms import LearnedTerms
from .times import KINDS, Clock
from .trend import Trend

_MATRIX_ARRAYS = ("data", "indices", "indptr")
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
    arrays |= {f"events.{name}": getattr(model.pairs.matrix, name) for name in _MATRIX_ARRAYS}
    if (terms := model.terms) is not None:
        numbers, successors = factor_models.pack_links(terms.successors, "successors")
        header["terms"] = {
            "weights": terms.weights,
            "successors": numbers,
            "horizon": terms.horizon,
        }
        arrays |= successors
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


def _require(condition: object, subject: str) -> None:
    if not condition:
        raise ValueError(f"the {subject} cannot be right")


def _is_texts(values: object) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def _read_ids(arrays: Arrays, role: str, count: int, form: TextForm) -> Vocabulary:
    name = f"{role}_ids"
    if name in arrays:
        ids = read_array(arrays, name, arrays[name].dtype.newbyteorder("="), count)
        _require(ids.dtype.itemsize <= 8 and ids.dtype != np.float16 and not (ids % 1).any(), name)
    else:
        is_text = f"{name}.text" in arrays
        texts = from_json_array(arrays[f"{name}.{'text' if is_text else 'uuid'}"])
        _require(_is_texts(texts), name)
        ids = np.array(texts if is_text else list(map(UUID, texts)), dtype=object)
    _require(len(ids) == len(set(ids.tolist())) == count, name)
    is_enum = _is_texts(form) and len(set(form or ())) == len(form or ())
    _require(is_enum or form in (None, "categorical", "large_string"), name)
    return Vocabulary(role, ids, form)


def _read_pairs(arrays: Arrays, shape: tuple[int, int], has_times: bool) -> Pairs:
    is_single = arrays["events.data"].dtype == np.float32
    data = read_array(arrays, "events.data", np.float32 if is_single else np.float64, -1)
    indices = read_array(arrays, "events.indices", np.int32, len(data))
    indptr = read_array(arrays, "events.indptr", np.int64, shape[0] + 1)
    matrix = as_matrix(csr_array((data, indices, indptr), shape))
    _require(0 < matrix.nnz == len(data), "histories")
    if not has_times:
        return Pairs.from_latest(matrix, None)
    if "events.latest" in arrays:
        return Pairs.from_latest(matrix, read_array(arrays, "events.latest", float, len(data)))
    n_times = read_array(arrays, "events.n_times", np.int32, len(data))
    _require(n_times.min() > 0, "times")
    return Pairs(matrix, read_array(arrays, "events.times", float, n_times.sum()), n_times)


def _read_terms(header: dict[str, Any], arrays: Arrays, fitted: Model) -> LearnedTerms:
    n_items, weights = len(fitted.items), {}
    successors = factor_models.read_links(header["successors"], arrays, "successors", n_items)
    switches = Switches(successors is not None, ANYTHING in header["weights"])
    _require(any(switches), "terms")
    for row, own in switches.typical_weights().items():
        names = ["trend", *["neighbours"] * (fitted.links is not None), *own]
        rules = {name: Range(float, -_HEAVIEST * (name in SIGNED), _HEAVIEST) for name in names}
        weights[row] = {
            name: check(name, header["weights"][row][name], rules[name]) for name in names
        }
    horizon = check("horizon", header["horizon"], Range(float, -np.inf))
    return LearnedTerms(weights, successors, horizon)


def unpack(header: dict[str, Any], arrays: Arrays) -> EventModel:
    """Undo :func:`pack`, also for format 1. Every part is checked against the others."""
    params, fitted = factor_models.unpack(header["estimator"], arrays)
    shape, forms = (len(fitted.users), len(fitted.items)), header.get("forms", {})
    _require(fitted.users.shape[1] == fitted.items.shape[1] > 1, "factors")
    user_ids = _read_ids(arrays, "user", shape[0], forms.get("user"))
    item_ids = _read_ids(arrays, "item", shape[1], forms.get("item"))
    columns, trend = Columns(**header["columns"]), None
    _require(all(isinstance(name, Hashable) for name in astuple(columns)), "columns")
    if columns.time is not None:
        half_life, strength = header["trend"]["half_life"], header["trend"]["strength"]
        trend = Trend(
            check("half_life", half_life, POSITIVE), check("strength", strength, NOT_NEGATIVE)
        )
    pairs = _read_pairs(arrays, shape, trend is not None)
    clock = Clock(**header.get("clock", {"kind": "naive" if header.get("is_dated") else "number"}))
    _require(clock.kind in KINDS and clock.day_first in (None, True, False), "clock")
    _require(header["backend"] in BACKENDS, "kind of table")
    core, terms = holding(ISRank(**params), fitted), None
    if "terms" in header:
        _require(trend, "terms")
        terms = _read_terms(header["terms"], arrays, fitted)
    rest = pairs, trend, clock, header["backend"], dict(header.get("template_params", {})), terms
    return EventModel(core, columns, user_ids, item_ids, *rest)
