"""Explain an event model's scores, as rows that add up to them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._kernels.layout import bias_of
from .._ranking.explain import largest_entries, pair_chunks
from .._validation.matrices import entry_rows, select_entries
from .model import EventModel, as_trained

TERMS = np.array(["taste", "neighbours", "popularity", "trend"], dtype=object)
_TASTE, _NEIGHBORS, _POPULARITY, _TREND = range(len(TERMS))


class Reasons(NamedTuple):
    """One entry for each row of an explanation."""

    pairs: np.ndarray
    terms: np.ndarray  # places in TERMS
    because: np.ndarray  # a history item, or -1
    contributions: np.ndarray


def _chunk_reasons(model: EventModel, users: np.ndarray, items: np.ndarray, n: int) -> Reasons:
    predictor, n_items = model.predictor(), len(model.item_ids)
    distinct, owners = np.unique(users, return_inverse=True)
    histories = as_trained(model.estimator, model.histories(distinct))
    shares, tastes, is_personal = predictor.explain(distinct, histories, owners, items)
    # The terms stand side by side, so that their entries compete for the first places.
    both = sparse.hstack([shares.taste, shares.neighbors], format="csr")
    both = select_entries(both, both.data != 0)
    places, rows, ranks = largest_entries(both, n)
    named = places[np.lexsort((ranks, rows))]
    rows, (terms, sources) = entry_rows(both), np.divmod(both.indices, n_items)

    rest, is_left = np.zeros((len(items), len(TERMS))), np.ones(both.nnz, bool)
    is_left[named] = False
    np.add.at(rest, (rows[is_left], terms[is_left]), both.data[is_left])
    rest[:, _TASTE] += tastes * (np.diff(shares.taste.indptr) == 0)
    rest[:, _POPULARITY] = bias_of(model.core.item_factors_)[items]
    if model.shifts is not None:
        rest[:, _TREND] = model.shifts[items]
    if not is_personal.all():
        rest[~is_personal] = 0
        rest[~is_personal, _POPULARITY] = predictor.popular_scores()[items[~is_personal]]
    pairs, others = np.nonzero((rest != 0) | (np.arange(len(TERMS)) == _POPULARITY))
    first = Reasons(rows[named], terms[named], sources[named], both.data[named])
    last = Reasons(pairs, others, np.full(len(pairs), -1), rest[pairs, others])
    order = np.argsort(np.append(first.pairs, last.pairs), kind="stable")
    return Reasons(*(np.append(*columns)[order] for columns in zip(first, last, strict=True)))


def explain_pairs(model: EventModel, users: np.ndarray, items: np.ndarray, n: int) -> Reasons:
    """Return each pair's ``n`` largest reasons, and then the rest of each term."""
    lengths = np.diff(model.pairs.matrix.indptr)[users] * (users >= 0)
    parts = []
    for chunk in pair_chunks(lengths):
        reasons = _chunk_reasons(model, users[chunk], items[chunk], n)
        parts.append(reasons._replace(pairs=reasons.pairs + chunk.start))
    return Reasons(*map(np.concatenate, zip(*parts, strict=True)))
