"""The contract that every sampler has to keep, as checks that users can run."""

from __future__ import annotations

import pickle

import numpy as np
from scipy.sparse import csr_matrix
from scipy.special import softmax
from scipy.stats import chisquare

from .._kernels.arrays import read_only
from ._base import Proposal, Sampler, TrainingState, weighted_draws
from ._names import make_sampler

_USERS, _ITEMS, _FACTORS, _EPOCHS, _DRAWS = 40, 60, 6, 8, 50_000


def _require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _propose_on_toy_model(sampler: Sampler) -> tuple[Proposal, TrainingState]:
    """Call a sampler as training does, with one empty user and one unused item."""
    rng = np.random.default_rng(0)
    owned = rng.random((_USERS, _ITEMS)) < np.linspace(0.5, 0.02, _ITEMS)
    owned[-1], owned[:, -1] = False, False
    shapes = {
        "user_vectors": (_USERS, _FACTORS),
        "item_vectors": (_ITEMS, _FACTORS),
        "item_bias": (_ITEMS,),
    }
    arrays = {name: rng.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()}
    for epoch in range(_EPOCHS):
        state = TrainingState(
            interactions=csr_matrix(owned, dtype=np.float32),
            item_counts=read_only(owned.sum(axis=0)),
            **{name: read_only(array) for name, array in arrays.items()},
            temperature=0.7,
            epoch=epoch,
            rng=rng,
            num_threads=1,
        )
        sampler.proposal_ = sampler.propose(state)
        _require(isinstance(sampler.proposal_, Proposal), "propose must return a Proposal.")
    return sampler.proposal_, state


def _check_draws(proposal: Proposal, state: TrainingState, user: int) -> None:
    items, weights = (a[0] for a in weighted_draws(proposal, state, np.array([user]), _DRAWS))
    items, weights = items[weights > 0], weights[weights > 0]
    free = state.interactions[user].toarray()[0] == 0
    _require(free[items].all(), "A draw hit one of the user's own items.")

    taste = state.user_vectors[user]
    stated = proposal.probabilities([taste], state.temperature)[0] * free
    expected = stated / stated.sum() * len(items)
    seen = np.bincount(items, minlength=_ITEMS)
    _require(
        expected[free].min() > 1,
        "Some item is almost never drawn, so importance sampling cannot reach it. Flatten the "
        "weights, or shorten the centres.",
    )
    _require(chisquare(seen[free], expected[free]).pvalue > 1e-6, "The draws do not follow Q.")

    scores = (state.item_vectors @ taste + state.item_bias) / state.temperature
    error = np.abs(np.bincount(items, weights, _ITEMS)[free] - softmax(scores[free])).sum() / 2
    _require(error < 0.1, f"The weighted draws miss the exact softmax by {error:.0%} of its mass.")


def check_sampler(sampler: Sampler | str) -> None:
    """Check that a sampler keeps the contract, on a small model.

    The sampler must clone, leave its parameters and the model alone, and take its
    randomness from ``state.rng``. Its proposal must suit the model, draws must follow it and avoid
    the user's own items, and the weighted draws must approach the exact softmax.

    Parameters
    ----------
    sampler : Sampler or str
        It is not changed.

    Raises
    ------
    AssertionError
        Says which promise is broken. An error inside ``propose`` is raised as it is.

    Examples
    --------
    >>> from sk_isrank.samplers import PopularitySampler, check_sampler
    >>> check_sampler(PopularitySampler(exponent="log"))
    """
    fitted = make_sampler(sampler)
    before = pickle.dumps(fitted.get_params())
    proposal, state = _propose_on_toy_model(fitted)
    _require(pickle.dumps(fitted.get_params()) == before, "propose changed a parameter.")
    for user in range(3):
        _check_draws(proposal, state, user)
    again, _ = _propose_on_toy_model(make_sampler(sampler))
    users = state.user_vectors
    is_same = np.array_equal(proposal.probabilities(users), again.probabilities(users))
    _require(is_same, "The same seed gave another proposal. Take all randomness from state.rng.")
