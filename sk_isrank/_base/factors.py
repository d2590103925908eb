"""The fitted state that ISRank and BayesianPersonalizedRanking share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._model import Model
from .._training.loop import Observer
from ..samplers._names import make_sampler

UNFITTED = Model()
Callback = Callable[[int, float, int, int], Any]


def checked_factors(values: ArrayLike | None, name: str) -> np.ndarray | None:
    """Return factors in a layout that the kernels accept; the same array if it has one."""
    if values is None:
        return None
    array = np.asarray(values)
    if array.ndim != 2 or 0 in array.shape or array.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must be a non-empty 2-D array of numbers; got shape {array.shape} and dtype "
            f"{array.dtype}."
        )
    if not (np.isfinite(array.min()) and np.isfinite(array.max())):
        raise ValueError(f"{name} must not hold NaN or infinity.")
    return np.ascontiguousarray(array, np.float64 if array.dtype == np.float64 else np.float32)


def _norms(factors: np.ndarray) -> np.ndarray:
    # implicit's programs divide by the norms, and rely on this floor.
    return np.maximum(np.linalg.norm(factors, axis=1), 1e-10)


class FactorModel(BaseEstimator):
    """Holds a model, and gives it the attribute names that implicit uses.

    Nothing derived from the factors is cached, so a change to them takes effect at once.
    """

    _model = UNFITTED
    sampler: Any
    num_threads: int

    def __sklearn_is_fitted__(self) -> bool:
        return self._model.item_factors is not None

    def set_params(self, **params: Any) -> Any:
        """Set parameters. A key such as ``sampler__n_clusters`` also works on a sampler's name.

        Parameters
        ----------
        **params : dict
            The new values.

        Returns
        -------
        self
        """
        sampler = params.get("sampler", self.sampler)
        if isinstance(sampler, str) and any(key.startswith("sampler__") for key in params):
            params["sampler"] = make_sampler(sampler)
        return super().set_params(**params)

    @property
    def user_factors(self) -> np.ndarray | None:
        """Array of shape (n_users, factors + 1), with 1 in the last column; None before a fit."""
        return self._model.user_factors

    @user_factors.setter
    def user_factors(self, values: ArrayLike | None) -> None:
        self._model = replace(self._model, user_factors=checked_factors(values, "user_factors"))

    @property
    def item_factors(self) -> np.ndarray | None:
        """Array of shape (n_items, factors + 1), with the bias last; None before a fit."""
        return self._model.item_factors

    @item_factors.setter
    def item_factors(self, values: ArrayLike | None) -> None:
        factors, model = checked_factors(values, "item_factors"), self._model
        if np.shape(factors) != np.shape(model.item_factors):  # type: ignore[arg-type]
            model = Model(user_factors=model.user_factors, loss=model.loss)
        elif factors is not None and model.item_counts is not None:
            # An item that had no users counts as trained once it is given a vector.
            counts = np.maximum(model.item_counts, factors[:, :-1].any(axis=1))
            model = replace(model, item_counts=counts)
        self._model = replace(model, item_factors=factors)

    @property
    def user_norms(self) -> np.ndarray:
        """Array of shape (n_users,): the length of each row of ``user_factors``."""
        return _norms(self._model.users)

    @property
    def item_norms(self) -> np.ndarray:
        """Array of shape (n_items,): the length of each row of ``item_factors``."""
        return _norms(self._model.items)

    @classmethod
    def _holding(cls, params: dict[str, Any], model: Model) -> Self:
        """Return a new estimator that serves the model."""
        estimator = cls(**params)
        if model.user_factors is not None or model.item_factors is not None:
            estimator._model = model
        return estimator

    def _observer(self, callback: Callback | None) -> Observer:
        """Return an observer that makes the estimator serve each epoch, and then calls back."""
        if not (callback is None or callable(callback)):
            raise ValueError(f"callback must be a function or None; got {callback!r}.")

        def observe(model: Model, epoch: int, elapsed: float, correct: int, skipped: int) -> None:
            self._model = model
            if callback is not None:
                callback(epoch, elapsed, correct, skipped)

        return observe

    def _start_for(self, shape: tuple[int, int], factors: int) -> Model:
        """Return the model to continue from, which is empty unless its shapes agree."""
        model = self._model
        for array, length in zip((model.user_factors, model.item_factors), shape, strict=True):
            if array is not None and array.shape != (length, factors + 1):
                return UNFITTED
        return model
