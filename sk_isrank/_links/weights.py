"""Choose the links' weight by how well a short trial fit finds held-out items."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from .._evaluation.holdouts import HeldOut
from .._evaluation.measures import mean_ndcg
from .._model import Model
from .._ranking.batch import Batch, Served, rank_by_factors
from .._ranking.bonus import merge_bonuses

# For data that is too small to tell. It helped on every set that was tried.
DEFAULT_WEIGHT = 1.5
_WEIGHTS = (0.0, 0.5, 1.0, 1.7, 2.8, 4.5, 7.0, 11.0, 18.0)
_LENGTH = 20
# Held-out items lie closer to a history than later ones will, which flatters the links. So the
# weight is the lowest that has this share of the best gain, and of the best NDCG.
_OF_GAIN, _OF_BEST = 0.9, 0.985


def choose_weight(
    trial: Model,
    queries: np.ndarray,
    histories: csr_array,
    held_out: HeldOut,
    num_threads: int,
    shifts: np.ndarray | None = None,
) -> float:
    """Return the weight for a model whose factors and links have not seen the held-out items.

    ``queries`` and ``histories`` have a row for each held-out user.
    """
    assert trial.links is not None
    served = Served(trial.items, shifts, trial.links)
    batch = Batch(queries, np.arange(len(queries)), _LENGTH, None, held_out.seen, histories)
    plain, scores = rank_by_factors(served, batch, num_threads), []
    for weight in _WEIGHTS:
        weighted = replace(served, links=replace(trial.links, weight=weight))
        ids, _ = merge_bonuses(plain, weighted, batch, num_threads)
        scores.append(mean_ndcg(ids, held_out.hidden))
    return lowest_good_weight(np.array(scores))


def lowest_good_weight(scores: np.ndarray) -> float:
    """Return where the NDCG, given for each candidate weight, first comes near its best."""
    best = scores.max()
    enough = min(max(scores[0] + _OF_GAIN * (best - scores[0]), _OF_BEST * best), best)
    first = int(np.argmax(scores >= enough))
    around = slice(max(first - 1, 0), first + 1)
    return float(np.interp(enough, scores[around], _WEIGHTS[around]))
