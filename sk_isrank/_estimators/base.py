"""The fitted state that ISRank and BayesianPersonalizedRanking share."""

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from .._data.matrices import MatrixLike, as_factors, refuse_reordered
from .._fitting.fit import trained_factors
from .._io import models
from .._io.archive import FORMAT_VERSION, File, open_archive, read_header, write_archive
from .._io.migrations import upgraded_model, upgraded_state
from .._pris.factors import FactorModel
from .._pris.fit import Observer
from .._serving.model import Model
from ..samplers._base import Sampler
from ..samplers._names import make_sampler

# Kept outside the estimators, which must stay fit to copy and to pickle.
_LOCKS: WeakKeyDictionary[object, threading.RLock] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LOCKS.clear)  # A lock's holder does not survive a fork.


def lock_of(estimator: object) -> threading.RLock:
    """Return the lock to hold while an estimator's next model is made. Serving needs none."""
    return _LOCKS.setdefault(estimator, threading.RLock())


Callback = Callable[[int, float, int, int], object]


def _norms(factors: np.ndarray) -> np.ndarray:
    # implicit's programs divide by the norms, and rely on this floor.
    return np.maximum(np.linalg.norm(factors, axis=1), 1e-10)


class FactorEstimator(BaseEstimator):
    """Holds a model, and gives it the attribute names that implicit uses.

    Nothing derived from the factors is cached, so a change to them takes effect at once.
    """

    _NAME_IN_FILES: str
    _model = Model()
    sampler: str | Sampler
    num_threads: int

    def __sklearn_is_fitted__(self) -> bool:
        return self._factors.item_factors is not None

    @classmethod
    def _of(cls, params: dict[str, Any], model: Model) -> Self:
        """Return a new estimator that serves a model."""
        estimator = cls(**params)
        if model.factors.user_factors is not None or model.factors.item_factors is not None:
            estimator._model = model
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model as the arrays of its file. The sampler may be of the user's class."""
        state = dict(super().__getstate__())
        if (model := state.get("_model")) is not None:
            state["_model"] = FORMAT_VERSION, *models.pack_model(model), model.factors.sampler
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgraded_state(type(self), state)
        if "_model" in state:
            version, header, arrays, sampler = state["_model"]
            state["_model"] = models.unpack_model(*upgraded_model(version, header, arrays), sampler)
        super().__setstate__(state)

    @property
    def _factors(self) -> FactorModel:
        return self._model.factors

    @property
    def _fitted(self) -> FactorModel:
        _ = self._factors.items
        return self._factors

    def set_params(self, **params: Any) -> Self:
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
        super().set_params(**params)
        return self

    @property
    def user_factors(self) -> np.ndarray | None:
        """Array of shape (n_users, factors + 1), with 1 in the last column; None before a fit."""
        return self._factors.user_factors

    @user_factors.setter
    def user_factors(self, values: ArrayLike | None) -> None:
        factors = replace(self._factors, user_factors=as_factors(values, "user_factors"))
        is_same = np.shape(factors.user_factors) == np.shape(self.user_factors)  # type: ignore[arg-type]
        histories = self._model.histories if is_same else None
        self._model = replace(self._model, factors=factors, histories=histories)

    @property
    def item_factors(self) -> np.ndarray | None:
        """Array of shape (n_items, factors + 1), with the bias last; None before a fit."""
        return self._factors.item_factors

    @item_factors.setter
    def item_factors(self, values: ArrayLike | None) -> None:
        items, model, old = as_factors(values, "item_factors"), self._model, self._factors
        if np.shape(items) != np.shape(old.item_factors):  # type: ignore[arg-type]
            model = Model(FactorModel(old.user_factors, loss=old.loss))
        self._model = replace(model, factors=replace(model.factors, item_factors=items))

    @property
    def user_norms(self) -> np.ndarray:
        """Array of shape (n_users,): the length of each row of ``user_factors``."""
        return _norms(self._factors.users)

    @property
    def item_norms(self) -> np.ndarray:
        """Array of shape (n_items,): the length of each row of ``item_factors``."""
        return _norms(self._factors.items)

    def _save(self, file: File) -> None:
        header, arrays = models.pack(self, self._model.for_matrices)
        write_archive(file, {"class": self._NAME_IN_FILES, **header}, arrays)

    @classmethod
    def load(cls, fileobj_or_path: File) -> Self:
        """Open a file that :meth:`save` or implicit's BPR wrote. No pickle is run.

        Parameters
        ----------
        fileobj_or_path : str, path or binary file object
            The file.

        Returns
        -------
        estimator
        """
        with open_archive(fileobj_or_path) as arrays:
            if models.is_from_implicit(arrays):
                params, model = models.unpack_implicit(arrays)
                return cls._of(cls._from_implicit(params), model)
            version, header = read_header(arrays, cls._NAME_IN_FILES)
            return cls._of(*models.unpack(*upgraded_model(version, header, arrays)))

    @staticmethod
    def _from_implicit(params: dict[str, Any]) -> dict[str, Any]:
        """Return this class's parameters for those in a file of implicit's."""
        return params

    def _observer(self, callback: Callback | None) -> Observer:
        """Return an observer that makes the estimator serve each epoch, and then calls back."""
        if not (callback is None or callable(callback)):
            raise ValueError(f"callback must be a function or None; got {callback!r}.")

        def observe(
            factors: FactorModel, epoch: int, elapsed: float, correct: int, skipped: int
        ) -> None:
            self._model = Model(factors)
            if callback is not None:
                callback(epoch, elapsed, correct, skipped)

        return observe

    def _start_for(self, shape: tuple[int, int], factors: int) -> FactorModel:
        """Return the factors to continue from, which are empty unless their shapes agree."""
        for array, length in zip((self.user_factors, self.item_factors), shape, strict=True):
            if array is not None and array.shape != (length, factors + 1):
                return FactorModel()
        return trained_factors(self._model)


def model_of(estimator: FactorEstimator) -> Model:
    """Return an estimator's model, with any terms that only an ``EventRecommender`` serves."""
    return estimator._model


def check_columns(estimator: object, X: MatrixLike) -> None:
    """Raise an error if a table's columns are not the items that an estimator was fitted on."""
    if (
        isinstance(estimator, FactorEstimator)
        and (known := estimator._factors.feature_names) is not None
    ):
        refuse_reordered(known, X)
        if hasattr(X, "columns") and hasattr(estimator, "feature_names_in_"):
            validate_data(estimator, X, reset=False, skip_check_array=True)
