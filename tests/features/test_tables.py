"""``EventRecommender`` with tables of features, as people have them."""

import copy
import io
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from sk_isrank import EventRecommender
from sk_isrank.model_selection import PerUserKFold

from ..data import SAVED
from ..events.logs import START, share_in_block, shop, small
from ..files.test_files import saved

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*holds dates")

EVENTS, USERS, NEW = shop(), range(1000, 1120), range(580, 588)
ITEMS, RNG = np.arange(500, 588), np.random.default_rng(0)
BLOCKS = ITEMS % 4
VECTORS = np.eye(4, 6)[BLOCKS] + RNG.normal(0, 0.1, (88, 6)).round(3) + 3


def pick(*values):
    return [values[block] for block in BLOCKS]


COLUMNS = {
    "category": pick("tea", "jam", "saw", "axe"),
    "symbols": pick("A+", "A-", "C#", "★"),
    "prose": [f"The {kind} no. {n}" for n, kind in enumerate(pick("mug", "pot", "pen", "hat"))],
    "chinese": [
        f"{kind}第{n}号" for n, kind in enumerate(pick("红茶杯", "果酱瓶", "木工锯", "铁斧头"))
    ],
    "hindi": [f"{kind} {n}" for n, kind in enumerate(pick("किताब", "कुतुब", "काताब", "कीताब"))],
    "bars": [f"sale|{kind}|x{n}" for n, kind in enumerate(pick("a b", "b a", "c d", "d c"))],
    "commas": [f"{kind}, sale" for kind in pick("a", "b", "c", "d")],
    "lists": pick(["a", "b"], ["c"], ["d", "e", "f"], ["g"]),
    "lists of ids": pick([7, 8], [9, 10], [11, 12], [13, 14]),
    "numbers": 10.0**BLOCKS * RNG.uniform(1, 2, 88),
    "codes": pick(3, 900, 41, 42),
    "dates": START + pd.to_timedelta(100 * BLOCKS + RNG.integers(0, 30, 88), "D"),
    "durations": pd.to_timedelta(60 * BLOCKS + RNG.integers(0, 9, 88), "min"),
    "embeddings": list(VECTORS),
}
CATALOGUE = pd.DataFrame({"item": ITEMS, **COLUMNS})
SIMPLE = CATALOGUE[["item", "category", "numbers"]]


def fit(catalogue=SIMPLE, events=EVENTS, estimator=None, user_features=None, **params):
    model = EventRecommender(estimator or small(), **params)
    return model.fit(events, item_features=catalogue, user_features=user_features)


def new_in_block(model, items=NEW):
    return share_in_block(model.recommend(np.array(USERS), 2, items=items))


def assert_same_lists(actual, expected, **options):
    lists = (model.recommend(pd.Series(USERS), 70) for model in (actual, expected))
    assert_frame_equal(*lists, **(options or {"check_exact": True}))


@pytest.fixture(scope="module")
def model():
    return fit()


@pytest.mark.parametrize("name", COLUMNS)
def test_each_kind_of_column_is_enough(name):
    assert new_in_block(fit(CATALOGUE[["item", name]])) > 0.95


def test_booleans_and_decimals_are_enough():
    flags = pd.DataFrame({"item": ITEMS, "odd": BLOCKS % 2 == 1, "high": BLOCKS > 1})
    prices = pd.DataFrame({"item": ITEMS, "price": [Decimal(f"{n}.25") for n in BLOCKS]})
    for table in (flags, flags.astype({"odd": "boolean"}), prices, pa.table(prices)):
        assert new_in_block(fit(table)) > 0.95


def test_the_library_and_the_order_of_rows_and_columns_change_nothing():
    expected, plain = fit(CATALOGUE), CATALOGUE.assign(embeddings=VECTORS.tolist())
    arrays = pl.from_pandas(plain).cast(
        {"embeddings": pl.Array(pl.Float64, 6), "category": pl.Categorical}
    )
    for table in (
        pl.from_pandas(plain),
        arrays,
        pa.table(plain),
        CATALOGUE.iloc[::-1, ::-1].astype({"category": "category", "item": float}),
        pd.concat([CATALOGUE, CATALOGUE[:9]]),
        [CATALOGUE],
    ):
        assert_same_lists(fit(table), expected)


def test_a_table_that_was_saved_as_text_gives_the_same_model():
    table = CATALOGUE.drop(columns="durations").assign(embeddings=VECTORS.tolist())
    text = pd.read_csv(io.StringIO(table.to_csv(index=False)), dtype=str).astype({"item": int})
    assert_same_lists(fit(text), fit(table), atol=1e-4)


PRICES = SIMPLE[["item"]].assign(price=(10.0**BLOCKS * 1.5 + ITEMS % 3).round(1))
WRITTEN = {
    "thousands": "{:,.2f}".format,
    "dollars": "${:,.2f}".format,
    "euros": lambda price: f"{price:,.2f}\u00a0€".translate(str.maketrans(",.", ".,")),
    "french": lambda price: f"{price:,.2f}".translate(str.maketrans(",.", "\u202f,")),
    "swiss": lambda price: f"{price:,.2f} CHF".replace(",", "'"),
    "a unit": "{:g}kg".format,
    "full width": lambda price: "".join(chr(ord(c) + 0xFEE0) for c in str(price)),
}


@pytest.mark.parametrize("style", WRITTEN)
def test_numbers_as_people_write_them_give_the_same_model(style):
    written = PRICES.assign(price=PRICES["price"].map(WRITTEN[style]))
    actual, expected = EventRecommender.load(saved(fit(written[:-4]))), fit(PRICES[:-4])
    for model, table in ((actual, written), (expected, PRICES)):
        model.partial_fit(item_features=table[-4:-2]).partial_fit(item_features=PRICES[-2:])
    assert_same_lists(actual, expected)


def test_a_number_in_another_unit_is_not_compared():
    weights = PRICES.assign(price=PRICES["price"].map("{:g} kg".format))
    other, missing = weights.copy(), weights.copy()
    other.loc[80, "price"], missing.loc[80, "price"] = "1500 g", None
    assert_same_lists(fit(other), fit(missing))


def test_numbers_that_may_be_lists_give_a_warning():
    pairs = PRICES.assign(price=pick("3,17", "4,18", "5", "6,20"))
    with pytest.warns(UserWarning, match=r"'price' has cells such as '3,17'.* read as lists"):
        model = fit(pairs)
    assert_same_lists(model, fit(pairs.assign(price=pairs["price"].str.replace(",", "|"))))


def test_letter_case_and_spaces_change_nothing(model):
    untidy = [
        f" {text.upper()}\u00a0" if n % 3 else text for n, text in enumerate(SIMPLE["category"])
    ]
    assert_same_lists(fit(SIMPLE.assign(category=untidy)), model)


def test_useless_columns_and_missing_cells_do_no_harm():
    useless = {"shop": "ours", "sku": [f"SKU-{n}" for n in ITEMS], "none": None, "one": 1}
    assert_same_lists(
        fit(SIMPLE[["item", "category"]].assign(**useless)),
        fit(SIMPLE[["item", "category"]]),
        atol=1e-4,
    )
    noise = {f"noise {n}": RNG.random(88) for n in range(6)}
    assert new_in_block(fit(SIMPLE[["item", "category"]].assign(**noise))) > 0.95
    holes = CATALOGUE.mask((RNG.random(CATALOGUE.shape) < 0.3) & (CATALOGUE.columns != "item"))
    assert new_in_block(fit(holes)) > 0.95


def test_an_item_without_a_row_is_served_by_its_events():
    model = fit(SIMPLE[8:])
    assert new_in_block(model, range(500, 580)) == new_in_block(model) == 1
    assert (model.estimator_.item_factors_[:8] == fit(None).estimator_.item_factors_[:8]).all()


SETTINGS = [
    {},
    {"time": "time", "value": "quantity", "estimator": small(n_neighbors=5)},
    {"time": "time", "sequential": True, "repeats": True},
    {"time": "time", "estimator": make_pipeline(Binarizer(), small(n_neighbors=5))},
]


@pytest.mark.parametrize("params", SETTINGS)
def test_a_new_item_is_served_by_every_method(params):
    model = fit(**params)
    assert new_in_block(model) == 1 and model.item_ids_.tolist() == ITEMS.tolist()
    basket = model.recommend_for_history([581], 3, filter_already_liked_items=True)
    assert (basket["item"] % 4 == 1).all() and not basket["fallback"].any()
    assert (model.similar_items(582, 4)["similar_item"] % 4 == 2).all()
    lists = model.recommend(USERS[:9], 88)
    assert_allclose(model.predict(lists), lists["score"], atol=1e-4)
    reasons = model.explain(lists)
    totals = reasons.groupby(["user", "item"], sort=False)["contribution"].sum()
    assert_allclose(totals, lists["score"], atol=1e-4)
    assert {"look-alikes", "cold.look-alikes", "cold.level"} < set(model.weights_)
    assert model.recommend(USERS, 20, filter_already_liked_items=True)["item"].isin(NEW).any()


def test_an_explanation_names_the_look_alike():
    twins = SIMPLE.assign(name=[f"brand{n % 80}" for n in range(88)])[["item", "name"]]
    user = EVENTS.query("item == 503")["user"].iloc[0]
    reasons = fit(twins).explain(pd.DataFrame({"user": [user], "item": [583]}))
    assert reasons.iloc[0][["term", "because"]].tolist() == ["look-alikes", 503]


@pytest.mark.parametrize("params", SETTINGS[:3])
def test_an_update_adds_and_changes_rows_that_are_served_at_once(params):
    model = fit(**params)
    rows = pd.DataFrame(
        {
            "numbers": [150, 15, None],
            "category": ["saw", "jam", "kite"],
            "item": [900, 580, 901],
            "more": 1,
        }
    )
    for events in (None, EVENTS[:0]):
        updated = copy.copy(model).partial_fit(events, item_features=pl.from_pandas(rows))
        lists = updated.recommend([1001, 1002], 1, items=[580, 584, 900, 901])
        assert lists["item"].tolist() == [580, 900] and updated.last_time_ == model.last_time_
    first = EVENTS[:1].assign(item=902, time=EVENTS["time"].max())
    updated.partial_fit(first).partial_fit(item_features=rows[2:].assign(item=902))
    reasons = updated.partial_fit(item_features=rows[2:].assign(item=903)).explain(
        first.assign(item=903)
    )
    assert reasons.iloc[0][["term", "because"]].tolist() == ["look-alikes", 902]
    assert len(model.item_ids_) == 88


def test_a_new_word_ties_a_new_item_to_the_one_that_had_it():
    model = fit(SIMPLE.assign(author=[f"writer{n}" for n in ITEMS]))
    model.partial_fit(
        item_features=pd.DataFrame(
            {"item": [900], "category": None, "numbers": None, "author": "Writer503"}
        )
    )
    user = EVENTS.query("item == 503")["user"].iloc[0]
    assert model.explain(pd.DataFrame({"user": [user], "item": [900]}))["because"][0] == 503


def launches(n_days):
    """Each day brings an item of each block, which that block's users take for a few days."""
    rng = np.random.default_rng(0)
    users, days = rng.integers(0, 600, 150 * n_days), np.repeat(range(n_days), 150)
    items = 4 * np.maximum(days - rng.geometric(0.3, len(days)) + 1, 0) + users % 4
    return pd.DataFrame({"user": users, "item": items, "time": days})


def test_launches_reach_the_lists_and_dead_stock_does_not():
    catalogue = pd.DataFrame({"item": range(128), "kind": list("abcd") * 32})
    events = launches(32)
    past, future = events.query("time < 30"), events.query("time >= 30")
    with_features = fit(catalogue, past, time="time")
    assert with_features.score(future) > 1.1 * fit(None, past, time="time").score(future)
    stock = pd.DataFrame({"item": range(500, 2500), "category": ["tea", "jam", "saw", "axe"] * 500})
    assert np.mean(fit(stock).recommend(USERS)["item"] >= 580) < 0.1


PEOPLE = pd.DataFrame({"user": range(1000, 1128), "town": ["Ayr", "Bath", "Cork", "Diss"] * 32})


@pytest.mark.parametrize("params", SETTINGS[::2])
def test_a_profile_serves_a_user_without_events(params):
    model, plain = fit(None, user_features=PEOPLE, **params), fit(None, **params)
    lists = model.recommend([*range(1120, 1128), 7], 5)
    assert (
        share_in_block(lists[:40]) == 1 and lists["fallback"].tolist() == [False] * 40 + [True] * 5
    )
    assert_frame_equal(model.recommend([*USERS, 7]), plain.recommend([*USERS, 7]))
    assert_allclose(model.predict(lists), lists["score"], atol=1e-5)
    reasons = model.explain(lists[:1])
    assert reasons["term"].tolist() == ["popularity", "profile"]
    assert reasons["contribution"].sum() == pytest.approx(lists["score"][0], abs=1e-5)

    model.partial_fit(
        user_features=pd.DataFrame({"user": [1120, 2, 3], "town": ["bath", "cork", "Ely"]})
    )
    firsts = model.recommend([1120, 2, 3], 1)
    assert (firsts["item"][:2] % 4).tolist() == [1, 2] and firsts["fallback"].tolist() == [
        False,
        False,
        True,
    ]
    model.partial_fit(EVENTS.query("user == 1003").assign(user=2))
    assert (model.recommend(2, 3)["item"] % 4 == 3).all() and len(
        model._model.model.terms[-1].users
    ) == 9


def test_files_and_pickles_keep_features_and_profiles():
    model = fit(CATALOGUE, user_features=PEOPLE, time="time", sequential=True)
    copies = [EventRecommender.load(saved(model)), pickle.loads(pickle.dumps(model))]
    tables = {
        "item_features": CATALOGUE[:2].eval("item = item + 400"),
        "user_features": PEOPLE[:1].assign(user=4),
    }
    for step in (lambda m: m, lambda m: m.partial_fit(EVENTS[:5].assign(user=9), **tables)):
        expected = step(model).recommend(model.user_ids_, 90)
        for other in map(step, copies):
            assert_frame_equal(other.recommend(model.user_ids_, 90), expected, check_exact=True)


def test_a_saved_file_with_features_opens():
    model = EventRecommender.load(SAVED / "EventRecommender-2-features.npz")
    model.partial_fit(item_features=CATALOGUE[1:2].assign(item=901))
    lists = model.recommend([1001, 1002, 1123], 1, items=[901, 582, 583])
    assert lists["item"].tolist()[:2] == [901, 582] and not lists["fallback"].any()


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_gets_the_catalogue_in_every_fold(routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        model = EventRecommender(small())
        model = model.set_fit_request(item_features=True) if routing else model
        search = GridSearchCV(model, {"estimator__factors": [8]}, cv=PerUserKFold(2))
        search.set_params(scoring=lambda fitted, _: new_in_block(fitted))
        assert search.fit(EVENTS, item_features=SIMPLE).best_score_ > 0.95
        long = pd.DataFrame({"item": range(500, 500 + len(EVENTS)), "kind": "tea"})
        search.set_params(scoring=lambda fitted, _: len(fitted.item_ids_))
        assert search.fit(EVENTS, item_features=[long]).best_score_ == len(long)
        with pytest.raises(ValueError, match=r"item_features=\[table\]"):
            search.fit(EVENTS, item_features=long)
        with pytest.raises(ValueError, match=r"item_features=\[table\]"):
            cross_val_predict(model, EVENTS, params={"item_features": long}, cv=PerUserKFold(2))
        params = {"item_features": [pl.from_pandas(long)]}
        outer = {"cv": PerUserKFold(2), "scoring": lambda fitted, _: fitted.best_score_}
        assert set(cross_val_score(search, EVENTS, params=params, **outer)) == {len(long)}


@pytest.mark.filterwarnings("error", "ignore:.*holds dates")
def test_a_catalogue_as_long_as_the_log_is_used_whole_in_a_plain_fit():
    denormalised = EVENTS[["item"]].assign(kind=EVENTS["item"] % 4)
    assert len(EventRecommender(small()).fit(EVENTS, item_features=denormalised).item_ids_) == 80
    long = pd.DataFrame({"item": range(500, 500 + len(EVENTS)), "kind": "tea"})
    with pytest.warns(UserWarning, match="put it in a list"):
        assert len(EventRecommender(small()).fit(EVENTS, item_features=long).item_ids_) == len(long)


def test_unknown_candidates_are_counted(model):
    with pytest.warns(UserWarning, match=r"2 of the items .* such as \[7, 8\]"):
        assert len(model.recommend(1000, items=[7, 8, 7, 580])) == 1


def test_mistakes_are_named_and_lose_nothing(model):
    model = copy.copy(model)
    for table, error, message in [
        (SIMPLE.astype({"item": str}), TypeError, "wrong type"),
        (SIMPLE.eval("item = item + 1000"), ValueError, "no item id in common"),
        (SIMPLE.rename(columns={"item": "sku"}), ValueError, "needs the id column 'item'"),
        (SIMPLE[["item"]], ValueError, "no column but"),
        (np.eye(88), TypeError, "use ISRank"),
    ]:
        with pytest.raises(error, match=message):
            model.fit(EVENTS, item_features=table)
    with pytest.raises(ValueError, match=r"lacks the column\(s\) \['numbers'\]"):
        model.partial_fit(item_features=SIMPLE.drop(columns="numbers"))
    with pytest.raises(ValueError, match="fitted without user_features"):
        model.partial_fit(user_features=PEOPLE)
    with pytest.raises(TypeError, match="needs a table"):
        model.partial_fit()
    with pytest.raises(ValueError, match=r"'embeddings'.* has 2 numbers, and the others 6"):
        fit(CATALOGUE).partial_fit(item_features=CATALOGUE[:1].assign(embeddings=[[0.5, 1]]))
    assert new_in_block(model) == 1
