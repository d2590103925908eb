"""Turn a table of items' or users' features into a matrix, in a way that can be saved."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import csr_array

from .._sparse import count_columns, entry_rows, resized, select_entries
from .._validation.features import FeatureMatrix
from .cells import Kind, kind_of, read_column
from .columns import Table, get_column, plain_column, text_form
from .ids import Vocabulary, factorize


@dataclass(frozen=True, eq=False)
class Encoder:
    """Each column has two groups of features. A feature's key is its group, and then its code."""

    kinds: dict[str, Kind]  # By the columns' names, sorted.
    keys: np.ndarray  # (features,) int64

    @property
    def groups(self) -> np.ndarray:
        """Each feature's group."""
        return (self.keys >> 32).astype(np.int32)


class Encoded(NamedTuple):
    """A table of features, and what it added to those known."""

    encoder: Encoder
    ids: Vocabulary
    features: FeatureMatrix  # With a row for each id, which is empty unless the table has it.

    def shared(self) -> "Encoded":
        """Return the same without the features that only one row has."""
        is_shared = count_columns(self.features.matrix) > 1
        encoder = replace(self.encoder, keys=self.encoder.keys[is_shared])
        features = FeatureMatrix(self.features.matrix[:, is_shared], encoder.groups)
        return Encoded(encoder, self.ids, features)

    def over(self, known: csr_array) -> FeatureMatrix:
        """Return known features, with the table's rows in place of theirs."""
        given = self.features.matrix
        known = resized(known, given.shape)
        kept = select_entries(known, np.diff(given.indptr)[entry_rows(known)] == 0)
        return self.features._replace(matrix=kept + given)


def _entries(
    table: nw.DataFrame[Table], kinds: dict[str, Kind], subject: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, keys and values of a table's features."""
    names, count = {str(name): name for name in table.columns}, len(table)
    if missing := [name for name in kinds if name not in names]:
        raise ValueError(f"{subject} lacks the column(s) {missing}, which it had in the fit.")
    # Every row has this last feature, so that a row of blanks is not the same as none.
    parts = [(np.arange(count), np.full(count, 2 * len(kinds) << 32), np.ones(count, np.float32))]
    for place, (name, kind) in enumerate(kinds.items()):
        try:
            rows, blocks = read_column(plain_column(table, names[name]), kind)
        except ValueError as error:
            raise ValueError(
                f"The column {name!r} of {subject} is read as {kind.name}s, but: {error}"
            ) from None
        for group, block in enumerate(blocks, 2 * place):
            keys = block.indices.astype(np.int64) | group << 32
            parts.append((rows[entry_rows(block)], keys, block.data))
    rows, keys, values = map(np.concatenate, zip(*parts, strict=True))
    return rows, keys, values


def _columns_of(keys: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the known keys with the new ones after them, and each key's place in those."""
    distinct, places = np.unique(keys, return_inverse=True)
    longer = np.append(known, np.setdiff1d(distinct, known, assume_unique=True))
    order = np.argsort(longer)
    return longer, order[np.searchsorted(longer[order], distinct)][places]


def encode(given: Table, name: Hashable, known: Vocabulary, encoder: Encoder | None) -> Encoded:
    """Read a table whose id column is ``name``. Without an encoder, it decides the columns."""
    subject = f"{known.role}_features"
    is_listed = isinstance(given, list | tuple) and len(given) == 1
    table = nw.from_native(given[0] if is_listed else given, eager_only=True, pass_through=True)
    if not isinstance(table, nw.DataFrame):
        raise TypeError(
            f"{subject} must be a pandas, polars or Arrow table with the column {name!r}; got "
            f"{type(given).__name__}. For a matrix of features, use ISRank."
        )
    if name not in table.columns:
        raise ValueError(f"{subject} needs the id column {name!r}. It has {table.columns}.")
    distinct, codes = factorize(get_column(table, known.role, name), known.role)
    ids, places = known.extended(distinct, text_form(table.get_column(name)))  # type: ignore[arg-type]
    ids.warn_of_mistakes(len(known))
    table = table[np.argsort(codes, kind="stable")]  # The order of the rows must decide nothing.
    codes = np.sort(codes)
    firsts = np.searchsorted(codes, np.arange(len(distinct)))
    if encoder is None:
        if not (places < len(known)).any():
            raise ValueError(
                f"{subject} has no {known.role} id in common with the events. It has ids such as "
                f"{distinct[:3].tolist()}, and they have {known.ids[:3].tolist()}."
            )
        others = sorted((other for other in table.columns if other != name), key=str)
        if not others:
            raise ValueError(f"{subject} has no column but the id column {name!r}.")
        kinds = {str(other): kind_of(plain_column(table, other)[firsts]) for other in others}
        encoder = Encoder(kinds, np.empty(0, np.int64))
    rows, keys, values = _entries(table, encoder.kinds, subject)
    keys, columns = _columns_of(keys, encoder.keys)
    matrix = csr_array((values, (rows, columns)), (len(table), len(keys)))
    repeats = 1 + np.flatnonzero(codes[1:] == codes[:-1])
    if len(clashes := repeats[np.diff((matrix[repeats] != matrix[repeats - 1]).indptr) > 0]):
        twice = distinct[np.unique(codes[clashes])]
        raise ValueError(
            f"{len(twice):,} {known.role} id(s) are in two different rows of {subject}, such as "
            f"{twice[:3].tolist()}. Keep one row for each, with any tags in a list."
        )
    placing = csr_array(
        (np.ones(len(places), np.float32), (places, firsts)), (len(ids), len(table))
    )
    encoder = replace(encoder, keys=keys)
    features = FeatureMatrix((placing @ matrix).sorted_indices(), encoder.groups)
    return Encoded(encoder, ids, features)
