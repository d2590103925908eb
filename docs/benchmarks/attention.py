"""The default model against deep ones: a transformer that we run, and published figures."""

import json
import os
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import Bench, spread
from protocols import Run, next_clicks
from sequences import ordered

from sk_isrank import EventRecommender, ISRank
from sk_isrank.metrics import list_metrics

_SETTINGS = ("session_max_len", "batch_size", "lr")
_GRIDS = {
    "movietweetings": [(20, 128, 0.002), (20, 128, 0.001), (50, 64, 0.002)],
    "movielens": [(50, 16, 0.002), (200, 16, 0.002), (100, 16, 0.005)],
}
_PUBLISHED = {"diginetica": "55.93 and 19.65 (RESTC)", "tmall": "48.48 and 21.45 (GraphFine)"}


def _sasrec(file: Path, settings: dict):
    command = [os.environ["SASREC_PYTHON"], Path(__file__).with_name("sasrec.py"), file]
    # Without these, glibc returns PyTorch's large arrays to the system at every step.
    env = os.environ | dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), "4" * 10)
    output = subprocess.check_output([*command, json.dumps(settings)], env=env, text=True)
    return json.loads(output.splitlines()[-1])


def _tuned(bench: Bench, name: str, file: Path) -> dict:
    record = bench.out / "trials" / f"{name}-sasrec.json"
    trials = json.loads(record.read_text()) if record.exists() else {}
    for values in _GRIDS[name]:
        if (key := json.dumps(settings := dict(zip(_SETTINGS, values, strict=True)))) not in trials:
            trials[key] = _sasrec(file, settings)
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_text(json.dumps(trials, indent=1) + "\n")
    best = max(trials, key=trials.get)
    return json.loads(best) | {"epochs": trials[best][1]}


def _ours(
    histories: pd.DataFrame, test: pd.DataFrame, column: str, seed: int
) -> tuple[float, float]:
    start, ranker = time.process_time(), ISRank(num_threads=1, random_state=seed)
    model = EventRecommender(ranker, time=column).fit(histories)
    seconds = time.process_time() - start
    return list_metrics(model.recommend(test["user"]), test)["ndcg"], seconds


def transformers(bench: Bench) -> None:
    """NDCG@10 of each user's last event, and CPU seconds. ``sasrec.py`` says what to install."""
    if "SASREC_PYTHON" not in os.environ:
        print("transformers is left out, because SASREC_PYTHON is not set.")
        return
    rows = []
    for name in _GRIDS:
        log = ordered(bench, name)
        log["position"] = log.groupby("user").cumcount()
        is_last = (by_user := log.groupby("user")).cumcount(ascending=False) == 0
        histories, test = log[~is_last], log[is_last & (by_user.cumcount() > 0)]
        with TemporaryDirectory() as folder:
            histories[["user", "item"]].to_csv(file := Path(folder, "events.csv"), index=False)
            their_seconds = _sasrec(file, _tuned(bench, name, file))
            theirs = list_metrics(pd.read_csv(file.with_name("lists.csv")), test)["ndcg"]
        for column, label in (("position", "positions"), ("time", "dates")):
            ours, seconds = np.transpose([_ours(histories, test, column, s) for s in bench.seeds])
            rows.append({"set": name, "times": label, "default": spread(ours)})
            rows[-1] |= {"SASRec": f"{theirs:.4f}"}
            rows[-1]["CPU seconds"] = f"{np.median(seconds):.3g} / {their_seconds:.3g}"
            rows[-1]["ratio"] = f"{np.median(seconds) / their_seconds:.3f}"
    bench.write("transformers", rows)


def next_click(bench: Bench) -> None:
    """HR@20 and MRR@20 of the next click in new sessions, in per cent."""
    if bench.is_smoke:
        return
    rows = []
    for name, published in _PUBLISHED.items():
        found = pd.DataFrame([next_clicks(name, Run(bench, seed)) for seed in bench.seeds]) * 100
        rows.append({"set": name})
        for label, metric in (("HR@20", "hit_rate"), ("MRR@20", "mrr")):
            rows[-1][label] = f"{found[metric].mean():.2f} ± {np.ptp(found[metric]) / 2:.2f}"
        rows[-1]["best published"] = published
    bench.write("next_click", rows)
