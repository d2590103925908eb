"""A short fit without some random pairs, on which the links and the features are weighed."""

from dataclasses import replace

import numpy as np
from sklearn.base import clone

from .._evaluation.holdouts import FEWEST_USERS, HeldOut, hold_out_at_random
from .._model import Links, Model
from .._training.data import TrainingData
from .._training.fit import run_epochs, start_training
from .._training.fold_in import fold_in_users
from .._training.settings import Settings
from .neighbors import learn_strengths

_HELD_OUT_SHARE, _HELD_OUT_USERS = 0.15, 4000


def learn_links(data: TrainingData, settings: Settings, weight: float) -> Links:
    """Return the links of some data, with a weight."""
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
    links = learn_links(shown, settings, 0) if settings.n_neighbors else None
    trial = replace(trial, links=links, fold_in_steps=Model.fold_in_steps)
    return replace(trial, user_factors=fold_in_users(trial, held_out.seen, threads)), held_out
