import io
import json
import pickle
from pathlib import Path

import implicit.bpr
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sk_isrank import EventRecommender, ISRank
from sk_isrank._io.archive import FORMAT_VERSION
from sk_isrank.bpr import BayesianPersonalizedRanking
from sk_isrank.samplers import ClusterSampler

from ..data import SAMPLERS, SAVED, assert_same_lists, assert_same_model, blocks, share_in_block
from ..samplers.test_samplers import BySign


def saved(model):
    stream = io.BytesIO()
    model.save(stream)
    return io.BytesIO(stream.getvalue())


def rewritten(model, edit):
    arrays, stream = dict(np.load(saved(model))), io.BytesIO()
    header = json.loads(arrays["header"].tobytes())
    edit(arrays, header)
    np.savez(stream, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return io.BytesIO(stream.getvalue())


@pytest.mark.parametrize("sampler", [*SAMPLERS, ClusterSampler(3, exponent="log")], ids=str)
@pytest.mark.parametrize("way", ["file", "pickle"])
def test_a_model_comes_back_whole(fit, sampler, way):
    X = blocks()
    model = fit(X, sampler=sampler, iterations=4)
    loaded = model.load(saved(model)) if way == "file" else pickle.loads(pickle.dumps(model))
    assert repr(loaded) == repr(model)
    assert_array_equal(loaded.recalculate_user(range(200), X), model.user_factors)
    assert_same_model(loaded, model)
    for either in (model, loaded):
        getattr(either, "partial_fit", either.fit)(blocks(seed=1))
    assert_same_model(loaded, model)


@pytest.mark.parametrize("source", [np.int64, np.random.RandomState, np.random.default_rng])
def test_the_random_state_comes_back(X, fit, source):
    model = fit(X, random_state=source(3))
    loaded = model.load(saved(model))
    assert_same_model(*(fit(X, random_state=m.random_state) for m in (model, loaded)))


def test_fitted_attributes_come_back():
    table = pd.DataFrame(blocks().toarray()).add_prefix("é")
    model = ISRank(4, early_stopping=True, dtype=np.float64).fit(table)
    loaded = ISRank.load(saved(model))
    assert loaded.get_params() == model.get_params()
    assert loaded.regularization_ == model.regularization_
    assert_array_equal(loaded.feature_names_in_, model.feature_names_in_)
    np.testing.assert_equal(loaded.history_, model.history_)


def test_an_unfitted_model(make):
    model = make(factors=3, random_state=None)
    loaded = model.load(saved(model))
    assert loaded.get_params() == model.get_params() and loaded.item_factors is None


@pytest.mark.parametrize("name", ["model", "model.npz", "model.v2"])
@pytest.mark.parametrize("kind", [str, Path])
def test_paths(X, fit, tmp_path, name, kind):
    model = fit(X)
    model.save(kind(tmp_path / name))
    assert_same_model(model.load(kind(tmp_path / name)), model)
    assert [path.suffix for path in tmp_path.iterdir()] == [".npz"]


def test_an_own_sampler_is_saved_as_its_proposal():
    model = ISRank(8, sampler=BySign(), random_state=0).fit(blocks())
    assert b"BySign" not in saved(model).getvalue()
    loaded = ISRank.load(saved(ISRank.load(saved(model))))
    assert_array_equal(loaded.transform(blocks()), model.user_factors_)
    larger = blocks(220, 140)
    assert share_in_block(loaded.partial_fit(larger).predict(larger, N=3)) > 0.98


def test_a_failed_save_leaves_the_old_file(X, fit, tmp_path, monkeypatch):
    def fill_the_disk(stream, **arrays):
        stream.write(b"PK")
        raise OSError("No space left")

    path, model = tmp_path / "model.npz", fit(X)
    model.save(path)
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        fit(blocks()).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert_same_model(model.load(path), model)


def test_truncated_and_foreign_files(X, fit):
    model, array, archive = fit(X), io.BytesIO(), io.BytesIO()
    np.save(array, np.ones(3))
    np.savez(archive, weights=np.ones(3))
    whole = saved(model).getvalue()
    truncated = [whole[:size] for size in range(0, len(whole), 500)]
    for content in (
        *truncated,
        b"user,item",
        pickle.dumps(model),
        array.getvalue(),
        archive.getvalue(),
    ):
        with pytest.raises(ValueError, match="not a model file"):
            model.load(io.BytesIO(content))
    with pytest.raises(ValueError, match=f"holds a '{type(model).__name__}'"):
        EventRecommender.load(saved(model))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda arrays, _: arrays.update(sk_isrank_format=FORMAT_VERSION + 1), "newer.*Upgrade"),
        (lambda arrays, _: arrays.update(item_factors=np.array([{}])), "damaged.*pickle"),
        (lambda arrays, _: arrays.update(item_counts=np.ones(2)), "damaged"),
        (lambda arrays, _: arrays["proposal.labels"].fill(99), "damaged"),
        (
            lambda _, header: header["objects"]["sampler"].update({"class": "decimal.Decimal"}),
            "damaged",
        ),
    ],
)
def test_a_file_is_not_trusted(X, fit, edit, message):
    model = fit(X)
    with pytest.raises(ValueError, match=message):
        model.load(rewritten(model, edit))


@pytest.mark.parametrize("source", [int, np.random.default_rng])
def test_a_file_of_implicits_bpr(make, source):
    X = blocks()
    theirs = implicit.bpr.BayesianPersonalizedRanking(8, 0.1, use_gpu=False, random_state=source(0))
    theirs.fit(X, show_progress=False)
    loaded = make().load(saved(theirs))
    assert loaded.factors == 8
    assert_same_model(loaded, theirs)
    assert_allclose(loaded.recommend(0, X[0])[1], theirs.recommend(0, X[0])[1], rtol=1e-4)
    assert share_in_block(loaded.recommend(range(200), X, 3, recalculate_user=True)[0]) > 0.95
    assert_same_lists(loaded.load(saved(loaded)).recommend(0, X[0]), loaded.recommend(0, X[0]))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kind", [ISRank, BayesianPersonalizedRanking])
def test_a_file_of_an_early_format_opens(kind, version):
    """Each file holds ``kind(4, iterations=20, random_state=0)``, fitted on these blocks."""
    X, path = blocks(24, 20, density=0.7), SAVED / f"{kind.__name__}-{version}.npz"
    model = kind.load(path)
    assert (model.factors, model.iterations, model.random_state) == (4, 20, 0)
    with np.load(path) as arrays:
        assert_array_equal(model.item_factors, arrays["item_factors"])
    for recalculate in (False, True):
        ids, _ = model.recommend(range(24), X, 3, False, recalculate_user=recalculate)
        assert share_in_block(ids) == 1
    getattr(model, "partial_fit", model.fit)(X)
    assert share_in_block(model.recommend(range(24), X, 3, False)[0]) == 1
