"""The one trial: a short fit without the held-out events."""

from dataclasses import replace

import numpy as np
from sklearn.base import clone

from .._data.pairs import Pairs
from .._evaluation.holdouts import HoldOut, hold_out
from .._kernels.sparse import resized
from .._pris.factors import FactorModel
from .._pris.fit import run_epochs, stage, start_training
from .._pris.fold_in import count_steps, fold_in_users
from .._pris.resize import grown_model
from .._pris.settings import TrainingData
from .._serving.model import default_weights
from .._terms.links import typical_count
from .._terms.term import ANYTHING, Inputs, Term, Trial

# Weights do not need polished factors, so a trial has half the epochs, and at most this many
# epochs and draws.
_EPOCHS, _NEGATIVES = 6, 32
# A trial can do without this share of the events.
_SPARE_SHARE = 0.2
# A trial on a longer log than this has a sample of the users. Links need density, and weights from
# half of a sparse log lost up to 9%, so the item of a typical event keeps this many users.
_AMPLE_EVENTS, _AMPLE_USERS, _AMPLE_AUDIENCE = 10_000_000, 100_000, 100


def _sampled(inputs: Inputs, rng: np.random.Generator) -> Pairs:
    pairs, (n_users, n_items) = inputs.pairs, inputs.pairs.matrix.shape
    if (n_events := max(len(pairs.times), pairs.matrix.nnz)) <= _AMPLE_EVENTS:
        return pairs
    audience = typical_count(inputs.counts)
    share = max(_AMPLE_EVENTS / n_events, _AMPLE_USERS / n_users, _AMPLE_AUDIENCE / audience)
    if share >= 1:
        return pairs
    pairs.clear_cache()
    return pairs.among(rng.random(n_users) < share, np.ones(n_items, bool))


def _to_learn_from(held: HoldOut) -> Pairs:
    """Return the earlier events, but not those of the held-out users if they stand for visitors.

    A model that has trained on a session rates its items too highly for the weights to suit a
    visitor's, which cost 2 to 4% on a shop's sessions.
    """
    if not held.are_visitors:
        return held.earlier
    n_users, n_items = (earlier := held.earlier).matrix.shape
    is_other = np.isin(np.arange(n_users), held.users, invert=True)
    is_spare = 1 - is_other[earlier.users].mean() < _SPARE_SHARE
    return earlier.among(is_other, np.ones(n_items, bool)) if is_spare else earlier


def _fit_briefly(earlier: Inputs, held: HoldOut, rng: np.random.Generator) -> FactorModel:
    """Return factors from a short fit, with vectors for the held-out users."""
    settings, histories = earlier.settings, earlier.histories
    epochs = min(-(-settings.iterations // 2), _EPOCHS)
    loss = replace(settings.loss, n_negatives=min(settings.loss.n_negatives, _NEGATIVES))
    brief = replace(settings, sampler=clone(settings.sampler), iterations=epochs, loss=loss)
    data = TrainingData.of(resized(histories, earlier.trained_shape), settings.loss.use_values)
    trial = run_epochs(
        start_training(data, replace(brief, show_progress=False), FactorModel(), rng)
    )
    trial = replace(trial, fold_in_steps=count_steps(settings))
    vectors = np.zeros((histories.shape[0], trial.items.shape[1]), trial.items.dtype)
    theirs = earlier.prepare(held.earlier.matrix[held.users])[:, : len(trial.items)]
    vectors[held.users] = fold_in_users(trial, theirs, settings.num_threads)
    return replace(trial, user_factors=vectors)


def hold_out_events(
    inputs: Inputs, classes: list[type[Term]], rng: np.random.Generator
) -> HoldOut | None:
    """Return the hold-out for some terms, unless the log is too small to choose anything on."""
    only_next = any(term.needs_order for term in classes)
    repeats = ANYTHING in default_weights(classes)
    with stage("Holding out events", inputs.settings.show_progress):
        pairs = _sampled(inputs, rng)
        held = hold_out(pairs, only_next, repeats, rng, inputs.item_features)
    pairs.clear_cache()
    are_sessions = repeats and pairs.has_times and pairs.are_positions
    return held._replace(are_visitors=are_sessions) if held.is_ample else None


def fit_trial(inputs: Inputs, held: HoldOut, rng: np.random.Generator) -> Trial:
    """Fit factors without the held-out events."""
    earlier = replace(inputs, pairs=_to_learn_from(held))
    factors = _fit_briefly(earlier, held, rng)
    return Trial(earlier, grown_model(factors, *inputs.pairs.matrix.shape), held)
