"""Run the same script on this checkout and on the last release, in one run."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from harness import Bench, ratio_row

RELEASE = "7d41aaa"
_HERE = Path(__file__).resolve().parent
_ROOT = _HERE.parents[1]


@contextmanager
def _released_tree(bench: Bench) -> Iterator[Path]:
    if bench.is_smoke:  # It needs no git history, and no second compilation.
        yield _ROOT
        return
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "sk_isrank"], cwd=_ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


def _run(bench: Bench, script: str, root: Path, number: int) -> dict:
    program = (
        f"import json, sys\nsys.path[:0] = {[str(root), str(_HERE)]!r}\n"
        f"SMOKE, DATA, ROUND = {bench.is_smoke}, {bench.data and str(bench.data)!r}, {number}\n"
        f"IS_RELEASE = {root != _ROOT}\n"
    )
    return json.loads(subprocess.check_output([sys.executable, "-c", program + script]))


def run_on_both(bench: Bench, script: str, rounds: int, at_once: int = 1) -> tuple[list, list]:
    """Return the JSON that a script prints in each round, here and on the release, in turns."""
    with _released_tree(bench) as released, ThreadPoolExecutor(at_once) as pool:
        turns = [(root, n) for n in bench.some(range(rounds)) for root in (_ROOT, released)]
        results = list(pool.map(partial(_run, bench, script), *zip(*turns, strict=True)))
    return results[::2], results[1::2]


def against_release(bench: Bench, script: str, rounds: int = 2) -> list[dict]:
    """Return table rows for a script that fills ``seconds``, a dict of lists."""
    results = run_on_both(bench, f"seconds = {{}}\n{script}\nprint(json.dumps(seconds))", rounds)
    rows = []
    for name in results[0][0]:
        seconds = [np.median([run[name] for run in found]) for found in results]
        rows.append(ratio_row(f"{name} / {RELEASE}'s", seconds))
    return rows
