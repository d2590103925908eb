"""Lean the popular list towards what users with a like profile take."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from .._evaluation.holdouts import FEWEST_USERS, thinned
from .._evaluation.measures import mean_ndcg
from .._kernels.layout import bias_of
from .._ranking.predictor import Predictor
from .._validation.features import FeatureMatrix
from .ridge import choose_penalty, fit_ridge
from .scales import learn_scales, unit_rows
from .weights import least_good

_WEIGHTS, _TYPICAL_WEIGHT = (0.0, 1.0, 2.0, 3.0, 5.0), 2.0
_HIDDEN_SHARE, _LENGTH = 0.3, 20


@dataclass(frozen=True, eq=False)
class Profiles:
    """The leanings of the users who have a profile and no events. Other profiles are not kept."""

    scales: np.ndarray  # (features,) positive
    coefficients: np.ndarray  # (features, factors + 1) with the weight, and 0 in the last column
    users: np.ndarray  # sorted
    leanings: np.ndarray  # (users, factors + 1)

    def of(self, users: np.ndarray) -> np.ndarray:
        """Return some users' leanings, which are zeros for all others."""
        leanings = np.zeros((len(users), self.leanings.shape[1]), np.float32)
        places = np.searchsorted(self.users, users)
        has_one = np.append(self.users, -2)[places] == users
        leanings[has_one] = self.leanings[places[has_one]]
        return leanings

    def keeping(self, is_kept: np.ndarray) -> "Profiles":
        """Return the profiles of some of the users."""
        return replace(self, users=self.users[is_kept], leanings=self.leanings[is_kept])

    def with_rows(self, users: np.ndarray, features: csr_array) -> "Profiles":
        """Return the profiles with those of more users, or with new ones for the same."""
        old = self.keeping(np.isin(self.users, users, invert=True))
        leanings = np.vstack([old.leanings, unit_rows(features, self.scales) @ self.coefficients])
        order = np.argsort(everyone := np.append(old.users, users))
        return replace(self, users=everyone[order], leanings=leanings[order])


def learn_profiles(
    predictor: Predictor, matrix: csr_array, given: FeatureMatrix
) -> tuple[Profiles, np.ndarray]:
    """Return profiles that have no users yet, and which of the features they use."""
    factors, counts = predictor.model.users, np.diff(matrix.indptr)
    scales, _ = learn_scales(given, factors, counts)
    rows, weight = unit_rows(given.matrix, scales), _TYPICAL_WEIGHT
    penalty = choose_penalty(rows, factors, counts, predictor.num_threads)

    def learn(counts: np.ndarray) -> np.ndarray:
        coefficients = fit_ridge(rows, factors, counts, penalty, predictor.num_threads)[1:]
        bias_of(coefficients)[:] = 0
        return coefficients

    is_hidden = np.random.default_rng(0).random(len(counts)) < _HIDDEN_SHARE
    users = thinned(np.flatnonzero(is_hidden & (counts > 0) & (np.diff(rows.indptr) > 0)))
    if len(users) >= FEWEST_USERS:
        leanings = rows[users] @ learn(counts * ~is_hidden)
        lists = (predictor.rank_popular(each * leanings, _LENGTH)[0] for each in _WEIGHTS)
        weight = _WEIGHTS[least_good([mean_ndcg(ids, matrix[users]) for ids in lists])]
    nobody = np.empty(0, np.int64), np.empty((0, factors.shape[1]), np.float32)
    return Profiles(scales[scales > 0], weight * learn(counts), *nobody), scales > 0
