"""What a request for a GPU does where the extra is missing. ``gpu/`` has the rest."""

import pickle
import sys
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from sk_isrank import EventRecommender, ISRank
from sk_isrank._kernels import ranking
from sk_isrank._kernels.threads import for_each_block

from .data import assert_same_lists, blocks
from .events.logs import shop, small
from .test_package import run


@pytest.fixture(autouse=True)
def no_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sk_isrank._kernels.gpu.card", None)


def test_nothing_imports_torch_unless_a_gpu_is_asked_for():
    script = """
import sys, numpy as np, sk_isrank.bpr
X = np.eye(300)
sk_isrank.ISRank(iterations=1).fit(X).predict(X)
print({"torch", "triton"} & set(sys.modules))
"""
    assert run(script) == "set()"


def test_training_names_the_extra_and_the_model_still_serves(tmp_path):
    X = blocks(300)
    model = small().fit(X)
    lists = model.recommend(np.arange(300), X)
    model.set_params(device="cuda")
    for train in (model.fit, model.partial_fit):
        with pytest.raises(ImportError, match=r'extra \[gpu\], or set device="cpu"'):
            train(X)
    model.save(tmp_path / "model")
    loaded = ISRank.load(tmp_path / "model")
    assert loaded.device == "cuda"
    assert_same_lists(loaded.recommend(np.arange(300), X), lists)
    assert_array_equal(loaded.transform(X), model.user_factors_)


def test_an_event_model_refuses_before_it_reads_the_table_and_goes_on_with_the_cpu():
    events = shop()[["user", "item"]]
    model = EventRecommender(small()).fit(events[:-50]).set_params(estimator__device="cuda")
    for train in (model.fit, model.partial_fit):
        with pytest.raises(ImportError, match="extra"):
            train(events.rename(columns={"user": "other"}))
    model.forget(users=[1000])
    model.set_params(estimator__device="cpu").partial_fit(events[-50:])
    assert len(model.user_ids_) == 119


@pytest.mark.parametrize("prefix", ["estimator", "estimator__isrank"])
def test_a_fitted_event_model_serves_at_once_on_other_hardware(monkeypatch, prefix):
    estimator = small() if prefix == "estimator" else make_pipeline(Normalizer(), small())
    model, asked = EventRecommender(estimator).fit(shop()[["user", "item"]]), []
    monkeypatch.setattr(ranking, "serves_on_gpu", lambda device, _: asked.append(device))
    monkeypatch.setattr(ranking, "for_each_block", partial(note_threads, asked))
    for device, threads in (("cuda:1", 3), ("cpu", 1)):
        model.set_params(**{f"{prefix}__device": device, f"{prefix}__num_threads": threads})
        for each in (model, pickle.loads(pickle.dumps(model))):
            asked.clear()
            each.recommend(each.user_ids_), each.similar_users(each.user_ids_)
            assert set(asked) == {device, threads}
    with pytest.raises(ValueError, match="device must be"):
        model.set_params(**{f"{prefix}__device": "gpu"})
    assert len(model.recommend(1000, N=3)) == 3


def note_threads(noted, task, count, block_size, num_threads):
    noted.append(num_threads)
    for_each_block(task, count, block_size, num_threads)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        *(
            ({"device": device}, "device must be")
            for device in ("gpu", "cuda:", "cuda:-1", 0, None)
        ),
        ({"device": "cuda", "n_partitions": 2}, "n_partitions"),
        ({"device": "cuda", "n_negatives": 1025}, "limit of 1,024"),
    ],
)
def test_bad_settings_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        ISRank(**params).fit(np.eye(3))
