"""Bring a model up to date, at a cost that follows the size of the update."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from .._kernels.arrays import bias_of, is_trained
from .._kernels.sparse import count_columns, grown
from .factors import FactorModel
from .fit import run_epochs
from .fold_in import fold_in_users
from .pool import choose_pool, train_on_pool
from .settings import Settings, TrainingData
from .trainer import Trainer

_EPOCHS_PER_UPDATE_EPOCH = 6
# For each interaction of the changed users, this many of other users' are trained on again.
# The items would overfit a small sample, so a small update rehearses more, up to an ample number.
_REHEARSED, _REHEARSED_IF_SMALL = 6, 24
_FEWEST_REHEARSED, _AMPLE_REHEARSED = 2000, 80_000
# A fit ends with little noise left. Going back to its first rate would undo that polish.
_RATE_SHARE = 0.4
# Where less than this share of the trained pairs is new, steps are mostly noise, and are shortened.
_AMPLE_NEWS, _LEAST_RATE_SHARE = 0.004, 0.1
# An item with few users borrows this many from the overall share of the data in an update.
_SMOOTHING_USERS = 10


def _grown_users(previous: FactorModel, length: int, dtype: np.dtype) -> np.ndarray:
    users = grown(previous.users, length).astype(dtype, copy=False)
    bias_of(users)[:] = 1
    return users


def _train(
    data: TrainingData, settings: Settings, start: FactorModel, rng: np.random.Generator
) -> FactorModel:
    epochs = -(-settings.iterations // _EPOCHS_PER_UPDATE_EPOCH) if data.matrix.nnz else 0
    settings = replace(settings, iterations=epochs)
    if (pool := choose_pool(data, start, rng)) is None:
        model = run_epochs(Trainer(data, settings, start, rng))
    else:
        model = train_on_pool(pool, data, settings, start, rng)
    return replace(model, fold_in_steps=start.fold_in_steps)


def _rehearsed_users(
    matrix: csr_array, changed: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    lengths = np.diff(matrix.indptr)
    size = int(lengths[changed].sum())
    if_small = np.clip(_REHEARSED_IF_SMALL * size, _FEWEST_REHEARSED, _AMPLE_REHEARSED)
    chance = max(_REHEARSED * size, if_small) * (len(changed) > 0) / max(matrix.nnz - size, 1)
    # With a fixed seed, every update would otherwise rehearse the same users.
    own_rng = np.random.default_rng([int(rng.integers(2**63)), matrix.nnz])
    return np.flatnonzero((own_rng.random(len(lengths)) < chance) & (lengths > 0))


def update_from_all(
    matrix: csr_array,
    changed: np.ndarray,
    settings: Settings,
    previous: FactorModel,
    rng: np.random.Generator,
    user_weights: np.ndarray | None = None,
) -> FactorModel:
    """Train briefly on the changed users of a matrix that holds everyone's history.

    Random other users are rehearsed beside them. They stand for all who are absent, so that many
    small updates end where a refit would. Only the changed users get new vectors.
    """
    rows = np.union1d(changed, _rehearsed_users(matrix, changed, rng))
    users = _grown_users(previous, matrix.shape[0], settings.dtype)
    weights = None if user_weights is None else user_weights[rows]
    data = TrainingData.of(matrix[rows], settings.loss.use_values, count_columns(matrix), weights)
    # Stored vectors date from each user's last event, and would pull the items back to that day.
    fresh = fold_in_users(previous, data.matrix[:, : len(previous.items)], settings.num_threads)
    n_known = 0 if previous.item_counts is None else int(previous.item_counts.sum())
    news = abs(matrix.nnz - n_known) / max(data.matrix.nnz, 1)
    share = np.clip(_RATE_SHARE * np.sqrt(news / _AMPLE_NEWS), _LEAST_RATE_SHARE, _RATE_SHARE)
    gentle = replace(settings, learning_rate=settings.learning_rate * float(share))
    model = _train(data, gentle, replace(previous, user_factors=fresh), rng)
    users[changed] = fold_in_users(model, matrix[changed], settings.num_threads)
    return replace(model, user_factors=users)


def update_from_some(
    matrix: csr_array, settings: Settings, previous: FactorModel, rng: np.random.Generator
) -> FactorModel:
    """Train briefly on the non-empty rows of a matrix that lacks the other users' histories.

    Nothing in the update speaks for those users, so a known item keeps only the part of its move
    that matches the share of its users who are present. A new item has met only the present
    users, who overstate its popularity, so its bias is lowered.
    """
    n_users, n_items = matrix.shape
    active = np.flatnonzero(np.diff(matrix.indptr))
    histories, users = matrix[active], _grown_users(previous, n_users, settings.dtype)

    # Histories are not kept, so a known user's new items cannot be told from their old ones.
    known_counts = is_trained(previous.items)
    if previous.item_counts is not None:
        known_counts = np.maximum(previous.item_counts, known_counts)
    newcomers = histories[~is_trained(users, active)]
    counts = grown(known_counts, n_items) + count_columns(newcomers)
    present = count_columns(histories)
    counts = np.maximum(counts, present)

    data = TrainingData.of(histories, settings.loss.use_values, counts)
    model = _train(data, settings, replace(previous, user_factors=users[active]), rng)
    moved = np.flatnonzero(bias_of(model.items)[: len(known_counts)] != bias_of(previous.items))
    known, overall = moved[known_counts[moved] > 0], histories.nnz / max(counts.sum(), 1)
    absent = 1 - (present + _SMOOTHING_USERS * overall) / (counts + _SMOOTHING_USERS)
    model.items[known] += absent[known, None] * (previous.items[known] - model.items[known])
    is_new = (grown(known_counts, n_items) == 0) & (present > 0)
    bias_of(model.items)[is_new] += min(settings.loss.temperature, 1) * np.log(overall or 1.0)
    users[active] = fold_in_users(model, histories, settings.num_threads)
    return replace(model, user_factors=users)
