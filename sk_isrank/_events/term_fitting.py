"""Fit and update what ``sequential`` and ``repeats`` add to an event model."""

from dataclasses import replace

import numpy as np

from .._base.factors import holding, model_of
from .._evaluation.holdouts import FEWEST_USERS, MOST_LATER_USERS, thinned
from .._links.fitting import aged
from .._links.successors import learn_successors
from .._ranking.terms import Weights
from .log import Log
from .model import EventModel
from .pairs import Pairs
from .terms import LearnedTerms
from .trial import MOST_TARGETS, Trial
from .weights import learn_weights


def _holding_terms(model: EventModel, terms: LearnedTerms) -> EventModel:
    """Return the model with its terms. Its estimator shows the default row's neighbour weight."""
    model, fitted = replace(model, terms=terms), model_of(model.core)
    if fitted.links is not None:
        links = replace(fitted.links, weight=model.weights(model.default_row)["neighbours"])
        holding(model.core, replace(fitted, links=links))
    return model


def fit_terms(model: EventModel, trial: Trial, given: Weights) -> tuple[EventModel, LearnedTerms]:
    """Add the trial's switches to a model that has its trend. ``given`` are the user's weights.

    Also return the same terms for the trial's earlier pairs.
    """
    shared = {
        name: weight for name, weight in model.weights(model.default_row).items() if name != "taste"
    }
    typical = {row: shared | own for row, own in trial.switches.typical_weights().items()}

    def terms_of(pairs: Pairs, weights: dict[str, dict[str, float]]) -> LearnedTerms:
        horizon, successors = model.pairs.span.last, None
        if trial.switches.sequential:
            successors = learn_successors(pairs.timelines(horizon), model.core.num_threads)
        return LearnedTerms(weights, successors, horizon)

    before, _, _, targets, is_timely = trial.split
    users, weights = np.flatnonzero(np.diff(targets.indptr)), typical
    terms = LearnedTerms(typical, None, np.inf)
    if len(users) >= FEWEST_USERS:
        users = thinned(users, max(MOST_LATER_USERS, MOST_TARGETS * len(users) // targets.nnz))
        terms = terms_of(before, typical)
        brief = replace(model, estimator=trial.estimator, pairs=before, terms=terms)
        weights = learn_weights(brief, users, targets[users], given, is_timely)
    return _holding_terms(model, terms_of(model.pairs, weights)), replace(terms, weights=weights)


def update_terms(old: EventModel, new: EventModel, log: Log, given: Weights) -> EventModel:
    """Give an updated model the old one's terms. The trend's weights move as its strength did."""
    assert old.terms is not None and log.times is not None
    assert old.trend is not None and new.trend is not None
    move, weights = new.trend.strength - old.trend.strength, {}
    for row, known in old.terms.weights.items():
        weights[row] = {**known, "trend": max(known["trend"] + move, 0.0), **given}
    # Late events alone may end a pause. They are believed until an update with usual times comes.
    horizon, successors = new.pairs.span.last, old.terms.successors
    if log.times.min(initial=np.inf) > horizon:
        horizon = float(log.times.max(initial=old.terms.horizon))
    if successors is not None:
        successors = aged(successors, new.pairs.matrix, np.unique(log.users)) or learn_successors(
            new.pairs.timelines(horizon), new.core.num_threads
        )
    return _holding_terms(new, LearnedTerms(weights, successors, horizon))
