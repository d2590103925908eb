"""The interpreter accepts code that the compiler refuses, and compiling needs no card."""

from ..test_package import run

SCRIPT = """
import numpy as np, torch, triton
from triton.backends.compiler import GPUTarget

class Driver:
    get_current_target = staticmethod(lambda: GPUTarget("cuda", 90, 32))
    get_current_device = get_current_stream = staticmethod(lambda *_: 0)

def only_compile(kernel, *arguments, warmup, **options):
    names.add(launch(kernel, *arguments, warmup=True, **options).name)

triton.runtime.driver.set_active(Driver())
names, launch, triton.JITFunction.run = set(), triton.JITFunction.run, only_compile
torch.Tensor.new_empty = lambda self, *a, **k: self.new_ones(*a, **k)  # No kernel fills them.

from sk_isrank import ISRank
from sk_isrank._kernels.gpu import card
card.find_card = lambda _: torch.device("cpu")
X = np.eye(300)
ISRank(20, iterations=1, use_values=True, device="cuda").fit(X).predict(X)
print(*sorted(names))
"""


def test_every_kernel_compiles_for_an_h100():
    kernels = (
        "_draw _fill_maxima _multiply _select apply_batch fill_keys plan_batch step_users walk_step"
    )
    assert run(SCRIPT, TRITON_INTERPRET="0") == kernels
