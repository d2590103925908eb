"""The baselines that follow links from a user's items: item kNN, and successors."""

import numpy as np

from .._data.pairs import Pairs
from .._data.timelines import Sequences, Timelines
from .._evaluation.baselines import ITEM_KNN, SUCCESSORS, Baselines, excluded_pairs
from .._kernels.arrays import as_interactions
from .._kernels.sparse import count_columns, entry_rows, select_entries
from .._serving.batch import Batch, Served, WeightedLinks
from .._serving.ranker import rank_batch
from .._terms.links import Links, cosine_links, nearest

_N_LINKS, _SHRINKAGE = 100, 10


def _transitions(sequences: Sequences, num_threads: int) -> Links:
    """Return the share of each item's baskets after which the next one had another, or itself."""
    contents = sequences.contents
    has_next = np.repeat(sequences.n_later(1) > 0, np.diff(contents.indptr))
    audiences = select_entries(contents, has_next).T.tocsr()
    audiences.indices -= 1  # The latest basket comes first.
    n_items = contents.shape[1]
    nobody = np.full(n_items, -1)
    nexts = as_interactions(contents, contents.data)
    links = nearest(audiences, nexts, np.ones(n_items), _N_LINKS, num_threads, nobody)
    links.data /= np.diff(audiences.indptr)[entry_rows(links)]
    return Links(links)


class ItemToItem:
    """Links from a log's target events."""

    def __init__(self, liked: Pairs, num_threads: int) -> None:
        later = {}
        if liked.has_times:  # These take the most memory to count, so they come first.
            later[SUCCESSORS] = _transitions(Sequences.of(liked), num_threads)
        cosines = cosine_links(liked.matrix, liked.matrix, _SHRINKAGE, _N_LINKS, num_threads)
        self.links = {ITEM_KNN: Links(cosines), **later}
        self.candidates = np.flatnonzero(count_columns(liked.matrix))
        self.num_threads = num_threads

    def lists(self, own: Pairs, k: int, others: Baselines) -> dict[str, np.ndarray]:
        """Return the lists. The other baselines' counts break ties, and fill them up."""
        rows = np.arange(own.matrix.shape[0])
        excluded = excluded_pairs(own, others.repeats)
        ties = (1e-6 * others.filling / others.filling.max())[:, None]
        lists = {}
        for name, links in self.links.items():
            sources = own.liked.matrix
            if name == SUCCESSORS:
                timelines = Timelines.of(own.liked)
                sources = select_entries(sources, timelines.totals(timelines.ages == 0) > 0)
            batch = Batch(np.ones((len(rows), 1)), rows, k, self.candidates, excluded, (sources,))
            served = Served(ties, links=(WeightedLinks(links, 1.0),))
            lists[name] = rank_batch(served, batch, self.num_threads)[0]
        return lists
