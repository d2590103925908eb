"""Held-out users' candidates, with the parts of their scores, so that weights are cheap to try."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from .._evaluation.measures import discounts
from .._model import Links
from .._ranking.batch import Batch, Served, rank_by_factors
from .._ranking.bonus import by_length, merge_bonuses, pair_bonuses, pair_products
from .._sparse import locate, select_entries

LENGTH = 20


class Contest:
    """Measures scores for candidates, which have a row for each user and are padded with -1."""

    def __init__(self, items: np.ndarray, targets: csr_array, is_offered: np.ndarray) -> None:
        targets = select_entries(targets, is_offered[targets.indices])
        n_targets, is_listed = np.diff(targets.indptr), is_offered[items] & (items >= 0)
        users, places = np.nonzero(is_listed)
        is_hit = locate(targets, users, items[is_listed])[1]
        self.hits, self.n_users = (users[is_hit], places[is_hit]), int((n_targets > 0).sum())
        self.penalties = np.where(is_listed, 0, -np.inf).astype(np.float32)
        self.ideals = np.cumsum(discounts(LENGTH))[np.minimum(n_targets[users[is_hit]], LENGTH) - 1]

    def ndcg(self, scores: np.ndarray) -> float:
        """Return the mean NDCG, over the users who took an offered item. A tie counts as lost."""
        best = np.sort(scores + self.penalties)[:, -LENGTH - 1 :]
        places = (best[self.hits[0]] >= scores[self.hits][:, None]).sum(axis=1) - 1
        gains = np.append(discounts(LENGTH), 0)[places]
        return float((gains / self.ideals).sum()) / max(self.n_users, 1)


@dataclass(frozen=True, eq=False)
class ColdScorer:
    """Scores items as if they had no events, for some users."""

    queries: np.ndarray
    histories: csr_array
    predicted: np.ndarray  # Item factors.
    look_alikes: Links
    num_threads: int

    def best(self, weight: float, n: int, is_offered: np.ndarray) -> np.ndarray:
        """Return each user's best unseen items, with a weight for the look-alikes."""
        served = Served(self.predicted, None, None, None, self.look_alikes.with_weight(weight))
        rows, candidates = np.arange(len(self.queries)), np.flatnonzero(is_offered)
        batch = Batch(self.queries, rows, n, candidates, self.histories, self.histories)
        plain = rank_by_factors(served, batch, self.num_threads)
        return merge_bonuses(plain, served, batch, self.num_threads)[0]

    def values(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the candidates' taste and look-alikes."""
        (owners, flat), threads = as_pairs(items), self.num_threads
        taste = pair_products(self.queries, owners, self.predicted, flat, threads)
        shares = by_length(self.histories)
        sums = pair_bonuses(self.look_alikes, shares, owners, flat, threads, use_values=True)
        return taste.reshape(items.shape), np.sqrt(sums).reshape(items.shape)


def as_pairs(items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each candidate's user and item, with item 0 for padding."""
    return np.repeat(np.arange(len(items)), items.shape[1]), np.maximum(items.ravel(), 0)


def joined(*lists: np.ndarray) -> np.ndarray:
    """Return the candidates of several lists, each once."""
    items = np.sort(np.hstack(lists))
    items[:, 1:][items[:, 1:] == items[:, :-1]] = -1
    return items
