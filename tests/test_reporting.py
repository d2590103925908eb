"""The report, as text and in a browser."""

import re
import shutil
import sys

import pandas as pd
import polars as pl
import pytest

from sk_isrank import EventRecommender
from sk_isrank.model_selection import TimeSplit, backtest, compare
from sk_isrank.reporting import report

from .events.logs import START, fit, funnel, groceries, shop, small

pytestmark = pytest.mark.filterwarnings("error")

MARKUP = '<img src=x onerror="document.title=1"></li>{{ 7 * 7 }} & Söhne ' + "w" * 90
NAMES = {item: f"Product {item}" for item in range(300)} | {500: MARKUP}
RIVAL = "<b>today</b>"


def today(past, users, N):
    return pd.DataFrame({"user": users, "item": 500})


@pytest.fixture(scope="module")
def parts():
    """Every order has the item 500, as if it were postage."""
    log = groceries(80)
    log = pd.concat([log, log.drop_duplicates(["user", "time"]).assign(item=500)])
    log["user"] = "secret-" + log["user"].astype(str)
    log["time"] = START + pd.to_timedelta(log["time"], "D")
    model = EventRecommender(small(), time="time", repeats=True)
    results = backtest({"ours": model, RIVAL: today}, log, TimeSplit(2), by_user=True)
    return model.fit(log), results


@pytest.fixture(scope="module")
def page(parts):
    return report(parts[0], backtest=parts[1], names=NAMES)


def test_the_verdict_is_that_of_compare(parts, page):
    model, results = parts
    row = compare(results, RIVAL).query("model == 'ours' and users == 'all' and metric == 'ndcg'")
    assert (
        "differs by {:+.1%}, with a 95% interval from {:+.1%} to {:+.1%}".format(*row.iloc[0, 3:])
        in page.html
    )
    assert "Yes. They are better" in page.html and "not been tested" in report(model).html
    swapped = results.replace({"model": {"ours": RIVAL, RIVAL: "ours"}})
    swapped = swapped.sort_values("model", key=lambda names: names != "ours")
    assert "No. They are worse" in report(model, backtest=swapped).html
    twins = pd.concat([results, results.query("model == 'ours'").assign(model="twin")])
    assert "cannot tell them from “<bdi>twin" in report(model, backtest=twins).html
    assert "than “<bdi>popular" in report(model, backtest=twins, against="popular").html


def test_no_users_id_is_shown_unless_asked(parts, page):
    assert "secret" not in page.html + page._repr_html_()
    assert report(parts[0], show_user_ids=True).html.count("secret-") == 5


def test_names_come_in_any_form(parts):
    table = pd.DataFrame({"item": list(NAMES), "title": list(NAMES.values())})
    expected = report(parts[0], names=NAMES).html
    for names in (table, pl.from_pandas(table), table.set_index("item")["title"]):
        assert report(parts[0], names=names).html == expected
    assert "<bdi>500</bdi> is in 100%" in report(parts[0], names={3: "Jam", 500: None}).html


def test_any_model_has_a_report():
    kinds = {"time": "time", "kind": "event", "target": "buy"}
    assert "Cart events" in report(fit(funnel(), **kinds)).html
    plain = report(fit(shop()[["user", "item"]])).html
    assert "in most lists" not in plain and "first taken" not in plain and "nan" not in plain
    assert "too small" in report(fit(pd.DataFrame({"user": [1, 2], "item": [1, 1]}))).html


def test_wrong_arguments_are_named(parts, monkeypatch):
    model, results = parts
    for options, message in (
        ({"backtest": results.drop(columns="user")}, "by_user=True"),
        ({"backtest": results, "against": "nobody"}, "against="),
        ({"names": pd.Series(["Tea", "Jam"])}, "numbers its rows"),
        ({"names": {9999: "Jam"}}, "none of the model's items"),
        ({"names": pd.DataFrame({"item": [1], "a": "b", "c": "d"})}, "two columns"),
    ):
        with pytest.raises(ValueError, match=message):
            report(model, **options)
    with pytest.raises(TypeError, match="EventRecommender"):
        report(small())
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(ImportError, match=r"sk-isrank\[report\]"):
        report(model)


@pytest.mark.skipif(shutil.which("chromium") is None, reason="It needs Chromium on the path.")
def test_a_browser_shows_the_page_whole_with_names_as_text(parts, page, tmp_path):
    from playwright.sync_api import sync_playwright

    page.save(path := tmp_path / "report.html")
    lists = parts[0].recommend(parts[0].user_ids_)
    shares = (lists["item"].value_counts() / 80).head(12)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for width in (1200, 320):
            tab, requests = browser.new_page(viewport={"width": width, "height": 800}), []
            tab.on("request", requests.append)
            tab.goto(path.as_uri())
            assert len(requests) == 1 and tab.title() == "Recommendations report"
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
            assert f"{MARKUP} is in 100% of them" in tab.inner_text("#warning")
            assert RIVAL in tab.inner_text("#verdict") and tab.locator("img, script").count() == 0
            cells = tab.locator("#items td:nth-child(2)").all_inner_texts()
            assert [re.sub(r"\s", "", cell) for cell in cells] == [f"{s:.0%}" for s in shares]
            history, listed = (
                tab.locator(f".user {tag}").first.bounding_box() for tag in ("ul", "ol")
            )
            assert (history["y"] == listed["y"]) == (width == 1200)
        tab.set_content(f"<h1>A notebook</h1>{page._repr_html_()}")
        assert MARKUP in tab.frame_locator("iframe").locator("#warning").inner_text()
        assert tab.locator("h1").count() == 1
