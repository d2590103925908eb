import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sk_isrank import ISRank
from sk_isrank.plotting import exact_and_proposed, mean_divergence
from sk_isrank.samplers import (
    ClusterSampler,
    LearnedClusterSampler,
    PopularitySampler,
    Proposal,
    Sampler,
    TrainingState,
    check_sampler,
)

from ..data import SAMPLERS, assert_same_model, blocks, share_in_block


class BySign(Sampler):
    """Two clusters, by the sign of one factor."""

    def __init__(self, column=0):
        self.column = column

    def propose(self, state):
        labels = (state.item_vectors[:, self.column] > 0).astype(int)
        centres = np.zeros((2, state.item_vectors.shape[1]))
        centres[:, self.column] = -0.2, 0.2
        return Proposal(1 + state.item_counts, labels, centres)


class Scripted(Sampler):
    def __init__(self, script):
        self.script = script

    def propose(self, state):
        return self.script(state)


@pytest.mark.parametrize(
    "sampler", [*SAMPLERS, BySign(), PopularitySampler(exponent="log")], ids=str
)
def test_the_contract_holds_and_planted_blocks_are_recovered(sampler):
    check_sampler(sampler)
    X = blocks()
    model = ISRank(8, sampler=sampler, random_state=0).fit(X)
    assert share_in_block(model.predict(X, N=5)) > 0.99
    assert not hasattr(sampler, "proposal_")


def test_a_name_is_its_object():
    models = [
        ISRank(8, sampler=sampler, iterations=3, random_state=0).fit(blocks())
        for sampler in ("cluster_uniform", ClusterSampler(exponent=0))
    ]
    assert_same_model(*models)


def test_a_cluster_proposal_has_the_stated_form():
    X = blocks()
    model = ISRank(8, sampler=ClusterSampler(5), iterations=6, random_state=0).fit(X)
    proposal, users = model.sampler_.proposal_, model.user_factors_[:3, :-1]
    assert_allclose(proposal.item_weights, X.getnnz(axis=0) ** 0.5)
    for label in np.unique(proposal.labels):
        members = proposal.labels == label
        mean = np.average(model.item_factors_[members, :-1], 0, proposal.item_weights[members])
        assert_allclose(proposal.centres[label], mean, atol=1e-5)
    masses = proposal.item_weights * np.exp(users @ proposal.centres[proposal.labels].T / 0.4)
    assert_allclose(proposal.probabilities(users, 0.4), masses / masses.sum(1)[:, None], rtol=1e-5)


def test_the_learned_sampler_learns(movielens):
    X = movielens[0]
    model = ISRank(32, iterations=15, random_state=0).fit(X)
    users, items, frozen = model.user_factors_, model.item_factors_, copy.deepcopy(model)

    def divergences(sampler):
        rng = np.random.default_rng(0)
        for epoch in range(60):
            state = TrainingState(
                interactions=X[100:],
                item_counts=X.getnnz(axis=0),
                user_vectors=users[100:, :-1],
                item_vectors=items[:, :-1],
                item_bias=items[:, -1],
                temperature=0.4,
                epoch=epoch,
                rng=rng,
                num_threads=1,
            )
            proposal = sampler.proposal_ = sampler.propose(state)
            if epoch in (0, 9, 59):
                held_out = exact_and_proposed(proposal, users[:100], items, X[:100], 0.4)
                yield mean_divergence(*held_out)

    first, early, last = divergences(LearnedClusterSampler(32))
    assert first > early > last
    assert last < 0.95 * min(divergences(ClusterSampler(32)))
    assert_same_model(model, frozen)


@pytest.mark.parametrize(
    ("script", "error", "message"),
    [
        (lambda state: None, TypeError, "must return a Proposal"),
        (lambda state: Proposal(np.ones(3)), ValueError, "3 item_weights for 5 items"),
        (lambda state: Proposal(state.item_counts), ValueError, "above zero"),
        (lambda state: Proposal(np.ones(5), [0] * 5), ValueError, "together"),
        (lambda state: Proposal(np.ones(5), [1] * 5, np.ones((1, 8))), ValueError, "rows of"),
        (lambda state: Proposal(np.ones(5), [0] * 5, np.ones((1, 3))), ValueError, "3 columns"),
        (lambda state: Proposal(np.ones(5), [0] * 5, [[np.nan] * 8]), ValueError, "finite"),
        (lambda state: state.item_vectors.fill(0), ValueError, "read-only"),
    ],
)
def test_a_faulty_sampler_is_stopped_before_the_kernels(X, script, error, message):
    with pytest.raises(error, match=message):
        ISRank(8, sampler=Scripted(script)).fit(X)


def unseeded(state):
    return Proposal(1 + np.random.default_rng().random(len(state.item_counts)))


def lopsided(state):
    return Proposal(1e-9 + state.item_counts)


@pytest.mark.parametrize(
    ("script", "message"), [(unseeded, "same seed"), (lopsided, "never drawn")]
)
def test_check_sampler_names_the_broken_promise(script, message):
    with pytest.raises(AssertionError, match=message):
        check_sampler(Scripted(script))


@pytest.mark.parametrize(
    ("sampler", "name"),
    [
        (ClusterSampler(0), "n_clusters"),
        (ClusterSampler(10**9), "n_clusters.*limit"),
        (ClusterSampler(refresh_every=0), "refresh_every"),
        (PopularitySampler(exponent="sqrt"), "exponent"),
        (LearnedClusterSampler(learning_rate=-1), "learning_rate"),
    ],
)
def test_a_bad_parameter_is_named(X, sampler, name):
    with pytest.raises(ValueError, match=name):
        ISRank(sampler=sampler).fit(X)


def test_a_nested_key_works_on_a_name():
    model = clone(ISRank(8, iterations=1).set_params(sampler__n_clusters=3)).fit(blocks())
    assert model.sampler_.proposal_.centres.shape == (3, 8)
    model.set_params(sampler="cluster_uniform", sampler__n_clusters=2).fit(blocks())
    assert model.sampler_.proposal_.centres.shape == (2, 8)
    assert_array_equal(model.sampler_.proposal_.item_weights, 1)
