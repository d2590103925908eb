"""Bring a whole model up to date, or take users and items out of it."""

from dataclasses import replace

import numpy as np

from .._data.checks import check_links, make_rng
from .._data.pairs import Pairs
from .._evaluation.holdouts import held_in_update
from .._pris.factors import FactorModel
from .._pris.settings import TrainingData, auto_regularization
from .._pris.update import recount_model, select_factors, update_from_all, update_from_some
from .._serving.model import Model
from .._serving.predictor import WeightTable
from .._terms.look_alikes import LookAlikes
from .._terms.neighbors import Neighbors
from .._terms.network import Network
from .._terms.profiles import Profiles
from .._terms.term import FALLBACK, Bias, Inputs
from .._terms.trend import Trend
from .choices import Choices
from .cold_items import limit_cold_items, mix_in_features, trained_factors
from .fit import fit_model
from .weights import free_rules, likeliest_weights, with_given_weights

# How far a weight may well move between two updates, as a share of its spread or of 1. A bias's
# follows the season, and that of cold items also the launches. An update shows few choices within a
# session, so it says little of the others.
_BIAS_DRIFT, _DRIFT = 0.15, 0.04
# One update moves a user's scores against each other by at most this standard deviation.
_LONGEST_MOVE = 0.1

# A model is fitted again when its log has grown by this factor. Small updates cost more for their
# size, so they pay for a fit sooner: when the roots of their growths add up to the next number. A
# network makes a fit costly and goes on learning from the whole log, so it has the last number.
_MOST_GROWTH, _MOST_ROOTS, _MOST_ROOTS_WITH_NETWORK = 1.8, 1.4, 4.0


# A slight update leaves a log in the same step of this growth, so few can follow each other.
_SLIGHT_GROWTH = 1.0005


def update_weights(model: Model, inputs: Inputs, changed: np.ndarray) -> WeightTable:
    """Return a model's weights, moved towards those that best foresaw what some users then took.

    The update is a hold-out for the model before it. A part that has a grid keeps its weight,
    since one update has too few users for NDCG.
    """
    rules = {}
    for name, rule in free_rules(model.terms, inputs).items():
        is_bias = isinstance(model.predictor.parts[name], Bias)
        drift = _BIAS_DRIFT * (1 + rule.is_cold) if is_bias else _DRIFT
        if not rule.grid:
            rules[name] = rule._replace(spread=drift * min(rule.spread, 1), baseline_weight=0)
    if inputs.previous is None or not rules:
        return model.weights
    held = held_in_update(inputs.previous, inputs.pairs, changed, model.needs_order)
    if len(held.users) == 0:
        return model.weights
    lists = Choices.of(model, inputs, held).by_list()
    table = dict(model.weights)
    for list_type in table.keys() & lists:
        free = {name: rule for name, rule in rules.items() if name in table[list_type]}
        old, found = table[list_type], likeliest_weights(lists[list_type], table[list_type], free)
        # An odd update, such as a batch of renewals, must not undo what the whole log has shown.
        # Cold items have a limit of their own on their share of the lists.
        steps = {name: found[name] - old[name] for name in found if not rules[name].is_cold}
        move = lists[list_type].spread_of(steps) if steps else 0
        share = _LONGEST_MOVE / max(move, _LONGEST_MOVE)
        table[list_type] = {**old, **found, **{n: old[n] + share * s for n, s in steps.items()}}
    return table


def _refuse_changes(model: Model, inputs: Inputs) -> None:
    neighbors = model.find(Neighbors)
    n_neighbors = neighbors.n_neighbors if neighbors else 0
    fitted = [("factors", side.shape[1] - 1) for side in (model.factors.items, model.factors.users)]
    for name, value in [*fitted, ("n_neighbors", n_neighbors)]:
        if inputs.given(name) not in (value, None):
            raise ValueError(f"The model was fitted with {name}={value}. Call fit to change it.")
    if inputs.item_features is not None and model.find(LookAlikes) is None:
        raise ValueError("The model was fitted without item_features. Call fit to add them.")
    check_links(inputs.histories.shape[1], n_neighbors)


def _with_penalty(inputs: Inputs, previous: FactorModel) -> Inputs:
    if inputs.params["regularization"] != "auto":
        return inputs
    penalty = previous.loss.regularization
    if not inputs.is_partial:
        penalty = auto_regularization(TrainingData.of(inputs.histories, False), inputs.settings)
    return replace(inputs, settings=inputs.settings.with_penalty(penalty))


def is_slight(model: Model, before: Pairs, added: Pairs, half_life: float | None) -> bool:
    """Say whether some events are too few to change a term, which costs a pass over the log."""
    trend, (n_users, n_items) = model.find(Trend), added.matrix.shape
    if trend is None or half_life not in (None, trend.half_life) or n_items > len(trend.counts):
        return False
    times, new = before.by_kind.times, added.by_kind.times
    steps = np.log([len(times), len(times) + len(new)]) // np.log(_SLIGHT_GROWTH)
    return bool(
        steps[0] == steps[1]
        and trend.counts[added.matrix.indices].all()
        and (n_users == len(model.factors.users) or model.find(Profiles) is None)
        and np.count_nonzero(times > before.horizon) < (_SLIGHT_GROWTH - 1) * len(times)
    )


def update_model(model: Model, inputs: Inputs, changed: np.ndarray) -> Model:
    """Return the model after some users' histories have changed."""
    _refuse_changes(model, inputs)
    inputs = _with_penalty(inputs, model.factors)
    rng = make_rng(inputs.params["random_state"])
    matrix, settings = inputs.histories, inputs.settings
    previous = trained_factors(model)
    if inputs.is_partial:
        factors = update_from_some(matrix, settings, previous, rng)
    else:
        changed = np.union1d(changed, np.arange(len(previous.users), matrix.shape[0]))
        user_weights = inputs.pairs.user_weights
        factors = update_from_all(matrix, changed, settings, previous, rng, user_weights)
    # The network reads only the update's own events, and would otherwise never learn them.
    due = [term for term in model.terms if isinstance(term, Network) or not inputs.is_slight]
    terms = tuple(t.update(inputs, factors, changed) if t in due else t for t in model.terms)
    weights = model.weights if inputs.is_slight else update_weights(model, inputs, changed)
    weights = with_given_weights(weights, terms, inputs)
    factors = mix_in_features(factors, terms, inputs, changed)
    return limit_cold_items(replace(model, factors=factors, terms=terms, weights=weights), inputs)


def staleness_of(model: Model, before: Pairs, after: Pairs) -> float:
    """Return how far an update takes a model towards its next fit, which is due at 1."""
    sizes = [len(pairs.times) or pairs.matrix.nnz for pairs in (before.by_kind, after.by_kind)]
    growth = max(np.log(sizes[1] / sizes[0]), 0)
    most_roots = _MOST_ROOTS_WITH_NETWORK if model.find(Network) else _MOST_ROOTS
    return float(max(growth / np.log(_MOST_GROWTH), np.sqrt(growth) / most_roots))


def refit_model(model: Model, inputs: Inputs) -> Model:
    """Return a new fit, with the features that the old model has kept and any that are given."""
    _refuse_changes(model, inputs)
    if (described := model.find(LookAlikes)) is not None:
        features = described.extended_by(inputs.item_features, inputs.pairs.matrix.shape[1])
        inputs = replace(inputs, item_features=features)
    new = fit_model(replace(inputs, user_features=None))
    if (profiles := model.find(Profiles)) is None:
        return new
    profiles = profiles.update(inputs, new.factors, np.empty(0, np.intp))
    profiles = profiles.carry_over(model.factors, new.factors)
    kept = {name: model.weights[FALLBACK][name] for name in profiles.rules}
    weights = {**new.weights, FALLBACK: {**new.weights[FALLBACK], **kept}}
    return replace(new, terms=(*new.terms, profiles), weights=weights)


def select_model(model: Model, users: np.ndarray, items: np.ndarray) -> Model:
    """Return the model of the users and the items at some positions, with the same scores."""
    terms = tuple(term.select(users, items) for term in model.terms)
    factors = select_factors(model.factors, users, items)
    return replace(model, factors=factors, terms=terms, histories=None)


def relearn_model(model: Model, inputs: Inputs) -> Model:
    """Return a model from which the events that the inputs lack cannot be worked out.

    Whatever is a function of the events is computed again, or its difference would show them.
    """
    inputs = _with_penalty(inputs, model.factors)
    rng = make_rng(inputs.params["random_state"])
    data = TrainingData.of(inputs.histories, False)
    factors = recount_model(trained_factors(model), data, inputs.settings, rng)
    terms = tuple(term.relearn(inputs, factors) for term in model.terms)
    factors = mix_in_features(factors, terms, inputs, np.empty(0, np.intp))
    return replace(model, factors=factors, terms=terms)
