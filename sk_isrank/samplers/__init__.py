"""Proposals from which negative items are drawn, and the tools to write and check your own."""

from ._base import Proposal, Sampler, TrainingState
from ._checks import check_sampler
from ._cluster import ClusterSampler
from ._learned import LearnedClusterSampler
from ._static import PopularitySampler, UniformSampler

__all__ = [
    "ClusterSampler",
    "LearnedClusterSampler",
    "PopularitySampler",
    "Proposal",
    "Sampler",
    "TrainingState",
    "UniformSampler",
    "check_sampler",
]
