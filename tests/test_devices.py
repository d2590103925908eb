"""What a request for a GPU does where the extra is missing. ``gpu/`` has the rest."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sk_isrank import EventRecommender, ISRank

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
