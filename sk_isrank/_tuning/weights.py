"""The one routine that chooses weights, by how well a trial's lists find the held-out events.

Every step is the same: move the weights along a line, measure the NDCG at a few points, and stop
at the mean of those points by their chances of being the best. One part's line is its grid. The
parts without a grid share a line, which leads to where a regression finds the events likeliest.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from .._evaluation.holdouts import FEWEST_USERS
from .._scoring.model import Model, WeightTable, rules_of
from .._scoring.score import TASTE, Weights
from .._scoring.term import ALL_ITEMS, FALLBACK, ONLY_NEW, WARM_ITEMS, Inputs, Rule, Term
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

_SKIP_GRID = False
_ALWAYS = True


def _walk(
    choices: Choices, base: np.ndarray, line: np.ndarray, grid: Sequence[float], doubt: float
) -> float:
    """Return how much of a line to add to some scores."""
    ndcgs = np.array([choices.ndcg(base + float(weight) * line) for weight in grid])
    error = _NOISE * ndcgs.max() / np.sqrt(choices.n_measured) or 1.0
    chances, steps = softmax(ndcgs / error - doubt * np.linspace(0, 1, len(grid))), range(len(grid))
    return float(np.interp(chances @ steps if chances.argmax() else 0, steps, grid))


def _offer(trial: Model, earlier: Inputs, held: HoldOut) -> Offer:
    """Return the best candidates by the default weights, by none, and by the ends of each grid."""

    def best(weights: Weights, n: int, judged_on: str) -> np.ndarray:
        model = replace(trial, weights={**trial.weights, ONLY_NEW: weights})
        return best_new_items(model, earlier, held.users, n, judged_on).ids

    plain, usual = {TASTE: 1.0}, trial.weights[ONLY_NEW]
    lists = [best(usual, _CANDIDATES, WARM_ITEMS), best(plain, LENGTH, WARM_ITEMS)]
    for name, rule in trial.rules.items():
        ends = rule.grid[-1:] if rule.judged_on == WARM_ITEMS else rule.grid[1:2] + rule.grid[-1:]
        lists += [best(plain | {name: end}, LENGTH, rule.judged_on) for end in ends]
    return Offer(trial, earlier, held, lists)


def _along_grid(offer: Offer, earlier: Inputs, weights: Weights, name: str) -> float:
    """Return the best weight of one part, beside the others'."""
    rule, others = offer.model.rules[name], {**weights, name: 0.0}
    choices, grid = offer.choices(ONLY_NEW, rule.judged_on), rule.grid
    if rule.judged_on == ALL_ITEMS:
        model = replace(offer.model, weights={**offer.model.weights, ONLY_NEW: others})
        grid = offsets_to_try(model, earlier)
    if choices.n_measured < FEWEST_USERS or len(choices.places) == 0 or not grid:
        return rule.default
    base, line = offer.scores(others, choices), offer.values(name, choices)
    return _walk(choices, base, line, grid, rule.doubt)


def _towards_likeliest(offer: Offer, kind: str, start: Weights, free: list[str]) -> Weights:
    """Return the weights of some parts, which move together."""
    rules, choices = [offer.model.rules[name] for name in free], offer.choices(kind, WARM_ITEMS)
    if len(choices.n_targets) < FEWEST_USERS:
        return {name: rule.default for name, rule in zip(free, rules, strict=True) if not rule.grid}

    def scores(weights: np.ndarray) -> np.ndarray:
        return offer.scores(dict(zip(free, weights.tolist(), strict=True)), choices)

    fixed = offer.scores({name: start[name] for name in start if name not in free}, choices)
    columns = [offer.values(name, choices) for name in free]
    ends = likeliest_weights(choices, fixed, columns, [rule.is_signed for rule in rules])
    starts = np.where([rule.is_trusted for rule in rules], ends, [start[name] for name in free])
    step = _walk(choices, fixed + scores(starts), scores(ends - starts), _STEPS, _DOUBT)
    return dict(zip(free, (starts + step * (ends - starts)).tolist(), strict=True))


def free_rules(terms: Iterable[Term | type[Term]], inputs: Inputs) -> dict[str, Rule]:
    """Return the rules of the weights to choose. Held-out users say nothing about strangers."""
    return {
        name: rule
        for name, rule in rules_of(terms).items()
        if inputs.given(rule.parameter) is None and FALLBACK not in rule.lists
    }


def choose_weights(trial: Model, earlier: Inputs, held: HoldOut) -> WeightTable:
    """Return the weights of every kind of list, given a trial's model with the default ones."""
    free = free_rules(trial.terms, earlier)
    table = {
        kind: {name: weight * (name not in free) for name, weight in weights.items()}
        for kind, weights in trial.weights.items()
    }
    offer = _offer(trial, earlier, held)

    def search_grids(names: list[str]) -> None:
        for name in names:
            weight = _along_grid(offer, earlier, table[ONLY_NEW], name)
            for each in table.keys() & free[name].lists:
                table[each][name] = weight

    warm = [name for name, rule in free.items() if rule.judged_on == WARM_ITEMS]
    if not _ALWAYS and not trial.needs_order:
        warm = [n for n in warm if n != "count"]
    search_grids(
        [
            name
            for name in warm
            if free[name].grid
            and not (_SKIP_GRID and trial.needs_order and not free[name].is_current)
        ]
    )
    for kind in table:
        names = [name for name in warm if kind in free[name].lists]
        if not all(free[name].grid for name in names):
            table[kind] |= _towards_likeliest(offer, kind, table[kind], names)
    # Items without events come last, since their offset depends on every other weight.
    search_grids([name for name in free if name not in warm and name != "count"])
    return table
