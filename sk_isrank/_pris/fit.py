"""A whole fit of the factors: epochs, early stopping, the final fold-in, and what it reports."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from .._data.checks import warn
from .._evaluation.holdouts import hold_out_at_random
from .._evaluation.measures import mean_ndcg
from .._kernels.arrays import vectors_of
from .._kernels.compiler import on_compiling
from .._kernels.devices import MOST_DRAWS_ON_GPU, require_gpu
from .._kernels.ranking import as_catalogue, top_items
from .._kernels.threads import team
from .factors import FactorModel
from .partitions import PartitionedTrainer
from .settings import Settings, TrainingData
from .trainer import Trainer

# More users would cost time, and data to train on, for the same decision.
_HELD_OUT_USERS = 5000

# Gets a function that returns the model after an epoch, and the arguments of implicit's callback.
Observer = Callable[[Callable[[], FactorModel], int, float, int, int], None]

AnyTrainer = Trainer | PartitionedTrainer

HISTORY_KEYS = ("loss", "validation_score", "effective_sample_size")

# Healthy fits on public sets have a spread of 0.2 to 0.4, and use a third of their draws or more.
_FLAT_SPREAD, _FEW_DRAWS = 0.07, 0.25
_LOW_TEMPERATURE = 0.1
_SAMPLE = 256


@contextmanager
def stage(name: str, is_shown: bool) -> Iterator[None]:
    """Write a stage's name when it starts, and its seconds when it ends."""
    began = time.perf_counter()
    if is_shown:
        print(f"{name} ...", end=" ", file=sys.stderr, flush=True)
    yield
    if is_shown:
        print(f"{time.perf_counter() - began:.1f} s", file=sys.stderr, flush=True)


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

    def score(self, trainer: AnyTrainer) -> float:
        """Return an epoch's NDCG on the held-out interactions."""
        model, hardware = trainer.snapshot(self.users), trainer.settings.hardware
        users = model.users[self.users]
        n = min(self.k, len(model.items))
        ids, _ = top_items(users, as_catalogue(model.items), n, self.seen, None, *hardware)
        score = mean_ndcg(ids, self.hidden)
        self.epochs_since_best += 1
        if score > self.best_score:
            self.best_model, self.best_score, self.epochs_since_best = model, score, 0
        return score

    @property
    def is_due(self) -> bool:
        """Whether the score has not improved for too long."""
        return self.epochs_since_best >= self.patience


def _history(rows: list[tuple[float, float, float]]) -> dict[str, np.ndarray]:
    return dict(zip(HISTORY_KEYS, np.reshape(rows, (-1, len(HISTORY_KEYS))).T.copy(), strict=True))


def _say_compiling() -> None:
    tqdm.write("Compiling the kernels for this machine, which later fits will reuse.", sys.stderr)


def check_gpu(settings: Settings) -> None:
    """Refuse to train on a GPU that is not there, or with settings that it cannot have."""
    if settings.device == "cpu":
        return
    if settings.n_partitions > 1:
        raise ValueError('n_partitions divides a fit between CPUs. Set it to 1, or device="cpu".')
    if settings.loss.n_negatives > MOST_DRAWS_ON_GPU:
        raise ValueError(
            f"n_negatives is past a GPU's limit of {MOST_DRAWS_ON_GPU:,}. Lower it, or set "
            'device="cpu".'
        )
    require_gpu(settings.device)


def start_training(
    data: TrainingData, settings: Settings, start: FactorModel, rng: np.random.Generator
) -> AnyTrainer:
    if settings.device != "cpu":
        check_gpu(settings)
        from .gpu import CardTrainer

        return CardTrainer(data, settings, start, rng)
    kind = PartitionedTrainer if settings.n_partitions > 1 else Trainer
    return kind(data, settings, start, rng)


def _whole_model(trainer: AnyTrainer, history: dict[str, np.ndarray]) -> FactorModel:
    return replace(trainer.snapshot(np.arange(trainer.data.matrix.shape[0])), history=history)


def run_epochs(
    trainer: AnyTrainer, stopping: EarlyStopping | None = None, observer: Observer | None = None
) -> FactorModel:
    """Return the model after the last epoch, or after the best one, without its users."""
    settings, rows, nobody = trainer.settings, [], np.empty(0, np.intp)
    progress = tqdm(total=settings.iterations, unit="epoch", disable=not settings.show_progress)
    with progress as bar, team(settings.num_threads):
        for epoch in range(settings.iterations):
            began = time.perf_counter()
            report = trainer.run_epoch()
            score = stopping.score(trainer) if stopping else np.nan
            rows.append((report.loss, score, report.effective_sample_size))
            bar.set_postfix(loss=f"{report.loss:.4f}", refresh=False)
            bar.update()
            if observer:
                model_of_epoch = partial(_whole_model, trainer.frozen(), _history(rows))
                elapsed = time.perf_counter() - began
                observer(model_of_epoch, epoch, elapsed, report.correct, report.skipped)
            if stopping and stopping.is_due:
                break
    model = stopping.best_model if stopping else trainer.snapshot(nobody)
    return replace(model, user_factors=None, history=_history(rows))


def fit_factors(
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
        matrix = stopping.training_matrix
        shown = TrainingData.of(
            matrix, settings.loss.use_values, data.item_counts, data.user_weights
        )
    with on_compiling(_say_compiling) if settings.show_progress else nullcontext():
        trainer = start_training(shown, settings, start, rng)
        model = run_epochs(trainer, stopping, observer)
    with stage("Computing the users' vectors", settings.show_progress):
        return replace(model, user_factors=trainer.finish(model, data.matrix))


def _personal_spread(model: FactorModel, data: TrainingData) -> float:
    """Return the standard deviation of the part of a score that differs between users."""
    entries = np.linspace(0, data.matrix.nnz - 1, _SAMPLE).astype(np.int64)
    users = vectors_of(model.users[np.searchsorted(data.matrix.indptr, entries, "right") - 1])
    items = vectors_of(model.items[data.matrix.indices[entries]])
    return float(np.einsum("ik,jk", users - users.mean(axis=0), items).std(axis=1).mean())


def warn_if_poor(model: FactorModel, data: TrainingData, automatic_penalty: float) -> None:
    """Warn of a symptom, if a parameter is far enough from its default to be the cause."""
    if data.matrix.nnz == 0:
        return
    loss, penalty = model.loss, model.loss.regularization
    advice = f'Try "auto", which is {automatic_penalty:.3f} here.'
    draws = model.history["effective_sample_size"][-1]
    is_narrow = 0 < draws < _FEW_DRAWS * loss.n_negatives and loss.importance_weighting
    is_stopped = np.isfinite(model.history["validation_score"]).any()
    if penalty > 2 * automatic_penalty and _personal_spread(model, data) < _FLAT_SPREAD:
        message = (
            f"regularization={penalty:g} shrank the vectors to almost nothing, so everyone gets "
            f"the popular items. {advice}"
        )
    elif is_narrow and loss.temperature < _LOW_TEMPERATURE:
        message = (
            f"temperature={loss.temperature:g} put the weight on only {draws:.1f} of "
            f"{loss.n_negatives} draws, which gives a poor ranking. Try 0.3 to 0.7."
        )
    elif is_narrow and penalty < automatic_penalty / 4 and not is_stopped:
        message = f"regularization={penalty:g} let the model learn its data by heart. {advice}"
    else:
        return
    warn(message, ConvergenceWarning)
