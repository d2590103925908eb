"""Bring an event model up to date with new events and features."""

import copy
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator, clone

from .._base.factors import model_of
from .._features.rows import without_features
from .._isrank import ISRank
from .._validation.warn import warn
from ..samplers._saved import SavedProposal
from .columns import Table
from .feature_fitting import merged_features, with_profiles
from .feature_tables import Tables, read_tables, with_ids
from .fitting import describe, given_weights, read_fixed, warn_of_strays
from .log import Columns, Log, read_log
from .model import EventModel, model_input
from .rows import Switches
from .term_fitting import update_terms
from .times import Duration
from .trend import revise_trend


def _read_update(model: EventModel, events: Table, columns: Columns) -> Log:
    """Return the events that the model does not have yet."""
    for role in ("value", "time"):
        if (getattr(columns, role) is None) != (getattr(model.columns, role) is None):
            raise ValueError(
                f"The model was fitted with {role}={getattr(model.columns, role)!r}. Call fit to "
                "add or drop that column."
            )
    if events is None:
        nobody, no_times = np.empty(0, np.int32), None if columns.time is None else np.empty(0)
        return Log(model.user_ids, model.item_ids, nobody, nobody, None, no_times, model.clock)
    log = read_log(events, columns, model.user_ids, model.item_ids, model.clock.day_first)
    if log.times is None or len(log.users) == 0:
        return log
    if log.clock.is_dated != model.clock.is_dated:
        new, known = (("numbers", "dates")[clock.is_dated] for clock in (log.clock, model.clock))
        raise ValueError(f"The new times are {new}, and the known ones {known}.")
    is_stored = model.pairs.holds(log.users, log.items, log.times)
    if count := np.count_nonzero(is_stored):
        warn(
            f"Skipped {count:,} event(s) that the model already has, with the same user, item and "
            "time. last_time_ says where its events end."
        )
    return log.select(~is_stored)


def _next_estimator(model: EventModel, template: BaseEstimator) -> ISRank:
    """Return the fitted estimator, with the parameters that were set on the template since."""
    # An update replaces the estimator's model and changes no array, so a shallow copy is enough.
    estimator, params = copy.copy(model.core), template.get_params(deep=False)
    for name, text in describe(template).items():
        # A loaded template's proposal is the model's own, as it was before any item was forgotten.
        is_loaded = isinstance(params[name], SavedProposal)
        if model.template_params.get(name, text) != text and not is_loaded:
            setattr(estimator, name, clone(params[name], safe=False))
    estimator.use_values = estimator.use_values or model.columns.value is not None
    return estimator


def update_events(
    model: EventModel,
    template: BaseEstimator,
    events: Table,
    columns: Columns,
    half_life: Duration,
    strength: float | str,
    switches: Switches,
    tables: Tables,
) -> EventModel:
    """Return a model that also knows the new events, if any, and the new rows of features."""
    if switches != model.switches:
        raise ValueError(
            "The model was fitted with sequential={} and repeats={}. Call fit to change "
            "that.".format(*model.switches)
        )
    log = _read_update(model, events, columns)
    described = read_tables(tables, columns, log, model)
    if len(log.users) == 0 and not any(described):
        return model
    if len(log.users) == 0:
        log = replace(log, clock=model.clock)
    fixed, trend = read_fixed(half_life, strength, log), model.trend
    log.user_ids.warn_of_mistakes(len(model.user_ids))
    log.item_ids.warn_of_mistakes(len(model.item_ids))
    log = with_ids(log, described)
    pairs, estimator = model.pairs.merged(log.pairs()), _next_estimator(model, template)
    if trend is not None:
        warn_of_strays(log, pairs)
        known = without_features(model_of(model.core))
        trend = revise_trend(trend, fixed, model.pairs, pairs, known, estimator.num_threads)
    estimator.partial_fit(
        model_input(estimator, pairs.matrix),
        changed_users=np.unique(log.users),
        item_features=merged_features(model, described.items),
    )
    updated = replace(
        model,
        estimator=estimator,
        columns=columns,
        user_ids=log.user_ids,
        item_ids=log.item_ids,
        pairs=pairs,
        trend=trend,
        statistics=None,
        clock=log.clock,
        template_params=describe(template),
        item_encoder=described.items.encoder if described.items else model.item_encoder,
    )
    updated = with_profiles(updated, described.users)
    if model.terms is None:
        return updated
    return update_terms(model, updated, log, given_weights(fixed, estimator))
