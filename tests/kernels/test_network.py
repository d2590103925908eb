"""The network's kernels against their twins, and its gradients against finite differences."""

import numba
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
from sk_isrank._kernels.network_batches import Schedule
from sk_isrank._kernels.products import multiply
from sk_isrank._kernels.sparse import with_values
from sk_isrank._serving.score import SequenceEncoder
from sk_isrank._terms.network import Network
from sk_isrank._terms.network_training import (
    DECAYS,
    Layers,
    NetworkTrainer,
    Steps,
    first_weights,
    negatives_of,
    normalize_rows,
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


def train(negatives, steps, batches, kept=1.0, rate=0.0, n_threads=1, blocks=1):
    """Return a trainer after some batches of blocks, and the last one's gradients of the items."""
    batches = np.reshape(batches, (-1, blocks, np.shape(batches)[-1]))
    trainer = NetworkTrainer(VECTORS, WEIGHTS, negatives, batches.shape[1:])
    dropout, rates = np.full((600, WIDTH), kept, np.float32), np.full(len(batches), rate)
    schedule = Schedule(batches, rates, rates, dropout, 0, n_threads)
    return trainer, trainer.run(steps.baskets, schedule)


def by_vectors(gradients):
    total = np.zeros(VECTORS.shape)
    for rows, uses, count in zip(*gradients, strict=True):
        uses = uses[:count]
        np.add.at(total, uses["item"], uses["slope"][:, None] * rows[uses["row"]])
    return total


@numba.njit
def draw(*arguments):
    network.draw_for_block(*arguments)


def draws_of(negatives, steps, order, count):
    """Return the draws of the first block of ``train``, and their offsets."""
    space = NetworkTrainer(VECTORS, WEIGHTS, negatives, (1, 1))._make_space(1)
    space, uses = space._replace(offsets=np.empty(count, np.float32)), np.empty(count, network.USE)
    draw(negatives, steps.baskets, order, np.uint64(twins.random_bits(0, 0)), space, uses)
    return uses["item"], space.offsets


@pytest.fixture(scope="module")
def negatives():
    return negatives_of(ISRank(4, iterations=2, random_state=0).fit(blocks(40, N_ITEMS))._factors)


@given(*[st.sampled_from([1, 5, 6, 7, 64, 70])] * 3, st.sampled_from("CF"))
def test_a_product_equals_numpys(rows, inner, columns, order):
    rng = np.random.default_rng(0)
    left, right = rng.integers(-3, 4, (rows, inner)), rng.integers(-3, 4, (inner, columns))
    assert_array_equal(multiply(np.asarray(left, order=order), right), left @ right)


@given(HISTORIES, st.integers(0, 1))
def test_training_and_serving_give_the_twins_queries(negatives, histories, first):
    """A block that starts inside a history still reads all of it."""
    steps = Steps.of(Sequences.of(pairs_of([[*baskets, [0]] for baskets in histories])), None)
    order = in_order(steps)[first:]
    queries = train(negatives, steps, order)[1].rows[0, len(order) : 2 * len(order)]
    expected = [twins.running_means(VECTORS, each, np.sqrt(WIDTH), DECAYS) for each in histories]
    assert_allclose(queries, twins.queries(LAYERS, np.vstack(expected)[first:]), atol=1e-4)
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
    dropout = rng.random((600, WIDTH)) < 0.75
    kept = np.sqrt(WIDTH) * dropout[(twins.random_bits(0, 0) >> 32) % 300 :][: len(order)]
    trainer, gradients = train(negatives, steps, order, dropout)
    by_weights = np.concatenate([layer.gradients for layer in trainer.network.layers], axis=None)
    drawn, offsets = draws_of(negatives, steps, order, 256)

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

    moves = [(rng.normal(0, 1e-6, VECTORS.shape), np.zeros(len(WEIGHTS)))]
    for name in Layers._fields:
        layer = getattr(Layers.of(move := np.zeros(len(WEIGHTS)), WIDTH), name)
        layer[:] = rng.normal(0, 1e-6, layer.shape)
        moves.append((np.zeros(VECTORS.shape), move))
    for of_vectors, of_weights in moves:
        ends = [loss(VECTORS + side * of_vectors, WEIGHTS + side * of_weights) for side in (1, -1)]
        expected = (by_vectors(gradients) * of_vectors).sum() + by_weights @ of_weights
        assert (ends[0] - ends[1]) / 2 == pytest.approx(expected, rel=1e-3, abs=1e-8)


@pytest.mark.parametrize("n_threads", [1, 3])
def test_a_batch_takes_the_steps_of_the_optimizers_twins(negatives, n_threads):
    steps = Steps.of(Sequences.of(pairs_of([[[1], [2, 3], [4], [1]], [[5], [0], [7], [2]]])), None)
    order = in_order(steps).reshape(2, 3)
    trainer, gradients = train(negatives, steps, order, rate=0.1, n_threads=n_threads, blocks=2)
    first, _ = train(negatives, steps, order[0])

    expected = twins.step_on_sphere(VECTORS, by_vectors(gradients), np.array([16, 1]), 0.1)
    found = trainer.network.vectors, trainer.optimizer.squares
    assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-4, atol=1e-6)
    assert not trainer.optimizer.sums.any()
    for before, layer, alone in zip(
        LAYERS, trainer.network.layers, first.network.layers, strict=True
    ):
        gradient = (alone.gradients[0] + layer.gradients[1]).ravel()
        weights, moments = twins.adam(before.ravel(), gradient, np.zeros((2, 1)), 0.1)
        is_clear = np.abs(gradient) > 1e-3
        assert_allclose(layer.weights.ravel()[is_clear], weights[is_clear], atol=1e-5)
        assert_allclose(layer.moments.reshape(2, -1), moments, rtol=1e-4, atol=1e-7)
        assert_array_equal(layer.transposed, layer.weights.T)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_draws_from_any_sampler_estimate_the_softmaxs_total(sampler):
    matrix = blocks(100, 60).multiply(np.arange(60) != 7).tocsr()
    factors = ISRank(4, sampler=sampler, iterations=3, random_state=0).fit(matrix)._factors
    negatives, values = negatives_of(factors), np.random.default_rng(0).lognormal(size=60)
    steps = Steps.of(Sequences.of(pairs_of([[[1], [0], [4], [4, 9]]])), None)
    items, offsets = draws_of(negatives, steps, in_order(steps), 400_000)
    expected = np.delete(np.exp(negatives.log_priors) * values, 7).sum()
    assert 7 not in items and np.exp(offsets) @ values[items] == pytest.approx(expected, rel=0.005)


def test_a_pass_has_each_step_once_and_an_update_only_the_latest():
    histories = [[[n % N_ITEMS] for n in range(size)] for size in (1, 700, 4, 9)]
    steps = Steps.of(sequences := Sequences.of(pairs_of(histories)), None)
    found = np.concatenate(list(steps.batches(71, 3, 10, RNG)))
    assert len(steps) == 710 and found.shape == (71, 3, 10)
    assert_array_equal(np.sort(found, axis=None), np.sort(in_order(steps)).repeat(3))
    assert steps.baskets.ages[in_order(steps)].tolist() == [
        *range(99),
        *[99] * 600,
        0,
        1,
        2,
        *range(8),
    ]
    latest = Steps.of(sequences, None, np.array([5, 2, 5, 1]))
    assert latest.baskets.items[in_order(latest) + 1].tolist() == [2, 3, 1, 2, 3, 8]


@given(HISTORIES)
def test_a_historys_items_share_the_whole_score(histories):
    pairs = pairs_of(histories)
    queries, shares = ENCODER.encode(pairs, 1)
    owners, items = np.indices((len(histories), N_ITEMS)).reshape(2, -1)
    candidates = Candidates(Users(None, 1, None, None, None, pairs), owners, items)
    reasons = PART.reasons(candidates, [with_values(pairs.matrix, row) for row in shares]).toarray()
    assert_allclose(reasons.sum(axis=1), (queries[:, :WIDTH] @ VECTORS.T).ravel(), atol=1e-4)
    assert_array_equal(reasons != 0, pairs.matrix.toarray()[owners] != 0)
