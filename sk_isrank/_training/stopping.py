"""Early stopping on held-out interactions."""

import numpy as np
from scipy.sparse import csr_array

from .._evaluation.holdouts import hold_out_at_random
from .._evaluation.measures import mean_ndcg
from .._factor_model import FactorModel
from .._ranking.top_n import top_items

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
