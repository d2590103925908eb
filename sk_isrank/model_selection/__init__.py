"""Splits that hold out interactions, and not whole users, and backtests over them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator
from sklearn.utils.parallel import Parallel, delayed

from .._data.answers import make_table, table_of_rows
from .._data.checks import Seed, check, flag, make_rng
from .._data.columns import Table, backend_of
from .._data.kinds import KindNames
from .._data.log import Columns
from .._data.matrices import MatrixLike, as_matrix
from .._evaluation.holdouts import hide_at_random
from ._arguments import prepare, splitter
from ._results import BY_USER, ByUser
from ._splitters import LeaveLastOut, PerUserKFold, TimeSplit

__all__ = ["LeaveLastOut", "PerUserKFold", "TimeSplit", "backtest", "compare", "train_test_split"]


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
    share = 1 - check("train_percentage", train_percentage)
    rng = make_rng(random_state)
    train, test = hide_at_random(as_matrix(ratings, "ratings", refuse_tables=True), share, rng)
    return csr_matrix(train), csr_matrix(test)


def backtest(
    models: Mapping[str, BaseEstimator | Callable[..., Table]],
    events: Table,
    cv: Any,
    *,
    K: int = 10,
    repeats: bool | None = None,
    user: str | None = None,
    item: str | None = None,
    time: str | None = None,
    n_jobs: int | None = None,
    item_features: Table = None,
    user_features: Table = None,
    kind: str | None = None,
    target: KindNames = None,
    negative: KindNames = None,
    replay: bool = False,
    value: str | None = None,
    by_user: bool = False,
) -> Table:
    """Fit a copy of each model on each split of a log, and score its lists beside the baselines.

    The baselines are ``"popular"``; ``"own history"``, in which recent events count for more; and
    ``"item kNN"``, which adds up cosines with the user's items. With times, there are also
    ``"recently popular"``, and ``"successors"``, which lists what most often came straight after
    the user's last items. A list is filled up with recently popular items, and without repeats the
    own history has only those. In each split, a half-life is the one that best foresees the end of
    the training events. A model with a baseline's name takes its place.

    Parameters
    ----------
    models : dict
        Names, each with an ``EventRecommender`` or a search over one. Any other object needs
        ``fit(events)``, and a ``recommend(users, N)`` that returns a table of lists. A system
        that runs today may also be a function ``(past, users, N)`` that returns such a table.
    events : table
        The whole log.
    cv : splitter, int or iterable
        Such as :class:`TimeSplit`. A number of splits means that one, or :class:`PerUserKFold` if
        there are no times.
    K : int, default=10
        The length of the lists.
    repeats : bool, optional
        Whether a user's own items may be listed and found, for every model alike. By default they
        may if any model has ``repeats=True``.
    user, item, time : str, optional
        The columns. By default they are those that the models or the splitter name.
    n_jobs : int, optional
        How many splits joblib runs at once.
    item_features, user_features : table, optional
        Every ``EventRecommender`` gets them whole, in every split.
    kind, target, negative : optional
        As in :class:`~sk_isrank.EventRecommender`, and by default the models'. Only target events
        are then looked for, and counted by the baselines. One more, ``"own events"``, lists the
        items with which the user had recent events of any kind that is not negative.
    replay : bool, default=False
        If True, each test basket is predicted from its user's training events and earlier test
        events, which a model gets as ``recent=`` and is not trained on. It needs times. Of a user
        with over 64 test baskets, an even sample of 64 stands for all. A function that takes no
        ``recent`` finds those events in ``past``.
    value : str, optional
        The column of what an event is worth, for ``hit_value``. By default it is the models'.
    by_user : bool, default=False
        If True, return a row for each user in place of each mean, as :func:`compare` needs.

    Returns
    -------
    table
        A row for each ``model``, ``split`` from 0, group of ``users`` and ``metric`` of
        :func:`~sk_isrank.metrics.list_metrics`. Users are ``"known"`` in training, ``"new"``, or
        ``"all"``. ``value`` is the mean over ``n_users``, and ``low`` and ``high`` are its 95%
        interval. In a replay it is the mean over their baskets, and a new user's first basket,
        which nothing precedes, counts only under ``"no history"``.

        Four more metrics describe the lists. ``novelty`` is their items' mean of -log2(share of the
        training users), and ``hit_value`` is the total value of a list's hits. ``coverage`` is the
        share of the training items that are in some list, and ``top_item_share`` is the share of
        the lists that have the commonest item. Those two have no interval, and no row by user.

        By user, the columns are ``model``, ``split``, ``users``, ``user``, ``metric``, ``value``,
        and ``weight``, which is the number of baskets that the row stands for.

    Examples
    --------
    >>> import pandas as pd
    >>> from sk_isrank import EventRecommender
    >>> from sk_isrank.model_selection import TimeSplit, backtest
    >>> rows = [(user, user % 5, day) for user in range(40) for day in range(6)]
    >>> events = pd.DataFrame(rows, columns=["user", "item", "time"])
    >>> models = {"ours": EventRecommender(time="time", repeats=True)}
    >>> table = backtest(models, events, TimeSplit(cuts=[5]), K=1)
    >>> recalls = table.query("users == 'known' and metric == 'recall'")
    >>> recalls[["model", "value"]].values.tolist()[:4]
    [['ours', 1.0], ['popular', 0.2], ['recently popular', 0.2], ['own history', 1.0]]
    """
    is_by_user = check("by_user", by_user, flag)
    features = {"item_features": item_features, "user_features": user_features}
    columns = Columns(user, item, value, time, kind)
    arguments = (columns, target, negative)
    test = prepare(models, events, cv, arguments, check("K", K), repeats, replay, features)
    splits = enumerate(splitter(cv, test).split(events))
    jobs = (delayed(test.run)(number, *rows) for number, rows in splits)
    tallies = Parallel(n_jobs)(jobs)
    if not is_by_user:
        return table_of_rows(
            [row for each in tallies for row in each.results()], backend_of(events)
        )
    blocks = (block for each in tallies for block in each.by_user(test.log.user_ids.ids))
    arrays = map(np.concatenate, zip(*blocks, strict=True))
    return make_table(list(zip(BY_USER, arrays, strict=True)), backend_of(events))


def compare(results: Table, against: str) -> Table:
    """Return each model's lift over another, with a paired 95% interval over the users.

    All the splits and baskets are pooled, and a user who is in several counts once. The interval
    covers the chance in which users there were. It does not cover another season, or another seed.

    Parameters
    ----------
    results : table
        The result of :func:`backtest` with ``by_user=True``, or some of its users, splits or
        metrics.
    against : str
        The name of a model or of a baseline.

    Returns
    -------
    table
        ``model``, ``users``, ``metric``, ``lift``, ``low`` and ``high``. A lift of 0.1 is 10% more.
        If either model scores for fewer than two users, the interval runs from -1 to infinity.

    Examples
    --------
    >>> import pandas as pd
    >>> from sk_isrank.model_selection import TimeSplit, backtest, compare
    >>> rows = [(user, user % 5, day) for user in range(40) for day in range(6)]
    >>> events = pd.DataFrame(rows, columns=["user", "item", "time"])
    >>> def today(past, users, N):
    ...     return pd.DataFrame({"user": users, "item": 0})
    >>> options = {"K": 1, "repeats": True, "by_user": True}
    >>> results = backtest({"today": today}, events, TimeSplit(cuts=[5]), **options)
    >>> lifts = compare(results, against="today").set_index(["model", "users", "metric"])
    >>> lifts.loc["own history", "all", "recall"].round(1).tolist()
    [4.0, 1.5, 8.8]
    """
    return table_of_rows(list(ByUser(results).lifts(against)), backend_of(results))
