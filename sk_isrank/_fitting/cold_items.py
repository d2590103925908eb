"""Serve items that have only features, and keep them from crowding out those that have events."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from .._data.pairs import Pairs
from .._kernels.arrays import is_trained
from .._kernels.sparse import subsample
from .._pris.factors import FactorModel
from .._pris.fold_in import fold_in_users
from .._serving.model import Model
from .._serving.predictor import Lists, Predictor, Request
from .._terms.look_alikes import LookAlikes
from .._terms.term import Bias, Inputs, Term

# A typical list of this length holds at most this many cold items, as judged on this many users.
_LENGTH, _MOST_NEW, _CHECKED_USERS = 10, 2, 300


def mix_in_features(
    trained: FactorModel, terms: Iterable[Term], inputs: Inputs, users: np.ndarray
) -> FactorModel:
    """Return the factors to serve. If features change the items, some users are folded in again."""
    described = next((term for term in terms if isinstance(term, LookAlikes)), None)
    if described is None:
        return trained
    factors = described.mix_into(trained)
    vectors = factors.users.copy()
    vectors[users] = fold_in_users(factors, inputs.histories[users], *inputs.settings.hardware)
    return replace(factors, user_factors=vectors)


def trained_factors(model: Model) -> FactorModel:
    """Return the factors that the events alone gave, from which training can go on."""
    described = model.find(LookAlikes)
    return model.factors if described is None else described.take_out_of(model.factors)


def request_for(users: np.ndarray, pairs: Pairs, inputs: Inputs) -> Request:
    """Ask for some users' lists while a model is being made."""
    return Request(users, pairs, num_threads=inputs.settings.num_threads, prepare=inputs.prepare)


def is_cold(model: Model) -> np.ndarray:
    """Say which items are served by their features alone."""
    shares = model.factors.predicted_shares
    return np.zeros(len(model.factors.items), bool) if shares is None else shares == 1


def best_unseen(predictor: Predictor, request: Request, n: int, is_offered: np.ndarray) -> Lists:
    """Return a request's lists, of some length and from some of the items."""
    filters = replace(request.filters, candidates=np.flatnonzero(is_offered))
    return predictor.rank(request._replace(n=n, filters=filters))


def limit_cold_items(model: Model, inputs: Inputs) -> Model:
    """Lower the offset of cold items, if need be, so that they are a small part of a typical list.

    A trial cannot foresee, for one, how many items an update will bring.
    """
    if np.count_nonzero(cold := is_cold(model)) <= _MOST_NEW:
        return model
    users = subsample(np.flatnonzero(is_trained(model.factors.users)), _CHECKED_USERS)
    request = request_for(users, inputs.pairs.take(users, model.needs_order), inputs)
    predictor = model.predictor
    new = best_unseen(predictor, request, _MOST_NEW + 1, cold)
    old = best_unseen(predictor, request, _LENGTH - _MOST_NEW, model.factors.counts > 0)
    is_full = (new.ids[:, -1] >= 0) & (old.ids[:, -1] >= 0)
    leads = new.scores[is_full, -1] - old.scores[is_full, -1]
    lead = max(float(np.median(leads)), 0.0) if len(leads) else 0.0
    biases = {name for name, part in predictor.parts.items() if isinstance(part, Bias)}
    offsets = {name for name in biases if predictor.rules[name].is_cold}
    weights = {
        list_type: {name: w - lead * (name in offsets) for name, w in weights.items()}
        for list_type, weights in model.weights.items()
    }
    return replace(model, weights=weights)
