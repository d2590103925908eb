"""The one serving path: every estimator turns its arguments into a request to a predictor."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._kernels.layout import bias_of, is_trained, join, vectors_of
from .._model import Model
from .._training.fold_in import fold_in_users, history_pulls
from .._validation.matrices import select_entries
from .batch import Batch, Served
from .bonus import by_length, pair_bonuses, pair_products
from .explain import Shares, share_root, share_scores
from .terms import Terms
from .timelines import Timelines
from .top_n import Ranking, empty_lists, take_rows, top_items
from .workers import Ranker


@dataclass(frozen=True, kw_only=True)
class Request:
    """The lists that are wanted. The matrices are canonical, with a row for each list."""

    n: int = 0  # The lists' length. Scoring single pairs needs none.
    users: np.ndarray | None = None  # Rows of the model, or -1 if unknown. None means fold-in.
    histories: csr_array | None = None  # As in training. Fold-in and links need them.
    excluded: csr_array | None = None
    candidates: np.ndarray | None = None  # Sorted and distinct. None means every item.
    timelines: Timelines | None = None  # The predictor's terms need them.
    only_repeats: bool = False


class Lists(NamedTuple):
    """The answer to a request."""

    ids: np.ndarray  # (lists, n) best first, and padded with -1
    scores: np.ndarray  # (lists, n)
    fallback: np.ndarray  # (lists,) whether the list is of popular items


def choose_candidates(
    allowed: np.ndarray | None, banned: np.ndarray | None, size: int
) -> np.ndarray | None:
    """Return the candidates of a request, from positions that may repeat."""
    if banned is None or len(banned) == 0:
        return None if allowed is None else np.unique(allowed)
    if allowed is not None:
        return np.setdiff1d(allowed, banned)
    return np.delete(np.arange(size), banned)


class Predictor:
    """Scores and ranks with a model. It lives for one call, so it never holds old factors.

    ``shifts`` are what the trend adds to the items' biases. With ``terms``, ``served`` has the
    links and all the shifts, at those terms' weights.

    An untrained or unknown user is served by ``popularity``, which by default is the model's
    counts. The bias alone would serve them badly, since training leaves much of an item's
    popularity in its vector. ``leanings`` gives such users' rows a vector from their profile, whose
    products are added to that.
    """

    def __init__(
        self,
        model: Model,
        num_threads: int,
        *,
        shifts: np.ndarray | None = None,
        popularity: np.ndarray | None = None,
        served: Served | None = None,
        terms: Terms | None = None,
        leanings: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self.leanings = leanings
        self.model, self.num_threads, self.shifts = model, num_threads, shifts
        self.popularity = model.item_counts if popularity is None else popularity
        self.served, self.terms = served or Served(model.items, shifts, model.links), terms
        if (features := model.features) is not None:
            others = self.served.shifts
            total = features.shifts if others is None else others + features.shifts
            links = self.served.look_alikes or features.bonus(features.weights.warm_look_alikes)
            self.served = replace(self.served, shifts=total, look_alikes=links)
        self._ranker = Ranker(self.served, num_threads)

    def fold_in(self, histories: csr_array) -> np.ndarray:
        """Return user factors for histories."""
        # A new history is recent. Folded in without the trend, it would count the trend twice.
        return fold_in_users(self.model, histories, self.num_threads, self.shifts)

    def _needs_fallback(self, users: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if users.shape[1] != (width := self.model.items.shape[1]):
            raise ValueError(
                f"user_factors has {users.shape[1]} columns, but item_factors has {width}."
            )
        if self.popularity is None:
            return np.zeros(len(rows), bool)
        return (rows < 0) | ~is_trained(users, rows)

    def popular_scores(self) -> np.ndarray:
        """Return the logarithm of each item's smoothed share of the popularity."""
        assert self.popularity is not None
        smoothed = self.popularity + 0.5
        return np.log(smoothed / smoothed.sum()).astype(self.model.items.dtype)

    def rank_popular(
        self,
        leanings: np.ndarray,
        n: int,
        candidates: np.ndarray | None = None,
        excluded: csr_array | None = None,
    ) -> Ranking:
        """Return the popular items, for users who lean some way or, with zeros, none."""
        queries, items, shifts = np.ones((len(leanings), 1)), self.popular_scores()[:, None], None
        if leanings.any():
            shifts = items[:, 0].astype(np.float64) - bias_of(self.model.items)
            queries, items = join(vectors_of(leanings), 1, items.dtype), self.model.items
        return top_items(
            queries,
            items,
            n,
            candidates=candidates,
            excluded=excluded,
            shifts=shifts,
            num_threads=self.num_threads,
        )

    def profile_scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return what the users' leanings add to the items' popular scores."""
        if self.leanings is None:
            return np.zeros(len(users), self.model.items.dtype)
        distinct, owners = np.unique(users, return_inverse=True)
        leanings = self.leanings(distinct)
        return pair_products(leanings, owners, self.model.items, items, self.num_threads)

    def rank(self, request: Request) -> Lists:
        """Return the best items for each user or history."""
        if request.users is None:
            users = self.fold_in(request.histories)
            rows = np.arange(len(users))
        else:
            users, rows = self.model.users, request.users
        n, excluded, candidates = request.n, request.excluded, request.candidates
        histories = request.histories if self.model.needs_histories else None
        batch = Batch(users, rows, n, candidates, excluded, histories)
        if self.terms is not None:
            assert request.timelines is not None
            batch = self.terms.extend(batch, request.timelines)
            batch = replace(batch, only_direct=request.only_repeats)
        if not (fallback := self._needs_fallback(users, rows)).any():
            return Lists(*self._ranker.rank(batch), fallback)

        ids, scores = empty_lists(len(rows), n, self.model.items.dtype)
        ids[~fallback], scores[~fallback] = self._ranker.rank(batch.part(~fallback))
        if request.only_repeats:
            return Lists(ids, scores, fallback)
        leanings = np.zeros((fallback.sum(), 1))
        if self.leanings is not None and request.users is not None:
            leanings = self.leanings(rows[fallback])
        left_out = take_rows(excluded, fallback)
        ids[fallback], scores[fallback] = self.rank_popular(leanings, n, candidates, left_out)
        fallback[fallback] = ~leanings.any(axis=1)
        return Lists(ids, scores, fallback)

    def rank_in_chunks(
        self, request_for: Callable[[slice], Request], n_lists: int, chunk_size: int
    ) -> Iterator[tuple[slice, Lists]]:
        """Yield each chunk and its lists. There is always one chunk, if only an empty one."""
        for start in range(0, max(n_lists, 1), chunk_size):
            chunk = slice(start, min(start + chunk_size, n_lists))
            yield chunk, self.rank(request_for(chunk))

    def term_values(
        self, request: Request, owners: np.ndarray, items: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the value of each personal term, for items of a request's known users."""
        assert self.terms is not None and request.timelines is not None
        queries, threads = self.model.users[request.users], self.num_threads
        values = self.terms.values(queries, request.timelines, owners, items)
        values["taste"] = pair_products(queries, owners, self.model.items, items, threads)
        if (links := self.served.links) is not None:
            values["neighbours"] = pair_bonuses(links, request.histories, owners, items, threads)
        return values

    def score_pairs(self, request: Request, owners: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the scores that a request's lists ``owners`` would give to items; NaN for -1."""
        assert request.users is not None
        model, users, known = self.model, request.users[owners], np.maximum(items, 0)
        fallback = self._needs_fallback(model.users, users)
        rows, threads = np.maximum(users, 0), self.num_threads
        scores = pair_products(model.users, rows, model.items, known, threads, self.served.shifts)
        if (links := self.served.links) is not None:
            bonuses = pair_bonuses(links, request.histories, owners, known, threads)
            scores += links.weight * bonuses.astype(scores.dtype)
        if (links := self.served.look_alikes) is not None:
            shares = by_length(request.histories)
            scores += np.sqrt(pair_bonuses(links, shares, owners, known, threads, use_values=True))
        if self.terms is not None and request.timelines is not None:
            values = self.terms.values(model.users[request.users], request.timelines, owners, known)
            scores += self.terms.weighed(values)
        if fallback.any():
            scores[fallback] = self.popular_scores()[known[fallback]]
            scores[fallback] += self.profile_scores(users[fallback], known[fallback])
        scores[items < 0] = np.nan
        return scores

    def explain(
        self, users: np.ndarray | None, histories: csr_array, owners: np.ndarray, items: np.ndarray
    ) -> tuple[Shares, np.ndarray, np.ndarray]:
        """Return pairs' shares and products of vectors, and which pairs get no fallback.

        ``users`` has a row of the model for each history, or is None for fold-in. ``owners`` are
        the pairs' places among the histories.
        """
        factors = self.fold_in(histories) if users is None else self.model.users
        rows = np.arange(len(factors)) if users is None else users
        is_personal, queries = ~self._needs_fallback(factors, rows), factors[rows]
        histories = select_entries(histories, np.repeat(is_personal, np.diff(histories.indptr)))
        pulls = history_pulls(self.model, queries, histories, self.num_threads, self.shifts)
        tastes = np.einsum(
            "ij,ij->i", vectors_of(queries)[owners], vectors_of(self.model.items)[items]
        )
        shares = share_scores(self.model, self.served.links, pulls[owners], tastes, items)
        if (links := self.served.look_alikes) is not None:
            shares["look-alikes"] = share_root(links, by_length(histories)[owners], items)
        return shares, tastes, is_personal[owners]
