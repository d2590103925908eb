"""Top-N recommendation by Personalized Ranking with Importance Sampling (PRIS)."""

from ._estimators.events import EventRecommender
from ._estimators.isrank import ISRank
from ._estimators.warm_up import warm_up

__all__ = ["EventRecommender", "ISRank", "warm_up"]
__version__ = "0.1.0"
