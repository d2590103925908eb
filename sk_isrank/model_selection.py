"""Splits that hold out interactions, and not whole users."""

from scipy.sparse import csr_matrix

from ._evaluation.holdouts import hide_at_random
from ._events.splitters import LeaveLastOut, PerUserKFold, TimeSplit
from ._validation.matrices import MatrixLike, as_matrix
from ._validation.parameters import Seed, check, make_rng

__all__ = ["LeaveLastOut", "PerUserKFold", "TimeSplit", "train_test_split"]


def train_test_split(
    ratings: MatrixLike, train_percentage: float = 0.8, random_state: Seed = None
) -> tuple[csr_matrix, csr_matrix]:
    """Hold out a random part of each user's interactions. The arguments are implicit's.

    A pair that is listed twice lands on one side, and every user keeps a training interaction.

    Parameters
    ----------
    ratings : sparse matrix or array-like of shape (n_users, n_items)
        The interactions.
    train_percentage : float, default=0.8
        The share of each user's interactions to train on, between 0 and 1.
    random_state : int, RandomState, Generator or None, default=None
        An int fixes the split.

    Returns
    -------
    train, test : csr_matrix of shape (n_users, n_items)
        Their sum is the input.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_isrank.model_selection import train_test_split
    >>> train, test = train_test_split(np.ones((3, 10)), random_state=0)
    >>> test.getnnz(axis=1).tolist()
    [2, 2, 2]
    """
    share, rng = 1 - check("train_percentage", train_percentage), make_rng(random_state)
    train, test = hide_at_random(as_matrix(ratings, "ratings", refuse_tables=True), share, rng)
    return csr_matrix(train), csr_matrix(test)
