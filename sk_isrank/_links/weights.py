"""Choose the links' weight by how well a short trial fit finds held-out items."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from .._evaluation.holdouts import HeldOut
from .._evaluation.measures import mean_ndcg
from .._model import Model
from .._ranking.bonus import merge_bonuses
from .._ranking.top_n import top_items

# For data that is too small to tell. It helped on every set that was tried.
DEFAULT_WEIGHT = 1.5
_WEIGHTS = (0.0, 0.5, 1.0, 1.7, 2.8, 4.5, 7.0, 11.0, 18.0)
_LENGTH = 20
# Held-out items lie closer to a history than later ones will, which flatters the links. So the
# weight is the lowest that has this share of the best gain, and of the best NDCG.
_OF_GAIN, _OF_BEST = 0.9, 0.98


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
    items, seen, rows = trial.items, held_out.seen, np.arange(len(queries))
    plain = top_items(
        queries, items, _LENGTH, excluded=seen, shifts=shifts, num_threads=num_threads
    )
    scores: list[float] = []
    for weight in _WEIGHTS:
        ids, _ = merge_bonuses(
            plain,
            queries,
            items,
            replace(trial.links, weight=weight),
            histories,
            query_rows=rows,
            excluded=seen,
            shifts=shifts,
            num_threads=num_threads,
        )
        scores.append(mean_ndcg(ids, held_out.hidden))
    return lowest_good_weight(np.array(scores))


def lowest_good_weight(scores: np.ndarray) -> float:
    """Return where the NDCG, given for each candidate weight, first comes near its best."""
    best = scores.max()
    enough = min(max(scores[0] + _OF_GAIN * (best - scores[0]), _OF_BEST * best), best)
    first = int(np.argmax(scores >= enough))
    around = slice(max(first - 1, 0), first + 1)
    return float(np.interp(enough, scores[around], _WEIGHTS[around]))
