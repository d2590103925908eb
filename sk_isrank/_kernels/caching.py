"""An attribute that is computed on first use, and is safe across a fork."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

Value = TypeVar("Value")


class cached_attribute(Generic[Value]):
    """``functools.cached_property`` without its lock, which a forked child could wait for."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return cast(Value, self)
        # Threads that get here together all take the first one's value.
        return cast(
            Value, vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        )
