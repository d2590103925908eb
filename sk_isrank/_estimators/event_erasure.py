"""Take users and items out of a model, so that they cannot be worked out and do not come back."""

from dataclasses import replace

import numpy as np

from .._data.checks import warn
from .._data.erased import NEVER, Erased
from .._data.ids import Ids, Vocabulary, as_ids, sorting_order
from .._data.pairs import Pairs
from .._data.times import Duration, read_duration
from .._data.timing import group_min_max
from .._fitting.update import relearn_model, select_model
from .._kernels.sparse import count_columns
from .._terms.look_alikes import LookAlikes
from ..samplers._saved import SavedProposal
from .event_fitting import inputs_of
from .event_model import EventModel
from .isrank import ISRank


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


def _reopenings(pairs: Pairs, users: np.ndarray) -> np.ndarray:
    """Return the time from which each user's events are new ones. User -1 had none."""
    if not (pairs := pairs.by_kind).has_times:
        return np.full(len(users), NEVER)
    own = group_min_max(pairs.users, pairs.times, pairs.matrix.shape[0] + 1)[1][users]
    lasts = np.where(pairs.are_positions & (users >= 0), own, np.maximum(own, pairs.horizon))
    return np.nextafter(np.maximum(lasts, -NEVER), np.inf)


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
    """Return a model without some users and items."""
    schema, erased, kept = fitted.schema, dict(fitted.schema.erased), []
    for known, given in ((schema.user_ids, user_ids), (schema.item_ids, item_ids)):
        ids, role = as_ids(() if given is None else given, known.role), known.role
        positions = _find(known, ids, before := erased.get(role) or Erased())
        if len(ids):
            times = _reopenings(fitted.pairs, positions) if role == "user" else [NEVER] * len(ids)
            # A job may pass one list every day, which must not put off anybody's return.
            is_news = (positions >= 0) | ~before.holds(ids)
            erased[role] = before.with_ids(ids[is_news], np.asarray(times)[is_news])
        kept.append(np.setdiff1d(np.arange(len(known)), positions))
    users, items = kept[0], _remaining_items(fitted, *kept)
    if (pairs := fitted.pairs.keeping(users, items)).liked.matrix.nnz == 0:
        raise ValueError("That would forget every event. Delete the model instead.")
    model, params = select_model(fitted.model, users, items), fitted.core.get_params(deep=False)
    has_traces = not np.array_equal(model.factors.counts, count_columns(pairs.matrix))
    if isinstance(params["sampler"], SavedProposal):
        # Such a proposal may tell the items' old counts, and cannot be made again.
        params["sampler"] = ISRank().sampler if has_traces else model.factors.sampler
    core = type(fitted.core)(**params)
    if has_traces:
        if half_life != "auto":
            half_life = read_duration("half_life", half_life, schema.clock.is_dated)
        model = relearn_model(model, inputs_of(core, pairs, {"half_life": half_life}))
    staying = schema.user_ids.take(users), schema.item_ids.take(items)
    schema = replace(schema, user_ids=staying[0], item_ids=staying[1], erased=erased)
    schema = schema.without_traces()
    return replace(fitted, model=model, estimator=core, schema=schema, pairs=pairs)


def readmit(fitted: EventModel, user_ids: Ids | None, item_ids: Ids | None) -> EventModel:
    """Return a model whose updates take some forgotten users and items again."""
    schema, erased = fitted.schema, dict(fitted.schema.erased)
    for known, given in ((schema.user_ids, user_ids), (schema.item_ids, item_ids)):
        known.find(ids := as_ids(() if given is None else given, known.role))  # It checks the type.
        if known.role in erased:
            erased[known.role] = erased[known.role].without(ids)
    return replace(fitted, schema=replace(schema, erased=erased))
