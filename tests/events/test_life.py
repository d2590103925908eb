"""A model with every term lives through any order of events, beside a plain record of its log."""

import copy
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from sk_isrank import EventRecommender

from ..files.test_files import saved
from .logs import groceries, small

EVENTS = groceries(30, 4).assign(quantity=1)
USERS, ITEMS = st.sampled_from([0, 1, 2, 40, 41]), st.sampled_from([0, 1, 104, 300, 301])
ASKED = [0, 1, 2, 9, 40, 41, 999]

EXTREME_TIMES = st.sampled_from([-1.7e308, -1e18, 0.0, 5e-324, 4.0, 1e18, 1.7e308])
EXTREME_VALUES = st.sampled_from([5e-324, 1e-50, 1.0, 4e14, 1e15, 1e39, 1.7e308])


def described(column, ids, word="a"):
    return pd.DataFrame({column: ids, "kind": [f"{word}{id_ % 4}" for id_ in ids]})


class Life(RuleBasedStateMachine):
    @initialize()
    def begin(self):
        self.sent, self.day = [EVENTS], 4
        self.catalogue, self.profiles = set(range(30)), set(range(30))
        self.fit()

    def call(self, method, *arguments, **options):
        with warnings.catch_warnings(action="error"):
            warnings.filterwarnings("ignore", "Skipped|.* to forget are not in|.* outlying")
            getattr(self.model, method)(*arguments, **options)

    @rule()
    def fit(self):
        ranker = small(factors=4, iterations=4, n_neighbors=5)
        options = {"time": "time", "value": "quantity", "sequential": True, "repeats": True}
        self.model, events = EventRecommender(ranker, **options), pd.concat(self.sent)
        self.events = set((events := events.drop_duplicates()).itertuples(False, None))
        self.listed, self.erased, self.withdrawn = set(self.catalogue), {}, set()
        items, users = described("item", sorted(self.listed)), described("user", [*self.profiles])
        self.call("fit", events, item_features=items, user_features=users)

    def send(self, events):
        self.sent.append(events)
        self.call("partial_fit", events)
        self.events |= {
            (user, item, time, quantity)
            for user, item, time, quantity in events.itertuples(False, None)
            if item not in self.withdrawn and time > self.erased.get(user, -1)
        }

    @rule(rows=st.sets(st.tuples(USERS, ITEMS, st.integers(1, 2)), min_size=1, max_size=5))
    def update(self, rows):
        self.day += 1
        rows = [(u, i, float(self.day), quantity) for u, i, quantity in {(9, 2, 1), *rows}]
        self.send(pd.DataFrame(sorted(rows), columns=EVENTS.columns))

    @rule(place=st.integers(0, 9))
    def replay(self, place):
        self.send(self.sent[place % len(self.sent)])

    @rule(user=USERS, item=ITEMS)
    def late_event(self, user, item):
        self.send(pd.DataFrame([(user, item, 1.75, 1)], columns=EVENTS.columns))

    @rule(user=USERS, item=ITEMS, time=EXTREME_TIMES, quantity=EXTREME_VALUES)
    def extreme_event(self, user, item, time, quantity):
        """It is tried on a copy, which refuses it or can be saved and loaded."""
        model = copy.copy(self.model)
        rows = pd.DataFrame([(user, item, time, quantity)] * 30, columns=EVENTS.columns)
        rows["item"] += np.arange(30) // 2
        with warnings.catch_warnings(action="ignore"):
            try:
                model.partial_fit(rows)
            except ValueError as error:
                assert "limit" in str(error) and quantity > 1e14
        lists = EventRecommender.load(saved(model)).recommend(ASKED)
        assert_frame_equal(lists, model.recommend(ASKED), check_exact=True)
        assert np.isfinite(lists["score"]).all()

    @rule(user=USERS, item=ITEMS)
    def save_during_an_update(self, user, item):
        before, files = self.model.recommend(ASKED), []
        with ThreadPoolExecutor(1) as pool:
            update = pool.submit(self.update, {(user, item, 1)})
            while not files or not update.done():
                files.append(saved(self.model))
            update.result()
        after = self.model.recommend(ASKED)
        for file in files[-3:]:
            lists = EventRecommender.load(file).recommend(ASKED)
            assert lists.equals(before) or lists.equals(after)

    @rule(users=st.lists(USERS, max_size=2), items=st.lists(ITEMS, max_size=1))
    def forget(self, users, items):
        now = max(time for _, _, time, _ in self.events)
        known = set(self.model.user_ids_.tolist())
        self.call("forget", users, items)
        self.erased |= {user: now for user in users if user in known or user not in self.erased}
        self.withdrawn |= set(items)
        self.listed -= self.withdrawn
        self.events = {e for e in self.events if e[0] not in users and e[1] not in items}

    @rule(items=st.sets(ITEMS, min_size=1), users=st.sets(USERS), word=st.sampled_from("ab"))
    def new_features(self, items, users, word):
        tables = described("item", sorted(items), word), described("user", sorted({9, *users}))
        self.call("partial_fit", item_features=tables[0], user_features=tables[1])
        self.catalogue, self.profiles = self.catalogue | items, self.profiles | users
        self.listed |= items - self.withdrawn

    @rule(is_pickled=st.booleans())
    def store(self, is_pickled):
        model = self.model
        self.model = (
            pickle.loads(pickle.dumps(model)) if is_pickled else EventRecommender.load(saved(model))
        )
        assert_frame_equal(self.model.recommend(ASKED), model.recommend(ASKED), check_exact=True)
        assert self.model.last_time_ == model.last_time_

    @invariant()
    def holds_the_events_that_count_and_no_others(self):
        model, pairs = self.model, self.model._model.pairs
        ids = model.user_ids_[pairs.users], model.item_ids_[pairs.items]
        assert sorted(zip(*ids, pairs.times, pairs.values, strict=True)) == sorted(self.events)
        assert set(model.item_ids_) == {item for _, item, _, _ in self.events} | self.listed
        active = {user for user, _, _, _ in self.events}
        assert not (self.erased.keys() - active) & set(model.user_ids_) - self.returned()

    @invariant()
    def whatever_saves_loads(self):
        assert EventRecommender.load(saved(self.model)).weights_ == self.model.weights_

    def returned(self):
        """A user who came back stays when the only item that they took is withdrawn."""
        later = pd.concat(self.sent)
        return set(later["user"][later["time"] > later["user"].map(self.erased)])

    @invariant()
    def counts_are_those_of_its_events(self):
        fitted = self.model._model
        counts = np.bincount(fitted.pairs.matrix.indices, minlength=len(self.model.item_ids_))
        assert_array_equal(fitted.model.factors.counts, counts)

    @invariant()
    def lists_scores_and_reasons_agree(self):
        lists = self.model.recommend(ASKED, 5)
        assert len(lists) == 5 * len(ASKED) and not lists["item"].isin(self.withdrawn).any()
        assert_allclose(self.model.predict(lists), lists["score"], atol=1e-4)
        reasons = self.model.explain(lists).groupby(["user", "item"], sort=False)
        assert_allclose(reasons["contribution"].sum(), lists["score"], atol=1e-4)


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=15, stateful_step_count=15)
