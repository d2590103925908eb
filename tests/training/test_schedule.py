import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from sk_isrank import ISRank
from sk_isrank._estimators.isrank import settings_for
from sk_isrank._pris import trainer as epochs
from sk_isrank._pris.factors import FactorModel
from sk_isrank._pris.settings import TrainingData, pace_of
from sk_isrank._pris.trainer import Trainer
from sk_isrank.samplers import Proposal
from sk_isrank.samplers._base import tables_for

from ..data import assert_same_model, blocks, share_in_block


def paces(model):
    settings = settings_for(model, False)[0]
    return [pace_of(settings, epoch) for epoch in range(settings.iterations)]


@pytest.mark.parametrize("model", [ISRank(iterations=15), ISRank(early_stopping=True)])
def test_a_fit_that_is_short_or_may_stop_has_every_draw_and_ends_at_rest(model):
    steps = paces(model)
    assert len({step.n_negatives for step in steps}) == 1
    assert not any(step.n_averaged for step in steps)
    assert steps[-1].rates[1] == pytest.approx(0)


@pytest.mark.parametrize(("draws", "rough"), [(5, 5), (40, 32), (64, 32), (256, 128)])
def test_a_long_fit_has_every_draw_in_the_epochs_that_it_averages(draws, rough):
    steps = paces(ISRank(n_negatives=draws))
    assert [step.n_negatives for step in steps] == [rough] * 24 + [draws] * 16
    assert [step.n_averaged for step in steps] == [0] * 24 + list(range(1, 17))


def test_a_long_fit_ends_with_the_mean_of_its_last_epochs():
    settings, seen = settings_for(ISRank(16, iterations=20))[0].with_penalty(0.05), []
    data = TrainingData.of(csr_array(blocks()), False)
    trainer = Trainer(data, settings, FactorModel(), np.random.default_rng(0))
    for _ in range(20):
        trainer.run_epoch()
        seen.append(np.column_stack([trainer.items.vectors, trainer.items.bias]))
    assert_allclose(trainer.snapshot([]).items, np.mean(seen[12:], axis=0), atol=1e-5)


def test_the_windows_of_a_large_catalogue_give_every_slot_its_turns():
    labels = np.repeat([0, 1, 2], [100, 33_000, 66_000])
    proposal = Proposal(np.arange(1, len(labels) + 1), labels, np.zeros((3, 2)))
    whole = tables_for(proposal, len(labels), 2, 1.0)
    tables, opened = epochs.choose_windows(whole, 4 * 28 * 4, np.random.default_rng(0))
    chances = np.zeros(len(labels))
    for start, size in zip(*np.divmod(opened.ravel().astype(np.int64), 2**32), strict=True):
        chances[start : start + size] += 1 / size / len(opened)

    assert (opened % 2**32).max() < 11_000
    assert_allclose(chances, 1 / np.bincount(labels)[labels], rtol=1e-3)
    assert_array_equal(labels[tables.slots[:, 1]], labels)
    assert_array_equal(tables.slots[np.argsort(tables.slots[:, 1])], whole.slots)
    # A window that held only old or only new items would have a softmax of its own.
    assert tables.slots[-9000:, 1].mean() == pytest.approx(66_100, rel=0.02)


def test_a_fit_through_windows_learns_and_has_the_same_bits_on_any_threads(monkeypatch):
    X = blocks(3000, 400)
    whole = ISRank(8, sampler="popularity", iterations=5, random_state=0).fit(X)
    for name, value in {"CACHED_ITEMS": 0, "OPEN_SLOTS": 0, "FEWEST_SLOTS": 100}.items():
        monkeypatch.setattr(epochs, f"_{name}", value)
    monkeypatch.setattr(epochs, "_BATCHES_PER_TURN", 1)
    one, two = (ISRank(**whole.get_params() | {"num_threads": n}).fit(X) for n in (1, 2))
    assert_same_model(one, two)
    assert not np.array_equal(one.item_factors_, whole.item_factors_)
    assert share_in_block(one.recommend(range(3000), X, 3)[0]) > 0.99
