import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from sk_isrank._serving.predictor import Predictor

from .logs import fit_plain, shop


@pytest.mark.parametrize("side", ["user_factors_", "item_factors_"])
def test_a_second_campaign_ranks_nothing_until_the_factors_are_edited(monkeypatch, side):
    model, calls, rank = fit_plain(shop(), time="time"), [], Predictor.rank
    monkeypatch.setattr(Predictor, "rank", lambda *given: calls.append(1) or rank(*given))
    first = model.recommend_users([500, 501], 5)
    assert_frame_equal(model.recommend_users([500, 501], 5), first)
    assert len(calls) == 1
    getattr(model.estimator_, side)[:, :-1] *= 2
    edited = model.recommend_users([500, 501], 5)
    assert len(calls) == 2 and not np.allclose(edited["score"], first["score"])
