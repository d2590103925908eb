"""Whatever is saved can be loaded, and nothing else is left on the disk."""

import io
import os
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from sk_isrank import EventRecommender, ISRank

from ..data import SAVED, blocks
from ..events.logs import fit, shop
from .test_files import saved

EVENTS = shop().sort_values("time")
is_posix = pytest.mark.skipif(os.name != "posix", reason="It needs signals, modes and groups.")


@pytest.fixture
def model():
    return fit(EVENTS[:-20], time="time", value="quantity")


@pytest.mark.parametrize("values", [[1e15], [1e300], [6e14, 6e14]])
def test_a_value_past_the_limit_is_refused_as_it_comes_in(model, values):
    rows = EVENTS[-len(values) :].assign(user=1000, item=500, quantity=values)
    for method in (model.partial_fit, model.fit):
        with pytest.raises(ValueError, match=r"1 pair.* limit of 1e\+15"):
            method(rows)
    assert EventRecommender.load(saved(model)).last_time_ == EVENTS["time"].iloc[-21]


def test_a_matrix_of_huge_values_saves_with_its_histories():
    model = ISRank(4, iterations=2, n_neighbors=3).fit(blocks().astype(float) * 1e200)
    assert ISRank.load(saved(model)).neighbor_weight_ == model.neighbor_weight_


def test_a_model_that_would_not_load_does_not_replace_a_good_file(model, tmp_path):
    model.save(path := tmp_path / "model.npz")
    good = path.read_bytes()
    model.estimator_.item_factors_[0] = np.nan
    with pytest.raises(ValueError, match=r"Nothing was saved.*NaN"):
        model.save(path)
    assert path.read_bytes() == good and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["user_ids_", "item_ids_"])
def test_the_ids_cannot_be_spoiled(model, name):
    lists = model.recommend(range(1000, 1010))
    with pytest.raises(ValueError, match="read-only"):
        np.random.default_rng(0).shuffle(getattr(model, name))
    model.estimator_.history_.clear()
    assert model.estimator_.n_iter_ == 12
    assert_frame_equal(EventRecommender.load(saved(model)).recommend(range(1000, 1010)), lists)


KILLED = """
import os, signal, sys, numpy, sk_isrank
model, write = sk_isrank.EventRecommender.load(sys.argv[1]), numpy.savez
numpy.savez = lambda *a, **k: (write(*a, **k), os.kill(os.getpid(), signal.SIGTERM))
model.save(sys.argv[1])
"""


@is_posix
def test_a_killed_saves_draft_is_private_and_goes_with_the_next_save(model, tmp_path):
    model.save(path := tmp_path / "model.npz")
    path.chmod(0o600)
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == -signal.SIGTERM
    (draft,) = set(tmp_path.iterdir()) - {path}
    assert stat.S_IMODE(draft.stat().st_mode) == 0o600

    earlier, foreign = (tmp_path / f".{digit * 32}.tmp" for digit in "0f")
    earlier.write_bytes((SAVED / "format-3" / "plain.npz").read_bytes()[:999])
    foreign.write_text("Another program's.")
    model.save(other := tmp_path / "other.npz")
    assert draft.exists()
    model.forget(1000).save(path)
    assert set(tmp_path.iterdir()) == {path, other, foreign}


@is_posix
def test_the_group_and_the_mode_are_kept(model, tmp_path, monkeypatch):
    model.save(path := tmp_path / "model.npz")
    groups = {4321} if os.geteuid() == 0 else set(os.getgroups()) - {path.stat().st_gid}
    if not groups:
        pytest.skip("The user has only one group.")
    os.chown(path, -1, group := groups.pop())
    path.chmod(0o640)
    model.save(path)
    assert (path.stat().st_gid, stat.S_IMODE(path.stat().st_mode)) == (group, 0o640)
    monkeypatch.setattr(os, "chown", lambda *_: None)  # Another group must not gain the access.
    model.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_saves_of_one_file_at_once_all_succeed(model, tmp_path):
    start, path = threading.Barrier(4), tmp_path / "model.npz"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (start.wait(), model.save(path)), range(24)))
    assert list(tmp_path.iterdir()) == [path]
    assert EventRecommender.load(path).last_time_ == model.last_time_


def test_a_stream_need_not_seek(model):
    class Pipe(io.RawIOBase):
        readinto = saved(model).readinto

    assert_frame_equal(EventRecommender.load(Pipe()).recommend(1000), model.recommend(1000))
