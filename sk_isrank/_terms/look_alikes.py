"""Look-alikes: what items' features add, above all for an item that has no events yet.

Features predict a row of factors for each item, and link it from the items that are most like it.
The predicted row has a share in the served one, which falls from 1 as the item gains users.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import csr_array

from .._data.checks import MAX_MAGNITUDE
from .._data.matrices import FeatureMatrix
from .._data.stored import Reader, require
from .._kernels.arrays import bias_of, vectors_of
from .._kernels.sparse import pad_to, resize, select_entries, with_values
from .._pris.factors import FactorModel
from .._pris.state import bury_untrained, longest
from .features import (
    as_strengths,
    both_ways,
    choose_penalty,
    find_cosines,
    fit_ridge,
    learn_scales,
    rarities,
    unit_rows,
)
from .links import Links
from .term import POPULARITY, RECENCY, Bias, Inputs, Linked, Part, Rule, Term, Trial, Users

# The predicted vector already has some of the popularity, but less of it under a heavy penalty. So
# the bias has this share, times the penalty's cube root.
_BIAS_SHARE = 0.5
# An item that was served without events keeps a quarter share of its features at this many users.
# Its few users show that it is new, and not that it is unpopular.
_PRIOR_COUNT = 6.0
# All is learned again when this share of the items get new features at once.
_MANY_CHANGED = 0.1
_WEIGHTS = (0.0, 0.5, 1.0, 2.0, 3.5, 6.0)
_HEAVIEST = 1e6
_LIVE_RULES = {
    "latest look-alikes": Rule(1.0, 3.0, "look-alikes", is_live=True),
    "cold.latest look-alikes": Rule(3.0, 3.0, "look-alikes", is_cold=True, is_live=True),
}


def _learn_coefficients(rows: csr_array, factors: FactorModel, num_threads: int) -> np.ndarray:
    penalty = choose_penalty(rows, factors.items, factors.counts, num_threads)
    coefficients = fit_ridge(rows, factors.items, factors.counts, penalty, num_threads)
    if len(used := np.flatnonzero(factors.counts)[:100_000]):
        vectors = vectors_of(coefficients[1:])
        vectors *= np.linalg.norm(rows[used] @ vectors, axis=1).mean()
    bias_of(coefficients[1:])[:] *= _BIAS_SHARE * np.cbrt(penalty)
    return coefficients


def _except_into(links: csr_array, items: np.ndarray) -> csr_array:
    return select_entries(links, np.isin(links.indices, items, invert=True))


def _by_length(users: Users) -> csr_array:
    """Return each history item's share in the links, which is less in a longer history."""
    lengths = np.diff(users.histories.indptr)
    shares = np.repeat(np.maximum(lengths, 1) ** -0.5, lengths)
    return with_values(users.histories, shares.astype(np.float32))


@dataclass(frozen=True, eq=False)
class LookAlikes(Term):
    """The items' features, and what has been learned from them."""

    matrix: csr_array  # (items, features) as given
    groups: np.ndarray  # (features,) the table's column, or the matrix, that each came from
    group_weights: np.ndarray  # (groups,)
    scales: np.ndarray  # (features,) 0 for one that the coefficients have not learned from
    coefficients: np.ndarray  # (1 + scaled features, factors + 1) the mean row comes first
    links: Links  # The strengths into an item add up to less than 1.
    prior_counts: np.ndarray  # (items,)
    # For live lists: cosines from any item, with events or without, to the items most like it.
    cosines: Links | None = None

    name: ClassVar = "look_alikes"
    title: ClassVar = "features"
    rules: ClassVar = {
        "look-alikes": Rule(0.0, 0.5, "look-alikes", _WEIGHTS),
        "cold.look-alikes": Rule(2.5, 1.5, "look-alikes", _WEIGHTS, is_cold=True),
        "cold.level": Rule(-0.5, 1.0, POPULARITY, is_cold=True, is_signed=True),
    }

    def __post_init__(self) -> None:
        if self.cosines is not None:
            object.__setattr__(self, "rules", {**self.rules, **_LIVE_RULES})

    @classmethod
    def is_wanted(cls, inputs: Inputs) -> bool:
        return inputs.item_features is not None

    @classmethod
    def fit(cls, inputs: Inputs, factors: FactorModel) -> Self:
        return cls._fit_links(inputs, factors)._fit_ridge(inputs, factors)

    @classmethod
    def fit_trial(cls, inputs: Inputs, factors: FactorModel, trial: Trial) -> Self:
        """The links tell nothing of an item's own events, so the trial can have the final ones."""
        return cls._fit_links(inputs, factors)._fit_ridge(inputs, trial.factors)

    def after_trial(self, inputs: Inputs, factors: FactorModel, n_missed: int) -> Self:
        return self._fit_ridge(inputs, factors)

    @classmethod
    def _fit_links(cls, inputs: Inputs, factors: FactorModel) -> Self:
        """Return the term without its coefficients and prior counts."""
        given, counts, threads = inputs.item_features, factors.counts, inputs.settings.num_threads
        assert given is not None
        scales, group_weights = learn_scales(given, factors.items, counts)
        rows = unit_rows(given.matrix, scales)
        described = np.flatnonzero(np.diff(rows.indptr))
        found = find_cosines(rows, counts, described, threads)
        cosines = None
        if inputs.is_sequential:
            cosines = Links(both_ways(found, rows, counts, described, threads))
        links = Links(as_strengths(found))
        return cls(*given, group_weights, scales, np.empty(0), links, np.empty(0), cosines)

    def _fit_ridge(self, inputs: Inputs, factors: FactorModel) -> Self:
        rows, threads = unit_rows(self.matrix, self.scales), inputs.settings.num_threads
        term = replace(self, coefficients=_learn_coefficients(rows, factors, threads))
        return term._mark_launches(np.empty(0), factors.counts)

    def _mark_launches(self, prior_counts: np.ndarray, counts: np.ndarray) -> Self:
        is_launched = (np.diff(self.matrix.indptr) > 0) & (counts == 0)
        prior_counts = np.maximum(pad_to(prior_counts, len(counts)), _PRIOR_COUNT * is_launched)
        return replace(self, prior_counts=prior_counts.astype(np.float32))

    def extended_by(self, given: FeatureMatrix | None, n_items: int) -> FeatureMatrix:
        if given is None:
            return FeatureMatrix(resize(self.matrix, (n_items, len(self.groups))), self.groups)
        is_extended = np.array_equal(given.groups[: len(self.groups)], self.groups)
        if not is_extended or given.groups.max(initial=0) >= len(self.group_weights):
            raise ValueError(
                f"item_features must start with the {len(self.groups)} features of the fit, in the "
                "same order and in the same matrices. New ones go last."
            )
        return given

    def update(self, inputs: Inputs, factors: FactorModel, changed: np.ndarray) -> Self:
        """Find look-alikes for the items whose features have changed, or learn everything again."""
        counts, given = factors.counts, self.extended_by(inputs.item_features, len(factors.items))
        differences = given.matrix != resize(self.matrix, given.matrix.shape)
        described = np.flatnonzero(np.diff(differences.indptr))
        links = self.links.age(inputs.histories, changed, int(counts.sum()))
        if links is None or len(described) > _MANY_CHANGED * len(counts):
            return self.relearn(replace(inputs, item_features=given), factors)
        scales = pad_to(self.scales, len(given.groups))
        cosines = self.cosines and Links(resize(self.cosines.matrix, links.matrix.shape))
        if len(described):
            # A word that one item had may now tie it to a new one.
            fresh = rarities(given) * self.group_weights[given.groups]
            rows = unit_rows(given.matrix, np.where(scales > 0, scales, fresh))
            search = rows, counts, described, inputs.settings.num_threads
            found = find_cosines(*search)
            if cosines is not None:
                kept = _except_into(_except_into(cosines.matrix, described).T.tocsr(), described)
                cosines = Links(kept + both_ways(found, *search))
            links = replace(
                links, matrix=_except_into(links.matrix, described) + as_strengths(found)
            )
        term = replace(self, matrix=given.matrix, groups=given.groups, scales=scales)
        term = replace(term, links=links, cosines=cosines)
        return term._mark_launches(self.prior_counts, counts)

    def relearn(self, inputs: Inputs, factors: FactorModel) -> Self:
        given = self.extended_by(inputs.item_features, len(factors.items))
        # The weights were chosen for the parts that this term has.
        params = {**inputs.params, "sequential": self.cosines is not None}
        term = self.fit(replace(inputs, item_features=given, params=params), factors)
        return term._mark_launches(self.prior_counts, factors.counts)

    def _predicted(self) -> np.ndarray:
        """Return factors. The root of a vector's length is taken, which ranks better than all."""
        factors = unit_rows(self.matrix, self.scales) @ self.coefficients[1:]
        vectors = vectors_of(factors)
        vectors /= (np.einsum("ij,ij->i", vectors, vectors) ** 0.25 + 1e-12)[:, None]
        return np.asarray(factors + self.coefficients[0])

    def mix_into(self, factors: FactorModel) -> FactorModel:
        """Return trained factors as they are to be served."""
        counts, has_row = factors.counts, np.diff(self.matrix.indptr) > 0
        totals = np.maximum(self.prior_counts + counts, 1)
        shares = np.where(counts > 0, self.prior_counts / totals, 1)
        shares = (shares**2 * has_row).astype(np.float32)
        items = factors.items * (1 - shares[:, None]) + self._predicted() * shares[:, None]
        return replace(factors, item_factors=items, predicted_shares=shares)

    def take_out_of(self, factors: FactorModel) -> FactorModel:
        """Undo :meth:`mix_into`, so that training can go on."""
        assert factors.predicted_shares is not None
        shares = factors.predicted_shares[:, None]
        items = (factors.items - self._predicted() * shares) / np.where(shares < 1, 1 - shares, 1)
        bury_untrained(items, longest(vectors_of(factors.users)), factors.counts)
        return replace(factors, item_factors=items)

    def parts(self, factors: FactorModel) -> dict[str, Part]:
        shares = factors.predicted_shares
        assert shares is not None
        parts: dict[str, Part] = {
            "look-alikes": Linked(self.links, _by_length, is_rooted=True, scales=1 - shares),
            "cold.look-alikes": Linked(self.links, _by_length, is_rooted=True, scales=shares),
            "cold.level": Bias(shares.astype(np.float64)),
        }
        for name, scales in zip(_LIVE_RULES, (1 - shares, shares), strict=True):
            if self.cosines is not None:
                parts[name] = Linked(self.cosines, RECENCY, scales=scales)
        return parts

    def select(self, users: np.ndarray, items: np.ndarray) -> Self:
        links, prior_counts = self.links.select(items), self.prior_counts[items]
        term = replace(self, matrix=self.matrix[items], links=links, prior_counts=prior_counts)
        return replace(term, cosines=self.cosines and self.cosines.select(items))

    @classmethod
    def unpack(cls, stored: Reader, factors: FactorModel) -> Self:
        require(factors.predicted_shares is not None, "features")
        (n_items, width), largest = factors.items.shape, MAX_MAGNITUDE
        group_weights = stored.array("group_weights", np.float32, -1, low=0, high=1)
        groups = stored.array("groups", np.int32, -1, low=0, high=len(group_weights) - 1)
        scales = stored.array("scales", np.float32, len(groups), low=0, high=_HEAVIEST)
        shape = 1 + int(np.count_nonzero(scales)), width
        return cls(
            stored.matrix("matrix", np.float32, n_items, len(groups), low=-largest, high=largest),
            groups,
            group_weights,
            scales,
            stored.array("coefficients", np.float32, *shape, low=-_HEAVIEST, high=_HEAVIEST),
            Links.read(stored.within("links"), n_items),
            stored.array("prior_counts", np.float32, n_items, low=0, high=_HEAVIEST),
            Links.read(stored.within("cosines"), n_items)
            if stored.has("cosines.staleness")
            else None,
        )
