"""Profiles: tilt the popular list towards what users with a like profile take."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from .._data.stored import LARGEST, Reader, require
from .._kernels.arrays import bias_of, vectors_of
from .._pris.factors import FactorModel
from .features import choose_penalty, fit_ridge, learn_scales, unit_rows
from .term import FALLBACK, Inputs, Part, Query, Rule, Term, Trial, Users

# The regression shrinks a vector, so its weight is above 1. A useless profile gives nearly 0.
_RULE = Rule(3.0, 0, "profile", lists=(FALLBACK,))

# Of the map between two fits' factors, as a share of their mean square.
_PENALTY = 0.01


@dataclass(frozen=True, eq=False)
class Profiles(Term):
    """A predicted vector for each user who has a profile and no events. No profile is kept."""

    scales: np.ndarray  # (features,)
    coefficients: np.ndarray  # (scaled features, factors + 1) with 0 in the last column
    users: np.ndarray  # sorted
    profile_vectors: np.ndarray  # (users, factors + 1)

    name: ClassVar = "profiles"
    title: ClassVar = "profiles"
    rules: ClassVar = {"profile": _RULE}

    @classmethod
    def is_wanted(cls, inputs: Inputs) -> bool:
        return inputs.user_features is not None

    @classmethod
    def fit(cls, inputs: Inputs, factors: FactorModel) -> Self:
        assert inputs.user_features is not None
        counts, threads = np.diff(inputs.pairs.matrix.indptr), inputs.settings.num_threads
        scales, _ = learn_scales(inputs.user_features, factors.users, counts)
        rows = unit_rows(inputs.user_features.matrix, scales)
        nobody = np.empty(0, np.int64)
        penalty = choose_penalty(rows, factors.users, counts, threads)
        coefficients = fit_ridge(rows, factors.users, counts, penalty, threads)[1:]
        bias_of(coefficients)[:] = 0
        return cls(scales, coefficients, nobody, coefficients[:0]).update(inputs, factors, nobody)

    @classmethod
    def fit_trial(cls, inputs: Inputs, factors: FactorModel, trial: Trial) -> Self:
        """A trial serves no user by a profile."""
        return cls.fit(inputs, factors)

    def update(self, inputs: Inputs, factors: FactorModel, changed: np.ndarray) -> Self:
        """Take the profiles that are given, and drop those of the users who now have events."""
        is_new = np.diff(inputs.pairs.matrix.indptr) == 0
        users, profile_vectors = self.users, self.profile_vectors
        if inputs.user_features is not None:
            matrix = inputs.user_features.matrix
            listed = np.flatnonzero(is_new & (np.diff(matrix.indptr) > 0))
            given = unit_rows(matrix[listed, : len(self.scales)], self.scales) @ self.coefficients
            users, firsts = np.unique(np.append(listed, users), return_index=True)
            profile_vectors = np.vstack([given, profile_vectors])[firsts]
        is_kept = is_new[users]
        return replace(self, users=users[is_kept], profile_vectors=profile_vectors[is_kept])

    def carry_over(self, old: FactorModel, new: FactorModel) -> Self:
        """Return the term that gives the items about the same values under new factors."""
        weights = np.sqrt(old.counts)[:, None]
        given = weights * vectors_of(new.items[: len(weights)])
        wanted = weights * vectors_of(old.items)
        # Each sum runs in one order, which BLAS does not promise.
        gram, cross = np.einsum("ij,ik->jk", given, given), np.einsum("ij,ik->jk", given, wanted)
        penalty = _PENALTY * gram.diagonal().mean() + 1e-30
        mapping = np.linalg.solve(gram + penalty * np.eye(len(gram)), cross)
        mapping = np.pad(mapping, (0, 1)).astype(np.float32)  # The bias stays 0.
        return replace(
            self,
            coefficients=np.einsum("ik,jk->ij", self.coefficients, mapping),
            profile_vectors=np.einsum("ik,jk->ij", self.profile_vectors, mapping),
        )

    def _vectors(self, users: Users) -> np.ndarray:
        vectors = np.zeros((len(users.rows), self.profile_vectors.shape[1]), np.float32)
        places = np.searchsorted(self.users, users.ids)
        has_one = np.append(self.users, -2)[places] == users.ids
        vectors[has_one] = self.profile_vectors[places[has_one]]
        return vectors

    def parts(self, factors: FactorModel) -> dict[str, Part]:
        return {"profile": Query(self._vectors)}

    def select(self, users: np.ndarray, items: np.ndarray) -> Self:
        _, positions, kept = np.intersect1d(users, self.users, return_indices=True)
        return replace(self, users=positions, profile_vectors=self.profile_vectors[kept])

    def relearn(self, inputs: Inputs, factors: FactorModel) -> Self:
        """No profile is kept, so there is none to learn from, and none to subtract."""
        return self

    @classmethod
    def unpack(cls, stored: Reader, factors: FactorModel) -> Self:
        (n_users, width), users = factors.users.shape, stored.array("users", np.int64, -1)
        require((np.diff(users, prepend=-1, append=n_users) > 0).all(), "profiles' users")
        scales = stored.array("scales", np.float32, -1, low=0, high=LARGEST)
        bounds = {"low": -LARGEST, "high": LARGEST}
        coefficients = stored.array("coefficients", np.float32, (scales > 0).sum(), width, **bounds)
        profile_vectors = stored.array("profile_vectors", np.float32, len(users), width, **bounds)
        return cls(scales, coefficients, users, profile_vectors)
