"""Share a score among its terms, and among the items of the user's history.

At the fold-in's optimum, a user's vector is a sum over the history: each item's vector less a mean
of the negatives, times the pull of the loss on that item, over the penalty. The negatives' part is
the same for every item, so it is taken to be whatever makes the sum exact.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._kernels.arrays import bias_of
from .._kernels.group import Objective
from .._kernels.sparse import entry_rows, largest_entries, select_entries, with_values
from .._pris.fold_in import history_pulls
from .._terms.term import POPULARITY, Candidates
from .predictor import Predictor, Request
from .score import TASTE, Score

# Without a penalty there is no optimum, and the fold-in's few steps act as one of about this size.
_LEAST_PENALTY = 0.02
_ENTRIES_PER_CHUNK = 2**21

# For each term as it is shown: its value for each candidate, and the history items' shares in that.
Split = dict[str, tuple[np.ndarray, csr_array]]


class Reasons(NamedTuple):
    """One entry for each row of an explanation."""

    pairs: np.ndarray
    terms: np.ndarray  # names
    because: np.ndarray  # a history item, or -1
    contributions: np.ndarray


def pair_chunks(lengths: np.ndarray) -> list[slice]:
    """Cut pairs, by their histories' lengths, into one or more chunks of bounded memory."""
    cuts = 1 + np.flatnonzero(np.diff(np.cumsum(lengths) // _ENTRIES_PER_CHUNK))
    return [slice(start, stop) for start, stop in pairwise([0, *cuts.tolist(), len(lengths)])]


def _row_sums(matrix: csr_array, values: np.ndarray) -> np.ndarray:
    rows = entry_rows(matrix)
    return np.bincount(rows, values)[rows]


def _taste_shares(candidates: Candidates, tastes: np.ndarray, objective: Objective) -> csr_array:
    users = candidates.users
    vectors, penalty = users.vectors[users.rows], users.factors.loss.regularization
    pulls = history_pulls(users.factors, vectors, users.histories, users.num_threads, objective)
    pulls = pulls[candidates.owners]
    likeness = candidates.likeness(pulls)
    parts = pulls.data / _row_sums(pulls, pulls.data)
    excess = (likeness - _row_sums(pulls, parts * likeness)) / max(penalty, _LEAST_PENALTY)
    return with_values(pulls, parts * tastes[entry_rows(pulls)] + pulls.data * excess)


def _part_shares(score: Score, candidates: Candidates) -> Iterator[csr_array]:
    """Yield what each history item adds through some parts, with a row for each candidate."""
    users, owners, items = candidates.users, candidates.owners, candidates.items
    queries = users.once(score.queries_of)
    for weight, part in score.latest:
        each_mean = [with_values(users.owned, queries.shares[each]) for each in part.recencies]
        yield weight * part.reasons(candidates, each_mean)
    for weighted, sources in zip(score.links, queries.sources, strict=True):
        sources = sources[owners]
        targets = items[entry_rows(sources)]
        values = weighted.links.between(sources.indices, targets)
        values = values * sources.data if weighted.uses_values else values
        if weighted.is_rooted:  # The root is split in proportion to the parts of the sum.
            values = values / np.maximum(np.sqrt(_row_sums(sources, values)), 1e-30)
        scales = 1 if weighted.scales is None else weighted.scales[targets]
        yield with_values(sources, weighted.weight * scales * values)
    if score.own:
        (places, entries), shape = candidates.own, (len(items), users.owned.shape[1])
        yield csr_array((score.own_values(users)[entries], (places, items[places])), shape)


def _total(matrices: list[csr_array], shape: tuple[int, int]) -> csr_array:
    """Return the sum of some matrices, with an entry also where it is 0."""
    if len(matrices) < 2:
        return matrices[0] if matrices else csr_array(shape)
    stacked = sparse.vstack(matrices, format="coo")
    return csr_array((stacked.data, (stacked.row % max(shape[0], 1), stacked.col)), shape)


def term_values(
    predictor: Predictor, list_type: str, candidates: Candidates
) -> Iterator[tuple[str, Score, np.ndarray]]:
    """Yield each term as it is shown, its score, and its value for each candidate."""
    weights, rules = predictor.weights_for(list_type), predictor.rules
    biases = bias_of(predictor.factors.items)[candidates.items]
    shown = [POPULARITY] * (TASTE in weights) + [rules[name].shown_as for name in weights]
    for term in dict.fromkeys(shown):
        score = predictor.score(list_type, tuple(n for n in weights if rules[n].shown_as == term))
        values = score.of(candidates)
        if TASTE in weights and term in (TASTE, POPULARITY):
            values += biases if term == POPULARITY else -biases
        yield term, score, values


def _split(predictor: Predictor, list_type: str, candidates: Candidates) -> Split:
    """Split the candidates' scores. The terms that name history items come first."""
    personal: Split = {}
    common: Split = {}
    shape = len(candidates.items), len(predictor.factors.items)
    for term, score, values in term_values(predictor, list_type, candidates):
        shares = list(_part_shares(score, candidates))
        if term == TASTE:
            shares.append(_taste_shares(candidates, values, predictor.objective(list_type)))
        (personal if shares else common)[term] = values, _total(shares, shape)
    return personal | common


def history_shares(
    predictor: Predictor, request: Request, owners: np.ndarray, items: np.ndarray
) -> csr_array:
    """Return what each history item adds to each pair's score, through all the terms together.

    Only the item's bias is left out. The history shares any other part that is the same for all.
    """
    users, lacks_vector = predictor.users_of(request)
    split = _split(predictor, request.list_type, Candidates(users, owners, items))
    total = _total([shares for _, shares in split.values()], split[TASTE][1].shape)
    biases = bias_of(users.factors.items)[items]
    common = sum(values * (shares.nnz == 0) for values, shares in split.values()) - biases
    total.data = total.data + (common / np.maximum(np.diff(total.indptr), 1))[entry_rows(total)]
    return select_entries(total, ~lacks_vector[owners][entry_rows(total)])


def _reasons(predictor: Predictor, list_type: str, candidates: Candidates, n: int) -> Reasons:
    split = _split(predictor, list_type, candidates)
    values, shares = zip(*split.values(), strict=True)
    # The terms stand side by side, so that their entries compete for the first places.
    parts = sparse.hstack(shares, format="csr")
    parts = select_entries(parts, parts.data != 0)
    places, rows, ranks = largest_entries(parts, n)
    named = places[np.lexsort((ranks, rows))]
    rows = entry_rows(parts)
    columns, sources = np.divmod(parts.indices, shares[0].shape[1])
    rest = np.transpose(values) * np.transpose([np.diff(each.indptr) == 0 for each in shares])
    rest = rest.astype(np.float64)
    names = np.array(list(split), dtype=object)
    unnamed = (np.delete(rows, named), np.delete(columns, named))
    np.add.at(rest, unnamed, np.delete(parts.data, named))
    pairs, others = np.nonzero((rest != 0) | (names == POPULARITY))
    first = rows[named], names[columns[named]], sources[named], parts.data[named]
    last = pairs, names[others], np.full(len(pairs), -1), rest[pairs, others]
    return Reasons(*map(np.append, first, last))


def explain_pairs(
    predictor: Predictor, request: Request, owners: np.ndarray, items: np.ndarray, n: int
) -> Reasons:
    """Return each pair's ``n`` largest shares of history items, and then the rest of each term."""
    users, lacks_vector = predictor.users_of(request)
    found: list[Reasons] = []
    candidates = Candidates(users, owners, items)
    groups = predictor.groups(request.list_type, users, lacks_vector)
    for list_type, is_in in groups or [(request.list_type, lacks_vector)]:
        places = np.flatnonzero(is_in[owners])
        for chunk in pair_chunks(np.diff(users.owned.indptr)[owners[places]]):
            if len(some := places[chunk]) or not found:
                reasons = _reasons(predictor, list_type, candidates.take(some), n)
                found.append(reasons._replace(pairs=some[reasons.pairs]))
    joined = Reasons(*map(np.concatenate, zip(*found, strict=True)))
    order = np.argsort(joined.pairs, kind="stable")
    return Reasons(*(column[order] for column in joined))
