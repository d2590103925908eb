"""The links of a fit, and of an update."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array
from sklearn.base import clone

from .._evaluation.holdouts import FEWEST_USERS, HeldOut, hold_out_at_random, ranks_in_rows
from .._model import Links, Model
from .._training.data import TrainingData
from .._training.fit import run_epochs, start_training
from .._training.fold_in import fold_in_users
from .._training.settings import Settings
from .._validation.matrices import count_columns, resized, select_entries
from .neighbors import PENALTY, learn_strengths
from .weights import DEFAULT_WEIGHT, choose_weight

_EPOCHS_PER_TRIAL_EPOCH, _HELD_OUT_SHARE, _HELD_OUT_USERS = 10, 0.15, 4000
# A trial's links are kept if they missed no more than this share of the entries.
_SLIGHT_SHARE = 0.01
# Links are learned again when the updates since have covered this share of the entries. They then
# cost about as much as those updates did, each of which counts as at least this many entries.
_STALE_SHARE, _SMALLEST_UPDATE = 0.1, 2000


def _learn(data: TrainingData, settings: Settings, weight: float) -> Links:
    spread = settings.given_threads, settings.n_partitions
    strengths = learn_strengths(data.matrix, data.item_counts, settings.n_neighbors, *spread)
    return Links.of(strengths, settings.n_neighbors, weight)


def random_trial(
    data: TrainingData, settings: Settings, shortening: int, rng: np.random.Generator
) -> tuple[Model, HeldOut] | None:
    """Return a short fit without some pairs, and those, unless too few users have any to spare.

    The model's users are the held-out ones, and any links of its have the weight 0.
    """
    held_out, rest = hold_out_at_random(data.matrix, _HELD_OUT_SHARE, rng, _HELD_OUT_USERS)
    if np.count_nonzero(np.diff(held_out.hidden.indptr)) < FEWEST_USERS:
        return None
    shown, threads = TrainingData.of(rest, settings.loss.use_values), settings.num_threads
    epochs = -(-settings.iterations // shortening)
    brief = replace(
        settings, sampler=clone(settings.sampler), iterations=epochs, show_progress=False
    )
    trial = run_epochs(start_training(shown, brief, Model(), rng))
    links = _learn(shown, settings, 0) if settings.n_neighbors else None
    trial = replace(trial, links=links, fold_in_steps=Model.fold_in_steps)
    return replace(trial, user_factors=fold_in_users(trial, held_out.seen, threads)), held_out


def _weighed_links(data: TrainingData, settings: Settings, rng: np.random.Generator) -> Links:
    if (found := random_trial(data, settings, _EPOCHS_PER_TRIAL_EPOCH, rng)) is None:
        return _learn(data, settings, DEFAULT_WEIGHT)
    (trial, held_out), threads = found, settings.num_threads
    assert trial.links is not None
    weight = choose_weight(trial, trial.users, held_out.seen, held_out, threads)
    if held_out.hidden.nnz <= _SLIGHT_SHARE * data.matrix.nnz:
        return replace(trial.links, weight=weight, staleness=held_out.hidden.nnz)
    return _learn(data, settings, weight)


def fit_links(data: TrainingData, settings: Settings, rng: np.random.Generator) -> Links | None:
    """Return the links that the settings ask for."""
    if settings.n_neighbors == 0:
        return None
    if settings.neighbor_weight is None:
        return _weighed_links(data, settings, rng)
    return _learn(data, settings, settings.neighbor_weight)


def _reweighted(links: Links, settings: Settings) -> Links:
    given = settings.neighbor_weight
    return links if given is None else replace(links, weight=given)


def aged(links: Links, matrix: csr_array, changed: np.ndarray, n_entries: int = 0) -> Links | None:
    """Return the same links after some rows have changed, or None if they are now too stale.

    ``n_entries`` counts every history, if the matrix may lack some.
    """
    size = max(int(np.diff(matrix.indptr)[changed].sum()), _SMALLEST_UPDATE) * (len(changed) > 0)
    if links.staleness + size > _STALE_SHARE * (n_entries or matrix.nnz):
        return None
    indptr = np.pad(links.indptr, (0, matrix.shape[1] + 1 - len(links.indptr)), mode="edge")
    return replace(links, indptr=indptr, staleness=links.staleness + size)


def links_from_all(
    links: Links, matrix: csr_array, changed: np.ndarray, settings: Settings
) -> Links:
    """Return the links after some rows have changed, in a matrix that has every history."""
    links = _reweighted(links, settings)
    return aged(links, matrix, changed) or _learn(
        TrainingData.of(matrix, False), settings, links.weight
    )


def links_from_some(
    links: Links, matrix: csr_array, item_counts: np.ndarray, settings: Settings
) -> Links:
    """Return the links after an update that lacks the other users' histories.

    The old links out of an item speak for its absent users, and new ones for those present.
    """
    links, present = _reweighted(links, settings), count_columns(matrix)
    old = resized(links.matrix, (len(present), len(present)))
    new = learn_strengths(matrix, item_counts, links.n_neighbors, settings.num_threads)
    old_shares = 1 - present / np.maximum(item_counts, 1)
    new_shares = (present + PENALTY) / (item_counts + PENALTY)
    mixed = sparse.diags_array(old_shares) @ old + sparse.diags_array(new_shares) @ new
    mixed = csr_array(mixed, dtype=np.float32).sorted_indices()
    is_kept, is_long = mixed.data > 0, np.diff(mixed.indptr) > links.n_neighbors
    long_rows = mixed[is_long]
    ranks = ranks_in_rows(long_rows, -long_rows.data)
    is_kept[np.repeat(is_long, np.diff(mixed.indptr))] &= ranks < links.n_neighbors
    return Links.of(select_entries(mixed, is_kept), links.n_neighbors, links.weight)
