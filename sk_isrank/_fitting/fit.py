"""A whole fit, as the steps of ``docs/method.rst``: the factors, a trial, and the terms."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .._data.checks import check_links, make_rng
from .._evaluation.holdouts import HoldOut
from .._kernels.sparse import resized
from .._pris.factors import FactorModel
from .._pris.fit import EarlyStopping, Observer, fit_factors, stage, warn_if_poor
from .._pris.resize import grown_model
from .._pris.settings import TrainingData, auto_regularization
from .._serving.model import Model, default_weights
from .._terms import TERMS
from .._terms.term import ANYTHING, ONLY_NEW, Inputs, Term, Trial
from .choices import Choices
from .cold_items import limit_cold_items, mix_in_features
from .findings import gains, measure_terms
from .trial import fit_trial, hold_out_events
from .weights import choose_weights, free_rules, with_given_weights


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
        model, n_missed = _run_trial(inputs, factors, classes, held, rng)
        # Each of the trial's terms is freed as soon as the whole log's replaces it.
        terms = list(model.terms)
        model = Model(weights=model.weights, findings=model.findings)
        del held
        for place in range(len(terms)):
            with stage(f"Learning the {terms[place].title}", is_shown):
                terms[place] = terms[place].after_trial(inputs, factors, n_missed)

    factors = mix_in_features(factors, terms, inputs, np.arange(len(factors.users)))
    default_list = ANYTHING if inputs.params.get("repeats") is True else ONLY_NEW
    model = replace(model, factors=factors, terms=tuple(terms), default_list=default_list)
    return limit_cold_items(model, inputs)


def _train_factors(
    inputs: Inputs, start: FactorModel, rng: np.random.Generator, observer: Observer | None
) -> FactorModel:
    """Return factors for all the users and items, also for those that only have features."""
    params, settings = inputs.params, inputs.settings
    matrix = resized(inputs.histories, inputs.trained_shape)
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
    return grown_model(factors, *inputs.pairs.matrix.shape)


def _run_trial(
    inputs: Inputs,
    factors: FactorModel,
    classes: list[type[Term]],
    held: HoldOut,
    rng: np.random.Generator,
) -> tuple[Model, int]:
    """Return a trial's terms that gain, with weights and findings, and how many pairs it lacked."""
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
        dropped = {}
        for term in reversed(tried):
            least_gain = term.least_gain(trial.inputs)
            if least_gain is not None and not gains(term, least_gain, model, choices):
                model = model.without(term)
                dropped[term.name] = 0.0
    with stage("Refining them, and choosing their weights", is_shown):
        kept = [term.refine(trial) for term in model.terms]
        if kept != tried:
            model, choices = _choose_weights(served, kept, trial)
        findings = measure_terms(model, held, choices)
    findings = {list_type: found | dropped for list_type, found in findings.items()}
    n_missed = inputs.pairs.matrix.nnz - trial.inputs.pairs.matrix.nnz
    return replace(model, findings=findings), n_missed


def _choose_weights(
    factors: FactorModel, terms: list[Term], trial: Trial
) -> tuple[Model, Mapping[str, Choices]]:
    """Offer candidates, regress, and compare with the baselines. Also return the choices."""
    usual = with_given_weights(default_weights(terms), terms, trial.inputs)
    model = Model(factors, tuple(terms), usual)
    choices = Choices.of(model, trial.inputs, trial.held).by_list()
    return replace(model, weights=choose_weights(model, trial.inputs, choices)), choices
