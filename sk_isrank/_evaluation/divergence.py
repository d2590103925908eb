"""Compare a proposal with the exact softmax that it stands in for."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import rel_entr, softmax

from .._kernels.layout import vectors_of
from .._proposal import Proposal


def exact_and_proposed(
    proposal: Proposal,
    users: np.ndarray,
    items: np.ndarray,
    histories: csr_array,
    temperature: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return P(j|u) and Q(j|u) over the items that each user lacks, from served factors."""
    owned = histories.toarray() > 0
    scores = users.astype(np.float64) @ items.T / temperature
    proposed = np.where(owned, 0, proposal.probabilities(vectors_of(users), temperature))
    exact = softmax(np.where(owned, -np.inf, scores), axis=1)
    return exact, proposed / proposed.sum(axis=1, keepdims=True)


def mean_divergence(exact: np.ndarray, proposed: np.ndarray) -> float:
    """Return the mean KL divergence of the proposal from the exact distribution, in nats."""
    return float(rel_entr(exact, proposed).sum(axis=1).mean())
