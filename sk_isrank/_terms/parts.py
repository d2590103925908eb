"""The forms that a part of a score can take, and the users for whom it is computed.

Each form has an exact way to rank, so a term that is made of them needs no ranking code.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

import numpy as np
from scipy.sparse import csr_array

from .._data.pairs import Pairs
from .._data.timelines import Timelines
from .._kernels.arrays import bias_of
from .._kernels.ranking import pair_products
from .._kernels.sparse import entry_rows, locate
from .._pris.factors import FactorModel
from .links import Links

# A user without a vector gets the popular items. The bias alone would serve them badly, since
# training leaves much of an item's popularity in its vector.
POPULARITY = "popularity"

# From stored histories to those that the factors were trained on, such as through a pipeline.
Prepare = Callable[[csr_array], csr_array]
Result = TypeVar("Result")


def unchanged(histories: csr_array) -> csr_array:
    """Prepare histories that need no preparation."""
    return histories


@dataclass(eq=False)
class Users:
    """A batch of users or visitors, one for each list."""

    factors: FactorModel
    num_threads: int
    vectors: np.ndarray  # User factors: the model's own, or the visitors' by fold-in.
    rows: np.ndarray  # Each user's row of the vectors, or -1 for an unknown user.
    ids: np.ndarray  # Each user's position in the model, or -1 for a visitor.
    pairs: Pairs | None = None  # Their histories, if the score needs any.
    prepare: Prepare = unchanged
    _computed: dict[object, object] = field(default_factory=dict, init=False)

    @property
    def owned(self) -> csr_array:
        """The items that each user has had, by any kind of event that shows interest."""
        return self.events.matrix

    @property
    def events(self) -> Pairs:
        """Their histories, which the request must have brought."""
        assert self.pairs is not None
        return self.pairs

    @property
    def liking(self) -> "Users":
        """The same users, with only their events of the target kinds."""
        return self if self.events.liked is self.pairs else self._liking

    @cached_property
    def _liking(self) -> "Users":
        return replace(self, pairs=self.events.liked)

    @cached_property
    def histories(self) -> csr_array:
        """The same, as training saw them."""
        return self.prepare(self.owned)

    @cached_property
    def timelines(self) -> Timelines:
        """The same, as baskets in order. Only a term that ``needs_order`` may ask for them."""
        return Timelines.of(self.events)

    def tastes(self, pairs: csr_array) -> np.ndarray:
        """Return the taste for each entry of a matrix that has a row for each user."""
        rows, items = np.maximum(self.rows, 0)[entry_rows(pairs)], self.factors.items
        return pair_products(self.vectors, rows, items, pairs.indices, self.num_threads)

    def once(self, compute: Callable[["Users"], Result]) -> Result:
        """Return a function of these users that several parts need, and compute it only once."""
        if compute not in self._computed:
            self._computed[compute] = compute(self)
        return cast(Result, self._computed[compute])

    def take(self, places: np.ndarray) -> "Users":
        """Return some of the users."""
        pairs = self.pairs and self.pairs.take(places, self.pairs.has_times)
        return replace(self, rows=self.rows[places], ids=self.ids[places], pairs=pairs)


@dataclass(frozen=True, eq=False)
class Candidates:
    """Items to score, each for one of a batch of users."""

    users: Users
    owners: np.ndarray  # Places in the batch.
    items: np.ndarray

    @cached_property
    def own(self) -> tuple[np.ndarray, np.ndarray]:
        """The candidates that their user has touched, and their entries among those pairs."""
        entries, is_own = locate(self.users.events.touched, self.owners, self.items)
        return np.flatnonzero(is_own), entries[is_own]

    def take(self, places: np.ndarray) -> "Candidates":
        """Return some of the candidates, with only the users who have one."""
        distinct, owners = np.unique(self.owners[places], return_inverse=True)
        return Candidates(self.users.take(distinct), owners, self.items[places])

    def likeness(self, histories: csr_array) -> np.ndarray:
        """Return the product of each entry's item vector with that of its row's candidate."""
        factors, threads = self.users.factors.items, self.users.num_threads
        bias_of(vectors := factors[self.items])[:] = 0
        return pair_products(vectors, entry_rows(histories), factors, histories.indices, threads)


class Bias(NamedTuple):
    """A value for each item, which is the same for every user."""

    values: np.ndarray


class Query(NamedTuple):
    """A vector for each user, with 0 in the last column, times the item's factors."""

    vectors: Callable[[Users], np.ndarray]


@dataclass(frozen=True, eq=False)
class Recency:
    """A weighted mean over a user's baskets, which gives each item of their history a share."""

    by_age: tuple[float, ...]  # The weight of the latest basket, of the one before, and so on.
    basket_power: float = 1.0  # An item's share is its basket's, over the size to this power.
    scale: float = 1.0


class Latest(NamedTuple):
    """Means of the vectors of the user's latest items, times the item's vector."""

    recencies: tuple[Recency, ...]  # Only layers can take more than one.
    # What each history item adds to the value, with a row for each candidate. It gets the users'
    # shares under each recency.
    reasons: Callable[[Candidates, list[csr_array]], csr_array]
    vectors: np.ndarray | None = None  # (items, a multiple of 16) by default those of the factors
    layers: tuple[np.ndarray, ...] = ()  # Gated layers, which turn the means into a unit vector.
    scale: float = 1.0


class Linked(NamedTuple):
    """The sum of the links into an item from the user's history. Its weight cannot be negative."""

    links: Links
    # By default each history item counts once.
    shares: Recency | Callable[[Users], csr_array] | None = None
    is_rooted: bool = False  # Whether the value is the square root of the sum.
    scales: np.ndarray | None = None  # (items,) They multiply the value.


class Own(NamedTuple):
    """A value for each of a user's own items, and 0 for every other item."""

    # It gets users with only their target events, and gives a value for each entry of ``owned``.
    values: Callable[[Users], np.ndarray]
    # If so, it gets all their events, and gives a value for each of the ``touched`` pairs.
    of_any_kind: bool = False


Part = Bias | Query | Latest | Linked | Own


def log_shares(counts: np.ndarray) -> Bias:
    """Return the part ``POPULARITY``. A term may replace it with that of counts of its own."""
    return Bias(np.log((counts + 0.5) / (counts + 0.5).sum()))
