"""The state of a fit between epochs, on one machine."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from .._kernels.arrays import as_interactions, join, vectors_of
from ..samplers._base import Proposal, tables_for
from .epochs import EpochRunner
from .factors import FactorModel
from .fold_in import fold_in_users
from .settings import Settings, TrainingData, mean_with, pace_of
from .start import starting_rows
from .state import EpochReport, as_model, ask_sampler, checked_report, is_bounded, longest


class Trainer:
    """Trains copies of the factors, so that nothing outside changes if the fit stops.

    ``start`` may hold factors to continue from, for the first users and items.
    """

    def __init__(
        self, data: TrainingData, settings: Settings, start: FactorModel, rng: np.random.Generator
    ) -> None:
        self.data, self.settings, self.rng, self.epoch, self.passes = data, settings, rng, 0, 0
        self.users, self.items = starting_rows(data, settings, start, rng)
        self.result = self.items  # Their average, once there is one.
        pairs = as_interactions(data.matrix, data.weights)
        self.runner = EpochRunner(pairs, self.users, self.items, settings)
        self.proposal: Proposal | None = None
        self._update_proposal()

    def _update_proposal(self) -> None:
        settings, data = self.settings, self.data
        items = self.result if self.epoch == settings.iterations else self.items
        rows, sampler = (self.users, items), settings.sampler
        proposal = ask_sampler(sampler, data, settings, rows, self.passes, self.rng)
        if proposal is None or proposal is not self.proposal:
            shape = data.matrix.shape[1], settings.factors
            self.tables = tables_for(proposal, *shape, settings.loss.temperature, data.item_chances)
            sampler.proposal_ = self.proposal = proposal

    def run_epoch(self) -> EpochReport:
        """Train for one more epoch."""
        settings, items, pace = self.settings, self.items, pace_of(self.settings, self.epoch)
        totals = self.runner.run(self.tables, pace, self.rng)
        self.epoch += 1
        size, bounded = self.data.matrix.nnz, is_bounded(self.users, items)
        report = checked_report(totals, size, bounded, settings.factors, self.epoch)
        if pace.n_averaged:
            self.result = items._replace(
                vectors=mean_with(self.result.vectors, items.vectors, pace.n_averaged),
                bias=mean_with(self.result.bias, items.bias, pace.n_averaged),
            )
        if int(self.epoch * self.runner.share) > self.passes or self.epoch == settings.iterations:
            self.passes += 1
            self._update_proposal()
        return report

    def snapshot(self, wanted: np.ndarray) -> FactorModel:
        """Return a copy of the model as it stands, with the users if any are wanted."""
        settings, vectors = self.settings, self.users.vectors
        model = as_model(self.result, longest(vectors), settings.sampler, self.data, settings)
        if len(wanted) == 0:
            return model
        users = join(vectors[:, : settings.factors], 1, settings.dtype)
        vectors_of(users)[np.diff(self.data.matrix.indptr) == 0] = 0
        return replace(model, user_factors=users)

    def finish(self, model: FactorModel, matrix: csr_array) -> np.ndarray:
        """Free the trained rows, and return the served factors of every row of a matrix."""
        del self.users, self.items, self.result, self.runner, self.tables
        return fold_in_users(model, matrix, self.settings.num_threads)
