"""Fit, update and shrink a whole model: its factors, each of its terms, and their weights."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ._evaluation.holdouts import FEWEST_USERS
from ._factor_model import FactorModel
from ._history.pairs import Pairs
from ._history.span import WINDOW
from ._scoring.model import Model, WeightTable, default_weights, rules_of
from ._scoring.term import ANYTHING, ONLY_NEW, Inputs, Term
from ._sparse import select_entries
from ._terms import TERMS
from ._training.fold_in import fold_in_users
from ._training.resize import grown_model, selected_model
from ._training.update import update_from_all, update_from_some
from ._tuning.hold_out import hold_out, sampled
from ._tuning.offsets import held_back
from ._tuning.trial import fit_trial
from ._tuning.weights import Search

# An update that would move a weight by less than this share of the way is not worth a search.
_LEAST_MOVE = 0.002
# A few users can do, since they move a weight little, and many updates average their noise.
_FEWEST_REVISERS = 3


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
    """Let the terms change the items' rows. If that moves a trained item, fold users in again."""
    factors = trained
    for term in terms:
        factors = term.mix_into(factors)
    if factors.predicted_shares is None or not factors.predicted_shares[factors.counts > 0].any():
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
    has_setting = any(kind.settings_to_try(inputs) for kind in kinds)
    if has_setting or any(
        inputs.given(rule.parameter) is None for rule in rules_of(kinds).values()
    ):
        held = hold_out(inputs, any(kind.needs_order for kind in kinds), ANYTHING in weights, rng)
    if held is None or len(held.users) < FEWEST_USERS or held.earlier.matrix.nnz == 0:
        terms = [kind.fit(inputs, factors) for kind in kinds]
    else:
        earlier = replace(inputs, pairs=held.earlier)
        # A regression from profiles learns from every user's vector.
        users = held.users if inputs.user_features is None else everyone
        trial = grown_model(fit_trial(earlier, users, rng), *shape)
        both = [kind.fit_with_trial(inputs, factors, earlier, trial) for kind in kinds]
        tried = tuple(term for _, term in both)
        model = Model(_served(trial, tried, earlier, users), tried, weights)
        search = Search(model, earlier, held, inputs)
        weights = search.choose()
        terms = [_with_setting(term, search, inputs, 1.0) for term, _ in both]
    return held_back(
        Model(_served(factors, terms, inputs, everyone), tuple(terms), weights), inputs
    )


def _with_setting(term: Term, search: Search, inputs: Inputs, share: float) -> Term:
    value = search.settings.get(type(term))
    return term if value is None else term.with_setting(value, inputs, share)


def _revised(model: Model, known: Pairs, inputs: Inputs) -> Model:
    """Move the weights that describe the present towards those that would have foreseen an update.

    The model is its own trial. A small update is weak evidence, so only one as large as the
    held-out end of a log moves them all the way.
    """
    pairs, (n_users, n_items) = inputs.pairs, known.matrix.shape
    current = [(t, name) for t in model.terms for name, rule in t.rules.items() if rule.is_current]
    current = [
        (term, name)
        for term, name in current
        if term.settings_to_try(inputs) or inputs.given(term.rules[name].parameter) is None
    ]
    n_added = len(pairs.times) - len(known.times)
    if not current or n_added < max(_FEWEST_REVISERS, _LEAST_MOVE * WINDOW * pairs.matrix.nnz):
        return model
    is_later, earlier = pairs.latest > known.span.last, replace(inputs, pairs=known)
    later = select_entries(pairs.matrix, is_later)[:n_users, :n_items]
    held = sampled(known, later, np.ones(n_users, bool), repeats=False)
    search, share = Search(model, earlier, held, inputs), min(float(is_later.mean()) / WINDOW, 1.0)
    offer, weights = search.offer(ONLY_NEW, [term for term, _ in current]), model.weights
    for term, name in current:
        best = search.along_grid(offer, ONLY_NEW, weights[ONLY_NEW], term, name, _FEWEST_REVISERS)
        move = share * (best - weights[ONLY_NEW][name])
        weights = {
            kind: {n: max(w + move, 0.0) if n == name else w for n, w in each.items()}
            for kind, each in weights.items()
        }
    terms = tuple(_with_setting(term, search, earlier, share) for term in model.terms)
    return Model(model.factors, terms, weights)


def update_model(
    model: Model,
    inputs: Inputs,
    changed: np.ndarray,
    rng: np.random.Generator,
    known: Pairs | None = None,
) -> Model:
    """Return the model after some users' histories have changed from the ``known`` ones."""
    matrix, settings, previous = inputs.histories, inputs.settings, trained_factors(model)
    if inputs.is_partial:
        factors = update_from_some(matrix, settings, previous, rng)
    else:
        factors = update_from_all(matrix, changed, settings, previous, rng)
    if known is not None:
        model = _revised(model, known, inputs)
    terms = tuple(term.update(inputs, factors, changed) for term in model.terms)
    weights = _with_given(model.weights, terms, inputs)
    model = Model(_served(factors, terms, inputs, changed), terms, weights)
    return model if inputs.item_features is None else held_back(model, inputs)


def select_model(model: Model, users: np.ndarray, items: np.ndarray) -> Model:
    """Return the model of the users and the items that two masks keep, with the same scores."""
    terms = tuple(term.select(users, items) for term in model.terms)
    return Model(selected_model(model.factors, users, items), terms, model.weights)
