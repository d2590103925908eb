"""The fitted state that ISRank and BayesianPersonalizedRanking share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from .._files import factor_models
from .._files.archive import File, open_archive, read_header, write_archive
from .._model import Model
from .._training.fit import Observer
from .._validation.labels import refuse_reordered
from .._validation.matrices import MatrixLike, as_factors
from ..samplers import Sampler
from ..samplers._names import make_sampler

UNFITTED = Model()
Callback = Callable[[int, float, int, int], object]


def _norms(factors: np.ndarray) -> np.ndarray:
    # implicit's programs divide by the norms, and rely on this floor.
    return np.maximum(np.linalg.norm(factors, axis=1), 1e-10)


class FactorModel(BaseEstimator):
    """Holds a model, and gives it the attribute names that implicit uses.

    Nothing derived from the factors is cached, so a change to them takes effect at once.
    """

    _NAME_IN_FILES: str
    _model = UNFITTED
    sampler: str | Sampler
    num_threads: int

    def __sklearn_is_fitted__(self) -> bool:
        return self._model.item_factors is not None

    @property
    def _fitted(self) -> Model:
        _ = self._model.items
        return self._model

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
        return self._model.user_factors

    @user_factors.setter
    def user_factors(self, values: ArrayLike | None) -> None:
        self._model = replace(self._model, user_factors=as_factors(values, "user_factors"))

    @property
    def item_factors(self) -> np.ndarray | None:
        """Array of shape (n_items, factors + 1), with the bias last; None before a fit."""
        return self._model.item_factors

    @item_factors.setter
    def item_factors(self, values: ArrayLike | None) -> None:
        factors, model = as_factors(values, "item_factors"), self._model
        if np.shape(factors) != np.shape(model.item_factors):  # type: ignore[arg-type]
            model = Model(user_factors=model.user_factors, loss=model.loss)
        self._model = replace(model, item_factors=factors)

    @property
    def user_norms(self) -> np.ndarray:
        """Array of shape (n_users,): the length of each row of ``user_factors``."""
        return _norms(self._model.users)

    @property
    def item_norms(self) -> np.ndarray:
        """Array of shape (n_items,): the length of each row of ``item_factors``."""
        return _norms(self._model.items)

    def _save(self, file: File) -> None:
        header, arrays = factor_models.pack(self, self._model)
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
            if factor_models.is_from_implicit(arrays):
                params, model = factor_models.unpack_implicit(arrays)
                return holding(cls(**cls._from_implicit(params)), model)
            params, model = factor_models.unpack(read_header(arrays, cls._NAME_IN_FILES), arrays)
            return holding(cls(**params), model)

    @staticmethod
    def _from_implicit(params: dict[str, Any]) -> dict[str, Any]:
        """Return this class's parameters for those in a file of implicit's."""
        return params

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


Estimator = TypeVar("Estimator", bound=FactorModel)


def model_of(estimator: FactorModel) -> Model:
    """Return the model that an estimator serves."""
    return estimator._model


def holding(estimator: Estimator, model: Model) -> Estimator:
    """Make an estimator serve a model, and return it."""
    if model.user_factors is not None or model.item_factors is not None:
        estimator._model = model
    return estimator


def check_columns(estimator: object, X: MatrixLike) -> None:
    """Raise an error if a table's columns are not the items that an estimator was fitted on."""
    if isinstance(estimator, FactorModel) and (known := estimator._model.feature_names) is not None:
        refuse_reordered(known, X)
        if hasattr(X, "columns") and hasattr(estimator, "feature_names_in_"):
            validate_data(estimator, X, reset=False, skip_check_array=True)
