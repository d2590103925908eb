"""The network's query for a history, and what each of the history's items adds to a score."""

import numpy as np
from scipy.sparse import csr_array

from .._history.timelines import Timelines
from .._ranking.bonus import pair_products
from .._sparse import entry_rows, make_csr, offsets
from .layers import DECAYS, FADING, RATES, REACH, Forward, Layers


class Reading:
    """The network after it has read some users' histories."""

    def __init__(self, vectors: np.ndarray, layers: Layers, timelines: Timelines) -> None:
        (n_users, n_items), near = timelines.histories.shape, timelines.ages < REACH
        entries, baskets = timelines.entries[near], timelines.baskets[near]
        users = entry_rows(timelines.histories)[entries]
        shares = (
            FADING[timelines.ages[near]] * RATES[np.minimum(timelines.n_baskets, REACH)[users] - 1]
        )
        shares *= np.sqrt(vectors.shape[1] / np.bincount(baskets)[baskets])[:, None]
        lengths = np.tile(np.bincount(users, minlength=n_users), len(DECAYS))
        items = np.tile(timelines.histories.indices[entries], len(DECAYS))
        # Each item's share in each user's first mean, then in their second, and so on.
        self.shares = make_csr(shares.T.ravel(), items, offsets(lengths), (len(lengths), n_items))
        self.vectors = vectors
        self.forward = Forward(layers, np.hstack(np.split(self.shares @ vectors, len(DECAYS))))

    def reasons(self, owners: np.ndarray, items: np.ndarray, num_threads: int) -> csr_array:
        """Return what each history item adds to some users' scores of items, a row for each."""
        pulls = np.vstack(np.hsplit(self.forward.pulls(owners, self.vectors[items]), len(DECAYS)))
        firsts = len(self.forward.queries) * np.arange(len(DECAYS))
        shares = self.shares[np.add.outer(firsts, owners).ravel()]
        rows, sources = entry_rows(shares), shares.indices
        values = shares.data * pair_products(pulls, rows, self.vectors, sources, num_threads)
        shape = len(items), len(self.vectors)
        return csr_array((values, (rows % max(len(items), 1), sources)), shape)
