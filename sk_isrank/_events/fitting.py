"""Fit and update an event model."""

import copy
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator, clone

from .._validation.matrices import select_entries
from .._validation.parameters import check
from .columns import Table, backend_of
from .log import Columns, Log, Pairs, read_log
from .model import EventModel, final_model, model_input
from .times import Duration, read_duration
from .trend import Factors, Fixed, choose_trend, revise_trend

# The trend's settings do not need a polished model.
_TRIAL_EPOCHS = 12


def _fit(estimator: BaseEstimator, pairs: Pairs) -> BaseEstimator:
    core = final_model(estimator.fit(model_input(estimator, pairs.matrix)))
    if (len(core.user_factors_), len(core.item_factors_)) != pairs.matrix.shape:
        raise ValueError("The pipeline's steps must keep one row a user and one column an item.")
    return estimator


def _read_fixed(half_life: Duration, strength: float | str, log: Log) -> Fixed:
    if log.times is None and (half_life, strength) != ("auto", "auto"):
        raise ValueError("half_life and trend_strength need time= to name a column.")
    return Fixed(
        None if half_life == "auto" else read_duration("half_life", half_life, log.is_dated),
        None if strength == "auto" else check("trend_strength", strength),
    )


def fit_events(
    template: BaseEstimator,
    events: Table,
    columns: Columns,
    half_life: Duration,
    strength: float | str,
) -> EventModel:
    """Fit a clone of ``template``. With times, choose the trend's settings that are "auto"."""
    log, backend = read_log(events, columns), backend_of(events)
    if len(log.users) == 0:
        raise ValueError("The table has no events to fit on.")
    final_model(template)  # Its message is clearer than the one that clone would give.
    estimator = clone(template)
    core = final_model(estimator)
    core.use_values = core.use_values or columns.value is not None
    fixed = _read_fixed(half_life, strength, log)

    def fit_trial(earlier: Pairs) -> Factors:
        trial = clone(estimator)
        epochs = min(core.iterations, _TRIAL_EPOCHS)
        final_model(trial).set_params(iterations=epochs, early_stopping=False, verbose=False)
        fitted = final_model(_fit(trial, earlier))
        return fitted.user_factors_, fitted.item_factors_

    pairs, trend = log.pairs(), None
    _fit(estimator, pairs)
    if log.times is not None:
        trend = choose_trend(log, fixed, fit_trial, core.num_threads)
    return EventModel(
        estimator, columns, log.user_ids, log.item_ids, pairs, trend, log.is_dated, backend
    )


def update_events(
    model: EventModel, events: Table, half_life: Duration, strength: float | str
) -> EventModel:
    """Return a model that also knows the new events."""
    log = read_log(events, model.columns, model.user_ids, model.item_ids)
    if len(log.users) == 0:
        return model
    if log.is_dated != model.is_dated:
        kinds = ("numbers", "dates")
        raise ValueError(
            f"The new times are {kinds[log.is_dated]}, and the known ones {kinds[model.is_dated]}."
        )
    fixed, trend = _read_fixed(half_life, strength, log), model.trend
    pairs = log.after(model.pairs).pairs()
    is_active = np.bincount(log.users, minlength=len(log.user_ids)) > 0
    matrix = model_input(model.estimator, pairs.matrix)
    changed = select_entries(matrix, np.repeat(is_active, np.diff(matrix.indptr)))
    # An update replaces the estimator's model and changes no array, so a shallow copy is enough.
    estimator = copy.copy(model.estimator).partial_fit(changed)
    if trend is not None:
        factors = model.core.user_factors_, model.core.item_factors_
        trend = revise_trend(trend, fixed, model.pairs, pairs, factors, estimator.num_threads)
    return replace(
        model,
        estimator=estimator,
        user_ids=log.user_ids,
        item_ids=log.item_ids,
        pairs=pairs,
        trend=trend,
    )
