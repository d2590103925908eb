"""Samplers whose proposal is the same for every user and every epoch."""

import numpy as np

from .._data.checks import check
from ._base import Proposal, Sampler, TrainingState


def popularity_weights(item_counts: np.ndarray, exponent: float | str) -> np.ndarray:
    """Return ``count ** exponent``, or ``ln(1 + count)``, with every count at least 1."""
    counts = np.maximum(item_counts, 1).astype(np.float64)
    power = check("exponent", exponent)
    return np.log1p(counts) if power == "log" else counts**power


class UniformSampler(Sampler):
    """Draw every item equally often. This is ``sampler="uniform"``.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_isrank import ISRank
    >>> from sk_isrank.samplers import UniformSampler
    >>> ISRank(sampler=UniformSampler()).fit(np.eye(4)).sampler_.proposal_.item_weights
    array([1., 1., 1., 1.])
    """

    def propose(self, state: TrainingState) -> Proposal:
        """Return equal weights."""
        return self.proposal_ if state.epoch else Proposal(np.ones(len(state.item_counts)))


class PopularitySampler(Sampler):
    """Draw popular items more often. This is ``sampler="popularity"``.

    Parameters
    ----------
    exponent : float or "log", default=0.5
        An item with ``count`` users has the weight ``count ** exponent``, or ``ln(1 + count)``.
        An item with no user counts as having one.

    Examples
    --------
    >>> from sk_isrank import ISRank
    >>> from sk_isrank.samplers import PopularitySampler
    >>> model = ISRank(sampler=PopularitySampler(exponent=1.0))
    >>> model.fit([[1, 1, 0, 0], [1, 0, 1, 0]]).sampler_.proposal_.item_weights
    array([2., 1., 1., 1.])
    """

    def __init__(self, *, exponent: float | str = 0.5) -> None:
        self.exponent = exponent

    def propose(self, state: TrainingState) -> Proposal:
        """Return weights that grow with the items' counts."""
        if state.epoch:
            return self.proposal_
        return Proposal(popularity_weights(state.item_counts, self.exponent))
