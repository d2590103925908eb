"""The scikit-learn estimator."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse
from scipy.sparse import csr_array
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._data import matrices
from .._data.checks import MAX_MAGNITUDE, Seed, check, check_params, warn
from .._data.ids import Ids, as_indices
from .._data.pairs import Pairs
from .._evaluation.measures import evaluate_histories
from .._fitting.fit import fit_model
from .._fitting.update import update_model
from .._kernels.ranking import Ranking, empty_lists
from .._kernels.sparse import largest_entries, overlay
from .._kernels.threads import team
from .._pris.settings import Settings, settings_of
from .._serving.derived import lend
from .._serving.explain import history_shares, pair_chunks
from .._serving.model import Model
from .._serving.predictor import Request
from .._terms.neighbors import Neighbors
from .._terms.term import ONLY_NEW, Inputs
from ..samplers._base import Sampler
from .base import lock_of
from .matrix_model import Callback, check_columns, hardware_of
from .matrix_serving import Recommender


class ISRank(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Recommender):
    """Top-N recommender trained by Personalized Ranking with Importance Sampling (PRIS).

    This is BPR in which each negative sample is weighted by a softmax of its score. The weights
    are estimated by importance sampling, from the proposal that ``sampler`` gives.

    Parameters
    ----------
    factors : int, default=64
        The length of the user and item vectors.
    sampler : str or Sampler, default="cluster_popularity"
        Where negative samples come from: ``"uniform"``, ``"popularity"``, ``"cluster_uniform"``,
        ``"cluster_popularity"``, ``"learned_cluster"``, or a :class:`~sk_isrank.samplers.Sampler`.
    n_negatives : int, default=64
        The number of draws for each group. The earlier epochs of a long fit take fewer.
    group_size : int, default=8
        How many of a user's positives share one set of draws. The paper uses 1.
    temperature : float, default=0.4
        Of the softmax. A lower one puts more weight on the highest-scoring negative samples.
    importance_weighting : bool, default=True
        If False, the draws count equally, which is BPR with the same sampler.
    learning_rate : float, default=0.2
        Adagrad's first rate, which falls linearly over the fit. Past 64 factors, it is
        multiplied by ``sqrt(64 / factors)``.
    regularization : float or "auto", default="auto"
        The L2 penalty, charged per interaction on the vectors it touches. ``"auto"`` follows
        the size and density of the training matrix.
    iterations : int, default=40
        The number of epochs.
    n_neighbors : int, optional
        If positive, each item links to this many others, and a history's links add to its scores.
        With 0, a score is the inner product of the factors. None means 0, except inside an
        ``EventRecommender``, where it means 100 if held-out events gain by them.
    neighbor_weight : float or "auto", default="auto"
        How much the links count. ``"auto"`` chooses it on held-out interactions, in a short extra
        fit.
    n_partitions : int, default=1
        If above 1, ``fit`` trains this many shares of the users on the workers of the active joblib
        backend, such as a Dask cluster. The result depends on this number, and not on the workers.
    use_values : bool, default=False
        If True, a value that is larger than the user's others counts for more, logarithmically.
        Otherwise every positive entry counts once.
    early_stopping : bool, default=False
        If True, hold out interactions, score every epoch on them, and keep the best epoch.
    validation_fraction : float, default=0.1
        The share of each history that early stopping holds out, for at most 5,000 users.
    n_iter_no_change : int, default=10
        Early stopping ends the fit after this many epochs without a better score.
    warm_start : bool, default=False
        If True, ``fit`` continues from the current factors when the shapes agree.
    k : int, default=10
        The cut-off of the NDCG that ``score`` and early stopping use.
    dtype : {numpy.float32, numpy.float64}, default=numpy.float32
        The type of the served factors and scores. Training is always in float32.
    num_threads : int, default=0
        0 or -1 uses the cores that the process, or a partition's worker, owns. It never changes a
        result.
    random_state : int, RandomState, Generator or None, default=None
        An int makes the fit repeatable, bit for bit, on the same kind of device.
    verbose : bool, default=False
        Show the progress of every stage of a fit.
    device : str, default="cpu"
        With ``"cuda"`` or such as ``"cuda:1"``, an NVIDIA GPU trains the factors, and serves large
        batches. It needs the extra ``gpu``. A fitted model also serves where there is no GPU.

    Attributes
    ----------
    user_factors_ : ndarray of shape (n_users, factors + 1)
        Each user's vector, and a 1. ``user_factors`` is the same array.
    item_factors_ : ndarray of shape (n_items, factors + 1)
        Each item's vector, and its bias. ``item_factors`` is the same array.
    sampler_ : Sampler or None
        The fitted sampler, with its last ``proposal_``; None if the factors came from elsewhere.
    regularization_ : float
        The penalty that was used.
    neighbor_weight_ : float
        The links' weight in use; 0 without neighbours.
    history_ : dict of ndarray of shape (n_epochs,)
        Each epoch's ``"loss"``, ``"effective_sample_size"`` and ``"validation_score"``, which is
        NaN without early stopping.
    n_iter_ : int
        The number of epochs of the last ``fit`` or ``partial_fit``.
    n_features_in_ : int
        The number of items.
    feature_names_in_ : ndarray of shape (n_items,)
        The column names, if ``X`` had them.

    References
    ----------
    Lian, Liu and Chen, "Personalized Ranking with Importance Sampling", WWW 2020.

    Examples
    --------
    Even users like even items and odd users odd ones, but nobody has their own number yet:

    >>> import numpy as np
    >>> from sk_isrank import ISRank
    >>> X = np.tile(np.eye(2), (10, 10)) - np.eye(20)
    >>> model = ISRank(factors=8, random_state=0).fit(X)
    >>> model.predict(X[:4]).tolist()
    [0, 1, 2, 3]
    >>> ids, scores = model.recommend(5, X[5], N=1)
    >>> ids.tolist()
    [5]
    """

    _NAME_IN_FILES = "ISRank"
    # With routing on, Pipeline.score passes sample_weight=None, which a last step has to know.
    __metadata_request__score: ClassVar = {"sample_weight": None}

    def __init__(
        self,
        factors: int = 64,
        *,
        sampler: str | Sampler = "cluster_popularity",
        n_negatives: int = 64,
        group_size: int = 8,
        temperature: float = 0.4,
        importance_weighting: bool = True,
        learning_rate: float = 0.2,
        regularization: float | str = "auto",
        iterations: int = 40,
        n_neighbors: int | None = None,
        neighbor_weight: float | str = "auto",
        n_partitions: int = 1,
        use_values: bool = False,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        warm_start: bool = False,
        k: int = 10,
        dtype: DTypeLike = np.float32,
        num_threads: int = 0,
        random_state: Seed = None,
        verbose: bool = False,
        device: str = "cpu",
    ) -> None:
        self.factors = factors
        self.sampler = sampler
        self.n_negatives = n_negatives
        self.group_size = group_size
        self.temperature = temperature
        self.importance_weighting = importance_weighting
        self.learning_rate = learning_rate
        self.regularization = regularization
        self.iterations = iterations
        self.n_neighbors = n_neighbors
        self.neighbor_weight = neighbor_weight
        self.n_partitions = n_partitions
        self.use_values = use_values
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.k = k
        self.dtype = dtype
        self.num_threads = num_threads
        self.random_state = random_state
        self.verbose = verbose
        self.device = device

    @property
    def _device(self) -> str:
        return str(check("device", self.device))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        is_double = np.dtype(np.float64) == self.dtype
        tags.transformer_tags.preserves_dtype = ["float64" if is_double else "float32"]
        return tags

    def fit(
        self,
        X: matrices.MatrixLike,
        y: matrices.MatrixLike = None,
        callback: Callback | None = None,
        *,
        show_progress: bool | None = None,
        item_features: matrices.MatrixLike = None,
    ) -> Self:
        """Train on a matrix of interactions. If it fails or is stopped, the old model stays.

        Parameters
        ----------
        X : sparse matrix or array-like of shape (n_users, n_items)
            A positive entry is an interaction.
        y : None
            Ignored.
        callback : callable, optional
            Called after each epoch as ``callback(epoch, elapsed, correct, skipped)``, while the
            model serves that epoch's factors.
        show_progress : bool, optional
            Overrides ``verbose``.
        item_features : sparse matrix or array-like of shape (n_items, n_features), optional
            With these, an item without interactions can be recommended. Whole numbers are counts,
            of which rare ones weigh more, and any others are used as they are. In a list of such
            matrices, each is weighted by what it tells. A search splits a matrix that has as many
            rows as ``X``, so there pass it in a list.
        """
        if show_progress is None and isinstance(y, bool):
            show_progress = y  # The wrappers in implicit.ann pass it, and callback, by position.
        settings, params = settings_for(self, show_progress)
        matrix = matrices.as_training_matrix(X, settings.factors)
        features = matrices.as_features(item_features, matrix.shape[1])
        inputs = Inputs(Pairs(matrix), settings, params, features)
        observer = None if callback is None else self._observer(callback)
        with lock_of(self), team(settings.num_threads):
            previous = self._model
            start = self._start_for(matrix.shape, settings.factors) if self.warm_start else None
            try:
                model = fit_model(inputs, start, observer)
            except BaseException:
                self._model = previous
                raise
            self._model = _with_matrix(model, inputs, matrices.column_labels(X))
            self._owner = None
        return self

    def partial_fit(
        self,
        X: matrices.MatrixLike,
        y: matrices.MatrixLike = None,
        *,
        changed_users: Ids | None = None,
        item_features: matrices.MatrixLike = None,
    ) -> Self:
        """Update the model with some users' histories, in a sixth of ``iterations``.

        Parameters
        ----------
        X : sparse matrix or array-like of shape (n_users, n_items)
            Row ``u`` is the whole history of user ``u``, or empty to leave that user's vector as
            it is. New users and items go after the known ones: ``X`` may grow, but not narrow.
        y : None
            Ignored.
        changed_users : collection of int, optional
            Says that ``X`` holds every user's history, and that these rows are new or have
            changed. It costs more, and stays close to a refit over many updates. A model with
            neighbours or features does so anyway, since it keeps the histories.
        item_features : sparse matrix or array-like of shape (n_items, n_features), optional
            Every item's features, if some are new or have changed. New features go last.
        """
        settings, params = settings_for(self)
        with lock_of(self), team(settings.num_threads):
            if not self.__sklearn_is_fitted__():
                return self.fit(X, item_features=item_features)
            matrix, names = self._read_update(X, settings.factors)
            features = matrices.as_features(item_features, matrix.shape[1])
            model = self._model
            changed = np.flatnonzero(np.diff(matrix.indptr))
            previous = None if model.histories is None else Pairs(model.histories)
            if changed_users is not None:
                changed, _ = as_indices(changed_users, matrix.shape[0], "user")
            elif previous is not None:
                matrix = overlay(previous.matrix, matrix)
            elif model.find(Neighbors):
                warn(
                    "This model was stored without its histories, so its links stay as they are. "
                    "Pass every user's history once, with changed_users."
                )
            is_partial = changed_users is None and previous is None
            inputs = Inputs(Pairs(matrix), settings, params, features)
            inputs = replace(inputs, is_partial=is_partial, previous=previous)
            self._model = _with_matrix(update_model(model, inputs, changed), inputs, names)
            self._owner = None
        return self

    def _read_update(
        self, X: matrices.MatrixLike, factors: int
    ) -> tuple[csr_array, np.ndarray | None]:
        """Return the matrix and the column labels of an update, which must extend the model."""
        model = self._factors
        matrix = matrices.as_training_matrix(X, factors)
        names = matrices.column_labels(X)
        n_items, known = len(model.items), model.feature_names
        matrices.refuse_reordered(known, X)
        has_names = hasattr(self, "feature_names_in_")
        if matrix.shape[1] <= n_items:
            _check_items(self, X, matrix)
            names = known
        elif has_names and names is not None and (names[:n_items] != known).any():
            raise ValueError("X's columns must start with the known items, in the same order.")
        if matrix.shape[0] < len(model.users):
            raise ValueError(
                f"X has {matrix.shape[0]} rows, but the model has {len(model.users)} users. Row "
                "u is user u, so keep every row, and leave empty those that should not change."
            )
        return matrix, names

    def transform(self, X: matrices.MatrixLike) -> np.ndarray:
        """Return a vector for each row's history, by fold-in. The model does not change.

        Parameters
        ----------
        X : sparse matrix or array-like of shape (n_rows, n_items)
            Histories, of known users or of visitors.

        Returns
        -------
        ndarray of shape (n_rows, factors + 1)
            Laid out as ``user_factors_``, which it equals for the training matrix.
        """
        return self._model.predictor.fold_in(as_histories(self, X), *hardware_of(self))

    def predict(self, X: matrices.MatrixLike, N: int | None = None) -> np.ndarray:
        """Return each row's best unseen item, or its ``N`` best.

        Parameters
        ----------
        X : sparse matrix or array-like of shape (n_rows, n_items)
            Histories, of known users or of visitors.
        N : int, optional
            The length of each list.

        Returns
        -------
        ndarray of int32, of shape (n_rows,), or (n_rows, N) when ``N`` is given
            -1 where no unseen item is left.
        """
        histories = as_histories(self, X)
        n = 1 if N is None else N
        ids, _ = self.recommend(np.arange(histories.shape[0]), histories, n, recalculate_user=True)
        return ids[:, 0] if N is None else ids

    def score(self, X: matrices.MatrixLike, y: matrices.MatrixLike = None) -> float:
        """Return NDCG@k, with each row of ``X`` served by fold-in.

        Parameters
        ----------
        X : sparse matrix or array-like of shape (n_rows, n_items)
            Histories. Without ``y``, a fixed 20% of each row is hidden and looked for.
        y : sparse matrix of shape (n_rows, n_items), optional
            The items to find. Labels, one for each row, are ignored.
        """
        return measure_histories(self, X, y, min(check("k", self.k), self.n_features_in_))["ndcg"]

    def explain(
        self,
        userid: ArrayLike,
        user_items: matrices.MatrixLike,
        itemid: ArrayLike,
        N: int = 3,
        *,
        recalculate_user: bool = False,
    ) -> Ranking:
        """Return the items of a user's history that add most to an item's score.

        The whole history's contributions, and the item's bias, add up to the score. Popular items
        that are served to a user without a vector have no such reason.

        Parameters
        ----------
        userid : int or array-like of shape (n,)
            Rows of the training matrix.
        user_items : CSR matrix of shape (n, n_items)
            Those users' histories, ``X[userid]``.
        itemid : int or array-like of shape (n,)
            The item to explain for each user. A single id is paired with each of the others.
        N : int, default=3
            The number of history items to name.
        recalculate_user : bool, default=False
            Explain the score that ``user_items`` gets by fold-in. The model need not know the ids.

        Returns
        -------
        ids : ndarray of int32, of shape (N,) or (n, N)
            History items, the largest contribution first. If the history is shorter, so is a single
            list, and a batch is padded with -1.
        contributions : ndarray of the same shape
            Through the factors and the links together. Padding has 0.
        """
        predictor = self._model.predictor
        model = predictor.factors
        n = check("N", N)
        n_users, n_items = None if recalculate_user else len(model.users), len(model.items)
        users, owners, items = self._pairs(userid, itemid, n_users)
        histories = self._histories(user_items, "user_items", len(users), n_items)
        is_single = np.ndim(userid) == np.ndim(itemid) == 0
        width = min(n, n_items) if is_single else n
        ids, amounts = empty_lists(len(items), width, model.items.dtype)
        amounts[:] = 0
        for chunk in pair_chunks(np.diff(histories.indptr)[owners]):
            rows, places = np.unique(owners[chunk], return_inverse=True)
            known = None if recalculate_user else users[rows]
            request = Request(known, Pairs(histories[rows]), num_threads=self.num_threads)
            totals = history_shares(predictor, request, places, items[chunk])
            entries, pairs, ranks = largest_entries(totals, n)
            ids[chunk][pairs, ranks] = totals.indices[entries]
            amounts[chunk][pairs, ranks] = totals.data[entries]
        return (ids[ids >= 0], amounts[ids >= 0]) if is_single else (ids, amounts)

    @staticmethod
    def _from_implicit(params: dict[str, Any]) -> dict[str, Any]:
        shared = {name: params[name] for name in ("factors", "dtype", "random_state")}
        return shared | {"importance_weighting": False}

    # The class's docstring describes these. In the manual, their own would replace that.

    @property
    def user_factors_(self) -> np.ndarray:
        return lend(self._factors.users)

    @user_factors_.setter
    def user_factors_(self, values: ArrayLike) -> None:
        self.user_factors = values

    @property
    def item_factors_(self) -> np.ndarray:
        return lend(self._factors.items)

    @item_factors_.setter
    def item_factors_(self, values: ArrayLike) -> None:
        self.item_factors = values

    @property
    def sampler_(self) -> Sampler | None:
        return self._fitted.sampler

    @property
    def regularization_(self) -> float:
        return self._fitted.loss.regularization

    @property
    def neighbor_weight_(self) -> float:
        check_is_fitted(self)
        return self._model.weights[ONLY_NEW].get("neighbours", 0.0)

    @property
    def history_(self) -> dict[str, np.ndarray]:
        return {name: values.copy() for name, values in self._fitted.history.items()}

    @property
    def n_iter_(self) -> int:
        return len(self._fitted.history.get("loss", ()))

    @property
    def n_features_in_(self) -> int:
        return len(self._factors.items)

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = self._factors.feature_names
        if names is None or not isinstance(names[0], str):
            raise AttributeError("The model was not fitted on a table with named columns.")
        return names.copy()

    @property
    def _n_features_out(self) -> int:
        return int(self._factors.items.shape[1])


def settings_for(
    estimator: ISRank, show_progress: bool | None = None
) -> tuple[Settings, dict[str, Any]]:
    """Check every parameter, and return them too. An automatic penalty is left at zero."""
    params = check_params(estimator.get_params(deep=False))
    numbers = params | {"regularization": 0.0} if params["regularization"] == "auto" else params
    shows_progress = estimator.verbose if show_progress is None else show_progress
    return settings_of(numbers, shows_progress, 64), params


def _with_matrix(model: Model, inputs: Inputs, names: np.ndarray | None) -> Model:
    """Return the model with its columns' labels, and with the histories if its terms need them."""
    model = replace(model, factors=replace(model.factors, feature_names=names))
    if not model.terms or inputs.is_partial:
        return model
    histories = inputs.pairs.matrix.copy()
    values = np.clip(histories.data, np.finfo(np.float32).tiny, MAX_MAGNITUDE)
    histories.data = values.astype(np.float32)
    return replace(model, histories=histories)


def _check_items(estimator: ISRank, X: matrices.MatrixLike, matrix: csr_array) -> None:
    check_columns(estimator, X)
    if matrix.shape[1] != (n_items := estimator.n_features_in_):
        raise ValueError(
            f"X has {matrix.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{n_items} features as input: one column for each item. Perhaps the matrix is "
            "transposed."
        )


def as_histories(estimator: ISRank, X: matrices.MatrixLike) -> csr_array:
    """Return ``X`` as a canonical matrix, which must have the model's columns."""
    check_is_fitted(estimator)
    matrix = matrices.as_matrix(X)
    _check_items(estimator, X, matrix)
    return matrix


def measure_histories(
    model: Recommender, X: matrices.MatrixLike, y: matrices.MatrixLike, k: int
) -> dict[str, float]:
    """Return every metric, as ``score`` measures it."""
    histories = as_histories(model, X) if isinstance(model, ISRank) else matrices.as_matrix(X)
    targets = None
    # Anything but a matrix is labels, which scikit-learn passes to every estimator.
    if sparse.issparse(y) or (shape := np.asarray(y).shape)[1:] > (1,) or shape == histories.shape:
        matrices.refuse_reordered(matrices.column_labels(X), y)
        check_columns(model, y)
        targets = matrices.as_matrix(y, "y")
    return evaluate_histories(model, histories, targets, k)
