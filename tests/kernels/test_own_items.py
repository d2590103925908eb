import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from sk_isrank._data.kinds import INTEREST, NEGATIVE, TARGET, Kinds
from sk_isrank._data.pairs import KindedPairs, Pairs
from sk_isrank._data.stored import to_json_array
from sk_isrank._pris.factors import FactorModel
from sk_isrank._terms.curves import Curves
from sk_isrank._terms.links import Links
from sk_isrank._terms.other_kinds import OtherKinds
from sk_isrank._terms.repeats import Repeats
from sk_isrank._terms.term import Own, Users

from . import twins
from .test_histories import SIZES, random_pairs

# The last is more than one block of users.
CASES = given(st.integers(0, 99), SIZES, st.sampled_from([1, 5, 600]))
KINDS = Kinds(to_json_array(["buy", "view", "no"]), np.array([TARGET, INTEREST, NEGATIVE]))


def random_users(pairs, rng):
    n_users, n_items = pairs.matrix.shape
    factors = FactorModel(*(rng.random((n, 21), np.float32) for n in (n_users, n_items)))
    rows, now = rng.permutation(n_users), 20 + 5 * rng.random(n_users)
    return Users(factors, 2, factors.users, rows, rows, pairs, now=now)


def random_curves(n_kinds, rng):
    return Curves(np.array([3.0, 9.0]), rng.random((n_kinds, 3)), rng.random((n_kinds, 8)))


def own_values(term, users):
    parts = {n: part for n, part in term.parts(users.factors).items() if isinstance(part, Own)}
    return {name: users.once(part.table) @ part.weights for name, part in parts.items()}


def believed_times(pairs, is_wanted):
    return np.unique(np.where(pairs.times > pairs.horizon, -np.inf, pairs.times)[is_wanted])


@pytest.mark.parametrize("has_curves", [True, False])
@CASES
def test_repeats_equal_their_twin(has_curves, seed, size, n_users):
    rng, pairs = np.random.default_rng(seed), random_pairs(seed, size, n_users)
    users, curves = random_users(pairs, rng), random_curves(1, rng) if has_curves else None
    term = Repeats(rng.random(12), 9 * rng.random(12), 0.25, 8.0, curves)
    found = own_values(term, users)
    by_latest = ["steps", "age"] if has_curves else ["latest", "previous"]
    names = ["frequency", "recency", *by_latest, "history", "rate", "count", "taste", "baskets"]
    for entry, (user, item) in enumerate(np.transpose(pairs.matrix.nonzero())):
        baskets = believed_times(pairs, pairs.users == user)
        times = believed_times(pairs, (pairs.users == user) & (pairs.items == item))
        expected = twins.repeat_row(times, baskets, users.now[user], 2.0, curves)
        taste = users.vectors[users.rows[user]] @ users.factors.items[item]
        expected += [np.log(term.return_rates[item]), np.log1p(term.counts[item]), taste]
        expected += [np.log1p(len(baskets))]
        assert_allclose([found[f"repeat_{name}"][entry] for name in names], expected, atol=1e-5)
    lengths = np.diff(pairs.matrix.indptr)
    assert_allclose(found["repeat_items"], np.log1p(lengths).repeat(lengths), atol=1e-5)
    assert (found["repeat"] == 1).all()


@pytest.mark.parametrize("has_times", [True, False])
@CASES
def test_other_kinds_equal_their_twin(has_times, seed, size, n_users):
    rng, events = np.random.default_rng(seed), random_pairs(seed, size, n_users)
    pairs = KindedPairs.of(events if has_times else Pairs(events.matrix), KINDS)
    users, curves = random_users(pairs, rng), random_curves(3, rng) if has_times else None
    term = OtherKinds(KINDS, rng.random(4), Links(csr_array((4, 4))), 8.0 * has_times, curves)
    found = own_values(term, users)
    for place, (user, item) in enumerate(np.transpose(pairs.touched.nonzero())):
        is_buy, is_view = ((events.users == user) & (events.items == 3 * item + n) for n in (0, 1))
        count = is_view.sum() * (not is_buy.any())
        expected = {"view.open": min(count, 1), "view.strength": np.log(max(count, 1))}
        if has_times:
            baskets, views = (believed_times(events, m) for m in (events.users == user, is_view))
            liked_at, last = events.times[is_buy].max(initial=-np.inf), views.max(initial=-np.inf)
            latest = twins.on_curves(curves, 1, (baskets > last).sum(), users.now[user] - last)
            values = *twins.open_strength(views, baskets, liked_at, 8), np.log1p(is_view.sum())
            names = *expected, "view.count", "view.steps", "view.age"
            expected = dict(zip(names, np.r_[values, latest] * is_view.any(), strict=True))
        taste = users.vectors[users.rows[user]] @ users.factors.items[item]
        expected["open taste"] = expected["view.open"] * taste
        expected["open conversion"] = expected["view.open"] * term.conversions[item]
        assert {name: found[name][place] for name in found} == pytest.approx(expected, abs=1e-5)
