"""Choose the features' weights on held-out items.

Some items are treated as new: the regression does not see them, and they are scored by their
features alone. An item's look-alikes never include itself, so those need no such care.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._evaluation.holdouts import FEWEST_USERS, thinned
from .._links.regression import beliefs
from .._model import FeatureWeights, Links, Model
from .._ranking.bonus import pair_products
from .._ranking.predictor import Predictor, Request
from .._sparse import grown, resized, select_entries
from .._training.fold_in import fold_in_users
from .contests import LENGTH, ColdScorer, Contest, as_pairs, joined
from .rows import learn_coefficients, predicted_rows, shares_of

_HIDDEN_SHARE, _MOST_USERS, _CANDIDATES = 0.25, 1500, 50
_COLD_WEIGHTS, _HEAVY = (0.0, 0.5, 1.0, 2.0, 3.5, 6.0), 4.0
_WARM_LOOK_ALIKES, _PATIENCES = (0.0, 0.25, 0.5, 1.0, 1.7, 2.8), (1.0, 0.0)
# The levels to try let a new item into these shares of the lists of 10, and into half of the
# shorter ones.
_REACHES, _PLACES = (0.02, 0.05, 0.1, 0.17, 0.25, 0.35, 0.5, 0.7), (10, 5, 3, 1)
# A trial is weaker than the final model, and gains more from help. So a weight is the least that
# has this share of the best gain, and a smaller gain than the last number counts as none.
_OF_GAIN, _LEAST_GAIN = 0.8, 0.01
# A smooth handover from features to events is worth this share of the NDCG.
_SLIGHT_LOSS = 0.002
_AMPLE_USERS = 100


class Trial(NamedTuple):
    """A model without features, a request for known users' lists, and what they should find."""

    predictor: Predictor
    request: Request
    targets: csr_array  # It may have more items than the model.
    trust: float = 1.0  # The share of the look-alikes' best weight here that the model gets.


@dataclass(frozen=True, eq=False)
class Content:
    """The items' features, and what follows from them alone."""

    rows: csr_array  # of length 1 or 0
    has_row: np.ndarray  # (items,) whether the item has any feature, if only a useless one
    look_alikes: Links
    penalty: float  # Of the regression.

    def hidden(self) -> np.ndarray:
        """Say which items to treat as new."""
        return self.has_row & (np.random.default_rng(0).random(len(self.has_row)) < _HIDDEN_SHARE)

    def scorer(
        self, model: Model, queries: np.ndarray, histories: csr_array, threads: int
    ) -> ColdScorer:
        """Return a scorer that has learned from the model's other items."""
        assert model.item_counts is not None
        n_items = len(self.has_row)
        counts = grown(model.item_counts, n_items) * ~self.hidden()
        items = grown(model.items, n_items)
        coefficients = learn_coefficients(self.rows, items, counts, self.penalty, threads)
        predicted = predicted_rows(self.rows, coefficients)
        histories = resized(histories, (len(queries), n_items))
        return ColdScorer(queries, histories, predicted, self.look_alikes, threads)


def cold_weight(model: Model, matrix: csr_array, content: Content, num_threads: int) -> float:
    """Return the look-alikes' weight that best ranks new items, for a model of the matrix."""
    is_hidden = content.hidden()
    n_hidden = np.diff(select_entries(matrix, is_hidden[matrix.indices]).indptr)
    users = np.flatnonzero((n_hidden > 0) & (n_hidden < np.diff(matrix.indptr)))
    if len(users) < FEWEST_USERS:
        return FeatureWeights().cold_look_alikes
    whole = matrix[thinned(users, _MOST_USERS)]
    shown = select_entries(whole, ~is_hidden[whole.indices])
    scorer = content.scorer(model, fold_in_users(model, shown, num_threads), shown, num_threads)
    items = joined(*(scorer.best(weight, _CANDIDATES, is_hidden) for weight in (0.5, _HEAVY)))
    contest, (taste, look_alikes) = Contest(items, whole, is_hidden), scorer.values(items)
    scores = np.array([contest.ndcg(taste + weight * look_alikes) for weight in _COLD_WEIGHTS])
    return float(beliefs(scores, contest.n_users) @ _COLD_WEIGHTS)


def least_good(scores: list[float]) -> int:
    """Return the first place that has most of the best gain over the first."""
    gains = np.array(scores) - scores[0]
    return int(np.argmax(gains >= _OF_GAIN * gains.max()))


def _level(contest: Contest, items: np.ndarray, scores: np.ndarray, is_new: np.ndarray) -> float:
    """Return what to add to the new items' scores."""
    is_new, is_old = is_new[items] & (items >= 0), ~is_new[items] & (items >= 0)
    old, best_new = (
        -np.sort(np.where(is_old, -scores, np.inf)),
        np.where(is_new, scores, -np.inf).max(axis=1),
    )
    if not (has_both := is_old.any(axis=1) & is_new.any(axis=1)).any():
        return FeatureWeights().level
    lasts = np.minimum(is_old.sum(axis=1, keepdims=True), _PLACES) - 1
    gaps = np.take_along_axis(old, lasts, axis=1)[has_both] - best_new[has_both, None]
    levels = np.sort([*np.quantile(gaps[:, 0], _REACHES), *np.median(gaps[:, 1:], axis=0)])
    found = [contest.ndcg(scores + np.float32(level) * is_new) for level in levels]
    return float(levels[least_good(found)])


def weigh_against_events(trial: Trial, content: Content, weight: float) -> FeatureWeights:
    """Return the cold ``weight`` with those that decide between features and events."""
    (predictor, request, targets, trust), has_row = trial, content.has_row
    model, threads = predictor.model, predictor.num_threads
    assert model.item_counts is not None and request.users is not None
    counts, targets = (
        grown(model.item_counts, len(has_row)),
        resized(targets, (targets.shape[0], len(has_row))),
    )
    is_warm, is_new = counts > 0, has_row & (counts == 0)
    # Items that were really new to the trial say best how new ones fare.
    if np.count_nonzero(np.diff(targets[:, is_new].indptr)) < _AMPLE_USERS:
        is_new |= content.hidden()
    scorer = content.scorer(model, model.users[request.users], request.histories, threads)
    items = joined(
        predictor.rank(replace(request, n=_CANDIDATES)).ids,
        scorer.best(_HEAVY, LENGTH, is_warm),
        scorer.best(weight, LENGTH, is_new),
    )
    (owners, flat), (predicted, likeness) = as_pairs(items), scorer.values(items)
    known, cold = np.minimum(flat, len(model.items) - 1), predicted + weight * likeness
    plain = predictor.score_pairs(request, owners, known).reshape(items.shape)
    taste = pair_products(scorer.queries, owners, model.items, known, threads).reshape(items.shape)
    among_warm, among_all = (Contest(items, targets, o) for o in (is_warm, is_warm | is_new))

    found = [among_warm.ndcg(plain + each * likeness) for each in _WARM_LOOK_ALIKES]
    is_helped = max(found) > (1 + _LEAST_GAIN) * found[0]
    look_alikes = trust * _WARM_LOOK_ALIKES[least_good(found) * is_helped]
    bonus = look_alikes * likeness
    level = _level(among_all, items, np.where(is_new[items], cold, plain + bonus), is_new)

    def mixed(patience: float) -> float:
        shares = (shares_of(counts, patience) * has_row).astype(np.float32)[items]
        return among_warm.ndcg(plain + bonus + shares * (cold + level - taste - bonus))

    enough = (1 - _SLIGHT_LOSS) * mixed(0)
    patience = next(patience for patience in _PATIENCES if mixed(patience) >= enough)
    return FeatureWeights(look_alikes, weight, level, patience)
