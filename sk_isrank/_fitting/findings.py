"""Measure what each term gains on the hold-out, beside the baselines."""

from collections.abc import Iterable, Mapping

import numpy as np

from .._evaluation.baselines import OWN, Baselines
from .._evaluation.holdouts import HoldOut
from .._evaluation.measures import mean_ndcg, ndcg_of_hits
from .._kernels.sparse import without
from .._kernels.threads import in_parallel
from .._serving.model import Model
from .._serving.score import TASTE, Weights
from .._terms.term import ANYTHING, ONLY_NEW, ONLY_REPEATS, Term, Trial
from .choices import Choices
from .likelihood import least_loss
from .link_baselines import ItemToItem

WHOLE_MODEL, LENGTH = "whole model", 10
# A part that only fits noise rarely makes the choices likelier by this much, in nats.
_LEAST_EVIDENCE = 1.5


def _omit(weights: Weights, names: Iterable[str]) -> Weights:
    return {name: weight for name, weight in weights.items() if name not in names}


def _ndcg(choices: Choices, scores: np.ndarray, n_targets: np.ndarray) -> float:
    """Return the NDCG of every user who has targets, also if none of those was a candidate."""
    if len(scores) == 0:
        return 0.0
    each = ndcg_of_hits(choices.hits(scores), n_targets[choices.users], LENGTH)
    return float(each.sum() / np.count_nonzero(n_targets))


def _groups(model: Model) -> dict[str, list[str]]:
    """Return the parts of each term, and those that depend on the log by how they are shown."""
    groups = {TASTE: [TASTE]}
    for term in model.terms:
        groups[term.name] = list(term.rules)
        for name, rule in term.rules.items():
            if name not in type(term).rules and not rule.is_live:
                groups.setdefault(rule.shown_as, []).append(name)
    return groups


def _measure_list(
    model: Model, held: HoldOut, list_type: str, choices: Choices, linked: ItemToItem
) -> dict[str, float]:
    targets, weights, repeats = held.targets, model.weights[list_type], list_type == ANYTHING
    targets = targets if repeats else without(targets, held.earlier.liked.matrix[held.users])
    if targets.nnz == 0:
        return {}
    n_targets, found = np.diff(targets.indptr), {}
    found[WHOLE_MODEL] = whole = _ndcg(choices, choices.scores(weights), n_targets)
    for name, parts in _groups(model).items():
        if weights.keys() & parts:
            scores = choices.scores(_omit(weights, parts))
            if any(model.predictor.rules[part].is_cold for part in parts):
                scores[choices.is_cold] = scores.min(initial=0)
            found[name] = whole - _ndcg(choices, scores, n_targets)
    own = held.earlier.take(held.users, held.earlier.has_times)
    baselines = Baselines(held.earlier, held, repeats)
    lists = baselines.lists(own, LENGTH) | linked.lists(own, LENGTH, baselines)
    names = (name for name in lists if repeats or name != OWN)
    return found | {name: mean_ndcg(lists[name], targets) for name in names}


def measure_terms(
    model: Model, trial: Trial, lists: Mapping[str, Choices]
) -> dict[str, dict[str, float]]:
    """Return a trial's findings. A term's gain is the NDCG that is lost when it is left out."""
    linked = ItemToItem(trial.inputs.pairs.liked, trial.inputs.settings.num_threads)
    list_types = [list_type for list_type in (ONLY_NEW, ANYTHING) if list_type in model.weights]
    found = in_parallel(lambda t: _measure_list(model, trial.held, t, lists[t], linked), list_types)
    return dict(zip(list_types, found, strict=True))


def gains(term: Term, least_gain: float, model: Model, lists: Mapping[str, Choices]) -> bool:
    """Say whether a term improves the top of some list, and by more than it could by chance.

    NDCG is too noisy to tell. The likelihood of all the candidates would also reward a term that
    only pushes the last ones further down.
    """

    def gains_in(list_type: str) -> bool:
        whole = model.predictor.weights_for(list_type)
        rest = _omit(whole, term.rules)
        choices = lists[list_type]
        top = choices.top_candidates(choices.scores(whole) + choices.scores(rest))
        if len(top.starts) == 0:
            return False
        least = max(_LEAST_EVIDENCE, least_gain * len(top.starts))
        before, after = in_parallel(lambda each: least_loss(top, top.scores(each)), (rest, whole))
        return (before - after) / (len(whole) - len(rest)) > least

    return any(in_parallel(gains_in, model.weights.keys() & lists.keys() - {ONLY_REPEATS}))
