"""All that a fit produces, in one object, so that an estimator changes models in one step."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from ._kernels.draws import DrawTables
from ._kernels.group import Objective
from ._kernels.layout import vectors_of
from ._proposal import Proposal, tables_for
from .samplers._base import Sampler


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
        """Return the kernels' view of this loss, on the given items."""
        return Objective(
            item_vectors,
            item_bias,
            tables,
            len(tables.dimensions),
            self.n_negatives,
            self.temperature,
            self.importance_weighting,
            self.regularization,
        )


@dataclass(frozen=True, eq=False)
class Model:
    """A trained model. One whose factors a user assigned may lack any of the other parts."""

    user_factors: np.ndarray | None = None  # (users, factors + 1)
    item_factors: np.ndarray | None = None  # (items, factors + 1)
    item_counts: np.ndarray | None = None  # (items,) the number of users of each item
    item_squares: np.ndarray | None = None  # (items, 2) Adagrad's state, to continue training
    sampler: Sampler | None = None  # with its last proposal
    loss: Loss = Loss()
    fold_in_steps: int = 16
    history: dict[str, np.ndarray] = field(default_factory=dict)
    feature_names: np.ndarray | None = None

    @property
    def users(self) -> np.ndarray:
        """The user factors, which must exist."""
        return _required(self.user_factors)

    @property
    def items(self) -> np.ndarray:
        """The item factors, which must exist."""
        return _required(self.item_factors)

    @cached_property
    def tables(self) -> DrawTables:
        """The last proposal, ready for drawing; a uniform one if there is none."""
        n_items, factors = vectors_of(self.items).shape
        proposal = self.sampler.proposal_ if self.sampler else Proposal(np.ones(n_items))
        return tables_for(proposal, n_items, factors, self.loss.temperature)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "tables"}


def _required(factors: np.ndarray | None) -> np.ndarray:
    if factors is None:
        raise NotFittedError("This model is not fitted yet. Call 'fit' before using it.")
    return factors
