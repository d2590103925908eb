"""The one routine that chooses weights, by how well a trial's lists find the held-out events.

Every step is the same: move the weights along a line, measure the NDCG at a few points, and stop
at the mean of those points by their chances of being the best. One part's line is its grid. The
parts without a grid share a line, which leads to where a regression finds the events likeliest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from .._evaluation.holdouts import FEWEST_USERS
from .._scoring.model import POPULARITY, Model, WeightTable, rules_of
from .._scoring.score import TASTE, Weights
from .._scoring.term import ALL_ITEMS, FALLBACK, ONLY_NEW, PERSONAL, WARM_ITEMS, Inputs, Rule, Term
from .hold_out import HoldOut
from .offsets import offsets_to_try
from .regression import likeliest_weights
from .trial import LENGTH, Choices, Offer, best_new_items

# The relative standard error of a difference in NDCG, for a single user.
_NOISE = 0.7
# Likelihood is not NDCG, so these shares of the way to the regression's weights are tried.
_STEPS = (0.0, 0.25, 0.5, 0.75, 1.0)
# A trial's targets lie nearer to the histories than a list's will, which flatters every part. So
# the whole way has to gain this many standard errors more than none of it.
_DOUBT = 4.0
# The length of the lists, by the default weights, that give most of the candidates.
_CANDIDATES = 100

Chosen = dict[type[Term], float]  # Each term's setting.


def _walk(
    choices: Choices, base: np.ndarray, lines: list[np.ndarray], grid: Sequence[float], doubt: float
) -> tuple[float, float]:
    """Return the best of some lines, as a place among them, and the best weight along it."""
    ndcgs = np.array([[choices.ndcg(base + w * line) for w in map(float, grid)] for line in lines])
    error = _NOISE * ndcgs.max() / np.sqrt(choices.n_measured) or 1.0
    chances = softmax(ndcgs / error - doubt * np.linspace(0, 1, len(grid)))
    steps = np.arange(len(grid))
    step = chances.sum(axis=0) @ steps if chances.max() > chances[:, 0].max() else 0
    return float(chances.sum(axis=1) @ np.arange(len(lines))), float(np.interp(step, steps, grid))


class Search:
    """Chooses the weights and the settings of a trial's model. ``inputs`` are the whole fit's."""

    def __init__(self, trial: Model, earlier: Inputs, held: HoldOut, inputs: Inputs) -> None:
        self.model, self.earlier, self.held, self.inputs = trial, earlier, held, inputs
        self.settings: Chosen = {}

    def _with_setting(self, term: Term, value: float) -> Model:
        others = self.model.terms
        terms = (t.with_setting(value, self.earlier) if t.name == term.name else t for t in others)
        return replace(self.model, terms=tuple(terms))

    def _lists(self, kind: str, terms: Sequence[Term], users: np.ndarray) -> Iterator[np.ndarray]:
        """Yield lists by the present weights, and by both ends of each grid."""

        def best(model: Model, weights: Weights, n: int, judged_on: str) -> np.ndarray:
            model = replace(model, weights={**model.weights, kind: weights})
            return best_new_items(model, self.earlier, users, n, judged_on).ids

        plain = {POPULARITY if kind == FALLBACK else TASTE: 1.0}
        yield best(self.model, self.model.weights[kind], _CANDIDATES, WARM_ITEMS)
        yield best(self.model, plain, LENGTH, WARM_ITEMS)
        for term in terms:
            settings = term.settings_to_try(self.inputs)
            model = self._with_setting(term, settings[0]) if settings else self.model
            for name, rule in term.rules.items():
                if rule.grid and kind in rule.lists:
                    yield best(model, plain | {name: rule.grid[-1]}, LENGTH, rule.judged_on)
                    if rule.judged_on != WARM_ITEMS:
                        yield best(model, plain | {name: rule.grid[1]}, LENGTH, rule.judged_on)

    def offer(self, kind: str, terms: Sequence[Term]) -> Offer:
        """Return candidates for the users who get a personal list, or else for the others."""
        earlier, users, targets, is_timely = self.held
        is_in = (np.diff(earlier.matrix.indptr)[users] == 0) == (kind == FALLBACK)
        held = HoldOut(earlier, users[is_in], targets[is_in], is_timely[is_in])
        return Offer(self.model, self.earlier, held, self._lists(kind, terms, held.users))

    def along_grid(
        self, offer: Offer, kind: str, weights: Weights, term: Term, name: str, fewest: int
    ) -> float:
        """Return the best weight of one part beside the others', and note its term's setting."""
        rule, others = term.rules[name], {**weights, name: 0.0}
        choices, grid = offer.choices(kind, rule.judged_on), rule.grid
        if (given := self.inputs.given(rule.parameter)) is not None:
            grid = (given,)
        elif rule.judged_on == ALL_ITEMS:
            model = replace(offer.model, weights={**offer.model.weights, kind: others})
            grid = offsets_to_try(model, self.earlier)
        if choices.n_measured < fewest or len(choices.places) == 0 or not grid:
            return self.model.weights[kind][name]
        lines, settings = [], term.settings_to_try(self.inputs)
        for value in settings:
            offer.change_model(self._with_setting(term, value), term.rules)
            lines.append(offer.values(name, choices))
        lines = lines or [offer.values(name, choices)]
        place, weight = _walk(choices, offer.scores(others, choices), lines, grid, rule.doubt)
        if settings:
            value = float(np.exp(np.interp(place, range(len(settings)), np.log(settings))))
            self.model, self.settings[type(term)] = self._with_setting(term, value), value
            offer.change_model(self.model, term.rules)
        return weight

    def _towards_likeliest(self, offer: Offer, kind: str, start: Weights) -> Weights:
        """Return the weights of the parts that are judged among the items with events."""
        rules = {name: rule for name, rule in rules_of(self.model.terms).items() if name in start}
        rules = {name: rule for name, rule in rules.items() if rule.judged_on == WARM_ITEMS}
        free = [name for name in rules if self.inputs.given(rules[name].parameter) is None]
        if len((choices := offer.choices(kind, WARM_ITEMS)).n_targets) < FEWEST_USERS:
            return {n: self.model.weights[kind][n] for n in free if not rules[n].is_current}
        fixed = offer.scores({n: weight for n, weight in start.items() if n not in free}, choices)
        columns, signed = (
            [offer.values(n, choices) for n in free],
            [rules[n].is_signed for n in free],
        )
        ends = likeliest_weights(choices, fixed, columns, signed)
        starts = np.where([rules[n].is_trusted for n in free], ends, [start[n] for n in free])
        base, line = (
            offer.scores(dict(zip(free, each.tolist(), strict=True)), choices)
            for each in (starts, ends - starts)
        )
        _, step = _walk(choices, fixed + base, [line], _STEPS, _DOUBT)
        return dict(zip(free, (starts + step * (ends - starts)).tolist(), strict=True))

    def choose(self) -> WeightTable:
        """Return the weights of every kind of list."""
        terms, rules = self.model.terms, rules_of(self.model.terms)
        is_free = {name: self.inputs.given(rule.parameter) is None for name, rule in rules.items()}
        table = {
            kind: {name: 0.0 if is_free.get(name) else weight for name, weight in weights.items()}
            for kind, weights in self.model.weights.items()
        }
        offers: dict[str, Offer] = {}
        is_regressed = any(not r.grid and r.judged_on == WARM_ITEMS for r in rules.values())

        def search(is_first: bool) -> None:
            for term in terms:
                for name, rule in term.rules.items():
                    if (
                        not (rule.grid or rule.judged_on == ALL_ITEMS)
                        or _is_first(rule, is_regressed) != is_first
                    ):
                        continue
                    kind = FALLBACK if FALLBACK in rule.lists else ONLY_NEW
                    offers[kind] = offers.get(kind) or self.offer(kind, terms)
                    weight = self.along_grid(
                        offers[kind], kind, table[kind], term, name, FEWEST_USERS
                    )
                    for each in table.keys() & rule.lists:
                        table[each][name] = weight

        search(True)
        for kind in PERSONAL if is_regressed else ():
            if kind in table:
                offers[ONLY_NEW] = offers.get(ONLY_NEW) or self.offer(ONLY_NEW, terms)
                table[kind] |= self._towards_likeliest(offers[ONLY_NEW], kind, table[kind])
        search(False)
        return table


def _is_first(rule: Rule, is_regressed: bool) -> bool | None:
    return rule.is_current or (
        None
        if is_regressed and rule.judged_on == WARM_ITEMS and FALLBACK not in rule.lists
        else False
    )
