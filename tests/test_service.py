"""The programs of the manual's page on the daily job."""

import json
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from uuid import UUID
from wsgiref.simple_server import make_server

import pytest
from numpy.testing import assert_array_equal

from sk_isrank import EventRecommender

from .events.logs import assert_same_factors, fit, shop

PROGRAMS = Path(__file__).parents[1] / "docs" / "guide"
EVENTS = shop().astype({"user": str}).sort_values("time")


@pytest.mark.parametrize("spell", [str, int, float, lambda id_: UUID(int=int(id_))])
def test_the_handler_answers_over_http(tmp_path, monkeypatch, spell):
    def get(query):
        connection = HTTPConnection(*server.server_address)
        connection.request("GET", f"/?{query}")
        with connection.getresponse() as response:
            return response.status, response.read()

    monkeypatch.chdir(tmp_path)
    model = fit(EVENTS.assign(**{role: EVENTS[role].map(spell) for role in ("user", "item")}))
    model.save("model.npz")
    with make_server("127.0.0.1", 0, runpy.run_path(PROGRAMS / "handler.py")["app"]) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        answers = [get(query) for query in (f"user={spell(1001)}", "user=zo%C3%AB", "")]
        server.shutdown()
    assert [status for status, _ in answers] == [200, 200, 400]
    for user, (_, body) in zip((1001, 9), answers, strict=False):
        items = model.recommend(spell(user))["item"].tolist()
        assert list(map(str, json.loads(body))) == list(map(str, items))


def test_the_daily_job_updates_and_erases_for_good_and_can_run_twice(tmp_path):
    run, path = runpy.run_path(PROGRAMS / "daily_job.py")["run"], tmp_path / "model.npz"
    fit(EVENTS[:-50], time="time").save(path)
    run(path, EVENTS[-50:], ["1000"], [])
    first = EventRecommender.load(path)
    assert first.last_time_ == EVENTS["time"].max() and "1000" not in first.user_ids_
    with pytest.warns(UserWarning, match="already has|of forgotten users"):
        run(path, EVENTS, [], [])  # The request to forget is not made again.
    assert_array_equal((second := EventRecommender.load(path)).user_ids_, first.user_ids_)
    assert_same_factors(second, first)


def test_threads_are_served_while_users_are_forgotten():
    model = fit(EVENTS, time="time")
    states, users = [model.recommend("1119")], list(map(str, range(1000, 1020)))
    is_done, has_begun = threading.Event(), threading.Barrier(3)

    def serve():
        answers = [model.recommend("1119")]
        has_begun.wait()
        while not is_done.is_set():
            answers.append(model.recommend("1119"))
        return answers

    with ThreadPoolExecutor(2) as pool:
        servers = [pool.submit(serve) for _ in range(2)]
        has_begun.wait()
        try:
            states += [model.forget(user).recommend("1119") for user in users]
        finally:
            is_done.set()
    whole = {state.to_csv() for state in states}
    seen = {answer.to_csv() for server in servers for answer in server.result()}
    assert len(seen) > 1 and seen <= whole and len(model.user_ids_) == 100
