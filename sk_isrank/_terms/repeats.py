"""Repeats: how likely a user is to take one of their own items again."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from .._data.pairs import Pairs
from .._data.stored import LARGEST, Reader
from .._evaluation.baselines import best_own_half_life
from .._kernels.sparse import entry_rows
from .._pris.factors import FactorModel
from .curves import Curves
from .term import ANYTHING, ONLY_REPEATS, Inputs, Own, Part, Rule, Term, Trial, Users

# In an item's recency, each basket counts this much of the one after it.
_DECAY = 0.85
# In the own history, an event whose weight has decayed to this is hardly told from none.
_FADED = 1e-3


def _rule(default: float, *lists: str) -> Rule:
    # The spread is wide: where nobody takes an item twice, these are large and negative.
    return Rule(default, 3.0, "repeats", is_signed=True, lists=(ANYTHING, *lists))


def return_rates_of(pairs: Pairs) -> np.ndarray:
    """Return the smoothed share of each item's users who came back for it."""
    is_new_time = np.append(False, pairs.times[1:] != pairs.times[:-1])
    starts = pairs.starts[:-1]
    is_new_time[starts] = False
    came_back = np.logical_or.reduceat(is_new_time, starts)
    return pairs.item_means(came_back, (came_back.sum() + 1) / (len(came_back) + 1))


@dataclass(frozen=True, eq=False)
class Repeats(Term):
    """The parts that ``repeats`` adds to the scores of a user's own items."""

    return_rates: np.ndarray
    counts: np.ndarray
    half_life: float  # Of the user's own events, as a share of the log's duration.
    duration: float
    curves: Curves | None  # A model of format 3 or older has none, and marks two baskets instead.

    name: ClassVar = "repeats"
    title: ClassVar = "repeats"
    # The first six rank a user's own items. The others weigh those against new items.
    rules: ClassVar = {
        "repeat_frequency": _rule(0.35, ONLY_REPEATS),
        "repeat_recency": _rule(0.35, ONLY_REPEATS),
        "repeat_steps": _rule(0.0, ONLY_REPEATS),
        "repeat_age": _rule(0.3, ONLY_REPEATS)._replace(is_live=True),
        "repeat_history": _rule(0.0, ONLY_REPEATS)._replace(baseline_weight=1),
        "repeat_rate": _rule(0.15, ONLY_REPEATS),
        "repeat": _rule(0.7),
        "repeat_taste": _rule(0.0),
        "repeat_count": _rule(0.0),
        # Many baskets with few distinct items mark a user who tends to repeat.
        "repeat_baskets": _rule(0.0),
        "repeat_items": _rule(0.0),
    }
    needs_order: ClassVar = True

    def __post_init__(self) -> None:
        if self.curves is None:
            marks = {"repeat_steps": "repeat_latest", "repeat_age": "repeat_previous"}
            rules = {marks.get(n, n): r._replace(is_live=False) for n, r in self.rules.items()}
            object.__setattr__(self, "rules", rules)

    @classmethod
    def is_wanted(cls, inputs: Inputs) -> bool:
        wish = inputs.params.get("repeats", False)
        return wish is True or (wish == "auto" and inputs.pairs.liked.repeat_share > 0)

    @classmethod
    def fit(cls, inputs: Inputs, factors: FactorModel) -> Self:
        return cls._fit_counts(inputs, best_own_half_life(None), Curves.learn(inputs.pairs.liked))

    @classmethod
    def fit_trial(cls, inputs: Inputs, factors: FactorModel, trial: Trial) -> Self:
        """The curves' few numbers tell nothing of any one event, so it can have the final ones."""
        curves = Curves.learn(inputs.pairs.liked)
        return cls._fit_counts(trial.inputs, best_own_half_life(trial.held), curves)

    @classmethod
    def _fit_counts(cls, inputs: Inputs, half_life: float, curves: Curves | None) -> Self:
        rates = return_rates_of(inputs.pairs.liked)
        return cls(rates, inputs.counts, half_life, inputs.pairs.span.duration, curves)

    def after_trial(self, inputs: Inputs, factors: FactorModel, n_missed: int) -> Self:
        return self._fit_counts(inputs, self.half_life, self.curves)

    def update(self, inputs: Inputs, factors: FactorModel, changed: np.ndarray) -> Self:
        return self._fit_counts(inputs, self.half_life, self.curves)

    def relearn(self, inputs: Inputs, factors: FactorModel) -> Self:
        curves = self.curves and Curves.learn(inputs.pairs.liked)
        return self._fit_counts(inputs, self.half_life, curves)

    def _own_history(self, users: Users) -> np.ndarray:
        totals = users.timelines.decayed_totals(self.half_life * self.duration)
        return np.asarray(np.log1p(totals / _FADED))

    def parts(self, factors: FactorModel) -> dict[str, Part]:
        if (curves := self.curves) is None:
            by_latest = {
                "repeat_latest": Own(lambda u: u.timelines.totals(u.timelines.ages == 0)),
                "repeat_previous": Own(lambda u: u.timelines.totals(u.timelines.ages == 1)),
            }
        else:
            by_latest = {
                "repeat_steps": Own(lambda u: curves.of_steps(u.timelines, 0)),
                "repeat_age": Own(lambda u: curves.of_ages(u.timelines, 0, u.now)),
            }
        return {
            "repeat_frequency": Own(lambda u: np.log1p(u.timelines.totals())),
            "repeat_recency": Own(lambda u: np.log1p(u.timelines.totals(_DECAY**u.timelines.ages))),
            **by_latest,
            "repeat_history": Own(self._own_history),
            "repeat_rate": Own(lambda u: np.log(self.return_rates[u.owned.indices])),
            "repeat": Own(lambda u: np.ones(u.owned.nnz)),
            "repeat_taste": Own(lambda u: u.tastes(u.owned)),
            "repeat_count": Own(lambda u: np.log1p(self.counts[u.owned.indices])),
            "repeat_baskets": Own(lambda u: np.log1p(u.timelines.n_baskets)[entry_rows(u.owned)]),
            "repeat_items": Own(lambda u: np.log1p(np.diff(u.owned.indptr))[entry_rows(u.owned)]),
        }

    def select(self, users: np.ndarray, items: np.ndarray) -> Self:
        return replace(self, return_rates=self.return_rates[items], counts=self.counts[items])

    @classmethod
    def unpack(cls, stored: Reader, factors: FactorModel) -> Self:
        rates = stored.array("return_rates", float, len(factors.items), low=1 / LARGEST, high=1)
        counts = stored.array("counts", float, len(rates), low=0, high=LARGEST)
        half_life = float(stored.array("half_life", float, low=1e-6, high=1e6))
        duration = float(stored.array("duration", float, low=5e-324))
        return cls(rates, counts, half_life, duration, Curves.read(stored.within("curves"), 1))
