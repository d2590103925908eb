"""The fitted state that ISRank and BayesianPersonalizedRanking share."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import validate_data

from .._data.matrices import MatrixLike, as_factors, refuse_reordered
from .._data.stored import Arrays
from .._fitting.cold_items import trained_factors
from .._io import models
from .._io.models import Packed
from .._pris.factors import FactorModel
from .._pris.fit import Observer
from .._serving.derived import lend
from .._serving.model import Model
from ..samplers._base import Sampler
from .base import Estimator

Callback = Callable[[int, float, int, int], object]


def _norms(factors: np.ndarray) -> np.ndarray:
    # implicit's programs divide by the norms, and rely on this floor.
    return np.maximum(np.linalg.norm(factors, axis=1), 1e-10)


class FactorEstimator(Estimator):
    """Holds a model, and gives it the attribute names that implicit uses."""

    _model = Model()
    # In a view of an event model, a weak reference to the method that takes assigned factors.
    _owner: Callable[[], Callable[[FactorModel], None] | None] | None = None
    sampler: str | Sampler
    num_threads: int

    @property
    def _device(self) -> str:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return self._factors.item_factors is not None

    def _pack(self) -> Packed | None:
        model = self._model
        is_empty = model.factors.user_factors is None and model.factors.item_factors is None
        return None if is_empty else models.pack_model(model)

    def _unpack(self, packed: Packed) -> None:
        self._model = models.unpack_model(packed).for_matrices()

    def _assign(self, model: Model) -> None:
        """Serve a model with assigned factors, and so let any owner."""
        owner = None if self._owner is None else self._owner()
        if owner is None:
            self._model = model
        else:
            owner(model.factors)

    @property
    def _factors(self) -> FactorModel:
        return self._model.factors

    @property
    def _fitted(self) -> FactorModel:
        _ = self._factors.items
        return self._factors

    def _lend(self, factors: np.ndarray) -> np.ndarray:
        return lend(factors)

    @property
    def user_factors(self) -> np.ndarray | None:
        """Array of shape (n_users, factors + 1), with 1 in the last column; None before a fit."""
        factors = self._factors.user_factors
        return None if factors is None else self._lend(factors)

    @user_factors.setter
    def user_factors(self, values: ArrayLike | None) -> None:
        model = self._model
        users = _as_own_factors(values, "user_factors")
        if np.shape(users) != np.shape(model.factors.user_factors):  # type: ignore[arg-type]
            model = replace(model, histories=None)
        self._assign(replace(model, factors=replace(model.factors, user_factors=users)))

    @property
    def item_factors(self) -> np.ndarray | None:
        """Array of shape (n_items, factors + 1), with the bias last; None before a fit."""
        factors = self._factors.item_factors
        return None if factors is None else self._lend(factors)

    @item_factors.setter
    def item_factors(self, values: ArrayLike | None) -> None:
        model = self._model
        items = _as_own_factors(values, "item_factors")
        if np.shape(items) != np.shape(model.factors.item_factors):  # type: ignore[arg-type]
            model = Model(FactorModel(model.factors.user_factors, loss=model.factors.loss))
        self._assign(replace(model, factors=replace(model.factors, item_factors=items)))

    @property
    def user_norms(self) -> np.ndarray:
        """Array of shape (n_users,): the length of each row of ``user_factors``."""
        return _norms(self._factors.users)

    @property
    def item_norms(self) -> np.ndarray:
        """Array of shape (n_items,): the length of each row of ``item_factors``."""
        return _norms(self._factors.items)

    @classmethod
    def _from_arrays(cls, arrays: Arrays) -> Self:
        if not models.is_from_implicit(arrays):
            return super()._from_arrays(arrays)
        params, model = models.unpack_implicit(arrays)
        estimator = cls(**cls._from_implicit(params))
        estimator._model = model
        return estimator

    @staticmethod
    def _from_implicit(params: dict[str, Any]) -> dict[str, Any]:
        return params

    def _observer(self, callback: Callback) -> Observer:
        """Return an observer that makes the estimator serve each epoch, and then calls back."""
        if not callable(callback):
            raise ValueError(f"callback must be a function or None; got {callback!r}.")

        def observe(model_of_epoch: Callable[[], FactorModel], *arguments: Any) -> None:
            self._model = Model(model_of_epoch())
            callback(*arguments)

        return observe

    def _start_for(self, shape: tuple[int, int], factors: int) -> FactorModel:
        """Return the factors to continue from, which are empty unless their shapes agree."""
        sides = (self._factors.user_factors, self._factors.item_factors)
        for array, length in zip(sides, shape, strict=True):
            if array is not None and array.shape != (length, factors + 1):
                return FactorModel()
        return trained_factors(self._model)


def _as_own_factors(values: ArrayLike | None, name: str) -> np.ndarray | None:
    """Return assigned factors. The caller may still hold them, and may edit them later."""
    factors = as_factors(values, name)
    return None if factors is None else lend(factors, for_good=True)


def model_of(estimator: FactorEstimator) -> Model:
    return estimator._model


def hardware_of(estimator: FactorEstimator) -> tuple[int, str]:
    return estimator.num_threads, estimator._device


def make_view(
    estimator: FactorEstimator, model: Model, owner: Callable[[FactorModel], None]
) -> None:
    """Let an estimator serve a part of a model, and hand any assigned factors to the owner."""
    estimator._model = model.for_matrices()
    estimator._owner = weakref.WeakMethod(owner)  # A cycle would keep replaced models in memory.


def check_columns(estimator: object, X: MatrixLike) -> None:
    """Raise an error if a table's columns are not the items that an estimator was fitted on."""
    known = estimator._factors.feature_names if isinstance(estimator, FactorEstimator) else None
    if known is not None:
        refuse_reordered(known, X)
        if hasattr(X, "columns") and hasattr(estimator, "feature_names_in_"):
            validate_data(estimator, X, reset=False, skip_check_array=True)
