"""Bring factors up to date, at a cost that follows the size of the update, or resize them.

A small update trains on a pool of items: its own, and a sample of the others as negatives. It draws
from the model's last proposal, since asking the sampler for a new one would visit every item.
"""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._kernels.arrays import bias_of, is_trained, vectors_of
from .._kernels.clusters import nearest_clusters
from .._kernels.sparse import count_columns, make_csr, pad_to
from ..samplers._base import Proposal
from ..samplers._saved import SavedProposal
from .factors import FactorModel
from .fit import run_epochs, start_training
from .fold_in import fold_in_users
from .settings import Settings, TrainingData
from .state import ItemRows, UserRows, bury_untrained, longest, training_state

_NEGATIVES_PER_INTERACTION, _FEWEST_NEGATIVES = 4, 8192
# Unless the catalogue is this many times the pool's size, all of it is trained.
_WORTHWHILE = 4
_MOST_UNUSED = 1 / 3

_EPOCHS_PER_UPDATE_EPOCH = 6

# Training goes on from the users' vectors, so a rough fold-in will do.
_STEPS_PER_ROUGH_STEP = 4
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

# A sampler that starts from nothing is asked this many times, as it would be in an update.
_PROPOSALS = 6


class Pool(NamedTuple):
    """Some items, and the proposal over all items that they were drawn by."""

    items: np.ndarray  # sorted
    chances: np.ndarray  # that each had of being in the pool
    proposal: Proposal


def choose_pool(data: TrainingData, start: FactorModel, rng: np.random.Generator) -> Pool | None:
    """Return a pool for the update, or None if it would save little."""
    size = max(_NEGATIVES_PER_INTERACTION * data.matrix.nnz, _FEWEST_NEGATIVES)
    n_items = data.matrix.shape[1]
    # Features may bring many items without users, on which the draws would be wasted.
    is_hollow = start.predicted_shares is not None and np.mean(data.item_counts == 0) > _MOST_UNUSED
    is_worthwhile = is_hollow or n_items >= _WORTHWHILE * size
    if not is_worthwhile or start.sampler is None or start.item_squares is None:
        return None
    last = start.sampler.proposal_
    weights = np.pad(last.item_weights, (0, n_items - len(last.item_weights)), mode="minimum")
    labels = None if last.labels is None else pad_to(last.labels, n_items)
    masses = weights * (data.item_counts > 0)
    chances = np.minimum(masses * (size / (masses.sum() or 1.0)), 1)
    if n_items < _WORTHWHILE * size:
        chances = np.sign(masses)
    chances[data.matrix.indices] = 1
    own_rng = np.random.default_rng([int(rng.integers(2**63)), int(data.item_counts.sum())])
    items = np.flatnonzero(own_rng.random(n_items) < chances)
    if len(items) == 0:
        return None
    return Pool(items, chances[items], Proposal(weights, labels, last.centres))


def train_on_pool(
    pool: Pool, data: TrainingData, settings: Settings, start: FactorModel, rng: np.random.Generator
) -> FactorModel:
    """Return the whole model, in which only the pool's items have moved."""
    assert start.sampler is not None and start.item_squares is not None
    (items, chances, proposal), matrix = pool, data.matrix
    factors = pad_to(start.items, matrix.shape[1]).astype(settings.dtype, copy=False)
    squares = pad_to(start.item_squares, matrix.shape[1])
    columns, shape = np.searchsorted(items, matrix.indices), (matrix.shape[0], len(items))
    histories = make_csr(matrix.data, columns, matrix.indptr, shape)
    part = TrainingData(histories, data.weights, data.item_counts[items], chances)
    labels = None if proposal.labels is None else proposal.labels[items]
    weights = proposal.item_weights[items] / chances
    fixed = SavedProposal(Proposal(weights, labels, proposal.centres))
    first = replace(start, item_factors=factors[items], item_squares=squares[items])
    trainer = start_training(part, replace(settings, sampler=fixed), first, rng)
    trained = run_epochs(trainer)

    factors[items], squares[items] = trained.items, trained.item_squares
    if proposal.labels is not None and proposal.centres is not None:
        own = np.unique(matrix.indices)
        points = vectors_of(factors[own])
        proposal.labels[own] = nearest_clusters(points, proposal.centres, settings.num_threads)
    if not data.item_counts[len(start.items) :].all():
        bury_untrained(factors, trainer.longest_user, data.item_counts)
    sampler = copy.copy(start.sampler)
    sampler.proposal_ = proposal
    trained = replace(trained, item_factors=factors, item_squares=squares)
    return replace(trained, item_counts=data.item_counts, sampler=sampler)


def _grown_users(previous: FactorModel, length: int, dtype: np.dtype) -> np.ndarray:
    users = pad_to(previous.users, length).astype(dtype, copy=False)
    bias_of(users)[:] = 1
    return users


def _train(
    data: TrainingData, settings: Settings, start: FactorModel, rng: np.random.Generator
) -> FactorModel:
    epochs = -(-settings.iterations // _EPOCHS_PER_UPDATE_EPOCH) if data.matrix.nnz else 0
    settings = replace(settings, iterations=epochs, n_partitions=1)
    if (pool := choose_pool(data, start, rng)) is None:
        model = run_epochs(start_training(data, settings, start, rng))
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
    rough = replace(previous, fold_in_steps=max(previous.fold_in_steps // _STEPS_PER_ROUGH_STEP, 1))
    fresh = fold_in_users(rough, data.matrix[:, : len(previous.items)], *settings.hardware)
    n_known = 0 if previous.item_counts is None else int(previous.item_counts.sum())
    news = abs(matrix.nnz - n_known) / max(data.matrix.nnz, 1)
    share = np.clip(_RATE_SHARE * np.sqrt(news / _AMPLE_NEWS), _LEAST_RATE_SHARE, _RATE_SHARE)
    gentle = replace(settings, learning_rate=settings.learning_rate * float(share))
    model = _train(data, gentle, replace(previous, user_factors=fresh), rng)
    users[changed] = fold_in_users(model, matrix[changed], *settings.hardware)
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
    counts = pad_to(known_counts, n_items) + count_columns(newcomers)
    present = count_columns(histories)
    counts = np.maximum(counts, present)

    data = TrainingData.of(histories, settings.loss.use_values, counts)
    model = _train(data, settings, replace(previous, user_factors=users[active]), rng)
    moved = np.flatnonzero(bias_of(model.items)[: len(known_counts)] != bias_of(previous.items))
    known, overall = moved[known_counts[moved] > 0], histories.nnz / max(counts.sum(), 1)
    absent = 1 - (present + _SMOOTHING_USERS * overall) / (counts + _SMOOTHING_USERS)
    model.items[known] += absent[known, None] * (previous.items[known] - model.items[known])
    is_new = (pad_to(known_counts, n_items) == 0) & (present > 0)
    bias_of(model.items)[is_new] += min(settings.loss.temperature, 1) * np.log(overall or 1.0)
    users[active] = fold_in_users(model, histories, *settings.hardware)
    return replace(model, user_factors=users)


def grow_model(model: FactorModel, n_users: int, n_items: int) -> FactorModel:
    """Return the factors with more users and items, which only a table of features has."""
    assert model.sampler and model.item_counts is not None and model.item_squares is not None
    if (n_users, n_items) == (len(model.users), len(model.items)):
        return model
    users, items = pad_to(model.users, n_users), pad_to(model.items, n_items)
    counts = pad_to(model.item_counts, n_items)
    sampler = copy.copy(model.sampler)
    bias_of(users)[:] = 1
    bury_untrained(items, longest(vectors_of(users)), counts)
    last, more = sampler.proposal_, (0, n_items - len(model.items))
    labels = None if last.labels is None else np.pad(last.labels, more, mode="edge")
    sampler.proposal_ = Proposal(np.pad(last.item_weights, more, "minimum"), labels, last.centres)
    squares = pad_to(model.item_squares, n_items)
    model = replace(model, user_factors=users, item_factors=items, sampler=sampler)
    return replace(model, item_counts=counts, item_squares=squares)


def select_factors(model: FactorModel, users: np.ndarray, items: np.ndarray) -> FactorModel:
    model = replace(model, user_factors=model.users[users])
    if (sampler := copy.copy(model.sampler)) is not None:
        last = sampler.proposal_
        labels = None if last.labels is None else last.labels[items]
        sampler.proposal_ = Proposal(last.item_weights[items], labels, last.centres)
        if isinstance(sampler, SavedProposal):
            sampler.proposal = sampler.proposal_
    names = ("item_factors", "item_counts", "item_squares", "predicted_shares")
    kept = {name: rows[items] for name in names if (rows := getattr(model, name)) is not None}
    return replace(model, sampler=sampler, **kept)


def recount_model(
    model: FactorModel, data: TrainingData, settings: Settings, rng: np.random.Generator
) -> FactorModel:
    """Return the factors with the counts of some data, and nothing that earlier counts gave."""
    items, counts, squares = model.items.copy(), data.item_counts, model.item_squares
    bury_untrained(items, longest(vectors_of(model.users)), counts)
    if squares is not None:
        squares = squares * (counts / np.maximum(model.counts, 1)).astype(np.float32)[:, None]
    # The sampler sees rows as training has them: in float32, and with no bias that buries an item.
    trained = items.astype(np.float32) * (counts > 0)[:, None]
    users, sampler = model.users.astype(np.float32), settings.sampler
    rows = UserRows(users, np.empty(0)), ItemRows(trained, bias_of(trained), np.empty(0))
    for passes in range(_PROPOSALS):
        sampler.proposal_ = sampler.propose(training_state(data, settings, rows, passes, rng))
    loss = replace(model.loss, regularization=settings.loss.regularization)
    model = replace(model, loss=loss, sampler=sampler)
    return replace(model, item_factors=items, item_counts=counts, item_squares=squares)
