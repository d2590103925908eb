"""Repeats: how likely a user is to take one of their own items again."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from .._data.pairs import Pairs
from .._data.stored import LARGEST, Reader
from .._data.timelines import for_each_timeline
from .._evaluation.baselines import best_own_half_life
from .._kernels.caching import cached_attribute
from .._kernels.histories import UserBlock
from .._kernels.own_items import N_REPEAT_COLUMNS, describe_repeats
from .._pris.factors import FactorModel
from .curves import NO_CURVES, Curves
from .term import ANYTHING, ONLY_REPEATS, Inputs, Own, Part, Rule, Term, Trial, Users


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
    # They are in the order of the kernel's columns. The first six rank a user's own items, and the
    # others weigh those against new items.
    rules: ClassVar = {
        "repeat_frequency": _rule(0.35, ONLY_REPEATS),
        "repeat_recency": _rule(0.35, ONLY_REPEATS),
        "repeat_steps": _rule(0.0, ONLY_REPEATS),
        "repeat_age": _rule(0.3, ONLY_REPEATS)._replace(is_live=True),
        "repeat_history": _rule(0.0, ONLY_REPEATS)._replace(baseline_weight=1),
        "repeat_rate": _rule(0.15, ONLY_REPEATS),
        "repeat": _rule(0.7),
        "repeat_count": _rule(0.0),
        "repeat_taste": _rule(0.0),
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

    @cached_attribute
    def _by_item(self) -> np.ndarray:
        ones = np.ones(len(self.counts))
        columns = np.log(self.return_rates), ones, np.log1p(self.counts)
        return np.stack(columns, axis=1, dtype=np.float32)

    def _table(self, users: Users) -> np.ndarray:
        liked = users.events.liked
        table = np.zeros((liked.matrix.nnz, N_REPEAT_COLUMNS), np.float32)
        curves = self.curves.for_kernels if self.curves else NO_CURVES
        half_life = max(self.half_life * self.duration, 5e-324)

        def task(some: slice, block: UserBlock) -> None:
            describe_repeats(block, users.asking(some), curves, self._by_item, half_life, table)

        for_each_timeline(task, liked, users.num_threads)
        return table

    def parts(self, factors: FactorModel) -> dict[str, Part]:
        columns = np.eye(N_REPEAT_COLUMNS, dtype=np.float32)
        return {name: Own(self._table, columns[n]) for n, name in enumerate(self.rules)}

    def select(self, users: np.ndarray, items: np.ndarray) -> Self:
        return replace(self, return_rates=self.return_rates[items], counts=self.counts[items])

    @classmethod
    def unpack(cls, stored: Reader, factors: FactorModel) -> Self:
        rates = stored.array("return_rates", float, len(factors.items), low=1 / LARGEST, high=1)
        counts = stored.array("counts", float, len(rates), low=0, high=LARGEST)
        half_life = float(stored.array("half_life", float, low=1e-6, high=1e6))
        duration = float(stored.array("duration", float, low=5e-324))
        return cls(rates, counts, half_life, duration, Curves.read(stored.within("curves"), 1))
