"""Give a vector to any history, without changing the model."""

import numpy as np
from scipy.sparse import csr_array

from .._kernels.arrays import (
    aligned_zeros,
    as_interactions,
    bias_of,
    is_trained,
    pad_rows,
    padded,
    vectors_of,
)
from .._kernels.devices import MOST_CLUSTERS_ON_GPU, MOST_DRAWS_ON_GPU, serves_on_gpu
from .._kernels.fold_in import MOST_POSITIVES, fill_pulls, fold_in_rows
from .._kernels.group import Objective, group_space, groups_per_call
from .._kernels.sparse import make_csr, select_entries
from .._kernels.threads import for_each_block
from .factors import FactorModel
from .settings import Settings, value_weights

MOST_STEPS = 96
# An explanation has one set of draws, where a fold-in averages over many.
_EXPLAINING_DRAWS = 512


def count_steps(settings: Settings) -> int:
    """Return the steps of a fold-in: fewer after a hasty fit, and more if each has few draws."""
    steps = np.clip(settings.iterations // 2, 4, 16) * max(1, 64 // settings.loss.n_negatives)
    return min(int(steps), MOST_STEPS)


def fold_in_objective(model: FactorModel, shifts: np.ndarray | None = None) -> Objective:
    """Return the loss that a fold-in minimises, with ``shifts`` added to the biases."""
    if model.items.shape[1] < 2:
        raise ValueError("item_factors needs a column besides the bias to fold in a history.")
    # Writable, as in training, so that both share one compiled kernel. Nothing is written.
    vectors = np.require(model.items, np.float32, ["C", "W"])
    bias = bias_of(model.items) if shifts is None else bias_of(model.items) + shifts
    return model.loss.objective(vectors, bias.astype(np.float32), model.tables)


def fold_in_users(
    model: FactorModel,
    histories: csr_array,
    num_threads: int,
    device: str = "cpu",
    prepared: Objective | None = None,
) -> np.ndarray:
    """Return user factors. An empty history is untrained."""
    items, loss = model.items, model.loss
    objective = prepared or fold_in_objective(model)
    factors = objective.factors
    if not (trained := is_trained(items, histories.indices)).all():
        histories = select_entries(histories, trained)
    data = as_interactions(histories, value_weights(histories, loss.use_values))
    n_steps = model.fold_in_steps
    result = np.empty((histories.shape[0], factors + 1), items.dtype)
    # A model from the CPU may be past a GPU's limits.
    is_within = loss.n_negatives <= MOST_DRAWS_ON_GPU
    is_within &= len(objective.tables.log_mass) <= MOST_CLUSTERS_ON_GPU
    if is_within and serves_on_gpu(device, len(result)):
        from . import gpu

        gpu.fold_in_rows(objective, data, n_steps, result, device)
        return result
    bias_of(result)[:] = 1

    def task(rows: slice) -> None:
        users = aligned_zeros(rows.stop - rows.start, padded(factors))
        space = group_space(objective, MOST_POSITIVES)
        fold_in_rows(objective, data, rows.start, n_steps, users, space)
        vectors_of(result)[rows] = users[:, :factors]

    block_size = min(max(groups_per_call(objective, 32) // n_steps, 1), 256)
    for_each_block(task, len(result), block_size, num_threads)
    return result


def history_pulls(
    model: FactorModel, users: np.ndarray, histories: csr_array, num_threads: int, loss: Objective
) -> csr_array:
    """Return how hard the mean loss pulls each row of ``users`` towards each item of its history.

    Every pull is positive. An untrained item has none, and no entry.
    """
    histories = select_entries(histories, is_trained(model.items, histories.indices))
    data = as_interactions(histories, value_weights(histories, model.loss.use_values))
    objective = loss._replace(n_negatives=_EXPLAINING_DRAWS)
    pulls = np.zeros(histories.nnz, np.float32)
    lengths = np.diff(histories.indptr)

    def task(rows: slice) -> None:
        space = group_space(objective, MOST_POSITIVES)
        fill_pulls(objective, data, rows.start, pad_rows(vectors_of(users[rows])), space, pulls)

    for_each_block(task, len(users), 256, num_threads)
    means = np.maximum(pulls, 1e-12) / np.repeat(lengths, lengths)
    return make_csr(means, histories.indices, histories.indptr, histories.shape)


def fold_in_items(model: FactorModel, audiences: csr_array, num_threads: int) -> np.ndarray:
    """Return a row of item factors for each set of users.

    The exact gradient would need every user's history. Instead the roles are swapped: the item
    ranks its users above the others, by the same loss. That says nothing about the bias, which
    is the typical one of items with as many users.
    """
    swapped = FactorModel(item_factors=model.users, loss=model.loss)
    result = fold_in_users(swapped, audiences, num_threads)
    sizes = np.diff(audiences.indptr)
    bias = bias_of(model.items)
    counts = model.item_counts
    if counts is None or not counts.any():
        bias_of(result)[:] = np.median(bias)
    else:
        known, levels = np.unique(counts[counts > 0], return_inverse=True)
        typical = np.bincount(levels, bias[counts > 0]) / np.bincount(levels)
        bias_of(result)[:] = np.interp(sizes, known, typical)
    bias_of(result)[sizes == 0] = bias.min()
    return result
