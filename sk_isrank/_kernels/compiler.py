"""How kernels are compiled and cached."""

import gc
import hashlib
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's target is the host, unless NUMBA_CPU_NAME or NUMBA_CPU_FEATURES names another.
_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = binding.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES
# Ranking keeps six vectors of this many lanes in registers: twelve registers on either target.
WIDE_LANES = 32 if "+avx512f" in _FEATURES else 16

# Numba invalidates a cached function only when its own file changes, and would keep running an
# old callee from another file. A digest of every kernel file in the cache's name prevents that.
_SOURCE = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = hashlib.sha256(_SOURCE).hexdigest()[:12]

# Kernels allocate nothing, so they need no reference counts. With them, every call that passes
# a shared array makes the threads fight over one atomic counter.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}

# A fork waits for this lock. The child would otherwise wait for ever for Numba's own.
_COMPILING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_COMPILING.acquire,
        after_in_parent=_COMPILING.release,
        after_in_child=_COMPILING.release,
    )


@contextmanager
def _holding_interrupts() -> Iterator[None]:
    """Deliver a Ctrl-C afterwards. Inside LLVM's callbacks, Python would print it and go on."""
    handler, caught = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught[0])


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Put off garbage collection, which would take an eighth of the compiler's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _FirstCompilation(event.Listener):
    def __init__(self, announce: Callable[[], object]) -> None:
        self._pending = [announce]

    def on_start(self, event: event.Event) -> None:
        with suppress(IndexError):
            self._pending.pop()()

    def on_end(self, event: event.Event) -> None:
        pass


def on_compiling(announce: Callable[[], object]) -> AbstractContextManager[object]:
    """Return a context that calls ``announce`` once, if a kernel is not in the cache."""
    listening = event.install_listener("numba:compile", _FirstCompilation(announce))
    return cast(AbstractContextManager[object], listening)


def _refuse_to_run(*_: object) -> None:
    raise RuntimeError("sk_isrank's kernels cannot run as plain Python. Unset NUMBA_DISABLE_JIT.")


def _compile(dispatcher: Any, compile_with_numba: Callable, signature: object) -> object:
    """Load or compile a kernel, also if its cache is damaged or its disk is full."""
    with _holding_interrupts(), _COMPILING, _without_collecting():
        try:
            return compile_with_numba(signature)
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(OSError):
                dispatcher._cache.flush()  # The next process can then fill it again.
            dispatcher._cache.disable()
            return compile_with_numba(signature)


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, and cache it on disk where a folder is writable."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return cast(Function, _refuse_to_run)
    # Globals are frozen into the code, so one that differs between machines belongs in the name.
    function.__qualname__ += f"_{_DIGEST}_{WIDE_LANES}"
    try:
        dispatcher = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Numba found no writable cache folder.
        dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher.compile = partial(_compile, dispatcher, dispatcher.compile)  # type: ignore[method-assign]
    return cast(Function, dispatcher)


def subroutine(function: Function) -> Function:
    """Compile a function that only other kernels call, as part of each caller."""
    compile_inline = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
    return cast(Function, compile_inline(function))
