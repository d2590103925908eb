"""The default model against a transformer, and against the usual peers on the same test."""

import json
import os
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from curves import draw
from harness import Bench, spread
from logs import ordered
from peers import GRIDS, LADDERS, fit_peer
from scipy.sparse import csr_matrix
from tuning import climb

from sk_isrank import EventRecommender, ISRank
from sk_isrank.metrics import list_metrics

_SETTINGS = ("session_max_len", "batch_size", "lr")
_GRIDS = {
    "movietweetings": [(20, 128, 0.002), (20, 128, 0.001), (50, 64, 0.002)],
    "movielens": [(50, 16, 0.002), (200, 16, 0.002), (100, 16, 0.005)],
}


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
    histories: pd.DataFrame, test: pd.DataFrame, column: str, seed: int, epochs: int = 40
) -> tuple[float, float]:
    start, ranker = time.process_time(), ISRank(iterations=epochs, num_threads=1, random_state=seed)
    model = EventRecommender(ranker, time=column).fit(histories)
    seconds = time.process_time() - start
    return list_metrics(model.recommend(test["user"]), test)["ndcg"], seconds


def _last_events(log: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return all but each user's last event, and the last of those who have another."""
    is_last = (by_user := log.groupby("user")).cumcount(ascending=False) == 0
    log = log.assign(position=by_user.cumcount())
    return log[~is_last], log[is_last & (log["position"] > 0)]


def _theirs(
    bench: Bench, name: str, histories: pd.DataFrame, test: pd.DataFrame, share: float = 1
) -> tuple[float, float]:
    """Return tuned SASRec's NDCG and seconds, after a share of its epochs."""
    with TemporaryDirectory() as folder:
        histories[["user", "item"]].to_csv(file := Path(folder, "events.csv"), index=False)
        settings = _tuned(bench, name, file)
        seconds = _sasrec(file, settings | {"epochs": round(share * settings["epochs"])})
        return list_metrics(pd.read_csv(file.with_name("lists.csv")), test)["ndcg"], seconds


def _peer(name: str, histories: pd.DataFrame, test: pd.DataFrame, **params) -> tuple[float, float]:
    (rows, users), (columns, items) = (pd.factorize(histories[role]) for role in ("user", "item"))
    train = csr_matrix((np.ones(len(rows), np.float32), (rows, columns)))
    threads, start = {} if name == "ease" else {"num_threads": 1}, time.process_time()
    model = fit_peer(name, train, **threads, **params)
    seconds, known = time.process_time() - start, users.get_indexer(test["user"])
    ids, _ = model.recommend(known, train[known], N=10)
    lists = pd.DataFrame({"user": users[known].repeat(10), "item": items[ids.ravel()]})
    return list_metrics(lists, test)["ndcg"], seconds


def frontier(bench: Bench) -> None:
    """Plot the NDCG@10 of each user's last event against the CPU seconds of a fit."""
    if "SASREC_PYTHON" not in os.environ:
        print("frontier is left out, because SASREC_PYTHON is not set.")
        return
    histories, test = _last_events(ordered(bench, name := "movietweetings"))
    lines = {
        f"Ours, given {label}": [_ours(histories, test, column, 0, n) for n in (2, 5, 15, 40)]
        for column, label in (("position", "the order"), ("time", "dates"))
    }
    lines["SASRec"] = [_theirs(bench, name, histories, test, share) for share in (0.1, 0.3, 1)]
    validation = _last_events(histories)
    for peer, label in (("als", "implicit's ALS"), ("bpr", "implicit's BPR"), ("ease", "EASE")):
        record = bench.out / "trials" / f"{name}-{peer}-next.json"
        best = climb(
            lambda p, n=peer: _peer(n, *validation, **p)[0], GRIDS[peer], LADDERS[peer], record
        )
        shorter = (
            [{"iterations": -(-best["iterations"] // n)} for n in (8, 3)] if peer != "ease" else []
        )
        lines[label] = [_peer(peer, histories, test, **best | each) for each in (*shorter, {})]
    rows = [(label, *point) for label, points in lines.items() for point in points]
    bench.write(
        "frontier", [{"model": m, "NDCG@10": f"{n:.4f}", "seconds": f"{s:.3g}"} for m, n, s in rows]
    )
    panel = {label: np.transpose(points)[::-1] for label, points in lines.items()}
    draw(
        bench,
        "frontier",
        {"Each user's last film in MovieTweetings": panel},
        "CPU seconds",
        "NDCG@10",
    )


def transformers(bench: Bench) -> None:
    """NDCG@10 of each user's last event, and CPU seconds. ``sasrec.py`` says what to install."""
    if "SASREC_PYTHON" not in os.environ:
        print("transformers is left out, because SASREC_PYTHON is not set.")
        return
    rows = []
    for name in _GRIDS:
        histories, test = _last_events(ordered(bench, name))
        theirs, their_seconds = _theirs(bench, name, histories, test)
        for column, label in (("position", "positions"), ("time", "dates")):
            ours, seconds = np.transpose([_ours(histories, test, column, s) for s in bench.seeds])
            rows.append({"set": name, "times": label, "default": spread(ours)})
            rows[-1] |= {"SASRec": f"{theirs:.4f}"}
            rows[-1]["CPU seconds"] = f"{np.median(seconds):.3g} / {their_seconds:.3g}"
            rows[-1]["ratio"] = f"{np.median(seconds) / their_seconds:.3f}"
    bench.write("transformers", rows)
