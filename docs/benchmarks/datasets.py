"""Read the benchmark data sets, and derive validation, denser and sparser ones."""

from pathlib import Path

import numpy as np
import pandas as pd
from implicit.evaluation import train_test_split
from scipy.sparse import csr_matrix

NAMES = ("gowalla", "yelp2018", "citeulike-a", "lastfm-2k", "ml-latest-small", "online-retail")
# No default was chosen on this set.
UNTOUCHED = "bookcrossing"


def _read_pairs(path: Path) -> tuple[np.ndarray, np.ndarray]:
    lines = [np.array(line.split(), dtype=np.int32) for line in path.read_text().splitlines()]
    users = np.concatenate([np.full(len(line) - 1, line[0]) for line in lines])
    return users, np.concatenate([line[1:] for line in lines])


def load(folder: Path, name: str) -> tuple[csr_matrix, csr_matrix]:
    """Return the training and test matrices of a set in the LightGCN format."""
    if name == UNTOUCHED:  # It comes as a table, and with no split.
        events = pd.read_csv(folder / name / "events.csv.gz").drop_duplicates(["user", "item"])
        pairs = events["user"].factorize()[0], events["item"].factorize()[0]
        return train_test_split(csr_matrix((np.ones(len(events), np.float32), pairs)), 0.8, 0)
    parts = [_read_pairs(folder / name / file) for file in ("train.txt", "test.txt")]
    shape = tuple(1 + max(part[axis].max() for part in parts) for axis in (0, 1))
    train, test = (csr_matrix((np.ones(len(p[0]), np.float32), p), shape=shape) for p in parts)
    return train, test


def as_log(matrix: csr_matrix) -> pd.DataFrame:
    """Return a matrix's interactions as a table of events."""
    return pd.DataFrame(np.transpose(matrix.nonzero()), columns=["user", "item"])


def validation_split(train: csr_matrix) -> tuple[csr_matrix, csr_matrix]:
    """Return the split of the training data on which every method is tuned."""
    return train_test_split(train, train_percentage=0.85, random_state=0)


def denser(matrix: csr_matrix, n_items: int, min_history: int = 10) -> csr_matrix:
    """Keep the most popular items, and the users who still have a history."""
    kept = matrix[:, np.sort(np.argsort(-matrix.getnnz(axis=0), kind="stable")[:n_items])]
    return kept[kept.getnnz(axis=1) >= min_history]


def sparser(matrix: csr_matrix, user_share: float) -> csr_matrix:
    """Keep a random share of the users, and the items that still have one."""
    kept = matrix[np.random.default_rng(0).random(matrix.shape[0]) < user_share]
    return kept[:, kept.getnnz(axis=0) > 0]


def power_law(n_users: int, n_items: int, n_entries: int) -> csr_matrix:
    """Generate about ``n_entries`` interactions, with long-tailed users and items and 50 tastes."""
    rng = np.random.default_rng(0)
    activity = np.minimum(1 + rng.pareto(2.0, n_users), 50)
    lengths = np.ceil(activity / activity.sum() * n_entries * 1.03).astype(np.int64)
    indices = np.empty(lengths.sum(), np.int32)
    indptr, names = np.append(0, np.cumsum(lengths)), rng.permutation(n_items)
    for start in range(0, n_users, 20_000):
        users = np.arange(start, min(start + 20_000, n_users))
        tastes = np.repeat(users % 50, lengths[users])
        ranks = (n_items * rng.random(len(tastes)) ** 2.5).astype(np.int64)
        in_taste = np.minimum(ranks - ranks % 50 + tastes, n_items - 1)
        chosen = np.where(rng.random(len(ranks)) < 0.6, in_taste, ranks)
        indices[indptr[start] : indptr[users[-1] + 1]] = names[chosen]
    matrix = csr_matrix((np.ones(len(indices), np.float32), indices, indptr), (n_users, n_items))
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix


def power_law_log(n_users: int, n_items: int, n_events: int) -> pd.DataFrame:
    """Generate a year of such events, with repeats, moods of five events, and each week's hits."""
    rng = np.random.default_rng(0)
    activity = np.minimum(1 + rng.pareto(2.0, n_users), 50)
    lengths = np.ceil(activity / activity.sum() * n_events).astype(np.int64)
    names, parts = rng.permutation(n_items).astype(np.int32), []
    for some in np.array_split(np.arange(n_users, dtype=np.int32), 1 + n_users // 20_000):
        users = np.repeat(some, lengths[some])
        days = np.sort(users + rng.random(len(users))) % 1 * 365
        moods = rng.integers(50, size=len(users)).repeat(5)[: len(users)]
        ranks = (n_items * rng.random(len(users)) ** 2.5).astype(np.int64)
        tastes = np.where((chances := rng.random(len(users))) < 0.4, users % 50, moods)
        chosen = np.where(chances < 0.7, ranks - ranks % 50 + tastes, ranks)
        chosen = np.where(chances > 0.95, days // 7 * 50 + ranks % 20, chosen).astype(np.int64)
        times = np.datetime64("2025-01-01") + (days * 86_400).astype("timedelta64[s]")
        parts.append(pd.DataFrame({"user": users, "item": names[chosen % n_items], "time": times}))
    return pd.concat(parts, ignore_index=True).sort_values("time", ignore_index=True)
