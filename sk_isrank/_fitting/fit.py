"""A whole fit, as the steps of ``docs/method.rst``: the factors, a trial, and the terms."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from sklearn.base import clone

from .._data.checks import check_links, make_rng
from .._data.pairs import Pairs
from .._evaluation.holdouts import HoldOut, hold_out
from .._kernels.arrays import mapped
from .._kernels.sparse import resize
from .._kernels.threads import in_parallel
from .._pris.factors import FactorModel
from .._pris.fit import (
    EarlyStopping,
    Observer,
    fit_factors,
    run_epochs,
    stage,
    start_training,
    warn_if_poor,
)
from .._pris.fold_in import count_steps, fold_in_users
from .._pris.settings import TrainingData, auto_regularization
from .._pris.update import grow_model
from .._serving.model import Model, default_weights
from .._terms import TERMS
from .._terms.links import typical_count
from .._terms.term import ANYTHING, ONLY_NEW, Inputs, Term, Trial
from .choices import Choices
from .cold_items import limit_cold_items, mix_in_features
from .findings import gains, measure_terms
from .likelihood import sharpness_of
from .weights import choose_live_weights, choose_weights, free_rules, with_given_weights

# Weights do not need polished factors, so a trial has half the epochs, and at most this many
# epochs and draws.
_EPOCHS, _NEGATIVES = 6, 32
# A trial can do without this share of the events.
_SPARE_SHARE = 0.2
# A trial on a longer log than this has a sample of the users. Links need density to show their
# worth, so the item of a typical event keeps this many users.
_AMPLE_EVENTS, _AMPLE_USERS, _AMPLE_AUDIENCE = 10_000_000, 100_000, 100
# A session ends with a pause of this share of the log's duration, or nine hours in a year.
_SESSION_SHARE = 1e-3


def fit_model(
    inputs: Inputs, start: FactorModel | None = None, observer: Observer | None = None
) -> Model:
    """Fit the factors and every term that the inputs ask for, and choose their weights."""
    rng = make_rng(inputs.params["random_state"])
    factors = _train_factors(inputs, start or FactorModel(), rng, observer)
    inputs = replace(inputs, settings=inputs.settings.with_penalty(factors.loss.regularization))
    classes = [term for term in TERMS if term.is_wanted(inputs)]
    is_shown = inputs.settings.show_progress
    if inputs.pairs.has_times:
        with stage("Forecasting", is_shown):
            _ = inputs.forecast  # It needs the events' weights, which the hold-out frees.

    held = hold_out_events(inputs, classes, rng) if free_rules(classes, inputs) else None
    terms: list[Term] = []
    if held is None:
        for term_class in classes:
            if not term_class.least_gain(inputs):
                with stage(f"Learning the {term_class.title}", is_shown):
                    terms.append(term_class.fit(inputs, factors))
        model = Model(weights=with_given_weights(default_weights(terms), terms, inputs))
    else:
        model, earlier = _run_trial(inputs, factors, classes, held, rng)
        n_missed = inputs.pairs.matrix.nnz - earlier.pairs.matrix.nnz
        # Each of the trial's terms is freed as soon as the whole log's replaces it.
        terms = list(model.terms)
        model = Model(weights=model.weights, findings=model.findings, sharpness=model.sharpness)
        del held, earlier
        for place in range(len(terms)):
            with stage(f"Learning the {terms[place].title}", is_shown):
                terms[place] = terms[place].after_trial(inputs, factors, n_missed)

    factors = mix_in_features(factors, terms, inputs, np.arange(len(factors.users)))
    default_list = ANYTHING if inputs.params.get("repeats") is True else ONLY_NEW
    model = replace(model, factors=factors, terms=tuple(terms), default_list=default_list)
    return limit_cold_items(replace(model, session_gap=_session_gap(inputs.pairs)), inputs)


def _session_gap(pairs: Pairs) -> float:
    has_dates = pairs.has_times and not pairs.are_positions
    return _SESSION_SHARE * pairs.span.duration if has_dates else 0.0


def _train_factors(
    inputs: Inputs, start: FactorModel, rng: np.random.Generator, observer: Observer | None
) -> FactorModel:
    """Return factors for all the users and items, also for those that only have features."""
    params, settings = inputs.params, inputs.settings
    matrix = resize(inputs.histories, inputs.trained_shape)
    check_links(matrix.shape[1], int(inputs.given("n_neighbors") or 0))
    data = TrainingData.of(matrix, settings.loss.use_values, None, inputs.pairs.user_weights)
    automatic_penalty = auto_regularization(data, settings)
    if params["regularization"] == "auto":
        settings = settings.with_penalty(automatic_penalty)
    stopping = None
    if params["early_stopping"]:
        share, patience = params["validation_fraction"], params["n_iter_no_change"]
        stopping = EarlyStopping(matrix, share, patience, params["k"], rng)
    factors = fit_factors(data, settings, start, rng, stopping, observer)
    warn_if_poor(factors, data, automatic_penalty)
    return grow_model(factors, *inputs.pairs.matrix.shape)


def _run_trial(
    inputs: Inputs,
    factors: FactorModel,
    classes: list[type[Term]],
    held: HoldOut,
    rng: np.random.Generator,
) -> tuple[Model, Inputs]:
    """Return a trial's terms that gain, with weights and findings, and what it learned from."""
    is_shown = inputs.settings.show_progress
    with stage("Fitting a trial without them", is_shown):
        trial = fit_trial(inputs, held, rng)
    tried = []
    for term_class in classes:
        with stage(f"Trying the {term_class.title}", is_shown):
            tried.append(term_class.fit_trial(inputs, factors, trial))
    served = mix_in_features(trial.factors, tried, trial.inputs, held.users)

    with stage("Choosing the terms", is_shown):
        model, choices = _choose_weights(served, tried, trial)
        model = _keep_gaining(model, trial, choices, are_live=False)
    with stage("Refining them, and choosing their weights", is_shown):
        kept = [term.refine(trial) for term in model.terms]
        if kept != tried:
            model, choices = _choose_weights(served, kept, trial)
        findings = measure_terms(model, trial, choices) if inputs.is_summarized else {}
    with stage("Choosing the weights of live lists", is_shown):
        model = replace(model, session_gap=_session_gap(inputs.pairs))
        weights, live = choose_live_weights(model, trial.inputs, held)
        model = replace(model, weights=weights)
        if new := {key: each for key, each in live.items() if key.startswith(ONLY_NEW)}:
            model = _keep_gaining(model, trial, new, are_live=True)
        model = _calibrate(model, {**choices, **live})
    dropped = {term.name: 0.0 for term in tried if model.find(type(term)) is None}
    findings = {list_type: found | dropped for list_type, found in findings.items()}
    return replace(model, findings=findings), trial.inputs


def _calibrate(model: Model, lists: Mapping[str, Choices]) -> Model:
    """Measure each type of list's sharpness. A live list without choices has the night's."""

    def measure(key: str) -> float:
        return sharpness_of(lists[key], model.predictor.weights_for(key))

    keys = [key for key in model.weights if key in lists]
    found = dict(zip(keys, in_parallel(measure, keys), strict=True))
    sharpness = {
        key: found.get(key, found.get(key.partition(".")[0], 1.0)) for key in model.weights
    }
    return replace(model, sharpness=sharpness)


def _keep_gaining(
    model: Model, trial: Trial, lists: Mapping[str, Choices], are_live: bool
) -> Model:
    """Drop the terms that gain too little, of those that are first judged on such lists."""
    for term in reversed(model.terms):
        least_gain = term.least_gain(trial.inputs)
        is_judged = all(rule.is_live for rule in term.rules.values()) == are_live
        if is_judged and least_gain is not None and not gains(term, least_gain, model, lists):
            model = model.without(term)
    return model


def _choose_weights(
    factors: FactorModel, terms: list[Term], trial: Trial
) -> tuple[Model, Mapping[str, Choices]]:
    """Offer candidates, regress, and compare with the baselines. Also return the choices."""
    usual = with_given_weights(default_weights(terms), terms, trial.inputs)
    model = Model(factors, tuple(terms), usual)
    choices = Choices.of(model, trial.inputs, trial.held).by_list()
    return replace(model, weights=choose_weights(model, trial.inputs, choices)), choices


def _sample_users(inputs: Inputs, rng: np.random.Generator) -> Pairs:
    pairs, (n_users, n_items) = inputs.pairs, inputs.pairs.matrix.shape
    if (n_events := max(len(pairs.times), pairs.matrix.nnz)) <= _AMPLE_EVENTS:
        return pairs
    audience = typical_count(inputs.counts)
    share = max(_AMPLE_EVENTS / n_events, _AMPLE_USERS / n_users, _AMPLE_AUDIENCE / audience)
    if share >= 1:
        return pairs
    pairs.clear_cache()
    return pairs.among(rng.random(n_users) < share, np.ones(n_items, bool))


def _trial_events(held: HoldOut) -> Pairs:
    """Return the earlier events, but not those of the held-out users if they stand for visitors.

    A model that has trained on a session rates its items too highly for the weights to suit a
    visitor's.
    """
    if not held.are_visitors:
        return held.earlier
    earlier = held.earlier
    n_users, n_items = earlier.matrix.shape
    is_other = np.isin(np.arange(n_users), held.users, invert=True)
    is_spare = 1 - is_other[earlier.users].mean() < _SPARE_SHARE
    return earlier.among(is_other, np.ones(n_items, bool)) if is_spare else earlier


def _fit_briefly(earlier: Inputs, held: HoldOut, rng: np.random.Generator) -> FactorModel:
    settings, histories = earlier.settings, earlier.histories
    epochs = min(-(-settings.iterations // 2), _EPOCHS)
    loss = replace(settings.loss, n_negatives=min(settings.loss.n_negatives, _NEGATIVES))
    brief = replace(settings, sampler=clone(settings.sampler), iterations=epochs, loss=loss)
    data = TrainingData.of(resize(histories, earlier.trained_shape), settings.loss.use_values)
    trainer = start_training(data, replace(brief, show_progress=False), FactorModel(), rng)
    trial = run_epochs(trainer)
    trial = replace(trial, fold_in_steps=count_steps(settings))
    vectors = mapped(np.zeros((histories.shape[0], trial.items.shape[1]), trial.items.dtype))
    theirs = earlier.prepare(held.earlier.matrix[held.users])[:, : len(trial.items)]
    vectors[held.users] = fold_in_users(trial, theirs, *settings.hardware)
    return replace(trial, user_factors=vectors)


def hold_out_events(
    inputs: Inputs, classes: list[type[Term]], rng: np.random.Generator
) -> HoldOut | None:
    """Return the hold-out for some terms, unless the log is too small to choose anything on."""
    only_next = any(term.needs_order for term in classes)
    repeats = ANYTHING in default_weights(classes)
    with stage("Holding out events", inputs.settings.show_progress):
        pairs = _sample_users(inputs, rng)
        held = hold_out(pairs, only_next, repeats, rng, inputs.item_features)
    pairs.clear_cache()
    are_sessions = repeats and pairs.has_times and pairs.are_positions
    return held._replace(are_visitors=are_sessions) if held.is_ample else None


def fit_trial(inputs: Inputs, held: HoldOut, rng: np.random.Generator) -> Trial:
    """Fit factors without the held-out events."""
    earlier = replace(inputs, pairs=_trial_events(held))
    factors = _fit_briefly(earlier, held, rng)
    return Trial(earlier, grow_model(factors, *inputs.pairs.matrix.shape), held)
