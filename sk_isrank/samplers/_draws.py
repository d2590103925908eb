"""Draw from a proposal with the kernel that training uses."""

import numpy as np

from .._kernels.arrays import as_interactions, pad_rows
from .._kernels.group import Objective, sample_rows
from .._kernels.workspace import group_space
from .._proposal import Proposal, tables_for
from ._base import TrainingState


def weighted_draws(
    proposal: Proposal, state: TrainingState, users: np.ndarray, n_draws: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return items and importance weights, each ``(len(users), n_draws)``.

    Every user needs a history. A row's weights sum to one, unless the user has every item.
    """
    (n_items, factors), temperature = state.item_vectors.shape, float(state.temperature)
    tables = tables_for(proposal, n_items, factors, temperature)
    vectors, bias = pad_rows(state.item_vectors), np.array(state.item_bias, np.float32)
    objective = Objective(vectors, bias, tables, factors, n_draws, temperature, True, 0.0)
    items = np.zeros((len(users), n_draws), np.int32)
    weights = np.zeros(items.shape, np.float32)
    data, key = as_interactions(state.interactions[users]), int(state.rng.integers(2**63))
    user_vectors = pad_rows(state.user_vectors[users])
    sample_rows(objective, data, user_vectors, key, group_space(objective, 1), items, weights)
    return items, weights
