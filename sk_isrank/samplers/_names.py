"""The samplers that can be chosen by name."""

from collections.abc import Callable
from functools import partial

from sklearn.base import clone

from ._base import Sampler
from ._cluster import ClusterSampler
from ._learned import LearnedClusterSampler
from ._static import PopularitySampler, UniformSampler

NAMED_SAMPLERS: dict[str, Callable[[], Sampler]] = {
    "uniform": UniformSampler,
    "popularity": PopularitySampler,
    "cluster_uniform": partial(ClusterSampler, exponent=0.0),
    "cluster_popularity": ClusterSampler,
    "learned_cluster": LearnedClusterSampler,
}


def make_sampler(sampler: Sampler | str) -> Sampler:
    """Return a new, unfitted sampler for a name or an object."""
    if isinstance(sampler, Sampler):
        return clone(sampler)
    if isinstance(sampler, str) and sampler in NAMED_SAMPLERS:
        return NAMED_SAMPLERS[sampler]()
    raise ValueError(
        f"sampler must be one of {', '.join(map(repr, NAMED_SAMPLERS))}, or an instance of a "
        f"Sampler subclass; got {sampler!r}."
    )
