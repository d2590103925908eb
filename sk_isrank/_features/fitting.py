"""The features of a fit, and of an update."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from .._evaluation.holdouts import thinned
from .._kernels.layout import is_trained
from .._links.fitting import aged
from .._links.look_alikes import N_LOOK_ALIKES, find_look_alikes
from .._links.trial import random_trial
from .._model import Features, FeatureWeights, Links, Model
from .._ranking.filters import Filters
from .._ranking.predictor import Predictor, Request
from .._sparse import grown, resized, select_entries
from .._training.data import TrainingData
from .._training.fold_in import fold_in_users
from .._training.settings import Settings
from .._validation.features import FeatureMatrix
from .ridge import choose_penalty
from .rows import learn_coefficients, with_features
from .scales import learn_scales, rarities, unit_rows
from .weights import Content, Trial, cold_weight, weigh_against_events

_EPOCHS_PER_TRIAL_EPOCH, _AMPLE_TARGETS, _AMPLE_USERS = 8, 8000, 1500
# All is learned again when this share of the items get new features at once.
_MANY_CHANGED = 0.1
_MOST_NEW, _OF_LIST, _CHECKED_USERS = 2, 10, 200


def _look_alikes(rows: csr_array, counts: np.ndarray, num_threads: int) -> Links:
    targets = np.flatnonzero(np.diff(rows.indptr))
    return Links.of(find_look_alikes(rows, counts, targets, num_threads), N_LOOK_ALIKES, 1.0)


def _learn(bare: Model, given: FeatureMatrix, num_threads: int) -> tuple[Features, Content]:
    """Return features with typical weights, and what choosing better ones needs."""
    counts = bare.item_counts
    assert counts is not None
    scales, group_weights = learn_scales(given, bare.items, counts)
    rows = unit_rows(given.matrix, scales)
    penalty = choose_penalty(rows, bare.items, counts, num_threads)
    learned = learn_coefficients(rows, bare.items, counts, penalty, num_threads)
    links, unset = _look_alikes(rows, counts, num_threads), np.zeros(len(counts), bool)
    features = Features(
        *given, group_weights, scales, learned, links, FeatureWeights(), unset, unset
    )
    return features, Content(rows, np.diff(given.matrix.indptr) > 0, links, penalty)


def _held_back(model: Model, matrix: csr_array, num_threads: int) -> Model:
    """Lower the level, if need be, so that new items are a small part of a typical list.

    A trial cannot foresee, for one, how many items an update will bring.
    """
    features = model.features
    assert features is not None
    users, is_new = (
        thinned(np.flatnonzero(is_trained(model.users)), _CHECKED_USERS),
        features.shares == 1,
    )
    if is_new.sum() <= _MOST_NEW:
        return model
    request = Request(users=users, histories=matrix[users], excluded=matrix[users])
    new, old = (
        Predictor(model, num_threads).rank(
            replace(request, n=n, filters=Filters(np.flatnonzero(is_in)))
        )
        for n, is_in in ((_MOST_NEW + 1, is_new), (_OF_LIST - _MOST_NEW, ~is_new))
    )
    is_full = (new.ids[:, -1] >= 0) & (old.ids[:, -1] >= 0)
    leads = new.scores[is_full, -1] - old.scores[is_full, -1]
    if len(leads) == 0 or (lead := float(np.median(leads))) <= 0:
        return model
    weights = features.weights._replace(level=features.weights.level - lead)
    return replace(model, features=replace(features, weights=weights))


def _random_trial(
    bare: Model, matrix: csr_array, settings: Settings, rng: np.random.Generator
) -> Trial | None:
    data = TrainingData.of(matrix, False)
    if (found := random_trial(data, settings, _EPOCHS_PER_TRIAL_EPOCH, rng)) is None:
        return None
    model, (users, seen, hidden) = found
    if model.links is not None and bare.links is not None:
        model = replace(model, links=model.links.with_weight(bare.links.weight))
    rows = thinned(
        np.arange(len(users)), max(_AMPLE_TARGETS * len(users) // hidden.nnz, _AMPLE_USERS)
    )
    request = Request(users=rows, histories=seen[rows], excluded=seen[rows])
    return Trial(Predictor(model, settings.num_threads), request, hidden[rows])


def fit_features(
    bare: Model,
    given: FeatureMatrix,
    matrix: csr_array,
    settings: Settings,
    rng: np.random.Generator,
    trial: Trial | None = None,
) -> Model:
    """Add features to the model of a matrix, which may lack the last users and items.

    Without a ``trial`` on later events, the weights are chosen on a random part of the matrix.
    """
    features, content = _learn(bare, given, settings.num_threads)
    histories = resized(matrix, (len(bare.users), len(bare.items)))
    weight = cold_weight(bare, histories, content, settings.num_threads)
    weights = FeatureWeights(cold_look_alikes=weight)
    if (trial := trial or _random_trial(bare, matrix, settings, rng)) is not None:
        weights = weigh_against_events(trial, content, weight)
    features = replace(features, weights=weights)
    model = with_features(bare, features)
    if weights.patience > 0:  # Items with events have moved.
        model = replace(model, user_factors=fold_in_users(model, histories, settings.num_threads))
    return _held_back(model, histories, settings.num_threads)


def _patched(
    old: Features,
    given: FeatureMatrix,
    links: Links,
    counts: np.ndarray,
    changed: np.ndarray,
    num_threads: int,
) -> Features:
    """Return the same features, with new look-alikes for the ``changed`` items."""
    scales = grown(old.scales, len(given.groups))
    if len(changed):
        # A word that one item had may now tie it to a new one.
        fresh = rarities(given) * old.group_weights[given.groups]
        rows = unit_rows(given.matrix, np.where(scales > 0, scales, fresh))
        kept = select_entries(links.matrix, np.isin(links.indices, changed, invert=True))
        merged = kept + find_look_alikes(rows, counts, changed, num_threads)
        links = replace(Links.of(merged, N_LOOK_ALIKES, 1.0), staleness=links.staleness)
    return replace(old, matrix=given.matrix, groups=given.groups, scales=scales, look_alikes=links)


def check_update(old: Features | None, given: FeatureMatrix | None) -> None:
    """Refuse features that do not extend the model's."""
    if given is not None and old is None:
        raise ValueError("The model was fitted without item_features. Call fit to add them.")
    if given is None or old is None:
        return
    is_extended = np.array_equal(given.groups[: len(old.groups)], old.groups)
    if not is_extended or given.groups.max(initial=0) >= len(old.group_weights):
        raise ValueError(
            f"item_features must start with the {len(old.groups)} features of the fit, in the same "
            "order and in the same matrices. New ones go last."
        )


def update_features(
    bare: Model,
    given: FeatureMatrix | None,
    matrix: csr_array,
    changed_users: np.ndarray,
    num_threads: int,
) -> Model:
    """Put an updated model's features, or the ``given`` ones, back into its bare factors."""
    old, counts = bare.features, bare.item_counts
    assert old is not None and counts is not None
    given = given or FeatureMatrix(resized(old.matrix, (len(counts), len(old.groups))), old.groups)
    changed = np.flatnonzero(
        np.diff((given.matrix != resized(old.matrix, given.matrix.shape)).indptr)
    )
    links = aged(old.look_alikes, matrix, changed_users, int(counts.sum()))
    if links is None or len(changed) > _MANY_CHANGED * len(counts):
        features = _learn(bare, given, num_threads)[0]
    else:
        features = _patched(old, given, links, counts, changed, num_threads)
    model = with_features(
        bare,
        replace(features, weights=old.weights, is_launched=grown(old.is_launched, len(counts))),
    )
    users = model.users.copy()
    users[changed_users] = fold_in_users(model, matrix[changed_users], num_threads)
    model = replace(model, user_factors=users)
    return _held_back(model, matrix, num_threads) if len(changed) else model
