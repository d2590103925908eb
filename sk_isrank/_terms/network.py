"""The network: a query from the user's latest baskets, for item vectors of its own."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import csr_array

from .._data.pairs import Pairs
from .._data.stored import Reader, require
from .._data.timelines import Sequences
from .._kernels.arrays import vectors_of
from .._kernels.caching import cached_attribute
from .._kernels.network import QUERY_LENGTH
from .._kernels.ranking import pair_products
from .._kernels.sparse import entry_rows, pad_to, with_values
from .._pris.factors import FactorModel
from .network_training import (
    DECAYS,
    FADING,
    WIDTHS,
    Layers,
    Steps,
    first_weights,
    normalize_rows,
    pulls_on_means,
    train_network,
)
from .term import Candidates, Inputs, Latest, Part, Recency, Rule, Term, Trial

# Passes over the log for each of the factors' epochs: to see whether the network pays, to train it,
# and to go on with the held-out events as well.
_FIRST_PASSES, _PASSES, _LAST_PASSES = 0.0375, 0.3, 0.125
# A log with more steps than these gets fewer passes, to keep a fit within 12 times the factors'.
# The first passes shrink later, or they would be too few to show a gain.
_AMPLE_STEPS, _AMPLE_FIRST_STEPS = 1.3e5, 1e6
# The share of the rate with which training goes on after the trial, and in an update.
_LATER_RATE, _UPDATE_RATE = 0.3, 0.55
# An update makes the first number of passes, and up to the second more if all is new.
_UPDATE_PASSES, _PASSES_FOR_NEW = 1.5, 4.0
# Each time that the log has grown by this factor, it also passes over the whole log. That has the
# full rate, which the rare items need in order to catch up.
_GROWTH_STEP, _WHOLE_PASSES = 1.12, 0.05
# An update reads this many of a user's baskets before the new ones.
_CONTEXT = 8
_HEAVIEST = 1e3


def _first_vectors(item_factors: np.ndarray, width: int) -> np.ndarray:
    return normalize_rows(pad_to(vectors_of(item_factors).T[:width], width).T.astype(np.float32))[0]


def _n_events(pairs: Pairs, users: np.ndarray) -> np.ndarray:
    indptr = pairs.matrix.indptr
    return np.diff(pairs.starts[indptr.take([users, users + 1], mode="clip")], axis=0)[0]


@dataclass(frozen=True, eq=False)
class Network(Term):
    """The part that ``sequential`` adds where a trial shows that it pays."""

    vectors: np.ndarray  # (items, width) of length 1, or 0 for an item without events
    weights: np.ndarray  # Of the layers.

    name: ClassVar = "network"
    title: ClassVar = "network"
    rules: ClassVar = {"network": Rule(0.4, 0.3, "network")}
    needs_order: ClassVar = True

    @classmethod
    def is_wanted(cls, inputs: Inputs) -> bool:
        return inputs.is_sequential

    @classmethod
    def least_gain(cls, inputs: Inputs) -> float | None:
        return 0.012

    @classmethod
    def fit(cls, inputs: Inputs, factors: FactorModel) -> Self:
        width = next((w for w in WIDTHS if w >= vectors_of(factors.items).shape[1]), WIDTHS[-1])
        vectors = _first_vectors(factors.items, width) * (factors.counts > 0)[:, None]
        term = cls(vectors, first_weights(width, np.random.default_rng(0)))
        return term._after_passes(inputs, factors, _FIRST_PASSES, 1, _AMPLE_FIRST_STEPS)

    def refine(self, trial: Trial) -> Self:
        return self._after_passes(trial.inputs, trial.factors, _PASSES, 1, _AMPLE_STEPS)

    def after_trial(self, inputs: Inputs, factors: FactorModel, n_missed: int) -> Self:
        term = self._with_new_items(inputs.pairs.matrix, factors)
        return term._after_passes(inputs, factors, _LAST_PASSES, _LATER_RATE, _AMPLE_STEPS)

    def _after_passes(
        self, inputs: Inputs, factors: FactorModel, passes: float, rate: float, ample: float
    ) -> Self:
        pairs, settings = inputs.pairs, inputs.settings
        steps = Steps.of(Sequences.of(pairs), pairs.user_weights)
        size = max(len(steps), 1)
        # The factors' cost follows the distinct pairs, and so does ours where most are repeats.
        passes *= settings.iterations * min(pairs.matrix.nnz / size, 1)
        passes *= min(ample / size, 1) ** 0.45
        start = self.vectors, self.weights
        return type(self)(*train_network(start, steps, factors, passes, rate, settings.num_threads))

    def _with_new_items(self, histories: csr_array, factors: FactorModel) -> Self:
        """Start each item that has just had its first events among the other items of its users."""
        vectors = pad_to(self.vectors, len(factors.items))
        new = np.flatnonzero((factors.counts > 0) & ~vectors.any(axis=1))
        histories = with_values(histories, np.ones(histories.nnz, np.float32))
        theirs = histories[:, new]
        users = np.flatnonzero(np.diff(theirs.indptr))
        # The factors decide only if all those items are new too.
        vectors[new] = 1e-3 * _first_vectors(factors.items[new], vectors.shape[1])
        around = theirs[users].T @ normalize_rows(histories[users] @ vectors)[0]
        vectors[new] = normalize_rows(around + vectors[new])[0]
        return type(self)(vectors, self.weights)

    def update(self, inputs: Inputs, factors: FactorModel, changed: np.ndarray) -> Self:
        """Learn from the new events, and from as many others, so that the old are not forgotten."""
        assert inputs.previous is not None
        pairs, threads = inputs.pairs, inputs.settings.num_threads
        rng = np.random.default_rng(len(pairs.times))
        users = np.append(changed, rng.choice(len(factors.users), len(changed), replace=False))
        n_new = _n_events(pairs, changed) - _n_events(inputs.previous, changed)
        some, weights = pairs.take(users, True), pairs.user_weights
        weights = None if weights is None else weights[users]
        steps = Steps.of(Sequences.of(some), weights, np.tile(n_new + _CONTEXT, 2))
        n_read = np.minimum(_n_events(pairs, changed), n_new + _CONTEXT).sum()
        passes = _UPDATE_PASSES + _PASSES_FOR_NEW * (n_new.sum() / max(n_read, 1)) ** 2
        term = self._with_new_items(some.matrix, factors)
        start = term.vectors, term.weights
        term = type(self)(*train_network(start, steps, factors, passes, _UPDATE_RATE, threads))

        sizes = len(inputs.previous.times), len(pairs.times)
        before, after = np.log(sizes) // np.log(_GROWTH_STEP)
        if after == before:
            return term
        return term._after_passes(inputs, factors, _WHOLE_PASSES, 1, _AMPLE_STEPS)

    def relearn(self, inputs: Inputs, factors: FactorModel) -> Self:
        """What training has learned stays until a refit, as it does in the factors."""
        return type(self)(self.vectors * (factors.counts > 0)[:, None], self.weights)

    @cached_attribute
    def _layers(self) -> Layers:
        return Layers.of(self.weights, self.vectors.shape[1])

    def _reasons(self, candidates: Candidates, each_mean: list[csr_array]) -> csr_array:
        means = np.hstack([shares @ self.vectors for shares in each_mean])
        pulls = pulls_on_means(
            self._layers, means, candidates.owners, self.vectors[candidates.items]
        )
        listed = each_mean[0][candidates.owners]
        rows, threads = entry_rows(listed), candidates.users.num_threads
        total = np.zeros(listed.nnz, np.float32)
        for shares, pull in zip(each_mean, np.hsplit(pulls, len(DECAYS)), strict=True):
            products = pair_products(pull, rows, self.vectors, listed.indices, threads)
            total += shares[candidates.owners].data * products
        return with_values(listed, total)

    def parts(self, factors: FactorModel) -> dict[str, Part]:
        scale = self.vectors.shape[1] ** 0.5
        recencies = tuple(Recency(tuple(weights), 0.5, scale) for weights in FADING.T.tolist())
        part = Latest(recencies, self._reasons, self.vectors, tuple(self._layers), QUERY_LENGTH)
        return {"network": part}

    def select(self, users: np.ndarray, items: np.ndarray) -> Self:
        return type(self)(self.vectors[items], self.weights)

    @classmethod
    def unpack(cls, stored: Reader, factors: FactorModel) -> Self:
        vectors = stored.array("vectors", np.float32, len(factors.items), -1, low=-2, high=2)
        require(vectors.shape[1] in WIDTHS, "network's width")
        size = Layers.size(vectors.shape[1])
        weights = stored.array("weights", np.float32, size, low=-_HEAVIEST, high=_HEAVIEST)
        return cls(vectors, weights)
