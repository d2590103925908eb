"""Fit, update and shrink a whole model: its factors, each of its terms, and their weights."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from operator import methodcaller
from typing import TypeVar

import numpy as np

from .._pris.factors import FactorModel
from .._pris.fit import stage
from .._pris.fold_in import fold_in_users
from .._pris.resize import grown_model, recounted_model, selected_model
from .._pris.settings import TrainingData
from .._pris.update import update_from_all, update_from_some
from .._serving.model import Model, WeightTable, default_weights, rules_of
from .._terms import TERMS
from .._terms.term import ANYTHING, ONLY_NEW, Inputs, Term, Trial
from .choices import Choices
from .cold_items import held_back
from .findings import gains, measure
from .trial import start_trial
from .update import following
from .weights import choose_weights, free_rules

TermOrClass = TypeVar("TermOrClass", Term, type[Term])


def _with_given(
    table: WeightTable, terms: Iterable[Term | type[Term]], inputs: Inputs
) -> WeightTable:
    """Return a table with the weights that the parameters fix."""
    given = {name: inputs.given(rule.parameter) for name, rule in rules_of(terms).items()}
    fixed = {name: weight for name, weight in given.items() if weight is not None}
    return {key: {n: fixed.get(n, w) for n, w in each.items()} for key, each in table.items()}


def _served(
    trained: FactorModel, terms: Iterable[Term], inputs: Inputs, users: np.ndarray
) -> FactorModel:
    """Let the terms change the items' rows. If any does, fold some users in again."""
    factors = trained
    for term in terms:
        factors = term.mix_into(factors)
    if factors is trained:
        return factors
    vectors = factors.users.copy()
    vectors[users] = fold_in_users(factors, inputs.histories[users], inputs.settings.num_threads)
    return replace(factors, user_factors=vectors)


def trained_factors(model: Model) -> FactorModel:
    """Return the factors that the events alone gave, from which training can go on."""
    factors = model.factors
    for term in reversed(model.terms):
        factors = term.take_out_of(factors)
    return factors


def _fit_each(
    given: Iterable[TermOrClass], verb: str, inputs: Inputs, fit: Callable[[TermOrClass], Term]
) -> tuple[Term, ...]:
    terms = []
    for each in given:
        with stage(f"{verb} the {each.title}", inputs.settings.show_progress):
            terms.append(fit(each))
    return tuple(terms)


def _in_order(terms: Iterable[Term]) -> tuple[Term, ...]:
    return tuple(sorted(terms, key=lambda term: TERMS.index(type(term))))


def _weighed(
    factors: FactorModel, terms: tuple[Term, ...], trial: Trial
) -> tuple[Model, Mapping[str, Choices]]:
    """Return a trial's model with chosen weights, and the choices on which they were chosen."""
    model = Model(factors, terms, _with_given(default_weights(terms), terms, trial.inputs))
    lists = Choices.of(model, trial.inputs, trial.held).by_list()
    return replace(model, weights=choose_weights(model, trial.inputs, lists)), lists


def _judged(tried: tuple[Term, ...], trial: Trial) -> Model:
    """Return the trial's model, with the terms that gain, their weights, and its findings."""
    factors, dropped = _served(trial.factors, tried, trial.inputs, trial.held.users), {}
    with stage("Choosing the terms", is_shown := trial.inputs.settings.show_progress):
        model, lists = _weighed(factors, tried, trial)
        for term in reversed(tried):
            if term.is_optional(trial.inputs) and not gains(term, model, lists):
                model, dropped[term.name] = model.without(term), 0.0
    with stage("Refining them, and choosing their weights", is_shown):
        if (kept := tuple(term.refined(trial) for term in model.terms)) != tried:
            model, lists = _weighed(factors, kept, trial)
        findings = measure(model, trial.held, lists)
    return replace(model, findings={key: found | dropped for key, found in findings.items()})


def _tried(
    classes: list[type[Term]], factors: FactorModel, inputs: Inputs, rng: np.random.Generator
) -> tuple[list[Term], Model, int] | None:
    """Return the terms that a trial keeps, their weights, and how many pairs it lacked."""
    if (trial := start_trial(inputs, classes, ANYTHING in default_weights(classes), rng)) is None:
        return None
    tried = _fit_each(classes, "Trying", inputs, lambda cls: cls.fit_trial(inputs, factors, trial))
    model, missed = _judged(tried, trial), inputs.pairs.matrix.nnz - trial.inputs.pairs.matrix.nnz
    return list(model.terms), Model(weights=model.weights, findings=model.findings), missed


def add_terms(factors: FactorModel, inputs: Inputs, rng: np.random.Generator) -> Model:
    """Return trained factors with the terms that the inputs ask for, and with chosen weights."""
    classes, shape = [cls for cls in TERMS if cls.is_wanted(inputs)], inputs.pairs.matrix.shape
    factors = grown_model(factors, *shape)
    fit = methodcaller("fit", inputs, factors)
    terms = _fit_each([cls for cls in classes if cls.is_learned_first], "Learning", inputs, fit)
    if free_rules(classes, inputs) and (outcome := _tried(classes, factors, inputs, rng)):
        tried, model, n_missed = outcome
        each = (tried.pop(0) for _ in range(len(tried)))  # Each is freed once it is replaced.
        finish = methodcaller("after_trial", inputs, factors, n_missed)
        terms += _fit_each((t for t in each if not t.is_learned_first), "Learning", inputs, finish)
    else:
        rest = [cls for cls in classes if not (cls.least_gain or cls.is_learned_first)]
        terms += _fit_each(rest, "Learning", inputs, fit)
        model = Model(weights=_with_given(default_weights(_in_order(terms)), terms, inputs))
    terms = _in_order(terms)
    served = _served(factors, terms, inputs, np.arange(shape[0]))
    default = ANYTHING if inputs.params.get("repeats") is True else ONLY_NEW
    return held_back(replace(model, factors=served, terms=terms, default_list=default), inputs)


def update_model(
    model: Model, inputs: Inputs, changed: np.ndarray, rng: np.random.Generator
) -> Model:
    """Return the model after some users' histories have changed."""
    matrix, settings, previous = inputs.histories, inputs.settings, trained_factors(model)
    if inputs.is_partial:
        factors = update_from_some(matrix, settings, previous, rng)
    else:
        factors = update_from_all(
            matrix, changed, settings, previous, rng, inputs.pairs.user_weights
        )
    terms = tuple(term.update(inputs, factors, changed) for term in model.terms)
    weights = _with_given(following(model, inputs, changed), terms, inputs)
    factors = _served(factors, terms, inputs, changed)
    return held_back(replace(model, factors=factors, terms=terms, weights=weights), inputs)


def select_model(model: Model, users: np.ndarray, items: np.ndarray) -> Model:
    """Return the model of the users and the items at some positions, with the same scores."""
    terms = tuple(term.select(users, items) for term in model.terms)
    factors = selected_model(model.factors, users, items)
    return replace(model, factors=factors, terms=terms, histories=None)


def relearn_model(model: Model, inputs: Inputs, rng: np.random.Generator) -> Model:
    """Return a model from which the events that the inputs lack cannot be worked out.

    Whatever is a function of the events is computed again, or its difference would show them.
    """
    data, nobody = TrainingData.of(inputs.histories, False), np.empty(0, np.intp)
    factors = recounted_model(trained_factors(model), data, inputs.settings, rng)
    terms = tuple(term.relearn(inputs, factors) for term in model.terms)
    return replace(model, factors=_served(factors, terms, inputs, nobody), terms=terms)
