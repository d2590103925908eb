"""What a release promised: its names and arguments, its files and its pickles."""

import inspect
import pickle
import pkgutil
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from sk_isrank import EventRecommender
from sk_isrank._io.archive import FORMAT_VERSION
from sk_isrank._serving.predictor import Predictor
from sk_isrank._terms import TERMS

from .data import SAMPLERS, SAVED, blocks, share_in_block
from .events.logs import shop
from .every_call import reloaded
from .saved import record

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

X = blocks(24, 20, density=0.7)
EVENTS = shop(40, 32).astype({"item": str})
# What the release of format 3 answered on the pages that its models' own records lack.
LATER_ANSWERS = joblib.load(SAVED / "answers-3.joblib")


@pytest.mark.parametrize("line", (SAVED / "signatures.txt").read_text().splitlines())
def test_a_released_name_takes_the_same_arguments_in_the_same_places(line):
    name, _, arguments = line.partition("(")
    current = pkgutil.resolve_name(name)
    if not arguments:
        assert isinstance(current, property)
        return
    released = inspect.signature(eval(f"lambda {arguments[:-1]}: 0", {"float32": np.float32}))
    now = inspect.signature(current).parameters
    for place, old in enumerate(released.parameters.values()):
        new = now[old.name]
        assert old.default is old.empty or new.default == old.default
        if old.kind is not old.KEYWORD_ONLY:
            assert (list(now).index(old.name), new.kind) == (place, old.kind)
    added = [new for name, new in now.items() if name not in released.parameters]
    assert all(new.default is not new.empty for new in added)


@pytest.mark.parametrize("kind", ["ISRank", "BayesianPersonalizedRanking"])
def test_a_released_pickle_of_a_matrix_model_serves_and_trains(kind):
    """Each entry holds a model of ``X``, and the lists that the release gave."""
    entries = joblib.load(SAVED / f"{kind}-1.joblib")
    assert set(entries) >= set(SAMPLERS)
    for entry in entries.values():
        model = entry["model"]
        ids, scores = model.recommend(range(24), X, 3, False)
        assert_array_equal(ids, entry["ids"])
        assert_allclose(scores, entry["scores"], atol=1e-5)
        assert_allclose(model.recalculate_user(range(24), X), model.user_factors, atol=0.05)
        assert clone(model).get_params().keys() == model.get_params().keys()
        getattr(model, "partial_fit", model.fit)(X)
        assert share_in_block(model.recommend(range(24), X, 3, False)[0]) == 1


@pytest.mark.parametrize("name", [*SAMPLERS, "pipeline", "no time"])
def test_a_released_pickle_of_an_event_model_serves_and_trains(name):
    """Each entry holds a model of ``EVENTS`` that had served, and the lists that it gave."""
    entry = joblib.load(SAVED / "EventRecommender-1.joblib")[name]
    model = entry["model"]
    table = model.recommend([*model.user_ids_, 7], N=3)
    assert table["item"].tolist() == entry["ids"]
    assert_allclose(table["score"], entry["scores"], atol=1e-5)
    assert int(model.recommend_for_history(["500", "504"], N=1)["item"][0]) % 4 == 0
    newcomer = EVENTS.assign(user=7)[:3]
    (model.fit if name == "pipeline" else model.partial_fit)(newcomer)
    assert 7 in model.user_ids_


@pytest.mark.parametrize("version", [1, 3])
def test_released_pickles_of_the_parts_of_a_search_work(version):
    parts = joblib.load(SAVED / f"search-parts-{version}.joblib")
    *for_matrices, for_events = parts["unfitted"]
    for model in for_matrices:
        model.fit(X, show_progress=False)
        assert model.item_factors.shape == (20, 5)
    for_events.set_params(estimator__random_state=0)
    for splitter in parts["splitters"]:
        scores = cross_val_score(for_events, EVENTS, cv=splitter, scoring=parts["scorer"])
        assert scores[-1] > 0.3


def test_every_format_since_the_second_has_a_model_of_every_kind():
    for version in range(2, FORMAT_VERSION + 1):
        later = {"defaults", "kinds", "untimed-kinds"} if version == 2 else set()
        assert {path.stem for path in SAVED.glob(f"format-{version}/*")} >= set(
            record.MODELS
        ) - later


def test_every_term_is_in_a_model_of_the_present_format():
    files = SAVED.glob(f"format-{FORMAT_VERSION}/*.npz")
    stored = {name.partition(".")[0] for file in files for name in np.load(file)}
    assert stored >= {term.name for term in TERMS}


def model_list(model):
    return record.innermost(model)._model.model.default_list


def assert_answers(model, expected):
    found = record.answers(model)
    for name, values in expected.items():
        if values.dtype.kind == "f":
            assert_allclose(found[name], values, rtol=1e-4, atol=1e-4, err_msg=name)
        else:
            assert_array_equal(found[name], values, err_msg=name)


@pytest.mark.filterwarnings("ignore:.*(unknown|stored without its histories):UserWarning")
@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("format-*/*.*")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_stored_model_gives_its_recorded_answers_and_takes_an_update(path, monkeypatch):
    """``saved/record.py`` wrote these. "every-weight" is "updated", with no weight left at 0."""
    model, expected = joblib.load(path.with_suffix(".joblib"))
    if path.suffix == ".npz":
        model = type(model).load(path)
    if path.match("format-2/matrix-features.*"):  # These left out the offset, and did not add up.
        del expected["reasons 1"]
    if path.parent.name == "format-3":
        expected |= LATER_ANSWERS[path.stem]
        # That release folded in a known user's cart as a visitor's, which changed their whole list.
        objective = Predictor.objective
        monkeypatch.setattr(
            Predictor, "objective", lambda self, kind: objective(self, kind or model_list(model))
        )
    assert_answers(model, expected)
    assert_answers(pickle.loads(pickle.dumps(model)), expected)
    model = record.innermost(model)
    if not isinstance(model, EventRecommender):
        assert_answers(reloaded(model), expected)
        before = model.item_factors.copy()
        getattr(model, "partial_fit", model.fit)(record.X)
        assert np.corrcoef(before[:48].ravel(), model.item_factors[:48].ravel())[0, 1] > 0.8
        return
    newcomer = record.LATER[:3].assign(
        user=777, item=["item 11", "item 12", "item 99"], event="buy"
    )
    if path.stem == "pipeline":  # It has never taken an update.
        model.fit(pd.concat([record.EVENTS, newcomer]))
    else:
        assert_answers(reloaded(model), expected)
        model.partial_fit(newcomer)
    lists = model.recommend([777, 0], 5)
    assert "item 99" in model.item_ids_ and len(lists) == 10 and not lists["fallback"].any()
    assert_allclose(model.predict(lists), lists["score"], atol=1e-4)
    for page in (model.complementary_items, model.similar_items, model.recommend_users):
        assert np.isfinite(page("item 3", 4)["score"]).tolist() == [True] * 4
    assert not model.recommend([0, 888], recent={888: ["item 3", "item 3"]})["fallback"].any()


@pytest.mark.parametrize("name", [*SAMPLERS, "estimator_", "loaded own sampler"])
def test_other_pickles_of_format_3_give_their_recorded_answers(name):
    model, expected = joblib.load(SAVED / "others-3.joblib")[name]
    assert_answers(model, expected)
    assert_answers(pickle.loads(pickle.dumps(model)), expected)
    assert_answers(reloaded(model), expected)


@pytest.mark.parametrize("name", ["EventRecommender-1", "search-parts-3", "format-3/plain"])
def test_a_pickle_opens_in_a_process_that_has_not_imported_the_package(name):
    script = "import joblib, sys; print(len(joblib.load(sys.argv[1])))"
    command = [sys.executable, "-W", "ignore", "-c", script, SAVED / f"{name}.joblib"]
    assert int(subprocess.check_output(command, cwd=SAVED.parents[1])) > 1
