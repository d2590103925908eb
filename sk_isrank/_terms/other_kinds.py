"""Other kinds of event: what a view, a cart or a return says of a coming target event."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self, cast

import numpy as np
from scipy.sparse import csr_array

from .._data.kinds import INTEREST, Kinds
from .._data.pairs import KindedPairs
from .._data.stored import Reader, require
from .._kernels.sparse import count_columns, entry_rows, with_values
from .._pris.factors import FactorModel
from .curves import Curves
from .links import Links, cosine_links
from .term import FALLBACK, POPULARITY, Bias, Inputs, Linked, Own, Part, Rule, Term, Users

_LINKS, _N_LINKS, _SHRINKAGE = "target links", 50, 2.0
# An event weighs one over its age, as a share of the log's duration, plus this.
_FRESH = 1e-3
_OPEN = Rule(0.0, 0.5, "other events", is_signed=True)


def _liked_shares(users: Users) -> csr_array:
    liked = users.liking.owned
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

    def _by_kind(self) -> Iterator[tuple[str, Rule, Own]]:
        for kind in self.kinds.others:
            name, default = self.kinds.names[kind], 0.5 * (self.kinds.roles[kind] == INTEREST)
            rule = Rule(default, 1.0, f"{name} events", is_signed=True)
            for row, part in enumerate(("open", "strength")):
                yield f"{name}.{part}", rule, Own(partial(self._cell, row, kind), of_any_kind=True)
            for part in ("count", "steps", "age") if self.curves else ():
                theirs = rule._replace(default=0.0, is_live=part == "age")
                yield f"{name}.{part}", theirs, Own(partial(self._by_entry, part, kind), True)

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

    def _by_entry(self, part: str, kind: int, users: Users) -> np.ndarray:
        """Return a value for each touched pair, which is 0 unless it has an event of some kind."""
        assert self.curves is not None
        pairs = cast(KindedPairs, users.events)
        if part == "count":  # Where times are days, it takes copies to show a second look.
            values = np.log1p(pairs.events.n_times)
        elif part == "steps":
            values = self.curves.of_steps(users.timelines_by_kind, kind)
        else:
            values = self.curves.of_ages(users.timelines_by_kind, kind, users.now)
        return np.bincount(
            pairs.entry_pairs, values * (pairs.entry_kinds == kind), pairs.touched.nnz
        )

    def _table(self, users: Users) -> np.ndarray:
        """Return, for each kind and touched pair, whether an event is open, and their strength."""
        pairs = cast(KindedPairs, users.events)
        if self.duration:
            timelines = users.timelines_by_kind
            is_open = timelines.times > pairs.liked_at[timelines.entries]
            totals = timelines.totals(is_open / (timelines.lags / self.duration + _FRESH))
        else:
            totals = pairs.events.matrix.data * np.isinf(pairs.liked_at)
        table = np.zeros((2, len(self.kinds.names), pairs.touched.nnz))
        # Ages span about three times as many orders of magnitude as counts do.
        strengths = np.log(np.maximum(totals, 1)) / (3 if self.duration else 1)
        table[:, pairs.entry_kinds, pairs.entry_pairs] = totals > 0, strengths
        return table

    def _cell(self, row: int, kind: int, users: Users) -> np.ndarray:
        return np.asarray(users.once(self._table)[row, kind])

    def _are_open(self, users: Users) -> np.ndarray:
        return np.asarray(users.once(self._table)[0, self.kinds.others].any(axis=0))

    def _open_tastes(self, users: Users) -> np.ndarray:
        return np.asarray(users.once(self._are_open) * users.tastes(users.events.touched))

    def _open_conversions(self, users: Users) -> np.ndarray:
        items = users.events.touched.indices
        return np.asarray(users.once(self._are_open) * self.conversions[items])

    def parts(self, factors: FactorModel) -> dict[str, Part]:
        return {
            "conversion": Bias(self.conversions),
            "popular conversion": Bias(self.conversions),
            _LINKS: Linked(self.links, _liked_shares, is_rooted=True),
            "open taste": Own(self._open_tastes, of_any_kind=True),
            "open conversion": Own(self._open_conversions, of_any_kind=True),
            **{name: part for name, _, part in self._by_kind()},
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
