"""Top-N recommendation by Personalized Ranking with Importance Sampling (PRIS)."""

from ._events.estimator import EventRecommender
from ._isrank import ISRank
from ._warm_up import warm_up

__all__ = ["EventRecommender", "ISRank", "warm_up"]
__version__ = "0.1.0"
