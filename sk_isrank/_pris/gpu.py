"""Train and fold in on a GPU. The schedule, the samplers and the reports are the CPU's."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from .._kernels.arrays import Interactions, padded, read_only
from .._kernels.draws import DrawTables
from .._kernels.fold_in import FIRST_STEP, START_SQUARES
from .._kernels.gpu import group
from .._kernels.gpu.card import Histories, Tile, download, on_card, pad_columns, upload
from .._kernels.gpu.draws import Tables, draw_negatives
from .._kernels.gpu.products import move_clusters
from .._kernels.group import Objective
from ..samplers._base import TrainingState
from . import state
from .factors import FactorModel, Loss
from .settings import Pace, Settings, TrainingData
from .state import ItemRows, UserRows
from .trainer import LARGEST_BATCH, Runner, Trainer

# A launch takes as long as a few thousand groups, so a pass has fewer batches than on the CPU.
_BATCHES_PER_PASS = 20
# The sums of a batch's gradients must fit in 32 bits. So a batch has at most this many positives,
# and no vector's entry counts for more than it would in an even vector of this length.
_MOST_POSITIVES, _LONGEST_VECTOR = 2**19, 16.0
_FINEST_UNIT = 2**18
_WALK_UNIT = 2.0**32
_VALUES_PER_APPLY, _KEYS_PER_PROGRAM = 2048, 32


def _objective(
    vectors: torch.Tensor, bias: torch.Tensor, loss: Loss | Objective
) -> group.Objective:
    numbers = loss.temperature, loss.importance_weighting, loss.regularization
    return group.Objective(vectors, bias, *map(float, numbers))


class CardRunner(Runner):
    """Holds the rows, the data and the sums on a card. The items' rows come before the users'."""

    def __init__(
        self,
        data: TrainingData,
        histories: Histories,
        users: UserRows,
        items: ItemRows,
        settings: Settings,
    ) -> None:
        super().__init__(data.matrix.indptr, settings)
        card = histories.indptr.device
        self.histories = histories
        self.owners, self.parts = upload(self.groups, card).T.contiguous()
        vectors = torch.cat([upload(items.vectors, card), upload(users.vectors, card)])
        bias = torch.cat([upload(items.bias, card), vectors.new_zeros(len(users.vectors))])
        user_squares = upload(users.squares, card)[:, None].expand(-1, 2)
        self.squares = torch.cat([upload(items.squares, card), user_squares])
        self.objective = _objective(vectors, bias, settings.loss)
        n_items = len(items.bias)
        self.items = ItemRows(vectors[:n_items], bias[:n_items], self.squares[:n_items])
        self.users = UserRows(vectors[n_items:], self.squares[n_items:, 0])
        self.batch = self._size_batch(data)
        largest = _LONGEST_VECTOR / math.sqrt(settings.factors)
        self.sums = group.Sums(
            gradients=torch.zeros_like(vectors, dtype=torch.int32),
            notes=vectors.new_zeros(len(vectors), 4, dtype=torch.int64),
            totals=vectors.new_zeros(self.batch, 8),
            unit=min(2**30 / (self.batch * settings.group_size), _FINEST_UNIT) / largest,
            largest=largest,
            kept_negatives=0.0,
        )
        self.tables: tuple[DrawTables, Tables] | None = None

    def _size_batch(self, data: TrainingData) -> int:
        """Return a size at which no row gets more updates from stale factors than on the CPU."""
        longest = np.diff(data.matrix.indptr).max(initial=0) / self.settings.group_size
        busiest = min(max(data.item_counts.max(), longest), len(self.groups))
        n_batches = max(_BATCHES_PER_PASS, busiest / LARGEST_BATCH)
        most = _MOST_POSITIVES // self.settings.group_size
        return max(min(math.ceil(len(self.groups) / n_batches), most), 1)

    def run(self, tables: DrawTables, pace: Pace, rng: np.random.Generator) -> np.ndarray:
        settings, objective, card = self.settings, self.objective, self.squares.device
        if self.tables is None or self.tables[0] is not tables:
            self.tables = tables, Tables.of(tables, card)
        generator = torch.Generator(card).manual_seed(int(rng.integers(2**63)))
        order = torch.randperm(len(self.groups), generator=generator, device=card)[: self.n_visited]
        rates = iter(self.rates(pace, self.batch).tolist())
        sums = self.sums._replace(kept_negatives=float(self.count_kept(pace)))
        sums.totals.zero_()
        n_rows, stride = objective.vectors.shape
        tile = Tile.of(stride, pace.n_negatives)
        wide = Tile.of(stride)._replace(users=max(_VALUES_PER_APPLY // tile.width, 1), warps=4)
        shared = settings.group_size, len(self.items.bias)
        # Several batches draw in one launch. A draw keeps its ln Q, so an old vector does no harm.
        turn = max(self.tables[1].most_groups(tile) // self.batch, 1) * self.batch
        for chosen in order.split(turn) if len(order) else ():
            owners, parts = self.owners[chosen], self.parts[chosen]
            keys = torch.empty_like(chosen).random_(generator=generator)
            given = self.histories, owners, self.users.vectors, keys
            draws = draw_negatives(self.tables[1], *given, 0, pace.n_negatives, tile)
            for first in range(0, len(chosen), self.batch):
                count = min(self.batch, len(chosen) - first)
                arrays = objective, self.histories, draws, owners, parts, sums
                tile.launch(group.plan_batch, count, *arrays, first, *shared)
                step = next(rates), float(settings.factors)
                wide.launch(group.apply_batch, n_rows, objective, self.squares, sums, *step)
        return download(sums.totals.sum(0, dtype=torch.float64))[:5]


@dataclass(frozen=True, kw_only=True)
class StateOnCard(TrainingState):
    """A state whose arrays leave the card only if the sampler reads them."""

    _items: ItemRows

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if isinstance(value, torch.Tensor):
            value = vars(self)[name] = read_only(download(value))
        return value

    def _move_clusters(
        self, weights: np.ndarray, anchors: np.ndarray, centres: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return move_clusters(self._items.vectors, weights, anchors, centres)


class CardTrainer(Trainer):
    """A trainer whose rows are tensors on a card."""

    def __init__(
        self, data: TrainingData, settings: Settings, start: FactorModel, rng: np.random.Generator
    ) -> None:
        with on_card(settings.device) as self.card:
            super().__init__(data, settings, start, rng)

    def _start(self, pairs: Interactions, start: FactorModel) -> tuple[UserRows, ItemRows, Runner]:
        data, settings = self.data, self.settings
        histories = Histories.of(pairs, self.card)
        is_new = start.user_factors is None and start.item_factors is None
        walked = self._walk(histories) if is_new else None
        rows = state.starting_rows(data, settings, start, self.rng, walked)
        runner = CardRunner(data, histories, *rows, settings)
        return runner.users, runner.items, runner

    def _walk(self, histories: Histories) -> tuple[Any, Any]:
        counts = upload(self.data.item_counts, self.card, np.float32)
        users = counts.new_empty(len(histories.indptr) - 1, padded(self.settings.factors))
        tile = Tile.of(users.shape[1])

        def step(items: torch.Tensor) -> torch.Tensor:
            sums = torch.zeros_like(items, dtype=torch.int64)
            tile.launch(group.walk_step, len(users), histories, items, users, sums, _WALK_UNIT)
            return sums.float() / _WALK_UNIT

        generator = torch.Generator(self.card).manual_seed(int(self.rng.integers(2**63)))
        noise = counts.new_empty(len(counts), users.shape[1]).uniform_(generator=generator)
        return users, state.walk(noise, counts, step)

    def _state(self, items: ItemRows) -> TrainingState:
        given = state.sampler_inputs(self.data, self.settings, self.passes, self.rng)
        arrays = state.sampler_arrays(self.users, items, self.settings.factors)
        return StateOnCard(**given, **arrays, _items=items)

    def run_epoch(self) -> state.EpochReport:
        with on_card(self.settings.device):
            return super().run_epoch()

    def frozen(self) -> Self:
        with on_card(self.settings.device):
            return super().frozen()

    def snapshot(self, wanted: np.ndarray) -> FactorModel:
        with on_card(self.settings.device):
            return super().snapshot(wanted)

    def _on_host(self, array: Any) -> np.ndarray:
        return download(array)


def fold_in_rows(
    objective: Objective, data: Interactions, n_steps: int, out: np.ndarray, device: str
) -> None:
    """Fill ``out`` with the users' factors, by the steps and the draws of the CPU's fold-in."""
    with on_card(device) as card:
        vectors = pad_columns(upload(objective.item_vectors, card)[:, : objective.factors])
        loss = _objective(vectors, upload(objective.item_bias, card), objective)
        tables, everyone = Tables.of(objective.tables, card), Histories.of(data, card)
        tile = Tile.of(vectors.shape[1], objective.n_negatives)
        narrow = Tile.of(tile.stride)
        many = Tile.of(1)._replace(users=max(_KEYS_PER_PROGRAM, tile.users))
        for start in range(0, len(out), tables.most_groups(tile)):
            block = torch.from_numpy(out[start : start + tables.most_groups(tile)])
            count = len(block)
            histories = everyone._replace(indptr=everyone.indptr[start : start + count + 1].clone())
            rows = torch.arange(count, dtype=torch.int32, device=card)
            keys = torch.empty_like(rows, dtype=torch.int64)
            users = vectors.new_empty(count, tile.stride)
            squares = vectors.new_full((count,), START_SQUARES)

            many.launch(group.fill_keys, count, histories, keys)
            narrow.launch(group.walk_step, count, histories, vectors, users, None, 0.0)
            for step in range(n_steps):
                given = tables, histories, rows, users, keys
                draws = draw_negatives(*given, step, objective.n_negatives, tile)
                rate = FIRST_STEP * (1 - step / n_steps)
                arrays = loss, histories, draws, users, squares
                tile.launch(group.step_users, count, *arrays, step, rate)
            block.copy_(torch.hstack([users[:, : objective.factors], users.new_ones(count, 1)]))
