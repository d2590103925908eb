"""The matrix estimators as arrays and a header, and the files that implicit's BPR writes."""

from dataclasses import asdict
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from .._model import Loss, Model
from .._training.fold_in import MOST_STEPS
from .._training.settings import loss_of
from .._validation.matrices import as_factors
from .._validation.parameters import NOT_NEGATIVE, Range, check, check_params
from ..samplers import Proposal
from . import parameters
from .archive import VERSION_KEY, Arrays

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
    header = {
        "params": parameters.encode(estimator),
        "sampler": parameters.encode_value("sampler", model.sampler),
        "loss": asdict(model.loss),
        "fold_in_steps": model.fold_in_steps,
        "feature_names": model.feature_names,
    }
    arrays = {name: getattr(model, name) for name in _MODEL_ARRAYS}
    arrays |= {f"history.{name}": values for name, values in model.history.items()}
    if model.sampler is not None:
        arrays |= {f"proposal.{n}": getattr(model.sampler.proposal_, n) for n in _PROPOSAL_ARRAYS}
    return header, {name: array for name, array in arrays.items() if array is not None}


def _checked(model: Model) -> Model:
    """Refuse parts that disagree, since the kernels trust their shapes."""
    n_items = -1 if model.item_factors is None else len(model.item_factors)
    for array, shape in ((model.item_counts, (n_items,)), (model.item_squares, (n_items, 2))):
        if array is not None and (array.shape != shape or not np.all(array >= 0)):
            raise ValueError("the items' counts and state do not match their factors")
    if model.sampler is not None:
        _ = model.tables
    return model


def _read_loss(params: dict[str, Any]) -> Loss:
    return loss_of(check_params(params, regularization=NOT_NEGATIVE))


def _read_factors(arrays: Arrays) -> dict[str, Any]:
    return {name: as_factors(arrays.get(name), name) for name in _MODEL_ARRAYS[:2]}


def unpack(header: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Model]:
    """Undo :func:`pack`, and return the estimator's parameters and its model."""
    proposal = sampler = None
    if header["sampler"] is not None:
        labels, centres = arrays.get("proposal.labels"), arrays.get("proposal.centres")
        proposal = Proposal(arrays["proposal.item_weights"], labels, centres)
        sampler = parameters.decode_value(header["sampler"], proposal)
        sampler.proposal_ = proposal
    names = header["feature_names"]
    model = Model(
        **_read_factors(arrays),
        item_counts=arrays.get("item_counts"),
        item_squares=arrays.get("item_squares"),
        sampler=sampler,
        loss=_read_loss(header["loss"]),
        fold_in_steps=check("fold_in_steps", header["fold_in_steps"], Range(int, 1, MOST_STEPS)),
        history={n.removeprefix("history."): arrays[n] for n in arrays if n.startswith("history.")},
        feature_names=None if names is None else np.array(names, dtype=object),
    )
    return parameters.decode(header["params"], proposal), _checked(model)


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
    # Fold-in then minimises plain BPR's loss, which is the one that these factors were made for.
    loss = Loss(importance_weighting=False, regularization=params["regularization"])
    return params, Model(**_read_factors(arrays), loss=_read_loss(asdict(loss)))
