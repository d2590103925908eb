"""Live lists and lists for the night, beside one-line baselines and a two-stage ranker."""

from collections.abc import Iterator
from itertools import chain, product

import numpy as np
import pandas as pd
import two_stage
from harness import Bench
from logs import made_up, retail
from protocols import Run
from release import RELEASE, run_on_both
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfVectorizer
from windows import (
    CUTS,
    are_targets,
    cuts_of,
    lists_of,
    parameters,
    read_log,
    time_of_request,
    window,
)

from sk_isrank.metrics import list_metrics

TESTED, VALIDATED = range(2), range(2, 5)
# A ranker learns from this many windows. For live lists, each has this many baskets of a user.
_WINDOWS, _BASKETS = 4, 2
_CART = 3
_OURS = """
from pathlib import Path
from harness import Bench
from live import measure
from protocols import Run
print(json.dumps(measure(Run(Bench(DATA and Path(DATA), Path(), ()), ROUND))))
"""


def _tests_of(log: pd.DataFrame) -> dict[str, tuple[bool, bool]]:
    """Return each test's name, and whether its lists have only new items and are live."""
    has_repeats = log[are_targets(log)].duplicated(["user", "item"]).mean() > 0.01
    times = {"live": True, "night": False}
    items = {"new items": True} | ({"any item": False} if has_repeats else {})
    return {f"{when}, {what}": (items[what], times[when]) for when, what in product(times, items)}


def our_ndcgs(run: Run, name: str) -> dict[str, float]:
    log, found = read_log(run.bench, name), {}
    for cut, span in run.bench.some(cuts_of(name, VALIDATED if run.is_validation else TESTED)):
        model = run.fit(log[log["time"] < cut], **parameters(log))
        for label, options in _tests_of(log).items():
            test = window(log, cut, span, *options)
            found.setdefault(label, []).append(test.ndcg(lists_of(model, test)))
    return {f"{name}: {label}": float(np.mean(values)) for label, values in found.items()}


def rivals_ndcgs(bench: Bench, name: str, back: range = TESTED) -> Iterator[tuple[str, pd.Series]]:
    """Yield each test's name, and the NDCG of each baseline and of the two-stage ranker."""
    log, n_tested = read_log(bench, name), len(bench.some(back))
    n_windows, most_trees = (2, 5) if bench.is_smoke else (_WINDOWS, 500)
    cuts = cuts_of(name, range(back.start, back.start + n_tested + n_windows))
    known = [two_stage.Knowledge(window(log, *cut, True, False)) for cut in cuts]
    for label, (only_new, is_live) in bench.some(_tests_of(log).items()):
        seeds = bench.some(range(_BASKETS if is_live else 1))
        tests = [[window(log, *cut, only_new, is_live, seed) for seed in seeds] for cut in cuts]
        nominees = [
            [two_stage.nominees_of(knowledge, test) for test in theirs]
            for knowledge, theirs in zip(known, tests, strict=True)
        ]
        best = two_stage.tune_trees(
            list(chain(*nominees[n_tested + 1 :])), nominees[n_tested], most_trees
        )
        found = []
        for n in range(n_tested):
            earlier = list(chain(*nominees[n + 1 : n + 1 + n_windows]))
            lists = two_stage.baseline_lists(nominees[n][0])
            lists["LightGBM"] = two_stage.ranker_lists(earlier, nominees[n][0], best)
            found.append({rival: tests[n][0].ndcg(table) for rival, table in lists.items()})
        yield f"{name}: {label}", pd.DataFrame(found).mean()


def _lists_from(scores: np.ndarray, users: pd.Index, items: pd.Index) -> pd.DataFrame:
    best = np.argsort(-scores, axis=1, kind="stable")[:, :10]
    ranks = np.tile(np.arange(1, 11), len(users))
    return pd.DataFrame({"user": users.repeat(10), "item": items[best.ravel()], "rank": ranks})


def _matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_matrix:
    return csr_matrix((np.ones(len(rows)), (rows, columns)), shape)


def _counted_lists(past: pd.DataFrame, carts: pd.DataFrame) -> pd.DataFrame:
    """Add up, over a cart's items, the share of their baskets that has each other item."""
    items, item_ids = pd.factorize(past["item"])
    keys = past.groupby(["user", "time"]).ngroup()
    baskets = _matrix(keys, items, (keys.max() + 1, len(item_ids))).sign()
    carts = carts[carts["item"].isin(item_ids)]
    users, user_ids = pd.factorize(carts["user"])
    given = _matrix(users, item_ids.get_indexer(carts["item"]), (len(user_ids), len(item_ids)))
    scores = given.multiply(1 / baskets.sum(axis=0)) @ baskets.T @ baskets
    return _lists_from(np.where(given.toarray(), -1, scores.toarray()), user_ids, item_ids)


def cart_ndcgs(run: Run) -> dict[str, float]:
    """Known customers' first orders after a cut are predicted from their first three lines."""
    log, found = retail(run.bench), []
    if run.bench.is_smoke:
        log["time"] = log["time"].dt.floor("70D")
    for cut, span in cuts_of("online-retail", VALIDATED if run.is_validation else TESTED):
        cut = log["time"].max() if run.bench.is_smoke else cut
        past = log[log["time"] < cut]
        later = log[log["time"].between(cut, cut + span, "left") & log["user"].isin(past["user"])]
        orders = later[later["time"] == later.groupby("user")["time"].transform("min")]
        orders = orders.drop_duplicates(["user", "item"])
        orders = orders[orders.groupby("user")["item"].transform("size") >= 2 * _CART]
        line = orders.groupby("user").cumcount()
        carts, users = orders[line < _CART], orders["user"].unique()
        model = run.fit(past, time="time", repeats=True)
        lists = {
            "with the cart": model.recommend(users, recent=carts),
            "with the cart's ids": model.recommend(
                users, recent=carts.groupby("user")["item"].agg(list)
            ),
            "without": model.recommend(users, filter_items=carts[["user", "item"]]),
            "counting": _counted_lists(past, carts),
        }
        wanted = {"next three lines": orders[line.between(_CART, 2 * _CART - 1)]}
        wanted["rest of the order"] = orders[line >= _CART]
        found.append(
            {
                f"{a}: {b}": list_metrics(lists[b], wanted[a])["ndcg"]
                for a, b in product(wanted, lists)
            }
        )
    return pd.DataFrame(found).mean().to_dict()


def _lesson_rivals(
    past: pd.DataFrame, histories: pd.DataFrame, catalogue: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    """Rank by the text's cosine with the last lesson, alone and beside the transitions from it."""
    ids = pd.Index(catalogue["item"])
    text = catalogue.select_dtypes(exclude="number").fillna("").agg(" ".join, axis=1)
    words = TfidfVectorizer(sublinear_tf=True).fit_transform(text)
    steps = past.assign(following=past.groupby("user")["item"].shift(-1)).dropna()
    steps = steps[steps["item"] != steps["following"]]
    counts = _matrix(*map(ids.get_indexer, (steps["item"], steps["following"])), (len(ids),) * 2)
    transitions = counts.toarray() / (counts.sum(axis=1).A + 2)
    lasts = histories.groupby("user")["item"].last()
    rows = ids.get_indexer(lasts)
    cosines = (words[rows] @ words.T).toarray()
    lists = {}
    for name, scores in (
        ("text", cosines),
        ("transitions and text", transitions[rows] + 0.3 * cosines),
    ):
        scores[lasts.index.get_indexer(histories["user"]), ids.get_indexer(histories["item"])] = -1
        lists[name] = _lists_from(scores, lasts.index, ids)
    return lists


def lesson_ndcgs(run: Run) -> dict[str, float]:
    """Each view of a lesson that is new to its user is predicted from their earlier views."""
    log = read_log(run.bench, "lessons")
    if run.bench.is_smoke:
        lessons, cuts = made_up(80, 30), [pd.Timestamp("2011-12-01")]
    else:
        lessons = pd.read_csv(run.bench.data / "lessons" / "items.csv.gz")
        first, n_cuts = ("2018-01-01", 3) if run.is_validation else ("2019-07-01", 5)
        cuts = pd.date_range(first, periods=n_cuts, freq="6MS")
    is_new = ~log.duplicated(["user", "item"])
    is_new &= log["time"] > log.groupby("user")["time"].transform("min")
    all_lists, all_cases = {}, []
    for cut in cuts:
        past, known = (log[log["time"] < cut + pd.DateOffset(months=n)] for n in (0, 6))
        catalogue = lessons[lessons["item"].isin(known["item"])]
        cases = known[is_new[known.index] & (known["time"] >= cut)].reset_index(names="case")
        histories = cases[["case", "user", "time"]].merge(known, on="user", suffixes=("_case", ""))
        histories = histories.query("time < time_case").assign(user=lambda rows: rows["case"])
        histories = histories[["user", "item", "time"]].sort_values("time", kind="stable")
        cases = cases.assign(user=cases["case"], is_cold=~cases["item"].isin(past["item"]))
        model = run.fit(past, time="time", tables={"item_features": catalogue})
        options = time_of_request(cases.set_index("user")["time"])
        lists = {"ours": model.recommend_for_history(histories, **options)}
        for name, table in (lists | _lesson_rivals(past, histories, catalogue)).items():
            all_lists.setdefault(name, []).append(table)
        all_cases.append(cases)
    cases = pd.concat(all_cases)
    wanted = {"any next lesson": cases, "one without events": cases[cases["is_cold"]]}
    return {
        f"{label}: {name}": list_metrics(pd.concat(all_lists[name]), wanted[label])["ndcg"]
        for label, name in product(wanted, all_lists)
        if len(wanted[label])
    }


def measure(run: Run) -> dict[str, float]:
    found = cart_ndcgs(run) | lesson_ndcgs(run)
    for name in run.bench.some(CUTS):
        found |= our_ndcgs(run, name)
    return found


def live_lists(bench: Bench) -> None:
    """NDCG@10 of live lists and those for the night, and after a cart or a lesson."""
    runs = run_on_both(bench, _OURS, len(bench.seeds))
    ours, released = (pd.DataFrame(each).mean() for each in runs)
    rows = []
    for name in bench.some(CUTS):
        for key, rivals in rivals_ndcgs(bench, name):
            others = {RELEASE: released[key], "baseline": rivals.drop("LightGBM").max()}
            others["LightGBM"] = rivals["LightGBM"]
            rows.append({"log": name, "lists": key.split(": ")[1], "ours": ours[key]})
            rows[-1] |= {f"to {rival}": ours[key] / ndcg for rival, ndcg in others.items()}
    table = pd.DataFrame(rows)
    for when, some in table.groupby(table["lists"].str.split(",").str[0]):
        means = np.exp(np.log(some.select_dtypes("number")).mean())
        rows.append({"log": "geometric mean", "lists": when, **means})
    rows.sort(key=lambda row: row["lists"].startswith("night"))
    bench.write("live_lists", [{n: _cell(value) for n, value in row.items()} for row in rows])

    keys = [key for key in ours.index if key.split(": ")[0] not in CUTS]
    rows = [dict(zip(("to find", "lists"), key.split(": "), strict=True)) for key in keys]
    for row, key in zip(rows, keys, strict=True):
        row |= {"NDCG": _cell(ours[key]), f"at {RELEASE}": _cell(released[key])}
    bench.write("carts_and_lessons", rows)


def _cell(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:.3f}"
