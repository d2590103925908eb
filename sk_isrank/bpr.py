"""A replacement for ``implicit.bpr``: change the import, and keep the program."""

from __future__ import annotations

import copy
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from numbers import Integral
from typing import Self

import implicit.gpu
import numpy as np
from implicit.cpu import bpr as implicit_bpr
from implicit.recommender_base import RecommenderBase
from implicit.utils import ParameterWarning
from numpy.typing import DTypeLike
from scipy import sparse
from scipy.sparse import csr_array

from ._data.checks import NOT_NEGATIVE, Range, Seed, check_params, make_rng, warn
from ._data.ids import Ids
from ._data.matrices import MatrixLike, as_magnitudes, as_matrix, as_training_matrix, to_csr
from ._estimators.matrix_model import Callback
from ._estimators.matrix_serving import Recommender
from ._io.archive import File
from ._kernels.devices import has_gpu, require_gpu
from ._kernels.sparse import resize
from ._pris.factors import FactorModel
from ._pris.fit import fit_factors
from ._pris.settings import TrainingData, auto_regularization, settings_of
from ._serving.model import Model
from .samplers import Sampler

__all__ = ["BayesianPersonalizedRanking"]

# Fewer draws for each positive than ISRank takes, and fewer passes than the program asks
# for: implicit's optimiser needs many, and a fit should take no longer than implicit's.
_MOST_WHOLE_EPOCHS = 10
_FIXED_SETTINGS = {
    "n_negatives": 32,
    "group_size": 16,
    "temperature": 0.4,
    "importance_weighting": True,
    "use_values": False,
}
_IMPLICIT_DEFAULT = 0.01
_IMPLICIT_RULES = {
    "iterations": Range(int, 0),
    "regularization": NOT_NEGATIVE,
    "learning_rate": NOT_NEGATIVE,
}


_HAS_EXTRA = all(find_spec(name) for name in ("torch", "triton"))


def _gpu_or_warn() -> bool:
    try:
        require_gpu("cuda")
    except (ImportError, RuntimeError) as error:
        reason = "sk-isrank's extra [gpu] is not installed"
        reason = reason if isinstance(error, ImportError) else "PyTorch can use no GPU"
        warn(f"The model runs on the CPU, since {reason}.", ParameterWarning)
        return False
    return True


class _GpuFactors(np.ndarray):
    """An array with the method by which programs fetch implicit's factors from a GPU."""

    def to_numpy(self) -> np.ndarray:
        return np.array(self)


class BayesianPersonalizedRanking(Recommender, RecommenderBase):
    """implicit's BPR interface, trained by importance sampling.

    Parameters
    ----------
    factors : int, default=100
        The length of the user and item vectors.
    learning_rate : float, default=0.01
        Adagrad starts at the rate ``0.2 * (learning_rate / 0.01) ** 0.2``, times
        ``sqrt(100 / factors)`` past 100 factors.
    regularization : float, default=0.01
        The penalty is :class:`~sk_isrank.ISRank`'s automatic one, times
        ``(0.5 + 50 * regularization) ** 0.1``. So 0 still leaves 93% of it.
    dtype : {numpy.float32, numpy.float64}, default=numpy.float32
        The type of the factors and scores.
    iterations : int, default=100
        The number of epochs. Past 10, each visits only a random part of the interactions, for
        ``sqrt(10 * iterations)`` passes in all. A very small matrix is always visited whole.
    use_gpu : bool, optional
        Train, and serve large batches, on an NVIDIA GPU. By default it is true where implicit's is
        and the extra ``gpu`` is installed. Without a GPU, true gives a warning and uses the CPU.
    num_threads : int, default=0
        0 or -1 uses the cores that the process owns. It never changes a result.
    verify_negative_samples : bool, default=True
        Has no effect: a user's own items are always rejected as negative samples.
    random_state : int, RandomState, Generator, SeedSequence or None, default=None
        An int makes the fit repeatable, bit for bit.
    sampler : str or Sampler, default="cluster_popularity"
        As in :class:`~sk_isrank.ISRank`.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.sparse import csr_matrix
    >>> from sk_isrank.bpr import BayesianPersonalizedRanking
    >>> user_items = csr_matrix(np.tile(np.eye(2), (10, 10)) - np.eye(20))
    >>> model = BayesianPersonalizedRanking(factors=8, random_state=0)
    >>> model.fit(user_items, show_progress=False)
    >>> ids, scores = model.recommend(5, user_items[5], N=1)
    >>> ids.tolist()
    [5]
    """

    _NAME_IN_FILES = "BayesianPersonalizedRanking"

    def __init__(
        self,
        factors: int = 100,
        learning_rate: float = 0.01,
        regularization: float = 0.01,
        dtype: DTypeLike = np.float32,
        iterations: int = 100,
        use_gpu: bool = implicit.gpu.HAS_CUDA and _HAS_EXTRA,
        num_threads: int = 0,
        verify_negative_samples: bool = True,
        random_state: Seed = None,
        sampler: str | Sampler = "cluster_popularity",
    ) -> None:
        if isinstance(num_threads, bool) or (
            isinstance(use_gpu, Integral) and int(use_gpu) not in (0, 1)
        ):
            raise TypeError(
                f"Got use_gpu={use_gpu!r} and num_threads={num_threads!r}. The sixth argument is "
                "use_gpu, as in implicit.bpr, where implicit.cpu.bpr has num_threads. Pass "
                "num_threads and the arguments after it by name."
            )
        self.factors = factors
        self.learning_rate = learning_rate
        self.regularization = regularization
        self.dtype = np.dtype(dtype)
        self.iterations = iterations
        self.use_gpu = use_gpu
        self.num_threads = num_threads
        self.verify_negative_samples = verify_negative_samples
        self.random_state = random_state
        self.sampler = sampler
        if use_gpu:
            _gpu_or_warn()

    @property
    def _device(self) -> str:
        return "cuda" if self.use_gpu else "cpu"

    def _lend(self, factors: np.ndarray) -> np.ndarray:
        loan = super()._lend(factors)
        return loan.view(_GpuFactors) if self.use_gpu else loan

    def __sklearn_clone__(self) -> Self:
        # As in implicit, the constructor converts dtype, and clone accepts no changed argument.
        twin = copy.copy(self)
        twin.dtype = np.dtype(self.dtype)
        return Recommender.__sklearn_clone__(twin)

    def _read_rows(self, rows: MatrixLike, name: str, width: int) -> csr_array:
        """Also take what implicit does: negative values, and rows built without ``shape=``."""
        rows = as_magnitudes(rows, name)
        if sparse.issparse(rows) and rows.format == "csr" and rows.shape[-1] != width:
            sides = self._factors.user_factors, self._factors.item_factors
            if any(side is not None and len(side) == rows.shape[-1] for side in sides):
                message = f"{name} has {rows.shape[-1]} columns, not {width}. Is it transposed?"
                warn(message, ParameterWarning)
            known = as_matrix(rows, name)[:, :width]
            rows = resize(known, (known.shape[0], width))
        return super()._read_rows(rows, name, width)

    def fit(
        self, user_items: MatrixLike, show_progress: bool = True, callback: Callback | None = None
    ) -> None:
        """Train, continuing from the current factors if their shapes suit the matrix.

        If it is stopped, by Ctrl-C or a callback's exception, the last whole epoch stays.

        Parameters
        ----------
        user_items : CSR matrix of shape (n_users, n_items)
            A non-zero entry is an interaction.
        show_progress : bool, default=True
            Show a progress bar.
        callback : callable, optional
            Called after each epoch as ``callback(epoch, elapsed, correct, skipped)``. ``correct``
            counts the interactions that outranked their negative samples, and ``skipped`` those
            that the epoch did not compare with any.
        """
        params = check_params(self.get_params(deep=False), **_IMPLICIT_RULES) | _FIXED_SETTINGS
        params["learning_rate"] = 0.2 * (params["learning_rate"] / _IMPLICIT_DEFAULT) ** 0.2
        params["device"] = self._device if has_gpu(self._device) else "cpu"
        settings = settings_of(params, show_progress, 100)
        rng = make_rng(self.random_state)
        matrix = as_training_matrix(as_magnitudes(user_items, "user_items"), settings.factors)
        if sparse.issparse(user_items) and user_items.format != "csr":
            message = f"fit expects CSR input, and converted a {type(user_items).__name__}."
            warnings.warn(message, ParameterWarning, stacklevel=2)
        data = TrainingData.of(matrix, use_values=False)
        strength = ((1 + settings.loss.regularization / _IMPLICIT_DEFAULT) / 2) ** 0.1
        settings = settings.with_penalty(strength * auto_regularization(data, settings))
        share = (_MOST_WHOLE_EPOCHS / max(settings.iterations, _MOST_WHOLE_EPOCHS)) ** 0.5
        settings = replace(settings, epoch_share=share)
        start = self._start_for(matrix.shape, settings.factors)
        # Unless a callback may look at it, an epoch's model is made only if the fit stops there.
        latest: deque[Callable[[], FactorModel]] = deque(maxlen=1)

        def keep(model_of_epoch: Callable[[], FactorModel], *_: object) -> None:
            latest.append(model_of_epoch)

        observer = keep if callback is None else self._observer(callback)
        previous = self._model
        try:
            self._model = Model(fit_factors(data, settings, start, rng, None, observer))
        except MemoryError:
            self._model = previous
            raise
        except BaseException:
            if latest:
                self._model = Model(latest[0]())
            raise

    def recommend_all(
        self,
        user_items: MatrixLike,
        N: int = 10,
        recalculate_user: bool = False,
        filter_already_liked_items: bool = True,
        filter_items: Ids | None = None,
        users_items_offset: int = 0,
    ) -> np.ndarray:
        """Return the ids that :meth:`recommend` gives for consecutive users. Deprecated.

        Parameters
        ----------
        user_items : CSR matrix of shape (n, n_items)
            The users' histories.
        N, recalculate_user, filter_already_liked_items, filter_items
            As in :meth:`recommend`.
        users_items_offset : int, default=0
            The user of the first row.

        Returns
        -------
        ndarray of int32, of shape (n, N)
        """
        message = "recommend_all is deprecated. Pass an array of user ids to recommend."
        warnings.warn(message, DeprecationWarning, stacklevel=2)
        liked = self._read_rows(to_csr(user_items), "user_items", len(self._factors.items))
        users = users_items_offset + np.arange(liked.shape[0])
        options = filter_already_liked_items, filter_items, recalculate_user
        return self.recommend(users, liked, N, *options)[0]

    def to_gpu(self) -> Self:
        """Return a copy that uses the GPU. If there is none, warn and return this model."""
        return copy.deepcopy(self).set_params(use_gpu=True) if _gpu_or_warn() else self

    def to_cpu(self) -> Self:
        """Return a copy that uses the CPU."""
        return copy.deepcopy(self).set_params(use_gpu=False)

    def save(self, fileobj_or_path: File) -> None:
        """Write the model to an ``.npz`` file. A failed save leaves an old file whole.

        As in implicit, it loads as a model for the CPU, which :meth:`to_gpu` can move.

        Parameters
        ----------
        fileobj_or_path : str, path or binary file object
            A name without the suffix ``.npz`` is given it.
        """
        Recommender.save(self.to_cpu() if self.use_gpu else self, fileobj_or_path)


# Wrappers such as RecTools' ask whether a model is an instance of implicit's own class.
implicit_bpr.BayesianPersonalizedRanking.register(BayesianPersonalizedRanking)
