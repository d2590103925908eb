"""The links of a fit, and of an update."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._evaluation.holdouts import ranks_in_rows
from .._model import Links
from .._sparse import count_columns, resized, select_entries
from .._training.data import TrainingData
from .._training.settings import Settings
from .neighbors import PENALTY, learn_strengths
from .trial import learn_links, random_trial
from .weights import DEFAULT_WEIGHT, choose_weight

_EPOCHS_PER_TRIAL_EPOCH = 10
# A trial's links are kept if they missed no more than this share of the entries.
_SLIGHT_SHARE = 0.01
# Links are learned again when the updates since have covered this share of the entries. They then
# cost about as much as those updates did, each of which counts as at least this many entries.
_STALE_SHARE, _SMALLEST_UPDATE = 0.1, 2000


def _weighed_links(data: TrainingData, settings: Settings, rng: np.random.Generator) -> Links:
    if (found := random_trial(data, settings, _EPOCHS_PER_TRIAL_EPOCH, rng)) is None:
        return learn_links(data, settings, DEFAULT_WEIGHT)
    (trial, held_out), threads = found, settings.num_threads
    assert trial.links is not None
    weight = choose_weight(trial, trial.users, held_out.seen, held_out, threads)
    if held_out.hidden.nnz <= _SLIGHT_SHARE * data.matrix.nnz:
        return replace(trial.links, weight=weight, staleness=held_out.hidden.nnz)
    return learn_links(data, settings, weight)


def fit_links(data: TrainingData, settings: Settings, rng: np.random.Generator) -> Links | None:
    """Return the links that the settings ask for."""
    if settings.n_neighbors == 0:
        return None
    if settings.neighbor_weight is None:
        return _weighed_links(data, settings, rng)
    return learn_links(data, settings, settings.neighbor_weight)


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
    return replace(links.grown(matrix.shape[1]), staleness=links.staleness + size)


def links_from_all(
    links: Links, matrix: csr_array, changed: np.ndarray, settings: Settings
) -> Links:
    """Return the links after some rows have changed, in a matrix that has every history."""
    links = _reweighted(links, settings)
    return aged(links, matrix, changed) or learn_links(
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
