"""Bring a model up to date with some users' histories."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from .._kernels.layout import bias_of, is_trained
from .._model import Model
from .._validation.matrices import count_columns
from .data import TrainingData
from .fit import run_epochs
from .fold_in import fold_in_users
from .settings import Settings
from .trainer import Trainer

_EPOCHS_PER_UPDATE_EPOCH = 6
# An item with few users borrows this many from the overall share of the data in an update.
_SMOOTHING_USERS = 10


def _grown(array: np.ndarray, length: int) -> np.ndarray:
    return np.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1))


def update_model(
    matrix: csr_array, settings: Settings, previous: Model, rng: np.random.Generator
) -> Model:
    """Train briefly on the non-empty rows of a matrix that is no smaller than the model.

    The other users' vectors stay as they are. Nothing in the update speaks for those users, so a
    known item keeps only the part of its move that matches the share of its users who are present.
    A new item has met only the present users, who overstate its popularity, so its bias is lowered.
    """
    n_users, n_items = matrix.shape
    active = np.flatnonzero(np.diff(matrix.indptr))
    histories = matrix[active]
    users = _grown(previous.users, n_users).astype(settings.dtype, copy=False)
    bias_of(users)[:] = 1

    # Histories are not kept, so a known user's new items cannot be told from their old ones.
    known_counts = is_trained(previous.items)
    if previous.item_counts is not None:
        known_counts = np.maximum(previous.item_counts, known_counts)
    newcomers = histories[~is_trained(users, active)]
    counts = _grown(known_counts, n_items) + count_columns(newcomers)
    present = count_columns(histories)
    counts = np.maximum(counts, present)

    epochs = -(-settings.iterations // _EPOCHS_PER_UPDATE_EPOCH) if len(active) else 0
    start = replace(previous, user_factors=users[active])
    data = TrainingData.of(histories, settings.loss.use_values, counts)
    trainer = Trainer(data, replace(settings, iterations=epochs), start, rng)
    model = replace(run_epochs(trainer), fold_in_steps=previous.fold_in_steps)
    known, overall = np.flatnonzero(known_counts), histories.nnz / max(counts.sum(), 1)
    absent = 1 - (present + _SMOOTHING_USERS * overall) / (counts + _SMOOTHING_USERS)
    model.items[known] += absent[known, None] * (previous.items[known] - model.items[known])
    is_new = (_grown(known_counts, n_items) == 0) & (present > 0)
    bias_of(model.items)[is_new] += min(settings.loss.temperature, 1) * np.log(overall or 1.0)
    users[active] = fold_in_users(model, histories, settings.num_threads)
    return replace(model, user_factors=users)
