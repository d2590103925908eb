"""Each thing that we use of a dependency although it is not documented. A failure names it.

That of scikit-learn is in ``features/test_tables.py``, with the search that needs it.
"""

import inspect

import joblib
import numba
import numpy as np
import pytest
from distributed import Scheduler
from joblib.parallel import get_active_backend

from .cluster import local_cluster


def test_dasks_scheduler_has_set_restrictions():
    """``_kernels/unpin.py`` calls it. ``training/test_partitions.py`` tests what it does."""
    inspect.signature(Scheduler.set_restrictions).bind("scheduler", {"key": None})
    assert not inspect.iscoroutinefunction(Scheduler.set_restrictions)


def _nesting_level():
    return get_active_backend()[0].nesting_level


def test_joblibs_get_active_backend_has_a_nesting_level():
    """``_kernels/threads.py`` tells by it whether a call runs inside a worker."""
    inside = joblib.Parallel(2, "threading")(joblib.delayed(_nesting_level)() for _ in range(2))
    assert not _nesting_level() and all(inside)


def test_joblibs_get_active_backend_has_dasks_client():
    """``_kernels/workers.py`` keeps data on the workers through it."""
    with local_cluster(1) as client, joblib.parallel_config(backend="dask"):
        assert get_active_backend()[0].client is client


def test_numbas_option_nrt_turns_off_reference_counts():
    """``_kernels/compiler.py`` sets it. Without counts, a kernel cannot allocate."""
    with pytest.raises(Exception, match="NRT"):
        numba.njit(_nrt=False)(lambda: np.empty(1))()


def test_numbas_dispatcher_compiles_through_its_attribute_compile():
    """``_kernels/compiler.py`` wraps it, to hold back a Ctrl-C."""
    dispatcher, calls = numba.njit(lambda: 1), []
    original = dispatcher.compile
    dispatcher.compile = lambda signature: calls.append(signature) or original(signature)
    assert dispatcher() == 1 and len(calls) == 1


def test_numbas_dispatcher_has_a_cache_that_can_be_flushed_and_disabled():
    """``_kernels/compiler.py`` does both if the cache fails."""
    cache = numba.njit(cache=True)(_nesting_level)._cache
    assert callable(cache.flush) and callable(cache.disable)
