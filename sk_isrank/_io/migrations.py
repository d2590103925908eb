"""Bring the files and pickles of earlier formats up to the present one. No other module knows them.

Formats 1 and 2 pickled private classes by name. Their modules are stood in for here, so importing
the package is enough to open such a pickle. It is turned into the header and the arrays that a file
of format 2 had, and then upgraded like one.
"""

import inspect
import sys
from dataclasses import asdict, replace
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array
from sklearn.pipeline import Pipeline

from .._data import cells, times
from .._data.pairs import Pairs
from .._data.schema import Schema
from .._data.stored import Arrays, Reader, flatten
from .._kernels.sparse import count_columns
from .._serving.model import Model, default_weights, read_weights
from .._terms import TERMS
from .._terms.order import lateness_of
from .._terms.repeats import return_rates_of
from .._terms.term import ANYTHING, FALLBACK, ONLY_NEW, PERSONAL
from .._terms.trend import typical_log
from .models import Packed, pack_model, pack_tables, read_pairs, unpack_model

Header = dict[str, Any]


class _Old:
    """An object of a class that is gone. It has the attributes that were pickled, and None."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)


class _FeatureWeights(NamedTuple):
    warm_look_alikes: float
    cold_look_alikes: float
    level: float
    patience: float


# Each module that a pickle may name, with its classes that are gone. Any other class has moved.
_GONE: dict[str, dict[str, type]] = {
    "_events.log": {"Histories": _Old},
    "_events.model": {"EventModel": _Old},
    "_events.pairs": {"Pairs": _Old},
    "_events.terms": {"LearnedTerms": _Old},
    "_events.trend": {"Trend": _Old},
    "_features.profiles": {"Profiles": _Old},
    "_model": {"Features": _Old, "Links": _Old, "Model": _Old, "FeatureWeights": _FeatureWeights},
}
_MOVED = ["_events", "_features", "_isrank", "_proposal", "_tables", "_tables.splitters"]
_MOVED += [f"_events.{name}" for name in ("amounts", "cells", "encoder", "estimator", "ids")]
_MOVED += ["_events.splitters", "_events.times"]
_HOMES = ["", ".model_selection", ".samplers", "._pris.factors"]
_HOMES += [f"._data.{name}" for name in ("cells", "encoder", "ids", "log", "times")]


def _find_moved(name: str) -> Any:
    # Tools that walk through sys.modules ask each one for __file__ and the like.
    for home in _HOMES if name[0].isupper() else ():
        if hasattr(import_module(f"sk_isrank{home}"), name):
            return getattr(import_module(f"sk_isrank{home}"), name)
    raise AttributeError(name)


for _path in [*_GONE, *_MOVED]:
    sys.modules[f"sk_isrank.{_path}"] = _module = ModuleType(f"sk_isrank.{_path}")
    vars(_module).update(_GONE.get(_path, {}), __getattr__=_find_moved)


def _split(value: Any, name: str) -> tuple[Any, dict[str, np.ndarray]]:
    """Return a pickled object's header and arrays, as format 2 laid them out."""
    fields = {} if value is None else vars(value)
    arrays = {n: field for n, field in fields.items() if isinstance(field, np.ndarray)}
    return {n: fields[n] for n in fields.keys() - arrays} or None, flatten(arrays, name)


def _model_of_format_2(old: Any) -> tuple[Header, dict[str, np.ndarray]]:
    header, arrays = _split(old, "")
    header["links"], links = _split(old.links, "links")
    header["loss"] = vars(old.loss)
    names = arrays.pop("feature_names", None)
    header["feature_names"] = None if names is None else names.tolist()
    arrays |= links | flatten(old.history, "history")
    if (features := old.features) is not None:
        numbers, look_alikes = _split(features.look_alikes, "look_alikes")
        header["features"] = {"look_alikes": numbers, "weights": features.weights._asdict()}
        arrays |= look_alikes | _split(features, "features")[1]
        arrays |= flatten(features.matrix, "features")
    return header, arrays


def _events_of_format_2(old: Any) -> tuple[Header, dict[str, np.ndarray]]:
    clock = old.clock or times.Clock("naive" if old.is_dated else "number")
    known = old.pairs or old.histories
    vocabularies, encoders = (old.user_ids, old.item_ids), (old.item_encoder, old.user_encoder)
    schema = Schema(old.columns, *vocabularies, clock, old.backend, *encoders)
    header, arrays = pack_tables(schema, Pairs(csr_array(known.matrix)))
    header |= {"trend": old.trend and vars(old.trend), "template_params": old.template_params or {}}
    arrays |= _split(known, "events")[1] | _split(old.profiles, "profiles")[1]
    if old.terms is not None:
        numbers, successors = _split(old.terms.successors, "successors")
        header["terms"], arrays = vars(old.terms) | {"successors": numbers}, arrays | successors
    return header, arrays | flatten(old.statistics, "statistics")


# Up to format 3, an event model's pickle kept the model in its ISRank, which is unpickled first.
_MODELS_OF_ESTIMATORS: WeakKeyDictionary[object, Packed] = WeakKeyDictionary()


def upgrade_pickle(estimator: object, state: dict[str, Any]) -> dict[str, Any]:
    """Return a pickled state with any newer parameters, and any model packed, after its version."""
    parameters = inspect.signature(type(estimator)).parameters.values()
    state = {p.name: p.default for p in parameters if p.default is not p.empty} | state
    old = state.pop("_fitted", state.get("_model"))
    if isinstance(old, _Old) and old.estimator is None:
        old = 2, *_model_of_format_2(old), old.sampler
    elif isinstance(old, _Old):
        old = 2, *_events_of_format_2(old), old.estimator
    if old is None or old[0] > 3:
        return state
    version, header, arrays, beside = old
    if "columns" not in header:
        packed = _MODELS_OF_ESTIMATORS[estimator] = Packed(header, arrays, {"sampler": beside})
        return state | {"_model": (version, *packed)}
    core = beside
    while isinstance(core, Pipeline):
        core = core[-1]
    inner = _MODELS_OF_ESTIMATORS[core]
    parts = inner.header | {"tables": header}, {**inner.arrays, **arrays}
    return state | {"_model": (version, *parts, inner.objects | {"estimator": beside})}


def upgrade_header(version: int, header: Header, arrays: Arrays) -> Header:
    """Return a file's header with its parameters, objects and model in their present places."""
    if version > 3:
        return header
    if header["class"] != "EventRecommender":
        model = header if "user_factors" in arrays or "item_factors" in arrays else None
        return {
            "params": header["params"],
            "model": model,
            "objects": {"sampler": header["sampler"]},
        }
    template, tables = header["template"], header["model"]
    template = template and {"type": "estimator", "params": template}
    params = header["params"] | {"estimator": template}
    if tables is None:
        return {"params": params, "model": None}
    inner = tables["estimator"]
    estimator = {"type": "estimator", "params": inner["params"]}
    objects = {"sampler": inner["sampler"], "estimator": estimator}
    return {"params": params, "model": inner | {"tables": tables}, "objects": objects}


def _links(arrays: Arrays, name: str, numbers: Header) -> dict[str, Any]:
    parts = {"data": "strengths", "indices": "indices", "indptr": "indptr"}
    matrix = {new: arrays[f"{name}.{old}"] for new, old in parts.items()}
    return {"matrix": matrix, "staleness": numbers["staleness"]}


def _under(arrays: Arrays, name: str) -> dict[str, np.ndarray]:
    keys = (key for key in arrays if key.startswith(f"{name}."))
    return {key.removeprefix(f"{name}."): arrays[key] for key in keys}


def _upgrade_factors_of_format_2(packed: Packed) -> Packed:
    header, arrays = packed.header, dict(packed.arrays)
    terms: dict[str, Any] = {}
    weights = {}
    if (numbers := header.get("links")) is not None:
        links, weights["neighbours"] = _links(arrays, "links", numbers), numbers["weight"]
        terms["neighbors"] = {"links": links, "n_neighbors": numbers["n_neighbors"]}
    if (entry := header.get("features")) is not None:
        features = _under(arrays, "features")
        warm, cold, level, patience = _FeatureWeights(**entry["weights"])
        weights |= {"look-alikes": warm, "cold.look-alikes": cold, "cold.level": level}
        arrays["predicted_shares"] = features["shares"]
        terms["look_alikes"] = features | {
            "matrix": features,
            "links": _links(arrays, "look_alikes", entry["look_alikes"]),
            "prior_counts": np.maximum(patience, 6.0 * (features["is_launched"] != 0)),
        }
    header = header | {"terms": list(terms), "weights": {ONLY_NEW: weights}}
    header |= {"default_list": ONLY_NEW, "findings": {}}
    return Packed(header, arrays | flatten(terms, ""), packed.objects)


def _span(times: np.ndarray) -> tuple[float, float, float]:
    """Return the first, the last and the settled time, by the rule of format 2."""
    times = np.sort(times)
    few = min(len(times) // 20, max(20, len(times) // 500))
    core = times[few : len(times) - few]
    if few == 0 or core[0] == core[-1]:
        return times[0], times[-1], times[-1]
    pace = np.median(np.diff(core[(np.linspace(0.6, 1, 11) * (len(core) - 1)).astype(int)]))
    gaps = np.diff(core[:: -(-len(core) // 100_000)])
    gap = max(pace, 5 * np.quantile(gaps[gaps > 0], 0.9) if gaps.any() else np.inf)
    sides = (times[few::-1], max(gap, (core[-1] - core[0]) / 16)), (times[-few - 1 :], gap)
    first, last = (t[np.append(np.abs(np.diff(t)) > most, True).argmax()] for t, most in sides)
    return first, last, core[-1]


def _latest(pairs: Pairs) -> np.ndarray:
    times = pairs.times
    first, last, _ = _span(times)
    usual = np.where((times >= first) & (times <= last), times, -np.inf)
    return np.maximum.reduceat(usual, pairs.starts[:-1])


def _recent_counts(pairs: Pairs, half_life: float) -> np.ndarray:
    (_, last, settled), matrix = _span(pairs.times), pairs.matrix
    with np.errstate(over="ignore"):
        now = min(last, settled + 2 * half_life)
        weights = np.exp2(np.minimum(_latest(pairs) - now, 0) / half_life)
    return np.bincount(matrix.indices, weights, matrix.shape[1]) * matrix.nnz / weights.sum()


def _table_terms(header: Header, arrays: Arrays, pairs: Pairs, model: Model) -> dict[str, Any]:
    """Return the terms' arrays. Until a forget, format 2 derived most of them from the pairs."""
    kept, terms = _under(arrays, "statistics"), {}
    vars(pairs)["user_weights"] = None  # Format 2 counted every user alike.
    counts = kept.get("counts", count_columns(pairs.matrix))
    if header["trend"] is not None:
        half_life = header["trend"]["half_life"]
        recent = kept["popularity"] if kept else _recent_counts(pairs, half_life)
        terms["trend"] = {"half_life": half_life, "counts": counts, "expected": recent}
    elif not np.array_equal(counts, model.factors.counts):
        # The popular list counted the pairs that a pipeline had dropped.
        terms["trend"] = {"half_life": 1.0, "counts": counts, "expected": counts}
    if "trend" in terms:
        terms["trend"]["typical"] = typical_log(counts)
    if (learned := header.get("terms")) is not None:
        if (numbers := learned["successors"]) is not None:
            latest = np.maximum(_latest(pairs), _span(pairs.times)[0])
            lateness = kept["lateness"] if kept else lateness_of(pairs, latest)
            terms["order"] = {
                "successors": _links(arrays, "successors", numbers),
                "lateness": lateness,
            }
        if ANYTHING in learned["weights"]:
            rates = kept["return_rates"] if kept else return_rates_of(pairs)
            terms["repeats"] = {
                "return_rates": rates,
                "counts": counts,
                "half_life": 1.0,
                "duration": 1.0,
            }
    if "user" in header["encoders"]:
        terms["profiles"] = _under(arrays, "profiles")
    return terms


def _upgrade_tables_of_format_2(packed: Packed) -> Packed:
    """Return an event model in the present format. Format 2 kept some terms with its tables."""
    header = packed.header["tables"]
    clock = {"kind": "naive" if header.get("is_dated") else "number"}
    learned = header.get("terms")
    lacking = {"clock": clock, "forms": dict.fromkeys(["user", "item"]), "encoders": {}}
    header = {**lacking, "template_params": {}, **header, "horizon": learned and learned["horizon"]}
    arrays = dict(packed.arrays)
    if (latest := arrays.get("events.latest")) is not None:
        arrays |= {"events.times": latest, "events.n_times": np.ones(len(latest), np.int32)}
    if len(moments := arrays.get("events.times", np.empty(0))):
        arrays["events.values"] = np.zeros(len(moments), np.float32)
        header["horizon"] = _span(moments)[1] if header["horizon"] is None else header["horizon"]
    if header["clock"]["kind"] == "aware":
        header["clock"] = header["clock"] | {"zone": "of unknown name"}
    for place, (kind, *_) in enumerate(header["encoders"].get("user", {}).values()):
        if kind in (cells.NUMBER, cells.DATE):  # The edges of the bins were users' own values.
            arrays[f"user_encoder.{place}"] = cells.round_edges(arrays[f"user_encoder.{place}"])
    model = unpack_model(packed)
    pairs = read_pairs(header, arrays, (len(model.factors.users), len(model.factors.items)))
    stored = _table_terms(header, arrays, pairs, model)
    reader = Reader(flatten(stored, ""))
    added = [t.unpack(reader.within(t.name), model.factors) for t in TERMS if t.name in stored]
    terms = (*model.terms, *added)
    shared = {
        "trend": header["trend"]["strength"] if header["trend"] else 0.0,
        "count": 0.0,
        **dict.fromkeys(["repeat_history", "repeat_latest", "repeat_previous"], 0.0),
        **model.weights[ONLY_NEW],
    }
    weights: dict[str, Any] = {FALLBACK: {"profile": 1.0}}  # The coefficients held the weight.
    for list_type in default_weights(terms).keys() & {*PERSONAL}:
        weights[list_type] = shared | (learned["weights"][list_type] if learned else {})
        weights[list_type] |= {} if list_type == ONLY_NEW else {"look-alikes": 0.0}
    table = read_weights(weights, terms)
    list_type = ANYTHING if ANYTHING in weights else ONLY_NEW
    whole = pack_model(replace(model, terms=terms, weights=table, default_list=list_type))
    return Packed(whole.header | {"tables": header}, {**arrays, **whole.arrays}, packed.objects)


def _upgrade_tables_of_format_3(packed: Packed) -> Packed:
    """Add the staleness and the Unix unit, and take back a present that was set too far ahead."""
    header = packed.header["tables"] | {"staleness": _STALENESS}
    if header["columns"]["time"] is not None:
        shape = len(packed.arrays["user_factors"]), len(packed.arrays["item_factors"])
        pairs = read_pairs(header, packed.arrays, shape).by_kind
        clock = times.Clock(**header["clock"])
        if not clock.is_dated:
            clock = replace(clock, unix_unit=times.in_one_unit(pairs.times, None)[1])
        header |= {"clock": asdict(clock), "horizon": min(pairs.horizon, pairs.find_present(clock))}
    return packed._replace(header=packed.header | {"tables": header})


# Nothing says how far an earlier model's log has outgrown its fit, so the next one comes soon.
_STALENESS = 0.9

_RENAMED_IN_4 = {
    "look_alikes.patiences": "look_alikes.prior_counts",
    "profiles.leanings": "profiles.profile_vectors",
}


def upgrade_model(version: int, packed: Packed) -> Packed:
    if version <= 3:
        arrays = {_RENAMED_IN_4.get(name, name): each for name, each in packed.arrays.items()}
        packed = packed._replace(
            header=packed.header | {"session_gap": 0.0, "sharpness": {}}, arrays=arrays
        )
    if version <= 2:
        packed = _upgrade_factors_of_format_2(packed)
        packed = _upgrade_tables_of_format_2(packed) if "tables" in packed.header else packed
    if version <= 3 and "tables" in packed.header:
        packed = _upgrade_tables_of_format_3(packed)
    return packed
