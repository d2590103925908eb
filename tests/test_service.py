"""The programs of the manual's page on service."""

import json
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from wsgiref.simple_server import make_server

import pytest

from sk_isrank import EventRecommender

from .events.logs import assert_same_factors, fit, shop

PROGRAMS = Path(__file__).parents[1] / "docs" / "service"
EVENTS = shop().astype({"user": str}).sort_values("time")


def test_the_handler_answers_over_http(tmp_path, monkeypatch):
    def get(query):
        connection = HTTPConnection(*server.server_address)
        connection.request("GET", f"/?{query}")
        with connection.getresponse() as response:
            return response.status, response.read()

    monkeypatch.chdir(tmp_path)
    (model := fit(EVENTS)).save("model.npz")
    with make_server("127.0.0.1", 0, runpy.run_path(PROGRAMS / "handler.py")["app"]) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        answers = [get(query) for query in ("user=1001", "user=zo%C3%AB", "")]
        server.shutdown()
    assert [status for status, _ in answers] == [200, 200, 400]
    for user, (_, body) in zip(("1001", "zoë"), answers, strict=False):
        assert json.loads(body) == model.recommend(user)["item"].tolist()


def test_the_daily_job_updates_and_erases_and_can_run_twice(tmp_path):
    run, path = runpy.run_path(PROGRAMS / "daily_job.py")["run"], tmp_path / "model.npz"
    fit(EVENTS[:-50], time="time").save(path)
    run(path, EVENTS[-50:], ["1000"], [])
    first = EventRecommender.load(path)
    assert first.last_time_ == EVENTS["time"].max() and "1000" not in first.user_ids_
    with pytest.warns(UserWarning, match="already has|to forget"):
        run(path, EVENTS[-50:], ["1000"], [])
    assert_same_factors(EventRecommender.load(path), first)


def test_threads_are_served_while_users_are_forgotten():
    model = fit(EVENTS, time="time")
    expected = model.recommend("1119")
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(model.recommend, ["1119"] * 200)
        list(pool.map(model.forget, map(str, range(1000, 1040))))
    assert all(answer.equals(expected) for answer in answers) and len(model.user_ids_) == 80
