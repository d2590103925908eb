"""A shop's other pages, each against what an expert would count, and the replay of sessions."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from harness import Bench, race, ratio_row
from logs import four_weeks, load_catalogue, retail
from protocols import Run, last_baskets, next_clicks
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from sk_isrank import EventRecommender, ISRank
from sk_isrank.model_selection import backtest

Split = tuple[pd.DataFrame, pd.DataFrame]
Row = tuple[str, str, str, float, float]  # A set, a measure, a baseline, our figure and its.


def shop_splits(run: Run) -> list[Split]:
    months = run.bench.some(range(4, 12, 2) if run.is_validation else range(5, 12, 2))
    return [four_weeks(retail(run.bench), pd.Timestamp(2011, month, 1)) for month in months]


def _ones(rows, columns, shape) -> csr_array:
    return (csr_array((np.ones(len(rows)), (rows, columns)), shape) > 0).astype(np.float32)


def _baskets(events: pd.DataFrame, items: pd.Index) -> csr_array:
    """Return the baskets' items. Those that are not among the given ones share a last column."""
    rows = events.groupby(["user", "time"]).ngroup().to_numpy()
    return _ones(
        rows, items.get_indexer(events["item"]) % (len(items) + 1), (rows.max() + 1, len(items) + 1)
    )


def _best(scores_of, n_items: int) -> np.ndarray:
    """Return each item's ten best other items, by a function from some items to their scores."""
    lists = []
    for some in np.array_split(np.arange(n_items), -(-n_items // 1000)):
        (scores := scores_of(some))[np.arange(len(some)), some] = -np.inf
        best = np.argpartition(-scores, 10)[:, :10]
        lists.append(np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1))
    return np.vstack(lists)


def _positions(lists: pd.DataFrame, items: pd.Index) -> np.ndarray:
    return items.get_indexer(lists.iloc[:, 1]).reshape(len(items), 10)


def together(model: EventRecommender, past: pd.DataFrame, future: pd.DataFrame) -> list[float]:
    """Return our Recall@10 and that of counting, and each one's commonest item's share of lists."""
    items = pd.Index(model.item_ids_)
    known, later = _baskets(past, items)[:, :-1], _baskets(future, items)[:, :-1]
    sizes = future.groupby(["user", "time"])["item"].nunique().to_numpy()
    # Each item of a later basket is the given one in turn, and every basket counts the same.
    worth = later.T @ later.multiply(1 / np.maximum(sizes * (sizes - 1), 1)[:, None]).tocsr()
    ties = 1e-3 * known.mean(axis=0)
    counted = _best(lambda some: (known[:, some].T @ known).toarray() + ties, len(items))
    both = _positions(model.complementary_items(items), items), counted
    given = np.arange(len(items)).repeat(10)
    recalls = [worth.tocsr()[given, lists.ravel()].sum() / (sizes > 1).sum() for lists in both]
    return recalls + [np.bincount(lists[:, :5].ravel()).max() / len(items) for lists in both]


def _bought_together(bench: Bench) -> Iterator[Row]:
    """Recall@10 of the rest of a later basket, given one of its items."""
    sets = {"online-retail": shop_splits(Run(bench, 0))}
    if not bench.is_smoke:
        sets["tafeng"] = [last_baskets(Run(bench, seed)) for seed in bench.seeds]
    for name, splits in sets.items():
        fits = (Run(bench, n).fit(past, time="time") for n, (past, _) in enumerate(splits))
        found = np.array([together(fit, *split) for fit, split in zip(fits, splits, strict=True)])
        yield name, "Recall@10", "shared baskets", *found[:, :2].mean(axis=0)
        yield name, "commonest item (less is better)", "shared baskets", *found[:, 2:].max(axis=0)


def held_back(run: Run, name: str) -> tuple[pd.DataFrame, pd.DataFrame, csr_array]:
    """Return a log, its catalogue without half of the attributes, and the items' other half."""
    log, catalogue = load_catalogue(run.bench, name)
    tags = catalogue.iloc[:, 1].str.split("[| ]").explode().dropna()
    codes, names = pd.factorize(tags)
    is_held = np.random.default_rng(int(run.is_validation)).random(len(names))[codes] < 0.5
    given = catalogue[["item"]].assign(tags=tags[~is_held].groupby(level=0).agg("|".join))
    return log, given, _ones(tags.index[is_held], codes[is_held], (len(given), len(names)))


def likeness(model: EventRecommender, catalogue: pd.DataFrame, held: csr_array) -> Iterator[float]:
    """Yield the mean cosine in held-back attributes: ours, the factors' and the features'."""
    items, held = (
        pd.Index(catalogue["item"]),
        normalize(held.multiply(np.log(held.shape[0] / (1 + held.sum(0)))).tocsr()),
    )
    factors = normalize(model.item_factors_[pd.Index(model.item_ids_).get_indexer(items), :-1])
    words = TfidfVectorizer(token_pattern="[^|]+").fit_transform(catalogue["tags"].fillna(""))
    ties = 1e-6 * np.random.default_rng(0).random(len(items))
    for lists in (
        _positions(model.similar_items(items, include_self=False), items),
        _best(lambda some: factors[some] @ factors.T, len(items)),
        _best(lambda some: (words[some] @ words.T).toarray() + ties, len(items)),
    ):
        yield (
            held[np.arange(len(items)).repeat(10)].multiply(held[lists.ravel()]).sum() / lists.size
        )


def stale_shares(model: EventRecommender, past: pd.DataFrame) -> list[float]:
    """Return the share of listed items that have not sold for 60 days: ours, and the factors'."""
    items, lasts = pd.Index(model.item_ids_), past.groupby("item")["time"].max()
    is_stale = (lasts[items] < lasts.max() - pd.Timedelta(days=60)).to_numpy()
    factors = normalize(model.item_factors_[:, :-1])
    ours = _positions(model.similar_items(items, include_self=False), items)
    theirs = _best(lambda some: factors[some] @ factors.T, len(items))
    return [is_stale[lists].mean() for lists in (ours, theirs)]


def _similar(bench: Bench) -> Iterator[Row]:
    """How like an item its ten similar items are, in attributes that the model was not given."""
    run = Run(bench, 0)
    for name in bench.some(["beauty", "citeulike-a", "online-retail"]):
        log, catalogue, held = held_back(run, name)
        model = run.fit(log[["user", "item"]], tables={"item_features": catalogue})
        ours, *theirs = likeness(model, catalogue, held)
        yield name, "likeness", ("factors", "TF-IDF")[np.argmax(theirs)], ours, max(theirs)
    past = shop_splits(run)[-1][0]
    shares = stale_shares(run.fit(past, time="time"), past)
    yield "online-retail", "unsold for 60 days (less is better)", "factors", *shares


def buyers(model: EventRecommender, past: pd.DataFrame, future: pd.DataFrame) -> Iterator[tuple]:
    """Yield our precision@100 and that of the most active customers: for new buyers, then all."""
    users, counts = pd.Index(model.user_ids_), past.groupby("item")["user"].nunique()
    is_on_sale = past.groupby("item")["time"].max() > past["time"].max() - pd.Timedelta(weeks=4)
    items = counts[is_on_sale].nlargest(1000).index[::4]
    had, bought = (
        (pd.crosstab(rows["item"], rows["user"]).reindex(index=items, columns=users) > 0).to_numpy()
        for rows in (table[table["item"].isin(items)] for table in (past, future))
    )
    ages, n = (past["time"].max() - past["time"]) / pd.Timedelta(days=1), min(100, len(users) // 4)
    activities = [
        np.exp2(-ages[rows.index] / days).groupby(rows["user"]).sum()[users].to_numpy()
        for rows in (past, past.drop_duplicates(["user", "time"]))
        for days in (15, 30, 60, 120, 9999)
    ]
    for is_new in (True, False):
        lists = model.recommend_users(items, n, filter_already_liked_items=is_new)
        hits = bought[items.get_indexer(lists["item"]), users.get_indexer(lists["user"])].sum()
        theirs = (np.argsort(np.where(had & is_new, 1, -each))[:, :n] for each in activities)
        yield (
            hits / (n * len(items)),
            max(np.take_along_axis(bought, each, 1).mean() for each in theirs),
        )


def _campaign(bench: Bench) -> Iterator[Row]:
    """Precision@100 of the users to mail about an item, in the shop's next four weeks."""
    splits = enumerate(shop_splits(Run(bench, 0)))
    found = [list(buyers(Run(bench, n).fit(split[0], time="time"), *split)) for n, split in splits]
    for name, figures in zip(("first-time", "all"), np.mean(found, axis=0), strict=True):
        yield "online-retail", f"Precision@100, {name} buyers", "most active", *figures


def pages(bench: Bench) -> None:
    """Each page against its baseline."""
    parts = {"bought together": _bought_together, "similar items": _similar, "campaign": _campaign}
    rows = []
    for page, part in parts.items():
        for name, measure, baseline, ours, theirs in part(bench):
            rows.append({"page": page, "set": name, "measure": measure, "ours": f"{ours:.3f}"})
            rows[-1]["baseline"] = f"{theirs:.3f} ({baseline})"
    bench.write("pages", rows)


def cart_costs(bench: Bench) -> None:
    """Seconds of one request with three recent events, over those of one without."""
    run, rows = Run(bench, 0), []
    logs = {"online-retail": retail(bench)}
    for name, log in (logs if bench.is_smoke else logs | {"beauty": run.read("beauty")}).items():
        model = run.fit(log, time="time")
        user, cart = model.user_ids_[7], log[:3].assign(time=model.last_time_)
        forms = {"a list": cart["item"].tolist(), "a table": cart.assign(user=user)}
        for form, recent in forms.items():
            calls = partial(model.recommend, user, recent=recent), partial(model.recommend, user)
            rows.append(ratio_row(f"{form}, {name}", race(*calls, 1 if bench.is_smoke else 1000)))
    bench.write("cart_costs", rows)


def replay(bench: Bench) -> None:
    """HR@20 and MRR@20 of a backtest of diginetica's test sessions, in per cent."""
    if bench.is_smoke:
        return
    run = Run(bench, 0)
    train, test = run.read("diginetica"), run.read("diginetica", "test")
    log = pd.concat([train, test.assign(user=test["user"] + train["user"].max() + 1)])
    model, cv = (
        EventRecommender(ISRank(random_state=0), time="time"),
        [np.split(np.arange(len(log)), [len(train)])],
    )
    table = backtest({"default": model}, log, cv, K=20, repeats=True, replay=True)
    found = table.query("users == 'all'").pivot(index="model", columns="metric", values="value")
    found.loc["default, as in published"] = next_clicks("diginetica", run)
    found = (100 * found[["hit_rate", "mrr"]]).set_axis(["HR@20", "MRR@20"], axis=1).round(2)
    bench.write(
        "replay", found.sort_values("HR@20", ascending=False).reset_index().to_dict("records")
    )
