"""The matrix estimators as arrays and a header, and the files that implicit's BPR writes."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator

from .._model import Loss, Model
from .._training.fold_in import MOST_STEPS
from .._training.settings import loss_of
from .._validation.limits import MAX_SIDE
from .._validation.matrices import as_factors
from .._validation.parameters import NOT_NEGATIVE, Range, check, check_params
from ..samplers import Proposal
from . import parameters
from .archive import VERSION_KEY, Arrays, read_array
from .parts import pack_features, pack_links, read_features, read_links, require

_MODEL_ARRAYS = ("user_factors", "item_factors", "item_counts", "item_squares")
_PROPOSAL_ARRAYS = ("item_weights", "labels", "centres")
_IMPLICIT_PARAMETERS = (
    "factors",
    "learning_rate",
    "regularization",
    "dtype",
    "iterations",
    "num_threads",
    "verify_negative_samples",
)


def check_savable(estimator: BaseEstimator, fitted_sampler: object) -> None:
    """Refuse a user's own sampler that has no proposal to stand in for it."""
    if parameters.is_own_sampler(estimator.sampler) and fitted_sampler is None:
        raise ValueError(
            "A sampler of your own is saved as its last proposal, and has none before a fit. Fit "
            "the model first, or pickle it."
        )


def pack(estimator: BaseEstimator, model: Model) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and the arrays of an estimator and its model."""
    check_savable(estimator, model.sampler)
    link_numbers, arrays = pack_links(model.links, "links")
    features, feature_arrays = pack_features(model.features)
    header = {
        "params": parameters.encode(estimator),
        "sampler": parameters.encode_value("sampler", model.sampler),
        "loss": asdict(model.loss),
        "fold_in_steps": model.fold_in_steps,
        "feature_names": model.feature_names,
        "links": link_numbers,
        "features": features,
    }
    arrays |= feature_arrays
    arrays |= {name: getattr(model, name) for name in _MODEL_ARRAYS}
    arrays |= {f"history.{name}": values for name, values in model.history.items()}
    if model.sampler is not None:
        arrays |= {f"proposal.{n}": getattr(model.sampler.proposal_, n) for n in _PROPOSAL_ARRAYS}
    return header, {name: array for name, array in arrays.items() if array is not None}


def _read_loss(params: dict[str, Any]) -> Loss:
    return loss_of(check_params(params, regularization=NOT_NEGATIVE))


def _read_factors(arrays: Arrays) -> Model:
    users, items = (as_factors(arrays.get(name), name) for name in _MODEL_ARRAYS[:2])
    return Model(user_factors=users, item_factors=items)


def _read_sums(arrays: Arrays, name: str, dtype: DTypeLike, *shape: int) -> np.ndarray | None:
    if name not in arrays:
        return None
    if not ((sums := read_array(arrays, name, dtype, *shape)) >= 0).all():
        raise ValueError(f"{name} has negative values")
    return sums


def _read_history(arrays: Arrays) -> dict[str, np.ndarray]:
    history = {n.removeprefix("history."): arrays[n] for n in arrays if n.startswith("history.")}
    forms = {(values.ndim, values.size, values.dtype.kind) for values in history.values()}
    if history and forms != {(1, history["loss"].size, "f")}:
        raise ValueError("the history's entries do not agree")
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


def unpack(header: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Model]:
    """Undo :func:`pack`. Every part is checked against the others, since the kernels trust them."""
    factors, proposal, sampler = _read_factors(arrays), None, None
    n_items = 0 if factors.item_factors is None else len(factors.items)
    if header["sampler"] is not None:
        labels, centres = arrays.get("proposal.labels"), arrays.get("proposal.centres")
        weights = read_array(arrays, "proposal.item_weights", np.float64, n_items)
        proposal = Proposal(weights, labels, centres)
        sampler = parameters.decode_value(header["sampler"], proposal)
        sampler.proposal_ = proposal
    model = replace(
        factors,
        item_counts=_read_sums(arrays, "item_counts", np.int64, n_items),
        item_squares=_read_sums(arrays, "item_squares", np.float32, n_items, 2),
        sampler=sampler,
        loss=_read_loss(header["loss"]),
        fold_in_steps=check("fold_in_steps", header["fold_in_steps"], Range(int, 1, MOST_STEPS)),
        history=_read_history(arrays),
        feature_names=_read_names(header["feature_names"], n_items),
        links=read_links(header.get("links"), arrays, "links", n_items),
    )
    if model.item_counts is not None and model.item_counts.max() > MAX_SIDE:
        raise ValueError("an item has more users than a model can")
    if (entry := header.get("features")) is not None:
        require(model.item_counts is not None and model.user_factors is not None, "features")
        model = replace(model, features=read_features(entry, arrays, *model.items.shape))
    if sampler is not None:
        _ = model.tables
    return parameters.decode(header["params"], proposal), model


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
    return params, replace(_read_factors(arrays), loss=_read_loss(asdict(loss)))
