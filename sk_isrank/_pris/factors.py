"""What PRIS learns: the factors, and all that training and fold-in need to go on from them."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from .._kernels.arrays import vectors_of
from .._kernels.caching import cached_attribute
from .._kernels.draws import DrawTables
from .._kernels.group import Objective
from ..samplers._base import Proposal, Sampler, tables_for

_NEVER = 1e-20


@dataclass(frozen=True)
class Loss:
    """The settings that define the loss. Fold-in must minimise the one that training did."""

    n_negatives: int = 64
    temperature: float = 0.4
    importance_weighting: bool = True
    regularization: float = 0.06
    use_values: bool = False

    def objective(
        self, item_vectors: np.ndarray, item_bias: np.ndarray, tables: DrawTables
    ) -> Objective:
        softmax = self.n_negatives, self.temperature, self.importance_weighting
        factors = len(tables.dimensions)
        return Objective(item_vectors, item_bias, tables, factors, *softmax, self.regularization)


@dataclass(frozen=True, eq=False)
class FactorModel:
    """Trained factors. Those that a user assigned may lack any of the other fields."""

    user_factors: np.ndarray | None = None  # (users, factors + 1)
    item_factors: np.ndarray | None = None  # (items, factors + 1)
    item_counts: np.ndarray | None = None  # (items,) the number of users of each item
    item_squares: np.ndarray | None = None  # (items, 2) Adagrad's state, to continue training
    sampler: Sampler | None = None  # with its last proposal
    loss: Loss = Loss()
    fold_in_steps: int = 16
    history: dict[str, np.ndarray] = field(default_factory=dict)
    feature_names: np.ndarray | None = None
    # With item features: the share of each item's row that is predicted from them, and not trained.
    predicted_shares: np.ndarray | None = None

    @property
    def users(self) -> np.ndarray:
        return _required(self.user_factors)

    @property
    def items(self) -> np.ndarray:
        return _required(self.item_factors)

    @property
    def counts(self) -> np.ndarray:
        return _required(self.item_counts)

    @cached_attribute
    def tables(self) -> DrawTables:
        """The last proposal, ready for drawing; a uniform one if there is none."""
        n_items, factors = vectors_of(self.items).shape
        proposal = self.sampler.proposal_ if self.sampler else Proposal(np.ones(n_items))
        if self.predicted_shares is not None and self.item_counts is not None:
            # An item that nobody could take is no sign of what a user dislikes.
            weights = proposal.item_weights * np.where(self.item_counts > 0, 1, _NEVER)
            proposal = Proposal(weights, proposal.labels, proposal.centres)
        return tables_for(proposal, n_items, factors, self.loss.temperature)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the draw tables, which a worker makes more quickly than it receives them."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def _required(factors: np.ndarray | None) -> np.ndarray:
    if factors is None:
        raise NotFittedError("This model is not fitted yet. Call 'fit' before using it.")
    return factors
