"""The state of a fit between epochs, with the users divided between workers."""

from dataclasses import replace
from itertools import repeat
from operator import attrgetter, itemgetter

import numpy as np
from scipy.sparse import csr_array

from .._kernels.arrays import bias_of, join
from . import tasks
from .factors import FactorModel
from .settings import Settings, TrainingData, pace_of
from .start import starting_rows
from .state import EpochReport, UserRows, as_model, checked_report
from .workers import Held, Workers


class PartitionedTrainer:
    """Like a ``Trainer``, but each share of the users trains its own copy of the items.

    The copies are merged after every epoch, row by row and in the shares' order, so the number of
    workers changes no bit. This process only names the calls, and reads each epoch's figures.
    """

    def __init__(
        self, data: TrainingData, settings: Settings, start: FactorModel, rng: np.random.Generator
    ) -> None:
        self.data, self.settings, self.workers = data, settings, Workers()
        self.epoch, self.longest_user, keep = 0, 0.0, self.workers.keep
        users, items = starting_rows(data, settings, start, rng)
        self.seeds = rng.integers(2**63, size=settings.n_partitions).tolist()
        self.members, self.partitions = self._send(data.matrix)
        self.users = [
            keep(UserRows(users.vectors[rows], users.squares[rows]), n)
            for n, rows in enumerate(self.members)
        ]
        n_ranges = min(len(set(self.workers.homes)) or 1, len(self.members), len(data.item_counts))
        self.ranges, self.counts = (
            [keep(part, n) for n, part in enumerate(np.array_split(array, n_ranges))]
            for array in (tasks.as_rows(items, settings.factors), data.item_counts)
        )
        self.result, self.sampler = self.ranges, settings.sampler
        self._update_proposal()

    def _send(self, matrix: csr_array) -> tuple[list[np.ndarray], list[Held]]:
        members, held = tasks.split_users(np.diff(matrix.indptr), len(self.seeds)), []
        for n, rows in enumerate(members):
            weights = None if self.data.user_weights is None else self.data.user_weights[rows]
            uses_values = self.settings.loss.use_values
            own = TrainingData.of(matrix[rows], uses_values, self.data.item_counts, weights)
            held.append(self.workers.keep(tasks.Partition(own, self.settings, self.seeds[n]), n))
        return members, held

    def _update_proposal(self) -> None:
        ranges = self.result if self.epoch == self.settings.iterations else self.ranges
        call = self.partitions[0], self.users[0], ranges, self.sampler, self.epoch
        (self.sampler,) = self.workers.beside(tasks.propose, [call])
        (self.proposal,) = self.workers.beside(attrgetter("proposal_"), [(self.sampler,)])

    def run_epoch(self) -> EpochReport:
        """Train for one more epoch."""
        workers, pace = self.workers, pace_of(self.settings, self.epoch)
        shared = self.ranges, self.proposal, self.epoch
        calls = ((*own, *shared) for own in zip(self.partitions, self.users, strict=True))
        outcomes = workers.spread(tasks.train, calls)
        self.users, figures, *trained = (
            workers.beside(itemgetter(n), zip(outcomes)) for n in range(2 + len(self.ranges))
        )
        del outcomes  # Dask frees a result when nothing names it.
        self.epoch += 1
        totals, bounded, lengths = zip(*workers.fetch(figures), strict=True)
        size, factors = self.data.matrix.nnz, self.settings.factors
        report = checked_report(np.sum(totals, axis=0), size, all(bounded), factors, self.epoch)
        merges = zip(self.ranges, self.counts, repeat(sum(pace.rates) / 2), trained)
        self.ranges, self.longest_user = workers.beside(tasks.merge, merges), max(lengths)
        means = zip(self.result, self.ranges, repeat(pace.n_averaged))
        self.result = workers.beside(tasks.averaged, means) if pace.n_averaged else self.ranges
        self._update_proposal()
        return report

    def snapshot(self, wanted: np.ndarray) -> FactorModel:
        """Return a copy of the model as it stands, in which only the wanted users have a vector."""
        sampler, *ranges = self.workers.fetch([self.sampler, *self.result])
        items = tasks.as_items(ranges)
        model = as_model(items, self.longest_user, sampler, self.data, self.settings)
        if len(wanted) == 0:
            return model
        places = [np.flatnonzero(np.isin(rows, wanted)) for rows in self.members]
        found = self.workers.beside(tasks.vectors_at, zip(self.users, places, strict=True))
        factors = self.settings.factors
        vectors = np.zeros((self.data.matrix.shape[0], factors), np.float32)
        for rows, own, part in zip(self.members, places, self.workers.fetch(found), strict=True):
            vectors[rows[own]] = part[:, :factors]
        return replace(model, user_factors=join(vectors, 1, self.settings.dtype))

    def finish(self, model: FactorModel, matrix: csr_array) -> np.ndarray:
        """Free the trained rows, and return the served factors of every row of a matrix."""
        del self.users, self.ranges, self.result, self.sampler, self.proposal
        members, held = self.members, self.partitions
        if matrix is not self.data.matrix:
            members, held = self._send(matrix)
        parts = self.workers.spread(tasks.fold_in, zip(held, repeat(self.workers.keep(model))))
        result = np.zeros((matrix.shape[0], model.items.shape[1]), model.items.dtype)
        bias_of(result)[:] = 1
        for rows, part in zip(members, parts, strict=True):
            (result[rows],) = self.workers.fetch([part])
        return result
