import sys

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_array_equal

from sk_isrank import ISRank
from sk_isrank.plotting import plot_history, plot_proposal

from .data import blocks

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_history():
    model = ISRank(8, iterations=5, early_stopping=True).fit(blocks())
    panels = plot_history(model).axes
    for axes, values in zip(panels, model.history_.values(), strict=True):
        assert_array_equal(axes.lines[0].get_xydata(), np.column_stack([range(1, 6), values]))


def test_a_cluster_proposal_is_drawn_nearer_than_a_uniform_one():
    gaps = []
    for sampler in ("uniform", "cluster_popularity"):
        axes = plot_proposal(ISRank(8, sampler=sampler, random_state=0).fit(blocks()), blocks())
        exact, proposed = (line.get_ydata() for line in axes.lines)
        assert exact[-1] == pytest.approx(1) and proposed[-1] == pytest.approx(1)
        gaps.append(np.abs(exact - proposed).max())
    assert gaps[1] < gaps[0] / 3


def test_the_missing_extra_is_named(X, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"sk-isrank\[plot\]"):
        plot_history(ISRank().fit(X))
