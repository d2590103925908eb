"""Measure how much memory a call adds to the process. This needs Linux."""

import ctypes
import gc
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import timed


def _status_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measured(function: Callable, *args: Any, **kwargs: Any) -> tuple[Any, float, int]:
    """Return a call's result, its seconds, and the rise of the peak resident size in bytes."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Freed memory that the call could reuse would hide its needs.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _status_bytes("VmRSS")
    result, seconds = timed(function, *args, **kwargs)
    return result, seconds, _status_bytes("VmHWM") - before
