"""Boosts, pins, caps and the report: what they cost, and whether a factor means what it says."""

from functools import partial

import numpy as np
import pandas as pd
from harness import Bench, race, ratio_row, timed
from protocols import Run
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp
from windows import CUTS, Window, cuts_of, parameters, read_log, window

from sk_isrank import EventRecommender
from sk_isrank.model_selection import backtest
from sk_isrank.reporting import report

_LENGTH = 50


def _odds_of_two(model: EventRecommender, test: Window) -> float:
    """Return how much likelier an item was to be taken, for what a factor of 2 adds to a score."""
    options = {"filter_already_liked_items": test.only_new}
    if (test.moments > test.cut).any():
        options |= {"recent": test.recent, "now": test.moments}
    lists = model.recommend(test.moments.index, _LENGTH, filter_recent=False, **options)
    doubled = model.predict(lists, boost=dict.fromkeys(model.item_ids_.tolist(), 2), **options)
    lists["doublings"] = lists["score"] / (doubled - lists["score"])
    lists = lists[lists.groupby("user")["item"].transform("size") == _LENGTH]
    lists = lists.merge(test.wanted.assign(hit=1), how="left").fillna({"hit": 0})
    doublings, hits = (lists[n].to_numpy(float).reshape(-1, _LENGTH) for n in ("doublings", "hit"))
    shares = hits / np.maximum(hits.sum(axis=1, keepdims=True), 1)

    def loss(slope: float) -> float:
        logits = slope * doublings
        return (shares * (logsumexp(logits, axis=1, keepdims=True) - logits)).sum()

    return float(np.exp(minimize_scalar(loss, bounds=(0, 4)).x))


def boost_odds(bench: Bench) -> None:
    """The odds that a factor of 2 stands for, among each user's best 50 items after a cut."""
    rows = []
    for name in bench.some(CUTS):
        log, [(cut, span)] = read_log(bench, name), cuts_of(name, range(1))
        model = Run(bench, 0).fit(log[log["time"] < cut], **parameters(log))
        rows.append({"log": name})
        for when, is_live in (("night", False), ("live", True)):
            for what, only_new in (("new items", True), ("any item", False)):
                odds = _odds_of_two(model, window(log, cut, span, only_new, is_live))
                rows[-1][f"{when}, {what}"] = f"{odds:.2f}"
    bench.write("boost_odds", rows)


def _serve(model: EventRecommender, users: list, rules: dict) -> None:
    for user in users:
        model.recommend(user, **rules)


def steering_costs(bench: Bench) -> None:
    """A thousand single requests with boosts for all items, pins and a cap, over plain ones."""
    rows = []
    for name in bench.some(["online-retail", "petaling"]):
        log = read_log(bench, name)
        model = Run(bench, 0).fit(log, time="time")
        items, users = model.item_ids_, model.user_ids_[:1000].tolist()
        boost = pd.Series(np.random.default_rng(0).lognormal(0, 0.5, len(items)), items)
        groups = pd.Series(np.arange(len(items)) % 40, items)
        for form, convert in (("series", pd.Series), ("dicts", pd.Series.to_dict)):
            rules = {"boost": convert(boost), "item_groups": convert(groups), "max_per_group": 2}
            rules["pinned"] = {1: items[0], 4: items[1]}
            calls = (partial(_serve, model, users, each) for each in (rules, {}))
            rows.append(
                ratio_row(f"{len(items):,} items, as {form}", race(*calls, len(bench.seeds)))
            )
        if name == "online-retail":
            results, seconds = timed(backtest, {"ours": model}, log, 3, by_user=True)
            page, own = timed(report, model, backtest=results)
            label = f"The shop's report, of {len(page.html) // 1000} kB, over its backtest"
            rows.append(ratio_row(label, (own, seconds)))
    bench.write("steering_costs", rows)
