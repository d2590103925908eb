from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from sk_isrank import ISRank
from sk_isrank._estimators.isrank import settings_for
from sk_isrank._kernels.arrays import pad_rows
from sk_isrank._kernels.clusters import cluster_means, nearest_clusters
from sk_isrank._kernels.fold_in import FIRST_STEP, MOST_POSITIVES, START_SQUARES
from sk_isrank._kernels.gpu import group, products
from sk_isrank._kernels.gpu.card import Histories, Tile, download, upload
from sk_isrank._kernels.gpu.draws import Tables, draw_negatives
from sk_isrank._kernels.ranking import Caps, as_catalogue, top_items
from sk_isrank._pris import gpu
from sk_isrank._pris.settings import Pace, TrainingData
from sk_isrank._pris.state import ItemRows, UserRows
from sk_isrank.samplers import ClusterSampler

from ..kernels import twins
from ..kernels.toy import Toy


def draw(toy, card, keys, counter, wanted):
    """Return each user's draws and their ln Q."""
    users = upload(pad_rows(toy.users), card)
    rows = upload(np.arange(len(users), dtype=np.int32), card)
    given = Tables.of(toy.tables, card), Histories.of(toy.data, card), rows, users
    out = draw_negatives(
        *given, upload(keys, card), counter, wanted, Tile.of(users.shape[1], wanted)
    )
    items, logs, counts = map(download, (out.items, out.logs, out.counts))
    return [(items[row, :count], logs[row, :count]) for row, count in enumerate(counts)]


@pytest.mark.parametrize(
    ("sampler", "wanted"),
    [
        ("uniform", 1),
        ("cluster_popularity", 64),
        (ClusterSampler(140), 11),
        (ClusterSampler(5), 300),
    ],
)
def test_draws_equal_their_twin(card, sampler, wanted):
    toy, keys = Toy(sampler, 20), np.random.default_rng(0).integers(2**63, size=30)
    for row, (items, logs) in enumerate(draw(toy, card, keys, 3, wanted)):
        key = twins.random_bits(int(keys[row]), 3)
        user = toy.users[row]
        assert items.tolist() == twins.draw_negatives(toy.tables, user, toy.owned[row], key, wanted)
        assert np.ptp(logs - np.log(toy.proposed(user)[items])) < 1e-4


def test_a_user_with_nearly_every_item_gets_the_cpus_draws_and_others_none(card):
    owned = np.ones((3, 4000), bool)
    owned[0, [0, 77, 3999]], owned[2] = False, False
    toy = Toy("uniform", owned=owned)
    nearly, full, empty = (items for items, _ in draw(toy, card, np.arange(3), 0, 11))
    assert_array_equal(nearly, toy.evaluate(0, toy.users[0], twins.random_bits(0, 0))[1])
    assert set(nearly) == {0, 77, 3999} and len(full) == len(empty) == 0


@pytest.mark.parametrize(
    ("factors", "group_size", "loss"),
    [
        (64, 8, {"n_negatives": 64}),
        (6, 4, {"use_values": True}),
        (100, 20, {"n_negatives": 32, "importance_weighting": False}),
        (600, 1, {"n_negatives": 200}),
    ],
)
def test_an_epoch_equals_its_twin(card, monkeypatch, factors, group_size, loss):
    toy = Toy(factors=factors, shape=(30 if group_size > 1 else 3, 150), **loss)
    toy.user_squares = np.full(len(toy.users), 0.5, np.float32)
    toy.item_squares = np.full((150, 2), 0.5, np.float32)
    users = UserRows(pad_rows(toy.users), toy.user_squares)
    items = ItemRows(pad_rows(toy.vectors), toy.bias, toy.item_squares)
    settings = replace(settings_for(ISRank(factors, group_size=group_size))[0], loss=toy.loss)
    data = TrainingData.of(csr_array(toy.values), False)
    runner = gpu.CardRunner(data, Histories.of(toy.data, card), users, items, settings)
    batches, launch = [], Tile.launch

    def spy(tile, kernel, count, *arguments):
        if kernel is group.plan_batch:
            _, _, draws, owners, parts, _, first, *_ = arguments
            columns = (each[first : first + count].tolist() for each in (owners, parts, draws.keys))
            batches.append(list(zip(*columns, strict=True)))
        launch(tile, kernel, count, *arguments)

    monkeypatch.setattr(Tile, "launch", spy)
    wanted = toy.loss.n_negatives
    totals = runner.run(toy.tables, Pace((0.1, 0.05), wanted, 0), np.random.default_rng(0))

    visited = [[row, part] for batch in batches for row, part, _ in batch]
    assert sorted(visited) == runner.groups.tolist() != visited and len(batches) > 1
    first_users, expected = toy.users.copy(), np.zeros(5)
    for place, batch in enumerate(batches):
        updates = []
        for row, part, key in batch:
            history, user, drawn_by = (
                np.flatnonzero(toy.owned[row]),
                toy.users[row],
                first_users[row],
            )
            positives = history[part :: -(-len(history) // group_size)]
            given = toy.tables, drawn_by, toy.owned[row], twins.random_bits(key, 0), wanted
            negatives, own = np.array(twins.draw_negatives(*given)), toy.values[row, positives]
            weights, value, slopes, _ = toy.twin(row, user, positives, negatives, drawn_by)
            pulls, pushes = np.split(slopes, [len(positives)])
            size, correct = own.sum() / (weights @ weights), np.sum(-pulls < own / 2)
            expected += own.sum(), value, size, correct, len(own)
            if len(negatives) > (kept := max(12, group_size, wanted // 6)):
                survivors, pushes = twins.thin(pushes, kept, twins.random_unit(key, -1))
                negatives, slopes = negatives[survivors], np.append(pulls, pushes)
            both = np.append(positives, negatives)
            updates.append((row, user.copy(), both, slopes, own, slopes @ toy.vectors[both]))
        rate = np.interp(place * runner.batch, [0, len(visited)], (0.1, 0.05))
        twins.apply_batch(toy, updates, toy.loss.regularization, rate)

    assert_allclose(download(runner.users.vectors)[:, :factors], toy.users, atol=2e-4)
    assert_allclose(download(runner.items.vectors)[:, :factors], toy.vectors, atol=2e-4)
    assert_allclose(download(runner.items.bias), toy.bias, atol=2e-4)
    assert_allclose(download(runner.items.squares), toy.item_squares, rtol=1e-3)
    assert_allclose(totals, expected, rtol=1e-3)


@pytest.mark.parametrize(("factors", "n_items", "use_values"), [(6, 150, True), (70, 4000, False)])
def test_fold_in_equals_its_twin(factors, n_items, use_values):
    toy = Toy("cluster_popularity", factors, (4, n_items), use_values=use_values)
    users = np.empty((4, factors + 1))
    gpu.fold_in_rows(toy.objective, toy.data, 3, users, "cuda")

    history = np.flatnonzero(toy.owned[2])
    key, n_parts = len(history), -(-len(history) // MOST_POSITIVES)
    for item in history.tolist():
        key = twins.random_bits(key, item)

    def mean_gradient(user, step):
        given = toy.tables, user, toy.owned[2], twins.random_bits(key, step), toy.loss.n_negatives
        positives, negatives = history[step % n_parts :: n_parts], twins.draw_negatives(*given)
        return toy.twin(2, user, positives, negatives)[-1] / toy.values[2, positives].sum()

    start, penalty = toy.vectors[history].mean(axis=0), toy.loss.regularization
    expected = twins.fold_in(start, mean_gradient, penalty, 3, FIRST_STEP, START_SQUARES)
    assert_allclose(users[2], [*expected, 1], atol=1e-4)
    assert (n_parts > 1) == (n_items > 150)


def test_a_step_of_the_walk_equals_its_twin(card):
    toy = Toy(factors=40)
    items = upload(pad_rows(toy.vectors), card)
    users, sums = items.new_empty(30, 48), torch.zeros_like(items, dtype=torch.int64)
    Tile.of(48).launch(
        group.walk_step, 30, Histories.of(toy.data, card), items, users, sums, 2.0**32
    )
    expected = twins.walk_step(toy.owned, pad_rows(toy.vectors))
    assert_allclose(download(users), expected[0], atol=1e-5)
    assert_allclose(download(sums) / 2**32, expected[1], atol=1e-5)


def test_a_step_of_k_means_is_the_cpus(card, monkeypatch):
    monkeypatch.setattr(products, "_SCORES_PER_BLOCK", 1000)
    rng = np.random.default_rng(0)
    points, anchors, old = (rng.normal(size=(n, 20)).astype(np.float32) for n in (300, 9, 9))
    anchors[4], weights = 100, rng.lognormal(0, 3, 300)
    labels, centres = products.move_clusters(upload(pad_rows(points), card), weights, anchors, old)
    assert_array_equal(labels, nearest_clusters(points, anchors, 1), strict=True)
    assert_allclose(centres, cluster_means(points, weights, labels, old), atol=1e-5, strict=True)
    assert_array_equal(centres[4], old[4])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n_items", "n", "cap"), [(700, 5, 0), (700, 5, 1), (64, 70, 0), (1, 1, 0)]
)
def test_top_n_equals_its_twin_with_ties_and_filters(monkeypatch, dtype, n_items, n, cap):
    monkeypatch.setattr(products, "_SCORES_PER_BLOCK", 20_000)
    rng = np.random.default_rng(0)
    shapes = (70, 16 + 3), (n_items, 3), (n_items, 16), n_items
    queries, vectors, extra, shifts = (rng.integers(-1, 2, shape).astype(dtype) for shape in shapes)
    vectors[1:2] = np.nan
    is_offered = (rng.random(n_items) < 0.8) | (np.arange(n_items) < 2)
    excluded = rng.random((70, n_items)) < np.linspace(0, 1, 70)[:, None]
    catalogue = as_catalogue(vectors, np.flatnonzero(is_offered), None, shifts, extra)
    groups = np.maximum(np.arange(n_items, dtype=np.int32) % 80 - 75, 0)
    caps = Caps(groups, cap) if cap else None

    ids, found = top_items(queries, catalogue, n, csr_array(excluded), caps, 1, "cuda")

    scores = queries @ np.hstack([extra, vectors]).T + queries[:, -1:] * shifts
    allowed = is_offered & ~excluded & ~np.isnan(scores)
    given = scores, allowed, n
    assert_array_equal(ids, twins.capped_top_n(*given, groups, cap) if cap else twins.top_n(*given))
    padding = np.finfo(dtype).min
    expected = np.where(ids >= 0, np.take_along_axis(scores, ids, axis=1), padding)
    assert_array_equal(found, expected.astype(dtype), strict=True)
