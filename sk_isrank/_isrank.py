"""The scikit-learn estimator."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse
from scipy.sparse import csr_array
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ._base.factors import UNFITTED, Callback, check_columns
from ._base.locks import lock_of
from ._base.serving import Recommender
from ._evaluation.protocols import evaluate_histories
from ._features.fitting import check_update, fit_features, update_features
from ._features.rows import without_features
from ._files.archive import File
from ._links.fitting import fit_links, links_from_all, links_from_some
from ._model import Model
from ._ranking.explain import largest_entries, pair_chunks, total_of
from ._ranking.top_n import Ranking, empty_lists
from ._training.data import TrainingData
from ._training.fit import fit_model
from ._training.health import warn_if_poor
from ._training.settings import Settings, auto_regularization, settings_of
from ._training.stopping import EarlyStopping
from ._training.update import update_from_all, update_from_some
from ._validation.features import FeatureMatrix, as_features
from ._validation.indices import Ids, as_indices
from ._validation.labels import column_labels, refuse_reordered
from ._validation.limits import check_links
from ._validation.matrices import MatrixLike, as_matrix, as_training_matrix
from ._validation.parameters import Seed, check, check_params, make_rng
from .samplers import Sampler


class ISRank(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Recommender):
    """Top-N recommender trained by Personalized Ranking with Importance Sampling (PRIS).

    This is BPR in which each negative item is weighted by a softmax of its score. The weights
    are estimated by importance sampling, from the proposal that ``sampler`` gives.

    Parameters
    ----------
    factors : int, default=64
        The length of the user and item vectors.
    sampler : str or Sampler, default="cluster_popularity"
        Where negatives are drawn from: ``"uniform"``, ``"popularity"``, ``"cluster_uniform"``,
        ``"cluster_popularity"``, ``"learned_cluster"``, or a :class:`~sk_isrank.samplers.Sampler`.
    n_negatives : int, default=64
        The number of draws for each group. The earlier epochs of a long fit take fewer.
    group_size : int, default=8
        How many of a user's positives share one set of draws. The paper uses 1.
    temperature : float, default=0.4
        Of the softmax. A lower one puts more weight on the highest-scoring negatives.
    importance_weighting : bool, default=True
        If False, the draws count equally, which is BPR with the same sampler.
    learning_rate : float, default=0.2
        Adagrad's first rate, which falls linearly over the fit. Past 64 factors, it is
        multiplied by ``sqrt(64 / factors)``.
    regularization : float or "auto", default="auto"
        The L2 penalty, charged per interaction on the rows that it touches. ``"auto"`` follows
        the size and density of the training matrix.
    iterations : int, default=40
        The number of epochs.
    n_neighbors : int, default=0
        If positive, each item links to this many others, and a history's links add to its scores.
        100 suits most data. With 0, a score is the inner product of two rows of factors.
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
        An int makes the fit repeatable, bit for bit.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    user_factors_ : ndarray of shape (n_users, factors + 1)
        Each user's vector, and a 1. ``user_factors`` is the same array.
    item_factors_ : ndarray of shape (n_items, factors + 1)
        Each item's vector, and its bias. ``item_factors`` is the same array.
    sampler_ : Sampler
        The fitted sampler, with its last ``proposal_``.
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
    # For pickles of format 1, which lack these.
    n_neighbors: int = 0
    neighbor_weight: float | str = "auto"
    n_partitions: int = 1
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
        n_neighbors: int = 0,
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = [
            "float64" if np.dtype(np.float64) == self.dtype else "float32"
        ]
        return tags

    def _settings(self, show_progress: bool | None = None) -> Settings:
        """Check every parameter. An automatic penalty is left at zero."""
        params = check_params(self.get_params(deep=False))
        if self.regularization == "auto":
            params["regularization"] = 0.0
        return settings_of(params, self.verbose if show_progress is None else show_progress, 64)

    def fit(
        self,
        X: MatrixLike,
        y: MatrixLike = None,
        callback: Callback | None = None,
        *,
        show_progress: bool | None = None,
        item_features: MatrixLike = None,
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
            matrices, each is weighted by what it tells.

        Returns
        -------
        self
        """
        if show_progress is None and isinstance(y, bool):
            show_progress = y  # The wrappers in implicit.ann pass it, and callback, by position.
        settings, rng = self._settings(show_progress), make_rng(self.random_state)
        matrix, names = as_training_matrix(X, settings.factors), column_labels(X)
        check_links(matrix.shape[1], settings.n_neighbors)
        features = as_features(item_features, matrix.shape)
        data = TrainingData.of(matrix, settings.loss.use_values)
        automatic_penalty = auto_regularization(data, settings)
        if self.regularization == "auto":
            settings = settings.with_penalty(automatic_penalty)
        stopping = None
        if self.early_stopping:
            share, patience = self.validation_fraction, self.n_iter_no_change
            stopping = EarlyStopping(matrix, share, patience, self.k, rng)
        with lock_of(self):
            start = self._start_for(matrix.shape, settings.factors) if self.warm_start else UNFITTED
            previous = self._model
            try:
                observer = self._observer(callback) if callback is not None else None
                model = fit_model(data, settings, without_features(start), rng, stopping, observer)
                warn_if_poor(model, data, automatic_penalty)
                model = replace(model, feature_names=names, links=fit_links(data, settings, rng))
                if features is not None:
                    model = fit_features(model, features, matrix, settings, rng)
            except BaseException:
                self._model = previous
                raise
            self._model = model
        return self

    def partial_fit(
        self,
        X: MatrixLike,
        y: MatrixLike = None,
        *,
        changed_users: Ids | None = None,
        item_features: MatrixLike = None,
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
            changed. It costs more, and stays close to a refit over many updates.
        item_features : sparse matrix or array-like of shape (n_items, n_features), optional
            Every item's features, if some are new or have changed. New features go last.

        Returns
        -------
        self
        """
        with lock_of(self):
            if not self.__sklearn_is_fitted__():
                return self.fit(X, item_features=item_features)
            settings = self._settings()
            matrix, names = self._read_update(X, settings)
            features, changed = as_features(item_features, matrix.shape), None
            if changed_users is not None:
                changed, _ = as_indices(changed_users, matrix.shape[0], "user")
            model = self._updated(matrix, changed, features, settings)
            self._model = replace(model, feature_names=names)
        return self

    def _updated(
        self,
        matrix: csr_array,
        changed: np.ndarray | None,
        features: FeatureMatrix | None,
        settings: Settings,
    ) -> Model:
        check_update(self._model.features, features)
        rng, previous = make_rng(self.random_state), without_features(self._model)
        links, threads = previous.links, settings.num_threads
        if self.regularization == "auto":
            penalty = previous.loss.regularization
            if changed is not None:
                penalty = auto_regularization(TrainingData.of(matrix, False), settings)
            settings = settings.with_penalty(penalty)
        if changed is None:
            changed = np.flatnonzero(np.diff(matrix.indptr))
            model = update_from_some(matrix, settings, previous, rng)
            if links is not None and model.item_counts is not None:
                links = links_from_some(links, matrix, model.item_counts, settings)
        else:
            changed = np.union1d(changed, np.arange(len(previous.users), matrix.shape[0]))
            model = update_from_all(matrix, changed, settings, previous, rng)
            if links is not None:
                links = links_from_all(links, matrix, changed, settings)
        model = replace(model, links=links, features=previous.features)
        if model.features is None:
            return model
        return update_features(model, features, matrix, changed, threads)

    def _read_update(
        self, X: MatrixLike, settings: Settings
    ) -> tuple[csr_array, np.ndarray | None]:
        """Return the matrix and the column labels of an update, which must extend the model."""
        model, factors = self._model, settings.factors
        matrix, names = as_training_matrix(X, factors), column_labels(X)
        (n_items, width), known = model.items.shape, model.feature_names
        refuse_reordered(known, X)
        if matrix.shape[1] <= n_items:
            _check_items(self, X, matrix)
            names = known
        elif (
            hasattr(self, "feature_names_in_")
            and names is not None
            and (names[:n_items] != known).any()
        ):
            raise ValueError("X's columns must start with the known items, in the same order.")
        if matrix.shape[0] < len(model.users):
            raise ValueError(
                f"X has {matrix.shape[0]} rows, but the model has {len(model.users)} users. Row "
                "u is user u, so keep every row, and leave empty those that should not change."
            )
        if {width, model.users.shape[1]} != {factors + 1}:
            raise ValueError(
                f"The model was fitted with factors={width - 1}. Call fit to change it."
            )
        if settings.n_neighbors != (fitted := model.links.n_neighbors if model.links else 0):
            raise ValueError(
                f"The model was fitted with n_neighbors={fitted}. Call fit to change it."
            )
        check_links(matrix.shape[1], fitted)
        return matrix, names

    def transform(self, X: MatrixLike) -> np.ndarray:
        """Return a vector for each row's history, by fold-in. The model does not change.

        Parameters
        ----------
        X : sparse matrix or array-like of shape (n_rows, n_items)
            Histories, of known users or of new ones.

        Returns
        -------
        ndarray of shape (n_rows, factors + 1)
            Laid out as ``user_factors_``, which it equals for the training matrix.
        """
        return self._predictor().fold_in(as_histories(self, X))

    def predict(self, X: MatrixLike, N: int | None = None) -> np.ndarray:
        """Return each row's best unseen item, or its ``N`` best.

        Parameters
        ----------
        X : sparse matrix or array-like of shape (n_rows, n_items)
            Histories, of known users or of new ones.
        N : int, optional
            The length of each list.

        Returns
        -------
        ndarray of int32, of shape (n_rows,), or (n_rows, N) when ``N`` is given
            -1 where no unseen item is left.
        """
        histories, n = as_histories(self, X), 1 if N is None else N
        ids, _ = self.recommend(np.arange(histories.shape[0]), histories, n, recalculate_user=True)
        return ids[:, 0] if N is None else ids

    def score(self, X: MatrixLike, y: MatrixLike = None) -> float:
        """Return NDCG@k, with each row of ``X`` served by fold-in.

        Parameters
        ----------
        X : sparse matrix or array-like of shape (n_rows, n_items)
            Histories. Without ``y``, a fixed 20% of each row is hidden and is the target.
        y : sparse matrix of shape (n_rows, n_items), optional
            The items to find. Labels, one for each row, are ignored.

        Returns
        -------
        float
        """
        return measure_histories(self, X, y, min(check("k", self.k), self.n_features_in_))["ndcg"]

    def explain(
        self,
        userid: ArrayLike,
        user_items: MatrixLike,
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
        model, predictor, n = self._model, self._predictor(), check("N", N)
        n_users, n_items = None if recalculate_user else len(model.users), len(model.items)
        users, owners, items = self._pairs(userid, itemid, n_users)
        histories = self._histories(user_items, "user_items", len(users), n_items)
        is_single = np.ndim(userid) == np.ndim(itemid) == 0
        ids, amounts = empty_lists(
            len(items), min(n, n_items) if is_single else n, model.items.dtype
        )
        amounts[:] = 0
        for chunk in pair_chunks(np.diff(histories.indptr)[owners]):
            rows, places = np.unique(owners[chunk], return_inverse=True)
            known = None if recalculate_user else users[rows]
            shares, _, _ = predictor.explain(known, histories[rows], places, items[chunk])
            totals = total_of(shares)
            entries, pairs, ranks = largest_entries(totals, n)
            ids[chunk][pairs, ranks] = totals.indices[entries]
            amounts[chunk][pairs, ranks] = totals.data[entries]
        return (ids[ids >= 0], amounts[ids >= 0]) if is_single else (ids, amounts)

    def save(self, file: File) -> None:
        """Write the model to an ``.npz`` file. A failed save leaves an old file whole.

        Parameters
        ----------
        file : str, path or binary file object
            A name without the suffix ``.npz`` is given it.
        """
        self._save(file)

    @staticmethod
    def _from_implicit(params: dict[str, Any]) -> dict[str, Any]:
        shared = {name: params[name] for name in ("factors", "dtype", "random_state")}
        return shared | {"importance_weighting": False}

    @property
    def user_factors_(self) -> np.ndarray:
        """Array of shape (n_users, factors + 1)."""
        return self._model.users

    @user_factors_.setter
    def user_factors_(self, values: ArrayLike) -> None:
        self.user_factors = values

    @property
    def item_factors_(self) -> np.ndarray:
        """Array of shape (n_items, factors + 1)."""
        return self._model.items

    @item_factors_.setter
    def item_factors_(self, values: ArrayLike) -> None:
        self.item_factors = values

    @property
    def sampler_(self) -> Sampler | None:
        """The fitted sampler; None if the factors came from elsewhere."""
        return self._fitted.sampler

    @property
    def regularization_(self) -> float:
        """The penalty that was used."""
        return self._fitted.loss.regularization

    @property
    def neighbor_weight_(self) -> float:
        """The links' weight in use."""
        links = self._fitted.links
        return 0.0 if links is None else links.weight

    @property
    def history_(self) -> dict[str, np.ndarray]:
        """Each epoch's loss, validation score and effective sample size."""
        return self._fitted.history

    @property
    def n_iter_(self) -> int:
        """The number of epochs that were run."""
        return len(self.history_.get("loss", ()))

    @property
    def n_features_in_(self) -> int:
        """The number of items."""
        return len(self._model.items)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The items' column names, if the training matrix had them."""
        names = self._model.feature_names
        if names is None or not isinstance(names[0], str):
            raise AttributeError("The model was not fitted on a table with named columns.")
        return names

    @property
    def _n_features_out(self) -> int:
        return int(self._model.items.shape[1])


def settings_for(estimator: ISRank) -> Settings:
    """Return an estimator's checked settings."""
    return estimator._settings()


def _check_items(estimator: ISRank, X: MatrixLike, matrix: csr_array) -> None:
    check_columns(estimator, X)
    if matrix.shape[1] != (n_items := estimator.n_features_in_):
        raise ValueError(
            f"X has {matrix.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{n_items} features as input: one column for each item. Perhaps the matrix is "
            "transposed."
        )


def as_histories(estimator: ISRank, X: MatrixLike) -> csr_array:
    """Return ``X`` as a canonical matrix, which must have the model's columns."""
    check_is_fitted(estimator)
    _check_items(estimator, X, matrix := as_matrix(X))
    return matrix


def measure_histories(model: Recommender, X: MatrixLike, y: MatrixLike, k: int) -> dict[str, float]:
    """Return every metric, as ``score`` measures it."""
    histories = as_histories(model, X) if isinstance(model, ISRank) else as_matrix(X)
    targets = None
    if (
        sparse.issparse(y) or (shape := np.asarray(y).shape)[1:] > (1,) or shape == histories.shape
    ):  # Anything else is labels.
        refuse_reordered(column_labels(X), y)
        check_columns(model, y)
        targets = as_matrix(y, "y")
    return evaluate_histories(model, histories, targets, k)
