"""The one serving path: every estimator turns its arguments into a request to a predictor."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._data.pairs import Pairs
from .._kernels.arrays import is_trained, vectors_of
from .._kernels.ranking import Ranking, empty_lists, top_entries, top_items
from .._kernels.sparse import entry_rows, locate, select_entries, take_rows, union, with_values
from .._pris.fold_in import fold_in_users
from .._terms.parts import POPULARITY, Candidates, Prepare, Users, unchanged
from .._terms.term import FALLBACK, ONLY_NEW, ONLY_REPEATS
from .approximate import build_index
from .filters import NO_FILTERS, Filters
from .index import Index
from .model import Model
from .ranker import Ranker


@dataclass(frozen=True, kw_only=True)
class Request:
    """The lists that are wanted. The pairs and the filters have a row for each list."""

    list_type: str = ONLY_NEW
    n: int = 0  # The lists' length. Scoring single pairs needs none.
    users: np.ndarray | None = None  # Positions in the model, or -1. None asks for fold-in.
    pairs: Pairs | None = None  # The histories, if the model or the type of list needs them.
    is_changed: np.ndarray | None = None  # Which users' histories have events that are not stored.
    filters: Filters = NO_FILTERS
    index: Index | None = None  # Of the list's score, if the lists may be approximate.


class Lists(NamedTuple):
    """The answer to a request."""

    ids: np.ndarray  # (lists, n) best first, and padded with -1
    scores: np.ndarray  # (lists, n)
    fallback: np.ndarray  # (lists,) whether the list is of popular items


def _excluded(request: Request, users: Users) -> csr_array | None:
    liked = users.liking.owned if request.list_type == ONLY_NEW else None
    return union(union(liked, request.filters.banned), request.pairs and request.pairs.disliked)


class Predictor:
    """Scores and ranks with a model. It lives for one call, so it never holds old factors."""

    def __init__(self, model: Model, num_threads: int, prepare: Prepare = unchanged) -> None:
        self.model, self.num_threads, self.prepare = model, num_threads, prepare
        self._rankers: dict[str, Ranker] = {}

    def fold_in(self, histories: csr_array, list_type: str = ONLY_NEW) -> np.ndarray:
        """Return user factors for histories."""
        shifts = self.model.current_shifts(list_type)
        return fold_in_users(self.model.factors, histories, self.num_threads, shifts)

    def _changed_vectors(self, request: Request, histories: csr_array) -> np.ndarray:
        """Fold in the histories that are not the stored ones. Other users keep their vectors."""
        rows, is_changed = request.users, request.is_changed
        if rows is None or is_changed is None or is_changed.all():
            return self.fold_in(histories, request.list_type)
        vectors = self.model.factors.users[rows]
        vectors_of(vectors)[rows < 0] = 0
        vectors[is_changed] = self.fold_in(histories[is_changed], request.list_type)
        return vectors

    def users_of(self, request: Request) -> tuple[Users, np.ndarray]:
        """Return a request's users, and which of them have no vector and get the fallback."""
        factors, vectors, rows = self.model.factors, self.model.factors.users, request.users
        histories = None
        if rows is not None and vectors.shape[1] != (width := factors.items.shape[1]):
            raise ValueError(
                f"user_factors has {vectors.shape[1]} columns, but item_factors has {width}."
            )
        if rows is None or request.is_changed is not None:
            assert request.pairs is not None
            vectors = self._changed_vectors(
                request, histories := self.prepare(request.pairs.matrix)
            )
            rows = np.arange(len(vectors))
        ids = np.full(len(rows), -1) if request.users is None else request.users
        users = Users(factors, self.num_threads, vectors, rows, ids, request.pairs, self.prepare)
        if histories is not None:
            vars(users)["histories"] = histories  # A pipeline would take long to make them again.
        if POPULARITY not in self.model.parts:
            return users, np.zeros(len(rows), bool)
        return users, (rows < 0) | ~is_trained(vectors, rows)

    def rank(self, request: Request) -> Lists:
        """Return the best items for each user or history."""
        (users, lacks_vector), filters, n = self.users_of(request), request.filters, request.n
        excluded = _excluded(request, users)
        # A list that cannot fill would never raise its bar, and would look at every item.
        longest = n if filters.caps is None else filters.caps.longest(n, filters.candidates)
        is_popular, n_fallbacks = lacks_vector.copy(), np.count_nonzero(lacks_vector)
        if n_fallbacks and (fallback := self.model.score(FALLBACK)).queries:
            vectors, _ = fallback.vectors(users.take(np.flatnonzero(lacks_vector)))
            is_popular[lacks_vector] = ~vectors_of(vectors).any(axis=1)
        if filters.allowed is not None:
            return Lists(*self._rank_allowed(request, users, lacks_vector, excluded), is_popular)
        if longest == n and n_fallbacks == 0:
            return Lists(*self._rank(request, request.list_type, users, n, excluded), is_popular)
        ids, scores = empty_lists(len(users.rows), n, self.model.factors.items.dtype)
        groups = {request.list_type: ~lacks_vector}
        if request.list_type != ONLY_REPEATS:
            groups[FALLBACK] = lacks_vector
        for list_type, is_in in groups.items():
            if len(places := np.flatnonzero(is_in)) == 0:
                continue
            some, left_out = users, excluded
            if len(places) < len(is_in):
                some, left_out = users.take(places), take_rows(excluded, places)
            found = self._rank(request, list_type, some, longest, left_out)
            ids[places, :longest], scores[places, :longest] = found
        return Lists(ids, scores, is_popular)

    def _rank(
        self, request: Request, list_type: str, users: Users, n: int, excluded: csr_array | None
    ) -> Ranking:
        score = self.model.score(list_type)
        items, filters = self.model.factors.items, request.filters
        batch, candidates = score.batch(users, n, list_type == ONLY_REPEATS), filters.candidates
        if score.has_taste or score.links or score.own or vectors_of(batch.queries).any():
            if list_type not in self._rankers:
                index = request.index if list_type == request.list_type else None
                served = score.served(items, index)
                self._rankers[list_type] = Ranker(served, self.num_threads)
            batch = replace(batch, candidates=candidates, excluded=excluded, caps=filters.caps)
            return self._rankers[list_type].rank(batch)
        # Everyone has the same scores, so only the first few items can be in any list.
        biases, order = score.ranked_biases(items.dtype)
        if candidates is None and filters.caps is None:
            most_excluded = 0 if excluded is None else int(np.diff(excluded.indptr).max(initial=0))
            candidates = np.sort(order[: n + most_excluded])
        return top_items(
            np.ones((len(users.rows), 1)),
            biases[:, None],
            n,
            candidates=candidates,
            excluded=excluded,
            caps=filters.caps,
            num_threads=self.num_threads,
        )

    def _rank_allowed(
        self, request: Request, users: Users, lacks_vector: np.ndarray, excluded: csr_array | None
    ) -> Ranking:
        """Score each list's own candidates, and no other item."""
        allowed, filters = request.filters.allowed, request.filters
        assert allowed is not None
        if filters.candidates is not None:
            allowed = select_entries(allowed, np.isin(allowed.indices, filters.candidates))
        if request.list_type == ONLY_REPEATS:
            _, is_own = locate(users.liking.owned, entry_rows(allowed), allowed.indices)
            allowed = select_entries(allowed, is_own)
        candidates = Candidates(users, entry_rows(allowed), allowed.indices)
        scored = with_values(allowed, self._score(request.list_type, candidates, lacks_vector))
        return top_entries(scored, request.n, excluded, filters.caps, self.num_threads)

    def index_for(self, sample: Request) -> Index | None:
        """Return an index for requests like one whose users all have vectors."""
        users, score = self.users_of(sample)[0], self.model.score(sample.list_type)
        batch = replace(score.batch(users, sample.n), excluded=_excluded(sample, users))
        return build_index(score.served(self.model.factors.items), batch, self.num_threads)

    def rank_in_chunks(
        self, request_for: Callable[[slice], Request], n_lists: int, chunk_size: int
    ) -> Iterator[tuple[slice, Lists]]:
        """Yield each chunk and its lists. There is always one chunk, if only an empty one."""
        for start in range(0, max(n_lists, 1), chunk_size):
            chunk = slice(start, min(start + chunk_size, n_lists))
            yield chunk, self.rank(request_for(chunk))

    def score_pairs(self, request: Request, owners: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the scores that a request's lists ``owners`` would give to items; NaN for -1."""
        users, lacks_vector = self.users_of(request)
        candidates = Candidates(users, owners, np.maximum(items, 0))
        scores = self._score(request.list_type, candidates, lacks_vector)
        scores[items < 0] = np.nan
        return scores

    def _score(
        self, list_type: str, candidates: Candidates, lacks_vector: np.ndarray
    ) -> np.ndarray:
        scores = self.model.score(list_type).of(candidates)
        if lacks_vector.any():
            places = np.flatnonzero(lacks_vector[candidates.owners])
            scores[places] = self.model.score(FALLBACK).of(candidates.take(places))
        return scores


def item_rows(model: Model, list_type: str) -> np.ndarray:
    """Return a row for each item. Its last column is for the users who get the popular items."""
    rows = model.score(list_type).served(model.factors.items).rows()
    popularity = model.score(FALLBACK)
    assert popularity.shifts is not None
    return np.hstack([rows, popularity.shifts[:, None]], dtype=np.float32)


def user_rows(predictor: Predictor, request: Request) -> np.ndarray:
    """Return a row for each of a request's users."""
    (users, lacks_vector), model = predictor.users_of(request), predictor.model
    vectors, places = model.score(request.list_type).vectors(users)
    rows = np.hstack([vectors[places], lacks_vector[:, None]], dtype=np.float32)
    leanings, _ = model.score(FALLBACK).vectors(users.take(np.flatnonzero(lacks_vector)))
    rows[lacks_vector, :-1] = np.pad(leanings, [(0, 0), (vectors.shape[1] - leanings.shape[1], 0)])
    return rows
