"""The contract between a sampler and the training loop."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator

from .._proposal import Proposal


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
