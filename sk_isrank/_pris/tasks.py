"""What a worker does for one share of the users, and how the shares' changes become one.

No function here changes its arguments. An item row that travels holds a vector, the bias, and
Adagrad's two sums. Each worker merges one range of the rows.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._kernels.arrays import as_interactions, pad_rows
from .._kernels.threads import count_threads
from ..samplers._base import Proposal, Sampler, tables_for
from .epochs import EpochRunner
from .factors import FactorModel
from .fold_in import fold_in_users
from .settings import Settings, TrainingData, mean_with, pace_of
from .state import ItemRows, UserRows, ask_sampler, is_bounded, longest

_VECTOR, _BIAS, _SQUARES = slice(-3), -3, slice(-2, None)
# How fast a row nears its best value, for each of its users and each unit of step. Validation
# splits rank alike from 0.1 to 0.4, and at 0.03 a fit can diverge.
_CURVATURE = 0.25
_CACHED_ROWS = 512


def as_rows(items: ItemRows, factors: int) -> np.ndarray:
    """Return a copy of the items, in the form that travels."""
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


def averaged(mean: np.ndarray, latest: np.ndarray, count: int) -> np.ndarray:
    """Return the mean of the factors of ``count`` epochs, with the latest one's sums."""
    result = mean_with(mean, latest, count)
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


def train(
    partition: Partition, users: UserRows, ranges: list[np.ndarray], proposal: Proposal, epoch: int
) -> tuple[Any, ...]:
    """Return the users after an epoch, its figures, and then each range of the item rows."""
    data, settings = partition.data, partition.own_settings
    users, items = UserRows(pad_rows(users.vectors), users.squares.copy()), as_items(ranges)
    runner = EpochRunner(as_interactions(data.matrix, data.weights), users, items, settings)
    rng = np.random.default_rng([partition.seed, 0, epoch])
    tables = tables_for(proposal, len(items.bias), settings.factors, settings.loss.temperature)
    totals = runner.run(tables, pace_of(settings, epoch), rng)
    figures = totals, is_bounded(users, items), longest(users.vectors)
    edges = np.cumsum([len(rows) for rows in ranges[:-1]], dtype=np.int64)
    return users, figures, *np.split(as_rows(items, settings.factors), edges)


def propose(
    partition: Partition, users: UserRows, ranges: list[np.ndarray], sampler: Sampler, epoch: int
) -> Sampler:
    """Return the sampler with its next proposal, unchecked. These users stand for all."""
    sampler, rng = copy.deepcopy(sampler), np.random.default_rng([partition.seed, 1, epoch])
    rows, settings = (users, as_items(ranges)), partition.own_settings
    sampler.proposal_ = ask_sampler(sampler, partition.data, settings, rows, epoch, rng)
    return sampler


def vectors_at(users: UserRows, places: np.ndarray) -> np.ndarray:
    """Return some users' vectors."""
    return users.vectors[places]


def fold_in(partition: Partition, model: FactorModel) -> np.ndarray:
    """Return the users' served factors."""
    return fold_in_users(model, partition.data.matrix, partition.own_settings.num_threads)
