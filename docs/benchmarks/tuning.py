"""Choose a method's settings on the validation split, remembering every trial."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

from datasets import validation_split
from scipy.sparse import csr_matrix

from sk_isrank.metrics import ranking_metrics


def tune(fit: Callable, grid: Iterable[dict], train: csr_matrix, record: Path) -> dict:
    """Return the best of ``grid`` by NDCG@20. Trials already in ``record`` are not rerun."""
    trials = json.loads(record.read_text()) if record.exists() else {}
    fitting, validation = validation_split(train)
    keys = [json.dumps(params, sort_keys=True) for params in grid]
    for key in keys:
        if key not in trials:
            model = fit(fitting, **json.loads(key))
            trials[key] = ranking_metrics(model, fitting, validation, K=20)["ndcg"]
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_text(json.dumps(trials, indent=1) + "\n")
    return json.loads(max(keys, key=trials.get))
