"""Other kinds of event: what a view, a cart or a return says of a coming target event."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self, cast

import numpy as np
from scipy.sparse import csr_array

from .._data.kinds import INTEREST, Kinds
from .._data.pairs import KindedPairs
from .._data.stored import Reader, require
from .._data.timelines import for_each_timeline
from .._kernels.arrays import frozen
from .._kernels.caching import cached_attribute
from .._kernels.histories import UserBlock
from .._kernels.own_items import PER_KIND, KindEntries, describe_kinds
from .._kernels.sparse import count_columns, entry_rows, with_values
from .._pris.factors import FactorModel
from .curves import NO_CURVES, Curves
from .links import Links, cosine_links
from .term import FALLBACK, POPULARITY, Bias, Inputs, Linked, Own, Part, Rule, Term, Users

_LINKS, _N_LINKS, _SHRINKAGE = "target links", 50, 2.0
# The columns of each kind in the kernel's table. The last three need curves.
_PARTS = "open", "strength", "steps", "age", "count"
_OPEN = Rule(0.0, 0.5, "other events", is_signed=True)


def _liked_shares(users: Users) -> csr_array:
    liked = users.events.liked.matrix
    return with_values(liked, np.diff(liked.indptr)[entry_rows(liked)].astype(np.float32) ** -0.5)


@dataclass(frozen=True, eq=False)
class OtherKinds(Term):
    """The parts that ``kind`` adds. An event is open until a target event of its pair follows."""

    kinds: Kinds
    conversions: np.ndarray  # (items,) the log of each one's rate of target events, over the usual
    links: Links  # Empty with times. They would then mislead where items date fast.
    duration: float  # Or 0, without times.
    curves: Curves | None  # There are none without times, or in a model of format 3.

    name: ClassVar = "kinds"
    title: ClassVar = "kinds"
    rules: ClassVar = {
        "conversion": Rule(0.3, 0.3, POPULARITY),
        "popular conversion": Rule(1, 0, POPULARITY, lists=(FALLBACK,)),
        _LINKS: Rule(0.0, 3.0, "neighbours"),
        # Among the items that a user has looked at, taste counts less and conversion more.
        "open taste": _OPEN,
        "open conversion": _OPEN,
    }

    def __post_init__(self) -> None:
        """Add the rules of this log's kinds to those of the class."""
        rules = {n: r for n, r in self.rules.items() if n != _LINKS or not self.duration}
        rules |= {name: rule for name, rule, _ in self._by_kind()}
        object.__setattr__(self, "rules", rules)

    def _by_kind(self) -> Iterator[tuple[str, Rule, int]]:
        """Yield each part of each other kind, with its column of the table."""
        for kind in self.kinds.others:
            name, default = self.kinds.names[kind], 0.5 * (self.kinds.roles[kind] == INTEREST)
            rule = Rule(default, 1.0, f"{name} events", is_signed=True)
            for place, part in enumerate(_PARTS if self.curves else _PARTS[:2]):
                theirs = rule._replace(default=default * (place < 2), is_live=part == "age")
                yield f"{name}.{part}", theirs, 2 + PER_KIND * kind + place

    @classmethod
    def is_wanted(cls, inputs: Inputs) -> bool:
        return isinstance(inputs.pairs, KindedPairs) and len(inputs.pairs.kinds.others) > 0

    @classmethod
    def fit(cls, inputs: Inputs, factors: FactorModel) -> Self:
        pairs, threads = inputs.pairs, inputs.settings.num_threads
        every, liked = pairs.matrix, pairs.liked.matrix
        if pairs.has_times:
            no_links = Links(csr_array((every.shape[1],) * 2, dtype=np.float32))
            return cls._fit_counts(inputs, no_links, Curves.learn(pairs))
        options = _SHRINKAGE, _N_LINKS, threads
        links = cosine_links(every, liked, *options) + cosine_links(liked, every, *options)
        return cls._fit_counts(inputs, Links(links), None)

    @classmethod
    def _fit_counts(cls, inputs: Inputs, links: Links, curves: Curves | None) -> Self:
        pairs = cast(KindedPairs, inputs.pairs)
        conversions = np.log(pairs.conversions(count_columns(pairs.matrix)))
        duration = pairs.span.duration if pairs.has_times else 0.0
        return cls(pairs.kinds, conversions, links, duration, curves)

    def update(self, inputs: Inputs, factors: FactorModel, changed: np.ndarray) -> Self:
        histories = inputs.pairs.matrix
        if self.duration:
            no_links = Links(csr_array((histories.shape[1],) * 2, dtype=np.float32))
            return self._fit_counts(inputs, no_links, self.curves)
        links = self.links.age(histories, changed, histories.nnz)
        return self._fit_counts(inputs, links, None) if links else self.fit(inputs, factors)

    def relearn(self, inputs: Inputs, factors: FactorModel) -> Self:
        term = self.fit(inputs, factors)
        return term if self.curves else replace(term, curves=None)

    @cached_attribute
    def _for_kernels(self) -> tuple[np.ndarray, np.ndarray, float]:
        is_other = np.isin(np.arange(len(self.kinds.names)), self.kinds.others)
        return frozen(self.conversions, np.float64), is_other, float(self.duration)

    @property
    def _width(self) -> int:
        return 2 + PER_KIND * len(self.kinds.names)

    def _table(self, users: Users) -> np.ndarray:
        pairs = cast(KindedPairs, users.events)
        table = np.zeros((pairs.touched.nnz, self._width), np.float32)
        curves = self.curves.for_kernels if self.curves else NO_CURVES
        by_entry = KindEntries(pairs.entry_pairs, pairs.liked_at)

        def task(some: slice, block: UserBlock) -> None:
            describe_kinds(block, users.asking(some), curves, by_entry, *self._for_kernels, table)

        for_each_timeline(task, pairs.events, users.num_threads, with_totals=not self.duration)
        return table

    def parts(self, factors: FactorModel) -> dict[str, Part]:
        columns = {"open taste": 0, "open conversion": 1}
        columns |= {name: column for name, _, column in self._by_kind()}
        weights = np.eye(self._width, dtype=np.float32)
        return {
            "conversion": Bias(self.conversions),
            "popular conversion": Bias(self.conversions),
            _LINKS: Linked(self.links, _liked_shares, is_rooted=True),
            **{name: Own(self._table, weights[n], of_any_kind=True) for name, n in columns.items()},
        }

    def select(self, users: np.ndarray, items: np.ndarray) -> Self:
        return replace(self, conversions=self.conversions[items], links=self.links.select(items))

    @classmethod
    def unpack(cls, stored: Reader, factors: FactorModel) -> Self:
        conversions = stored.array("conversions", float, len(factors.items), low=-100, high=100)
        links = Links.read(stored.within("links"), len(conversions))
        duration = float(stored.array("duration", float, low=0))
        kinds = Kinds.read(stored.within("kinds"))
        curves = Curves.read(stored.within("curves"), len(kinds.names))
        require(duration or not curves, "curves")
        return cls(kinds, conversions, links, duration, curves)
