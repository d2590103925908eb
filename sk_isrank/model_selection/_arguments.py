"""Check a backtest's arguments, and take those that are missing from its models."""

from collections.abc import Hashable, Mapping
from dataclasses import asdict
from functools import cache, partial
from typing import Any, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import BaseCrossValidator, check_cv

from .._data.checks import check, flag
from .._data.columns import Table, as_table, collect
from .._data.kinds import KindNames, Roles
from .._data.log import Columns, read_log, read_values
from .._estimators.events import EventRecommender, event_model_of
from .._estimators.pipelines import unwrap
from ._backtest import Backtest, is_function, takes_recent
from ._splitters import PerUserKFold, TimeSplit


def _recommenders_in(model: object) -> list[EventRecommender]:
    if is_function(model):
        return []
    parts = model.get_params().values() if isinstance(model, BaseEstimator) else ()
    found = [part for part in (model, *parts) if isinstance(part, EventRecommender)]
    if not found and (not hasattr(model, "recommend") or hasattr(model, "recalculate_user")):
        raise TypeError(
            f"A backtest needs models of tables; got {model!r}. Wrap an ISRank in an "
            "EventRecommender."
        )
    return found


def _column(role: str, given: Columns, sources: list[object], default: str | None) -> Hashable:
    if getattr(given, role) is not None:
        return cast(Hashable, getattr(given, role))
    owners = {getattr(source, role, None): type(source).__name__ for source in sources}
    owners.pop(None, None)
    if len(owners) > 1:
        found = " and ".join(f"{owner}({role}={name!r})" for name, owner in owners.items())
        raise ValueError(
            f"The models and the splitter name different {role} columns: {found}. Give them the "
            f"same {role}=. If they should differ, pass {role}= to choose the backtest's."
        )
    return next(iter(owners), default)


def _roles(given: Roles, sources: list[Any]) -> Roles:
    kinded = (source for source in sources if getattr(source, "kind", None) is not None)
    found = {Roles.given(source.kind, source.target, source.negative) for source in kinded}
    if len(found) > 1 and not any(given):
        raise ValueError(
            "The models and the splitter differ in target or negative. Pass target=, and any "
            "negative=, to choose the backtest's."
        )
    theirs = found.pop() if len(found) == 1 else Roles()
    return Roles(given.targets or theirs.targets, given.negatives or theirs.negatives)


def _require_features(model: object, features: Mapping[str, Table]) -> None:
    if not (isinstance(model, EventRecommender) and model.__sklearn_is_fitted__()):
        return
    schema = event_model_of(model).schema
    encoders = {"item_features": schema.item_encoder, "user_features": schema.user_encoder}
    for name in (name for name in encoders if encoders[name] and name not in features):
        raise ValueError(
            f"A model was fitted with {name}, and a backtest fits it again. Pass {name}= to "
            "backtest too, or clone the model to test it without them."
        )


def _require_replay(models: Mapping[str, Any], columns: Columns) -> None:
    if columns.time is None:
        raise ValueError("replay=True needs the order of the events. Pass time= to name a column.")
    for name, model in models.items():
        is_foreign = not (is_function(model) or _recommenders_in(model))
        if is_foreign and not takes_recent(model.recommend, 2):
            raise TypeError(
                f"To be replayed, the model {name!r} needs recommend(users, N, recent=None), where "
                "recent is a table of the users' events since the fit."
            )


def prepare(
    models: Mapping[str, BaseEstimator],
    events: Table,
    cv: object,
    arguments: tuple[Columns, KindNames, KindNames],
    k: int,
    repeats: bool | None,
    replay: bool,
    features: Mapping[str, Table],
) -> Backtest:
    """Return the backtest of some models, before any is fitted."""
    if not isinstance(models, Mapping) or not all(isinstance(name, str) for name in models):
        raise TypeError('models must be a dict from names to models, such as {"ours": model}.')
    ours = [part for model in models.values() for part in _recommenders_in(model)]
    given, target, negative = arguments
    defaults = {"user": "user", "item": "item", "time": None, "kind": None}
    columns = Columns(
        **{role: _column(role, given, [*ours, cv], n) for role, n in defaults.items()}
    )
    roles = _roles(Roles.given(columns.kind, target, negative), [*ours, cv])
    if replay := check("replay", replay):
        _require_replay(models, columns)
    if repeats is None:
        repeats = any(check("repeats", model.repeats) is True for model in ours)
    repeats = check("repeats", repeats, flag)
    features = {name: collect(table) for name, table in features.items() if table is not None}
    for model in (*ours, *(unwrap(model)[0] for model in models.values())):
        _require_features(model, features)
    log = read_log(events, columns, roles=roles)
    is_event = np.ones(len(log.users), bool)
    names = {model.value for model in ours} - {None}
    read = cache(partial(read_values, as_table(events), is_target=log.are_targets))
    for name in names:
        is_event &= read(name) != 0
    value = names.pop() if given.value is None and len(names) == 1 else given.value
    values = None if value is None else read(value)
    options = columns, roles, k, repeats, replay, features
    return Backtest(models, events, log, is_event, values, *options)


def splitter(cv: Any, test: Backtest) -> BaseCrossValidator:
    """Return the splitter that ``cv`` stands for."""
    if not isinstance(cv, int | np.integer):
        return check_cv(cv)
    names: dict[str, Any] = asdict(test.columns)
    if test.columns.time is not None:
        return TimeSplit(int(cv), time=names["time"])
    names |= {"target": test.roles.targets or None, "negative": test.roles.negatives}
    return PerUserKFold(int(cv), **{n: names[n] for n in names.keys() - {"time", "value"}})
