"""The baselines that count pairs of items: item kNN, and the successors of the last items."""

import numpy as np

from .._data.pairs import Pairs
from .._data.timelines import Sequences, Timelines
from .._evaluation.baselines import ITEM_KNN, SUCCESSORS, excluded_pairs
from .._kernels.arrays import as_interactions
from .._kernels.sparse import count_columns, entry_rows, select_entries
from .._serving.batch import Batch, Served, WeightedLinks
from .._serving.ranker import rank_batch
from .._terms.links import Links, cosine_links, nearest

_N_LINKS, _SHRINKAGE = 100, 10


def _transitions(sequences: Sequences) -> Links:
    """Return the share of each item's baskets after which the next one had another, or itself."""
    contents = sequences.contents
    earlier, n_items = np.flatnonzero(sequences.n_later(1)), contents.shape[1]
    audiences, nobody = contents[earlier].T.tocsr(), np.full(n_items, -1)
    nexts = as_interactions(later := contents[earlier - 1], later.data)
    links = nearest(audiences, nexts, np.ones(n_items), _N_LINKS, 0, nobody)
    links.data /= np.diff(audiences.indptr)[entry_rows(links)]
    return Links(links)


class ItemToItem:
    """Links from a log's target events. Some counts of the items break ties, and fill the lists."""

    def __init__(self, liked: Pairs, counts: np.ndarray, repeats: bool) -> None:
        cosines = cosine_links(liked.matrix, liked.matrix, _SHRINKAGE, _N_LINKS, 0)
        self.links = {ITEM_KNN: Links(cosines)}
        if liked.has_times:
            self.links[SUCCESSORS] = _transitions(Sequences.of(liked))
        self.ties, self.repeats = (1e-6 * counts / counts.max())[:, None], repeats
        self.candidates = np.flatnonzero(count_columns(liked.matrix))

    def lists(self, own: Pairs, k: int) -> dict[str, np.ndarray]:
        """Return each baseline's lists for some histories."""
        rows, excluded = np.arange(own.matrix.shape[0]), excluded_pairs(own, self.repeats)
        lists = {}
        for name, links in self.links.items():
            sources = own.liked.matrix
            if name == SUCCESSORS:
                timelines = Timelines.of(own.liked)
                sources = select_entries(sources, timelines.totals(timelines.ages == 0) > 0)
            batch = Batch(np.ones((len(rows), 1)), rows, k, self.candidates, excluded, (sources,))
            served = Served(self.ties, links=(WeightedLinks(links, 1.0),))
            lists[name] = rank_batch(served, batch, 0)[0]
        return lists
