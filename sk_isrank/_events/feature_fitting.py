"""Fit and update what the tables of item and user features add to an event model."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from .._base.factors import holding, model_of
from .._evaluation.holdouts import FEWEST_USERS, thinned
from .._features.fitting import fit_features
from .._features.growth import grown_model
from .._features.profiles import learn_profiles
from .._features.weights import Trial
from .._isrank import settings_for
from .._sparse import entry_rows, resized, select_entries, without
from .._validation.features import FeatureMatrix
from .._validation.parameters import make_rng
from .encoder import Encoded
from .feature_tables import Described
from .model import EventModel, as_trained
from .rows import ONLY_NEW

# The end of a log says less about the weeks after it than a random part does about the rest.
_TRUST = 0.6


def _grown(model: EventModel, described: Described) -> EventModel:
    """Return the model with the users and items that only the tables have."""
    items, users = described
    user_ids, item_ids = (
        users.ids if users else model.user_ids,
        items.ids if items else model.item_ids,
    )
    shape, terms = (len(user_ids), len(item_ids)), model.terms
    if terms is not None and terms.successors is not None:
        terms = replace(terms, successors=terms.successors.grown(shape[1]))
    holding(model.core, grown_model(model_of(model.core), *shape))
    return replace(
        model,
        user_ids=user_ids,
        item_ids=item_ids,
        pairs=replace(model.pairs, matrix=resized(model.pairs.matrix, shape)),
        terms=terms,
    )


def _later_trial(brief: EventModel, targets: csr_array) -> Trial | None:
    targets = without(targets, brief.pairs.matrix)
    if len(users := thinned(np.flatnonzero(np.diff(targets.indptr)))) < FEWEST_USERS:
        return None
    pairs = brief.pairs_of(users)
    request = replace(
        brief.request(pairs, ONLY_NEW, users=users),
        histories=as_trained(brief.estimator, pairs.matrix),
    )
    return Trial(brief.predictor(ONLY_NEW), request, targets[users], _TRUST)


def add_features(
    model: EventModel, described: Described, later: tuple[EventModel, csr_array] | None
) -> EventModel:
    """Add the tables to a model of its events alone. ``later`` is a trial's model and targets."""
    (items, users), core = described, model.core
    matrix, model = as_trained(model.estimator, model.pairs.matrix), _grown(model, described)
    if items is not None:
        settings = settings_for(core).with_penalty(core.regularization_)
        trial, rng = later and _later_trial(*later), make_rng(core.random_state)
        holding(core, fit_features(model_of(core), items.features, matrix, settings, rng, trial))
        model = replace(model, item_encoder=items.encoder)
    if users is not None:
        predictor = model.predictor(model.default_row)
        profiles, is_used = learn_profiles(predictor, model.pairs.matrix, users.features)
        encoder = replace(users.encoder, keys=users.encoder.keys[is_used])
        model = replace(model, user_encoder=encoder, profiles=profiles)
        given = FeatureMatrix(users.features.matrix[:, is_used], encoder.groups)
        model = with_profiles(model, users._replace(features=given))
    return model


def with_profiles(model: EventModel, users: Encoded | None) -> EventModel:
    """Return the model with the given profiles, and none for the users who have events."""
    if (profiles := model.profiles) is None:
        return model
    is_new = np.diff(model.pairs.matrix.indptr) == 0
    if users is not None:
        listed = users.positions[is_new[users.positions]]
        profiles = profiles.with_rows(listed, users.features.matrix[listed, : len(profiles.scales)])
    return replace(model, profiles=profiles.keeping(is_new[profiles.users]))


def merged_features(model: EventModel, items: Encoded | None) -> FeatureMatrix | None:
    """Return every item's features, with the given rows in place of the model's."""
    if items is None or (features := model_of(model.core).features) is None:
        return None
    old = resized(features.matrix, items.features.matrix.shape)
    kept = select_entries(old, np.isin(entry_rows(old), items.positions, invert=True))
    return items.features._replace(matrix=kept + items.features.matrix)
