"""Add users and items without events to trained factors, or remove some with their traces."""

import copy
from dataclasses import replace

import numpy as np

from .._kernels.arrays import bias_of, vectors_of
from .._kernels.sparse import grown
from ..samplers._base import Proposal
from ..samplers._saved import SavedProposal
from .factors import FactorModel
from .settings import Settings, TrainingData
from .state import ItemRows, UserRows, ask_sampler, bury_untrained, longest

# A sampler that starts from nothing is asked this many times, as it would be in an update.
_PROPOSALS = 6


def grown_model(model: FactorModel, n_users: int, n_items: int) -> FactorModel:
    """Return the factors with more users and items, which only a table of features has."""
    assert model.sampler and model.item_counts is not None and model.item_squares is not None
    if (n_users, n_items) == (len(model.users), len(model.items)):
        return model
    users, items = grown(model.users, n_users), grown(model.items, n_items)
    counts, sampler = grown(model.item_counts, n_items), copy.copy(model.sampler)
    bias_of(users)[:] = 1
    bury_untrained(items, longest(vectors_of(users)), counts)
    last, more = sampler.proposal_, (0, n_items - len(model.items))
    labels = None if last.labels is None else np.pad(last.labels, more, mode="edge")
    sampler.proposal_ = Proposal(np.pad(last.item_weights, more, "minimum"), labels, last.centres)
    return replace(
        model,
        user_factors=users,
        item_factors=items,
        item_counts=counts,
        item_squares=grown(model.item_squares, n_items),
        sampler=sampler,
    )


def selected_model(model: FactorModel, users: np.ndarray, items: np.ndarray) -> FactorModel:
    """Return the factors of some of the users and items."""
    model = replace(model, user_factors=model.users[users])
    if (sampler := copy.copy(model.sampler)) is not None:
        last = sampler.proposal_
        labels = None if last.labels is None else last.labels[items]
        sampler.proposal_ = Proposal(last.item_weights[items], labels, last.centres)
        if isinstance(sampler, SavedProposal):
            sampler.proposal = sampler.proposal_
    names = ("item_factors", "item_counts", "item_squares", "predicted_shares")
    kept = {name: rows[items] for name in names if (rows := getattr(model, name)) is not None}
    return replace(model, sampler=sampler, **kept)


def recounted_model(
    model: FactorModel, data: TrainingData, settings: Settings, rng: np.random.Generator
) -> FactorModel:
    """Return the factors with the counts of some data, and nothing that earlier counts gave."""
    items, counts, squares = model.items.copy(), data.item_counts, model.item_squares
    bury_untrained(items, longest(vectors_of(model.users)), counts)
    if squares is not None:
        squares = squares * (counts / np.maximum(model.counts, 1)).astype(np.float32)[:, None]
    # The sampler sees rows as training has them: in float32, and with no bias that buries an item.
    trained = items.astype(np.float32) * (counts > 0)[:, None]
    users, sampler = model.users.astype(np.float32), settings.sampler
    rows = UserRows(users, np.empty(0)), ItemRows(trained, bias_of(trained), np.empty(0))
    for passes in range(_PROPOSALS):
        sampler.proposal_ = ask_sampler(sampler, data, settings, rows, passes, rng)
    model = replace(model, loss=replace(model.loss, regularization=settings.loss.regularization))
    return replace(
        model, item_factors=items, item_counts=counts, item_squares=squares, sampler=sampler
    )
