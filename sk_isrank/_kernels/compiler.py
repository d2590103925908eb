"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba invalidates a cached function only when its own file changes, and would keep running an
# old callee from another file. A digest of every kernel file in the cache's name prevents that.
_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:12]

# Kernels allocate nothing, so they need no reference counts. With them, every call that passes
# a shared array makes the threads fight over one atomic counter.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, and cache it on disk where a folder is writable."""
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # Numba found no writable cache folder.
        return cast(Function, numba.njit(**_OPTIONS)(function))


def subroutine(function: Function) -> Function:
    """Compile a function that only other kernels call, as part of each caller."""
    return cast(
        Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    )
