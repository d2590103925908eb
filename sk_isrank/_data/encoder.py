"""Turn a table of items' or users' features into a matrix, in a way that can be saved."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import csr_array

from .._kernels.sparse import count_columns, distinct_and_places, entry_rows, overlay
from .cells import FEWEST_SHARING, Kind, distinct_per_owner, kind_of, read_column
from .checks import warn
from .columns import Column, Table, collect, get_column, plain_column, text_form
from .erased import Erased
from .ids import Axis, Vocabulary, factorize
from .matrices import FeatureMatrix


@dataclass(frozen=True, eq=False)
class Encoder:
    """Each column has two groups of features. A feature's key is its group, and then its code."""

    kinds: dict[str, Kind]  # By the columns' names, sorted.
    keys: np.ndarray  # (features,) int64

    @property
    def groups(self) -> np.ndarray:
        return (self.keys >> 32).astype(np.int32)


class Encoded(NamedTuple):
    """A table of features, and what it added to those known."""

    encoder: Encoder
    ids: Vocabulary
    features: FeatureMatrix  # With a row for each id, which is empty unless the table has it.

    def shared(self) -> "Encoded":
        """Return the same without the features that few rows have."""
        is_shared = count_columns(self.features.matrix) >= FEWEST_SHARING
        encoder = replace(self.encoder, keys=self.encoder.keys[is_shared])
        features = FeatureMatrix(self.features.matrix[:, is_shared], encoder.groups)
        return Encoded(encoder, self.ids, features)

    def over(self, known: csr_array) -> FeatureMatrix:
        """Return known features, with the table's rows in place of theirs."""
        return self.features._replace(matrix=overlay(known, self.features.matrix))


@contextmanager
def _name_errors(name: Hashable, subject: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"The column {name!r} of {subject} cannot be used: {error}") from None


def _for_each_id(block: csr_array, owners: np.ndarray) -> csr_array:
    """Return a column's codes, with those of an id's later rows, such as variants, in its first."""
    if not (owners[1:] == owners[:-1]).any():
        return block
    rows = np.searchsorted(owners, owners)[entry_rows(block)].astype(np.int64)
    keys, places = np.unique(rows << 32 | block.indices, return_inverse=True)
    means = np.bincount(places, block.data) / np.bincount(places)
    return csr_array((means.astype(np.float32), np.divmod(keys, 2**32)), block.shape)


def _entries(
    columns: dict[str, Column], kinds: dict[str, Kind], owners: np.ndarray, ids: Vocabulary
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ids' positions, keys and values of the features of rows that are sorted by id."""
    listed, subject = np.unique(owners), f"{ids.role}_features"
    if missing := [name for name in kinds if name not in columns]:
        raise ValueError(f"{subject} lacks the column(s) {missing}, which it had in the fit.")
    # Every row has this last feature, so that a row of blanks is not the same as none.
    parts = [(listed, np.full(len(listed), 2 * len(kinds) << 32), np.ones(len(listed), np.float32))]
    for place, (name, kind) in enumerate(kinds.items()):
        with _name_errors(name, subject):
            rows, blocks = read_column(columns[name], kind)
            for group, block in enumerate(blocks, 2 * place):
                block = _for_each_id(block, owners[rows])
                keys = block.indices.astype(np.int64) | group << 32
                parts.append((owners[rows][entry_rows(block)], keys, block.data))
    rows, keys, values = map(np.concatenate, zip(*parts, strict=True))
    return rows, keys, values


def _kinds_of(columns: dict[str, Column], owners: np.ndarray, role: str) -> dict[str, Kind]:
    """Return how to read each column."""
    kinds = {}
    for name, column in sorted(columns.items()):
        with _name_errors(name, f"{role}_features"):
            kinds[name] = kind_of(distinct_per_owner(column, owners), role == "user")
    return kinds


def _columns_of(keys: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the known keys with the new ones after them, and each key's place in those."""
    distinct, places = distinct_and_places(keys)
    longer = np.append(known, np.setdiff1d(distinct, known, assume_unique=True))
    order = np.argsort(longer)
    return longer, order[np.searchsorted(longer[order], distinct)][places]


def encode(given: Table, axis: Axis, encoder: Encoder | None, erased: dict[str, Erased]) -> Encoded:
    """Read a table of features. Without an encoder, it decides how its columns are read."""
    known, name = cast(Vocabulary, axis.known), axis.column
    subject = f"{known.role}_features"
    is_listed = isinstance(given, list | tuple) and len(given) == 1
    given = collect(given[0] if is_listed else given)
    table = nw.from_native(given, eager_only=True, pass_through=True)
    if not isinstance(table, nw.DataFrame):
        raise TypeError(
            f"{subject} must be a pandas, polars or Arrow table with the column {name!r}; got "
            f"{type(given).__name__}. For a matrix of features, use ISRank."
        )
    if name not in table.columns:
        raise ValueError(f"{subject} needs the id column {name!r}. It has {table.columns}.")
    distinct, codes = factorize(get_column(table, known.role, name), known.role)
    rows = np.arange(len(codes))
    if known.role in erased:
        is_gone = known.find(distinct) < 0
        is_gone[is_gone] = erased[known.role].holds(distinct[is_gone])
        if count := np.count_nonzero(is_gone[codes]):
            warn(f"Skipped {count:,} row(s) of {subject} for forgotten {known.role}s.")
        rows, distinct = rows[~is_gone[codes]], distinct[~is_gone]
        codes = (np.cumsum(~is_gone) - 1)[codes]
    ids, places = known.extend(distinct, text_form(table.get_column(name)))  # type: ignore[arg-type]
    ids.warn_of_mistakes(len(known))
    rows = rows[np.argsort(places[codes[rows]], kind="stable")]  # Their order must decide nothing.
    owners, others = places[codes[rows]], (other for other in table.columns if other != name)
    columns = {str(other): plain_column(table, other)[rows] for other in others}
    if encoder is None:
        if not (places < len(known)).any():
            raise ValueError(
                f"{subject} has no {known.role} id in common with the events. It has ids such as "
                f"{distinct[:3].tolist()}, and they have {known.ids[:3].tolist()}."
            )
        if not columns:
            raise ValueError(f"{subject} has no column but the id column {name!r}.")
        encoder = Encoder(_kinds_of(columns, owners, known.role), np.empty(0, np.int64))
    rows, keys, values = _entries(columns, encoder.kinds, owners, ids)
    keys, places = _columns_of(keys, encoder.keys)
    matrix = csr_array((values, (rows, places)), (len(ids), len(keys)))
    encoder = replace(encoder, keys=keys)
    return Encoded(encoder, ids, FeatureMatrix(matrix, encoder.groups))
