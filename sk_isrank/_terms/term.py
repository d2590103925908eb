"""The interface of a term of the score. ``docs/architecture.rst`` says how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from .._data.forecast import forecast, recent_shares
from .._data.matrices import FeatureMatrix
from .._data.pairs import Pairs
from .._data.stored import Reader
from .._evaluation.holdouts import HoldOut
from .._pris.factors import FactorModel
from .._pris.settings import Settings
from .parts import Part, Prepare, unchanged

# The types of list, each with weights of its own. The last serves the users who have no vector.
ANYTHING, ONLY_NEW, ONLY_REPEATS, FALLBACK = "anything", "only_new", "only_repeats", "fallback"
PERSONAL = (ONLY_NEW, ANYTHING, ONLY_REPEATS)


class Rule(NamedTuple):
    """How the weight of one part is chosen, and how it is used."""

    default: float  # What it usually is, and stays in a log that is too small to choose on.
    spread: float  # How far from that it may well be: a standard deviation.
    shown_as: str  # The ``term`` of its rows in an explanation.
    grid: tuple[float, ...] = ()  # Weights to try by NDCG, where likelihood is a poor guide.
    is_cold: bool = False  # Whether it serves only items without events, and is judged on those.
    is_signed: bool = False  # Whether it may be negative.
    lists: tuple[str, ...] = PERSONAL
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
    is_partial: bool = False  # Whether an update lacks the histories that have not changed.
    previous: Pairs | None = None  # The pairs before an update, if they are known.

    @cached_property
    def histories(self) -> csr_array:
        """The pairs as the factors are trained on them."""
        return self.prepare(self.pairs.matrix)

    @property
    def trained_shape(self) -> tuple[int, int]:
        """The numbers of users and items that the factors are trained on."""
        return self.logged_shape or self.pairs.matrix.shape

    @cached_property
    def counts(self) -> np.ndarray:
        """Each item's number of users among the pairs."""
        return self.pairs.item_totals(np.ones(self.pairs.matrix.nnz, bool))

    @cached_property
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
    needs_order: ClassVar[bool] = False  # Whether its parts read ``Users.timelines``.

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
