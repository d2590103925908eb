"""Choose a method's settings on the validation split, remembering every trial."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from datasets import validation_split
from scipy.sparse import csr_matrix

from sk_isrank.metrics import ranking_metrics

# A step up in either of these doubles or triples a fit's time, and has to gain this share.
_COSTLY, _GAIN_FOR_MORE_TIME = ("max_sampled", "iterations"), 0.01


def _beside(params: dict, ladders: dict[str, list]) -> Iterator[dict]:
    for name, ladder in ladders.items():
        place = ladder.index(params[name])
        for value in ladder[max(place - 1, 0) : place + 2]:
            yield params | {name: value}


def climb(
    measure: Callable[[dict], float], grid: Iterable[dict], ladders: dict[str, list], record: Path
) -> dict:
    """Return the best settings by a measure. Trials already in ``record`` are not rerun.

    After the grid, the search climbs until the next step either way on each ladder is worse.
    """
    trials = json.loads(record.read_text()) if record.exists() else {}

    def score(params: dict) -> float:
        if (key := json.dumps(params, sort_keys=True)) not in trials:
            trials[key] = measure(params)
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_text(json.dumps(trials, indent=1) + "\n")
        return trials[key]

    best = max(grid, key=score)

    def worth(params: dict) -> float:
        is_slower = any(params.get(name, 0) > best.get(name, 0) for name in _COSTLY)
        return score(params) / (1 + _GAIN_FOR_MORE_TIME * is_slower)

    while (better := max([best, *_beside(best, ladders)], key=worth)) != best:
        best = better
    return dict(sorted(best.items()))


def tune(
    fit: Callable, grid: Iterable[dict], ladders: dict[str, list], train: csr_matrix, record: Path
) -> dict:
    """Return the best settings by NDCG@20 on the validation split, choosing the epochs last."""
    fitting, validation = validation_split(train)

    def measure(params: dict) -> float:
        return ranking_metrics(fit(fitting, **params), fitting, validation, K=20)["ndcg"]

    others = {name: ladder for name, ladder in ladders.items() if name != "iterations"}
    epochs = {name: ladder for name, ladder in ladders.items() if name == "iterations"}
    return climb(measure, [climb(measure, grid, others, record)], epochs, record)
