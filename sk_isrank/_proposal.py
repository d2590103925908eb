"""The one form that every sampler's distribution takes."""

import numpy as np
from numpy.typing import ArrayLike

from ._kernels.draws import DrawTables
from ._kernels.workspace import draw_tables
from ._validation.limits import MAX_MAGNITUDE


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


def tables_for(
    proposal: Proposal,
    n_items: int,
    factors: int,
    temperature: float,
    chances: np.ndarray | None = None,
) -> DrawTables:
    """Lay out for drawing a proposal that must suit the model."""
    if not isinstance(proposal, Proposal):
        raise TypeError(f"A sampler's propose must return a Proposal; got {proposal!r}.")
    # Its arrays may have been changed since it checked them, and the kernels trust them.
    checked = Proposal(proposal.item_weights, proposal.labels, proposal.centres)
    weights, labels, centres = checked.item_weights, checked.labels, checked.centres
    if len(weights) != n_items:
        raise ValueError(f"The proposal has {len(weights)} item_weights for {n_items} items.")
    if labels is None or centres is None:
        labels, centres = np.zeros(n_items, np.uint16), np.zeros((1, factors), np.float32)
    if centres.shape[1] != factors:
        raise ValueError(f"The proposal's centres have {centres.shape[1]} columns, not {factors}.")
    return draw_tables(weights, labels, centres, temperature, chances)
