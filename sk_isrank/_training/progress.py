"""Tell a waiting user what a fit is doing."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stage(name: str, is_shown: bool) -> Iterator[None]:
    """Write a stage's name when it starts, and its seconds when it ends."""
    began = time.perf_counter()
    if is_shown:
        print(f"{name} ...", end=" ", file=sys.stderr, flush=True)
    yield
    if is_shown:
        print(f"{time.perf_counter() - began:.1f} s", file=sys.stderr, flush=True)
