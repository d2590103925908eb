"""What every parameter may be, the limits on sizes, and warnings.

``docs/files.rst`` lists the limits.
"""

import math
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

Seed = int | np.random.RandomState | np.random.Generator | np.random.SeedSequence | None
Constraint = Callable[[str, Any], object]

MAX_SIDE = 200_000_000
MAX_FACTOR_VALUES = 2**32
MAX_LINKS = 2**31 - 1
# The product of two rows of such values still fits in float32.
MAX_MAGNITUDE = 1e15
# Past this many users and items, a matrix needs an interaction for every hundred of them.
_LARGE_SIDES = 10_000_000
_RAW_IDS_HINT = (
    "If raw ids were used as indices, number them from 0, or pass the table of events to "
    "sk_isrank.EventRecommender."
)


@dataclass(frozen=True)
class Range:
    """The integers or the finite numbers between two bounds, and perhaps one word."""

    kind: type[int] | type[float]
    low: float
    high: float = math.inf
    is_open: bool = False  # Whether the bounds themselves are refused.
    word: str | None = None

    def __call__(self, name: str, value: Any) -> float | str:
        if type(value) is int and self.low < value < self.high:  # A request has no time for more.
            return self.kind(value)
        if isinstance(value, str) and value == self.word:
            return value
        kinds: Any = Integral if self.kind is int else Real
        if isinstance(value, kinds) and not isinstance(value, bool) and value < math.inf:
            is_on_bound = value in (self.low, self.high)
            if self.low <= value <= self.high and not (is_on_bound and self.is_open):
                return self.kind(value)
        raise ValueError(f"{name} must be {self}; got {value!r}.")

    def __str__(self) -> str:
        text = "an integer" if self.kind is int else "a finite number"
        text += f" above {self.low}" if self.is_open else f" from {self.low}"
        if self.high < math.inf:
            text += f" and below {self.high}" if self.is_open else f" to the limit of {self.high:,}"
        return text if self.word is None else f'"{self.word}" or {text}'


def flag(name: str, value: object) -> bool:
    if not isinstance(value, (bool, Integral, np.bool_)) or value not in (0, 1):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def _switch(name: str, value: object) -> bool | str:
    if not isinstance(value, str):
        return flag(name, value)
    if value != "auto":
        raise ValueError(f'{name} must be True, False or "auto"; got {value!r}.')
    return value


def _n_neighbors(name: str, value: object) -> object:
    return None if value is None else Range(int, 0, 65_536)(name, value)


def _float_dtype(name: str, value: Any) -> np.dtype:
    for dtype in (np.dtype(np.float32), np.dtype(np.float64)):
        if value is not None and dtype == value:
            return dtype
    raise ValueError(f"{name} must be numpy.float32 or numpy.float64; got {value!r}.")


def _device(name: str, value: object) -> str:
    if not (isinstance(value, str) and re.fullmatch("cpu|cuda(:(0|[1-9][0-9]?))?", value)):
        raise ValueError(f'{name} must be "cpu", "cuda" or such as "cuda:1"; got {value!r}.')
    return value


COUNT, POSITIVE, NOT_NEGATIVE = Range(int, 1), Range(float, 0, is_open=True), Range(float, 0)
_SHARE = Range(float, 0, 1, is_open=True)

CONSTRAINTS: dict[str, Constraint] = {
    **dict.fromkeys(["importance_weighting", "use_values", "early_stopping", "warm_start"], flag),
    **dict.fromkeys(["by_user", "only_repeats", "approximate", "include_self", "replay"], flag),
    **dict.fromkeys(["sequential", "repeats", "filter_recent"], _switch),
    **dict.fromkeys(["iterations", "n_iter_no_change", "refresh_every", "batch_size"], COUNT),
    **dict.fromkeys(["k", "K", "chunk_size", "n_splits", "n_items", "n_users"], COUNT),
    **dict.fromkeys(["temperature", "learning_rate", "pull"], POSITIVE),
    **dict.fromkeys(["validation_fraction", "train_percentage"], _SHARE),
    **dict.fromkeys(["regularization", "trend_strength"], Range(float, 0, word="auto")),
    **dict.fromkeys(["factors", "group_size"], Range(int, 1, 4096)),
    "n_negatives": Range(int, 1, 65_536),
    "n_neighbors": _n_neighbors,
    "neighbor_weight": Range(float, 0, 1_000_000, word="auto"),
    "n_partitions": Range(int, 1, 1024),
    "dtype": _float_dtype,
    "device": _device,
    "num_threads": Range(int, -1, 1024),
    "n_clusters": Range(int, 1, 16_384),
    "exponent": Range(float, 0, word="log"),
    "N": Range(int, 0),
    "max_per_group": Range(int, 1, 2**31),
}
# These say where work runs, so serving reads them too.
HARDWARE_PARAMS = frozenset({"num_threads", "device"})


def check(name: str, value: object, rule: Constraint | None = None) -> Any:
    """Return a value in the plain type of its rule, which by default is the table's."""
    return (rule or CONSTRAINTS[name])(name, value)


def check_params(params: Mapping[str, object], **rules: Constraint) -> dict[str, Any]:
    """Return parameters with those in the table checked. ``rules`` replace the table's."""
    return {
        name: check(name, value, rules.get(name)) if name in CONSTRAINTS else value
        for name, value in params.items()
    }


def make_rng(random_state: Seed) -> np.random.Generator:
    """Return a generator of our own. One that the caller passed is advanced, and not kept."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    if isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state.integers(2**31, size=4))
    if isinstance(random_state, np.random.SeedSequence):
        return np.random.default_rng(random_state.generate_state(4))  # Spawning would change it.
    if random_state is None or (isinstance(random_state, Integral) and int(random_state) >= 0):
        return np.random.default_rng(None if random_state is None else int(random_state))
    raise ValueError(
        "random_state must be None, an integer of 0 or more, a RandomState, a Generator or a "
        f"SeedSequence; got {random_state!r}."
    )


def check_sides(shape: tuple[int, ...]) -> None:
    if max(shape) > MAX_SIDE:
        raise ValueError(
            f"The matrix's shape {shape} is past the limit of {MAX_SIDE:,} users or items. "
            + _RAW_IDS_HINT
        )


def check_model_size(shape: tuple[int, ...], n_entries: int, factors: int) -> None:
    """Refuse a matrix that is empty, nearly all empty rows and columns, or too large to model."""
    check_sides(shape)
    if min(shape) == 0:
        raise ValueError(f"X needs at least one user and one item; got shape {shape}.")
    if sum(shape) > max(_LARGE_SIDES, 100 * n_entries):
        raise ValueError(
            f"X has only {n_entries:,} entries in the shape {shape}. Past the limit of "
            f"{_LARGE_SIDES:,} users and items, it needs one entry for every 100 of them. "
            + _RAW_IDS_HINT
        )
    if sum(shape) * (factors + 1) > MAX_FACTOR_VALUES:
        raise ValueError(
            f"The shape {shape} with factors={factors} is past the limit of "
            f"{MAX_FACTOR_VALUES:,} values for (users + items) x (factors + 1). Lower factors, or "
            "drop rare users and items."
        )


def check_links(n_items: int, n_neighbors: int) -> None:
    if n_items * min(n_neighbors, n_items) > MAX_LINKS:
        raise ValueError(
            f"n_neighbors={n_neighbors:,} for {n_items:,} items is past the limit of {MAX_LINKS:,} "
            "links. Lower n_neighbors, or drop rare items."
        )


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's own line, however deep it arises."""
    frame, depth = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("sk_isrank."):
        frame = frame.f_back
        depth += 1
    warnings.warn(message, category, stacklevel=depth)
