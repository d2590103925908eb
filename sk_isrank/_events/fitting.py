"""Fit an event model."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, clone

from .._base.factors import holding, model_of
from .._evaluation.holdouts import FEWEST_USERS
from .._isrank import ISRank
from .._links.weights import DEFAULT_WEIGHT, choose_weight
from .._sparse import count_columns
from .._validation.parameters import check
from .._validation.warn import warn
from .columns import Table, backend_of
from .feature_fitting import add_features
from .feature_tables import Tables, read_tables, warn_if_split
from .log import Columns, Log, read_log
from .model import EventModel, as_trained, final_model, model_input
from .pairs import Pairs
from .rows import Switches
from .term_fitting import fit_terms
from .terms import LearnedTerms
from .times import Duration, read_duration
from .trend import Fixed, Trend, bias_shifts, choose_trend, recent_counts
from .trial import Trial

# The automatic settings do not need a polished model.
_TRIAL_EPOCHS = 12


def _fit(estimator: BaseEstimator, pairs: Pairs) -> BaseEstimator:
    core = final_model(estimator.fit(model_input(estimator, pairs.matrix)))
    if (len(core.user_factors_), len(core.item_factors_)) != pairs.matrix.shape:
        raise ValueError("The pipeline's steps must keep one row a user and one column an item.")
    return estimator


def read_fixed(half_life: Duration, strength: float | str, log: Log) -> Fixed:
    """Return the trend's settings that are not automatic."""
    if log.times is None and (half_life, strength) != ("auto", "auto"):
        raise ValueError("half_life and trend_strength need time= to name a column.")
    return Fixed(
        None if half_life == "auto" else read_duration("half_life", half_life, log.clock.is_dated),
        None if strength == "auto" else check("trend_strength", strength),
    )


def given_weights(fixed: Fixed, core: ISRank) -> dict[str, float]:
    """Return the weights that the parameters fix."""
    given = {} if fixed.strength is None else {"trend": fixed.strength}
    if core.n_neighbors and core.neighbor_weight != "auto":
        given["neighbours"] = float(core.neighbor_weight)
    return given


def describe(template: BaseEstimator) -> dict[str, str]:
    """Return an estimator's parameters as text that is the same for a copy."""
    params = template.get_params(deep=False)
    return {name: repr(value).partition(" at 0x")[0] for name, value in params.items()}


def warn_of_strays(log: Log, pairs: Pairs) -> None:
    """Count the log's events that lie far outside the pairs' span."""
    assert log.times is not None
    if count := np.count_nonzero(~pairs.span.holds(log.times)):
        first, last = (log.clock.written(time) for time in pairs.span[:2])
        warn(
            f"{count:,} event(s) have a stray time, far outside the log's span from {first} to "
            f"{last}. They count for taste, but not as recent. If the log has only paused, that "
            "ends when more events follow."
        )


def _weigh_links(core: ISRank, trial: Trial, trend: Trend) -> None:
    """Give the links the weight that best predicts the trial's later events, beside the trend."""
    (before, held_out, *_), model = trial.split, model_of(core)
    if model.links is None or len(held_out.users) < FEWEST_USERS:
        return
    recent = recent_counts(before, trend.half_life)
    shifts = bias_shifts(count_columns(before.matrix), recent, trend.strength)
    queries, histories = (
        trial.model.users[held_out.users],
        as_trained(trial.estimator, held_out.seen),
    )
    weight = choose_weight(trial.model, queries, histories, held_out, core.num_threads, shifts)
    holding(core, replace(model, links=replace(model.links, weight=weight)))


def _trial_model(
    model: EventModel, trial: Trial, terms: LearnedTerms | None
) -> tuple[EventModel, csr_array] | None:
    """Return the trial with the model's weights, and its targets, unless they are too few."""
    if np.count_nonzero(np.diff(trial.split.targets.indptr)) < FEWEST_USERS:
        return None
    links = trial.model.links and trial.model.links.with_weight(model.core.neighbor_weight_)
    holding(final_model(trial.estimator), replace(trial.model, links=links))
    brief = replace(model, estimator=trial.estimator, pairs=trial.split.before, terms=terms)
    return brief, trial.split.targets


def fit_events(
    template: BaseEstimator,
    events: Table,
    columns: Columns,
    half_life: Duration,
    strength: float | str,
    switches: Switches,
    tables: Tables,
) -> EventModel:
    """Fit a clone of ``template``. With times, choose the settings that are "auto"."""
    if any(switches) and columns.time is None:
        raise ValueError(
            "sequential and repeats need time= to name a column: of dates, or of each event's "
            "position among its user's."
        )
    log, backend = read_log(events, columns), backend_of(events)
    if len(log.users) == 0:
        raise ValueError(
            "The table has no events to fit on: "
            + ("every value is 0." if len(events) else "it has columns, but no rows.")
        )
    final_model(template)  # Its message is clearer than the one that clone would give.
    estimator = clone(template)
    core = final_model(estimator)
    core.use_values = core.use_values or columns.value is not None
    fixed = read_fixed(half_life, strength, log)
    warn_if_split(tables, len(events))
    described = read_tables(tables, columns, log, None)

    # A random part would leave half of each basket in training, which flatters the links.
    is_weighed_later = log.times is not None and core.n_neighbors and core.neighbor_weight == "auto"
    tries_links = is_weighed_later or any(switches) or described.items is not None

    def fit_trial(earlier: Pairs) -> BaseEstimator:
        trial = clone(estimator)
        final_model(trial).set_params(
            iterations=min(core.iterations, _TRIAL_EPOCHS),
            n_neighbors=core.n_neighbors if tries_links else 0,
            neighbor_weight=DEFAULT_WEIGHT,
            early_stopping=False,
            verbose=False,
        )
        return _fit(trial, earlier)

    log.user_ids.warn_of_mistakes()
    log.item_ids.warn_of_mistakes()
    pairs, trend = log.pairs(), None
    if log.times is not None:
        warn_of_strays(log, pairs)
    if is_weighed_later:
        core.neighbor_weight = DEFAULT_WEIGHT
    _fit(estimator, pairs)
    if log.times is not None:
        trial = Trial(log, pairs.span, switches, fit_trial)
        trend = choose_trend(trial, fixed, core.num_threads)
        if is_weighed_later and not any(switches):
            _weigh_links(core, trial, trend)
    if is_weighed_later:
        core.neighbor_weight = "auto"
    ids = log.user_ids, log.item_ids
    model = EventModel(
        estimator, columns, *ids, pairs, trend, log.clock, backend, describe(template)
    )
    earlier_terms, later = None, None
    if any(switches):
        model, earlier_terms = fit_terms(model, trial, given_weights(fixed, core))
    if described.items is not None and log.times is not None:
        later = _trial_model(model, trial, earlier_terms)
    return add_features(model, described, later) if any(described) else model
