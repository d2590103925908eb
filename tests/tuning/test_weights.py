"""Choosing weights from held-out choices."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from sk_isrank._fitting.choices import Choices
from sk_isrank._fitting.weights import (
    along_grid,
    blend_with_baseline,
    choose_weights,
    likeliest_weights,
    narrow_prior,
)
from sk_isrank._terms.term import ONLY_NEW, Bias, Own, Rule


def choices_by(sharpness=2.0, n_users=3000, **weights):
    """Each user picks one of 40 candidates, by a softmax of the weighted parts."""
    rng, shape = np.random.default_rng(0), (n_users, 40)
    values = {name: rng.normal(size=shape) for name in ["taste", *weights]}
    values["constant"] = np.repeat(rng.random((n_users, 1)), 40, axis=1)
    logits = sharpness * values["taste"] + 2 * sum(w * values[name] for name, w in weights.items())
    noisy = logits + rng.gumbel(size=shape)
    is_chosen = (noisy == noisy.max(axis=1, keepdims=True)).ravel()
    owners, never = np.repeat(np.arange(n_users), 40), np.zeros(40 * n_users, bool)
    columns = np.arange(len(owners)), is_chosen, never, never
    return Choices(np.arange(n_users), owners, *columns, {n: v.ravel() for n, v in values.items()})


def regress(choices, **rules):
    defaults = {name: rule.default for name, rule in rules.items()}
    return likeliest_weights(choices, {"taste": 1.0, **defaults}, rules)


def test_true_weights_are_found_within_their_limits():
    choices = choices_by(good=0.8, noise=0, harmful=-0.2, signed=-0.5)
    rules = dict.fromkeys(["good", "noise", "harmful", "constant"], Rule(0.3, 1.0, ""))
    found = regress(choices, **rules, signed=Rule(0.3, 1.0, "", is_signed=True))
    expected = {"good": 0.8, "noise": 0, "harmful": 0, "constant": 0.3, "signed": -0.5}
    assert found == pytest.approx(expected, abs=0.05) and found["harmful"] == 0


def test_a_weight_leaves_its_default_as_the_evidence_grows():
    rule = Rule(0.2, 0.05, "")
    few, some, many = (regress(choices_by(2, n, good=1), good=rule)["good"] for n in (2, 60, 3000))
    assert 0.2 < few < 0.25 < some < 0.8 < many < 1


@pytest.mark.parametrize("sharpness", [0, -1])
def test_useless_taste_and_a_perfect_part_give_a_large_finite_weight(sharpness):
    assert 20 < regress(choices_by(sharpness, good=1000), good=Rule(0, 1, ""))["good"] < 1000


@pytest.mark.parametrize(("true", "n_users", "expected"), [(1, 3000, 1), (-1, 3000, 0), (1, 9, 3)])
def test_a_grid_gives_the_weight_with_the_best_ndcg(true, n_users, expected):
    rule, choices = Rule(3, 1, "", grid=(0, 0.25, 0.5, 1, 2, 4)), choices_by(2, n_users, part=true)
    found = along_grid(choices, {"taste": 1, "part": 3}, "part", rule)
    assert found == pytest.approx(expected, abs=0.15)


def test_links_keep_only_as_much_of_their_likeliest_weight_as_the_ranking_needs():
    """The part rules out half of the candidates, which a low weight does as well as a high one."""
    choices, rule = choices_by(), Rule(1.5, 1.5, "")
    is_possible = choices.is_chosen | (np.random.default_rng(1).random(len(choices.owners)) < 0.5)
    choices.values["part"] = 4.0 * is_possible
    earlier = SimpleNamespace(pairs=SimpleNamespace(has_times=True), given=lambda _: None)

    def chosen(rule):
        terms = [SimpleNamespace(rules={"part": rule})]
        weights = {ONLY_NEW: {"taste": 1.0, "part": 1.5}}
        predictor = SimpleNamespace(parts={"part": None})
        trial = SimpleNamespace(terms=terms, weights=weights, predictor=predictor)
        return choose_weights(trial, earlier, {ONLY_NEW: choices})[ONLY_NEW]["part"]

    assert 0.2 < chosen(rule._replace(grid=(0, 1))) < 0.7 * chosen(rule)


def test_the_ndcg_is_that_of_the_users_who_chose_an_offered_item():
    owners, values = np.array([0, 0, 0, 1, 1, 2, 2]), np.array([1.0, 3, 2, 5, 5, 0, 1])
    is_chosen, is_offered = np.array([[1, 0, 0, 1, 0, 0, 1], [1, 1, 0, 1, 1, 1, 0]], bool)
    choices = Choices(np.arange(3), owners, owners, is_chosen, is_offered, is_offered, {"": values})
    choices = choices.among(is_offered)
    assert choices.ndcg(choices.values[""]) == pytest.approx(1 / np.log2(3))


def test_a_surprise_of_one_item_is_not_put_down_to_a_part():
    """Everyone is offered the same items. One of them is a hit, and has a high bias by chance."""
    choices, biases = choices_by(hit=0), np.random.default_rng(1).normal(size=40) / 10
    items, biases[0] = choices.items % 40, 1
    is_chosen = np.where(choices.owners % 10 == 0, items == 0, choices.is_chosen)
    values = {"taste": choices.values["taste"], "bias": biases[items]}
    choices = replace(choices, items=items, is_chosen=is_chosen, values=values)
    assert regress(choices, bias=Rule(0, 0.1, ""))["bias"] < 0.3


def test_weights_that_lose_to_a_baseline_are_moved_towards_it():
    choices, poor = choices_by(0, own=1), {"taste": 1.0, "own": 0.1}
    found = blend_with_baseline(choices, poor, {"own": 1})
    assert choices.ndcg(choices.scores(found)) > 0.995 * choices.ndcg(choices.values["own"])
    assert blend_with_baseline(choices_by(own=0.1), poor, {"own": 1}) == poor


def test_a_bias_has_less_freedom_where_few_items_have_the_choices():
    varied, rule, bias = choices_by(), Rule(0.5, 0.2, ""), Bias(np.zeros(1))
    few = replace(varied, items=varied.items % 9)
    assert narrow_prior(rule, bias, varied) == narrow_prior(rule, Own(len, None), few) == rule
    assert narrow_prior(rule, bias, few).spread == pytest.approx(0.002, rel=0.05)


def test_where_taste_tells_nothing_a_narrow_prior_leads_to_the_baseline():
    rule = Rule(0.5, 1e-3, "", baseline_weight=1)
    assert regress(choices_by(2, part=0.5), part=rule)["part"] == pytest.approx(0.5, abs=0.02)
    assert regress(choices_by(0, part=0.5), part=rule)["part"] > 3.5
