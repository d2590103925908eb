"""Checks of single parameters, with messages that name the parameter and what it may be."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """Return ``value`` as an int from ``low`` to ``high``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        bounds = f"at least {low}" if high == math.inf else f"from {low} to the limit of {high:,}"
        raise ValueError(f"{name} must be an integer, {bounds}; got {value!r}.")
    return int(value)


def check_number(name: str, value: Any, *, allow_zero: bool = False) -> float:
    """Return ``value`` as a finite float above zero, or at zero if that is allowed."""
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_real and math.isfinite(value) and (value > 0 or (allow_zero and value == 0))):
        bound = "0 or more" if allow_zero else "above 0"
        raise ValueError(f"{name} must be a finite number, {bound}; got {value!r}.")
    return float(value)


def check_share(name: str, value: Any) -> float:
    """Return ``value`` as a float strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be a number between 0 and 1; got {value!r}.")
    return float(value)


def check_flag(name: str, value: Any) -> bool:
    """Return ``value`` as a bool."""
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_float_dtype(value: Any) -> np.dtype:
    """Return ``value`` as the dtype float32 or float64."""
    for dtype in (np.dtype(np.float32), np.dtype(np.float64)):
        if value is not None and dtype == value:
            return dtype
    raise ValueError(f"dtype must be numpy.float32 or numpy.float64; got {value!r}.")


def is_auto(name: str, value: Any) -> bool:
    """Say whether ``value`` is ``"auto"``, and refuse any other text."""
    if isinstance(value, str) and value != "auto":
        raise ValueError(f'{name} must be "auto" or a number; got {value!r}.')
    return isinstance(value, str)


def make_rng(random_state: Any) -> np.random.Generator:
    """Return a generator of our own. One that the caller passed is advanced, and not kept."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    if isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state.integers(2**31, size=4))
    if random_state is None or (isinstance(random_state, Integral) and int(random_state) >= 0):
        return np.random.default_rng(None if random_state is None else int(random_state))
    raise ValueError(
        "random_state must be None, an integer of 0 or more, a RandomState or a Generator; "
        f"got {random_state!r}."
    )
