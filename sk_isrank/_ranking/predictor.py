"""The one serving path: every estimator turns its arguments into a request to a predictor."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._kernels.layout import bias_of, is_trained, join, vectors_of
from .._model import Model, Popularity
from .._sparse import entry_rows, locate, make_csr, select_entries
from .._training.fold_in import fold_in_users, history_pulls
from .batch import Batch, Served
from .bonus import by_length, pair_bonuses, pair_products
from .explain import Shares, share_root, share_scores
from .filters import NO_FILTERS, Filters, take_rows, union
from .ranker import Ranker
from .terms import Terms
from .timelines import Timelines
from .top_n import Ranking, empty_lists, top_entries, top_items


@dataclass(frozen=True, kw_only=True)
class Request:
    """The lists that are wanted. The matrices are canonical, with a row for each list."""

    n: int = 0  # The lists' length. Scoring single pairs needs none.
    users: np.ndarray | None = None  # Rows of the model, or -1 if unknown. None means fold-in.
    histories: csr_array | None = None  # As in training. Fold-in and links need them.
    excluded: csr_array | None = None
    filters: Filters = NO_FILTERS
    timelines: Timelines | None = None  # The predictor's terms need them.
    only_repeats: bool = False

    @property
    def n_lists(self) -> int:
        """The number of users or histories."""
        if self.users is not None:
            return len(self.users)
        assert self.histories is not None
        return int(self.histories.shape[0])


class Lists(NamedTuple):
    """The answer to a request."""

    ids: np.ndarray  # (lists, n) best first, and padded with -1
    scores: np.ndarray  # (lists, n)
    fallback: np.ndarray  # (lists,) whether the list is of popular items


class Predictor:
    """Scores and ranks with a model. It lives for one call, so it never holds old factors.

    ``shifts`` are what the trend adds to the items' biases. ``served``, which by default is the
    model's own, has the links and all the shifts, at their weights.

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
        popularity: Popularity | None = None,
        served: Served | None = None,
        terms: Terms | None = None,
        leanings: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self.leanings = leanings
        self.model, self.num_threads, self.shifts = model, num_threads, shifts
        self.popularity = popularity or model.popularity
        self.served, self.terms = served or Served.of(model), terms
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
        """Return each item's score for a user without a vector."""
        assert self.popularity is not None
        return self.popularity.scores

    def rank_popular(
        self,
        leanings: np.ndarray,
        n: int,
        filters: Filters = NO_FILTERS,
        excluded: csr_array | None = None,
    ) -> Ranking:
        """Return the popular items, for users who lean some way or, with zeros, none."""
        assert self.popularity is not None
        queries, items = np.ones((len(leanings), 1)), self.popularity.scores[:, None]
        candidates, shifts = filters.candidates, None
        if leanings.any():
            shifts = items[:, 0].astype(np.float64) - bias_of(self.model.items)
            queries, items = join(vectors_of(leanings), 1, items.dtype), self.model.items
        elif candidates is None and filters.caps is None:
            most_excluded = 0 if excluded is None else int(np.diff(excluded.indptr).max(initial=0))
            candidates = np.sort(self.popularity.order[: n + most_excluded])
        return top_items(
            queries,
            items,
            n,
            candidates=candidates,
            excluded=excluded,
            shifts=shifts,
            caps=filters.caps,
            num_threads=self.num_threads,
        )

    def profile_scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return what the users' leanings add to the items' popular scores."""
        if self.leanings is None:
            return np.zeros(len(users), self.model.items.dtype)
        distinct, owners = np.unique(users, return_inverse=True)
        leanings = self.leanings(distinct)
        return pair_products(leanings, owners, self.model.items, items, self.num_threads)

    def _queries(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        """Return user factors, and each list's row of them."""
        if request.users is not None:
            return self.model.users, request.users
        users = self.fold_in(request.histories)
        return users, np.arange(len(users))

    def rank(self, request: Request) -> Lists:
        """Return the best items for each user or history."""
        filters, n = request.filters, request.n
        longest = n if filters.caps is None else filters.caps.longest(n, filters.candidates)
        if longest < n:
            # A list that cannot fill would never raise its bar, and would look at every item.
            ids, scores = empty_lists(request.n_lists, n, self.model.items.dtype)
            shorter = self.rank(replace(request, n=longest))
            ids[:, :longest], scores[:, :longest] = shorter.ids, shorter.scores
            return Lists(ids, scores, shorter.fallback)
        (users, rows), excluded = self._queries(request), union(request.excluded, filters.banned)
        is_popular = fallback = self._needs_fallback(users, rows)
        leanings = np.zeros((n_fallbacks := np.count_nonzero(fallback), 1))
        if n_fallbacks and self.leanings is not None and request.users is not None:
            leanings, is_popular = self.leanings(rows[fallback]), fallback.copy()
            is_popular[fallback] = ~leanings.any(axis=1)
        if filters.allowed is not None:
            return Lists(*self._rank_allowed(request, users, rows, excluded), is_popular)

        histories = request.histories if self.model.needs_histories else None
        batch = Batch(users, rows, n, filters.candidates, excluded, histories, caps=filters.caps)
        if self.terms is not None and n_fallbacks < len(rows):
            assert request.timelines is not None
            batch = self.terms.extend(batch, request.timelines)
            batch = replace(batch, only_direct=request.only_repeats)
        if n_fallbacks == 0:
            return Lists(*self._ranker.rank(batch), is_popular)
        ids, scores = empty_lists(len(rows), n, self.model.items.dtype)
        if n_fallbacks < len(rows):
            ids[~fallback], scores[~fallback] = self._ranker.rank(batch.part(~fallback))
            excluded = take_rows(excluded, fallback)
        if not request.only_repeats:
            ids[fallback], scores[fallback] = self.rank_popular(leanings, n, filters, excluded)
        return Lists(ids, scores, is_popular)

    def _rank_allowed(
        self, request: Request, users: np.ndarray, rows: np.ndarray, excluded: csr_array | None
    ) -> Ranking:
        """Score each list's own candidates, and no other item."""
        allowed, filters = request.filters.allowed, request.filters
        assert allowed is not None
        if filters.candidates is not None:
            allowed = select_entries(allowed, np.isin(allowed.indices, filters.candidates))
        if request.only_repeats and request.timelines is not None:
            _, is_own = locate(request.timelines.histories, entry_rows(allowed), allowed.indices)
            allowed = select_entries(allowed, is_own)
        scores = self._score(request, users, rows, entry_rows(allowed), allowed.indices)
        scored = make_csr(scores, allowed.indices, allowed.indptr, allowed.shape)
        return top_entries(scored, request.n, excluded, filters.caps, self.num_threads)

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
        scores = self._score(request, *self._queries(request), owners, np.maximum(items, 0))
        scores[items < 0] = np.nan
        return scores

    def _score(
        self,
        request: Request,
        users: np.ndarray,
        rows: np.ndarray,
        owners: np.ndarray,
        items: np.ndarray,
    ) -> np.ndarray:
        served, threads, fallback = self.served, self.num_threads, self._needs_fallback(users, rows)
        known = np.maximum(rows, 0)[owners]
        scores = pair_products(users, known, served.factors, items, threads, served.shifts)
        if (links := served.links) is not None:
            bonuses = pair_bonuses(links, request.histories, owners, items, threads)
            scores += links.weight * bonuses.astype(scores.dtype)
        if (links := served.look_alikes) is not None:
            shares = by_length(request.histories)
            scores += np.sqrt(pair_bonuses(links, shares, owners, items, threads, use_values=True))
        if self.terms is not None and request.timelines is not None:
            values = self.terms.values(users[rows], request.timelines, owners, items)
            scores += self.terms.weighed(values)
        if fallback.any():
            pairs = np.flatnonzero(fallback[owners])
            scores[pairs] = self.popular_scores()[items[pairs]]
            if request.users is not None:
                scores[pairs] += self.profile_scores(rows[owners[pairs]], items[pairs])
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
