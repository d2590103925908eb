"""A proposal that follows each user's taste, through k-means clusters of the items."""

import numpy as np

from .._data.checks import check
from ._base import Proposal, Sampler, TrainingState
from ._static import popularity_weights

_RESTLESS_EPOCHS = 5


def seed_items(state: TrainingState, weights: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return distinct items to start the clusters from, chosen in proportion to their weights."""
    count = min(check("n_clusters", n_clusters), len(weights))
    return state.rng.choice(len(weights), count, replace=False, p=weights / weights.sum())


class ClusterSampler(Sampler):
    """Draw a cluster of items by the user's score for its centre, and then an item within it.

    This is ``sampler="cluster_popularity"``, and with ``exponent=0``, ``"cluster_uniform"``.

    Parameters
    ----------
    n_clusters : int, default=64
        The number of k-means clusters of the item vectors; never more than there are items.
    exponent : float or "log", default=0.5
        Weights the items by popularity, as in :class:`PopularitySampler`.
    refresh_every : int, default=3
        The number of epochs between k-means steps, after the first five, in which the items move
        fast and every epoch has one.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_isrank import ISRank
    >>> from sk_isrank.samplers import ClusterSampler
    >>> model = ISRank(8, sampler=ClusterSampler(n_clusters=3)).fit(np.eye(20))
    >>> model.sampler_.proposal_.centres.shape
    (3, 8)
    """

    def __init__(
        self, n_clusters: int = 64, *, exponent: float | str = 0.5, refresh_every: int = 3
    ) -> None:
        self.n_clusters = n_clusters
        self.exponent = exponent
        self.refresh_every = refresh_every

    def propose(self, state: TrainingState) -> Proposal:
        """Return the clusters, moved by one k-means step when that is due."""
        is_due = state.epoch % check("refresh_every", self.refresh_every) == 0
        if not is_due and state.epoch > _RESTLESS_EPOCHS:
            return self.proposal_
        weights = popularity_weights(state.item_counts, self.exponent)
        centres = self.proposal_.centres if state.epoch else None
        if centres is None:
            centres = state.item_vectors[seed_items(state, weights, self.n_clusters)]
        return Proposal(weights, *state._move_clusters(weights, centres, centres))
