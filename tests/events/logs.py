"""Tables of events with known answers."""

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

from sk_isrank import EventRecommender, ISRank

from ..data import blocks

START = pd.Timestamp("2011-01-01")


def shop(n_users=120, n_items=80, seed=0):
    """Customers from 1000 on buy the products from 500 on that equal them modulo 4."""
    users, items = blocks(n_users, n_items, seed=seed).nonzero()
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": 1000 + users.astype(np.int64),
            "item": 500 + items.astype(np.int64),
            "time": START + pd.to_timedelta(rng.integers(0, 100 * 24, len(users)), "h"),
            "quantity": rng.integers(1, 9, len(users)),
        }
    )


def fashions():
    """Products come into fashion one after another."""
    rng = np.random.default_rng(0)
    days = rng.uniform(0, 100, 6000)
    items = np.abs(days + rng.normal(0, 6, 6000)).astype(int)
    return pd.DataFrame({"user": rng.integers(0, 400, 6000), "item": items, "time": days})


def small(**params):
    return ISRank(**{"factors": 8, "iterations": 12, "random_state": 0, **params})


def fit(events, **params):
    return EventRecommender(small(), **params).fit(events)


def fit_plain(events, **params):
    """Fit taste and, with a time, the trend."""
    model = EventRecommender(small(n_neighbors=0), sequential=False, repeats=False, **params)
    return model.fit(events)


def assert_same_factors(actual, expected):
    assert_array_equal(actual.item_factors_, expected.item_factors_)
    assert_array_equal(actual.estimator_.user_factors_, expected.estimator_.user_factors_)


def share_in_block(table):
    return np.mean(table["user"] % 4 == table["item"] % 4)


def walks(n_users=300, n_items=60, seed=0):
    """Each user goes a few steps round a ring of items, always upwards. Times are positions."""
    rng = np.random.default_rng(seed)
    starts, lengths = rng.integers(0, n_items, n_users), 3 + rng.geometric(0.3, n_users)
    rows = [(u, (starts[u] + n) % n_items, n) for u in range(n_users) for n in range(lengths[u])]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def groceries(n_users=200, n_days=12, seed=0):
    """Each basket has most of a user's three staples, below 30, and two one-offs from 100 on."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(n_users):
        staples = rng.choice(30, 3, replace=False)
        one_offs = 100 + user % 4 + 4 * rng.permutation(40)
        for day in range(n_days):
            basket = [*staples[rng.random(3) < 0.8], *one_offs[2 * day : 2 * day + 2]]
            rows += [(user, item, day + user / n_users) for item in basket]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def with_views(events, share=0.3):
    """Make a random share of some purchases mere views."""
    is_view = np.random.default_rng(0).random(len(events)) < share
    return events.assign(event=np.where(is_view, "view", "buy"))


def funnel(n_users=400, n_views=24, seed=0):
    """Users view the items that equal them modulo 4, and buy half of their carts days later.

    Items from 100 on are viewed as often as the others, and seldom bought.
    """
    rng, users = np.random.default_rng(seed), np.repeat(range(n_users), n_views)
    items = users % 4 + 4 * rng.integers(50, size=len(users))
    views = pd.DataFrame({"user": users, "item": items, "time": rng.uniform(0, 60, len(users))})
    carts = views[rng.random(len(views)) < 0.3].eval("time = time + 0.01")
    buys = carts[rng.random(len(carts)) < np.where(carts["item"] < 100, 0.8, 0.15)]
    buys = buys.assign(time=buys["time"] + rng.exponential(4, len(buys)))
    events = pd.concat({"view": views, "cart": carts, "buy": buys}, names=["event"])
    return events.reset_index(level=0).query("time < 60").reset_index(drop=True)


CATALOGUE = pd.DataFrame({"item": [*range(30), *range(100, 270)]})
CATALOGUE["kind"] = [f"no. {item % 4 + 4 * (item < 30)}" for item in CATALOGUE["item"]]
PROFILES = pd.DataFrame({"user": range(210), "town": list("abcd") * 52 + ["a", "b"]})
PROFILES["plan"] = PROFILES["town"]  # With one column, a user's leaning would be a coefficient.


def fit_everything(spell=lambda table: table):
    """A model of the groceries with every term. Ten users and ten items have no events."""
    model = EventRecommender(small(n_neighbors=20), time="time", sequential=True, repeats=True)
    tables = {"item_features": spell(CATALOGUE), "user_features": spell(PROFILES)}
    return model.fit(spell(groceries()), **tables)


def launches(n_days=40, n_users=300, per_day=250, new_share=0.5, seed=0):
    """A shop adds 8 items a day, each selling for about 3 days. A user favours one category.

    ``new_share`` of the events go to those items, and may be a function of the day. The others go
    to 80 items that always sell. Return the events and the catalogue. Day ``d`` adds the items from
    ``80 + 8 * d`` on.
    """
    rng, size = np.random.default_rng(seed), n_days * per_day
    users, days = rng.integers(0, n_users, size), np.sort(rng.uniform(0, n_days, size))
    kinds = np.where(rng.random(size) < 0.9, users % 4, rng.integers(0, 4, size))
    launched = np.maximum(days.astype(int) - rng.geometric(0.45, size) + 1, 0)
    fresh = 80 + 8 * launched + 4 * rng.integers(0, 2, size)
    is_fresh = rng.random(size) < (new_share(days) if callable(new_share) else new_share)
    items = np.where(is_fresh, fresh, 4 * rng.integers(0, 20, size)) + kinds
    ids = np.unique(items)
    catalogue = pd.DataFrame({"item": ids, "kind": np.array(["tea", "jam", "saw", "axe"])[ids % 4]})
    return pd.DataFrame({"user": users, "item": items, "time": days}), catalogue


def news(lifetime, seed):
    """Readers have no taste. Each picks among the articles that are fresh."""
    rng, size = np.random.default_rng(seed), 20_000
    times, births, appeal = np.sort(rng.random(size)), rng.random(300), rng.lognormal(size=300)
    ages = times[:, None] - births + 0.05
    keys = np.where(ages > 0, np.log(appeal) - ages / lifetime, -np.inf)
    items = (keys + rng.gumbel(size=keys.shape)).argmax(axis=1)
    return pd.DataFrame({"user": rng.integers(2000, size=size), "item": items, "time": times})


def habits(half_life, seed):
    """A shopper buys again by nothing but their own decayed events, or else anything."""
    rng, found = np.random.default_rng(seed), []
    for user in range(300):
        times, items = np.sort(rng.random(40)), rng.integers(500, size=40)
        for n in np.flatnonzero(rng.random(40) < 0.7)[1:]:
            chances = np.exp2((times[:n] - times[n - 1]) / half_life)
            items[n] = rng.choice(items[:n], p=chances / chances.sum())
        found.append(pd.DataFrame({"user": user, "item": items, "time": times}))
    return pd.concat(found)


def riddles(n_users=300, length=25, seed=0):
    """The next item's genre, its number modulo 6, is mostly that of two steps before.

    So the latest item says nothing of what follows it. Times are positions.
    """
    rng = np.random.default_rng(seed)
    genres = rng.integers(6, size=(n_users, length))
    for n in range(2, length):
        follows = rng.random(n_users) < 0.8
        genres[follows, n] = genres[follows, n - 2]
    items = genres + 6 * rng.permuted(np.tile(np.arange(30), (n_users, 1)), axis=1)[:, :length]
    users, times = np.indices(items.shape).reshape(2, -1)
    return pd.DataFrame({"user": users, "item": items.ravel(), "time": times})
