"""Negative items for a block of steps, from the proposal of the model's sampler."""

import numpy as np

from .._factor_model import FactorModel

# The network learns what an item's chance is beyond this power of its count.
_PRIOR_EXPONENT = 0.5


class Negatives:
    """Draws a cluster and then an item by its weight, as the factors' training does.

    A block shares its draws, so it has no one user. Half of the draws go to the clusters of its
    targets, which gains 1 to 2% on long histories, and half to all the clusters by their weight.
    """

    def __init__(self, factors: FactorModel) -> None:
        assert factors.sampler is not None
        proposal, counts = factors.sampler.proposal_, factors.counts
        self.labels = np.zeros(len(counts), int) if proposal.labels is None else proposal.labels
        # An item that nobody has had may not have been on offer.
        items = np.flatnonzero(counts > 0)
        self.items = items[np.argsort(self.labels[items], kind="stable")].astype(np.int32)
        chances = proposal.item_weights / proposal.item_weights[items].sum()
        self.ends = np.cumsum(chances[self.items])
        self.masses = np.bincount(self.labels, chances * (counts > 0))
        self.bounds = np.append(0, np.cumsum(self.masses))
        priors = np.maximum(counts, 1.0) ** _PRIOR_EXPONENT
        self.log_priors = np.log(priors / priors.sum()).astype(np.float32)
        self.log_ratios = self.log_priors - np.log(chances)

    def draw(self, targets: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return an item for each place in [0, 1), and what to add to its logit.

        With those offsets, the draws' exponentials add up to an estimate of the softmax's total.
        """
        shares = np.bincount(self.labels[targets], minlength=len(self.masses)) * (self.masses > 0)
        masses = self.masses + shares / len(targets)
        masses /= masses.sum()
        places = np.interp(places, np.append(0, np.cumsum(masses)), self.bounds)
        items = self.items[np.searchsorted(self.ends[:-1], places, "right")]
        clusters = self.labels[items]
        boosts = len(places) * masses[clusters] / self.masses[clusters]
        return items, (self.log_ratios[items] - np.log(boosts)).astype(np.float32)
