"""All that a fit produces, in one object, so that an estimator changes models in one step."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import TypeVar

from scipy.sparse import csr_array

from .._data.checks import Range, check
from .._data.stored import LARGEST
from .._kernels.caching import cached_attribute
from .._pris.factors import FactorModel
from .._terms import MATRIX_TERMS
from .._terms.term import (
    ANYTHING,
    FALLBACK,
    ONLY_NEW,
    PERSONAL,
    POPULARITY,
    STATES,
    Bias,
    Part,
    Rule,
    Term,
    live_key,
    log_shares,
)
from .predictor import Predictor, WeightTable
from .score import TASTE
from .similarity import Cosines
from .steering import RuleCache

_BASE_RULES = {TASTE: Rule(1, 0, TASTE), POPULARITY: Rule(1, 0, POPULARITY, lists=(FALLBACK,))}

SomeTerm = TypeVar("SomeTerm", bound=Term)


def rules_of(terms: Iterable[Term | type[Term]]) -> dict[str, Rule]:
    return {name: rule for term in terms for name, rule in term.rules.items()}


def default_weights(terms: Iterable[Term | type[Term]] = ()) -> dict[str, dict[str, float]]:
    """Return a table of default weights. One personal list serves all, unless a part differs."""
    terms = list(terms)
    rules = _BASE_RULES | rules_of(terms)
    differs = any((ONLY_NEW in rule.lists) != (ANYTHING in rule.lists) for rule in rules.values())
    personal = PERSONAL if differs else (ONLY_NEW,)

    def defaults(list_type: str, is_live: bool) -> dict[str, float]:
        theirs = (n for n, r in rules.items() if list_type in r.lists and r.is_live == is_live)
        return {name: float(rules[name].default) for name in theirs}

    table = {list_type: defaults(list_type, False) for list_type in (*personal, FALLBACK)}
    if any(rule.is_live for rule in rules.values()) or any(term.needs_order for term in terms):
        table |= {live_key(*each): defaults(each[0], True) for each in product(personal, STATES)}
    return table


def _for_the_night(table: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    return {key: weights for key, weights in table.items() if not key.endswith(STATES)}


def read_weights(stored: WeightTable, terms: tuple[Term, ...]) -> WeightTable:
    """Return a stored table, which must have a fitting weight for each part of the terms."""
    table, rules = default_weights(terms), rules_of(terms)
    if live_key(ONLY_NEW, STATES[0]) not in stored:
        table = _for_the_night(table)
    for key, weights in table.items():
        # A live list may replace any weight of the night.
        replaced = stored.get(key, {}).keys() & table[key.partition(".")[0]]
        for name in (name for name in rules if name in weights or name in replaced):
            limits = Range(float, -int(LARGEST) * rules[name].is_signed, int(LARGEST))
            weights[name] = check(name, stored[key][name], limits)
    return table


@dataclass(frozen=True, eq=False)
class Model:
    """The factors, the other terms of the score, and one table of weights."""

    factors: FactorModel = field(default_factory=FactorModel)
    terms: tuple[Term, ...] = ()
    weights: WeightTable = field(default_factory=default_weights)
    # An ISRank that has terms keeps these, since it cannot learn the terms again from a few rows.
    histories: csr_array | None = None
    default_list: str = ONLY_NEW  # The list that a call gets, unless it asks for another.
    # For each type of list, what the fit measured on held-out events: the NDCG of the model and of
    # each baseline, and each term's gain.
    findings: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    # A user is in their session for this long after an event. It is 0 if the times are positions.
    session_gap: float = 0.0
    # For each type of list, the log of the odds that a unit of score is worth. By default it is 1.
    sharpness: Mapping[str, float] = field(default_factory=dict)

    def find(self, term_class: type[SomeTerm]) -> SomeTerm | None:
        return next((term for term in self.terms if isinstance(term, term_class)), None)

    def without(self, term: Term) -> "Model":
        """Return the model without a term that all the personal lists share."""
        terms = tuple(other for other in self.terms if other is not term)
        weights = {
            key: {name: w for name, w in self.weights[key].items() if name not in term.rules}
            for key in default_weights(terms)
        }
        return replace(self, terms=terms, weights=weights)

    @cached_attribute
    def predictor(self) -> Predictor:
        """What serves the model. Factors that came without counts have no popular items."""
        counts = self.factors.item_counts
        parts: dict[str, Part] = {} if counts is None else {POPULARITY: log_shares(counts)}
        for term in self.terms:
            parts |= term.parts(self.factors)
        rules = _BASE_RULES | rules_of(self.terms)
        return Predictor(self.factors, parts, rules, self.weights, self.session_gap, self.sharpness)

    @cached_attribute
    def has_live_lists(self) -> bool:
        """Whether a score depends on the time of the request."""
        return live_key(ONLY_NEW, STATES[0]) in self.weights

    @cached_attribute
    def similar_items(self) -> Cosines:
        return Cosines(self.factors.items)

    @cached_attribute
    def similar_users(self) -> Cosines:
        return Cosines(self.factors.users)

    @cached_attribute
    def rule_cache(self) -> RuleCache:
        """The rules that name items by their positions."""
        return RuleCache()

    @cached_attribute
    def needs_histories(self) -> bool:
        """Whether a score depends on more than the user's vector."""
        return not all(isinstance(part, Bias) for part in self.predictor.parts.values())

    @cached_attribute
    def needs_order(self) -> bool:
        """Whether a score depends on the order of the user's events."""
        return self.has_live_lists or any(term.needs_order for term in self.terms)

    def for_matrices(self) -> "Model":
        """Return the model without the terms that need a table of events to serve."""
        terms = tuple(term for term in self.terms if isinstance(term, MATRIX_TERMS))
        if len(terms) == len(self.terms) and not self.has_live_lists:
            return self
        weights = _for_the_night(default_weights(terms))
        for name, rule in rules_of(terms).items():
            if rule.is_live:
                continue
            # A weight that is also a parameter is reported, and so served, as in the default list.
            list_type = self.default_list if rule.parameter else ONLY_NEW
            weights[ONLY_NEW][name] = self.weights[list_type][name]
        return Model(self.factors, terms, weights)
