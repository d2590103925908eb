"""Take users and items out of an event model, and leave every other score as it is."""

import copy
from dataclasses import replace

import numpy as np

from .._base.factors import holding, model_of
from .._model import Features, Links, Model
from .._proposal import Proposal
from .._sparse import submatrix
from .._validation.indices import Ids
from .._validation.warn import warn
from ..samplers import Sampler
from ..samplers._saved import SavedProposal
from .ids import Vocabulary, as_ids
from .model import EventModel


def _kept(known: Vocabulary, forgotten: Ids | None) -> tuple[Vocabulary, np.ndarray]:
    """Return the ids that stay, and their mask."""
    ids = as_ids(() if forgotten is None else forgotten, known.role)
    positions, is_kept = known.find(ids), np.ones(len(known), bool)
    is_kept[positions[positions >= 0]] = False
    if count := len(set(ids[positions < 0].tolist())):
        # The ids are not named, since a warning goes to a log that nobody erases.
        warn(f"{count:,} of the {known.role}s to forget are not in the model, and are skipped.")
    form, gone = known.form, set(ids.tolist())
    if isinstance(form, list):
        form = [category for category in form if category not in gone]
    return Vocabulary(known.role, known.ids[is_kept], form), is_kept


def _links(links: Links | None, items: np.ndarray) -> Links | None:
    if links is None or items.all():
        return links
    kept = Links.of(submatrix(links.matrix, items, items), links.n_neighbors, links.weight)
    return replace(kept, staleness=links.staleness)


def _features(features: Features, items: np.ndarray) -> Features:
    return replace(
        features,
        matrix=features.matrix[items],
        look_alikes=_links(features.look_alikes, items) or features.look_alikes,
        is_launched=features.is_launched[items],
        shares=features.shares[items],
    )


def _sampler(fitted: Sampler, items: np.ndarray) -> Sampler:
    last, sampler = fitted.proposal_, copy.copy(fitted)
    labels = None if last.labels is None else last.labels[items]
    sampler.proposal_ = Proposal(last.item_weights[items], labels, last.centres)
    if isinstance(sampler, SavedProposal):
        sampler.proposal = sampler.proposal_
    return sampler


def _factor_model(model: Model, users: np.ndarray, items: np.ndarray) -> Model:
    model = replace(model, user_factors=model.users[users])
    if items.all():
        return model
    return replace(
        model,
        item_factors=model.items[items],
        item_counts=None if model.item_counts is None else model.item_counts[items],
        item_squares=None if model.item_squares is None else model.item_squares[items],
        sampler=model.sampler and _sampler(model.sampler, items),
        links=_links(model.links, items),
        features=model.features and _features(model.features, items),
    )


def forget(model: EventModel, user_ids: Ids | None, item_ids: Ids | None) -> EventModel:
    """Return a model, whose estimator must be a bare ``ISRank``, without some users and items."""
    (kept_users, users), (kept_items, items) = (
        _kept(model.user_ids, user_ids),
        _kept(model.item_ids, item_ids),
    )
    pairs, terms, profiles = model.pairs.keeping(users, items), model.terms, model.profiles
    if pairs.matrix.nnz == 0:
        raise ValueError("That would forget every event. Delete the model instead.")
    core = holding(copy.copy(model.core), _factor_model(model_of(model.core), users, items))
    if isinstance(core.sampler, SavedProposal) and core.sampler_ is not None:
        core.sampler = SavedProposal(core.sampler_.proposal_)
    if terms is not None:
        # The horizon is some event's time, which may be a forgotten one's.
        horizon = pairs.times[pairs.times <= terms.horizon].max(initial=pairs.times.min())
        terms = replace(terms, successors=_links(terms.successors, items), horizon=float(horizon))
    if profiles is not None:
        profiles = profiles.keeping(users[profiles.users])
        profiles = replace(profiles, users=(np.cumsum(users) - 1)[profiles.users])
    return replace(
        model,
        estimator=core,
        user_ids=kept_users,
        item_ids=kept_items,
        pairs=pairs,
        terms=terms,
        profiles=profiles,
        statistics={name: getattr(model, name)[items] for name in model.statistic_names},
    )
