"""The network: a query from the user's latest baskets, for item vectors of its own."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import csr_array

from .._evaluation.holdouts import thinned
from .._factor_model import FactorModel
from .._files.arrays import Reader, require
from .._history.pairs import Pairs
from .._history.timelines import Timelines
from .._kernels.layout import vectors_of
from .._network.layers import WIDTHS, Layers, first_weights, unit_rows
from .._network.negatives import Negatives
from .._network.serving import Reading
from .._network.steps import Steps
from .._network.training import train
from .._scoring.parts import Candidates, Part, Query, Users
from .._scoring.term import Inputs, Rule, Term, Trial
from .._sparse import grown, with_values

# Passes over the log for each of the factors' epochs: to see whether the network pays, to train it,
# and to go on with the held-out events.
_FIRST_PASSES, _PASSES, _LAST_PASSES = 0.0375, 0.3, 0.15
# A log with more steps than this needs fewer passes.
_AMPLE_STEPS = 1e6
# Later training has this share of the rate. An update makes this many passes over its events.
_LATER_RATE, _UPDATE_PASSES = 0.3, 2
# An update reads this many of a user's baskets before the new ones.
_CONTEXT = 10
_REHEARSED = 1
_HEAVIEST = 1e3


def _n_events(pairs: Pairs, users: np.ndarray) -> np.ndarray:
    indptr = pairs.matrix.indptr
    ends = pairs.starts[indptr[np.minimum([users, users + 1], len(indptr) - 1)]]
    return np.asarray(ends[1] - ends[0])


@dataclass(frozen=True, eq=False)
class Network(Term):
    """The part that ``sequential`` adds where a trial shows that it pays."""

    vectors: np.ndarray  # (items, width) of length 1, or 0 for an item without events
    weights: np.ndarray  # Of the layers.

    name: ClassVar = "network"
    title: ClassVar = "network"
    rules: ClassVar = {"network": Rule(0.4, 0.3, "network")}
    needs_order: ClassVar = True
    least_gain: ClassVar = 0.02

    @classmethod
    def is_wanted(cls, inputs: Inputs) -> bool:
        return inputs.pairs.has_times and bool(inputs.params.get("sequential"))

    @classmethod
    def is_optional(cls, inputs: Inputs) -> bool:
        return True

    @classmethod
    def fit(cls, inputs: Inputs, factors: FactorModel) -> Self:
        start = vectors_of(factors.items)[:, : WIDTHS[-1]] * (factors.counts > 0)[:, None]
        width = min(width for width in WIDTHS if width >= start.shape[1])
        vectors = unit_rows(grown(start.T, width).T.astype(np.float32))[0]
        term = cls(vectors, first_weights(width, np.random.default_rng(0)))
        return term._trained(inputs, factors, _FIRST_PASSES, 1)

    def refined(self, trial: Trial) -> Self:
        return self._trained(trial.inputs, trial.factors, _PASSES, 1)

    def after_trial(self, inputs: Inputs, factors: FactorModel, trial: Trial) -> Self:
        term = self._with_new_items(inputs.pairs.matrix, factors)
        return term._trained(inputs, factors, _LAST_PASSES, _LATER_RATE)

    def _trained(self, inputs: Inputs, factors: FactorModel, passes: float, rate: float) -> Self:
        pairs, settings = inputs.pairs, inputs.settings
        steps = Steps.of(Timelines.of(pairs), pairs.user_weights)
        # The factors' cost follows the distinct pairs, and so does ours where most are repeats.
        size = max(len(steps), 1)
        passes *= settings.iterations * min(1, pairs.matrix.nnz / size) * min(1, _AMPLE_STEPS / size) ** 0.5
        start, negatives = (self.vectors, self.weights), Negatives(factors)
        return type(self)(*train(start, steps, negatives, passes, rate, settings.num_threads))

    def _with_new_items(self, histories: csr_array, factors: FactorModel) -> Self:
        """Start each item that has just had its first events among the other items of its users."""
        vectors = grown(self.vectors, len(factors.items))
        new = np.flatnonzero((factors.counts > 0) & ~vectors.any(axis=1))
        histories = with_values(histories, np.ones(histories.nnz, np.float32))
        takers = histories[:, new]
        users = np.flatnonzero(np.diff(takers.indptr))
        vectors[new] = unit_rows(takers[users].T @ unit_rows(histories[users] @ vectors)[0])[0]
        return type(self)(vectors, self.weights)

    def update(self, inputs: Inputs, factors: FactorModel, changed: np.ndarray) -> Self:
        """Learn from the new events, and from as many others, so that the old are not forgotten."""
        pairs, n_users = inputs.pairs, len(factors.users)
        assert inputs.previous is not None
        reaches = _n_events(pairs, changed) - _n_events(inputs.previous, changed) + _CONTEXT
        rng = np.random.default_rng(len(pairs.times))
        others = rng.choice(n_users, min(_REHEARSED * len(changed), n_users), replace=False)
        users, reaches = np.append(changed, others), np.append(reaches, reaches.repeat(_REHEARSED)[: len(others)])
        some, weights = pairs.take(users, True), pairs.user_weights
        steps = Steps.of(Timelines.of(some), None if weights is None else weights[users], reaches)
        term = self._with_new_items(some.matrix, factors)
        start, threads = (term.vectors, term.weights), inputs.settings.num_threads
        return type(self)(*train(start, steps, Negatives(factors), _UPDATE_PASSES, _LATER_RATE, threads))

    def relearn(self, inputs: Inputs, factors: FactorModel) -> Self:
        """As in the factors, no event can be worked out from what training has left."""
        return type(self)(self.vectors * (factors.counts > 0)[:, None], self.weights)

    @cached_property
    def _layers(self) -> Layers:
        return Layers.of(self.weights, self.vectors.shape[1])

    def _queries(self, users: Users) -> np.ndarray:
        return Reading(self.vectors, self._layers, users.timelines).forward.queries

    def _reasons(self, candidates: Candidates) -> csr_array:
        reading = Reading(self.vectors, self._layers, candidates.users.timelines)
        return reading.reasons(candidates.owners, candidates.items, candidates.users.num_threads)

    def parts(self, factors: FactorModel) -> dict[str, Part]:
        return {"network": Query(self._queries, self._reasons, self.vectors.astype(factors.items.dtype, copy=False))}

    def select(self, users: np.ndarray, items: np.ndarray) -> Self:
        return type(self)(self.vectors[items], self.weights)

    @classmethod
    def unpack(cls, stored: Reader, factors: FactorModel) -> Self:
        vectors = stored.array("vectors", np.float32, len(factors.items), -1, low=-2, high=2)
        require(vectors.shape[1] in WIDTHS, "network's width")
        size = Layers.size(vectors.shape[1])
        return cls(vectors, stored.array("weights", np.float32, size, low=-_HEAVIEST, high=_HEAVIEST))
