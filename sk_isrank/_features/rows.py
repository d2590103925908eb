"""Mix the rows that features predict into a model's item factors, and take them out again."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from .._kernels.layout import bias_of, vectors_of
from .._model import Features, Model
from .._training.state import bury_untrained, longest
from .ridge import fit_ridge
from .scales import unit_rows

# The predicted vector already has some of the popularity, but less of it under a heavy penalty. So
# the bias has this share, times the penalty's cube root.
_BIAS_SHARE = 0.5
# A launched item's few users show that it is new, and not that it is unpopular.
_LAUNCHED_PATIENCE = 6.0


def learn_coefficients(
    rows: csr_array, items: np.ndarray, counts: np.ndarray, penalty: float, num_threads: int
) -> np.ndarray:
    """Return the coefficients of :func:`predicted_rows`, learned from the items with a count."""
    coefficients = fit_ridge(rows, items, counts, penalty, num_threads)
    if len(used := np.flatnonzero(counts)[:100_000]):
        vectors = vectors_of(coefficients[1:])
        vectors *= np.linalg.norm(rows[used] @ vectors, axis=1).mean()
    bias_of(coefficients[1:])[:] *= _BIAS_SHARE * np.cbrt(penalty)
    return coefficients


def predicted_rows(rows: csr_array, coefficients: np.ndarray) -> np.ndarray:
    """Return factors. The root of a vector's length is taken, which ranks better than all of it."""
    factors = rows @ coefficients[1:]
    vectors = vectors_of(factors)
    vectors /= (np.einsum("ij,ij->i", vectors, vectors) ** 0.25 + 1e-12)[:, None]
    factors += coefficients[0]
    return np.asarray(factors)


def shares_of(counts: np.ndarray, patience: float | np.ndarray) -> np.ndarray:
    """Return the features' share in each item, which is 1 without users."""
    return np.asarray(np.where(counts > 0, patience / np.maximum(patience + counts, 1), 1) ** 2)


def _predicted(features: Features) -> np.ndarray:
    rows = unit_rows(features.matrix, features.scales)
    return predicted_rows(rows, features.coefficients)


def with_features(bare: Model, features: Features) -> Model:
    """Return the model that serves both its events and the features, whose shares it sets."""
    assert bare.item_counts is not None
    has_row = np.diff(features.matrix.indptr) > 0
    is_launched = features.is_launched | (has_row & (bare.item_counts == 0))
    patience = np.maximum(features.weights.patience, _LAUNCHED_PATIENCE * is_launched)
    shares = (shares_of(bare.item_counts, patience) * has_row).astype(np.float32)
    items = bare.items * (1 - shares[:, None]) + _predicted(features) * shares[:, None]
    features = replace(features, is_launched=is_launched, shares=shares)
    return replace(bare, item_factors=items, features=features)


def without_features(model: Model) -> Model:
    """Return the model with the item factors that its events alone gave."""
    if (features := model.features) is None or model.item_counts is None:
        return model
    shares = features.shares[:, None]
    items = (model.items - _predicted(features) * shares) / np.where(shares < 1, 1 - shares, 1)
    bury_untrained(items, longest(vectors_of(model.users)), model.item_counts)
    return replace(model, item_factors=items)
