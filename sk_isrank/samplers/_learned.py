"""A cluster proposal whose centres, assignment and user map are trained beside the model."""

import numpy as np
from scipy.special import softmax

from .._data.checks import check_params
from .._kernels.products import multiply
from .._kernels.sparse import entry_rows
from ._base import Proposal, Sampler, TrainingState, weighted_draws
from ._cluster import seed_items
from ._static import popularity_weights

_DRAWS_PER_USER, _USERS_PER_STEP = 64, 256
_ASSIGNMENT_DAMPING = 0.4


def _sum_by_cluster(
    rows: np.ndarray, labels: np.ndarray, values: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    cells = rows.astype(np.int64) * shape[1] + labels
    return np.bincount(cells.ravel(), values.ravel(), shape[0] * shape[1]).reshape(shape)


class _Parameter:
    """An array that starts at zero, and takes steps scaled by its recent gradients' size."""

    def __init__(self, *shape: int) -> None:
        self.values = np.zeros(shape, np.float32)
        self._squares, self._weight = np.zeros((shape[0], 1), np.float32), 0.0

    def descend(self, gradient: np.ndarray, rate: float) -> None:
        self._squares = 0.95 * self._squares + np.square(gradient).mean(axis=1, keepdims=True)
        self._weight = 0.95 * self._weight + 1
        self.values -= rate * gradient / (np.sqrt(self._squares / self._weight) + 1e-8)


class LearnedClusterSampler(Sampler):
    """A cluster proposal trained to match the model's softmax. This is ``"learned_cluster"``.

    Item ``j`` is drawn in proportion to ``f[j] * exp((p @ W) @ c[k[j]] / temperature)``. Between
    epochs, the centres ``c`` and the map ``W`` take steps that lower the cross-entropy from the
    exact softmax, as importance sampling estimates it, plus a pull of each centre towards its
    items. The items' assignment follows the centres. No gradient flows into the model.

    Parameters
    ----------
    n_clusters : int, default=64
        The number of clusters; never more than there are items.
    exponent : float or "log", default=0.5
        Weights the items by popularity, as in :class:`PopularitySampler`.
    learning_rate : float, default=0.02
        The length of a centre's step.
    pull : float, default=0.5
        The weight of the mean squared distance between the items and their centres.
    batch_size : int, default=2048
        The number of users to learn from in each epoch.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_isrank import ISRank
    >>> from sk_isrank.samplers import LearnedClusterSampler
    >>> model = ISRank(8, sampler=LearnedClusterSampler(n_clusters=3)).fit(np.eye(20))
    >>> model.sampler_.proposal_.centres.shape
    (3, 8)
    """

    def __init__(
        self,
        n_clusters: int = 64,
        *,
        exponent: float | str = 0.5,
        learning_rate: float = 0.02,
        pull: float = 0.5,
        batch_size: int = 2048,
    ) -> None:
        self.n_clusters = n_clusters
        self.exponent = exponent
        self.learning_rate = learning_rate
        self.pull = pull
        self.batch_size = batch_size

    def propose(self, state: TrainingState) -> Proposal:
        """Learn from one batch of users, and return the proposal with ``W`` in its centres."""
        check_params(self.get_params())
        weights, vectors = popularity_weights(state.item_counts, self.exponent), state.item_vectors
        if state.epoch == 0:
            # Centres are kept as offsets from their items' means, so that they follow the items.
            self._means = vectors[seed_items(state, weights, self.n_clusters)]
            self._offsets = _Parameter(*self._means.shape)
            self._map = _Parameter(vectors.shape[1], vectors.shape[1])  # W, less the identity
        # Items follow only a part of a centre's move. With all of it, the clusters keep drifting.
        anchors = self._means + _ASSIGNMENT_DAMPING * self._offsets.values
        labels, self._means = state._move_clusters(weights, anchors, self._means)
        active = np.flatnonzero(np.diff(state.interactions.indptr))
        users = state.rng.choice(active, min(len(active), self.batch_size), replace=False)
        self._learn(state, users, weights, labels)
        return Proposal(weights, labels, self._mapped_centres())

    def _centres(self) -> np.ndarray:
        return self._means + self._offsets.values

    def _user_map(self) -> np.ndarray:
        return self._map.values + np.eye(len(self._map.values), dtype=np.float32)

    def _mapped_centres(self) -> np.ndarray:
        return multiply(self._centres(), self._user_map().T)

    def _learn(
        self, state: TrainingState, users: np.ndarray, weights: np.ndarray, labels: np.ndarray
    ) -> None:
        proposal = Proposal(weights, labels, self._mapped_centres())
        items, importances = weighted_draws(proposal, state, users, _DRAWS_PER_USER)
        shape, owned = (len(users), len(self._means)), state.interactions[users]
        targets = _sum_by_cluster(np.arange(len(users))[:, None], labels[items], importances, shape)
        masses = np.bincount(labels, weights, shape[1])
        # A user's own items are rejected, so they add nothing to a cluster's chance.
        owners = entry_rows(owned)
        own = _sum_by_cluster(owners, labels[owned.indices], weights[owned.indices], shape)
        log_masses = np.log(np.maximum(masses - own, 1e-9 * weights.min()))
        shares = (masses / masses.sum())[:, None]
        rate = self.learning_rate / np.sqrt(len(self._map.values))
        for start in range(0, len(users), _USERS_PER_STEP):
            rows = slice(start, start + _USERS_PER_STEP)
            tastes = state.user_vectors[users[rows]] / state.temperature
            chances = softmax(multiply(tastes, self._mapped_centres().T) + log_masses[rows], axis=1)
            errors = chances * targets[rows].sum(axis=1, keepdims=True) - targets[rows]
            by_mapped = multiply(errors.T, tastes) / len(tastes)
            by_map = multiply(by_mapped.T, self._centres())
            pull = 2 * self.pull * shares * self._offsets.values
            self._offsets.descend(multiply(by_mapped, self._user_map()) + pull, rate)
            self._map.descend(by_map, rate / 2)
