"""A model as a header and arrays, for files and pickles alike. Also the files of implicit's BPR."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from .._data.checks import MAX_MAGNITUDE, MAX_SIDE, NOT_NEGATIVE, Range, check, check_params
from .._data.matrices import as_factors
from .._data.stored import Arrays, Reader, flatten, require
from .._pris.factors import FactorModel, Loss
from .._pris.fold_in import MOST_STEPS
from .._pris.settings import loss_of
from .._serving.model import Model, read_weights
from .._terms import TERMS
from .._terms.term import ANYTHING, ONLY_NEW
from ..samplers._base import Proposal, check_proposal
from . import parameters
from .archive import VERSION_KEY


class Packed(NamedTuple):
    """All that a fitted estimator stores beside its parameters."""

    header: dict[str, Any]
    arrays: Arrays
    # The fitted "sampler", and an event model's "estimator" without its model. A pickle keeps
    # these as they are, since they may be of a user's class, and a file describes them.
    objects: dict[str, Any]


_ARRAYS = [
    "user_factors",
    "item_factors",
    "item_counts",
    "item_squares",
    "predicted_shares",
    "history",
]
_IMPLICIT_PARAMETERS = (
    "factors",
    "learning_rate",
    "regularization",
    "dtype",
    "iterations",
    "num_threads",
    "verify_negative_samples",
)


def pack_model(model: Model) -> Packed:
    """Return a model in the form that is stored."""
    factors = model.factors
    header = {
        "loss": asdict(factors.loss),
        "fold_in_steps": factors.fold_in_steps,
        "feature_names": None if factors.feature_names is None else factors.feature_names.tolist(),
        "terms": [term.name for term in model.terms],
        "weights": model.weights,
        "default_list": model.default_list,
        "findings": model.findings,
    }
    arrays = flatten({name: getattr(factors, name) for name in _ARRAYS}, "")
    arrays |= flatten(model.histories, "histories")
    for term in model.terms:
        arrays |= flatten(term, term.name)
    return Packed(header, arrays, {"sampler": factors.sampler})


def _read_loss(params: dict[str, Any]) -> Loss:
    return loss_of(check_params(params, regularization=NOT_NEGATIVE))


def _read_factors(arrays: Arrays) -> FactorModel:
    users, items = (as_factors(arrays.get(name), name) for name in _ARRAYS[:2])
    return FactorModel(users, items)


def _read_history(arrays: Arrays) -> dict[str, np.ndarray]:
    history = {n.removeprefix("history."): arrays[n] for n in arrays if n.startswith("history.")}
    forms = {(values.ndim, values.size, values.dtype.kind) for values in history.values()}
    if history and forms != {(1, history["loss"].size, "f")}:
        raise ValueError("the entries of history_ do not agree")
    return history


def _read_names(names: list[str | int] | None, n_items: int) -> np.ndarray | None:
    if names is None:
        return None
    if (
        not isinstance(names, list)
        or len(names) != n_items
        or set(map(type, names)) not in ({str}, {int})
    ):
        raise ValueError("the column names do not match the items")
    return np.array(names, dtype=object)


def unpack_model(packed: Packed) -> Model:
    """Undo :func:`pack_model`. Each array is checked against the others, as kernels trust them."""
    header, arrays, objects = packed
    factors = _read_factors(arrays)
    stored = Reader(arrays)
    n_items = 0 if factors.item_factors is None else len(factors.items)

    def by_item(name: str, dtype: type, *shape: int, high: float = np.inf) -> np.ndarray | None:
        is_stored = name in arrays
        return stored.array(name, dtype, n_items, *shape, low=0, high=high) if is_stored else None

    factors = replace(
        factors,
        item_counts=by_item("item_counts", np.int64, high=MAX_SIDE),
        item_squares=by_item("item_squares", np.float32, 2),
        predicted_shares=by_item("predicted_shares", np.float32, high=1),
        sampler=objects["sampler"],
        loss=_read_loss(header["loss"]),
        fold_in_steps=check("fold_in_steps", header["fold_in_steps"], Range(int, 1, MOST_STEPS)),
        history=_read_history(arrays),
        feature_names=_read_names(header["feature_names"], n_items),
    )
    classes = {each.name: each for each in TERMS}
    terms = tuple(classes[name].unpack(stored.within(name), factors) for name in header["terms"])
    histories = None
    if "histories.data" in arrays:
        shape = len(factors.users), n_items
        histories = stored.matrix("histories", np.float32, *shape, low=0, high=MAX_MAGNITUDE)
    weights, list_type = read_weights(header["weights"], terms), header["default_list"]
    require(list_type in weights.keys() & {ONLY_NEW, ANYTHING}, "weights")
    findings = {
        each: {name: check(name, value, Range(float, -1, 1)) for name, value in found.items()}
        for each, found in header["findings"].items()
    }
    return Model(factors, terms, weights, histories, list_type, findings)


def is_from_implicit(arrays: Arrays) -> bool:
    """Say whether implicit's BPR wrote the archive. Its other models lack this parameter."""
    return VERSION_KEY not in arrays and "verify_negative_samples" in arrays


def unpack_implicit(arrays: Arrays) -> tuple[dict[str, Any], Model]:
    """Return the parameters and the model in a file of implicit's BPR."""
    params = {name: arrays[name].item() for name in _IMPLICIT_PARAMETERS if name in arrays}
    try:
        params["random_state"] = arrays["random_state"].item()
    except (KeyError, ValueError):  # implicit omits None, and pickles a generator.
        params["random_state"] = None
    parameters.decode(params)
    # Fold-in then minimises plain BPR's loss, which is the one that these factors were made for.
    loss = Loss(importance_weighting=False, regularization=params["regularization"])
    return params, Model(replace(_read_factors(arrays), loss=_read_loss(asdict(loss))))


def describe_for_file(
    params: dict[str, Any], packed: Packed | None
) -> tuple[dict[str, Any], Arrays]:
    """Return a file's header and arrays, which hold no object."""
    sampler = packed and packed.objects["sampler"]
    nested = getattr(params.get("estimator"), "sampler", None)
    if sampler is None and any(map(parameters.is_own_sampler, (params.get("sampler"), nested))):
        raise ValueError(
            "A sampler of your own is saved as its last proposal, and has none before a fit. Fit "
            "the model first, or pickle it."
        )
    header: dict[str, Any] = {"params": parameters.encode(params), "model": None}
    if packed is None:
        return header, {}
    header |= {"model": packed.header, "objects": parameters.encode(packed.objects)}
    return header, {**packed.arrays, **flatten(sampler and vars(sampler.proposal_), "proposal")}


def restore_from_file(
    header: dict[str, Any], arrays: Arrays, estimator_class: type | None
) -> tuple[dict[str, Any], Packed | None]:
    """Undo :func:`describe_for_file`. Any estimator inside another is of the given class."""
    proposal = None
    if header["model"] is not None and header["objects"]["sampler"] is not None:
        n_items, width = arrays["item_factors"].shape
        weights = Reader(arrays).array("proposal.item_weights", float, n_items)
        proposal = Proposal(weights, arrays.get("proposal.labels"), arrays.get("proposal.centres"))
        check_proposal(proposal, n_items, width - 1)
    params = parameters.decode(header["params"], proposal, estimator_class)
    if header["model"] is None:
        return params, None
    objects = parameters.decode(header["objects"], proposal, estimator_class)
    if proposal is not None:
        objects["sampler"].proposal_ = proposal
    return params, Packed(header["model"], arrays, objects)
