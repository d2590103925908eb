"""Add events that a model has not seen to some stored histories, for one request."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._sparse import make_csr
from .pairs import Pairs
from .timing import user_spans


class Recent(NamedTuple):
    """Events with a row for each list, and a column for each item and kind."""

    events: Pairs
    are_dated: bool  # If not, their times count the steps from their user's last stored event.

    def take(self, rows: np.ndarray) -> "Recent":
        """Return the events of some rows. Row -1 has none."""
        return self._replace(events=self.events.take(rows, self.events.has_times))

    @property
    def has_events(self) -> np.ndarray:
        """Which rows have any event."""
        return np.asarray(self.events.matrix.indptr[1:] > self.events.matrix.indptr[:-1])

    def items(self, n_items: int) -> csr_array:
        """Return each row's items, of whatever kind their events are."""
        matrix = self.events.matrix
        if (n_kinds := matrix.shape[1] // n_items) == 1:
            return matrix
        columns, shape = matrix.indices // n_kinds, (matrix.shape[0], n_items)
        items = make_csr(np.ones(matrix.nnz, bool), columns, matrix.indptr.copy(), shape)
        items.sum_duplicates()
        return items

    def after(self, stored: Pairs) -> Pairs:
        """Return the same rows' stored events together with these."""
        if not (added := self.events).has_times:
            return stored.merged(added)
        if not self.are_dated:
            believed = np.where(stored.times > stored.horizon, -np.inf, stored.times)
            _, lasts = user_spans(stored.users, believed, stored.matrix.shape[0])
            lasts[np.isinf(lasts)] = 0
            added = replace(added, times=added.times + 1 + lasts[added.users])
        horizon = max(stored.horizon, added.times.max())
        # The stored outliers that the horizon has now passed must stay their users' oldest events.
        if (is_passed := (stored.times > stored.horizon) & (stored.times <= horizon)).any():
            stored = replace(stored, times=np.where(is_passed, -np.inf, stored.times))
        return replace(stored.merged(added), horizon=horizon)
