"""Make an event model from tables, update it, and take users and items out of it."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone

from .._data.checks import MAX_MAGNITUDE, check, warn
from .._data.columns import Table, as_table, backend_of, column_names, get_column, is_in_memory
from .._data.erased import NEVER, Erased
from .._data.ids import Axis, Ids, Vocabulary, as_ids, factorize, sorting_order
from .._data.kinds import INTEREST, MISLEADING, Roles
from .._data.log import Columns, Log, read_log, warn_of_unused_dates
from .._data.matrices import as_training_matrix
from .._data.pairs import KindedPairs, Pairs
from .._data.schema import Schema
from .._data.times import Clock, Duration, read_duration
from .._data.timing import group_min_max
from .._fitting.fit import fit_model
from .._fitting.misleading_kinds import without_misleading_kinds
from .._fitting.update import (
    is_slight,
    refit_model,
    relearn_model,
    select_model,
    staleness_of,
    update_model,
)
from .._kernels.sparse import count_columns
from .._pris.fit import check_gpu, stage
from .._terms.companions import Companions
from .._terms.look_alikes import LookAlikes
from .._terms.network import Network
from .._terms.order import Order
from .._terms.repeats import Repeats
from .._terms.term import ANYTHING, Inputs
from ..samplers._saved import SavedProposal
from .event_model import EventModel
from .isrank import ISRank, settings_for
from .pipelines import as_trained, final_model, fit_steps

# Events that come up to this many seconds before the rest are a slow start, and no wrong year.
_SLOWEST_START = 180 * 86_400

# An update need only last until the next fit, so each of its epochs visits this share of the pairs.
_EPOCH_SHARE = 0.4


class Call(NamedTuple):
    """The tables of a fit or of an update, and the ``EventRecommender``'s parameters."""

    events: Table
    item_features: Table
    user_features: Table
    template: BaseEstimator
    columns: Columns
    params: dict[str, Any]

    @property
    def roles(self) -> Roles:
        return Roles.given(self.columns.kind, self.params["target"], self.params["negative"])


def describe(template: BaseEstimator) -> dict[str, str]:
    """Return an estimator's parameters as text that is the same for a copy."""
    params = template.get_params(deep=False)
    return {name: repr(value).partition(" at 0x")[0] for name, value in params.items()}


def _checked_params(call: Call, clock: Clock) -> dict[str, Any]:
    """Return the parameters of the terms, with any half-life in the unit of the times."""
    params = {name: check(name, call.params[name]) for name in ("sequential", "repeats")}
    if call.columns.time is None and True in params.values():
        raise ValueError(
            "sequential and repeats need time= to name a column: of dates, or of each event's "
            "position among its user's."
        )
    half_life, strength = call.params["half_life"], call.params["trend_strength"]
    if call.columns.time is None and (half_life, strength) != ("auto", "auto"):
        raise ValueError("half_life and trend_strength need time= to name a column.")
    if half_life != "auto":
        params["half_life"] = read_duration("half_life", half_life, clock)
    if strength != "auto":
        params["count_weight"] = 0  # A given strength is the trend's only weight.
        params["trend_strength"] = check("trend_strength", strength)
    return params


def inputs_of(
    estimator: BaseEstimator, pairs: Pairs, params: dict[str, Any], **rest: Any
) -> Inputs:
    settings, own = settings_for(final_model(estimator))
    if own["n_neighbors"] is None:
        own["n_neighbors"] = "auto"
    prepare = partial(as_trained, estimator)
    inputs = Inputs(pairs, settings, own | params, prepare=prepare, is_summarized=True, **rest)
    as_training_matrix(inputs.histories, settings.factors)  # It refuses one that is past a limit.
    return inputs


def _with_present(
    pairs: Pairs, clock: Clock, added: Pairs, earliest: float = -np.inf, is_rough: bool = False
) -> Pairs:
    """Return the pairs with their present, and warn of outlying times among the added ones."""
    if not pairs.has_times:
        return pairs
    events, times = pairs.by_kind, added.by_kind.times
    span = events.estimate_span(clock, earliest) if is_rough else None
    events = events.with_max_time(span.last if span else events.find_present(clock, earliest))
    first, last = (span or events.span).first, events.horizon
    is_outlying = (times > last) | (times < first - _SLOWEST_START * clock.second)
    if count := np.count_nonzero(is_outlying):
        warn(
            f"{count:,} event(s) have an outlying time, outside the log's span from "
            f"{clock.written(first)} to {clock.written(last)}. They count for taste, and as recent "
            "only when the log has reached them."
        )
    return pairs.regroup(events)


def _refuse_huge_values(pairs: Pairs) -> None:
    if count := np.count_nonzero(pairs.by_kind.matrix.data >= MAX_MAGNITUDE):
        raise ValueError(
            f"The values of {count:,} pair(s) of a user and an item add up to the limit of "
            f"{MAX_MAGNITUDE:g} or more. Drop those rows, or use a larger unit."
        )


def _whole_table(given: Table, events: Table, axis: Axis) -> Table:
    """Return a table of features, unless a cross-validation may have left out some of its rows.

    scikit-learn splits every argument that has as many rows as the events, but not one in a list.
    """
    names = column_names(given) or ()
    if not is_in_memory(given) or len(given) != len(events) or axis.column not in names:
        return given
    role = axis.known.role
    theirs, codes = factorize(get_column(as_table(given), role, axis.column), role)
    logged = get_column(as_table(events), role, axis.column).to_list()
    if theirs[codes].tolist() == logged:
        return given  # These are columns of the log, and belong with their events.
    message = (
        f"{role}_features has as many rows as the events, so a cross-validation splits it with "
        f"them. To pass all of it, put it in a list: {role}_features=[table]."
    )
    if np.count_nonzero(axis.known.find(theirs) >= 0) < (axis.known.size or 0):
        raise ValueError(message)
    warn(message)
    return given


def fit_events(call: Call) -> EventModel:
    check_gpu(settings_for(final_model(call.template))[0])
    is_shown = bool(final_model(call.template).verbose)
    with stage("Reading the table", is_shown):
        events = call.columns.collect(call.events)
        log = read_log(events, call.columns, roles=call.roles)
    params = _checked_params(call, log.clock)
    if not log.are_targets.any():
        raise ValueError(
            "The table has no events to fit on: "
            + ("every value is 0." if len(events) else "it has columns, but no rows.")
        )
    uses_values = final_model(call.template).use_values or call.columns.value is not None
    estimator = clone(call.template)
    core = final_model(estimator).set_params(use_values=uses_values)
    schema = Schema(call.columns, log.user_ids, log.item_ids, log.clock, backend_of(events))
    item_table = _whole_table(call.item_features, events, schema.items)
    user_table = _whole_table(call.user_features, events, schema.users)
    schema, items, users = schema.with_features(item_table, user_table)
    log.user_ids.warn_of_mistakes()
    log.item_ids.warn_of_mistakes()
    warn_of_unused_dates(call.events, call.columns)
    with stage("Sorting the events", is_shown):
        pairs = log.pairs()
        del log  # Its 16 bytes for each event are needed.
        _refuse_huge_values(pairs)
        if isinstance(pairs, KindedPairs):
            pairs = without_misleading_kinds(pairs, core.num_threads)
            schema = replace(schema, kinds=pairs.kinds)
        fit_steps(estimator, pairs.matrix)
        logged_shape = pairs.matrix.shape
        pairs = pairs.with_shape((len(schema.user_ids), len(schema.item_ids)))
    with stage("Weighing the events", is_shown):
        pairs = _with_present(pairs, schema.clock, pairs)
        _ = pairs.user_weights  # It is cached, and would otherwise be a silent wait.
    features = {
        "item_features": items and items.features,
        "user_features": users and users.features,
    }
    model = fit_model(inputs_of(estimator, pairs, params, logged_shape=logged_shape, **features))
    return EventModel(model, estimator, schema, pairs, describe(call.template))


def _refuse_changes(fitted: EventModel, call: Call) -> None:
    """Refuse what only a call of ``fit`` can change."""
    schema, columns, model = fitted.schema, call.columns, fitted.model
    for role in ("value", "time", "kind"):
        if (getattr(columns, role) is None) != ((name := getattr(schema.columns, role)) is None):
            raise ValueError(
                f"The model was fitted with {role}={name!r}. Call fit to add or drop that column."
            )
    if (kinds := schema.kinds) is not None:
        roles = np.where(kinds.roles == MISLEADING, INTEREST, kinds.roles)
        if (call.roles.of(kinds.names) != roles).any():
            raise ValueError("The model was fitted with another target or negative. Call fit.")
    suitable: dict[str, list[bool | str]] = {
        "sequential": [
            any(isinstance(t, Order | Companions | Network) for t in model.terms),
            "auto",
        ],
        "repeats": [True],
    }
    if model.default_list != ANYTHING:
        suitable["repeats"] = ["auto"] if model.find(Repeats) else ["auto", False]
    for name, values in suitable.items():
        if (wish := check(name, call.params[name])) not in values:
            raise ValueError(
                f"The model was not fitted with {name}={wish!r}. Call fit to change it."
            )
    for role in ("item", "user"):
        if getattr(call, f"{role}_features") is not None and not getattr(schema, f"{role}_encoder"):
            raise ValueError(f"The model was fitted without {role}_features. Call fit to add them.")


def _read_update(fitted: EventModel, call: Call) -> tuple[Log, Pairs]:
    """Return the events that the model lacks, and the stored ones with room for any new kind."""
    schema, columns, stored = fitted.schema, call.columns, fitted.pairs
    log = None
    if call.events is not None:
        log = schema.read(columns.collect(call.events), columns, call.roles)
    if log is None or len(log.users) == 0:
        nobody = np.empty(0, np.int32)
        no_times = None if columns.time is None else np.empty(0)
        events = nobody, nobody, None, no_times, schema.clock, schema.kinds, nobody
        return Log(schema.user_ids, schema.item_ids, *events), stored

    log = schema.without_erased(replace(log, clock=schema.clock.followed_by(log.clock)))
    if isinstance(stored, KindedPairs) and log.kinds and log.kinds is not schema.kinds:
        stored = stored.with_kinds(log.kinds)
    if log.times is None:
        return log, stored

    is_stored = stored.by_kind.holds(log.users, log.columns[0], log.times, log.values)
    if count := np.count_nonzero(is_stored):
        warn(
            f"Skipped {count:,} event(s) that the model already has, with the same user, item, "
            "time and any value. last_time_ says where its events end."
        )
    return log.select(~is_stored), stored


def _next_params(fitted: EventModel, template: BaseEstimator) -> dict[str, Any]:
    """Return the fitted estimator's parameters, and those that were set on the template since."""
    params, given = fitted.core.get_params(deep=False), template.get_params(deep=False)
    for name, text in describe(template).items():
        # A loaded template's proposal is the model's own, as it was before any item was forgotten.
        is_loaded = isinstance(given[name], SavedProposal)
        if fitted.template_params.get(name, text) != text and not is_loaded:
            params[name] = clone(given[name], safe=False)
    return params | {"use_values": params["use_values"] or fitted.schema.columns.value is not None}


def update_events(fitted: EventModel, call: Call) -> EventModel:
    """Return a model that also knows the new events, if any, and the new rows of features."""
    _refuse_changes(fitted, call)
    core = type(fitted.core)(**_next_params(fitted, call.template))
    check_gpu(settings_for(core)[0])
    known = fitted.schema
    log, stored = _read_update(fitted, call)
    if len(log.users) == 0 and call.item_features is None and call.user_features is None:
        return fitted
    schema = replace(known, user_ids=log.user_ids, item_ids=log.item_ids)
    schema = replace(schema, columns=call.columns, clock=log.clock, kinds=log.kinds)
    schema, items, users = schema.with_features(call.item_features, call.user_features)
    params = _checked_params(call, log.clock)
    described = fitted.model.find(LookAlikes)
    log.user_ids.warn_of_mistakes(len(known.user_ids))
    log.item_ids.warn_of_mistakes(len(known.item_ids))
    added = log.pairs().with_shape((len(schema.user_ids), len(schema.item_ids)))
    pairs = stored.merge(added)
    _refuse_huge_values(pairs)
    staleness = fitted.staleness + staleness_of(fitted.model, fitted.pairs, pairs)
    is_refit = staleness >= 1 or log.kinds is not known.kinds
    is_quick = not (is_refit or items or users)
    is_quick = is_quick and is_slight(fitted.model, fitted.pairs, added, params.get("half_life"))
    if is_quick:
        pairs.by_kind.take_findings(fitted.pairs.by_kind)
    pairs = _with_present(pairs, log.clock, added, fitted.pairs.horizon, is_quick)
    if is_quick:
        pairs.take_findings(fitted.pairs)  # With kinds, these are other pairs.

    item_features = items and described and items.over(described.matrix)
    features = {"item_features": item_features, "user_features": users and users.features}
    inputs = inputs_of(core, pairs, params, previous=fitted.pairs, is_slight=is_quick, **features)
    if not is_refit:
        inputs = replace(inputs, settings=replace(inputs.settings, epoch_share=_EPOCH_SHARE))
        model = update_model(fitted.model, inputs, np.flatnonzero(np.diff(added.matrix.indptr)))
    else:
        if isinstance(pairs, KindedPairs):
            pairs = without_misleading_kinds(pairs, core.num_threads)
            schema = replace(schema, kinds=pairs.kinds)
        model = refit_model(fitted.model, replace(inputs, pairs=pairs, previous=None))
        staleness = 0.0
    schema = schema.without_traces()
    return EventModel(model, core, schema, pairs, describe(call.template), staleness)


def _find(known: Vocabulary, ids: np.ndarray, erased: Erased) -> np.ndarray:
    """Return the positions of some ids to forget, or -1. One that is only misspelt is an error."""
    positions = known.find(ids)
    unknown = ids[positions < 0][~erased.holds(ids[positions < 0])]
    if near := known.near_matches(unknown):
        given, match = next(iter(near.items()))
        raise ValueError(
            f"Nothing was forgotten: {len(near):,} {known.role} id(s) are in the model only in "
            f"another spelling, such as {match!a} for {given!a}. Pass them as the model has them."
        )
    if count := len(set(unknown.tolist())):
        # The ids are not named, since a warning goes to a log that nobody erases.
        warn(f"{count:,} of the {known.role}s to forget are not in the model. They will stay out.")
    return positions


def _reopenings(fitted: EventModel, users: np.ndarray) -> np.ndarray:
    """Return the time from which each user's events are new ones. User -1 had none."""
    pairs, clock = fitted.pairs.by_kind, fitted.schema.clock
    if not pairs.has_times:
        return np.full(len(users), NEVER)
    now = max(pairs.horizon, clock.now()) if clock.second else pairs.horizon
    own = group_min_max(pairs.users, pairs.times, pairs.matrix.shape[0] + 1)[1][users]
    lasts = np.where(pairs.are_positions & (users >= 0), own, np.maximum(own, now))
    return np.nextafter(np.clip(lasts, -NEVER, np.nextafter(NEVER, 0)), np.inf)


def _remaining_items(fitted: EventModel, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return those of some items that some users or the catalogue still have."""
    has_events = count_columns(fitted.pairs.touched[users])[items] > 0
    if (described := fitted.model.find(LookAlikes)) is None:
        return items[has_events]
    is_listed = ~has_events & (np.diff(described.matrix.indptr)[items] > 0)
    if not fitted.model.factors.counts[items[is_listed]].any():
        return items[has_events | is_listed]
    # Its place among the items with events would show that a forgotten user had it.
    listed = items[is_listed]
    return np.append(items[has_events], listed[sorting_order(fitted.schema.item_ids.ids[listed])])


def forget(
    fitted: EventModel, user_ids: Ids | None, item_ids: Ids | None, half_life: Duration
) -> EventModel:
    schema, erased, kept = fitted.schema, dict(fitted.schema.erased), []
    for known, given in ((schema.user_ids, user_ids), (schema.item_ids, item_ids)):
        ids = as_ids(() if given is None else given, known.role)
        role = known.role
        before = erased.get(role) or Erased()
        positions = _find(known, ids, before)
        if len(ids):
            times = _reopenings(fitted, positions) if role == "user" else [NEVER] * len(ids)
            # A job may pass one list every day, which must not put off anybody's return.
            is_news = (positions >= 0) | ~before.holds(ids)
            erased[role] = before.with_ids(ids[is_news], np.asarray(times)[is_news])
        kept.append(np.setdiff1d(np.arange(len(known)), positions))
    users, items = kept[0], _remaining_items(fitted, *kept)
    if (pairs := fitted.pairs.subset(users, items)).liked.matrix.nnz == 0:
        raise ValueError("That would forget every event. Delete the model instead.")
    model = select_model(fitted.model, users, items)
    params = fitted.core.get_params(deep=False)
    has_traces = not np.array_equal(model.factors.counts, count_columns(pairs.matrix))
    if isinstance(params["sampler"], SavedProposal):
        # Such a proposal may tell the items' old counts, and cannot be made again.
        params["sampler"] = ISRank().sampler if has_traces else model.factors.sampler
    core = type(fitted.core)(**params)
    if has_traces:
        if half_life != "auto":
            half_life = read_duration("half_life", half_life, schema.clock)
        model = relearn_model(model, inputs_of(core, pairs, {"half_life": half_life}))
    staying = schema.user_ids.take(users), schema.item_ids.take(items)
    schema = replace(schema, user_ids=staying[0], item_ids=staying[1], erased=erased)
    schema = schema.without_traces()
    return replace(fitted, model=model, estimator=core, schema=schema, pairs=pairs)


def readmit(fitted: EventModel, user_ids: Ids | None, item_ids: Ids | None) -> EventModel:
    """Return a model whose updates take some forgotten users and items again."""
    schema, erased = fitted.schema, dict(fitted.schema.erased)
    for known, given in ((schema.user_ids, user_ids), (schema.item_ids, item_ids)):
        ids = as_ids(() if given is None else given, known.role)
        known.find(ids)  # It checks the type.
        if known.role in erased:
            erased[known.role] = erased[known.role].without(ids)
    return replace(fitted, schema=replace(schema, erased=erased))
