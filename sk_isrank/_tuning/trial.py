"""The one trial: a short fit without the held-out events."""

from dataclasses import replace

import numpy as np
from sklearn.base import clone

from .._factor_model import FactorModel
from .._kernels.layout import bias_of
from .._scoring.term import Inputs
from .._sparse import resized
from .._training.data import TrainingData
from .._training.fit import run_epochs, start_training
from .._training.fold_in import count_steps, fold_in_users

# Weights do not need polished factors, so a trial has at most this many epochs and draws.
_EPOCHS, _NEGATIVES = 6, 32


def fit_trial(earlier: Inputs, users: np.ndarray, rng: np.random.Generator) -> FactorModel:
    """Return factors from a short fit, with vectors for some of the users."""
    settings, histories = earlier.settings, earlier.histories
    epochs = min(settings.iterations, _EPOCHS)
    loss = replace(settings.loss, n_negatives=min(settings.loss.n_negatives, _NEGATIVES))
    brief = replace(settings, sampler=clone(settings.sampler), iterations=epochs, loss=loss)
    data = TrainingData.of(resized(histories, earlier.trained_shape), settings.loss.use_values)
    trial = run_epochs(
        start_training(data, replace(brief, show_progress=False), FactorModel(), rng)
    )
    trial = replace(trial, fold_in_steps=count_steps(settings))
    vectors = np.zeros((histories.shape[0], trial.items.shape[1]), trial.items.dtype)
    bias_of(vectors)[:] = 1
    vectors[users] = fold_in_users(
        trial, histories[users, : len(trial.items)], settings.num_threads
    )
    return replace(trial, user_factors=vectors)
