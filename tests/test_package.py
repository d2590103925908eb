"""Imports, and what compiling costs in a new process."""

import ast
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numba
import pytest

import sk_isrank
from sk_isrank import ISRank
from sk_isrank._kernels.compiler import _holding_interrupts
from sk_isrank._pris.trainer import Trainer
from sk_isrank._terms import TERMS

KERNELS = """
import sys, numba
modules = [module for name, module in sys.modules.items() if name.startswith("sk_isrank.")]
values = [value for module in modules for value in vars(module).values()]
kernels = {value for value in values if numba.extending.is_jitted(value)}
assert len(kernels) > 10
"""

ENTRY = re.compile(r"@kernel\ndef (\w+)")


def run(script, **environment):
    command = [sys.executable, "-W", "error::UserWarning", "-c", script]
    options = {"env": os.environ | environment, "cwd": Path(__file__).parents[1], "text": True}
    return subprocess.check_output(command, **options).strip()


def test_importing_compiles_nothing_and_needs_no_extra():
    script = f"""
import sys
sys.modules.update(dict.fromkeys("matplotlib dask distributed polars faiss jinja2".split()))
import sk_isrank.bpr, sk_isrank.metrics, sk_isrank.model_selection, sk_isrank.plotting
import sk_isrank.reporting
{KERNELS}
print(sum(len(kernel.signatures) for kernel in kernels))
"""
    assert run(script) == "0"


def test_a_later_process_compiles_nothing_for_any_factors_or_sampler(X):
    ISRank(sampler="learned_cluster").fit(X).predict(X)
    ISRank().fit(X).recommend(0, X[0])
    script = f"""
import numpy as np, sk_isrank
for factors, sampler in ((3, "uniform"), (70, "cluster_uniform"), (128, "learned_cluster")):
    model = sk_isrank.ISRank(factors, sampler=sampler, use_values=factors > 9).fit(np.eye(9))
    model.predict(np.eye(9)), model.predict(np.eye(9)[:1])
{KERNELS}
print(sum(len(kernel.stats.cache_misses) for kernel in kernels))
"""
    assert run(script) == "0"


def test_after_a_warm_up_in_another_process_no_call_compiles():
    # The cache may hold more than the warm-up put there, so what counts is what each one used.
    def loaded_and_compiled(script):
        report = """
for part in ("cache_hits", "cache_misses"):
    print([f"{k.__name__}{types}" for k in kernels for types in getattr(k.stats, part)])
"""
        return [set(ast.literal_eval(line)) for line in run(script + KERNELS + report).splitlines()]

    warmed = set.union(*loaded_and_compiled("import sk_isrank; sk_isrank.warm_up()"))
    loaded, compiled = loaded_and_compiled("from tests import every_call; every_call.make()")
    assert len(loaded) > 20 and loaded - warmed == compiled == set()
    entry_points = {name for path in MODULES.values() for name in ENTRY.findall(path.read_text())}
    # These three are compiled as parts of the kernels that call them.
    inner = {"evaluate_group", "replace_entry", "rival_place"}
    assert entry_points - {name.partition("(")[0] for name in warmed} <= inner


def test_a_progress_bar_says_once_that_it_is_compiling(X, monkeypatch, capsys):
    def run_epoch(trainer):
        numba.njit(lambda: 0)()
        return original(trainer)

    original = Trainer.run_epoch
    ISRank(iterations=2).fit(X)
    ISRank(iterations=2).fit(X, show_progress=True)
    monkeypatch.setattr(Trainer, "run_epoch", run_epoch)
    ISRank(iterations=2).fit(X, show_progress=False)
    assert "Compiling" not in capsys.readouterr().err
    ISRank(iterations=2).fit(X, show_progress=True)
    assert capsys.readouterr().err.count("Compiling") == 1


def test_it_runs_where_no_cache_folder_is_writable():
    # This locator accepts only code in a notebook, so Numba finds no folder for ours.
    script = """
import numpy as np, sk_isrank
model = sk_isrank.ISRank()
model.user_factors = model.item_factors = np.eye(3)
print(model.recommend(1, None, 1, False)[0])
"""
    assert run(script, NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator") == "[1]"


PRODUCT = """
import numpy as np
from sk_isrank._kernels.products import multiply
print(multiply(np.eye(2, dtype="f4"), np.eye(2, dtype="f4")).sum())
"""


def test_a_damaged_cache_and_a_full_disk_only_cost_a_compilation(tmp_path):
    full_disk = "import sk_isrank, resource as r, signal as s; s.signal(s.SIGXFSZ, s.SIG_IGN)\n"
    full_disk += "r.setrlimit(r.RLIMIT_FSIZE, (0, 0))"
    assert run(full_disk + PRODUCT, NUMBA_CACHE_DIR=str(tmp_path)) == "2.0"
    assert run(PRODUCT, NUMBA_CACHE_DIR=str(tmp_path)) == "2.0"
    indexes = list(tmp_path.rglob("*.nbi"))
    for path in indexes:
        path.write_bytes(b"")
    assert run(PRODUCT, NUMBA_CACHE_DIR=str(tmp_path)) == "2.0"
    assert indexes and all(path.stat().st_size for path in indexes)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It forks.")
@pytest.mark.parametrize("paused", ["model.log_shares", "compiler._without_collecting"])
def test_a_child_serves_although_another_thread_was_in_a_request_at_the_fork(paused):
    script = f"""
import os, signal, threading, time, numpy, pandas
from numba.core.compiler_lock import global_compiler_lock
from sk_isrank import EventRecommender
from sk_isrank._kernels import compiler
from sk_isrank._serving import model

def slowly(*arguments, function={paused}):
    if threading.current_thread() is not threading.main_thread():
        with global_compiler_lock if "compiler" in {paused!r} else threading.Lock():
            has_begun.set()
            time.sleep(0.5)
    return function(*arguments)

{paused}, has_begun = slowly, threading.Event()
pandas.DataFrame({{"text": numpy.array(["a"], object)}})  # Arrow's own first call takes a lock.
served = EventRecommender.load("tests/saved/format-4/plain.npz")
vars(served._model.model).pop("predictor", None)
threading.Thread(target=served.recommend, args=[0]).start()
has_begun.wait()
if os.fork() == 0:
    signal.alarm(100)
    os._exit(len(served.recommend(0, 7)))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run(script) == "7"


LAYERS = [
    "_kernels",
    "_data",
    "_evaluation",
    "samplers",
    "_pris",
    "_terms",
    "_serving",
    "_fitting",
    "_io",
    "_estimators",
    "__init__ bpr metrics model_selection plotting reporting",
]
ROOT = Path(sk_isrank.__file__).parent
MODULES = {path.relative_to(ROOT).with_suffix("").parts: path for path in ROOT.rglob("*.py")}


def imports():
    """Yield each module, and each that it imports from outside its own folder."""
    for parts, path in MODULES.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                yield parts, node.module.split(".")


def test_imports_point_one_way():
    assert {parts[0] for parts in MODULES} == set(" ".join(LAYERS).split())
    levels = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
    assert [(a, b) for a, b in imports() if levels[b[0]] > levels[a[0]]] == []


def test_scores_weights_and_files_know_no_single_term():
    files = {term.__module__.rpartition(".")[2] for term in TERMS}
    knowing = {
        ours for ours, theirs in imports() if theirs[0] == "_terms" and files & {*theirs[1:]}
    }
    # These mix features into the factors, refuse what needs a refit, and read old files.
    expected = {"cold_items", "update", "migrations"}
    assert {ours[-1] for ours in knowing if ours[0] != "_estimators"} == expected


def test_a_cache_is_not_shared_between_widths_of_vector():
    script = "from sk_isrank._kernels import top_n; print(top_n.rank_panels.__qualname__)"
    assert len({run(script, NUMBA_CPU_FEATURES=features) for features in ("+avx512f", "")}) == 2


@pytest.mark.parametrize("switch", ["enable", "disable"])
def test_garbage_collection_is_left_as_it_was(switch):
    script = f"import gc, numpy, sk_isrank; gc.{switch}(); sk_isrank.ISRank().fit(numpy.eye(3))"
    assert run(f"{script}; print(gc.isenabled())") == str(switch == "enable")


def test_a_disabled_compiler_is_named():
    script = """
import numpy as np, pytest, sk_isrank
print(pytest.raises(RuntimeError, sk_isrank.ISRank().fit, np.eye(3)).value)
"""
    assert "NUMBA_DISABLE_JIT" in run(script, NUMBA_DISABLE_JIT="1")


def test_an_interrupt_that_the_compiler_would_swallow_arrives_afterwards(ctrl_c):
    with pytest.raises(KeyboardInterrupt), _holding_interrupts(), suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


def test_each_result_of_the_benchmarks_names_its_commit():
    for path in (ROOT.parent / "docs" / "benchmarks" / "results").glob("*.*"):
        assert re.search(rb"commit [0-9a-f]{7}(?!, with changes)", path.read_bytes()), path.name
