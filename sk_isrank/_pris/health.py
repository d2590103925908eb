"""Say so when a parameter has left a fit little better than a list of popular items."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._data.checks import warn
from .._kernels.arrays import vectors_of
from .factors import FactorModel
from .settings import TrainingData

# Healthy fits on public sets have a spread of 0.2 to 0.4, and use a third of their draws or more.
_FLAT_SPREAD, _FEW_DRAWS = 0.07, 0.25
_LOW_TEMPERATURE = 0.1
_SAMPLE = 256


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
