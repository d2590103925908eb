"""Estimators' parameters as JSON. A file can choose only among the classes listed here."""

import datetime
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._data.checks import HARDWARE_PARAMS, Range, check, check_params
from ..samplers._base import Proposal, Sampler
from ..samplers._names import NAMED_SAMPLERS
from ..samplers._saved import SavedProposal

_SAMPLERS = {kind.__name__: kind for kind in (type(make()) for make in NAMED_SAMPLERS.values())}
_COLLECTIONS = ("target", "negative")
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


def is_own_sampler(value: object) -> bool:
    return isinstance(value, Sampler) and type(value) not in _SAMPLERS.values()


def _encode_value(name: str, value: Any) -> Any:
    """Return a parameter as JSON data. Anything but a plain value becomes a tagged dict."""
    if isinstance(value, np.timedelta64):
        return {"type": "timedelta64", "count": value.astype(np.int64), "unit": value.dtype.str}
    if value is None or isinstance(value, str | int | float | np.number | np.bool_):
        return value
    if isinstance(value, datetime.timedelta):
        return {"type": "timedelta", "seconds": value.total_seconds()}
    if is_own_sampler(value):
        return {"type": "own sampler"}
    if isinstance(value, Sampler):
        return {
            "type": "sampler",
            "class": type(value).__name__,
            "params": encode(value.get_params(deep=False)),
        }
    if name == "estimator":
        return {"type": "estimator", "params": encode(value.get_params(deep=False))}
    if isinstance(value, np.random.RandomState):
        return {"type": "RandomState", "state": value.get_state(legacy=False)}
    if isinstance(value, np.random.Generator):
        return {"type": "Generator", "state": value.bit_generator.state}
    if isinstance(value, np.random.SeedSequence):
        return {"type": "SeedSequence", "state": value.state}
    if name in _COLLECTIONS and isinstance(value, Iterable):
        return {
            "type": "kinds",
            "kinds": [_encode_value(f"a kind in {name}", kind) for kind in value],
        }
    if isinstance(value, np.dtype | type):
        return {"type": "dtype", "name": np.dtype(value).name, "class": isinstance(value, type)}
    raise ValueError(f"{name}={value!r} cannot be saved in a model file.")


def encode(params: dict[str, Any]) -> dict[str, Any]:
    return {name: _encode_value(name, value) for name, value in params.items()}


def _check_positions(state: dict[str, Any]) -> None:
    """NumPy reads a generator's buffer at these positions, and checks neither."""
    check("pos", state["state"].get("pos", 0), Range(int, 0, 624))
    check("buffer_pos", state.get("buffer_pos", 0), Range(int, 0, 4))


def _decode_value(value: Any, proposal: Proposal | None, estimator_class: type | None) -> Any:
    match value:
        case {"type": "estimator"} if estimator_class is not None:
            return estimator_class(**decode(value["params"], proposal))
        case {"type": "timedelta64"}:
            return np.int64(value["count"]).astype(value["unit"])
        case {"type": "timedelta"}:
            return datetime.timedelta(seconds=value["seconds"])
        case {"type": "own sampler"} if proposal is not None:
            return SavedProposal(proposal)
        case {"type": "sampler"}:
            return _SAMPLERS[value["class"]](**decode(value["params"]))
        case {"type": "RandomState" | "Generator" as kind}:
            bits = _BIT_GENERATORS[value["state"]["bit_generator"]]()
            _check_positions(value["state"])
            if kind == "Generator":
                bits.state = value["state"]
                return np.random.Generator(bits)
            state = np.random.RandomState(bits)
            state.set_state(value["state"])
            return state
        case {"type": "SeedSequence"}:
            check("pool_size", value["state"]["pool_size"], Range(int, 4, 1024))
            return np.random.SeedSequence(**value["state"])
        case {"type": "kinds"}:
            return list(value["kinds"])
        case {"type": "dtype"}:
            return np.dtype(value["name"]).type if value["class"] else np.dtype(value["name"])
        case dict() | list():
            raise ValueError(f"unknown parameter value {value!r}")
    return value


def decode(
    params: dict[str, Any], proposal: Proposal | None = None, estimator_class: type | None = None
) -> dict[str, Any]:
    """Undo :func:`encode`. ``proposal`` stands in for a user's own sampler."""
    # A fit checks the rest before any use.
    check_params({name: params[name] for name in params.keys() & HARDWARE_PARAMS})
    return {name: _decode_value(value, proposal, estimator_class) for name, value in params.items()}
