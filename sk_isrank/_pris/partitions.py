"""Train with the users divided between workers, whose changes to the items are merged.

No function that a worker calls changes its arguments. An item row that travels holds a vector, the
bias, and Adagrad's two sums. Each worker merges one range of the rows.
"""

import copy
from dataclasses import dataclass, replace
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from .._kernels.arrays import as_interactions, bias_of, join, pad_rows
from .._kernels.threads import count_threads
from ..samplers._base import Proposal, Sampler, tables_for
from .factors import FactorModel
from .fold_in import fold_in_users
from .settings import Settings, TrainingData, add_to_mean, pace_of
from .state import (
    EpochReport,
    ItemRows,
    UserRows,
    as_model,
    is_bounded,
    longest,
    report_epoch,
    starting_rows,
    training_state,
)
from .trainer import EpochRunner
from .workers import Held, Workers

_VECTOR = slice(-3)
_BIAS = -3
_SQUARES = slice(-2, None)
# How fast a row nears its best value, for each of its users and each unit of step. Too low a value
# lets a fit diverge.
_CURVATURE = 0.25
_CACHED_ROWS = 512


def as_rows(items: ItemRows, factors: int) -> np.ndarray:
    return np.column_stack([items.vectors[:, :factors], items.bias, items.squares])


def as_items(ranges: list[np.ndarray]) -> ItemRows:
    """Return a copy of all the ranges' rows, in the form that is trained."""
    rows = np.concatenate(ranges) if len(ranges) > 1 else ranges[0]
    return ItemRows(pad_rows(rows[:, _VECTOR]), rows[:, _BIAS].copy(), rows[:, _SQUARES].copy())


def merge(
    rows: np.ndarray, counts: np.ndarray, rate: float, trained: list[np.ndarray]
) -> np.ndarray:
    """Return the rows after every partition's changes to them.

    The changes to a rare item add up. Each partition takes a common item most of the way to its
    best value, so the sum would overshoot, and the scale moves towards the mean. Every step is
    also shortened to what it would have been had it known of the others' gradients.
    """
    before, n_partitions = rows[:, _SQUARES], len(trained)
    result = rows.copy()
    result[:, _SQUARES] += sum(own[:, _SQUARES] - before for own in trained)
    midway = before + result[:, _SQUARES]
    progress = np.maximum(_CURVATURE * rate * counts[:, None] / np.sqrt(midway / 2), 1e-6)
    shares = np.expm1(-progress) / (n_partitions * np.expm1(-progress / n_partitions))
    scales = [
        (shares * np.sqrt((before + own[:, _SQUARES]) / midway)).astype(np.float32)
        for own in trained
    ]
    for start in range(0, len(rows), _CACHED_ROWS):
        part = slice(start, start + _CACHED_ROWS)
        for own, scale in zip(trained, scales, strict=True):
            change = own[part] - rows[part]
            bias = change[:, _BIAS] * scale[part, 1]
            change *= scale[part, :1]
            change[:, _BIAS], change[:, _SQUARES] = bias, 0
            result[part] += change
    return result


def average_rows(mean: np.ndarray, latest: np.ndarray, count: int) -> np.ndarray:
    """Return the mean of the factors of ``count`` epochs, with the latest one's sums."""
    result = (latest if count == 1 else mean).copy()
    add_to_mean(result, latest, count)
    result[:, _SQUARES] = latest[:, _SQUARES]
    return result


@dataclass(frozen=True, eq=False)
class Partition:
    """What stays the same for a share of the users throughout a fit."""

    data: TrainingData
    settings: Settings
    seed: int

    @property
    def own_settings(self) -> Settings:
        """The settings, with the threads that this worker may use."""
        return replace(self.settings, num_threads=count_threads(self.settings.given_threads))

    def __sizeof__(self) -> int:
        # Dask weighs this before it moves a partition to an idle worker.
        data, matrix = self.data, self.data.matrix
        arrays = matrix.data, matrix.indices, matrix.indptr, data.weights, data.item_counts
        return sum(array.nbytes for array in arrays)


def split_users(lengths: np.ndarray, n_partitions: int) -> list[np.ndarray]:
    """Deal out the users who have a history, the longest first, so that the shares are alike."""
    order = np.argsort(-lengths, kind="stable")[: max(np.count_nonzero(lengths), 1)]
    count = min(n_partitions, len(order))
    return [np.sort(order[first::count]) for first in range(count)]


def train_partition(
    partition: Partition, users: UserRows, ranges: list[np.ndarray], proposal: Proposal, epoch: int
) -> tuple[Any, ...]:
    """Return the users after an epoch, its figures, and then each range of the item rows."""
    data, settings = partition.data, partition.own_settings
    users = UserRows(pad_rows(users.vectors), users.squares.copy())
    items = as_items(ranges)
    runner = EpochRunner(as_interactions(data.matrix, data.weights), users, items, settings)
    rng = np.random.default_rng([partition.seed, 0, epoch])
    tables = tables_for(proposal, len(items.bias), settings.factors, settings.loss.temperature)
    totals = runner.run(tables, pace_of(settings, epoch), rng)
    figures = totals, is_bounded(users.vectors, items.vectors, items.bias), longest(users.vectors)
    edges = np.cumsum([len(rows) for rows in ranges[:-1]], dtype=np.int64)
    return users, figures, *np.split(as_rows(items, settings.factors), edges)


def propose_on_partition(
    partition: Partition, users: UserRows, ranges: list[np.ndarray], sampler: Sampler, epoch: int
) -> Sampler:
    """Return the sampler with its next proposal, unchecked. These users stand for all."""
    sampler = copy.deepcopy(sampler)
    rng = np.random.default_rng([partition.seed, 1, epoch])
    rows, settings = (users, as_items(ranges)), partition.own_settings
    sampler.proposal_ = sampler.propose(training_state(partition.data, settings, rows, epoch, rng))
    return sampler


def vectors_at(users: UserRows, places: np.ndarray) -> np.ndarray:
    return users.vectors[places]


def fold_in_partition(partition: Partition, model: FactorModel) -> np.ndarray:
    return fold_in_users(model, partition.data.matrix, partition.own_settings.num_threads)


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
            for array in (as_rows(items, settings.factors), data.item_counts)
        )
        self.result, self.sampler = self.ranges, settings.sampler
        self._update_proposal()

    def _send(self, matrix: csr_array) -> tuple[list[np.ndarray], list[Held]]:
        members = split_users(np.diff(matrix.indptr), len(self.seeds))
        held = []
        for n, rows in enumerate(members):
            weights = None if self.data.user_weights is None else self.data.user_weights[rows]
            uses_values = self.settings.loss.use_values
            own = TrainingData.of(matrix[rows], uses_values, self.data.item_counts, weights)
            held.append(self.workers.keep(Partition(own, self.settings, self.seeds[n]), n))
        return members, held

    def _update_proposal(self) -> None:
        ranges = self.result if self.epoch == self.settings.iterations else self.ranges
        call = self.partitions[0], self.users[0], ranges, self.sampler, self.epoch
        (self.sampler,) = self.workers.beside(propose_on_partition, [call])
        (self.proposal,) = self.workers.beside(attrgetter("proposal_"), [(self.sampler,)])

    def run_epoch(self) -> EpochReport:
        workers, pace = self.workers, pace_of(self.settings, self.epoch)
        shared = self.ranges, self.proposal, self.epoch
        calls = ((*own, *shared) for own in zip(self.partitions, self.users, strict=True))
        outcomes = workers.spread(train_partition, calls)
        self.users, figures, *trained = (
            workers.beside(itemgetter(n), zip(outcomes)) for n in range(2 + len(self.ranges))
        )
        del outcomes  # Dask frees a result when nothing names it.
        self.epoch += 1
        totals, bounded, lengths = zip(*workers.fetch(figures), strict=True)
        size, factors = self.data.matrix.nnz, self.settings.factors
        report = report_epoch(np.sum(totals, axis=0), size, all(bounded), factors, self.epoch)
        merges = zip(self.ranges, self.counts, repeat(sum(pace.rates) / 2), trained)
        self.ranges = workers.beside(merge, merges)
        self.longest_user = max(lengths)
        means = zip(self.result, self.ranges, repeat(pace.n_averaged))
        self.result = workers.beside(average_rows, means) if pace.n_averaged else self.ranges
        self._update_proposal()
        return report

    def frozen(self) -> Self:
        """Return a copy whose snapshot no later epoch changes, since no call changes its rows."""
        return copy.copy(self)

    def snapshot(self, wanted: np.ndarray) -> FactorModel:
        """Return a copy of the model as it stands, in which only the wanted users have a vector."""
        sampler, *ranges = self.workers.fetch([self.sampler, *self.result])
        items = as_items(ranges)
        model = as_model(items, self.longest_user, sampler, self.data, self.settings)
        if len(wanted) == 0:
            return model
        places = [np.flatnonzero(np.isin(rows, wanted)) for rows in self.members]
        found = self.workers.beside(vectors_at, zip(self.users, places, strict=True))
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
        parts = self.workers.spread(fold_in_partition, zip(held, repeat(self.workers.keep(model))))
        result = np.zeros((matrix.shape[0], model.items.shape[1]), model.items.dtype)
        bias_of(result)[:] = 1
        for rows, part in zip(members, parts, strict=True):
            (result[rows],) = self.workers.fetch([part])
        return result
