import _thread
import signal

import pytest
from hypothesis import settings

from sk_isrank import ISRank
from sk_isrank.bpr import BayesianPersonalizedRanking

from . import data

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("quick")


@pytest.fixture(params=[ISRank, BayesianPersonalizedRanking], ids=["ISRank", "BPR"])
def make(request):
    """Build a small model of each class that serves matrices."""
    return lambda **params: request.param(
        **{"factors": 8, "iterations": 15, "random_state": 0, **params}
    )


@pytest.fixture
def fit(make):
    def fit(X, **params):
        model = make(**params)
        model.fit(X, show_progress=False)
        return model

    return fit


@pytest.fixture
def X():
    return data.small()


@pytest.fixture(scope="session")
def movielens():
    return data.movielens()


@pytest.fixture
def ctrl_c():
    # A job that a shell starts in the background ignores the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield _thread.interrupt_main
    signal.signal(signal.SIGINT, previous)
