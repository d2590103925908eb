"""The one serving path: every estimator turns its arguments into a request to a predictor."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._kernels.layout import is_trained, vectors_of
from .._model import Model
from .._training.fold_in import fold_in_users, history_pulls
from .._validation.matrices import select_entries
from .batch import Batch, Served
from .bonus import pair_bonuses, pair_products
from .explain import Shares, share_scores
from .terms import Terms
from .timelines import Timelines
from .top_n import empty_lists, take_rows, top_items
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
    popularity in its vector.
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
    ) -> None:
        self.model, self.num_threads, self.shifts = model, num_threads, shifts
        self.popularity = model.item_counts if popularity is None else popularity
        self.served, self.terms = served or Served(model.items, shifts, model.links), terms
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

    def rank(self, request: Request) -> Lists:
        """Return the best items for each user or history."""
        if request.users is None:
            users = self.fold_in(request.histories)
            rows = np.arange(len(users))
        else:
            users, rows = self.model.users, request.users
        n, excluded, candidates = request.n, request.excluded, request.candidates
        histories = None if self.model.links is None else request.histories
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
        ids[fallback], scores[fallback] = top_items(
            np.ones((fallback.sum(), 1)),
            self.popular_scores()[:, None],
            n,
            candidates=candidates,
            excluded=take_rows(excluded, fallback),
            num_threads=self.num_threads,
        )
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
        if self.terms is not None and request.timelines is not None:
            values = self.terms.values(model.users[request.users], request.timelines, owners, known)
            scores += self.terms.weighed(values)
        if fallback.any():
            scores[fallback] = self.popular_scores()[items[fallback]]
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
        return shares, tastes, is_personal[owners]
