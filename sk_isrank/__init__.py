"""Top-N recommendation by Personalized Ranking with Importance Sampling (PRIS)."""

from ._events.estimator import EventRecommender
from ._isrank import ISRank

__all__ = ["EventRecommender", "ISRank"]
__version__ = "0.1.0"
