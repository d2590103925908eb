"""What a user's own sampler becomes in a model file."""

import numpy as np

from .._kernels.clusters import nearest_clusters
from ._base import Proposal, Sampler, TrainingState


class SavedProposal(Sampler):
    """Repeats a saved proposal. New items get its median weight and their nearest cluster."""

    def __init__(self, proposal: Proposal) -> None:
        self.proposal = proposal

    def propose(self, state: TrainingState) -> Proposal:
        """Return the saved proposal, extended to any new items."""
        if state.epoch:
            return self.proposal_
        saved, (n_items, factors) = self.proposal, state.item_vectors.shape
        n_saved = len(saved.item_weights)
        if n_items < n_saved or (saved.centres is not None and saved.centres.shape[1] != factors):
            raise ValueError(
                "This model's own sampler was saved as a fixed proposal, which does not suit "
                "fewer items or other factors. Set sampler= again before you fit."
            )
        weights = np.pad(saved.item_weights, (0, n_items - n_saved), mode="median")
        if saved.labels is None or saved.centres is None:
            return Proposal(weights)
        added = nearest_clusters(state.item_vectors[n_saved:], saved.centres, state.num_threads)
        return Proposal(weights, np.append(saved.labels.astype(np.int64), added), saved.centres)
