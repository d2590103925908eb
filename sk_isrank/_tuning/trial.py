"""The one trial: a short fit without the held-out events, and the candidates that it offers."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import clone

from .._evaluation.measures import ndcg_of_hits
from .._factor_model import FactorModel
from .._kernels.layout import bias_of
from .._ranking.filters import Filters
from .._scoring.model import Model
from .._scoring.predictor import Lists, Predictor, Request
from .._scoring.score import Candidates, Score, Weights
from .._scoring.term import ALL_ITEMS, ANYTHING, COLD_ITEMS, ONLY_REPEATS, WARM_ITEMS, Inputs
from .._sparse import entry_rows, locate, resized
from .._training.data import TrainingData
from .._training.fit import run_epochs, start_training
from .._training.fold_in import count_steps, fold_in_users
from .hold_out import HoldOut

# Weights do not need polished factors, so a trial has at most this many epochs.
_EPOCHS = 7
# Weights are judged by the NDCG of lists of this length, which is steadier than that of ten.
LENGTH = 20


def fit_trial(earlier: Inputs, users: np.ndarray, rng: np.random.Generator) -> FactorModel:
    """Return factors from a short fit, with vectors for some of the users."""
    settings, histories = earlier.settings, earlier.histories
    epochs = min(settings.iterations, _EPOCHS)
    brief = replace(settings, sampler=clone(settings.sampler), iterations=epochs)
    data = TrainingData.of(resized(histories, earlier.trained_shape), settings.loss.use_values)
    trial = run_epochs(
        start_training(data, replace(brief, show_progress=False), FactorModel(), rng)
    )
    trial = replace(trial, fold_in_steps=count_steps(settings))
    vectors = np.zeros((histories.shape[0], trial.items.shape[1]), trial.items.dtype)
    bias_of(vectors)[:] = 1
    vectors[users] = fold_in_users(
        trial, histories[users, : len(trial.items)], settings.num_threads
    )
    return replace(trial, user_factors=vectors)


def items_among(model: Model, judged_on: str) -> np.ndarray:
    """Say which items have events, or are served by their features alone, or either."""
    counts, shares = model.factors.counts, model.factors.predicted_shares
    is_cold = np.zeros(len(counts), bool) if shares is None else shares == 1
    return {WARM_ITEMS: counts > 0, COLD_ITEMS: is_cold, ALL_ITEMS: is_cold | (counts > 0)}[
        judged_on
    ]


def best_new_items(
    model: Model, inputs: Inputs, users: np.ndarray, n: int, judged_on: str
) -> Lists:
    """Return some users' lists of the items that they have not had."""
    filters = Filters(np.flatnonzero(items_among(model, judged_on)))
    pairs = inputs.pairs.take(users, model.needs_order)
    request = Request(n=n, users=users, pairs=pairs, filters=filters)
    return Predictor(model, inputs.settings.num_threads, inputs.prepare).rank(request)


@dataclass(frozen=True, eq=False)
class Choices:
    """The candidates for one kind of list, of the users who chose one or more of theirs."""

    places: np.ndarray  # (candidates,) in the offer, user after user
    owners: np.ndarray  # (candidates,) from 0, without gaps
    is_chosen: np.ndarray  # (candidates,)
    n_targets: np.ndarray  # (users,) with those that are not candidates
    n_measured: int  # The users with a target, even if it is no candidate.

    @cached_property
    def starts(self) -> np.ndarray:
        """Each user's first candidate."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    def ndcg(self, scores: np.ndarray) -> float:
        """Return the mean NDCG of the candidates in the order of their scores. A tie is lost."""
        # One key for the user and the score sorts ten times as fast as two.
        keys = self.owners * (float(np.ptp(scores)) + 1) - scores
        users = self.owners[self.is_chosen]
        places = np.searchsorted(np.sort(keys), keys[self.is_chosen], "right") - 1
        each = ndcg_of_hits((users, places - self.starts[users]), self.n_targets, LENGTH)
        return float(each.sum()) / self.n_measured


class Offer:
    """Likely items for held-out users, among which any weights are cheap to try."""

    def __init__(
        self, model: Model, earlier: Inputs, held: HoldOut, lists: Iterable[np.ndarray]
    ) -> None:
        """``lists`` hold new items for the held-out users. With repeats, their own are added."""
        pairs, ids = earlier.pairs.take(held.users, model.needs_order), np.hstack(list(lists))
        offered = csr_array(
            (np.ones((ids >= 0).sum(), bool), (np.nonzero(ids >= 0)[0], ids[ids >= 0])),
            held.targets.shape,
        )
        if ANYTHING in model.weights:
            offered = offered + pairs.matrix.astype(bool)
        owners, items, self.targets = entry_rows(offered), offered.indices, held.targets
        _, is_chosen = locate(held.targets, owners, items)
        # Whatever the weights, a user who chose no candidate adds nothing to the NDCG.
        kept = np.flatnonzero(np.bincount(owners, is_chosen, len(held.users))[owners])
        predictor = Predictor(model, earlier.settings.num_threads, earlier.prepare)
        users, _ = predictor.users_of(Request(users=held.users, pairs=pairs))
        self.candidates = Candidates(users, owners, items).take(kept)
        self.owners, self.is_chosen = owners[kept], is_chosen[kept]
        self.is_timely, self.model = held.is_timely[self.owners], model
        _, self.is_repeat = locate(pairs.matrix, entry_rows(held.targets), held.targets.indices)
        self._values: dict[str, np.ndarray] = {}

    def values(self, name: str, choices: Choices) -> np.ndarray:
        """Return the value of one part, or of taste, for some of the candidates."""
        if name not in self._values:
            values = Score(self.model.parts, {name: 1.0}).of(self.candidates)
            self._values[name] = (
                values * self.is_timely if self.model.rules[name].is_current else values
            )
        return np.asarray(self._values[name][choices.places], np.float32)

    def scores(self, weights: Weights, choices: Choices) -> np.ndarray:
        """Return the weighted sum of some parts' values."""
        each = (weight * self.values(name, choices) for name, weight in weights.items() if weight)
        return sum(each, np.zeros(len(choices.places), np.float32))

    def choices(self, kind: str, judged_on: str) -> Choices:
        """Return the candidates that a kind of list may hold, among some of the items."""
        is_among, targets = items_among(self.model, judged_on), self.targets
        is_offered, is_wanted = is_among[self.candidates.items], is_among[targets.indices]
        if kind != ANYTHING and ANYTHING in self.model.weights:
            is_own = np.zeros(len(is_offered), bool)
            is_own[self.candidates.own[0]] = True
            is_offered &= is_own == (kind == ONLY_REPEATS)
            is_wanted &= self.is_repeat == (kind == ONLY_REPEATS)
        n_targets = np.bincount(entry_rows(targets)[is_wanted], minlength=targets.shape[0])
        has_chosen = np.bincount(self.owners, self.is_chosen & is_offered, len(n_targets)) > 0
        places = np.flatnonzero(is_offered & has_chosen[self.owners])
        owners, n_measured = (np.cumsum(has_chosen) - 1)[self.owners[places]], (n_targets > 0).sum()
        return Choices(places, owners, self.is_chosen[places], n_targets[has_chosen], n_measured)
