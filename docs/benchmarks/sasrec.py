"""SASRec with a sampled softmax, from RecTools, on the histories in a CSV file.

RecTools needs other versions of NumPy and implicit, so this runs in an environment of its own:

    python -m venv rectools && rectools/bin/pip install "rectools[torch]"
    SASREC_PYTHON=rectools/bin/python python docs/benchmarks/run.py DATA_FOLDER transformers

Without ``epochs`` in the settings, it prints the best NDCG@10 of each user's last event, and the
epochs that gave it. With them, it learns from all the events, writes each user's list beside the
file, and prints the CPU seconds of the fit.
"""

import json
import logging
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel

_EPOCHS_PER_CHECK, _PATIENCE, _MOST_EPOCHS = 5, 3, 200


def _dataset(events: pd.DataFrame) -> Dataset:
    order = pd.to_datetime(np.arange(len(events)), unit="s")
    table = events.rename(columns={"user": "user_id", "item": "item_id"})
    return Dataset.construct(table.assign(weight=1.0, datetime=order))


def _model(settings: dict) -> SASRecModel:
    seed_everything(0, verbose=False)
    loss = {"loss": "sampled_softmax", "n_negatives": 128}
    return SASRecModel(n_factors=64, n_heads=2, **loss, **settings)


def _lists(model: SASRecModel, data: Dataset, users: np.ndarray) -> pd.DataFrame:
    lists = model.recommend(users, data, 10, filter_viewed=True, on_unsupported_targets="ignore")
    return lists.rename(columns={"user_id": "user", "item_id": "item"})


def _validate(events: pd.DataFrame, settings: dict) -> tuple[float, int]:
    by_user = events.groupby("user")
    is_last = (by_user.cumcount(ascending=False) == 0) & (by_user.cumcount() > 0)
    data, targets, model, found = _dataset(events[~is_last]), events[is_last], _model(settings), []
    for epochs in range(_EPOCHS_PER_CHECK, _MOST_EPOCHS + 1, _EPOCHS_PER_CHECK):
        model.fit_partial(data, _EPOCHS_PER_CHECK, _EPOCHS_PER_CHECK)
        hits = _lists(model, data, targets["user"].to_numpy()).merge(targets, on=["user", "item"])
        found.append(((1 / np.log2(1 + hits["rank"])).sum() / len(targets), epochs))
        if max(found) not in found[-_PATIENCE:]:
            break
    return max(found)


def _fit(events: pd.DataFrame, settings: dict, lists: Path) -> float:
    data, start = _dataset(events), time.process_time()
    model = _model(settings).fit(data)
    seconds = time.process_time() - start
    _lists(model, data, events["user"].unique()).to_csv(lists, index=False)
    return seconds


def main(file: Path, settings: dict) -> float | tuple[float, int]:
    # One thread uses the least CPU time.
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    if "epochs" in settings:
        return _fit(pd.read_csv(file), settings, file.with_name("lists.csv"))
    return _validate(pd.read_csv(file), settings)


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]), json.loads(sys.argv[2]))))
