"""An event model as arrays and a header."""

from dataclasses import asdict
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from .._base.factors import holding, model_of
from .._files import factor_models
from .._files.archive import Arrays, from_json_array, to_json_array
from .._isrank import ISRank
from .._validation.matrices import as_matrix
from .._validation.parameters import NOT_NEGATIVE, check
from .columns import BACKENDS
from .ids import Vocabulary
from .log import Columns, Pairs
from .model import EventModel
from .trend import Trend

_MATRIX_ARRAYS = ("data", "indices", "indptr")


def pack(model: EventModel) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and the arrays of a model whose estimator is a bare ``ISRank``."""
    estimator, arrays = factor_models.pack(model.core, model_of(model.core))
    header = {
        "estimator": estimator,
        "columns": asdict(model.columns),
        "trend": model.trend and asdict(model.trend),
        "is_dated": model.is_dated,
        "backend": model.backend,
    }
    arrays |= {f"events.{name}": getattr(model.pairs.matrix, name) for name in _MATRIX_ARRAYS}
    if model.pairs.latest is not None:
        arrays["events.latest"] = model.pairs.latest
    for vocabulary in (model.user_ids, model.item_ids):
        # NumPy's own text arrays pad every id to the longest, and drop trailing NUL characters.
        if vocabulary.ids.dtype == object:
            arrays[f"{vocabulary.role}_ids.text"] = to_json_array(vocabulary.ids)
        else:
            arrays[f"{vocabulary.role}_ids"] = vocabulary.ids
    return header, arrays


def _read_ids(arrays: Arrays, role: str) -> Vocabulary:
    if f"{role}_ids" in arrays:
        return Vocabulary(role, arrays[f"{role}_ids"])
    return Vocabulary(role, np.array(from_json_array(arrays[f"{role}_ids.text"]), dtype=object))


def unpack(header: dict[str, Any], arrays: Arrays) -> EventModel:
    """Undo :func:`pack`."""
    params, fitted = factor_models.unpack(header["estimator"], arrays)
    core = holding(ISRank(**params), fitted)
    user_ids, item_ids = _read_ids(arrays, "user"), _read_ids(arrays, "item")
    shape, trend = (len(user_ids), len(item_ids)), None
    matrix = as_matrix(csr_array(tuple(arrays[f"events.{n}"] for n in _MATRIX_ARRAYS), shape))
    latest = arrays.get("events.latest")
    if header["trend"] is not None:
        trend = Trend(**{n: check(n, v, NOT_NEGATIVE) for n, v in header["trend"].items()})
    if (
        shape != (len(core.user_factors_), len(core.item_factors_))
        or (trend is not None and np.shape(latest) != (matrix.nnz,))  # type: ignore[arg-type]
        or header["backend"] not in BACKENDS
    ):
        raise ValueError("the ids, histories and factors do not agree")
    columns, pairs = Columns(**header["columns"]), Pairs(matrix, latest)
    return EventModel(
        core, columns, user_ids, item_ids, pairs, trend, header["is_dated"], header["backend"]
    )
