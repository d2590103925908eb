"""A model's links and features, as arrays and entries of a header."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from .._model import Features, FeatureWeights, Links
from .._validation.features import as_feature_block
from .._validation.matrices import as_matrix
from .._validation.parameters import COUNT, NOT_NEGATIVE, Range, check
from .archive import Arrays, read_array

_LINK_ARRAYS = ("indptr", "indices", "strengths")
_LINK_NUMBERS = ("n_neighbors", "weight", "staleness")
# A regression of zeros and ones gives strengths of about 1 at most.
_STRONGEST_LINK = 1e6
_FEATURE_ARRAYS = ("groups", "group_weights", "scales", "coefficients", "shares")
_MATRIX_ARRAYS = ("data", "indices", "indptr")
_HEAVIEST = 10**6


def require(condition: object, subject: str) -> None:
    """Refuse a part of a file."""
    if not condition:
        raise ValueError(f"the {subject} cannot be right")


def read_within(arrays: Arrays, name: str, low: float, high: float, *shape: int) -> np.ndarray:
    """Return float32 values that lie between two bounds."""
    values = read_array(arrays, name, np.float32, *shape)
    require(((low <= values) & (values <= high)).all(), name)
    return values


def pack_matrix(matrix: csr_array, prefix: str) -> dict[str, np.ndarray]:
    """Return the arrays of a matrix."""
    return {f"{prefix}.{name}": getattr(matrix, name) for name in _MATRIX_ARRAYS}


def read_matrix(arrays: Arrays, prefix: str, dtype: type, shape: tuple[int, int]) -> csr_array:
    """Undo :func:`pack_matrix`. The structure is left to be checked."""
    data = read_array(arrays, f"{prefix}.data", dtype, -1)
    indices = read_array(arrays, f"{prefix}.indices", np.int32, len(data))
    indptr = read_array(arrays, f"{prefix}.indptr", np.int64, shape[0] + 1)
    require(indptr[-1] == len(data) and (np.diff(indptr) >= 0).all(), prefix)
    return csr_array((data, indices, indptr), shape)


def pack_links(links: Links | None, prefix: str) -> tuple[Any, dict[str, np.ndarray]]:
    """Return the header's entry and the arrays of some links."""
    if links is None:
        return None, {}
    arrays = {f"{prefix}.{name}": getattr(links, name) for name in _LINK_ARRAYS}
    return {name: getattr(links, name) for name in _LINK_NUMBERS}, arrays


def read_links(numbers: Any, arrays: Arrays, prefix: str, n_items: int) -> Links | None:
    """Undo :func:`pack_links`."""
    if numbers is None:
        return None
    strengths = read_array(arrays, f"{prefix}.strengths", np.float32, -1)
    indices = read_array(arrays, f"{prefix}.indices", np.int32, len(strengths))
    indptr = read_array(arrays, f"{prefix}.indptr", np.int64, n_items + 1)
    matrix = as_matrix(csr_array((strengths, indices, indptr), (n_items, n_items)), prefix)
    if matrix.nnz != len(strengths) or strengths.max(initial=0) > _STRONGEST_LINK:
        raise ValueError(f"the {prefix} cannot be right")
    n_neighbors = check("n_neighbors", check("n_neighbors", numbers["n_neighbors"]), COUNT)
    weight = check("weight", check("neighbor_weight", numbers["weight"]), NOT_NEGATIVE)
    staleness = check("staleness", numbers["staleness"], Range(int, 0))
    return replace(Links.of(matrix, n_neighbors, weight), staleness=staleness)


def pack_features(features: Features | None) -> tuple[Any, dict[str, np.ndarray]]:
    """Return the header's entry and the arrays of a model's features."""
    if features is None:
        return None, {}
    numbers, arrays = pack_links(features.look_alikes, "look_alikes")
    arrays |= pack_matrix(features.matrix, "features")
    arrays |= {f"features.{name}": getattr(features, name) for name in _FEATURE_ARRAYS}
    arrays["features.is_launched"] = features.is_launched.astype(np.int8)
    return {"look_alikes": numbers, "weights": features.weights._asdict()}, arrays


def read_features(entry: Any, arrays: Arrays, n_items: int, width: int) -> Features:
    """Undo :func:`pack_features`."""
    groups = read_array(arrays, "features.groups", np.int32, -1)
    group_weights = read_within(arrays, "features.group_weights", 0, 1, -1)
    require(((groups >= 0) & (groups < len(group_weights))).all(), "features' groups")
    scales = read_within(arrays, "features.scales", 0, _HEAVIEST, len(groups))
    shape = 1 + int(np.count_nonzero(scales)), width
    coefficients = read_within(arrays, "features.coefficients", -_HEAVIEST, _HEAVIEST, *shape)
    links = read_links(entry["look_alikes"], arrays, "look_alikes", n_items)
    require(links, "look-alikes")
    assert links is not None
    weights = {
        name: check(
            name, entry["weights"][name], Range(float, -_HEAVIEST * (name == "level"), _HEAVIEST)
        )
        for name in FeatureWeights._fields
    }
    return Features(
        as_feature_block(read_matrix(arrays, "features", np.float32, (n_items, len(groups)))),
        groups,
        group_weights,
        scales,
        coefficients,
        links,
        FeatureWeights(**weights),
        read_array(arrays, "features.is_launched", np.int8, n_items) != 0,
        read_within(arrays, "features.shares", 0, 1, n_items),
    )
