"""Give a vector to any history, without changing the model."""

import numpy as np
from scipy.sparse import csr_array

from .._kernels.arrays import aligned_zeros, as_interactions, padded
from .._kernels.fold_in import MOST_POSITIVES, fold_in_rows
from .._kernels.layout import bias_of, is_trained, vectors_of
from .._kernels.threads import for_each_block
from .._kernels.workspace import group_space, groups_per_call
from .._model import Model
from .._validation.matrices import select_entries
from .data import value_weights
from .settings import Settings

MOST_STEPS = 96


def count_steps(settings: Settings) -> int:
    """Return the steps of a fold-in: fewer after a hasty fit, and more if each has few draws."""
    steps = np.clip(settings.iterations // 2, 4, 16) * max(1, 64 // settings.loss.n_negatives)
    return min(int(steps), MOST_STEPS)


def fold_in_users(
    model: Model, histories: csr_array, num_threads: int, shifts: np.ndarray | None = None
) -> np.ndarray:
    """Return user factors, with ``shifts`` added to the biases. An empty history is untrained."""
    items, loss = model.items, model.loss
    factors = vectors_of(items).shape[1]
    if factors < 1:
        raise ValueError("item_factors needs a column besides the bias to fold in a history.")
    if not (trained := is_trained(items, histories.indices)).all():
        histories = select_entries(histories, trained)
    data = as_interactions(histories, value_weights(histories, loss.use_values))
    # Writable, as in training, so that both share one compiled kernel. Nothing is written.
    vectors = np.require(items, np.float32, ["C", "W"])
    bias = bias_of(items) if shifts is None else bias_of(items) + shifts
    objective = loss.objective(vectors, bias.astype(np.float32), model.tables)
    n_steps = model.fold_in_steps
    result = np.ones((histories.shape[0], factors + 1), items.dtype)

    def task(rows: slice) -> None:
        users = aligned_zeros(rows.stop - rows.start, padded(factors))
        space = group_space(objective, MOST_POSITIVES)
        fold_in_rows(objective, data, rows.start, n_steps, users, space)
        vectors_of(result)[rows] = users[:, :factors]

    block_size = int(np.clip(groups_per_call(objective, 32) // n_steps, 1, 256))
    for_each_block(task, len(result), block_size, num_threads)
    return result


def fold_in_items(model: Model, audiences: csr_array, num_threads: int) -> np.ndarray:
    """Return a row of item factors for each set of users.

    The exact gradient would need every user's history. Instead the roles are swapped: the item
    ranks its users above the others, by the same loss. That says nothing about the bias, which
    is the typical one of items with as many users.
    """
    result = fold_in_users(Model(item_factors=model.users, loss=model.loss), audiences, num_threads)
    sizes, bias, counts = np.diff(audiences.indptr), bias_of(model.items), model.item_counts
    if counts is None or not counts.any():
        bias_of(result)[:] = np.median(bias)
    else:
        known, levels = np.unique(counts[counts > 0], return_inverse=True)
        typical = np.bincount(levels, bias[counts > 0]) / np.bincount(levels)
        bias_of(result)[:] = np.interp(sizes, known, typical)
    bias_of(result)[sizes == 0] = bias.min()
    return result
