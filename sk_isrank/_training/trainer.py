"""The state of a fit between epochs."""

import copy
from typing import NamedTuple

import numpy as np
from implicit.recommender_base import ModelFitError
from scipy.sparse import csr_matrix

from .._kernels import group
from .._kernels.arrays import as_interactions, read_only
from .._kernels.epoch import Learner
from .._kernels.layout import bias_of, join, vectors_of
from .._model import Model
from .._proposal import Proposal, tables_for
from ..samplers._base import TrainingState
from .data import TrainingData
from .epochs import EpochRunner
from .fold_in import count_steps
from .settings import Settings
from .start import continue_from, noise_vectors, walk_vectors

# Adagrad's sums start above zero, so that the first steps follow the size of the gradient.
_START_SQUARES, _START_BIAS_SQUARES = 0.05, 1.0
# Users' sums are not saved. With fresh ones, a few long histories would overshoot in an update.
_SQUARES_PER_INTERACTION = 0.3
_POPULARITY_SLOPE = 0.3
# A healthy fit starts at a loss of ln 2, and its factors stay near 1.
_DIVERGED_LOSS, _DIVERGED_FACTOR = 10.0, 100.0


class DivergenceError(ModelFitError, ValueError):
    """Caught both by programs written for implicit and by those written for scikit-learn."""


class EpochReport(NamedTuple):
    """Averages and counts over one epoch's interactions."""

    loss: float
    effective_sample_size: float
    correct: int
    skipped: int


def _longest(vectors: np.ndarray) -> float:
    return float(np.einsum("ij,ij->i", vectors, vectors).max(initial=0.0)) ** 0.5


def bury_untrained(items: np.ndarray, user_vectors: np.ndarray, item_counts: np.ndarray) -> None:
    """Give the items without users no vector, and a bias that no trained item's score reaches."""
    if (untrained := item_counts == 0).any():
        items[untrained] = 0
        reach = _longest(vectors_of(items))
        margin = 1 + 2 * reach * max(reach, _longest(user_vectors), 1)
        bias_of(items)[untrained] = bias_of(items).min() - margin


class Trainer:
    """Trains copies of the factors, so that nothing outside changes if the fit stops.

    ``start`` may hold factors to continue from, for the first users and items.
    """

    def __init__(
        self, data: TrainingData, settings: Settings, start: Model, rng: np.random.Generator
    ) -> None:
        matrix, item_counts = data.matrix, data.item_counts
        self.matrix, self.item_counts, self.settings, self.rng = matrix, item_counts, settings, rng
        self.epoch, self.passes, self.item_chances = 0, 0, data.item_chances
        n_users, n_items = matrix.shape
        pairs = as_interactions(matrix, data.weights)
        if start.item_factors is None:
            self.user_vectors, self.item_vectors = walk_vectors(pairs, item_counts, settings, rng)
        else:
            self.user_vectors = noise_vectors(n_users, settings.factors, rng)
            self.item_vectors = noise_vectors(n_items, settings.factors, rng)
        continue_from(start.user_factors, self.user_vectors)
        trained = continue_from(start.item_factors, self.item_vectors)
        popularity = _POPULARITY_SLOPE * min(settings.loss.temperature, 1) * np.log1p(item_counts)
        self.item_bias = (popularity - popularity.mean()).astype(np.float32)
        item_squares = np.full((n_items, 2), [_START_SQUARES, _START_BIAS_SQUARES], np.float32)
        if start.item_factors is not None:
            self.item_bias[trained] = bias_of(start.item_factors)[trained]
        user_squares = np.full(n_users, _START_SQUARES, np.float32)
        if start.item_squares is not None:
            item_squares[trained] = start.item_squares[trained]
            user_squares += _SQUARES_PER_INTERACTION * np.diff(matrix.indptr)
        if not self._is_bounded():
            raise DivergenceError(
                f"The factors to continue from hold NaN or values past {_DIVERGED_FACTOR:g}, which "
                "no fit gives. Fit a new model."
            )
        self.learner = Learner(self.user_vectors, user_squares, item_squares)
        self.runner = EpochRunner(pairs, self.learner, settings)
        self.proposal: Proposal | None = None
        self._update_proposal()

    def _is_bounded(self) -> bool:
        arrays = (self.user_vectors, self.item_vectors, self.item_bias)
        limit = _DIVERGED_FACTOR
        return all(-limit < a.min(initial=0) <= a.max(initial=0) < limit for a in arrays)

    def _update_proposal(self) -> None:
        sampler, loss, factors = self.settings.sampler, self.settings.loss, self.settings.factors
        matrix = self.matrix
        arrays = tuple(read_only(array) for array in (matrix.data, matrix.indices, matrix.indptr))
        state = TrainingState(
            interactions=csr_matrix(arrays, shape=matrix.shape),
            item_counts=read_only(self.item_counts),
            user_vectors=read_only(self.user_vectors[:, :factors]),
            item_vectors=read_only(self.item_vectors[:, :factors]),
            item_bias=read_only(self.item_bias),
            temperature=loss.temperature,
            epoch=self.passes,
            rng=self.rng,
            num_threads=self.settings.num_threads,
        )
        proposal = sampler.propose(state)
        if proposal is None or proposal is not self.proposal:
            tables = tables_for(proposal, matrix.shape[1], factors, loss.temperature)
            if self.item_chances is not None:  # To be drawn, an item must first be in the sample.
                tables.log_weights[:] += np.log(self.item_chances)
            self.objective = loss.objective(self.item_vectors, self.item_bias, tables)
            sampler.proposal_ = self.proposal = proposal

    def run_epoch(self) -> EpochReport:
        """Train for one more epoch. The learning rate falls linearly to zero over the fit."""
        rate, share = self.settings.learning_rate, 1 / self.settings.iterations
        rates = (rate * (1 - self.epoch * share), rate * (1 - (self.epoch + 1) * share))
        totals = self.runner.run(self.objective, rates, self.rng)
        self.epoch += 1
        weight = totals[group.WEIGHT] or 1.0
        report = EpochReport(
            totals[group.LOSS] / weight,
            totals[group.SAMPLE_SIZE] / weight,
            int(totals[group.CORRECT]),
            self.matrix.nnz - int(totals[group.COMPARED]),
        )
        # Long vectors take long first steps, from which they recover.
        highest_loss = _DIVERGED_LOSS * max(1, self.settings.factors / 64)
        if not (self._is_bounded() and report.loss < highest_loss):
            raise DivergenceError(f"The fit diverged in epoch {self.epoch}. Lower learning_rate.")
        if (
            int(self.epoch * self.runner.share) > self.passes
            or self.epoch == self.settings.iterations
        ):
            self.passes += 1
            self._update_proposal()
        return report

    def snapshot(self) -> Model:
        """Return a copy of the model as it stands."""
        factors, dtype = self.settings.factors, self.settings.dtype
        users = join(self.user_vectors[:, :factors], 1, dtype)
        items = join(self.item_vectors[:, :factors], self.item_bias, dtype)
        vectors_of(users)[np.diff(self.matrix.indptr) == 0] = 0
        bury_untrained(items, self.user_vectors, self.item_counts)
        return Model(
            user_factors=users,
            item_factors=items,
            item_counts=self.item_counts,
            item_squares=self.learner.item_squares.copy(),
            sampler=copy.copy(self.settings.sampler),
            loss=self.settings.loss,
            fold_in_steps=count_steps(self.settings),
        )
