"""What a worker does for one share of the users. No function here changes its arguments."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._factor_model import FactorModel
from .._kernels.arrays import as_interactions, pad_rows
from .._kernels.threads import count_threads
from .._proposal import Proposal, tables_for
from ..samplers._base import Sampler
from .data import TrainingData
from .epochs import EpochRunner
from .exchange import as_items, as_rows
from .fold_in import fold_in_users
from .report import is_bounded
from .schedule import pace_of
from .settings import Settings
from .state import Users, ask_sampler, longest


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


def train(
    partition: Partition, users: Users, ranges: list[np.ndarray], proposal: Proposal, epoch: int
) -> tuple[Any, ...]:
    """Return the users after an epoch, its figures, and then each range of the item rows."""
    data, settings = partition.data, partition.own_settings
    users, items = Users(pad_rows(users.vectors), users.squares.copy()), as_items(ranges)
    runner = EpochRunner(as_interactions(data.matrix, data.weights), users, items, settings)
    rng = np.random.default_rng([partition.seed, 0, epoch])
    tables = tables_for(proposal, len(items.bias), settings.factors, settings.loss.temperature)
    totals = runner.run(tables, pace_of(settings, epoch), rng)
    figures = totals, is_bounded(users, items), longest(users.vectors)
    edges = np.cumsum([len(rows) for rows in ranges[:-1]], dtype=np.int64)
    return users, figures, *np.split(as_rows(items, settings.factors), edges)


def propose(
    partition: Partition, users: Users, ranges: list[np.ndarray], sampler: Sampler, epoch: int
) -> Sampler:
    """Return the sampler with its next proposal, unchecked. These users stand for all."""
    sampler, rng = copy.deepcopy(sampler), np.random.default_rng([partition.seed, 1, epoch])
    rows, settings = (users, as_items(ranges)), partition.own_settings
    sampler.proposal_ = ask_sampler(sampler, partition.data, settings, rows, epoch, rng)
    return sampler


def vectors_at(users: Users, places: np.ndarray) -> np.ndarray:
    """Return some users' vectors."""
    return users.vectors[places]


def fold_in(partition: Partition, model: FactorModel) -> np.ndarray:
    """Return the users' served factors."""
    return fold_in_users(model, partition.data.matrix, partition.own_settings.num_threads)
