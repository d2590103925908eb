"""What held-out users chose among a trial's candidates, and how well some weights foresee it."""

from dataclasses import dataclass

import numpy as np

from .._evaluation.holdouts import HoldOut
from .._evaluation.measures import ndcg_of_hits
from .._kernels.arrays import frozen
from .._kernels.caching import cached_attribute
from .._kernels.choices import fill_places
from .._kernels.sparse import entry_rows, listed_items, locate, select_entries, without
from .._serving.filters import Filters
from .._serving.model import Model
from .._serving.predictor import Predictor, Request
from .._serving.score import Score, Weights
from .._terms.term import (
    ANYTHING,
    ONLY_NEW,
    ONLY_REPEATS,
    POPULARITY,
    STATES,
    Candidates,
    Inputs,
    Own,
    live_key,
)
from .cold_items import best_unseen, is_cold, request_for

# Each held-out user chooses among this many unseen items with events, and as many without.
_CANDIDATES = 50
# The forecast's favourites join them, so that it can be compared with the model.
_POPULAR = 10
# NDCG is measured on lists of this length, which is steadier than that of ten.
_LENGTH = 20


def _unseen_candidates(
    trial: Model, weights: Weights, has_times: bool, request: Request
) -> np.ndarray:
    """Return a row of items for each user, padded with -1. An item may stand twice in it."""
    parts, rules = trial.predictor.parts, trial.predictor.rules

    def best(weights: Weights, n: int, is_offered: np.ndarray) -> np.ndarray:
        predictor = Predictor(trial.factors, parts, rules, {**trial.weights, ONLY_NEW: weights})
        return best_unseen(predictor, request, n, is_offered).ids

    # High weights bring each part's favourites among the candidates.
    generous = {
        name: weight + 2 * rules[name].spread * (not rules[name].is_signed)
        for name, weight in weights.items()
        if not isinstance(parts.get(name), Own)
    }
    masks = [mask for mask in (trial.factors.counts > 0, is_cold(trial)) if mask.any()]
    ids = [best(generous, _CANDIDATES, mask) for mask in masks]
    if has_times:
        ids.append(best({POPULARITY: 1.0}, _POPULAR, masks[0]))
    return np.hstack(ids)


@dataclass(frozen=True, eq=False)
class Choices:
    """Candidates, user after user. Each user chose one or more, or would say nothing of weights."""

    users: np.ndarray  # (owners,) places among the held-out users
    owners: np.ndarray
    items: np.ndarray
    is_chosen: np.ndarray
    is_own: np.ndarray
    is_cold: np.ndarray
    values: dict[str, np.ndarray]  # Of taste, and of each part.

    @classmethod
    def of(cls, trial: Model, inputs: Inputs, held: HoldOut, is_live: bool = False) -> "Choices":
        """Offer each user the best unseen items, those that they have touched, and any repeats."""
        pairs = held.earlier.take(held.users, trial.needs_order)
        cold = is_cold(trial)
        predictor = trial.predictor
        request = request_for(held.users, pairs, inputs)
        request = request._replace(filters=Filters(banned=pairs.touched))
        has_repeats = ANYTHING in trial.weights
        new, widest = ONLY_NEW, ANYTHING if has_repeats else ONLY_NEW
        if is_live:
            new, widest = live_key(new, STATES[0]), live_key(widest, STATES[0])
        ids = _unseen_candidates(trial, predictor.weights_for(new), inputs.pairs.has_times, request)
        ids.sort(axis=1)
        offered = listed_items(ids, np.diff(ids, prepend=-1) > 0, held.targets.shape[1])
        own = pairs.touched if has_repeats else without(pairs.touched, pairs.liked.matrix)
        offered += (own if pairs.disliked is None else without(own, pairs.disliked)).astype(bool)
        if is_live and held.deadlines is not None:  # A list leaves out what is in the cart.
            liked = pairs.liked
            is_in_cart = liked.times == held.deadlines[liked.users]
            offered = without(offered, liked.select_events(is_in_cart).matrix)
        if held.launches is not None and held.deadlines is not None:
            is_out = held.launches[offered.indices] <= held.deadlines[entry_rows(offered)]
            offered = select_entries(offered, is_out)
        owners, items = entry_rows(offered), offered.indices
        _, is_chosen = locate(held.targets, owners, items)
        kept = np.flatnonzero(np.bincount(owners, is_chosen)[owners])
        users, _ = predictor.users_of(request._replace(now=held.deadlines if is_live else None))
        candidates = Candidates(users, owners, items).take(kept)
        (_, is_own), values = locate(pairs.liked.matrix, owners[kept], items[kept]), {}
        for name in predictor.weights_for(widest):
            score = Score(predictor.parts, {name: 1.0}, trial.factors.items)
            values[name] = score.of(candidates).astype(np.float32)
            if predictor.rules[name].is_current:
                values[name] *= held.is_timely[owners[kept]]
        columns = items[kept], is_chosen[kept], is_own, cold[items[kept]]
        return cls(np.unique(owners[kept]), candidates.owners, *columns, values)

    def among(self, is_offered: np.ndarray) -> "Choices":
        has_chosen = np.bincount(self.owners, self.is_chosen & is_offered) > 0
        kept = np.flatnonzero(is_offered & has_chosen[self.owners])
        owners = (np.cumsum(has_chosen) - 1)[self.owners[kept]]
        columns = self.items[kept], self.is_chosen[kept], self.is_own[kept], self.is_cold[kept]
        values = {name: each[kept] for name, each in self.values.items()}
        return Choices(self.users[has_chosen], owners, *columns, values)

    def by_list(self) -> dict[str, "Choices"]:
        own = self.is_own
        return {ANYTHING: self, ONLY_NEW: self.among(~own), ONLY_REPEATS: self.among(own)}

    @cached_attribute
    def starts(self) -> np.ndarray:
        """Each user's first candidate."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    @cached_attribute
    def variety(self) -> float:
        """The effective number of chosen items: one over the chance that two choices agree."""
        counts = np.bincount(self.items[self.is_chosen])
        return float(max(counts.sum(), 1) ** 2 / max((counts**2).sum(), 1))

    def scores(self, weights: Weights) -> np.ndarray:
        weighted = (weight * self.values[name] for name, weight in weights.items())
        return sum(weighted, np.zeros(len(self.owners), np.float32))

    def spread_of(self, weights: Weights) -> float:
        """Return the standard deviation of a weighted sum around each user's own mean of it."""
        scores = self.scores(weights)
        means = np.bincount(self.owners, scores) / np.bincount(self.owners)
        return float((scores - means[self.owners]).std())

    def _places(self, scores: np.ndarray, some: np.ndarray) -> np.ndarray:
        """Return some candidates' places among their users', up to a list's length."""
        bounds, places = np.append(self.starts, len(scores)), np.empty(len(some), np.int64)
        owners = self.owners[some].astype(np.int64)
        fill_places(frozen(scores, np.float32), bounds, some, owners, _LENGTH, places)
        return places

    def top_candidates(self, scores: np.ndarray) -> "Choices":
        """Return the choices among the candidates that some scores would list."""
        return self.among(self._places(scores, np.arange(len(scores))) < _LENGTH)

    def hits(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each chosen candidate's owner, and its place by the scores."""
        chosen = np.flatnonzero(self.is_chosen)
        return self.owners[chosen], self._places(scores, chosen)

    def ndcg(self, scores: np.ndarray) -> float:
        hits = self.hits(scores)
        return float(ndcg_of_hits(hits, np.bincount(hits[0]), _LENGTH).mean())
