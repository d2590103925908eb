"""A whole fit of the factors: epochs, progress, early stopping, and the final fold-in."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from tqdm.auto import tqdm

from .._evaluation.holdouts import hold_out_at_random
from .._evaluation.measures import mean_ndcg
from .._kernels.compiler import on_compiling
from .._kernels.ranking import top_items
from .factors import FactorModel
from .partitions import PartitionedTrainer
from .settings import Settings, TrainingData
from .trainer import Trainer


@contextmanager
def stage(name: str, is_shown: bool) -> Iterator[None]:
    """Write a stage's name when it starts, and its seconds when it ends."""
    began = time.perf_counter()
    if is_shown:
        print(f"{name} ...", end=" ", file=sys.stderr, flush=True)
    yield
    if is_shown:
        print(f"{time.perf_counter() - began:.1f} s", file=sys.stderr, flush=True)


# More users would cost time, and data to train on, for the same decision.
_HELD_OUT_USERS = 5000


class EarlyStopping:
    """Holds out interactions, scores each epoch on them, and remembers the best model."""

    def __init__(
        self, matrix: csr_array, share: float, patience: int, k: int, rng: np.random.Generator
    ) -> None:
        self.training_matrix, hidden = hold_out_at_random(matrix, share, rng, _HELD_OUT_USERS)
        self.users = np.flatnonzero(np.diff(hidden.indptr))
        self.seen, self.hidden = self.training_matrix[self.users], hidden[self.users]
        if self.hidden.nnz == 0:
            raise ValueError(
                "early_stopping found no interaction to hold out. Raise validation_fraction, or "
                "turn early_stopping off."
            )
        self.patience, self.k = patience, k
        self.best_model, self.best_score, self.epochs_since_best = FactorModel(), -np.inf, 0

    def score(self, model: FactorModel, num_threads: int) -> float:
        """Return an epoch's NDCG on the held-out interactions."""
        ids, _ = top_items(
            model.users[self.users],
            model.items,
            min(self.k, len(model.items)),
            excluded=self.seen,
            num_threads=num_threads,
        )
        score = mean_ndcg(ids, self.hidden)
        self.epochs_since_best += 1
        if score > self.best_score:
            self.best_model, self.best_score, self.epochs_since_best = model, score, 0
        return score

    @property
    def is_due(self) -> bool:
        """Whether the score has not improved for too long."""
        return self.epochs_since_best >= self.patience


# Gets the model after an epoch, and the arguments of implicit's callback.
Observer = Callable[[FactorModel, int, float, int, int], None]

HISTORY_KEYS = ("loss", "validation_score", "effective_sample_size")


def _history(rows: list[tuple[float, float, float]]) -> dict[str, np.ndarray]:
    return dict(zip(HISTORY_KEYS, np.reshape(rows, (-1, len(HISTORY_KEYS))).T.copy(), strict=True))


def _say_compiling() -> None:
    tqdm.write("Compiling the kernels for this machine, which later fits will reuse.", sys.stderr)


def start_training(
    data: TrainingData, settings: Settings, start: FactorModel, rng: np.random.Generator
) -> Trainer | PartitionedTrainer:
    """Return the trainer that the settings ask for."""
    kind = PartitionedTrainer if settings.n_partitions > 1 else Trainer
    return kind(data, settings, start, rng)


def run_epochs(
    trainer: Trainer | PartitionedTrainer,
    stopping: EarlyStopping | None = None,
    observer: Observer | None = None,
) -> FactorModel:
    """Return the model after the last epoch, or after the best one, without its users."""
    settings, rows, nobody = trainer.settings, [], np.empty(0, np.intp)
    wanted = stopping.users if stopping else nobody
    wanted = np.arange(trainer.data.matrix.shape[0]) if observer else wanted
    with tqdm(total=settings.iterations, unit="epoch", disable=not settings.show_progress) as bar:
        for epoch in range(settings.iterations):
            began = time.perf_counter()
            report = trainer.run_epoch()
            model = trainer.snapshot(wanted) if stopping or observer else FactorModel()
            score = stopping.score(model, settings.num_threads) if stopping else np.nan
            rows.append((report.loss, score, report.effective_sample_size))
            bar.set_postfix(loss=f"{report.loss:.4f}", refresh=False)
            bar.update()
            if observer:
                model = replace(model, history=_history(rows))
                observer(model, epoch, time.perf_counter() - began, report.correct, report.skipped)
            if stopping and stopping.is_due:
                break
    model = stopping.best_model if stopping else trainer.snapshot(nobody)
    return replace(model, user_factors=None, history=_history(rows))


def fit_model(
    data: TrainingData,
    settings: Settings,
    start: FactorModel,
    rng: np.random.Generator,
    stopping: EarlyStopping | None = None,
    observer: Observer | None = None,
) -> FactorModel:
    """Train. Every user's vector is then the fold-in of their history."""
    shown = data
    if stopping:
        shown = TrainingData.of(
            stopping.training_matrix, settings.loss.use_values, data.item_counts, data.user_weights
        )
    with on_compiling(_say_compiling) if settings.show_progress else nullcontext():
        trainer = start_training(shown, settings, start, rng)
        model = run_epochs(trainer, stopping, observer)
    with stage("Computing the users' vectors", settings.show_progress):
        return replace(model, user_factors=trainer.finish(model, data.matrix))
