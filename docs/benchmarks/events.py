"""A shop's raw log: the trend, and reading a large table."""

import numpy as np
import pandas as pd
import polars as pl
from harness import Bench, ndcg
from memory import measured
from peers import THREADS, fit_peer
from scipy.sparse import csr_matrix
from sklearn.model_selection import ParameterGrid

from sk_isrank import EventRecommender, ISRank

ALS_GRID = {"alpha": [3, 10, 30], "regularization": [10, 30, 100], "days": [15, 45, 135]}
NO_ORDER = {"sequential": False, "repeats": False}


def generate(n_rows: int, n_users: int, n_items: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    users = pd.Series([f"customer-{n}" for n in range(n_users)])
    items = pd.Series([f"sku-{n}" for n in range(n_items)])
    seconds = pd.to_timedelta(rng.integers(0, 370 * 86_400, n_rows), "s")
    return pd.DataFrame(
        {
            "user": users.take(rng.integers(0, n_users, n_rows)).array,
            "item": items.take((n_items * rng.random(n_rows) ** 2.5).astype(int)).array,
            "time": pd.Timestamp("2010-12-01") + seconds,
        }
    )


def retail(bench: Bench) -> pd.DataFrame:
    if bench.data is None:
        return generate(3000, 100, 200)
    log = pd.read_csv(bench.data / "online-retail" / "events.csv.gz", parse_dates=["InvoiceDate"])
    log = log[log["CustomerID"].notna() & (log["Quantity"] > 0)]
    names = {"CustomerID": "user", "StockCode": "item", "InvoiceDate": "time"}
    return log.rename(columns=names)[list(names.values())]


def _months(log: pd.DataFrame, start: int, stop: int = 13) -> pd.DataFrame:
    """Return the events from month ``start`` of 2011 up to month ``stop``. December 2010 is 0."""
    month = (log["time"].dt.year - 2011) * 12 + log["time"].dt.month
    return log[(month >= start) & (month < stop)]


def monthly_split(log: pd.DataFrame, cut: int, stop: int = 13) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return all before a month, and what the customers known by then do next."""
    past, future = _months(log, 0, cut), _months(log, cut, stop)
    return past, future[future["user"].isin(past["user"])]


def fit_events(events, seed: int = 0, time: str | None = "time", **params) -> EventRecommender:
    """Fit taste, the trend and any neighbours that are asked for, and no other term."""
    estimator = ISRank(num_threads=THREADS, random_state=seed, **{"n_neighbors": 0} | params)
    model = EventRecommender(estimator, time=time, **NO_ORDER)
    return model.fit(events if time else events[["user", "item"]])


def _recency_als(past: pd.DataFrame, future: pd.DataFrame, days: float, **params: float) -> float:
    """Return NDCG@10 of ALS whose confidences halve every ``days``. New items are misses."""
    users, items = (
        pd.Index(past["user"].unique()),
        pd.Index(pd.concat([past, future])["item"].unique()),
    )

    def matrix(events: pd.DataFrame) -> csr_matrix:
        latest = events.groupby(["user", "item"])["time"].max().reset_index()
        weights = 0.5 ** ((past["time"].max() - latest["time"]) / pd.Timedelta(days=days))
        where = users.get_indexer(latest["user"]), items.get_indexer(latest["item"])
        return csr_matrix((weights.to_numpy(np.float32), where), (len(users), len(items)))

    train, test = matrix(past), matrix(future)
    test = test - test.multiply(train > 0)
    return ndcg(fit_peer("als", train, **params), train, test, k=10)


def trend(bench: Bench) -> None:
    """NDCG@10 on known customers: the next month at each cut, and all the rest from November."""
    log, rows = retail(bench), []
    for cut in bench.some(range(3, 12)):
        past, future = monthly_split(log, cut, cut + 1 if cut < 11 else 13)
        timely, timeless = (
            np.mean([fit_events(past, seed, time).score(future) for seed in bench.seeds])
            for time in ("time", None)
        )
        cells = {"with time": f"{timely:.4f}", "without": f"{timeless:.4f}"}
        rows.append({"cut": f"2011-{cut:02}-01", **cells, "ratio": f"{timely / timeless:.2f}"})
        rows[-1]["ALS with recency weights"] = ""
    grid = bench.some(ParameterGrid(ALS_GRID))
    best = max(grid, key=lambda params: _recency_als(*monthly_split(log, cut - 1, cut), **params))
    rows[-1]["ALS with recency weights"] = f"{_recency_als(past, future, **best):.4f}"
    bench.write("trend", rows)


def tables(bench: Bench) -> None:
    """Whether the form of the retail log changes the model, and the cost of a large table."""
    # It is imported here because other parts import this module beside a released package.
    from sk_isrank._tables.log import Columns, read_log

    log = retail(bench)
    factors = fit_events(log).item_factors_
    forms = {"shuffled": log.sample(frac=1, random_state=0), "as polars": pl.from_pandas(log)}
    rows = [
        {"measure": f"the retail log {form}", "result": "identical" if same else "different"}
        for form, events in forms.items()
        for same in [np.array_equal(fit_events(events).item_factors_, factors)]
    ]
    size = (5000, 300, 200) if bench.is_smoke else (20_000_000, 500_000, 100_000)
    generated = generate(*size)[["user", "item"]]
    converted = pl.from_pandas(generated)
    sizes = {
        "pandas": generated.memory_usage(deep=True).sum(),
        "polars": converted.estimated_size(),
    }
    for (library, table_bytes), table in zip(sizes.items(), (generated, converted), strict=True):
        # The estimator has no public way to stop at the matrix.
        matrix, seconds, added = measured(
            lambda table=table: read_log(table, Columns("user", "item")).pairs().matrix
        )
        elapsed = []
        ISRank(iterations=5, num_threads=THREADS).fit(
            matrix, callback=lambda _, spent, *counts, elapsed=elapsed: elapsed.append(spent)
        )
        label = f"{len(table):,} rows of text ids, {library}"
        rows.append(
            {"measure": f"{label}: time / 5 epochs", "result": f"{seconds / sum(elapsed):.2f}"}
        )
        rows.append(
            {"measure": f"{label}: added memory / table", "result": f"{added / table_bytes:.2f}"}
        )
    bench.write("tables", rows)
