"""Early stopping on held-out interactions."""

import numpy as np
from scipy.sparse import csr_array

from .._evaluation.holdouts import hide_at_random
from .._evaluation.measures import mean_ndcg
from .._model import Model
from .._ranking.top_n import top_items
from .._validation.matrices import entry_rows, without

# More users would slow every epoch and take more data from training, for the same decision.
_MOST_USERS = 5000


class EarlyStopping:
    """Holds out interactions, scores each epoch on them, and remembers the best model."""

    def __init__(
        self, matrix: csr_array, share: float, patience: int, k: int, rng: np.random.Generator
    ) -> None:
        eligible = np.flatnonzero(np.diff(matrix.indptr) > 1)
        self.users = np.sort(rng.permutation(eligible)[:_MOST_USERS])
        self.seen, self.hidden = hide_at_random(matrix[self.users], share, rng)
        if self.hidden.nnz == 0:
            raise ValueError(
                "early_stopping found no interaction to hold out. Raise validation_fraction, or "
                "turn early_stopping off."
            )
        where = (self.users[entry_rows(self.hidden)], self.hidden.indices)
        held_out = csr_array((self.hidden.data, where), shape=matrix.shape)
        self.training_matrix = without(matrix, held_out)
        self.patience, self.k = patience, k
        self.best_model, self.best_score, self.epochs_since_best = Model(), -np.inf, 0

    def score(self, model: Model, num_threads: int) -> float:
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
