"""Make room in a model for the users and items that only a table of features has."""

import copy
from dataclasses import replace

import numpy as np

from .._kernels.layout import bias_of, vectors_of
from .._model import Model
from .._proposal import Proposal
from .._sparse import grown
from .._training.state import bury_untrained, longest


def grown_model(model: Model, n_users: int, n_items: int) -> Model:
    """Return a fitted model with more users and items, which have no events."""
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
        links=model.links and model.links.grown(n_items),
    )
