"""A whole fit: epochs, progress, stopping, and the final fold-in."""

import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
from tqdm.auto import tqdm

from .._factor_model import FactorModel
from .._kernels.compiler import on_compiling
from .data import TrainingData
from .partitions import PartitionedTrainer
from .progress import stage
from .settings import Settings
from .stopping import EarlyStopping
from .trainer import Trainer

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
