"""All that a fit produces, in one object, so that an estimator changes models in one step."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.exceptions import NotFittedError

from ._kernels.arrays import frozen
from ._kernels.draws import DrawTables
from ._kernels.group import Interactions, Objective
from ._kernels.layout import vectors_of
from ._proposal import Proposal, tables_for
from ._sparse import make_csr
from .samplers._base import Sampler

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
class Links:
    """A canonical items x items matrix. A history's rows, times the weight, add to its scores."""

    indptr: np.ndarray  # int64
    indices: np.ndarray  # int32
    strengths: np.ndarray  # float32, positive
    n_neighbors: int
    weight: float
    staleness: int = 0  # The size, in entries, of the updates that they have not learned from.

    @classmethod
    def of(cls, matrix: csr_array, n_neighbors: int, weight: float) -> "Links":
        """Return the links in a matrix."""
        indptr, indices = np.asarray(matrix.indptr, np.int64), np.asarray(matrix.indices, np.int32)
        return cls(indptr, indices, matrix.data, n_neighbors, weight)

    @property
    def matrix(self) -> csr_array:
        """The strengths, from each row's item to each column's."""
        return make_csr(self.strengths, self.indices, self.indptr, (len(self.indptr) - 1,) * 2)

    def with_weight(self, weight: float) -> "Links":
        """Return the same links with another weight."""
        return replace(self, weight=weight)

    def grown(self, n_items: int) -> "Links":
        """Return the same links among more items, of which the new ones have none."""
        return replace(
            self, indptr=np.pad(self.indptr, (0, n_items + 1 - len(self.indptr)), "edge")
        )

    def between(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the strengths of some links, with 0 where there is none."""
        return self.matrix[sources, targets] if len(sources) else np.empty(0, np.float32)

    def for_kernels(self) -> Interactions:
        """Return the kernels' view."""
        return Interactions(
            frozen(self.indptr, np.int64),
            frozen(self.indices, np.int32),
            frozen(self.strengths, np.float32),
        )


class FeatureWeights(NamedTuple):
    """How much the features count. The defaults are typical, and serve data too small to tell."""

    warm_look_alikes: float = 0.0
    cold_look_alikes: float = 2.0
    level: float = -0.5  # Added to the score of an item without events.
    patience: float = 1.0  # Features have a quarter share in an item with this many users.


@dataclass(frozen=True, eq=False)
class Features:
    """What the items' features add to a model. Its item factors already have their share."""

    matrix: csr_array  # (items, features) as given
    groups: np.ndarray  # (features,) the table's column, or the matrix, that each came from
    group_weights: np.ndarray  # (groups,)
    scales: np.ndarray  # (features,) 0 for one that the coefficients have not learned from
    coefficients: np.ndarray  # (1 + scaled features, factors + 1) the mean row comes first
    look_alikes: Links  # The strengths into an item add up to less than 1.
    weights: FeatureWeights
    is_launched: np.ndarray  # (items,) whether it has been served without events since the fit
    shares: np.ndarray  # (items,) from 1 without events, to 0 with many or without features

    def bonus(self, warm: float) -> Links:
        """Return the look-alikes, with each target's weight under the root."""
        if warm not in self._bonuses:
            cold, links = self.weights.cold_look_alikes, self.look_alikes
            squares = ((warm + self.shares * (cold - warm)) ** 2).astype(np.float32)
            strengths = links.strengths * squares[links.indices]
            self._bonuses[warm] = replace(links, strengths=strengths, weight=1.0)
        return self._bonuses[warm]

    @cached_property
    def _bonuses(self) -> dict[float, Links]:
        return {}

    @cached_property
    def shifts(self) -> np.ndarray:
        """What the level adds to each item's score. It makes up for a bonus, so it is no bias."""
        return self.shares.astype(np.float64) * self.weights.level

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, eq=False)
class Popularity:
    """What serves a user without a vector."""

    counts: np.ndarray  # (items,)
    dtype: np.dtype

    @cached_property
    def scores(self) -> np.ndarray:
        """The logarithm of each item's smoothed share."""
        smoothed = self.counts + 0.5
        return np.log(smoothed / smoothed.sum()).astype(self.dtype)

    @cached_property
    def order(self) -> np.ndarray:
        """The items, best first."""
        return np.argsort(-self.scores, kind="stable")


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
    links: Links | None = None
    features: Features | None = None

    @property
    def needs_histories(self) -> bool:
        """Whether a score depends on the user's history, and not only on their vector."""
        return self.links is not None or self.features is not None

    @property
    def users(self) -> np.ndarray:
        """The user factors, which must exist."""
        return _required(self.user_factors)

    @property
    def items(self) -> np.ndarray:
        """The item factors, which must exist."""
        return _required(self.item_factors)

    @cached_property
    def popularity(self) -> Popularity | None:
        """The popular list, unless the factors came without counts."""
        return None if self.item_counts is None else Popularity(self.item_counts, self.items.dtype)

    @cached_property
    def tables(self) -> DrawTables:
        """The last proposal, ready for drawing; a uniform one if there is none."""
        n_items, factors = vectors_of(self.items).shape
        proposal = self.sampler.proposal_ if self.sampler else Proposal(np.ones(n_items))
        if self.features is not None and self.item_counts is not None:
            # An item that nobody could take is no sign of what a user dislikes.
            weights = proposal.item_weights * np.where(self.item_counts > 0, 1, _NEVER)
            proposal = Proposal(weights, proposal.labels, proposal.centres)
        return tables_for(proposal, n_items, factors, self.loss.temperature)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def _required(factors: np.ndarray | None) -> np.ndarray:
    if factors is None:
        raise NotFittedError("This model is not fitted yet. Call 'fit' before using it.")
    return factors
