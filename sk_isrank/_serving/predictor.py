"""The one serving path: every list, score and explanation is a request to a predictor."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array

from .._data.pairs import Pairs
from .._kernels.arrays import is_trained, vectors_of
from .._kernels.group import Objective
from .._kernels.ranking import Ranking, as_catalogue, empty_lists, top_entries, top_items
from .._kernels.sparse import entry_rows, locate, select_entries, take_rows, union, with_values
from .._pris.factors import FactorModel
from .._pris.fold_in import fold_in_objective, fold_in_users
from .._terms.term import (
    FALLBACK,
    ONLY_NEW,
    ONLY_REPEATS,
    POPULARITY,
    STATES,
    Bias,
    Candidates,
    Given,
    Part,
    Prepare,
    Rule,
    Users,
    live_key,
    states_of,
    unchanged,
)
from .filters import NO_FILTERS, Filters
from .index import Index
from .ranker import arrange, build_index, rank_batch
from .score import Score, Weights

BOOST = "boost"
WeightTable = Mapping[str, Weights]  # For each type of list, the weight of each part.


class Request(NamedTuple):
    """Users by their ids, by their histories, or by both, and the lists that they are to get."""

    users: np.ndarray | None = None  # Positions in the model, or -1. With None, all are visitors.
    pairs: Pairs | None = None  # A history for each, if the score or the type of list needs one.
    is_changed: np.ndarray | None = None  # Which histories have events that the model has not seen.
    list_type: str = ONLY_NEW
    n: int = 0  # The lists' length. Scoring single pairs needs none.
    filters: Filters = NO_FILTERS
    faiss_index: Index | None = None  # Of the list's score, if the lists may be approximate.
    num_threads: int = 0
    prepare: Prepare = unchanged
    device: str = "cpu"
    now: np.ndarray | None = None  # The time of each live list, and NaN for any other.


class Lists(NamedTuple):
    """The answer to a request."""

    ids: np.ndarray  # (lists, n) best first, and padded with -1
    scores: np.ndarray  # (lists, n)
    fallback: np.ndarray  # (lists,) whether the list is of popular items


def excluded_from(request: Request) -> csr_array | None:
    if request.pairs is None:
        return request.filters.banned
    liked = request.pairs.liked.matrix if request.list_type == ONLY_NEW else None
    return union(union(liked, request.filters.banned), request.pairs.disliked)


def is_offered(request: Request, users: Users, owners: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Say which pairs are among the candidates of all the lists, and suit their type."""
    candidates = request.filters.candidates
    is_in = np.ones(len(items), bool) if candidates is None else np.isin(items, candidates)
    if request.list_type == ONLY_REPEATS:
        is_in &= locate(users.events.liked.matrix, owners, items)[1]
    return is_in


class Predictor:
    """Scores and ranks with some factors and weighted parts. It prepares each score once."""

    def __init__(
        self,
        factors: FactorModel,
        parts: Mapping[str, Part],
        rules: Mapping[str, Rule],
        weights: WeightTable,
        session_gap: float = 0.0,
        sharpness: Mapping[str, float] | None = None,
    ) -> None:
        self.factors = factors
        self.parts = parts
        self.rules = rules
        self.weights = weights
        self.session_gap = session_gap
        self.sharpness = sharpness or {}
        self._scores: dict[tuple, Score] = {}
        self._boosted: WeakKeyDictionary[object, Predictor] = WeakKeyDictionary()

    def with_boosts(self, filters: Filters) -> "Predictor":
        """Return the predictor that has some filters' boosts as one more part of every score."""
        shared = filters.shared_boosts
        if shared is None and filters.own_boosts is None:
            return self
        if (predictor := self._boosted.get(shared or Given)) is None:
            parts = {**self.parts, BOOST: Bias(shared.logs) if shared else Given()}
            rules = {**self.rules, BOOST: Rule(1, 0, BOOST)}
            weights = {
                key: {**each, BOOST: 1 / self.sharpness.get(key, 1)}
                for key, each in self.weights.items()
            }
            predictor = Predictor(self.factors, parts, rules, weights, self.session_gap)
            self._boosted[shared or Given] = predictor
        return predictor

    def _served_as(self, list_type: str) -> str:
        return list_type if list_type in self.weights else ONLY_NEW

    def weights_for(self, list_type: str) -> Weights:
        """Return all the weights of a type of list, which may be a live one."""
        list_type = self._served_as(list_type)
        return {**self.weights[list_type.partition(".")[0]], **self.weights[list_type]}

    def score(self, list_type: str, names: tuple[str, ...] | None = None) -> Score:
        """Return the score of a type of list, or the sum of only some of its parts."""
        key = self._served_as(list_type), names
        if key not in self._scores:
            weights = self.weights_for(list_type)
            chosen = weights if names is None else {name: weights[name] for name in names}
            # Threads that get here together must share one score, and so one index.
            self._scores.setdefault(key, Score(self.parts, chosen, self.factors.items))
        return self._scores[key]

    def objective(self, list_type: str | None) -> Objective:
        """Return the loss of a fold-in: the fit's own, or that of a visitor to a type of list.

        A visitor's history is recent, so theirs allows for the parts that describe the present.
        """
        weights = () if list_type is None else self.weights_for(list_type)
        names = tuple(name for name in weights if self.rules[name].is_current)
        score = self.score(list_type or ONLY_NEW, names)
        return score.derived.get("loss", partial(fold_in_objective, self.factors, score.shifts))

    def fold_in(
        self, histories: csr_array, num_threads: int, device: str, list_type: str | None = ONLY_NEW
    ) -> np.ndarray:
        objective = self.objective(list_type)
        return fold_in_users(self.factors, histories, num_threads, device, objective)

    def _changed_vectors(self, request: Request, histories: csr_array) -> np.ndarray:
        """Fold in the histories that are not the stored ones. Other users keep their vectors."""
        rows, is_changed = request.users, request.is_changed
        where = request.num_threads, request.device
        if rows is None or is_changed is None:
            return self.fold_in(histories, *where, request.list_type)

        are_visitors = (rows < 0) | ~is_trained(self.factors.users, rows)
        vectors = self.factors.users[rows]
        vectors_of(vectors)[are_visitors] = 0
        for is_in, list_type in ((~are_visitors, None), (are_visitors, request.list_type)):
            count = np.count_nonzero(is_folded := is_in & is_changed)
            if count == len(rows):
                return self.fold_in(histories, *where, list_type)
            if count:
                vectors[is_folded] = self.fold_in(histories[is_folded], *where, list_type)
        return vectors

    def users_of(self, request: Request) -> tuple[Users, np.ndarray]:
        """Return a request's users, and which of them have no vector and get the fallback."""
        vectors, rows = self.factors.users, request.users
        width = self.factors.items.shape[1]
        if rows is not None and vectors.shape[1] != width:
            raise ValueError(
                f"user_factors has {vectors.shape[1]} columns, but item_factors has {width}."
            )
        histories = None
        if rows is None or request.is_changed is not None:
            assert request.pairs is not None
            histories = request.prepare(request.pairs.matrix)
            vectors = self._changed_vectors(request, histories)
            rows = np.arange(len(vectors))
        ids = np.full(len(rows), -1) if request.users is None else request.users
        threads = request.num_threads
        histories_of = request.pairs, request.prepare, request.now, request.filters.own_boosts
        users = Users(self.factors, threads, vectors, rows, ids, *histories_of)
        if histories is not None:
            users.histories = histories  # A pipeline would take long to make them again.
        if POPULARITY not in self.parts:
            return users, np.zeros(len(rows), bool)
        return users, (rows < 0) | ~is_trained(vectors, rows)

    def groups(
        self, list_type: str, users: Users, lacks_vector: np.ndarray
    ) -> list[tuple[str, np.ndarray]]:
        """Return each type of list that serves some of the users, and a mask of them."""
        if users.now is None:
            groups = {FALLBACK: lacks_vector, list_type: ~lacks_vector}
            return [group for group in groups.items() if np.count_nonzero(group[1])]
        keys = [live_key(self._served_as(list_type), state) for state in STATES]
        keys += [list_type, FALLBACK]
        places = states_of(users.now - users.events.by_kind.last_times, self.session_gap)
        places[lacks_vector] = -1
        return [(keys[place], places == place) for place in sorted(set(places.tolist()))]

    def rank(self, request: Request, sent: dict[str, dict] | None = None) -> Lists:
        """Return the best items for each user. ``sent`` is what workers have of earlier chunks."""
        users, lacks_vector = self.users_of(request)
        excluded = excluded_from(request)
        sent = {} if sent is None else sent
        is_popular = lacks_vector.copy()
        if np.count_nonzero(lacks_vector) and self.score(FALLBACK).queries:
            profiles = self.score(FALLBACK).queries_of(users.take(np.flatnonzero(lacks_vector)))
            is_popular[lacks_vector] = ~vectors_of(profiles.vectors).any(axis=1)
        filters = request.filters
        if filters.pins is None and not filters.is_greedy:
            lists = self._rank_users(request, users, lacks_vector, excluded, sent)
            return Lists(*lists, is_popular)

        def rank_some(places: np.ndarray, n: int) -> Ranking:
            if len(places) == len(lacks_vector):
                return self._rank_users(request._replace(n=n), users, lacks_vector, excluded, sent)
            theirs = request._replace(n=n, filters=filters.part(places))
            some = users.take(places), lacks_vector[places], take_rows(excluded, places)
            return self._rank_users(theirs, *some, sent)

        pins = self._pins(request, users, lacks_vector, excluded)
        lists = arrange(rank_some, pins, filters, request.n, len(self.factors.items))
        return Lists(*lists, is_popular)

    def _pins(
        self, request: Request, users: Users, lacks_vector: np.ndarray, excluded: csr_array | None
    ) -> Ranking:
        """Return the pinned items that the filters let in, at their ranks, and their scores."""
        given = request.filters.pins
        width = 0 if given is None else given.shape[1]
        ids, scores = empty_lists(len(lacks_vector), width, self.factors.items.dtype)
        if given is None:
            return ids, scores
        owners, places = np.nonzero(given >= 0)
        items = given[owners, places]
        is_in = is_offered(request, users, owners, items)
        if excluded is not None:
            is_in &= ~locate(excluded, owners, items)[1]
        if request.filters.allowed is not None:
            is_in &= locate(request.filters.allowed, owners, items)[1]
        ids[owners, places] = np.where(is_in, items, -1)
        candidates = Candidates(users, owners, items)
        scores[owners, places] = self._score(request.list_type, candidates, lacks_vector)
        return ids, scores

    def _rank_users(
        self,
        request: Request,
        users: Users,
        lacks_vector: np.ndarray,
        excluded: csr_array | None,
        sent: dict[str, dict],
    ) -> Ranking:
        """Return the best items, under any caps that a ranking can keep by itself."""
        filters, n = request.filters, request.n
        longest = filters.longest(n)
        if filters.allowed is not None:
            return self._rank_allowed(request, users, lacks_vector, excluded)
        groups = self.groups(request.list_type, users, lacks_vector)
        if longest == n and len(groups) == 1 and groups[0][0] != FALLBACK:
            return self._rank(groups[0][0], request, users, excluded, sent)

        ids, scores = empty_lists(len(users.rows), n, self.factors.items.dtype)
        for list_type, is_in in groups:
            theirs = request._replace(n=longest)
            if list_type == FALLBACK and request.list_type == ONLY_REPEATS:
                continue
            if list_type == FALLBACK:
                theirs = theirs._replace(faiss_index=None)
            places = np.flatnonzero(is_in)
            some = users, excluded
            if len(groups) > 1:
                some = users.take(places), take_rows(excluded, places)
            found = self._rank(list_type, theirs, *some, sent)
            ids[places, :longest], scores[places, :longest] = found
        return ids, scores

    def _rank(
        self,
        list_type: str,
        request: Request,
        users: Users,
        excluded: csr_array | None,
        sent: dict[str, dict],
    ) -> Ranking:
        score = self.score(list_type)
        batch = score.batch(users, request.n, request.list_type == ONLY_REPEATS)
        batch.candidates = request.filters.candidates
        batch.caps = request.filters.caps
        batch.device = request.device
        batch.excluded = excluded
        is_personal = score.has_taste or score.links or batch.direct is not None
        if is_personal or vectors_of(batch.queries).any():
            theirs = sent.setdefault(list_type, {})
            return rank_batch(score.served(request.faiss_index), batch, request.num_threads, theirs)
        # Everyone has the same scores, so only the first few items can be in any list.
        biases, order = score.ranked_biases
        if batch.candidates is None and batch.caps is None:
            most_excluded = 0 if excluded is None else int(np.diff(excluded.indptr).max(initial=0))
            batch.candidates = np.sort(order[: batch.n + most_excluded])
        ones = np.ones((len(users.rows), 1))
        catalogue = as_catalogue(biases[:, None], batch.candidates)
        return top_items(ones, catalogue, batch.n, excluded, batch.caps, request.num_threads)

    def _rank_allowed(
        self, request: Request, users: Users, lacks_vector: np.ndarray, excluded: csr_array | None
    ) -> Ranking:
        """Score each list's own candidates, and no other item."""
        allowed, filters = request.filters.allowed, request.filters
        assert allowed is not None
        allowed = select_entries(
            allowed, is_offered(request, users, entry_rows(allowed), allowed.indices)
        )
        candidates = Candidates(users, entry_rows(allowed), allowed.indices)
        scored = with_values(allowed, self._score(request.list_type, candidates, lacks_vector))
        return top_entries(scored, request.n, excluded, filters.caps, request.num_threads)

    def rank_in_chunks(
        self, request_for: Callable[[slice], Request], n_lists: int, chunk_size: int
    ) -> Iterator[tuple[slice, Lists]]:
        """Yield each chunk and its lists. There is always one chunk, if only an empty one."""
        sent: dict[str, dict] = {}
        for start in range(0, max(n_lists, 1), chunk_size):
            chunk = slice(start, min(start + chunk_size, n_lists))
            yield chunk, self.rank(request_for(chunk), sent)

    def index_for(self, sample: Request) -> Index | None:
        """Return an index for requests like one whose users all have vectors."""
        score = self.score(sample.list_type)
        batch = score.batch(self.users_of(sample)[0], sample.n)
        batch.excluded = excluded_from(sample)
        return build_index(score.served(), batch, sample.num_threads)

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
        groups = self.groups(list_type, candidates.users, lacks_vector)
        if len(groups) == 1:
            return self.score(groups[0][0]).of(candidates)
        scores = np.empty(len(candidates.items), self.factors.items.dtype)
        for theirs, is_in in groups:
            if len(places := np.flatnonzero(is_in[candidates.owners])):
                scores[places] = self.score(theirs).of(candidates.take(places))
        return scores

    def item_vectors(self, list_type: str) -> np.ndarray:
        """Return the items' side of a score without its links and own items.

        The last column is for the users who get the popular items.
        """
        popularity = self.score(FALLBACK).shifts
        assert popularity is not None
        return np.column_stack([self.score(list_type).served().rows(), popularity.astype("f4")])

    def user_vectors(self, request: Request) -> np.ndarray:
        """Return the users' side of the same."""
        users, lacks_vector = self.users_of(request)
        width = self.score(request.list_type).width
        rows = np.zeros((len(lacks_vector), width + 1), np.float32)
        rows[:, -1] = lacks_vector
        for list_type, is_in in self.groups(request.list_type, users, lacks_vector):
            vectors, places, _, _ = self.score(list_type).queries_of(
                users.take(np.flatnonzero(is_in))
            )
            rows[is_in, width - vectors.shape[1] : width] = vectors[places]
        return rows
