"""Read one column of a feature table: as words and entries, as numbers, or as embeddings."""

import contextlib
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import HashingVectorizer

from .._evaluation.holdouts import thinned
from .._sparse import make_csr
from .._validation.warn import warn
from .amounts import BARE, Style, may_be_lists, read_amount, style_of
from .columns import Column
from .times import read_times

KINDS = TEXT, NUMBER, DATE, EMBEDDING = "text", "number", "date", "embedding"
N_CODES = 2**31 - 1
# Unlike \w, this keeps the combining marks that many scripts spell with.
_WORD = re.compile(r"[^\s!-/:-@\[-`{-\xbf\u060c\u0964\u2000-\u206f\u3000-\u3004\u3008-\u3020]+")
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+")
_LONGEST_ENTRY = 6  # In words. A longer one is prose.
N_BINS, _N_COARSE = 16, 4
# As long as a few rare words, so that an embedding and a text count alike.
_EMBEDDING_LENGTH = 10.0
_SAMPLE = 500


@dataclass(frozen=True, eq=False)
class Kind:
    """How a column is read. The fit decides it, so that later tables are read alike."""

    name: str  # One of KINDS.
    numbers: np.ndarray  # The edges of the bins, or the mean embedding.
    day_first: bool | None = None
    style: Style = BARE


def _text(cell: Any) -> str:
    if isinstance(cell, list | tuple | set | frozenset | np.ndarray):
        return "|".join(_text(entry) for entry in cell if entry is not None)
    return str(cell).removesuffix(".0") if isinstance(cell, float | np.floating) else str(cell)


def _tokens(entry: str) -> Iterator[str]:
    """Yield a category or an entry of a list, and its words."""
    words = _WORD.findall(entry)
    if 1 < len(words) <= _LONGEST_ENTRY:
        yield " ".join(words)
    bare = entry.strip().strip("[]'\"")
    if bare and (not words or bare[-1] in "+-#"):  # Such as C++, A- and a lone symbol.
        yield bare
    yield from words
    for run in () if entry.isascii() else _UNSPACED.findall(entry):
        yield from map("".join, pairwise(run))


def _vector(cell: Any) -> np.ndarray:
    entries = (
        cell.strip("[]()").replace(",", " ").replace("|", " ").split()
        if isinstance(cell, str)
        else cell
    )
    return np.asarray(entries, np.float32)


def _is_embedding(cells: list[Any]) -> bool:
    """Say whether cells are vectors of one length. Whole numbers above 1 are the ids of tags."""
    with contextlib.suppress(ValueError, TypeError):
        values = np.array([_vector(cell) for cell in cells])
        is_tags = (values % 1 == 0).all() and values.min() >= 0 and values.max() > 1
        return values.ndim == 2 and values.shape[1] > 1 and not is_tags
    return False


def _filled(column: Column) -> tuple[np.ndarray, Column]:
    """Return the rows that have a value, and those values."""
    rows = np.flatnonzero(~column.is_null().to_numpy())
    if len(rows) and not (column.dtype.is_numeric() or column.dtype.is_temporal()):
        cells = column[rows].to_numpy()
        is_sized = (isinstance(cell, str | list | np.ndarray) for cell in cells)
        rows = rows[
            [
                not sized or len(c.strip() if isinstance(c, str) else c) > 0
                for c, sized in zip(cells, is_sized, strict=True)
            ]
        ]
    return rows, column[rows]


def _numbers(column: Column, kind: Kind) -> np.ndarray:
    if kind.name == DATE:
        return read_times(column, kind.day_first)[0]
    if column.dtype == nw.Duration:
        return np.asarray(column.to_numpy() / np.timedelta64(1, "s"))
    if column.dtype.is_numeric():
        return column.to_numpy().astype(np.float64)
    cells = column.to_numpy()
    styles = (kind.style if isinstance(cell, str) else BARE for cell in cells)
    return np.array(list(map(read_amount, map(_text, cells), styles)), np.float64)


def _as_numbers(sample: Column) -> Kind | None:
    """Return the kind of a column that is nine tenths numbers."""
    texts = [cell for cell in sample.to_numpy() if isinstance(cell, str)]
    kind = Kind(NUMBER, np.empty(0), style=style_of(texts))
    if sample.dtype in (nw.Date, nw.Datetime) or np.isfinite(_numbers(sample, kind)).mean() < 0.9:
        return None
    if not may_be_lists(texts, kind.style):
        return kind
    example = next(text for text in texts if "," in text)
    warn(
        f"The column {sample.name!r} has cells such as {example!r}, which are read as lists. If "
        "they are numbers, convert them. If not, join their entries by '|'."
    )
    return None


def kind_of(column: Column) -> Kind:
    """Return how to read a column, from what it holds."""
    (_, column), kind = _filled(column), Kind(TEXT, np.empty(0))
    if len(column) == 0:
        return kind
    sample = column[thinned(np.arange(len(column)), _SAMPLE)]
    if numeric := _as_numbers(sample):
        kind = numeric
    elif not column.dtype.is_temporal() and _is_embedding(cells := list(sample.to_numpy())):
        return Kind(
            EMBEDDING,
            np.nan_to_num(np.array(list(map(_vector, cells))), posinf=0, neginf=0).mean(
                axis=0, dtype=float
            ),
        )
    elif not column.dtype.is_nested():
        with contextlib.suppress(ValueError, TypeError):
            if read_times(sample[:1], True)[1].is_dated:  # Text is refused at its first cell.
                kind = Kind(DATE, kind.numbers, read_times(column)[1].day_first)
    if kind.name == TEXT:
        return kind
    values = _numbers(column, kind)
    edges = np.quantile(values[np.isfinite(values)], np.arange(1, N_BINS) / N_BINS, method="lower")
    return replace(kind, numbers=edges)


def _hashed(texts: list[str], analyzer: Any) -> csr_array:
    places: dict[str, int] = {}
    codes = [places.setdefault(text, len(places)) for text in texts]
    vectorizer = HashingVectorizer(
        analyzer=analyzer, n_features=N_CODES, binary=True, norm=None, dtype=np.float32
    )
    return csr_array(vectorizer.transform(places or [""]))[codes]


def _texts(column: Column) -> csr_array:
    cells = (unicodedata.normalize("NFKC", _text(cell)).casefold() for cell in column.to_numpy())
    entries = [cell.replace(",", "|").replace(";", "|").split("|") for cell in cells]
    by_entry = _hashed(list(chain.from_iterable(entries)), _tokens)
    indptr = by_entry.indptr[np.cumsum([0, *map(len, entries)])]
    by_cell = make_csr(by_entry.data, by_entry.indices, indptr, (len(entries), N_CODES))
    by_cell.sum_duplicates()
    return by_cell.sign()


def _embeddings(column: Column, mean: np.ndarray) -> csr_array:
    values = np.empty((len(column), len(mean)), np.float32)
    for row, cell in enumerate(column.to_numpy()):
        if (vector := _vector(cell)).shape != mean.shape:
            raise ValueError(f"an embedding has {vector.size} numbers, and the others {len(mean)}")
        values[row] = vector - mean
    values[~np.isfinite(values).all(axis=1)] = 0
    values *= (_EMBEDDING_LENGTH / (np.linalg.norm(values, axis=1) + 1e-30))[:, None]
    return sparse.csr_array(values)


def read_column(column: Column, kind: Kind) -> tuple[np.ndarray, list[csr_array]]:
    """Return some rows, and their codes in one or two groups.

    A number is its coarse and its fine bin and, since it may be a brand's code, its exact value.
    """
    rows, column = _filled(column)
    if len(rows) == 0:
        return rows, []
    if kind.name == TEXT:
        return rows, [_texts(column)]
    if kind.name == EMBEDDING:
        return rows, [_embeddings(column, kind.numbers)]
    values = _numbers(column, kind)
    rows, values = rows[np.isfinite(values)], values[np.isfinite(values)]
    fine = np.searchsorted(kind.numbers, values)
    codes = np.column_stack([fine * _N_COARSE // N_BINS, _N_COARSE + fine]).ravel()
    ones, shape = np.ones(len(codes), np.float32), (len(rows), _N_COARSE + N_BINS)
    bins = make_csr(ones, codes, range(0, len(codes) + 1, 2), shape)
    texts = [f"{value:.6g}" if value % 1 else f"{value:.0f}" for value in values.tolist()]
    return rows, [bins, _hashed(texts, str.split)]
