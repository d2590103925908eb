"""What importing and compiling cost, each in a new process."""

import os
import subprocess
import sys

from sk_isrank import ISRank

KERNELS = """
import sys, numba
modules = [module for name, module in sys.modules.items() if name.startswith("sk_isrank.")]
values = [value for module in modules for value in vars(module).values()]
kernels = {value for value in values if numba.extending.is_jitted(value)}
assert len(kernels) > 10
"""


def run(script, **environment):
    command = [sys.executable, "-W", "error::UserWarning", "-c", script]
    return subprocess.check_output(command, env=os.environ | environment, text=True).strip()


def test_importing_compiles_nothing_and_needs_no_extra():
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["matplotlib", "dask", "distributed", "polars", "faiss"]))
import sk_isrank.bpr, sk_isrank.metrics, sk_isrank.model_selection, sk_isrank.plotting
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


def test_it_runs_where_no_cache_folder_is_writable():
    # This locator accepts only code in a notebook, so Numba finds no folder for ours.
    script = """
import numpy as np, sk_isrank
model = sk_isrank.ISRank()
model.user_factors = model.item_factors = np.eye(3)
print(model.recommend(1, None, 1, False)[0])
"""
    assert run(script, NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator") == "[1]"
