"""Fit, update and shrink a whole model: its factors, each of its terms, and their weights."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ._evaluation.holdouts import FEWEST_USERS
from ._factor_model import FactorModel
from ._scoring.model import Model, WeightTable, default_weights, rules_of
from ._scoring.term import ANYTHING, Inputs, Term
from ._terms import TERMS
from ._training.data import TrainingData
from ._training.fold_in import fold_in_users
from ._training.resize import grown_model, recounted_model, selected_model
from ._training.update import update_from_all, update_from_some
from ._tuning.drift import following
from ._tuning.hold_out import hold_out
from ._tuning.new_items import held_back
from ._tuning.trial import fit_trial
from ._tuning.weights import choose_weights, free_rules


def _with_given(
    table: WeightTable, terms: Iterable[Term | type[Term]], inputs: Inputs
) -> WeightTable:
    """Return a table with the weights that the parameters fix."""
    given = {name: inputs.given(rule.parameter) for name, rule in rules_of(terms).items()}
    fixed = {name: weight for name, weight in given.items() if weight is not None}
    return {kind: {n: fixed.get(n, w) for n, w in each.items()} for kind, each in table.items()}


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


def add_terms(factors: FactorModel, inputs: Inputs, rng: np.random.Generator) -> Model:
    """Return trained factors with the terms that the inputs ask for, and with chosen weights."""
    kinds, shape = [kind for kind in TERMS if kind.is_wanted(inputs)], inputs.pairs.matrix.shape
    factors, everyone = grown_model(factors, *shape), np.arange(shape[0])
    weights, held = _with_given(default_weights(kinds), kinds, inputs), None
    if free_rules(kinds, inputs):
        held = hold_out(inputs, any(kind.needs_order for kind in kinds), ANYTHING in weights, rng)
    if held is None or len(held.users) < FEWEST_USERS or held.earlier.matrix.nnz == 0:
        terms = [kind.fit(inputs, factors) for kind in kinds]
    else:
        earlier = replace(inputs, pairs=held.earlier)
        trial = grown_model(fit_trial(earlier, held.users, rng), *shape)
        both = [kind.fit_with_trial(inputs, factors, earlier, trial) for kind in kinds]
        tried = tuple(term for _, term in both)
        model = Model(_served(trial, tried, earlier, held.users), tried, weights)
        terms, weights = [term for term, _ in both], choose_weights(model, earlier, held)
    return held_back(
        Model(_served(factors, terms, inputs, everyone), tuple(terms), weights), inputs
    )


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
    return held_back(Model(_served(factors, terms, inputs, changed), terms, weights), inputs)


def select_model(model: Model, users: np.ndarray, items: np.ndarray) -> Model:
    """Return the model of the users and the items at some positions, with the same scores."""
    terms = tuple(term.select(users, items) for term in model.terms)
    return Model(selected_model(model.factors, users, items), terms, model.weights)


def relearn_model(model: Model, inputs: Inputs, rng: np.random.Generator) -> Model:
    """Return a model from which the events that the inputs lack cannot be worked out.

    Whatever is a function of the events is computed again, or its difference would show them.
    """
    data, nobody = TrainingData.of(inputs.histories, False), np.empty(0, np.intp)
    factors = recounted_model(trained_factors(model), data, inputs.settings, rng)
    terms = tuple(term.relearn(inputs, factors) for term in model.terms)
    return Model(_served(factors, terms, inputs, nobody), terms, model.weights)
