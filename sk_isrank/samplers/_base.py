"""The contract between a sampler and the training loop."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator

from .._data.checks import MAX_MAGNITUDE
from .._kernels.arrays import as_interactions, pad_rows
from .._kernels.clusters import cluster_means, nearest_clusters
from .._kernels.draws import DrawTables, draw_tables
from .._kernels.group import Objective, group_space, sample_rows


class Proposal:
    """A distribution over items for each user, from which negative samples are cheap to draw.

    For a user with vector ``p``, item ``j`` is drawn in proportion to
    ``item_weights[j] * exp(p @ centres[labels[j]] / temperature)``.

    Parameters
    ----------
    item_weights : array-like of shape (n_items,)
        Positive and finite. The scale does not matter.
    labels : array-like of shape (n_items,), optional
        Each item's cluster, as a row of ``centres``. A cluster may be empty.
    centres : array-like of shape (n_clusters, factors), optional
        Given together with ``labels``. Without them, all users share one distribution.

    Examples
    --------
    >>> from sk_isrank.samplers import Proposal
    >>> Proposal([1.0, 3.0]).probabilities([[0.5, -0.5]]).round(2)
    array([[0.25, 0.75]])
    """

    def __init__(
        self,
        item_weights: ArrayLike,
        labels: ArrayLike | None = None,
        centres: ArrayLike | None = None,
    ) -> None:
        self.item_weights = np.array(item_weights, dtype=np.float64)
        weights = self.item_weights
        if weights.ndim != 1 or not np.all(np.isfinite(weights) & (weights > 0)):
            raise ValueError(
                "item_weights must be a 1-D array of finite numbers above zero: importance "
                "sampling cannot correct for an item that is never drawn."
            )
        if (labels is None) != (centres is None):
            raise ValueError("Give labels and centres together, or neither.")
        self.labels = None if labels is None else np.array(labels)
        self.centres = None if centres is None else np.array(centres, dtype=np.float32)
        if self.labels is not None and self.centres is not None:
            _check_clusters(self.labels, self.centres, len(weights))

    def probabilities(self, user_vectors: ArrayLike, temperature: float = 1.0) -> np.ndarray:
        """Return each user's distribution, before the user's own items are rejected.

        Parameters
        ----------
        user_vectors : array-like of shape (n_users, factors)
            Without the last column of ``user_factors_``.
        temperature : float, default=1.0
            The model's temperature.

        Returns
        -------
        ndarray of shape (n_users, n_items)
            Each row sums to one.
        """
        users = np.asarray(user_vectors, dtype=np.float64)
        logits = np.tile(np.log(self.item_weights), (len(users), 1))
        if self.centres is not None:
            logits += (users @ self.centres.T / temperature)[:, self.labels]
        masses = np.exp(logits - logits.max(axis=1, keepdims=True))
        return masses / masses.sum(axis=1, keepdims=True)


def _check_clusters(labels: np.ndarray, centres: np.ndarray, n_items: int) -> None:
    if centres.ndim != 2 or not (np.abs(centres) < MAX_MAGNITUDE).all():
        raise ValueError("centres must be a finite array of shape (n_clusters, factors).")
    if labels.shape != (n_items,) or labels.dtype.kind not in "iu":
        raise ValueError(
            f"labels must be {n_items} integers, one for each item weight; got shape "
            f"{labels.shape} and dtype {labels.dtype}."
        )
    if np.any((labels < 0) | (labels >= len(centres))):
        raise ValueError(f"labels must be rows of centres, from 0 to {len(centres) - 1}.")


def check_proposal(proposal: Proposal, n_items: int, factors: int) -> Proposal:
    """Return a copy of a proposal that suits a model. Kernels trust its arrays."""
    if not isinstance(proposal, Proposal):
        raise TypeError(f"A sampler's propose must return a Proposal; got {proposal!r}.")
    checked = Proposal(proposal.item_weights, proposal.labels, proposal.centres)
    n_weights, centres = len(checked.item_weights), checked.centres
    if n_weights != n_items:
        raise ValueError(f"The proposal has {n_weights} item_weights for {n_items} items.")
    if centres is not None and centres.shape[1] != factors:
        raise ValueError(f"The proposal's centres have {centres.shape[1]} columns, not {factors}.")
    return checked


def tables_for(
    proposal: Proposal,
    n_items: int,
    factors: int,
    temperature: float,
    chances: np.ndarray | None = None,
) -> DrawTables:
    checked = check_proposal(proposal, n_items, factors)
    labels, centres = checked.labels, checked.centres
    if labels is None or centres is None:
        labels = np.zeros(n_items, np.uint16)
        centres = np.zeros((1, factors), np.float32)
    return draw_tables(checked.item_weights, labels, centres, temperature, chances)


@dataclass(frozen=True, kw_only=True)
class TrainingState:
    """What a sampler sees of the model. The arrays are read-only, and change after the call.

    Training builds this object. Later releases may add attributes.

    Attributes
    ----------
    interactions : csr_matrix of shape (n_users, n_items)
        The histories that are being trained on.
    item_counts : ndarray of shape (n_items,)
        The number of users of each item.
    user_vectors : ndarray of shape (n_users, factors)
        The current user vectors.
    item_vectors : ndarray of shape (n_items, factors)
        The current item vectors.
    item_bias : ndarray of shape (n_items,)
        The current item biases.
    temperature : float
        The temperature of the softmax that the proposal should resemble.
    epoch : int
        The number of finished passes over the interactions. It is 0 at the start of every fit.
    rng : numpy.random.Generator
        The only source of randomness that keeps a seeded fit repeatable.
    num_threads : int
        The threads that the fit may use.

    Examples
    --------
    >>> from sk_isrank.samplers import Proposal, Sampler, TrainingState
    >>> class RareFirst(Sampler):
    ...     def propose(self, state: TrainingState) -> Proposal:
    ...         return Proposal(1 / (1 + state.item_counts))
    """

    interactions: csr_matrix
    item_counts: np.ndarray
    user_vectors: np.ndarray
    item_vectors: np.ndarray
    item_bias: np.ndarray
    temperature: float
    epoch: int
    rng: np.random.Generator
    num_threads: int

    def _move_clusters(
        self, weights: np.ndarray, anchors: np.ndarray, centres: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each item's nearest anchor, and the new centres. A GPU does this where it is."""
        labels = nearest_clusters(self.item_vectors, anchors, self.num_threads)
        return labels, cluster_means(self.item_vectors, weights, labels, centres)


class Sampler(BaseEstimator, ABC):
    """Base class of the samplers. A subclass implements :meth:`propose`.

    As in any scikit-learn object, ``__init__`` only stores its arguments, and what is learned
    goes in attributes that end in an underscore. Each fit works on a fresh clone.

    Attributes
    ----------
    proposal_ : Proposal
        On a model's ``sampler_``, the last proposal. Training sets it.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_isrank import ISRank
    >>> from sk_isrank.samplers import Proposal, Sampler
    >>> class ByBias(Sampler):
    ...     def propose(self, state):
    ...         return Proposal(np.exp(state.item_bias / state.temperature))
    >>> ISRank(sampler=ByBias()).fit(np.eye(5)).sampler_
    ByBias()
    """

    proposal_: Proposal

    @abstractmethod
    def propose(self, state: TrainingState) -> Proposal:
        """Return the proposal to draw from.

        It is called at the start, after each pass over the interactions, and at the end. A pass is
        an epoch, except that the drop-in class divides its passes between more epochs.

        Parameters
        ----------
        state : TrainingState
            The model as it stands.

        Returns
        -------
        Proposal
            Returning ``self.proposal_`` again, after epoch 0, costs nothing.
        """


def weighted_draws(
    proposal: Proposal, state: TrainingState, users: np.ndarray, n_draws: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return items and importance weights, each ``(len(users), n_draws)``.

    Every user needs a history. A row's weights sum to one, unless the user has every item.
    """
    (n_items, factors), temperature = state.item_vectors.shape, float(state.temperature)
    tables = tables_for(proposal, n_items, factors, temperature)
    vectors = pad_rows(state.item_vectors)
    bias = np.array(state.item_bias, np.float32)
    objective = Objective(vectors, bias, tables, factors, n_draws, temperature, True, 0.0)
    items = np.zeros((len(users), n_draws), np.int32)
    weights = np.zeros(items.shape, np.float32)
    data = as_interactions(state.interactions[users])
    key = int(state.rng.integers(2**63))
    user_vectors = pad_rows(state.user_vectors[users])
    sample_rows(objective, data, user_vectors, key, group_space(objective, 1), items, weights)
    return items, weights
