"""Train on one machine: an epoch in groups and batches on threads, and the state between epochs."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from .._kernels import epoch
from .._kernels.arrays import Interactions, aligned_zeros, as_interactions, join, padded, vectors_of
from .._kernels.batches import run_batches
from .._kernels.draws import DrawTables, as_windows
from .._kernels.epoch import UPDATE, UPDATES_PER_RUN, Learner, Plan
from .._kernels.group import group_space, groups_per_call
from .._kernels.threads import for_each_block, in_parallel
from ..samplers._base import Proposal, TrainingState, tables_for
from . import state
from .factors import FactorModel
from .fold_in import fold_in_users
from .settings import Pace, Settings, TrainingData, add_to_mean, pace_of
from .state import ItemRows, UserRows

_CACHED_ITEMS = 2**16
# The slots in all the clusters' windows together, and in any one of them.
_OPEN_SLOTS, _FEWEST_SLOTS = 2**15, 512
_BATCHES_PER_TURN, _FEWEST_ROUNDS, _MOST_WINDOWS = 4, 4, 2**21

# A batch sees factors that are one batch old, so it must be a small part of an epoch. Yet it needs
# enough groups to share between threads.
_FEWEST_BATCHES, _AMPLE_BATCHES, _AMPLE_BATCH, LARGEST_BATCH = 16, 96, 512, 2048
_MOST_PLANNED_UPDATES, _MOST_LISTED_UPDATES = 2**21, 2**24
# Visiting only a part of fewer groups than this would save no time.
_FEWEST_GROUPS = 1024
_MOST_SHUFFLED, _GROUPS_PER_BLOCK, _VALUES_PER_BLOCK = 2**15, 2**18, 2**19
_FEWEST_KEPT, _DRAWS_PER_KEPT = 12, 6


def choose_windows(
    tables: DrawTables, n_batches: int, rng: np.random.Generator
) -> tuple[DrawTables, np.ndarray]:
    """Return the tables for an epoch, and their windows, of shape ``(turns, clusters)``."""
    starts, sizes, n_items = tables.starts[:-1], np.diff(tables.starts), len(tables.slots)
    n_turns = min(n_batches // _BATCHES_PER_TURN, _MOST_WINDOWS // len(sizes))
    if n_items <= _CACHED_ITEMS or n_turns < 2 * _FEWEST_ROUNDS:
        return tables, as_windows(starts, starts + sizes)[None]
    span = max(_OPEN_SLOTS // len(sizes), _FEWEST_SLOTS)
    counts = np.minimum(-(-sizes // span), n_turns // _FEWEST_ROUNDS)
    places = (np.arange(n_turns)[:, None] + rng.integers(counts)) % counts
    edges = (starts + sizes * place // counts for place in (places, places + 1))
    order = np.concatenate([rng.permutation(size) for size in sizes]) + np.repeat(starts, sizes)
    return tables._replace(slots=tables.slots.take(order, axis=0)), as_windows(*edges)


def list_groups(indptr: np.ndarray, group_size: int) -> np.ndarray:
    """Return a (user, part) row for each part of each history, as int32."""
    n_parts = -(-np.diff(indptr) // group_size)
    groups = np.empty((n_parts.sum(), 2), np.int32)
    groups[:, 0] = np.repeat(np.arange(len(n_parts), dtype=np.int32), n_parts)
    firsts = np.repeat((np.cumsum(n_parts) - n_parts).astype(np.uint32), n_parts)
    groups[:, 1] = np.arange(len(groups), dtype=np.uint32) - firsts
    return groups


class Runner:
    """An epoch's groups and pace, on any device."""

    def __init__(self, indptr: np.ndarray, settings: Settings) -> None:
        self.settings = settings
        self.groups = list_groups(indptr, settings.group_size)
        self.share = min(1.0, max(settings.epoch_share, _FEWEST_GROUPS / max(len(self.groups), 1)))
        self.n_visited = round(self.share * len(self.groups))

    def rates(self, pace: Pace, batch_size: int) -> np.ndarray:
        """Return each batch's rate."""
        starts = np.arange(0, self.n_visited, batch_size)
        return np.interp(starts, [0, self.n_visited], pace.rates).astype(np.float32)

    def count_kept(self, pace: Pace) -> int:
        """Return about how many of a group's negatives get an update."""
        return max(_FEWEST_KEPT, self.settings.group_size, pace.n_negatives // _DRAWS_PER_KEPT)

    def map(self, function: Callable[[Any], Any], blocks: Iterable[Any]) -> list[Any]:
        return list(map(function, blocks))

    def blocks_of(self, array: np.ndarray) -> list[np.ndarray]:
        """Return an array's rows in the parts that threads take."""
        return [array]

    def run(self, tables: DrawTables, pace: Pace, rng: np.random.Generator) -> np.ndarray:
        """Train for one epoch, and return the groups' totals."""
        raise NotImplementedError


class EpochRunner(Runner):
    """Runs epochs on threads, and holds the buffers that one after another reuses."""

    def __init__(
        self, data: Interactions, users: UserRows, items: ItemRows, settings: Settings
    ) -> None:
        super().__init__(data.indptr, settings)
        self.data, self.items, self.is_shuffled = data, items, False
        self.learner = Learner(users.vectors, users.squares, items.squares)
        capacity = epoch.GROUPS_PER_TASK * (settings.group_size + settings.loss.n_negatives)
        batch = np.clip(len(self.groups) // _AMPLE_BATCHES, _AMPLE_BATCH, LARGEST_BATCH)
        batch = min(int(batch), len(self.groups) // _FEWEST_BATCHES)
        tasks = max(1, min(batch // epoch.GROUPS_PER_TASK, _MOST_PLANNED_UPDATES // capacity))
        shape = (tasks * epoch.GROUPS_PER_TASK, users.vectors.shape[1])
        # A thread without several tasks in each batch would mostly wait.
        self.n_threads = max(1, min(settings.num_threads, tasks // 2))
        n_shards = max(1, min(self.n_threads, _MOST_LISTED_UPDATES // (tasks * capacity)))
        self.plan = Plan(
            users=aligned_zeros(*shape),
            gradients=aligned_zeros(*shape),
            mean_squares=aligned_zeros(shape[0]),
            # One more cache line keeps the lists' starts out of each other's cache sets.
            updates=aligned_zeros(tasks, n_shards, capacity + 4, dtype=UPDATE),
            counts=aligned_zeros(tasks, padded(n_shards), dtype=np.uint32),
        )

    def map(self, function: Callable[[Any], Any], blocks: Iterable[Any]) -> list[Any]:
        return in_parallel(function, blocks)

    def blocks_of(self, array: np.ndarray) -> list[np.ndarray]:
        return np.array_split(array, 1 + array.size // _VALUES_PER_BLOCK)

    def next_order(self, rng: np.random.Generator) -> np.ndarray:
        """Return an epoch's groups. A shuffle is serial, so later ones take strides through it."""
        everyone, count = self.groups.view(np.int64).ravel(), len(self.groups)
        if not self.is_shuffled or count <= _MOST_SHUFFLED:
            rng.shuffle(everyone)
            self.is_shuffled = True
            return self.groups[: self.n_visited]
        first, stride = rng.integers(count, size=2).tolist()
        while math.gcd(stride, count) > 1:
            stride += 1
        groups = np.empty((self.n_visited, 2), np.int32)

        def task(rows: slice) -> None:
            start = (rows.start * stride + first) % count
            epoch.take_strides(everyone, start, stride, groups[rows].view(np.int64).ravel())

        for_each_block(task, len(groups), _GROUPS_PER_BLOCK, self.n_threads)
        return groups

    def run(self, tables: DrawTables, pace: Pace, rng: np.random.Generator) -> np.ndarray:
        groups = self.next_order(rng)
        (tasks, _, capacity), group_size = self.plan.updates.shape, self.settings.group_size
        rates = self.rates(pace, len(self.plan.users))
        tables, windows = choose_windows(tables, len(rates), rng)
        kept = self.count_kept(pace)
        objective = self.settings.loss.objective(self.items.vectors, self.items.bias, tables)
        objective = objective._replace(n_negatives=pace.n_negatives, kept_negatives=kept)
        schedule = epoch.Schedule(
            groups=groups,
            group_size=group_size,
            rates=rates,
            windows=windows,
            key=int(rng.integers(2**63)),
            totals=np.zeros((len(rates), tasks, 5)),
        )
        longest_run = max(capacity + UPDATES_PER_RUN, len(self.plan.users))
        spaces = [
            (group_space(objective, group_size), np.empty(longest_run, UPDATE))
            for _ in range(self.n_threads)
        ]
        most_tasks = max(1, groups_per_call(objective, group_size) // epoch.GROUPS_PER_TASK)

        def work(thread: int, counters: np.ndarray) -> bool:
            shared = objective, self.data, self.learner, schedule, self.plan, counters
            return epoch.work_on_epoch(*shared, *spaces[thread], most_tasks)

        run_batches(work, self.n_threads)
        return schedule.totals.sum(axis=(0, 1))


class Trainer:
    """Trains copies of the factors, so that nothing outside changes if the fit stops.

    ``start`` may hold factors to continue from, for the first users and items.
    """

    def __init__(
        self, data: TrainingData, settings: Settings, start: FactorModel, rng: np.random.Generator
    ) -> None:
        self.data, self.settings, self.rng, self.epoch, self.passes = data, settings, rng, 0, 0
        pairs = as_interactions(data.matrix, data.weights)
        self.users, self.items, self.runner = self._start(pairs, start)
        self.result = self.items  # Their average, once there is one.
        self.proposal: Proposal | None = None
        self._update_proposal()

    def _start(self, pairs: Interactions, start: FactorModel) -> tuple[UserRows, ItemRows, Runner]:
        users, items = state.starting_rows(self.data, self.settings, start, self.rng)
        return users, items, EpochRunner(pairs, users, items, self.settings)

    def _state(self, items: ItemRows) -> TrainingState:
        rows = self.users, items
        return state.training_state(self.data, self.settings, rows, self.passes, self.rng)

    def _on_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def _update_proposal(self) -> None:
        settings, data = self.settings, self.data
        items = self.result if self.epoch == settings.iterations else self.items
        proposal = settings.sampler.propose(self._state(items))
        if proposal is None or proposal is not self.proposal:
            shape = data.matrix.shape[1], settings.factors
            self.tables = tables_for(proposal, *shape, settings.loss.temperature, data.item_chances)
            settings.sampler.proposal_ = self.proposal = proposal

    def run_epoch(self) -> state.EpochReport:
        settings, items, pace = self.settings, self.items, pace_of(self.settings, self.epoch)
        totals = self.runner.run(self.tables, pace, self.rng)
        self.epoch += 1
        arrays = self.users.vectors, items.vectors, items.bias
        blocks = [block for array in arrays for block in self.runner.blocks_of(array)]
        bounded = all(self.runner.map(state.is_bounded, blocks))
        size = self.data.matrix.nnz
        report = state.report_epoch(totals, size, bounded, settings.factors, self.epoch)
        if pace.n_averaged == 1:
            self.result = ItemRows(1 * items.vectors, 1 * items.bias, items.squares)  # Copies.
        elif pace.n_averaged:
            add_to_mean(self.result.bias, items.bias, pace.n_averaged)
            means, latest = map(self.runner.blocks_of, (self.result.vectors, items.vectors))
            both = zip(means, latest, strict=True)
            self.runner.map(lambda pair: add_to_mean(pair[0], pair[1], pace.n_averaged), both)
        if int(self.epoch * self.runner.share) > self.passes or self.epoch == settings.iterations:
            self.passes += 1
            self._update_proposal()
        return report

    @property
    def longest_user(self) -> float:
        return state.longest(self.users.vectors)

    def frozen(self) -> Self:
        """Return a copy whose snapshot no later epoch changes. On a GPU it is far quicker."""
        other = copy.copy(self)
        other.settings = replace(self.settings, sampler=copy.copy(self.settings.sampler))
        other.users = self.users._replace(vectors=1 * self.users.vectors)
        other.result = ItemRows(*(1 * array for array in self.result))
        return other

    def snapshot(self, wanted: np.ndarray) -> FactorModel:
        """Return a copy of the model as it stands, with the users if any are wanted."""
        settings, items = self.settings, ItemRows(*map(self._on_host, self.result))
        model = state.as_model(items, self.longest_user, settings.sampler, self.data, settings)
        if len(wanted) == 0:
            return model
        users = join(self._on_host(self.users.vectors)[:, : settings.factors], 1, settings.dtype)
        vectors_of(users)[np.diff(self.data.matrix.indptr) == 0] = 0
        return replace(model, user_factors=users)

    def finish(self, model: FactorModel, matrix: csr_array) -> np.ndarray:
        """Free the trained rows, and return the served factors of every row of a matrix."""
        del self.users, self.items, self.result, self.runner, self.tables
        return fold_in_users(model, matrix, *self.settings.hardware)
