"""Whole fits and updates: epochs, progress, stopping, and the final fold-in."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from tqdm.auto import tqdm

from .._model import Model
from .._validation.matrices import count_columns
from .fold_in import fold_in_users
from .settings import Settings
from .stopping import EarlyStopping
from .trainer import Trainer

# Gets the model after an epoch, and the arguments of implicit's callback.
Observer = Callable[[Model, int, float, int, int], None]

HISTORY_KEYS = ("loss", "validation_score", "effective_sample_size")
_EPOCHS_PER_UPDATE_EPOCH = 6
# An item with few users borrows this many from the overall share of the data in an update.
_SMOOTHING_USERS = 10


def _history(rows: list[tuple[float, float, float]]) -> dict[str, np.ndarray]:
    return dict(zip(HISTORY_KEYS, np.reshape(rows, (-1, len(HISTORY_KEYS))).T.copy(), strict=True))


def _run_epochs(
    trainer: Trainer, stopping: EarlyStopping | None, observer: Observer | None
) -> Model:
    settings, rows = trainer.settings, []
    with tqdm(total=settings.iterations, unit="epoch", disable=not settings.show_progress) as bar:
        for epoch in range(settings.iterations):
            began = time.perf_counter()
            report = trainer.run_epoch()
            model = trainer.snapshot() if stopping or observer else Model()
            score = stopping.score(model, settings.num_threads) if stopping else np.nan
            rows.append((report.loss, score, report.effective_sample_size))
            bar.set_postfix(loss=f"{report.loss:.4f}", refresh=False)
            bar.update()
            if observer:
                model = replace(model, history=_history(rows))
                observer(model, epoch, time.perf_counter() - began, report.correct, report.skipped)
            if stopping and stopping.is_due:
                break
    return replace(stopping.best_model if stopping else trainer.snapshot(), history=_history(rows))


def fit_model(
    matrix: csr_matrix,
    settings: Settings,
    start: Model,
    rng: np.random.Generator,
    stopping: EarlyStopping | None = None,
    observer: Observer | None = None,
) -> Model:
    """Train on a canonical matrix. Every user's vector is then the fold-in of their history."""
    training_matrix = stopping.training_matrix if stopping else matrix
    model = _run_epochs(
        Trainer(training_matrix, count_columns(matrix), settings, start, rng), stopping, observer
    )
    model = replace(model, user_factors=None)  # Frees them before their successors are made.
    return replace(model, user_factors=fold_in_users(model, matrix, settings.num_threads))


def _grown(array: np.ndarray, length: int) -> np.ndarray:
    return np.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1))


def update_model(
    matrix: csr_matrix, settings: Settings, previous: Model, rng: np.random.Generator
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
    users[:, -1] = 1

    # Histories are not kept, so a known user's new items cannot be told from their old ones.
    known_counts: Any = previous.item_counts
    if known_counts is None:
        known_counts = previous.items[:, :-1].any(axis=1)
    newcomers = histories[~users[active, :-1].any(axis=1)]
    counts = _grown(known_counts, n_items) + count_columns(newcomers)
    present = count_columns(histories)
    counts = np.maximum(counts, present)

    epochs = -(-settings.iterations // _EPOCHS_PER_UPDATE_EPOCH) if len(active) else 0
    start = replace(previous, user_factors=users[active])
    trainer = Trainer(histories, counts, replace(settings, iterations=epochs), start, rng)
    model = replace(_run_epochs(trainer, None, None), fold_in_steps=previous.fold_in_steps)
    known, overall = np.flatnonzero(known_counts), histories.nnz / max(counts.sum(), 1)
    absent = 1 - (present + _SMOOTHING_USERS * overall) / (counts + _SMOOTHING_USERS)
    model.items[known] += absent[known, None] * (previous.items[known] - model.items[known])
    is_new = (_grown(known_counts, n_items) == 0) & (present > 0)
    model.items[is_new, -1] += min(settings.loss.temperature, 1) * np.log(overall or 1.0)
    users[active] = fold_in_users(model, histories, settings.num_threads)
    return replace(model, user_factors=users)
