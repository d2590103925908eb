"""The network's kernels against their twins, and its gradients against finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from sk_isrank import ISRank
from sk_isrank._data.pairs import Pairs
from sk_isrank._data.timelines import Sequences
from sk_isrank._kernels import network
from sk_isrank._kernels.products import multiply
from sk_isrank._kernels.sparse import with_values
from sk_isrank._serving.score import SequenceEncoder
from sk_isrank._terms.network import Network
from sk_isrank._terms.network_training import (
    DECAYS,
    STEPS_PER_BLOCK,
    Block,
    Forward,
    Layers,
    Negatives,
    SequenceLoss,
    Steps,
    first_weights,
    normalize_rows,
    rates_of,
)
from sk_isrank._terms.term import Candidates, Users

from ..data import SAMPLERS, blocks
from . import twins

N_ITEMS, WIDTH = 12, 32
BASKETS = st.lists(st.integers(0, N_ITEMS - 1), min_size=1, max_size=3, unique=True)
HISTORIES = st.lists(st.lists(BASKETS, min_size=2, max_size=7), min_size=1, max_size=4)
RNG = np.random.default_rng(0)
VECTORS = normalize_rows(RNG.standard_normal((N_ITEMS, WIDTH), np.float32))[0]
WEIGHTS = first_weights(WIDTH, RNG) + RNG.standard_normal(Layers.size(WIDTH), np.float32) / 10
LAYERS = Layers.of(WEIGHTS, WIDTH)

PART = Network(VECTORS, WEIGHTS).parts(None)["network"]
ENCODER = SequenceEncoder([(1, PART)], [], np.ones((N_ITEMS, 3)))


def pairs_of(histories):
    events = sorted(
        (user, item, time)
        for user, baskets in enumerate(histories)
        for time, basket in enumerate(baskets)
        for item in basket
    )
    users, items, times = np.transpose(events)
    matrix = csr_array((np.ones(len(users), int), (users, items)), (len(histories), N_ITEMS))
    return Pairs(matrix, 1.0 * times, matrix.data)


def served_queries(histories):
    return ENCODER.encode(pairs_of(histories), 1)[0][:, :WIDTH]


def in_order(steps):
    """Return the steps of the first user, then those of the second, and so on."""
    runs = zip(steps.firsts[::-1], steps.lengths[::-1], strict=True)
    return np.concatenate([first + np.arange(length) for first, length in runs])


@pytest.fixture(scope="module")
def negatives():
    return Negatives(ISRank(4, iterations=2, random_state=0).fit(blocks(40, N_ITEMS))._factors)


@given(*[st.sampled_from([1, 5, 6, 7, 64, 70])] * 3, st.sampled_from("CF"))
def test_a_product_equals_numpys(rows, inner, columns, order):
    rng = np.random.default_rng(0)
    left, right = rng.integers(-3, 4, (rows, inner)), rng.integers(-3, 4, (inner, columns))
    assert_array_equal(multiply(np.asarray(left, order=order), right), left @ right)


@given(HISTORIES)
def test_training_and_serving_give_the_twins_queries(histories):
    steps = Steps.of(Sequences.of(pairs_of([[*baskets, [0]] for baskets in histories])), None)
    order = in_order(steps)
    kept = np.full((len(order), WIDTH), np.sqrt(WIDTH), np.float32)
    means = np.empty((len(order), len(DECAYS), WIDTH), np.float32)
    network.fill_means(VECTORS, steps.take(order), kept, rates_of(order), means)
    expected = [twins.running_means(VECTORS, each, np.sqrt(WIDTH), DECAYS) for each in histories]
    assert_allclose(means := means.reshape(len(order), -1), np.vstack(expected), atol=1e-5)
    assert_allclose(Forward(LAYERS, means).queries, twins.queries(LAYERS, means), atol=1e-4)
    served = served_queries(histories)
    assert_allclose(served, twins.queries(LAYERS, np.array([e[-1] for e in expected])), atol=1e-4)


def test_only_the_latest_hundred_baskets_are_read():
    latest = [[item] for item in RNG.integers(N_ITEMS, size=100)]
    first, second, third = served_queries([latest, [[3]] * 50 + latest, latest[1:]])
    assert (first == second).all() and (first != third).any()


@settings(max_examples=15)
@given(HISTORIES)
def test_gradients_equal_finite_differences(negatives, histories):
    rng, user_weights = np.random.default_rng(0), 1 / (1 + np.arange(len(histories)))
    order = in_order(steps := Steps.of(Sequences.of(pairs_of(histories)), user_weights))
    kept = np.float32(6 * (rng.random((len(order), WIDTH)) < 0.75))
    block = Block(order, kept, np.arange(32) / 32)
    drawn, offsets = negatives.draw(steps.take(order + 1).items, block.places)

    def loss(vectors, weights):
        total, layers = 0, Layers.of(weights, WIDTH)
        masks = np.split(kept, np.cumsum([len(baskets) - 1 for baskets in histories]))
        for baskets, mask, weight in zip(histories, masks, user_weights, strict=False):
            means = twins.running_means(vectors, baskets[:-1], mask, DECAYS)
            for logits, basket in zip(
                twins.queries(layers, means) @ vectors.T, baskets[1:], strict=True
            ):
                targets, others = (logits + negatives.log_priors)[basket], logits[drawn] + offsets
                losses = (twins.sampled_softmax(target, others) for target in targets)
                total += weight * sum(losses) / np.sqrt(len(basket))
        return total

    gradient = SequenceLoss(steps, negatives, VECTORS, LAYERS).gradient(
        LAYERS.for_backward(), block
    )
    network.add_rows(gradient.items, gradient.rows, by_vectors := np.zeros_like(VECTORS))
    moves = [(rng.normal(0, 1e-6, VECTORS.shape), np.zeros(len(WEIGHTS)))]
    for name in Layers._fields:
        layer = getattr(Layers.of(move := np.zeros(len(WEIGHTS)), WIDTH), name)
        layer[:] = rng.normal(0, 1e-6, layer.shape)
        moves.append((np.zeros(VECTORS.shape), move))
    for of_vectors, of_weights in moves:
        ends = [loss(VECTORS + side * of_vectors, WEIGHTS + side * of_weights) for side in (1, -1)]
        expected = (by_vectors * of_vectors).sum() + gradient.weights @ of_weights
        assert (ends[0] - ends[1]) / 2 == pytest.approx(expected, rel=1e-3, abs=1e-8)


def test_the_optimizers_equal_their_twins():
    rng = np.random.default_rng(0)
    weights, gradient, *moments = rng.random((4, 64), np.float32)
    expected = twins.adam(weights, gradient, moments := np.array(moments), 0.1)
    network.step_adam(weights, gradient, moments, 0.1)
    assert_allclose([weights, *moments], [expected[0], *expected[1]], atol=1e-6)

    items, rows = np.int32([3, 5, 3, 0]), rng.standard_normal((4, WIDTH), np.float32)
    vectors, sums, squares = VECTORS.copy(), np.zeros_like(VECTORS), np.ones((N_ITEMS, 2), "f4")
    network.add_rows(items, rows, sums)
    assert_allclose(sums, np.eye(N_ITEMS)[items].T @ rows, atol=1e-6)
    expected, used = (vectors.copy(), squares.copy()), [0, 3, 5]
    expected[0][used], expected[1][used] = twins.step_on_sphere(vectors[used], sums[used], 1, 0.1)
    network.step_on_sphere(vectors, items, sums, squares, 0.1)
    assert_allclose(np.c_[vectors, squares], np.hstack(expected), rtol=1e-4, atol=1e-6)
    assert not sums.any()


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_draws_from_any_sampler_estimate_the_softmaxs_total(sampler):
    matrix = blocks(100, 60).multiply(np.arange(60) != 7).tocsr()
    factors = ISRank(4, sampler=sampler, iterations=3, random_state=0).fit(matrix)._factors
    negatives, values = Negatives(factors), np.random.default_rng(0).lognormal(size=60)
    items, offsets = negatives.draw(np.array([0, 4, 4]), (np.arange(50_000) + 0.5) / 50_000)
    expected = np.delete(np.exp(negatives.log_priors) * values, 7).sum()
    assert 7 not in items and np.exp(offsets) @ values[items] == pytest.approx(expected, rel=0.005)


def test_a_pass_has_each_step_once_and_an_update_only_the_latest():
    histories = [[[n % N_ITEMS] for n in range(size)] for size in (1, 700, 4, 9)]
    steps = Steps.of(sequences := Sequences.of(pairs_of(histories)), None)
    found = [block for block, _ in zip(steps.blocks(RNG), range(3), strict=False)]
    assert len(steps) == 710 and max(map(len, found)) <= STEPS_PER_BLOCK
    assert_array_equal(np.sort(np.concatenate(found)), np.sort(in_order(steps)))
    latest = Steps.of(sequences, None, np.array([5, 2, 5, 1]))
    assert latest.take(in_order(latest) + 1).items.tolist() == [2, 3, 1, 2, 3, 8]


@given(HISTORIES)
def test_a_historys_items_share_the_whole_score(histories):
    pairs = pairs_of(histories)
    queries, shares = ENCODER.encode(pairs, 1)
    owners, items = np.indices((len(histories), N_ITEMS)).reshape(2, -1)
    candidates = Candidates(Users(None, 1, None, None, None, pairs), owners, items)
    reasons = PART.reasons(candidates, [with_values(pairs.matrix, row) for row in shares]).toarray()
    assert_allclose(reasons.sum(axis=1), (queries[:, :WIDTH] @ VECTORS.T).ravel(), atol=1e-4)
    assert_array_equal(reasons != 0, pairs.matrix.toarray()[owners] != 0)
