"""Learn what follows what."""

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from .._model import Links
from .._ranking.timelines import Timelines
from .._sparse import entry_rows
from .._validation.limits import check_links
from .search import nearest

N_SUCCESSORS = 100
_STEPS = 5
# Added to an item's count, so that one chance meeting of two rare items is not a strong link.
_SHRINKAGE = 5.0


def _steps_ahead(timelines: Timelines, weights: np.ndarray) -> csr_array:
    """Return a matrix from each basket to its user's next few, which count less and less."""
    ages = np.zeros(len(weights), np.int64)
    ages[timelines.baskets] = timelines.ages
    distances = range(1, min(_STEPS, ages.max()) + 1)
    diagonals = [(weights[:-step] * (ages[step:] >= step)) / step for step in distances]
    return sparse.diags_array(diagonals, offsets=[-step for step in distances]).tocsr()


def learn_successors(timelines: Timelines, num_threads: int) -> Links:
    """Return links from each item to those that come soon after it. Their weight is 0."""
    n_items, baskets = timelines.histories.shape[1], timelines.baskets
    check_links(n_items, N_SUCCESSORS)
    if timelines.ages.max(initial=0) == 0:
        return Links.of(csr_array((n_items, n_items), dtype=np.float32), N_SUCCESSORS, 0.0)
    # Two large baskets make many pairs, each of which says little.
    weights = np.bincount(baskets).astype(np.float32) ** -0.5
    items = timelines.histories.indices[timelines.entries]
    contents = csr_array((weights[baskets], (baskets, items)), (len(weights), n_items))
    followers = (contents.T.tocsr() @ _steps_ahead(timelines, weights)).sorted_indices()
    scales = (contents.sum(axis=0) + _SHRINKAGE) ** -0.5
    links = nearest(followers, contents, scales, N_SUCCESSORS, num_threads)
    links.data *= scales[entry_rows(links)]
    return Links.of(links, N_SUCCESSORS, 0.0)
