"""Top-N lists for users, with the rules that every recommending method shares."""

from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from .._validation.parameters import check_integer
from .top_n import top_items
from .workers import Ranker

MAX_RESULTS = 2**31


def list_length(N: Any, n_lists: int) -> int:
    """Return ``N``, unless that many results for each list are past the limit."""
    n = check_integer("N", N, 0)
    if n * n_lists > MAX_RESULTS:
        raise ValueError(
            f"N={n:,} for {n_lists:,} lists is past the limit of {MAX_RESULTS:,} results in one "
            "call. Lower N, or work in chunks."
        )
    return n


def log_shares(counts: np.ndarray) -> np.ndarray:
    """Return the score of a popular item: the logarithm of its smoothed share of the counts."""
    return np.log((counts + 0.5) / (counts + 0.5).sum())


def rank_for_users(
    ranker: Ranker,
    users: np.ndarray,
    rows: np.ndarray,
    n: int,
    *,
    popularity: np.ndarray | None,
    candidates: np.ndarray | None = None,
    excluded: csr_matrix | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ids and scores for ``users[rows]``, and which rows got the popular items.

    Those are the users with a vector of zeros. The item bias alone would serve them badly, since
    training leaves much of an item's popularity in its vector.
    """
    if users.shape[1] != ranker.vectors.shape[1]:
        raise ValueError(
            f"user_factors has {users.shape[1]} columns, but item_factors has "
            f"{ranker.vectors.shape[1]}."
        )
    ids, scores = ranker.rank(users, rows, n, candidates, excluded)
    fallback = users[rows, 0] == 0
    if fallback.any():
        fallback[fallback] = ~users[rows[fallback], :-1].any(axis=1)
    if popularity is not None and fallback.any():
        ids[fallback], scores[fallback] = top_items(
            np.ones((fallback.sum(), 1)),
            log_shares(popularity).astype(scores.dtype)[:, None],
            n,
            candidates=candidates,
            excluded=None if excluded is None else excluded[fallback],
            num_threads=ranker.num_threads,
        )
    return ids, scores, fallback


def append_left_out(ids: np.ndarray, candidates: np.ndarray) -> None:
    """Replace the padding with the candidates that are not in the list, at the lowest score."""
    for row in np.flatnonzero((ids[:, -1:] < 0).any(axis=1)):
        free = ids[row] < 0
        ids[row, free] = np.setdiff1d(candidates, ids[row])[: free.sum()]


def pair_scores(
    users: np.ndarray, items: np.ndarray, user_rows: np.ndarray, item_rows: np.ndarray
) -> np.ndarray:
    """Return the inner product of each pair of rows, gathering a block of them at a time."""
    scores, step = np.empty(len(user_rows), items.dtype), 8192
    for start in range(0, len(scores), step):
        block = slice(start, start + step)
        scores[block] = np.einsum("ij,ij->i", users[user_rows[block]], items[item_rows[block]])
    return scores
