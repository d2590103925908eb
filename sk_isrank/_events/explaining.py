"""Explain an event model's scores, as rows that add up to them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._kernels.layout import bias_of
from .._ranking.explain import largest_entries, pair_chunks
from .._sparse import entry_rows, select_entries
from .model import EventModel, as_trained

_BY_HISTORY = ("taste", "neighbours", "look-alikes", "latest", "successors", "repeats")
TERMS = np.array([*_BY_HISTORY, "popularity", "trend", "profile"], dtype=object)
_TASTE, _POPULARITY, _TREND, _PROFILE = 0, *range(len(_BY_HISTORY), len(TERMS))


class Reasons(NamedTuple):
    """One entry for each row of an explanation."""

    pairs: np.ndarray
    terms: np.ndarray  # places in TERMS
    because: np.ndarray  # a history item, or -1
    contributions: np.ndarray


def _chunk_reasons(
    model: EventModel, users: np.ndarray, items: np.ndarray, row: str, n: int
) -> Reasons:
    predictor, n_items = model.predictor(row), len(model.item_ids)
    distinct, owners = np.unique(users, return_inverse=True)
    request = model.request(stored := model.pairs_of(distinct), row, users=distinct)
    if (histories := request.histories) is None:
        histories = as_trained(model.estimator, stored.matrix)
    by_term, tastes, is_personal = predictor.explain(distinct, histories, owners, items)
    if predictor.terms is not None and request.timelines is not None:
        queries = predictor.model.users[distinct]
        by_term |= predictor.terms.shares(queries, request.timelines, owners, items)
    # The terms stand side by side, so that their entries compete for the first places.
    nothing = sparse.csr_array(by_term["taste"].shape)
    parts = sparse.hstack([by_term.get(name, nothing) for name in _BY_HISTORY], format="csr")
    parts = select_entries(parts, (parts.data != 0) & is_personal[entry_rows(parts)])
    places, rows, ranks = largest_entries(parts, n)
    named = places[np.lexsort((ranks, rows))]
    rows, (terms, sources) = entry_rows(parts), np.divmod(parts.indices, n_items)

    rest, is_left = np.zeros((len(items), len(TERMS))), np.ones(parts.nnz, bool)
    is_left[named] = False
    np.add.at(rest, (rows[is_left], terms[is_left]), parts.data[is_left])
    rest[:, _TASTE] += tastes * (np.diff(by_term["taste"].indptr) == 0)
    rest[:, _POPULARITY] = bias_of(model.core.item_factors_)[items]
    if (features := predictor.model.features) is not None:
        rest[:, _POPULARITY] += features.shifts[items]
    for name, values in model.item_values.items():
        column = _POPULARITY if name == "count" else _TREND
        rest[:, column] += model.weights(row)[name] * values[items]
    if not is_personal.all():
        rest[~is_personal] = 0
        rest[~is_personal, _POPULARITY] = predictor.popular_scores()[items[~is_personal]]
        rest[:, _PROFILE] = predictor.profile_scores(users, items) * ~is_personal
    pairs, others = np.nonzero((rest != 0) | (np.arange(len(TERMS)) == _POPULARITY))
    first = Reasons(rows[named], terms[named], sources[named], parts.data[named])
    last = Reasons(pairs, others, np.full(len(pairs), -1), rest[pairs, others])
    order = np.argsort(np.append(first.pairs, last.pairs), kind="stable")
    return Reasons(*(np.append(*columns)[order] for columns in zip(first, last, strict=True)))


def explain_pairs(
    model: EventModel, users: np.ndarray, items: np.ndarray, row: str, n: int
) -> Reasons:
    """Return each pair's ``n`` largest reasons, and then the rest of each term."""
    lengths = np.diff(model.pairs.matrix.indptr)[users] * (users >= 0)
    chunks = []
    for chunk in pair_chunks(lengths):
        reasons = _chunk_reasons(model, users[chunk], items[chunk], row, n)
        chunks.append(reasons._replace(pairs=reasons.pairs + chunk.start))
    return Reasons(*map(np.concatenate, zip(*chunks, strict=True)))
