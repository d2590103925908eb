"""The interface of a term, the forms that its parts can take, and the users whom they score.

Each form has an exact way to rank, so a term needs no ranking code. ``docs/architecture.rst`` says
how to add one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

import numpy as np
from scipy.sparse import csr_array

from .._data.forecast import forecast, recent_shares
from .._data.matrices import FeatureMatrix
from .._data.pairs import Pairs
from .._data.stored import Reader
from .._evaluation.holdouts import HoldOut
from .._kernels.arrays import bias_of, frozen
from .._kernels.caching import cached_attribute
from .._kernels.own_items import Asking
from .._kernels.ranking import as_catalogue, pair_products
from .._kernels.sparse import entry_rows, locate, take_rows
from .._pris.factors import FactorModel
from .._pris.settings import Settings
from .links import Links

# The types of list, each with weights of its own. The last serves the users who have no vector.
ANYTHING, ONLY_NEW, ONLY_REPEATS, FALLBACK = "anything", "only_new", "only_repeats", "fallback"
PERSONAL = (ONLY_NEW, ANYTHING, ONLY_REPEATS)
# A live list is for a user who is here now: filling a basket, in the middle of a visit, or back
# after a pause. Its weights are under the type of list and one of these, and replace some of those
# for the night.
STATES = "in_basket", "in_session", "returning"

# A user without a vector gets the popular items. The bias alone would serve them badly, since
# training leaves much of an item's popularity in its vector.
POPULARITY = "popularity"

# From stored histories to those that the factors were trained on, such as through a pipeline.
Prepare = Callable[[csr_array], csr_array]
Result = TypeVar("Result")


def live_key(list_type: str, state: str) -> str:
    return f"{list_type}.{state}"


def states_of(gaps: np.ndarray, session_gap: float) -> np.ndarray:
    """Return places in ``STATES``, given the times since users' last events. NaN is past them."""
    return np.array([0, session_gap, np.inf]).searchsorted(gaps)


def unchanged(histories: csr_array) -> csr_array:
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
    now: np.ndarray | None = None  # The time of each live list, and NaN for any other.
    boosts: csr_array | None = None  # The logarithms of each list's own factors.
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

    @cached_attribute
    def histories(self) -> csr_array:
        """The same, as training saw them."""
        return self.prepare(self.owned)

    def asking(self, some: slice) -> Asking:
        """Return some of the users as the kernels of own items take them."""
        rows, items = frozen(self.rows[some], np.int64), self.factors.items
        now = np.full(len(rows), np.nan) if self.now is None else self.now[some]
        vectors = frozen(self.vectors, items.dtype)
        return Asking(frozen(now, np.float64), rows, vectors, as_catalogue(items))

    def once(self, compute: Callable[["Users"], Result]) -> Result:
        """Return a function of these users that several parts need, and compute it only once."""
        if compute not in self._computed:
            self._computed[compute] = compute(self)
        return cast(Result, self._computed[compute])

    def take(self, places: np.ndarray) -> "Users":
        pairs = self.pairs and self.pairs.take(places, self.pairs.has_times)
        names = "rows", "ids", "now", "boosts"
        return replace(self, pairs=pairs, **{n: take_rows(getattr(self, n), places) for n in names})


@dataclass(frozen=True, eq=False)
class Candidates:
    """Items to score, each for one of a batch of users."""

    users: Users
    owners: np.ndarray  # Places in the batch.
    items: np.ndarray

    @cached_attribute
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
        vectors = factors[self.items]
        bias_of(vectors)[:] = 0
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


# A basket that is k steps back counts (1 + k) ** -2, which is next to nothing past twenty.
RECENCY = Recency(tuple((1.0 + age) ** -2 for age in range(20)))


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

    # It returns a float32 row for each liked pair. A term's parts share one, which is made once.
    table: Callable[[Users], np.ndarray]
    weights: np.ndarray  # float32, of the columns
    of_any_kind: bool = False  # If so, the table has a row for each of the ``touched`` pairs.


class Given:
    """The values that a request brings for any of each user's items, as ``Users.boosts``."""


Part = Bias | Query | Latest | Linked | Own | Given


def log_shares(counts: np.ndarray) -> Bias:
    """Return the part ``POPULARITY``. A term may replace it with that of counts of its own."""
    return Bias(np.log((counts + 0.5) / (counts + 0.5).sum()))


class Rule(NamedTuple):
    """How the weight of one part is chosen, and how it is used."""

    default: float  # What it usually is, and stays in a log that is too small to choose on.
    spread: float  # How far from that it may well be: a standard deviation.
    shown_as: str  # The ``term`` of its rows in an explanation.
    grid: tuple[float, ...] = ()  # Weights to try by NDCG, where likelihood is a poor guide.
    is_cold: bool = False  # Whether it serves only items without events, and is judged on those.
    is_signed: bool = False  # Whether it may be negative.
    lists: tuple[str, ...] = PERSONAL
    is_live: bool = False  # Whether it counts only in live lists, and so may read ``Users.now``.
    # Whether it is a bias that describes the present. A visitor's history is recent and already
    # reflects it, so fold-in allows for it.
    is_current: bool = False
    # Its weight in the log of an item's chance if taste tells nothing. With these weights, a
    # term's parts make a baseline that the model must not lose to.
    baseline_weight: float = 0.0
    parameter: str | None = None  # The entry of ``Inputs.params`` that can fix the weight.


@dataclass(frozen=True, eq=False)
class Inputs:
    """What a fit or an update learns from."""

    pairs: Pairs
    settings: Settings
    params: Mapping[str, Any] = field(default_factory=dict)  # The estimators', once checked.
    item_features: FeatureMatrix | None = None
    user_features: FeatureMatrix | None = None
    prepare: Prepare = unchanged
    # The numbers of users and items in the events, if tables of features add others after them.
    logged_shape: tuple[int, int] | None = None
    is_summarized: bool = False  # Whether a fit measures its terms and the baselines.
    is_partial: bool = False  # Whether an update lacks the histories that have not changed.
    is_slight: bool = False  # Whether an update is too small to be worth a pass over the log.
    previous: Pairs | None = None  # The pairs before an update, if they are known.

    @cached_attribute
    def histories(self) -> csr_array:
        return self.prepare(self.pairs.matrix)

    @property
    def is_sequential(self) -> bool:
        """Whether the model may learn from the order of the events."""
        return self.pairs.has_times and bool(self.params.get("sequential"))

    @property
    def trained_shape(self) -> tuple[int, int]:
        """The numbers of users and items that the factors are trained on."""
        return self.logged_shape or self.pairs.matrix.shape

    @cached_attribute
    def counts(self) -> np.ndarray:
        """Each item's number of users among the pairs."""
        return self.pairs.item_totals(np.ones(self.pairs.matrix.nnz, bool))

    @cached_attribute
    def forecast(self) -> tuple[np.ndarray, float]:
        """Each item's share of the next events, and the half-life behind that."""
        half_life = self.given("half_life")
        if half_life is None:
            return forecast(self.pairs)
        return recent_shares(self.pairs, half_life), half_life

    def given(self, parameter: str | None) -> float | None:
        """Return a parameter's number, or None if it is "auto" or there is no such parameter."""
        value = self.params.get(parameter or "")
        return None if value in (None, "auto") else float(value)


class Trial(NamedTuple):
    """A short fit without the held-out events."""

    inputs: Inputs
    factors: FactorModel
    held: HoldOut


class Term(ABC):
    """One source of evidence in the score: a frozen dataclass of numbers, arrays and links."""

    name: ClassVar[str]  # In model files.
    title: ClassVar[str]  # In a summary.
    rules: ClassVar[Mapping[str, Rule]]  # By the name of each part, which is its key in weights_.
    needs_order: ClassVar[bool] = False  # Whether its parts read the times of ``Users.events``.

    @classmethod
    @abstractmethod
    def is_wanted(cls, inputs: Inputs) -> bool:
        """Say whether the parameters and the data of a fit ask for this term."""

    @classmethod
    @abstractmethod
    def fit(cls, inputs: Inputs, factors: FactorModel) -> Self:
        """Learn the term, beside factors that were trained on the same inputs."""

    @abstractmethod
    def parts(self, factors: FactorModel) -> dict[str, Part]:
        """Return the parts by name, without their weights. They must not copy from the factors."""

    @abstractmethod
    def select(self, users: np.ndarray, items: np.ndarray) -> Self:
        """Return the term for the users and the items at some positions, with the same values."""

    @classmethod
    @abstractmethod
    def unpack(cls, stored: Reader, factors: FactorModel) -> Self:
        """Read the fields from a file, and check them."""

    def update(self, inputs: Inputs, factors: FactorModel, changed: np.ndarray) -> Self:
        """Return the term after some users' histories have changed, and perhaps with new items."""
        return self.relearn(inputs, factors)

    def relearn(self, inputs: Inputs, factors: FactorModel) -> Self:
        """Return the term of other inputs, with its fit's choices and no trace of a past user."""
        return self.fit(inputs, factors)

    # The methods below concern the trial, and their defaults suit most terms.

    @classmethod
    def least_gain(cls, inputs: Inputs) -> float | None:
        """Return what the term must gain to be kept, in nats for each held-out user, or None.

        With 0, any clear gain will do. A costly term asks for more, and so needs a trial.
        """
        return None

    @classmethod
    def fit_trial(cls, inputs: Inputs, factors: FactorModel, trial: Trial) -> Self:
        """Return the term as the trial serves it. Its parts must not reflect a held-out event."""
        return cls.fit(trial.inputs, trial.factors)

    def refine(self, trial: Trial) -> Self:
        """Return the trial's term after the work that is done only if it has shown a gain."""
        return self

    def after_trial(self, inputs: Inputs, factors: FactorModel, n_missed: int) -> Self:
        """Return the term of the whole log, given that of a trial that lacked some pairs."""
        return self.relearn(inputs, factors)
