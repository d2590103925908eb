"""What all three estimators share: one model, which they save, load and pickle in one way."""

from __future__ import annotations

import os
import threading
from typing import Any, Self
from weakref import WeakKeyDictionary

from sklearn.base import BaseEstimator

from .._data.stored import Arrays
from .._io import models
from .._io.archive import FORMAT_VERSION, File, archive_of, open_archive, read_header, write_archive
from .._io.migrations import upgrade_header, upgrade_model, upgrade_pickle
from .._io.models import Packed
from ..samplers._names import make_sampler

# Kept outside the estimators, which must stay fit to copy and to pickle.
_LOCKS: WeakKeyDictionary[object, threading.RLock] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LOCKS.clear)  # A lock's holder does not survive a fork.


def lock_of(estimator: object) -> threading.RLock:
    """Return the lock to hold while an estimator's next model is made. Serving needs none."""
    return _LOCKS.setdefault(estimator, threading.RLock())


class Estimator(BaseEstimator):
    """An estimator whose fitted state is one object, which a fit or an update replaces."""

    _NAME_IN_FILES: str
    _INNER_CLASS: type | None = None  # Of an estimator among its parameters.

    def _pack(self) -> Packed | None:
        """Return the model as it is stored, if there is one."""
        raise NotImplementedError

    def _unpack(self, packed: Packed) -> None:
        """Check a stored model, and serve it."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        state.pop("_model", None)
        state.pop("_owner", None)
        packed = self._pack()
        return state if packed is None else state | {"_model": (FORMAT_VERSION, *packed)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgrade_pickle(self, state)
        stored = state.pop("_model", None)
        super().__setstate__(state)
        if stored is not None:
            self._unpack(upgrade_model(stored[0], Packed(*stored[1:])))

    def set_params(self, **params: Any) -> Self:
        """Set parameters, also ``sampler__*`` on a sampler's name, and ``estimator__*`` on None."""
        nested = {key.partition("__")[0] for key in params if "__" in key}
        current = self.get_params(deep=False) | params
        if "sampler" in nested and isinstance(current.get("sampler"), str):
            params["sampler"] = make_sampler(current["sampler"])
        if "estimator" in nested and self._INNER_CLASS and current["estimator"] is None:
            params["estimator"] = self._INNER_CLASS()
        super().set_params(**params)
        return self

    def save(self, file: File) -> None:
        """Write the model to an ``.npz`` file. A failed save leaves an old file whole.

        Parameters
        ----------
        file : str, path or binary file object
            A name without the suffix ``.npz`` is given it.
        """
        header, arrays = models.describe_for_file(self.get_params(deep=False), self._pack())
        contents = archive_of({"class": self._NAME_IN_FILES, **header}, arrays)
        try:
            self._from_arrays(contents)
        except ValueError as error:
            raise ValueError(f"Nothing was saved, since it would not load: {error}") from error
        write_archive(file, contents)

    @classmethod
    def load(cls, fileobj_or_path: File) -> Self:
        """Open a file that :meth:`save` wrote, or for a matrix, implicit's BPR. No pickle is run.

        Parameters
        ----------
        fileobj_or_path : str, path or binary file object
            The file.
        """
        with open_archive(fileobj_or_path) as arrays:
            return cls._from_arrays(arrays)

    @classmethod
    def _from_arrays(cls, arrays: Arrays) -> Self:
        version, header = read_header(arrays, cls._NAME_IN_FILES)
        header = upgrade_header(version, header, arrays)
        params, packed = models.restore_from_file(header, arrays, cls._INNER_CLASS)
        estimator = cls(**params)
        if packed is not None:
            estimator._unpack(upgrade_model(version, packed))
        return estimator
